"""Codes that stand for a blank: those that a task declares, and those that the values suggest."""

from collections.abc import Iterable
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.cells import ANY, LETTERED, number_readings, text_of
from oneshotfl.data.tables.dates import date_readings, days_of, moment_of
from oneshotfl.formats.columns import Column, Date, Number, category_key

_NINES = [10.0**digits - 1 for digits in range(2, 10)] + [99.9, 99.99, 999.9, 999.99, 9999.9]
_OTHERS = [
    code
    for digits in range(1, 7)
    for code in (10.0**digits - 2, 10.0**digits - 3, float("8" * digits), float("7" * digits))
]
_PLAIN_CODES = [*_NINES, *(-code for code in (*_NINES, *_OTHERS, 9, 1))]
"""Those that seldom are measurements too."""
_NUMBER_CODES = [*_PLAIN_CODES, *_OTHERS, 9, -2, -3, -4, -5, -6]
_DATE_CODES = [
    days_of(date(*day))
    for day in (
        *((year, 1, 1) for year in (1, 1753, 1800, 1900, 1901, 1904, 1960, 1970, 2099, 9999)),
        *((1582, 10, 14), (1899, 12, 30), (1899, 12, 31), (2099, 12, 31), (9999, 9, 9)),
        *((2999, 12, 31), (9999, 12, 31)),
    )
]
_LEAST_ROWS, _LEAST_REPEATS = 20, 3


def blank_words(column: Column) -> set[str]:
    """By `category_key`."""
    return {category_key(text_of(code)) for code in column.missing}


def lettered_codes(held: Iterable[str]) -> list[str]:
    """A category's values such as .a, unless they stand among suffixes such as .py."""
    own = set(held)
    codes = own & {".", *LETTERED}
    are_suffixes = any(value.startswith(".") for value in own - codes)
    return [] if are_suffixes else sorted(codes)


def blank_figures(column: Number | Date) -> list[float]:
    """A fraction is listed again as float32 holds it."""
    if isinstance(column, Date):
        readings = [date_readings(code, column.centre.year) for code in column.missing]
    else:
        readings = [number_readings(code) for code in column.missing]
    figures = {ways[ANY] for ways in readings if ANY in ways}
    return sorted(figures | {float(np.float32(one)) for one in figures if one % 1})


def shown(figure: float, column: Number | Date) -> str:
    """As a task spells it."""
    return str(moment_of(figure).date()) if isinstance(column, Date) else f"{figure:.9g}"


def are_plain_codes(values: NDArray[Any], column: Number | Date) -> bool:
    return bool(_is_among(values, _DATE_CODES if isinstance(column, Date) else _PLAIN_CODES).all())


def likely_codes(held: NDArray[Any], column: Number | Date) -> list[float]:
    """Customary codes that stand apart from the other values, at either end."""
    codes = _DATE_CODES if isinstance(column, Date) else _NUMBER_CODES
    if len(held) < _LEAST_ROWS or not _is_among(np.array([held.min(), held.max()]), codes).any():
        return []
    distinct, counts = np.unique(held, return_counts=True)
    if np.count_nonzero(~(is_code := _is_among(distinct, codes))) < 2:
        return []
    first, last = np.flatnonzero(~is_code)[[0, -1]]
    above = _apart(distinct[first:], counts[first:], len(distinct) - 1 - last, column)
    below = _apart(distinct[last::-1], counts[last::-1], first, column)
    return sorted(map(float, [*below, *above]))


def _apart(values: Floats, counts: Indices, most: int, column: Number | Date) -> Floats:
    """`values` lead outwards, and the last `most` of them could be codes."""
    for start in range(len(values) - most, len(values)):
        rest, code, repeats = values[:start], values[start], counts[start:].sum()
        gap, span = abs(code - rest[-1]), np.ptp(rest)
        steps = gap / np.median(np.abs(np.diff(rest[-6:])))
        is_heap = counts[start] >= max(_LEAST_REPEATS, 3 * counts[max(0, start - 3) : start].max())
        if isinstance(column, Date):
            is_apart = gap > span or (is_heap and gap > 365)
        elif code < 0:
            is_only_negative = rest.min() >= 0 and (
                (steps >= 5 and (code <= -9 or repeats > 1)) or (is_heap and len(rest) >= 10)
            )
            is_apart = is_only_negative or (gap > span and code <= -9)
        elif code < 10:  # after the answers 1 to 5, but not after the doses 1, 2 and 4
            is_apart = repeats >= _LEAST_REPEATS and steps >= 3 and (np.diff(rest) == 1).all()
            is_apart &= gap > span / 2 and counts[:start].min() >= _LEAST_REPEATS
        else:
            is_lone = gap > span and (repeats > 1 or are_plain_codes(values[start:], column))
            # Below the rest, a heap at 999 is rather the lowest price.
            is_apart = is_lone or (is_heap and steps >= 3 and code > rest[-1])
        if is_apart:
            return values[start:]
    return values[:0]


def _is_among(values: NDArray[Any], codes: list[float]) -> NDArray[np.bool_]:
    return np.isin(values.clip(-1e12, 1e12).round(3), codes)
