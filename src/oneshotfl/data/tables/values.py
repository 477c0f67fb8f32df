"""From a sheet's cells to the values of the task's columns.

"1,234" and "03/04/2021" each have two meanings. The rest of their column decides, then the rest of
the table, and otherwise only the user can.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import TRUTHS, ambiguous_keys
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.blanks import blank_figures, blank_words
from oneshotfl.data.tables.cells import (
    Cell,
    Cells,
    Coded,
    Mask,
    is_missing,
    is_no_quantity,
    text_of,
    unescaped,
)
from oneshotfl.data.tables.dates import date_readings
from oneshotfl.data.tables.numbers import ANY, Readings, number_readings
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.columns import Category, Column, Date, Number, Text, cased_key, category_key

Values = NDArray[np.float64] | NDArray[np.object_]
"""Numbers and dates, with NaN for a blank; or categories and texts, with "" for one."""

_CONVINCING = 3
_LEAST_MEANT, _LEAST_MEANT_SHARE = 5, 0.05
"""Rows of one spelling, and their share among all its spellings. Fewer are taken for slips."""
_LACKING = "Add or rename it or, with --read map=FILE, give its name here or declare it absent"
_CODED = (
    ". If it is a code, list it as missing in the task or give its meaning with --read map=FILE"
)
_OPTIONS = {
    "number": "--read decimal=point or --read decimal=comma",
    "date": "--read dates=dmy, mdy or ymd",
}


def present(values: Values) -> Mask:
    return np.asarray(values != "" if values.dtype == object else ~np.isnan(values))


@dataclass(frozen=True)
class _Quantities:
    """A column of numbers or dates, before a convention is chosen."""

    name: str
    column: Number | Date
    cells: Cells
    readings: dict[str, Floats]
    """By convention, with NaN for a cell that does not fit it."""
    is_blank: Mask
    factor: float

    @cached_property
    def conventions(self) -> set[str]:
        """Those that fit every cell, or none where the cells do not depend on one."""
        first, *others = self.readings.values()
        fits = {way: ~np.isnan(values) for way, values in self.readings.items()}
        is_read = np.any(list(fits.values()), 0)
        is_bound = is_read & np.any([other != first for other in others], 0)
        if not is_bound.any():
            return set()
        if isinstance(self.column, Number):
            # One mistyped "2,5" must not make every "2.303" a thousand times larger.
            is_open, values = is_bound & fits["point"] & fits["comma"], np.fmin(first, *others)
            if is_open.any() and _few(values[is_bound & ~is_open]) < _few(values[is_open]):
                return set(fits)
        return {way for way, own in fits.items() if not (is_bound & ~own).any()}


def _few(values: Floats) -> int:
    """How many distinct values there are, up to three."""
    if not len(values):
        return 0
    low, high = values.min(), values.max()
    return 1 + int(low < high) + int(((low < values) & (values < high)).any())


def read_values(
    sheet: Sheet, columns: Mapping[str, Column], spelling: Spelling
) -> tuple[dict[str, Values], dict[int, str]]:
    """Each column's values, and what is wrong with each row that cannot be read."""
    values: dict[str, Values] = {}
    quantities, faults = [], dict(sheet.faults)
    places = sheet.places(list(columns), _LACKING)
    for (name, column), place in zip(columns.items(), places, strict=True):
        if isinstance(column, Number | Date):
            quantities.append(_read(name, column, sheet, place))
        else:
            values[name] = read_words(sheet.columns[place], column)
    for kind, given in (("number", spelling.decimal), ("date", spelling.dates)):
        alike = [one for one in quantities if one.column.type == kind]
        evidence = [one.conventions for one in alike if one.conventions]
        shared = set.intersection(*evidence) if evidence else set()
        if kind == "number" and len(shared) == 2 and _is_pointed(sheet, alike):
            shared = {"point"}
        for one in alike:
            allowed: set[str] = {given} if given else one.conventions & shared or one.conventions
            values[one.name] = _settled(sheet, one, allowed or set(one.readings), faults)
    return values, faults


def _is_pointed(sheet: Sheet, columns: list[_Quantities]) -> bool:
    """Whether nothing suggests a decimal comma. A cell that has one is smaller when so read."""
    sizes = ((abs(one.readings["comma"]), abs(one.readings["point"])) for one in columns)
    has_commas = any((comma < np.nan_to_num(point, nan=np.inf)).any() for comma, point in sizes)
    return sheet.separator in (",", None) and not has_commas


