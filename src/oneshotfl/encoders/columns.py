"""`table-v3`: a table's columns themselves, on one scale, with rows clipped to unit length.

Noise is set by a row's length, so the scale is that of a typical row by the task. A yes-or-no value
moves its feature by the same step however rare it is.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, Floats, beside, namespace, squared_lengths, unit_length
from oneshotfl.data.tables.preparation import in_scales
from oneshotfl.encoders.tables import folded, uniform
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Structured, Table

Role = Literal["measure", "flag", "value", "blank", "unlisted", "other"]

COLUMNS = "table-v3"
TEXT_FEATURES = 2048
_MOST_FEATURES = 1024
_NUMBER_VARIANCE, _PHASE_VARIANCE, _RARE_VARIANCE = 0.75, 0.125, 0.05
"""Of prepared values."""
_RADIUS_SHARE, _LEAST_RADIUS = 0.7, 1.0
"""The squared radius is this share of a typical row's squared length, and this much more."""


class Feature(NamedTuple):
    """A weighted sum of one column's prepared inputs."""

    role: Role
    inputs: dict[int, float]
    variance: float
    low: float = math.nan
    """Of a yes-or-no feature, whose other value is one more."""
    constant: float = 0


@dataclass(frozen=True)
class Layout:
    """What each feature means, in units of `step`. The last ones hold unlisted values' hashes."""

    features: list[Feature]
    columns: NDArray[np.int64]
    """Each feature's place among the structured columns, or -1 if they all share it."""

    @classmethod
    def of(cls, table: Table) -> "Layout":
        return cls._of(tuple(table.structured.values()))

    @classmethod
    @lru_cache(maxsize=2)  # a command asks many times, and a category may list 60,000 values
    def _of(cls, structured: tuple[Structured, ...]) -> "Layout":
        features, columns, start = [], [], 0
        shared: list[dict[int, float]] = [{} for _ in range(UNLISTED_BITS)]
        for place, column in enumerate(structured):
            features += (own := _features_of(column, start))
            columns += [place] * len(own)
            if isinstance(column, Category) and column.values:
                signs = np.sign(uniform(f"unlisted {place}", UNLISTED_BITS) - 0.5).tolist()
                for bit, inputs in enumerate(shared):
                    inputs[start + len(column.values) + bit] = signs[bit]
            start += column.width
        hashes = [Feature("other", own, _RARE_VARIANCE / UNLISTED_BITS) for own in shared if own]
        return cls(features + hashes, np.array(columns + [-1] * len(hashes), np.int64))

    @property
    def is_hashed(self) -> bool:
        """Too many features are added up, with signs, into fewer, which then mean nothing alone."""
        return len(self.features) > _MOST_FEATURES

    @property
    def width(self) -> int:
        return min(len(self.features), _MOST_FEATURES)

    @property
    def variances(self) -> Floats:
        return np.array([feature.variance for feature in self.features])

    @property
    def step(self) -> float:
        """One unit of a prepared value, as a length among the features."""
        return 1 / math.sqrt(_RADIUS_SHARE * self.variances.sum() + _LEAST_RADIUS)

    def places(self, *roles: Role) -> NDArray[np.int64]:
        return np.flatnonzero([feature.role in roles for feature in self.features])


def feature_count(table: Table) -> int:
    return Layout.of(table).width + TEXT_FEATURES * bool(table.texts)


class ColumnEncoder:
    """The columns, and then any text."""

    def __init__(self, table: Table) -> None:
        layout, self.boundary = Layout.of(table), table.structured_width
        places, signs = np.arange(len(layout.features)), np.ones(len(layout.features))
        if layout.is_hashed:
            draws = uniform("columns", 2 * len(places)).reshape(2, -1)
            places, signs = (draws[0] * layout.width).astype(np.int64), np.sign(draws[1] - 0.5)
        gains = signs * layout.step
        sizes = [len(feature.inputs) for feature in layout.features]
        inputs = [at for feature in layout.features for at in feature.inputs]
        weights = np.array([by for feature in layout.features for by in feature.inputs.values()])
        entries = (weights * gains.repeat(sizes)).astype(np.float32), (inputs, places.repeat(sizes))
        constants = gains * [feature.constant for feature in layout.features]
        self.constant = np.bincount(places, constants, layout.width).astype(np.float32)
        self.linear: Any
        if layout.is_hashed:  # a dense matrix would take 4 kB for each listed value
            from scipy.sparse import csr_array

            self.linear = csr_array(entries, (self.boundary, layout.width))
        else:
            self.linear = np.zeros((self.boundary, layout.width), np.float32)
            self.linear[entries[1]] = entries[0]

    def __call__(self, rows: Array) -> Array:
        blocks, text = [], rows[:, self.boundary :]
        if self.boundary:
            blocks.append(clipped_to_unit(self.unclipped(rows)))
        if text.shape[1]:
            buckets = folded(text, TEXT_FEATURES)
            # Square roots keep a few heavy words from taking most of a text's length.
            blocks.append(unit_length(buckets / (abs(buckets) + 1e-3) ** 0.5))
        return namespace(rows).concatenate(blocks, 1) / math.sqrt(len(blocks))

    def unclipped(self, rows: Array) -> Array:
        is_usable = isinstance(rows, np.ndarray) or isinstance(self.linear, np.ndarray)
        linear = beside(rows, self.linear if is_usable else self.linear.toarray())
        return rows[:, : self.boundary] @ linear + beside(rows, self.constant)


def clipped_to_unit(rows: Array) -> Array:
    return rows / squared_lengths(rows).clip(min=1) ** 0.5


def _features_of(column: Structured, start: int) -> list[Feature]:
    if isinstance(column, Category):
        return _category(column, start)
    value = Feature("measure", {start: 1}, _NUMBER_VARIANCE)
    if not isinstance(column, Date) and column.levels:
        low, high = np.arcsinh(in_scales(np.array(column.levels), column)).tolist()
        low, gain = low / (high - low), 1 / (high - low)
        value = Feature("flag", {start: gain}, max(-low * (1 + low), _RARE_VARIANCE), low)
    phases = (Feature("other", {start + at: 1}, _PHASE_VARIANCE) for at in range(2, column.width))
    return [value, Feature("blank", {start + 1: 1}, 0, 0), *phases]


def _category(column: Category, start: int) -> list[Feature]:
    listed, blank = range(start, start + len(column.values)), start + column.width - 1
    is_blank, count = Feature("blank", {blank: 1}, 0, 0), len(listed)
    if not count:
        bits = (Feature("other", {at: 1}, 1 / UNLISTED_BITS) for at in range(start, blank))
        return [*bits, is_blank]
    values = [
        Feature("value", {at: 1}, (count - 1) / count**2, -1 / count, -1 / count) for at in listed
    ]
    if count == 2:
        values = [Feature("flag", {start: -0.5, start + 1: 0.5}, 0.25, -0.5)]
    is_unlisted = Feature("unlisted", dict.fromkeys([*listed, blank], -1), 0, 0, 1)
    return [*values * (count > 1), is_blank, is_unlisted]
