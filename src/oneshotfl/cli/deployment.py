"""The commands that take files to a hub, and models to a device."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, terminal
from oneshotfl.common.wording import listing, size

Hub = Annotated[str, Argument(metavar="HUB", help="A folder, or a URL such as s3://bucket/hub.")]


def publish(
    file: Annotated[str, Argument(metavar="FILE", help="This site's file.")],
    hub: Hub,
    json: options.Json = False,
) -> None:
    """Put a site's file in a shared folder or bucket."""
    offer = oneshotfl.publish(file, hub)
    if json:
        terminal.show_json(asdict(offer))
    else:
        terminal.show(f"Published revision {offer.revision} of {offer.site} as {offer.location}.")


def catalog(hub: Hub, json: options.Json = False) -> None:
    """List who offers which classes in a hub."""
    found = oneshotfl.catalog(hub)
    if json:
        terminal.show_json(found.to_dict())
    else:
        header = "Site", "Classes", "Method", "Signed", "Revision", "Rows", "ε", "Size"
        terminal.show_table(header, map(_cells, found.offers), text_columns=4)
    for fault in found.faults:
        terminal.tell(f"warning: {fault}.")


def _cells(offer: "oneshotfl.Offer") -> tuple[str, ...]:
    return (
        offer.site,
        listing(offer.classes),
        offer.method,
        "yes" if offer.signer else "no",
        str(offer.revision),
        f"{offer.rows:,}" if offer.rows else "masked",
        f"{offer.epsilon:g}" if offer.epsilon else "-",
        size(offer.bytes),
    )


@options.sharing(options.reading)
def export(
    given: options.Keywords,
    model: options.ModelFile,
    output: Annotated[str, options.output("The .onnx file to write.")],
    int8: Annotated[
        bool, Option("--int8", help="Store weights in a quarter of the space.")
    ] = False,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Labelled rows on which to measure the export.")
    ] = None,
    card: Annotated[
        str | None, Option(metavar="FILE", help="The model card. By default, OUTPUT with .md.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a model as one ONNX file, which runs without PyTorch."""
    result = oneshotfl.export(**given)
    if json:
        terminal.show_json(result.to_dict())
    else:
        from oneshotfl.exporting.model_card import measures

        terminal.show(f"Wrote {result.path}, and its model card, {result.card}.")
        terminal.show()
        terminal.show_table(("Measure", "Value"), measures(result), text_columns=2)
