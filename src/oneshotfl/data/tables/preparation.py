"""A table's values become rows of float32, by the task alone.

Stored files depend on these functions, so any change to their results needs a new id.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.data.tables.dates import days_of
from oneshotfl.data.tables.ngrams import as_letters, hash_of, hashed
from oneshotfl.data.tables.values import Values
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Number, Table

TEXT_LENGTH = 16.0
"""Of the hashed block, so that a network's first layer responds to it as to a few columns."""
PERIODS = np.array([365.2425, 7, 1])
PHASE_LENGTH = 0.5


def prepare_table(values: Mapping[str, Values], table: Table, rows: slice) -> Prepared:
    """A blank has an input of its own, so that it is never taken for a value."""
    blocks = [
        (_category(values[name][rows], column))
        if isinstance(column, Category)
        else _quantity(values[name][rows], column)
        for name, column in table.structured.items()
    ]
    if table.texts:
        parts = zip(*(values[name][rows] for name in table.texts), strict=True)
        texts = ["\n".join(row) for row in parts]
        if table.preparation == "letters-v1":
            blocks.append(as_letters(texts))
        else:
            blocks.append(TEXT_LENGTH * hashed(texts, marks=table.preparation == "hashed-v2"))
    return np.concatenate(blocks, 1, dtype=np.float32)


def in_scales(values: NDArray[Any], column: Number | Date) -> NDArray[np.float64]:
    centre = days_of(column.centre) if isinstance(column, Date) else column.centre
    with np.errstate(over="ignore"):
        return np.asarray(((values - centre) / column.scale).clip(-1e30, 1e30))


def bounds_of(column: Number | Date) -> tuple[float, float] | None:
    """Of plausible values. The last day counts whole, and float32 may have rounded a number."""
    if column.range is None:
        return None
    if isinstance(column, Date):
        return days_of(column.range[0]), days_of(column.range[1]) + 1 - 1e-5
    low, high = column.range
    return low - 1e-7 * abs(low) * bool(low % 1), high + 1e-7 * abs(high) * bool(high % 1)


def _quantity(values: NDArray[Any], column: Number | Date) -> NDArray[Any]:
    """asinh is linear near the centre and logarithmic far from it, so nothing need be clipped."""
    parts = [np.arcsinh(in_scales(values, column))[:, None], np.isnan(values)[:, None]]
    if isinstance(column, Date):
        angles = 2 * np.pi * (values[:, None] / PERIODS % 1)
        parts += [PHASE_LENGTH * np.cos(angles), PHASE_LENGTH * np.sin(angles)]
    return np.asarray(np.nan_to_num(np.concatenate(parts, 1)))


def _category(values: NDArray[Any], column: Category) -> NDArray[Any]:
    """A value that the task does not list gets a pattern from its hash, the same at every site."""
    distinct, codes = np.unique(values, return_inverse=True)
    places = {value: place for place, value in enumerate(column.values)} | {"": -1}
    patterns = np.zeros((len(distinct), column.width), np.float32)
    for pattern, value in zip(patterns, distinct, strict=True):
        if value in places:
            pattern[places[value]] = 1
        else:
            bits = hash_of(value) >> np.arange(UNLISTED_BITS) & 1
            pattern[len(column.values) : -1] = (2 * bits - 1) / UNLISTED_BITS**0.5
    return patterns[codes]
