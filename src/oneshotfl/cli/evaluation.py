"""The commands that measure a model."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.errors import without_secrets

if TYPE_CHECKING:
    from oneshotfl.evaluation.figures import Figures

_MOST_CONFUSION_COLUMNS = 20

Tables = Annotated[
    bool, Option("--tables", help="Also print each class's figures, and the confusion matrix.")
]
Positive = Annotated[
    str | None,
    Option(
        metavar="CLASS",
        help="The class to be found. By default the one with a threshold, or the later of two.",
    ),
]


def _sending(
    counts: Annotated[
        str | None, Option(metavar="FILE", help="Write private counts, to send back for merge.")
    ] = None,
    site: options.Site = None,
    labels_only: Annotated[
        bool, Option("--labels-only", help="Keep the probabilities out of the counts.")
    ] = False,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    exact: options.Exact = False,
) -> None:
    """Sending counts"""


def _running(device: options.Device = "auto", fast: options.Fast = False) -> None:
    """Running the model"""


@options.sharing(_sending, options.reading, options.grouping, _running)
def evaluate(
    given: options.Keywords,
    model: options.ModelFile,
    data: options.Labelled,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Give figures for each value of this column.")
    ] = None,
    tables: Tables = False,
    positive: Positive = None,
    train: Annotated[
        str | None,
        Option(metavar="DATA", help="The training rows, to see whether these repeat them."),
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
) -> None:
    """Measure a model on labelled rows."""
    del given["tables"]
    figures = oneshotfl.evaluate(**given)
    if json:
        terminal.show_json(figures.to_dict())
        return
    _show_evaluation(figures, "Subgroup", figures.subgroups, tables)
    if given["counts"] is not None:
        noise = "are exact" if given["exact"] else "have privacy noise"
        terminal.show()
        terminal.show(
            f"Wrote {without_secrets(given['counts'])}. Its counts {noise}, and are of all the "
            "rows together."
            + " The figures above are exact, so keep them here."
            * (not given["exact"])
        )


@options.sharing()
def merge(
    given: options.Keywords,
    files: Annotated[list[str], Argument(metavar="FILE...", help="From evaluate --counts.")],
    tables: Tables = False,
    positive: Positive = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
) -> None:
    """Add up the sites' evaluations."""
    del given["tables"]
    figures = oneshotfl.merge(**given)
    if json:
        terminal.show_json(figures.to_dict())
    else:
        _show_evaluation(figures, "Site", figures.sites, tables)


def _show_evaluation(
    figures: "Figures", kind: str, parts: "dict[str, Figures]", in_full: bool
) -> None:
    from oneshotfl.evaluation import tables

    terminal.show(tables.verdict(figures))
    shown = [tables.summary_table(figures)]
    shown += [tables.parts_table(kind, parts)] if parts else []
    for table in shown + (tables.class_tables(figures) if in_full else []):
        terminal.show()
        printing.table(table)
    if in_full and len(figures.classes) > _MOST_CONFUSION_COLUMNS:
        terminal.show("The confusion matrix is too wide to show here; --json has it.")
    elif in_full:
        terminal.show()
        rows = zip(figures.per_class, figures.confusion, strict=True)
        terminal.show_table(
            ("True \\ predicted", *figures.classes), ((n, *map(str, row)) for n, row in rows)
        )
    if figures.has_noise:
        terminal.show()
        terminal.show(tables.NOISE_NOTE)
