"""What a model's moments say of the people behind it, in the columns' own terms.

Sites sum features, not values: a number goes through asinh, and each row is then clipped to a fixed
length. So we look for stand-in rows which, treated likewise, would give the same sums. Two moments
do not fix a number's shape, so there are two sets: the least and the most skewed that are likely.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.encoders.columns import Layout, Role, clipped_to_unit
from oneshotfl.formats.columns import Category, Number, Structured, Table
from oneshotfl.methods.ridge.moments import (
    Moments,
    independent_covariance,
    lows_of,
    regularised,
)
from oneshotfl.methods.ridge.stand_ins import stand_ins

_ROUNDS = 6
_EVIDENT = 3
"""In deviations of the noise: from this share, a column is taken to have blanks."""
_SLIGHT_SKEW, _MODERATE_SKEW, _STRONG_SKEW = 0.3, 0.8, 1.3
"""As the σ of a log-normal."""
_SKEW_PER_MEAN, _SKEW_MARGIN = 6, 1.15
_LONG_TAIL = 50
"""In scales: `init` gives such a range only to a column that had a long tail in its sample."""


class Term(NamedTuple):
    """One feature, as its column sees it."""

    name: str
    column: Structured
    role: Role
    place: int
    """Among the population's features."""


@dataclass(frozen=True)
class StandIns:
    rows: Floats
    """K × n × d, before clipping."""
    clipped: Floats
    values: Floats
    """The rows, with each number in the task's scales and not through asinh."""
    means: Floats
    covariance: Floats
    """Within classes."""
    variances: Floats
    """Of the covariance's entries, from noise."""


class Population:
    def __init__(self, table: Table, moments: Moments) -> None:
        self.layout = layout = Layout.of(table)
        self.moments, self.counts = moments, moments.sums[0, :, 0].clip(min=1)
        self.shares, self.rows = self.counts / self.counts.sum(), float(self.counts.sum())
        self.count_noise, self.sum_noise = moments.noise[0].T
        self.mean_error = float(np.linalg.norm(self.sum_noise)) / self.rows
        self._mean = moments.sums[0, :, 1:].sum(0) / self.rows
        is_absent = np.isin(np.arange(len(self._mean)), layout.places("blank", "unlisted"))
        is_absent &= self._mean < self.least_share
        self.features = np.flatnonzero(~is_absent & (layout.columns >= 0))
        """The places, among the model's features, of those that some rows have."""
        self.lows, columns = lows_of(layout)[self.features], list(table.structured.items())
        self.terms = [
            Term(*columns[int(layout.columns[at])], layout.features[at].role, place)
            for place, at in enumerate(self.features)
        ]
        self.measures = [term for term in self.terms if term.role == "measure"]
        self.seen_means = moments.sums[0][:, 1 + self.features] / self.counts[:, None]

    @property
    def least_share(self) -> float:
        """Of all rows, that can be told from none."""
        return _EVIDENT * self.mean_error + 0.25 / self.rows

    @cached_property
    def stand_ins(self) -> tuple[StandIns, StandIns]:
        """With the least skewed numbers, and with the most."""
        mean = self.shares @ self.seen_means
        skews = [_skews(term.column, mean[term.place]) for term in self.measures]
        return self._matched([low for low, _ in skews]), self._matched([high for _, high in skews])

    def _matched(self, skews: list[float]) -> StandIns:
        """Each round adds to the moments that were seen what clipping took off the last round's."""
        grid, step = np.ix_(self.features, self.features), self.layout.step
        means, seen, mean = self.seen_means, self.moments.covariance[grid], self._mean.copy()
        covariance, noise, gain = seen, self.moments.details.covariance_noise, 1.0
        # A value that a class seems never to have would get infinite odds.
        least = ((self.sum_noise + 1) / 2 / self.counts).clip(max=0.4)[:, None]
        for _ in range(_ROUNDS):
            shares = (means - self.lows).clip(least, 1 - least)
            means = np.where(np.isnan(self.lows), means, self.lows + shares)
            mean[self.features] = self.shares @ means
            target = independent_covariance(self.layout, mean, self.mean_error, self.rows)[grid]
            covariance, variances = regularised(covariance, target, gain * noise)
            rows = self._drawn(means, covariance, skews)
            clipped = np.array([clipped_to_unit(step * own) / step for own in rows])
            found, after = (means, covariance, variances), self.within(clipped)
            means = self.seen_means + means - clipped.mean(1)
            covariance, gain = seen + covariance - after, covariance.trace() / after.trace()
        values, places = rows.copy(), [term.place for term in self.measures]
        values[..., places] = np.sinh(rows[..., places].clip(-20, 20))
        return StandIns(rows, clipped, values, *found)

    def _drawn(self, means: Floats, covariance: Floats, skews: list[float]) -> Floats:
        # With yes-or-no features first, this is the general location model (Olkin and Tate, 1961).
        order = np.isnan(self.lows).argsort(stable=True)
        rows = stand_ins(means[:, order], covariance[np.ix_(order, order)], self.lows[order])
        rows = rows[..., order.argsort()]
        for term, skew in zip(self.measures, skews, strict=True):
            weights = self.shares[:, None] * (self.recorded(term.name, rows) > 0.5)
            rows[..., term.place] = _shaped(rows[..., term.place], self.shares, weights, skew)
        # Chance and the shapes leave the moments a little off, which a linear map mends.
        offsets = rows - rows.mean(1, keepdims=True)
        factor = np.linalg.cholesky(self.within(offsets) + 1e-3 * covariance)
        mending = np.linalg.solve(factor.T, np.linalg.cholesky(covariance).T)
        return np.asarray(means[:, None] + offsets @ mending)

    def within(self, drawn: Floats) -> Floats:
        """The covariance within classes, of stand-in rows."""
        return np.asarray(np.tensordot(self.shares, class_covariances(drawn), 1))

    def of_column(self, name: str, *roles: Role) -> list[Term]:
        return [term for term in self.terms if term.name == name and term.role in roles]

    def value_of(self, term: Term) -> str:
        """That which a yes-or-no feature says yes to."""
        if isinstance(term.column, Category):
            values = self.of_column(term.name, "value")
            return term.column.values[values.index(term) if values else 1]
        assert isinstance(term.column, Number)
        return f"{max(term.column.levels or ()):g}"

    def recorded(self, name: str, means: Floats) -> Floats:
        """The share of rows in which the column is not blank, from means of the features."""
        blanks = [term.place for term in self.of_column(name, "blank")]
        return np.asarray(1 - means[..., blanks].sum(-1))


