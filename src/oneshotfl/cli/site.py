"""The commands that a site runs."""

from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.errors import OneShotError


def _trust(
    trust: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A helper's .pub file, from the helper: leave it the noise."),
    ] = None,
) -> None:
    """Privacy"""


_at_a_site = options.sharing(
    options.privacy,
    _trust,
    options.task_settings,
    options.site_options,
    options.reading,
    options.grouping,
    options.choosing_classes,
)


def _masks(
    helper: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A helper's .pub file: it adds the noise once, for all sites."),
    ] = None,
    receiver: Annotated[
        str | None, Option(metavar="FILE", help="The receiver's .pub file. Goes with --helper.")
    ] = None,
    roster: Annotated[
        str | None, Option(metavar="FILE", help="The sites' .pub files, joined: mask in pairs.")
    ] = None,
    run: Annotated[str | None, Option(metavar="NAME", help="Names this masked sum.")] = None,
    colluding: Annotated[
        int | None,
        Option(metavar="N", help="Masks: how many sites may side with the receiver (0)."),
    ] = None,
) -> None:
    """Privacy"""


def _pictures(
    pixel_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="BLACK WHITE", help="Pixel values, where their type does not say."),
    ] = None,
    mirror: Annotated[
        bool, Option("--mirror", help="A mirrored picture keeps its class, as in photographs.")
    ] = False,
    resolution: Annotated[
        int | None, Option(metavar="PIXELS", help="The side to which pictures are resized.")
    ] = None,
    crop: Annotated[
        tuple[float, float, float, float] | None,
        Option(metavar="L T R B", help="Keep this part of each picture: its edges, from 0 to 1."),
    ] = None,
    tiles: Annotated[
        int | None, Option(metavar="N", help="Encode N × N tiles, so that small details survive.")
    ] = None,
    pooling: Annotated[
        str | None, Option(metavar="HOW", help="How tiles are joined: rms (default), max or mean.")
    ] = None,
    stages: Annotated[
        int | None,
        Option(metavar="N", help="Add the features of a pretrained encoder's N earlier stages."),
    ] = None,
    slices: Annotated[
        str | None, Option(metavar="WHICH", help="Of a volume: middle, max, mean, or 4, 9, 16...")
    ] = None,
    plane: Annotated[
        str | None, Option(metavar="NAME", help="Of slices: axial (default), coronal or sagittal.")
    ] = None,
) -> None:
    """Pictures"""


@options.sharing(
    options.reading, options.grouping, options.privacy, _masks, options.task_settings, _pictures
)
def init(
    given: options.Keywords,
    data: options.Unlabelled,
    output: Annotated[str, options.output("The task file to write.")],
    force: Annotated[bool, Option("--force", help="Replace an existing task file.")] = False,
    classes: Annotated[
        str | None,
        Option(metavar="A,B", help="All the classes, so that none is too small to send."),
    ] = None,
    cuts: Annotated[
        str | None, Option(metavar="X,Y", help="Cut a measured label into ranges, at these values.")
    ] = None,
    dictionary: Annotated[
        bool, Option("--dictionary", help="DATA is a data dictionary, with a row for each column.")
    ] = False,
) -> None:
    """Write the commented task file that sites share."""
    path = oneshotfl.init(**given)
    printing.task_file(path)


@_at_a_site
def check(
    given: options.Keywords,
    data: options.Labelled,
    task: options.Task = None,
    json: options.Json = False,
) -> None:
    """A dry run: what is wrong with the data, what training costs, and what would leave."""
    report = oneshotfl.check(**given)
    if json:
        terminal.show_json(report.to_dict())
    else:
        printing.check(report)
    if report.problems:
        raise OneShotError(data, "would be refused by train", "Mend the problems in the report")


def encoder(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A Hugging Face name, a folder or an ONNX file.")
    ],
) -> None:
    """Make a pretrained encoder available on this machine."""
    info = oneshotfl.encoder(source)
    terminal.show(f"{source} is ready: {info.features:,} features, fingerprint {info.fingerprint}")


@_at_a_site
def train(
    given: options.Keywords,
    data: options.Labelled,
    output: Annotated[str, options.output("The site's file to write.")],
    task: options.Task = None,
    site: options.Site = None,
    revision: Annotated[int, Option(metavar="N", help="Raise it when sending a newer file.")] = 1,
    seed: options.Seed = 0,
    key: Annotated[
        str | None, Option(metavar="FILE", help="This site's private key, to sign and to mask.")
    ] = None,
    ray: options.Ray = None,
) -> None:
    """Train once on this site's data, and write the file to send.

    Run the same command again to resume after an interruption.
    """
    printing.written(oneshotfl.train(**given))


def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A site's file, a model or a student.")],
    json: options.Json = False,
) -> None:
    """Check a file, and say what it holds and discloses."""
    info = oneshotfl.inspect(file)
    if json:
        terminal.show_json(info.to_dict())
    else:
        printing.file_info(info)
    for warning in info.warnings:
        terminal.tell(f"warning: {warning}")
