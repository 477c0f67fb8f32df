"""A table's values become rows of float32, by the task alone.

Stored files depend on these functions, so any change to their results needs a new id.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.data.tables.cells import Indices, factorized
from oneshotfl.data.tables.dates import days_of
from oneshotfl.data.tables.ngrams import as_letters, hash_of, hashed
from oneshotfl.data.tables.values import Values
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Number, Table

TEXT_LENGTH = 16.0
"""Of the hashed block, so that a network's first layer responds to it as to a few columns."""
PERIODS = np.array([365.2425, 7, 1])
PHASE_LENGTH = 0.5
_MOST_AT_ONCE = 2**23
"""Inputs in a batch, however many values the categories list."""


class PreparedRows:
    """Any slice of a table's rows. A blank has an input of its own.

    A category is held as the place of its one input, and spread out only for the rows asked for.
    """

    def __init__(self, values: Mapping[str, Values], table: Table) -> None:
        self._texts, self._preparation = [values[name] for name in table.texts], table.preparation
        self._boundary, self.width = table.structured_width, table.width
        count = len(next(iter(values.values()), ()))
        inputs, places = [np.zeros((0, count), np.float32)], list[int]()
        ones, start = [np.zeros((0, count), np.int32)], 0
        self._unlisted: list[tuple[int, Indices, NDArray[np.float32]]] = []
        for name, column in table.structured.items():
            if isinstance(column, Category):
                own, codes, patterns = _category(values[name], column)
                ones.append((start + own).astype(np.int32)[codes][None])
                if patterns.any():
                    self._unlisted.append((start + len(column.values), codes, patterns))
            else:
                inputs.append(_quantity(values[name], column))
                places += range(start, start + column.width)
            start += column.width
        self._inputs, self._places = np.concatenate(inputs), np.array(places, np.int64)
        self._ones = np.concatenate(ones)

    def __getitem__(self, rows: slice) -> Prepared:
        inputs = self._inputs[:, rows]
        prepared = np.zeros((inputs.shape[1], self.width), np.float32)
        prepared[:, self._places] = inputs.T
        prepared[np.arange(len(prepared)), self._ones[:, rows]] = 1
        for start, codes, patterns in self._unlisted:
            prepared[:, start : start + UNLISTED_BITS] = patterns[codes[rows]]
        if self._texts:
            texts = [
                "\n".join(row) for row in zip(*(own[rows] for own in self._texts), strict=True)
            ]
            if self._preparation == "letters-v1":
                prepared[:, self._boundary :] = as_letters(texts)
            else:
                marks = self._preparation == "hashed-v2"
                prepared[:, self._boundary :] = TEXT_LENGTH * hashed(texts, marks=marks)
        return prepared

    def batches(self, size: int, first: int) -> Iterator[Prepared]:
        size = max(1, min(size, _MOST_AT_ONCE // max(self.width, 1)))
        return (self[at : at + size] for at in range(first, self._inputs.shape[1], size))


def prepare_table(values: Mapping[str, Values], table: Table, rows: slice) -> Prepared:
    return PreparedRows({name: values[name][rows] for name in table.columns}, table)[:]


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


def _quantity(values: NDArray[Any], column: Number | Date) -> Prepared:
    """Inputs × rows. asinh is linear near the centre and logarithmic far from it."""
    is_blank, parts = np.isnan(values), np.empty((column.width, len(values)), np.float32)
    parts[0] = np.arcsinh(in_scales(values, column))
    if isinstance(column, Date):
        angles = 2 * np.pi * (values / PERIODS[:, None] % 1)
        parts[2:] = PHASE_LENGTH * np.concatenate([np.cos(angles), np.sin(angles)])
    parts[:, is_blank] = 0
    parts[1] = is_blank
    return parts


def _category(values: NDArray[Any], column: Category) -> tuple[Indices, Indices, Prepared]:
    """Each distinct value's input, each row's value, and each distinct value's pattern.

    A value that the task does not list gets a pattern from its hash, the same at every site. Its
    input is the first of the pattern's, which then overwrites it.
    """
    distinct, codes = factorized(values)
    listed = {value: place for place, value in enumerate(column.values)} | {"": column.width - 1}
    places = np.array([listed.get(value, len(column.values)) for value in distinct], np.int64)
    patterns = np.zeros((len(distinct), UNLISTED_BITS), np.float32)
    is_unlisted = places == len(column.values)
    hashes = np.array(list(map(hash_of, distinct[is_unlisted])), np.int64)
    bits = hashes[:, None] >> np.arange(UNLISTED_BITS) & 1
    patterns[is_unlisted] = (2 * bits - 1) / UNLISTED_BITS**0.5
    return places, codes, patterns
