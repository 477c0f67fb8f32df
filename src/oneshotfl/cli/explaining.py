"""The commands that explain a model, and adapt it to a site."""

import textwrap
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal
from oneshotfl.common.wording import counted, listing

if TYPE_CHECKING:
    from oneshotfl import Adaptation, Equation, Explanation


@options.sharing()
def explain(
    given: options.Keywords,
    model: options.ModelFile,
    data: Annotated[
        str | None,
        Argument(metavar="[DATA]", help="Rows to explain. With none, a table model's equation."),
    ] = None,
    towards: Annotated[
        str | None, Option(metavar="CLASS", help="Give reasons for this class, not for the label.")
    ] = None,
    top: Annotated[int, Option(metavar="N", help="How many reasons to give for each row.")] = 5,
    rows: Annotated[int | None, Option(metavar="N", help="Explain only a sample of rows.")] = None,
    background: Annotated[
        str | None, Option(metavar="DATA", help="Ordinary rows to compare columns with.")
    ] = None,
    json: options.Json = False,
    report: options.Report = None,
    csv: options.Csv = None,
    device: options.Device = "auto",
    id_column: options.Id = None,
    read: options.Read = None,
    skip_unreadable: options.Skip = False,
) -> None:
    """Show a table model's odds ratios, or what drives any model's label for each row."""
    explanation: Any = oneshotfl.explain(**given)
    if json:
        terminal.show_json(explanation.to_dict())
    elif data is None:
        _show_equation(explanation)
    else:
        _show_explanation(explanation)


@options.sharing(options.reading, options.grouping)
def adapt(
    given: options.Keywords,
    model: options.ModelFile,
    data: options.Labelled,
    output: Annotated[str, options.output("The site's own model, to write.")],
    new_rows: Annotated[
        bool, Option("--new-rows", help="These rows took no part in training the shared model.")
    ] = False,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Read no labels, even if the rows have some.")
    ] = False,
    json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Fit the shared model to this site's own rows."""
    result = oneshotfl.adapt(**given)
    if json:
        terminal.show_json(result.to_dict())
    else:
        _show_adaptation(result)


def _show_adaptation(result: "Adaptation") -> None:
    if not result.own_rows:
        terminal.show(f"Wrote {result.path}, which is the shared model unchanged.")
        return
    terminal.show(
        f"Wrote {result.path}, adapted to {counted(result.own_rows, 'row')}. No noise protects "
        "them in it, so guard it like those rows."
    )
    if result.lacked:
        terminal.show(f"It keeps the shared model's probabilities for {listing(result.lacked)}.")
    figures = {"alone": result.alone, "shared": result.shared, "adapted": result.adapted}
    if rows := [(n, f"{f.log_loss:.3f}", f"{f.accuracy:.1%}") for n, f in figures.items() if f]:
        terminal.show()
        terminal.show_table(("On your held-out rows", "Log-loss", "Accuracy"), rows, 1)


def _show_equation(result: "Equation") -> None:
    from oneshotfl.explaining.equation import odds_table

    if result.coefficients:
        printing.table(odds_table(result))
    for line in textwrap.wrap(result.note, 88):
        terminal.show(line)


def _show_explanation(result: "Explanation") -> None:
    from oneshotfl.explaining.page import drivers_table, reasons_table

    printing.table(drivers_table(result))
    terminal.show()
    printing.table(reasons_table(result))
