"""The command that explains a model."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import oneshotfl
from oneshotfl.cli import options, printing, terminal

if TYPE_CHECKING:
    from oneshotfl import Explanation


@options.sharing()
def explain(
    given: options.Keywords,
    model: options.ModelFile,
    data: options.Unlabelled,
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
    """Show the columns, words or regions that drive the model and each row's label."""
    explanation = oneshotfl.explain(**given)
    if json:
        terminal.show_json(explanation.to_dict())
    else:
        _show_explanation(explanation)


def _show_explanation(result: "Explanation") -> None:
    from oneshotfl.explaining.page import drivers_table, reasons_table

    printing.table(drivers_table(result))
    terminal.show()
    printing.table(reasons_table(result))
