"""From a sheet's cells to the values of the task's columns.

"1,234" and "03/04/2021" each have two meanings. The rest of their column decides, then the rest of
the table, and otherwise only the user can.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, partial, reduce

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import TRUTHS, ambiguous_keys
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.blanks import blank_figures, blank_words
from oneshotfl.data.tables.cells import (
    ANY,
    Cell,
    Cells,
    Coded,
    Mask,
    is_missing,
    is_no_quantity,
    number_readings,
    text_of,
    unescaped,
)
from oneshotfl.data.tables.dates import date_readings
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.columns import Category, Column, Date, Number, Text, cased_key, category_key

Values = NDArray[np.float64] | NDArray[np.object_]
"""Numbers and dates, with NaN for a blank; or categories and texts, with "" for one."""

_LEAST_CODED = 3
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


class _Quantities:
    """A column of numbers or dates, as read under each convention, before one is chosen."""

    def __init__(self, sheet: Sheet, place: int, name: str, column: Number | Date) -> None:
        self.sheet, self.name, self.column = sheet, name, column
        self.cells, self.factor = sheet.columns[place], sheet.factors.get(place, 1)
        if isinstance(column, Date):
            self.readings = dict.fromkeys(("dmy", "mdy", "ymd"), np.zeros(len(self.cells)))
            read = partial(date_readings, near=column.centre.year, serials=sheet.has_serials)
            is_unread = np.ones(len(self.cells), bool)
        else:
            self.readings = dict(zip(("point", "comma"), self.cells.plain_numbers, strict=True))
            read, is_unread = partial(number_readings), self.cells.is_other
        self.is_blank = np.zeros(len(self.cells), bool)
        if is_unread.any():
            words, (distinct, codes) = blank_words(column), self.cells[is_unread].distinct
            blanks = [is_no_quantity(cell) or _is_declared(cell, words) for cell in distinct]
            found = [{} if blank else read(c) for c, blank in zip(distinct, blanks, strict=True)]
            self.is_blank[is_unread] = np.array(blanks)[codes]
            for way in self.readings:  # NaN stands for a cell that does not fit the convention
                own = np.array([ways.get(ANY, ways.get(way, math.nan)) for ways in found])
                self.readings[way] = self.readings[way].copy()
                self.readings[way][is_unread] = own[codes]

    @cached_property
    def conventions(self) -> set[str]:
        """Those that fit every cell, or none where the cells do not depend on one."""
        first, *others = self.readings.values()
        fits = {way: ~np.isnan(values) for way, values in self.readings.items()}
        depends = np.any(list(fits.values()), 0) & np.any([own != first for own in others], 0)
        if not depends.any():
            return set()
        if "point" in fits and (is_ambiguous := depends & fits["point"] & fits["comma"]).any():
            # One mistyped "2,5" must not make every "2.303" a thousand times larger.
            values = np.fmin(first, *others)
            if _up_to_three(values[depends & ~is_ambiguous]) < _up_to_three(values[is_ambiguous]):
                return set(fits)
        return {way for way, own in fits.items() if not (depends & ~own).any()}

    def values(self, allowed: set[str], faults: dict[int, str]) -> Floats:
        """Under the `allowed` conventions, which must agree. Unreadable rows join `faults`."""
        kind, readings = self.column.type, [self.readings[way] for way in allowed or self.readings]
        values, place = reduce(np.fmin, readings), self.sheet.place
        if (is_ambiguous := values < reduce(np.fmax, readings)).any():
            row = int(is_ambiguous.argmax())
            raise OneShotError(
                self.sheet.name,
                f"{place(row)}: '{self.cells[row]}' in the column '{self.name}' can be read as "
                f"more than one {kind}, and nothing settles which",
                f"Say which with {_OPTIONS[kind]}",
            )
        if len(rows := np.flatnonzero(np.isnan(values) & ~self.is_blank)):
            texts = self.cells[rows].texts()
            hint = _CODED if max(Counter(texts).values()) >= _LEAST_CODED else ""
            for row, text in zip(rows.tolist(), texts, strict=True):
                fault = f"'{text:.60}' in the column '{self.name}' is not a {kind}"
                faults.setdefault(row, f"{place(row)}: {fault}{hint}")
                hint = ""
        if blanks := blank_figures(self.column):
            values = np.where(np.isin(values, blanks), math.nan, values)
        return values if self.factor == 1 else values * self.factor


def _is_declared(cell: Cell, blanks: set[str]) -> bool:
    return bool(blanks) and category_key(text_of(cell)) in blanks


def _up_to_three(values: Floats) -> int:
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
            quantities.append(_Quantities(sheet, place, name, column))
        else:
            values[name] = read_words(sheet.columns[place], column)
    for kind, given in (("number", spelling.decimal), ("date", spelling.dates)):
        alike = [one for one in quantities if one.column.type == kind]
        evidence = [one.conventions for one in alike if one.conventions]
        shared = set.intersection(*evidence) if evidence else set()
        if kind == "number" and len(shared) == 2 and _has_decimal_points(sheet, alike):
            shared = {"point"}
        for one in alike:
            allowed: set[str] = {given} if given else one.conventions & shared or one.conventions
            values[one.name] = one.values(allowed, faults)
    return values, faults


def _has_decimal_points(sheet: Sheet, columns: list[_Quantities]) -> bool:
    """Whether nothing suggests a decimal comma. A cell that has one is smaller when so read."""
    sizes = ((abs(one.readings["comma"]), abs(one.readings["point"])) for one in columns)
    has_commas = any((comma < np.nan_to_num(point, nan=np.inf)).any() for comma, point in sizes)
    return sheet.separator in (",", None) and not has_commas


def read_words(cells: Iterable[Cell], column: Category | Text) -> NDArray[np.object_]:
    blanks = blank_words(column)
    if isinstance(column, Text):
        return Cells.of(cells).mapped(
            lambda cell: "" if is_missing(cell) or _is_declared(cell, blanks) else text_of(cell)
        )
    listed, exact, meant = set(column.values), exact_keys(column), aliases(column)

    def key_of(cell: Cell) -> str:
        key = category_key(text := text_of(cell))
        return text.strip() if key in exact else meant.get(key, key)

    def value_of(cell: Cell) -> str:
        if isinstance(cell, Coded):  # the task may come from a file without labels
            code = key_of(cell.code)
            if code in listed and key_of(cell) not in listed:
                return code
            if _is_declared(cell.code, blanks):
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
