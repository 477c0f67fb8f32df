"""The cohort table: counts, means, shares and missing values, by site and class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.explaining.population import Population, Term, has_long_tail
from oneshotfl.formats.columns import Number

Statistic = Literal["count", "mean", "share", "missing"]
_EVIDENT = 3
"""In deviations of the noise: with fewer people than this, nothing is said of them."""
_LEAST_RECORDED, _LONG_TAIL_WEIGHT = 0.1, 0.75


@dataclass(frozen=True)
class CohortFigure:
    site: str | None
    """None for all sites together."""
    class_name: str
    statistic: Statistic
    """A `mean` or `share` is among the people in whom the column is not `missing`."""
    column: str | None
    value: str | None
    estimate: float | None
    """None where noise hides it."""
    noise: float
    """The standard deviation of the noise on it."""


class _Line(NamedTuple):
    statistic: Statistic
    column: str | None
    value: str | None
    estimates: Floats
    """By site and class."""
    noise: Floats


def cohort_of(population: Population, classes: Sequence[str]) -> list[CohortFigure]:
    moments = population.moments
    counts, count_noise = moments.sums[..., 0], moments.noise[..., 0]
    sizes = counts.clip(min=1)[..., None]
    seen = moments.sums[..., 1 + population.features] / sizes
    # Among the stand-ins, a regression on clipped rows gives back their values.
    least, most = population.stand_ins
    towards_most = np.array(
        [_LONG_TAIL_WEIGHT * has_long_tail(one.column) for one in population.terms]
    )
    clipped = least.clipped + towards_most * (most.clipped - least.clipped)
    values = least.values + towards_most * (most.values - least.values)
    width = len(population.features)
    joint = population.within(np.concatenate([clipped, values], 2))
    floor = 1e-3 * np.eye(width)
    slopes = np.linalg.solve(joint[:width, :width] + floor, joint[:width, width:] + floor)
    means = values.mean(1) + (seen - clipped.mean(1)) @ slopes
    of_sums = moments.noise[..., 1:] * np.linalg.norm(slopes, axis=0)
    errors = np.hypot(of_sums, count_noise[..., None] * means) / sizes

    is_evident = counts > np.maximum(0.5, _EVIDENT * count_noise)
    lines = [_Line("count", None, None, counts.clip(min=0), count_noise)]
    means = np.where(is_evident[..., None], means, np.nan)
    lines += filter(None, (_line(population, term, means, errors) for term in population.terms))
    return [
        CohortFigure(
            site,
            name,
            statistic,
            column,
            value,
            None if np.isnan(estimates[row, place]) else float(estimates[row, place]),
            float(noise[row, place]),
        )
        for row, site in enumerate([None, *moments.details.sites])
        for place, name in enumerate(classes)
        for statistic, column, value, estimates, noise in lines
    ]


def _line(population: Population, term: Term, means: Floats, errors: Floats) -> _Line | None:
    name, column, role, place = term
    mean, error, low = means[..., place], errors[..., place], population.lows[place]
    if role == "blank":
        return _Line("missing", name, None, mean.clip(0, 1), error)
    # A blank is zero in its column's other features.
    recorded = population.recorded(name, means).clip(max=1)
    error = error / np.fmax(recorded, _LEAST_RECORDED)
    recorded = np.where(
        recorded < np.maximum(_LEAST_RECORDED, 2 * errors[..., place]), np.nan, recorded
    )
    if role == "measure" and isinstance(column, Number):
        mean = column.centre + column.scale * mean / recorded
        return _Line("mean", name, None, mean, column.scale * error)
    if role not in ("flag", "value"):
        return None
    shares = mean / recorded - low if role == "flag" else (mean - low) / recorded
    return _Line("share", name, population.value_of(term), shares.clip(0, 1), error)