def class_covariances(drawn: Floats) -> Floats:
    centred = drawn - drawn.mean(1, keepdims=True)
    return np.asarray(centred.swapaxes(1, 2) @ centred / drawn.shape[1])


def has_long_tail(column: Structured) -> bool:
    if not isinstance(column, Number) or column.range is None:
        return False
    below, above = abs(np.subtract(column.range, column.centre)) / column.scale
    return bool(above > _LONG_TAIL and above > 2 * below)


def _skews(column: Structured, mean: float) -> tuple[float, float]:
    """The task's centre is near the median, so the `mean` feature lies towards any tail."""
    skew = float(np.clip(_SKEW_PER_MEAN * mean, -_MODERATE_SKEW, _MODERATE_SKEW))
    if isinstance(column, Number) and _lies_against_zero(column):
        # This is the σ of the log-normal that has the column's median and spread.
        skew = max(skew, _SKEW_MARGIN * math.asinh(column.scale / max(column.centre, 1e-9)))
    if has_long_tail(column):
        return _SLIGHT_SKEW, min(max(skew, _SKEW_PER_MEAN * mean, _MODERATE_SKEW), _STRONG_SKEW)
    return 0, math.copysign(np.clip(abs(skew), _SLIGHT_SKEW, _STRONG_SKEW), skew)


def _lies_against_zero(column: Number) -> bool:
    """As a laboratory value or a cost does. A centred or standardised column does not."""
    is_bounded = column.range is not None and column.range[0] >= 0
    return (0 if is_bounded else column.scale / 3) <= column.centre < 4 * column.scale


def _shaped(drawn: Floats, shares: Floats, weights: Floats, skew: float) -> Floats:
    """K × n features in the same order and with the same two moments, of a shifted log-normal.

    A row with no weight is a blank, and becomes zero.
    """
    if (recorded := weights.mean(1).sum()) < 0.05:
        return drawn

    def moments(values: Floats) -> tuple[float, float]:
        mean = np.average(values, weights=weights)
        return mean, math.sqrt(np.average((values - mean) ** 2, weights=weights) + 1e-12)

    centre, spread = moments(drawn)
    standard = (drawn - centre) / spread
    standard = np.expm1(skew * standard.clip(-6, 6)) / skew if skew else standard
    mean, square = (shares @ own.mean(1) / recorded for own in (drawn, drawn**2))
    mean = float(np.clip(mean, -10, 10))
    deviation = math.sqrt(np.clip(square - mean**2, 0.01, 4))
    # The values are median + scale × standard, and both are found by fixed-point steps.
    middle, scale = mean, deviation * math.cosh(mean)
    for _ in range(6):
        shaped = np.arcsinh(math.sinh(middle) + scale * standard)
        centre, spread = moments(shaped)
        middle, scale = middle + mean - centre, scale * deviation / spread
    return np.asarray(shaped * (weights > 0))
