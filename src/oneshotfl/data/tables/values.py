"""From a sheet's cells to the values of the task's columns.

"1,234" and "03/04/2021" each have two meanings. The rest of their column decides, then the rest of
the table, and otherwise only the user can.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.blanks import blank_figures, blank_words
from oneshotfl.data.tables.cells import Cell, Coded, is_missing, is_no_quantity, text_of, unescaped
from oneshotfl.data.tables.dates import date_readings
from oneshotfl.data.tables.numbers import ANY, Readings, number_readings
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.columns import Category, Column, Date, Number, Text, category_key

Values = NDArray[np.float64] | NDArray[np.object_]
"""Numbers and dates, with NaN for a blank; or categories and texts, with "" for one."""

_CONVINCING = 3
_LACKING = "Add or rename it or, with --read map=FILE, give its name here or declare it absent"
_CODED = ". If it is a code, give its meaning with --read map=FILE"
_OPTIONS = {
    "number": "--read decimal=point or --read decimal=comma",
    "date": "--read dates=dmy, mdy or ymd",
}


@dataclass(frozen=True)
class _Quantities:
    """A column of numbers or dates, before a convention is chosen."""

    name: str
    type: str
    cells: list[Cell]
    readings: dict[Cell, Readings]
    blanks: list[float]
    factor: float

    def conventions(self) -> set[str] | None:
        """Those that fit every cell, or None where the cells do not depend on one."""
        bound = [set(ways) for ways in self.readings.values() if ways and ANY not in ways]
        if not bound:
            return None
        # One mistyped "2,5" must not make every "2.303" a thousand times larger.
        telling = sum(len(ways) == 1 for ways in bound)
        is_weak = self.type == "number" and telling < min(_CONVINCING, len(bound) - telling)
        return set.union(*bound) if is_weak else set.intersection(*bound)


def read_values(
    sheet: Sheet, columns: Mapping[str, Column], spelling: Spelling
) -> tuple[dict[str, Values], dict[int, str]]:
    """Each column's values, and what is wrong with each row that cannot be read."""
    values: dict[str, Values] = {}
    quantities, faults = [], dict(sheet.faults)
    places = sheet.places(list(columns), _LACKING)
    for (name, column), place in zip(columns.items(), places, strict=True):
        cells = sheet.columns[place]
        if isinstance(column, Number | Date):
            quantities.append(_read(name, column, cells, sheet.factors.get(place, 1)))
        else:
            values[name] = read_words(cells, column)
    for kind, given in (("number", spelling.decimal), ("date", spelling.dates)):
        alike = [one for one in quantities if one.type == kind]
        evidence = [ways for one in alike if (ways := one.conventions())]
        shared = set.intersection(*evidence) if evidence else set()
        if kind == "number" and len(shared) == 2 and _is_pointed(sheet, alike):
            shared = {"point"}
        for one in alike:
            own = one.conventions() or set()
            allowed: set[str] = {given} if given else own & shared or own
            values[one.name] = _settled(sheet, one, allowed, faults)
    return values, faults


def _is_pointed(sheet: Sheet, columns: list[_Quantities]) -> bool:
    """Whether nothing suggests a decimal comma."""
    has_commas = any("," in str(cell) for column in columns for cell in column.readings)
    return sheet.separator in (",", None) and not has_commas


def read_words(cells: Iterable[Cell], column: Category | Text) -> NDArray[np.object_]:
    blanks = blank_words(column)
    tidy, listed = (category_key, column.values) if isinstance(column, Category) else (str, ())

    def spelled(cell: Cell) -> str:
        if isinstance(cell, Coded):  # the task may come from a file without labels
            code = category_key(text_of(cell.code))
            if code in blanks or (code in listed and category_key(cell.label) not in listed):
                return code
        return "" if is_missing(cell) else text_of(cell)

    # True equals 1 as a key, and only its text tells them apart.
    texts = list(map(spelled, cells))
    tidied = {t: "" if blanks and category_key(t) in blanks else tidy(t) for t in set(texts)}
    meant = aliases(column) if isinstance(column, Category) else {}
    return np.array([meant.get(tidied[text], tidied[text]) for text in texts], object)


def aliases(column: Category) -> dict[str, str]:
    """The keys that stand for a listed value other than themselves, or for a blank."""
    # The first release left Excel's escapes in, so its tasks may list a value with them.
    escaped = {category_key(unescaped(v)): v for v in column.values if "_x00" in v}
    escaped = {plain: v for plain, v in escaped.items() if plain and plain not in column.values}
    return escaped | dict.fromkeys(sorted(blank_words(column)), "")


def _read(name: str, column: Number | Date, cells: list[Cell], factor: float) -> _Quantities:
    blanks = blank_words(column)

    def read(cell: Cell) -> Readings:
        if is_no_quantity(cell) or (blanks and category_key(text_of(cell)) in blanks):
            return {ANY: math.nan}
        if isinstance(column, Date):
            return date_readings(cell, column.centre.year)
        return number_readings(cell)

    readings = {cell: read(cell) for cell in dict.fromkeys(cells)}
    return _Quantities(name, column.type, cells, readings, blank_figures(column), factor)


def _settled(
    sheet: Sheet, column: _Quantities, allowed: set[str], faults: dict[int, str]
) -> NDArray[np.float64]:
    meant: dict[Cell, float] = {}
    for cell, ways in column.readings.items():
        meanings = {v for way, v in ways.items() if way == ANY or way in allowed or not allowed}
        if len(meanings) > 1:
            raise OneShotError(
                sheet.name,
                f"{sheet.place(column.cells.index(cell))}: '{cell}' in the column '{column.name}' "
                f"can be read as more than one {column.type}, and nothing settles which",
                f"Say which with {_OPTIONS[column.type]}",
            )
        if meanings:
            meant[cell] = meanings.pop()
    if len(meant) < len(column.readings):
        words = Counter(cell for cell in column.cells if cell not in meant)
        hint = _CODED if max(words.values()) >= _CONVINCING else ""
        for row, cell in enumerate(column.cells):
            if cell not in meant:
                fault = (
                    f"'{text_of(cell):.60}' in the column '{column.name}' is not a {column.type}"
                )
                faults.setdefault(row, f"{sheet.place(row)}: {fault}{hint}")
                hint = ""
    values = np.array([meant.get(cell, math.nan) for cell in column.cells])
    return np.where(np.isin(values, column.blanks), math.nan, values * column.factor)
