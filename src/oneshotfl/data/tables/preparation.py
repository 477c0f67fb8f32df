"""A table's values become rows of float32, by the task alone.

Stored files depend on these functions, so any change to their results needs a new id.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.data.tables.cells import factorized
from oneshotfl.data.tables.dates import days_of
from oneshotfl.data.tables.ngrams import as_letters, hash_of, hashed
from oneshotfl.data.tables.values import Values
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Number, Table, column_key

TEXT_LENGTH = 16.0
"""Of the hashed block, so that a network's first layer responds to it as to a few columns."""
PERIODS = np.array([365.2425, 7, 1])
PHASE_LENGTH = 0.5
_USUAL_INPUTS, _MOST_INPUTS = 2**20, 2**24
"""Prepared at once."""

Hashes = NDArray[np.uint64]


def prepare_table(values: Mapping[str, Values], table: Table, rows: slice) -> Prepared:
    """A blank has an input of its own, so that it is never taken for a value."""
    own = {name: values[name][rows] for name in table.columns}
    prepared, start = np.zeros((len(next(iter(own.values()), ())), table.width), np.float32), 0
    for name, column in table.structured.items():
        inputs, start = prepared[:, start : start + column.width], start + column.width
        if isinstance(column, Category):
            _set_category(inputs, own[name], column)
        else:
            _set_quantity(inputs, own[name], column)
    if table.texts:
        texts = list(map("\n".join, zip(*(own[name] for name in table.texts), strict=True)))
        if table.preparation == "letters-v1":
            prepared[:, start:] = as_letters(texts)
        else:
            marks = table.preparation == "hashed-v2"
            prepared[:, start:] = TEXT_LENGTH * hashed(texts, marks=marks)
    return prepared


def prepared_batches(
    values: Mapping[str, Values], table: Table, size: int, first: int
) -> Iterator[Prepared]:
    """Narrow rows are prepared for several batches at once, and very wide ones in small batches."""
    width = max(table.width, 1)
    size = max(1, min(size, _MOST_INPUTS // width))
    step = size * max(1, _USUAL_INPUTS // (width * size))
    for start in range(first, len(next(iter(values.values()), ())), step):
        block = prepare_table(values, table, slice(start, start + step))
        yield from (block[at : at + size] for at in range(0, len(block), size))


def as_bits(values: Values) -> Hashes:
    """Equal for equal values: a number's own bits, or a word's hash."""
    if values.dtype != object:
        return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)  # one NaN, one zero
    distinct, codes = factorized(values)
    return np.array(list(map(hash_of, distinct)), np.uint64)[codes]


def row_hashes(values: Mapping[str, Values]) -> Hashes:
    """Whatever the columns' order and scales. Without their names, all yeses would be alike."""
    total = np.zeros(1, np.uint64)
    for name, column in values.items():
        bits = as_bits(column) ^ np.uint64(hash_of(column_key(name) * (len(values) > 1)))
        # SplitMix64's finaliser, by which every bit affects all the others.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        total = total + bits
    return total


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


def _set_quantity(inputs: Prepared, values: NDArray[Any], column: Number | Date) -> None:
    """asinh is linear near the centre and logarithmic far from it, so nothing need be clipped."""
    inputs[:, 0] = np.arcsinh(in_scales(values, column))
    if isinstance(column, Date):
        angles = 2 * np.pi * (values[:, None] / PERIODS % 1)
        inputs[:, 2:] = PHASE_LENGTH * np.concatenate([np.cos(angles), np.sin(angles)], 1)
    inputs[np.isnan(values)] = np.arange(column.width) == 1


def _set_category(inputs: Prepared, values: NDArray[Any], column: Category) -> None:
    """A value that the task does not list gets a pattern from its hash, the same at every site."""
    distinct, codes = factorized(values)
    listed = {value: place for place, value in enumerate(column.values)} | {"": column.width - 1}
    places = np.array([listed.get(value, -1) for value in distinct], np.int64)[codes]
    inputs[np.arange(len(places)), places] = places >= 0
    if len(unlisted := np.flatnonzero(places < 0)):
        hashes = np.array(list(map(hash_of, distinct)))[codes[unlisted]]
        bits = hashes[:, None] >> np.arange(UNLISTED_BITS) & 1
        inputs[unlisted, len(column.values) : -1] = (2 * bits - 1) / UNLISTED_BITS**0.5
