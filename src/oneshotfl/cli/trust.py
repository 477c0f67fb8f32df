"""The commands for keys, encryption, helpers and audits."""

from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.cli.receiver import Newest, SiteFiles, Without
from oneshotfl.common.wording import counted, listing


def keygen(
    site: Annotated[str, Option(metavar="NAME", help="The site's name, or the receiver's.")],
    output: Annotated[str, options.output("The private key to write, such as north.key.")],
) -> None:
    """Make a private key, and the public half to hand out."""
    files = oneshotfl.keygen(site, output)
    terminal.show(f"Wrote {files.private}, which stays here, and {files.public}, to hand out:")
    terminal.show(files.public_key)


def encrypt(
    file: Annotated[str, Argument(metavar="FILE", help="A site's file or a model.")],
    to: Annotated[str, Option(metavar="FILE", help="The .pub file of whoever is to read it.")],
    output: Annotated[str, options.output("The sealed file to write.")],
) -> None:
    """Seal a file for its receiver, to send by mail."""
    terminal.show(f"Wrote {oneshotfl.encrypt(file, output, to=to)}.")


def decrypt(
    file: Annotated[str, Argument(metavar="FILE", help="A file from encrypt.")],
    key: Annotated[str, Option(metavar="FILE", help="Your private key.")],
    output: Annotated[str, options.output("The opened file to write.")],
) -> None:
    """Open a file that was sealed for you."""
    terminal.show(f"Wrote {oneshotfl.decrypt(file, output, key=key)}.")


def request(
    files: SiteFiles,
    output: Annotated[str, options.output("The request to write.")],
    release: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="An earlier release, whose files are then left out."),
    ] = None,
    without: Without = None,
    newest: Newest = False,
    roster: options.Roster = None,
) -> None:
    """Ask a helper to release the total of masked files."""
    written = oneshotfl.request(
        files, output, release=release, without=without or (), newest=newest, roster=roster
    )
    terminal.show(
        f"Wrote {written.path}, for {counted(len(written.sites), 'site')} "
        f"({listing(written.sites)}). Send it to {listing(written.helpers, 16)}."
    )


def release(
    request: Annotated[str, Argument(metavar="REQUEST", help="The receiver's request.")],
    key: Annotated[str, Option(metavar="FILE", help="The helper's private key.")],
    output: Annotated[str, options.output("The release to write.")],
    accept_epsilon: Annotated[
        float | None,
        Option(metavar="E", help="Release files again, if their total ε is then at most this."),
    ] = None,
) -> None:
    """As a helper, answer a request, with one dose of noise."""
    written = oneshotfl.release(request, output, key=key, accept_epsilon=accept_epsilon)
    terminal.show(
        f"Wrote {written.path}, for {counted(written.files, 'file')}, at ε = {written.epsilon:g} "
        f"and δ = {written.delta:g}. Send it to the receiver."
    )


@options.sharing(options.reading, options.grouping)
def audit(
    given: options.Keywords,
    file: Annotated[str, Argument(metavar="FILE", help="This site's file.")],
    data: Annotated[str, Argument(metavar="DATA", help="The data that it was trained on.")],
    unused: Annotated[str, Argument(metavar="UNUSED", help="Like rows that were held back.")],
    report: options.Report = None,
    json: options.Json = False,
    effort: Annotated[
        int, Option(metavar="N", help="Search N times as widely for pictures; 0 makes no search.")
    ] = 1,
    seed: Annotated[int, Option(metavar="N", help="For the search, and the rows to test.")] = 0,
    device: options.Device = "auto",
) -> None:
    """Try to rebuild rows from a site's file, and to tell which were used."""
    result = oneshotfl.audit(**given)
    if json:
        terminal.show_json(result.to_dict())
    else:
        printing.audit(result)
