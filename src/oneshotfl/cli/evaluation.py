"""The commands that measure a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.errors import without_secrets

if TYPE_CHECKING:
    from oneshotfl.evaluation.figures import Figures

_MOST_CONFUSION_COLUMNS = 20


Positive = Annotated[
    str | None,
    Option(
        metavar="CLASS",
        help="The class to be found. By default the one with a threshold, or the later of two.",
    ),
]


@options.sharing(options.reading, options.grouping)
def evaluate(
    given: options.Keywords,
    model: options.ModelFile,
    data: options.Labelled,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    counts: Annotated[
        str | None, Option(metavar="FILE", help="Write counts alone, to send back for merge.")
    ] = None,
    site: options.Site = None,
    labels_only: Annotated[
        bool, Option("--labels-only", help="Keep the probabilities out of the counts.")
    ] = False,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    exact: options.Exact = False,
    positive: Positive = None,
    train: Annotated[
        str | None,
        Option(metavar="DATA", help="The training rows, to see whether these repeat them."),
    ] = None,
    device: options.Device = "auto",
    fast: options.Fast = False,
) -> None:
    """Measure a model on labelled rows."""
    figures = oneshotfl.evaluate(**given)
    if json:
        terminal.show_json(figures.to_dict())
    else:
        _show_evaluation(figures)
        if counts is not None:
            from oneshotfl.formats.task import DEFAULT_LEVEL

            bands = ", and each class's rows in narrow bands of probability" * (not labels_only)
            terminal.show()
            level = epsilon or DEFAULT_LEVEL.epsilon
            noise = "The counts " + ("are exact" if exact else f"have noise, for ε = {level:g}")
            terminal.show(
                f"Wrote {without_secrets(counts)}. It holds the confusion matrix{bands}. {noise}."
            )


@options.sharing()
def merge(
    given: options.Keywords,
    files: Annotated[list[str], Argument(metavar="FILE...", help="From evaluate --counts.")],
    positive: Positive = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
) -> None:
    """Add up the sites' evaluations of one model."""
    figures = oneshotfl.merge(**given)
    if json:
        terminal.show_json(figures.to_dict())
    else:
        _show_evaluation(figures, figures.sites)


def _show_evaluation(figures: "Figures", sites: "Mapping[str, Figures] | None" = None) -> None:
    from oneshotfl.evaluation.tables import (
        NOISE_NOTE,
        class_tables,
        sites_table,
        summary_table,
    )

    if figures.has_noise:
        terminal.show(NOISE_NOTE)
        terminal.show()
    for table in (
        summary_table(figures),
        *([sites_table(sites)] if sites else []),
        *class_tables(figures),
    ):
        printing.table(table)
        terminal.show()
    if len(figures.classes) > _MOST_CONFUSION_COLUMNS:
        terminal.show("The confusion matrix is too wide to show here; --json has it.")
        return
    rows = zip(figures.per_class, figures.confusion, strict=True)
    terminal.show_table(
        ("True \\ predicted", *figures.classes), ((n, *map(str, row)) for n, row in rows)
    )