def read_words(cells: Iterable[Cell], column: Category | Text) -> NDArray[np.object_]:
    blanks = blank_words(column)
    if isinstance(column, Text):

        def text_in(cell: Cell) -> str:
            is_blank = is_missing(cell) or (blanks and category_key(text_of(cell)) in blanks)
            return "" if is_blank else text_of(cell)

        return Cells.of(cells).mapped(text_in)
    listed, exact, meant = set(column.values), exact_keys(column), aliases(column)

    def key_of(cell: Cell) -> str:
        key = category_key(text := text_of(cell))
        return text.strip() if key in exact else meant.get(key, key)

    def value_of(cell: Cell) -> str:
        if isinstance(cell, Coded):  # the task may come from a file without labels
            code = key_of(cell.code)
            if code in listed and key_of(cell) not in listed:
                return code
            if category_key(text_of(cell.code)) in blanks:
                return ""
        return "" if is_missing(cell) else key_of(cell)

    return Cells.of(cells).mapped(value_of)


def exact_keys(column: Category) -> set[str]:
    """Those of which the task lists several spellings. A cell then stands only for itself."""
    return ambiguous_keys(column.values, category_key) - blank_words(column)


def aliases(column: Category) -> dict[str, str]:
    """The keys that stand for a listed value other than themselves, or for a blank."""
    # The first release left Excel's escapes in, so its tasks may list a value with them.
    escaped = {category_key(unescaped(v)): v for v in column.values if "_x00" in v}
    escaped = {plain: v for plain, v in escaped.items() if plain and plain not in column.values}
    return escaped | dict.fromkeys(sorted(blank_words(column)), "")


def kept_apart(counts: Iterable[tuple[Cell, int]]) -> list[list[str]]:
    """Each set of spellings that differ only in case or leading zeros, too often to be slips.

    Yes and YES never mean two things.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, rows in counts:
        if not is_missing(cell):
            spellings[category_key(text := text_of(cell))][text.strip()] += rows
    found = []
    for key, own in spellings.items():
        least = max(_LEAST_MEANT, _LEAST_MEANT_SHARE * own.total())
        common = [text for text, rows in own.most_common() if rows >= least]
        meant = {cased_key(text): text for text in reversed(common)}
        if len(meant) > 1 and not (key.isalpha() and key in TRUTHS):
            found.append(sorted(meant.values()))
    return found


def _read(name: str, column: Number | Date, sheet: Sheet, place: int) -> _Quantities:
    cells, blanks = sheet.columns[place], blank_words(column)

    def is_blank(cell: Cell) -> bool:
        return is_no_quantity(cell) or bool(blanks and category_key(text_of(cell)) in blanks)

    def read(cell: Cell) -> Readings:
        if is_blank(cell):
            return {}
        if isinstance(column, Date):
            return date_readings(cell, column.centre.year, serials=sheet.has_serials)
        return number_readings(cell)

    if isinstance(column, Date):
        readings = dict.fromkeys(("dmy", "mdy", "ymd"), np.zeros(len(cells)))
        is_other = np.ones(len(cells), bool)
    else:
        readings = dict(zip(("point", "comma"), cells.plain_numbers, strict=True))
        is_other = cells.is_other
    others, are_blank = cells[is_other], np.zeros(len(cells), bool)
    if len(others):
        distinct, codes = others.distinct
        found, are_blank[is_other] = list(map(read, distinct)), others.mapped(is_blank, bool)
        for way in readings:
            own = np.array([ways.get(ANY, ways.get(way, math.nan)) for ways in found])
            readings[way] = readings[way].copy()
            readings[way][is_other] = own[codes]
    return _Quantities(name, column, cells, readings, are_blank, sheet.factors.get(place, 1))


def _settled(sheet: Sheet, one: _Quantities, allowed: set[str], faults: dict[int, str]) -> Floats:
    kind, readings = one.column.type, [one.readings[way] for way in sorted(allowed)]
    values = reduce(np.fmin, readings)
    if (is_open := values < reduce(np.fmax, readings)).any():
        row = int(is_open.argmax())
        raise OneShotError(
            sheet.name,
            f"{sheet.place(row)}: '{one.cells[row]}' in the column '{one.name}' can be read as "
            f"more than one {kind}, and nothing settles which",
            f"Say which with {_OPTIONS[kind]}",
        )
    if len(rows := np.flatnonzero(np.isnan(values) & ~one.is_blank)):
        texts = one.cells[rows].texts()
        hint = _CODED if max(Counter(texts).values()) >= _CONVINCING else ""
        for row, text in zip(rows.tolist(), texts, strict=True):
            fault = f"'{text:.60}' in the column '{one.name}' is not a {kind}"
            faults.setdefault(row, f"{sheet.place(row)}: {fault}{hint}")
            hint = ""
    if blanks := blank_figures(one.column):
        values = np.where(np.isin(values, blanks), math.nan, values)
    return values if one.factor == 1 else values * one.factor
