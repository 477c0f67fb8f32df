"""The files of SPSS, Stata and SAS, through pyreadstat, which blanks their missing values."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from oneshotfl.common.errors import name_of
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_CELLS
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cell, Cells, Coded, cell_of, text_of
from oneshotfl.data.tables.sheet import Sheet, check_size

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_1960, _1582 = datetime(1960, 1, 1), datetime(1582, 10, 14)
_SAS_DATES = (
    "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|YYWEEK."
    "|WEEK[UVW]|WEEKDAY|DAY|DOWNAME|MONTH|MONNAME|QTRR?|YEAR|JULIAN|JULDAY|NENGO|MINGUO|NLDATE.*"
    "|(E|B|IS)8601DA|...DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
)
_SAS_TIMES = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM.*|(E|B|IS)8601(D[NTXZ]|LX)"
    "|...DFDT"
)
Clock = Callable[[float], datetime | time]
_CLOCKS: dict[str, Clock] = {
    r"%tcHH:MM(:SS)?": lambda count: (_1960 + timedelta(milliseconds=count)).time(),
    "%-?t[cC].*": lambda count: _1960 + timedelta(milliseconds=count),
    rf"%-?t?d.*|({_SAS_DATES})[\d.]*": lambda days: _1960 + timedelta(days),
    "%-?tw.*": lambda weeks: datetime(1960 + int(weeks // 52), 1, 1) + timedelta(weeks=weeks % 52),
    "%-?tm.*": lambda months: datetime(1960 + int(months // 12), 1 + int(months % 12), 1),
    "%-?tq.*": lambda count: datetime(1960 + int(count // 4), 1 + 3 * int(count % 4), 1),
    rf"({_SAS_TIMES})[\d.]*": lambda seconds: _1960 + timedelta(seconds=seconds),
    r"(D?TIME|HHMM|TOD|TIMEAMPM|(E|B|IS)8601TM)[\d.]*": lambda s: (_1960 + timedelta(0, s)).time(),
}
"""By families of display formats. pyreadstat knows only a few of each, and mistakes some."""
_SPSS_CLOCKS: dict[str, Clock] = {
    r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*": lambda s: _1582 + timedelta(0, s),
    r"D?TIME[\d.]*": lambda seconds: (_1582 + timedelta(0, seconds)).time(),
}


def sheet_of_package(path: Path, spelling: Spelling, most_rows: int | None) -> Sheet:
    library = needed("pyreadstat", "tables", path)
    read = getattr(library, READERS[suffix := path.suffix.lower()])
    options = {"output_format": "dict"}
    if spelling.encoding:
        options["encoding"] = spelling.encoding
    _, facts = read(str(path), metadataonly=True, **options)
    rows, width = facts.number_rows or 1, facts.number_columns
    if suffix == ".xpt":  # it does not count its rows, but they are all of one length
        rows = path.stat().st_size // max(1, sum(facts.variable_storage_width.values()))
    check_size(rows, width, name_of(path))
    most_rows = most_rows or MOST_CELLS // width + 1
    data, facts = read(str(path), row_limit=most_rows, disable_datetime_conversion=True, **options)
    check_size(rows := len(data[facts.column_names[0]]), width, name_of(path))
    labels = facts.value_labels
    # SAS keeps value labels in a file of their own.
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if suffix == ".sas7bdat" and (catalogue := next(filter(Path.is_file, beside), None)):
        labels = library.read_sas7bcat(str(catalogue), **options)[1].value_labels
    clocks = _SPSS_CLOCKS if suffix in (".sav", ".zsav", ".por") else _CLOCKS
    columns = []
    for name, values in data.items():
        shown_as = facts.original_variable_types.get(name) or ""
        clock = next((clocks[one] for one in clocks if re.fullmatch(one, shown_as)), None)
        columns.append(_labelled(values, labels.get(facts.variable_to_label.get(name), {}), clock))
    return Sheet(name_of(path), list(data), columns, range(1, rows + 1), has_serials=False)


def _labelled(values: Any, labels: dict[Any, str], clock: Clock | None) -> Cells:
    """A date keeps its number too, for a task that lists the column as a number."""

    def shown(cell: Cell) -> Cell:
        if isinstance(cell, str | int | float) and labels.get(cell):
            return Coded(cell, labels[cell])
        with suppress(OverflowError, ValueError):
            if clock and isinstance(cell, int | float):
                return Coded(cell, text_of(cell_of(clock(cell))))
        return cell

    return Cells(Cells.of(map(cell_of, values)).mapped(shown))
