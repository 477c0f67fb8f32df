"""The cohort table: counts, means, shares and missing values, by site and class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.explaining.population import Population, Term
from oneshotfl.formats.columns import Category, Number

Statistic = Literal["count", "mean", "share", "missing"]
_EVIDENT = 3
"""In deviations of the noise: with fewer people than this, nothing is said of them."""
_LEAST_RECORDED = 0.1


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


def cohort_of(population: Population, classes: Sequence[str]) -> list[CohortFigure]:
    moments = population.moments
    counts, count_noise = moments.sums[..., 0], moments.noise[..., 0]
    sizes = counts.clip(min=1)[..., None]
    seen = moments.sums[..., 1 + population.features] / sizes
    # Among the stand-ins, a regression on clipped rows gives back their values.
    _, skewed = population.stand_ins  # which differ little from the others if no tail is long
    clipped, values = skewed.clipped, skewed.values
    width = len(population.features)
    joint = population.within(np.concatenate([clipped, values], 2))
    floor = 1e-3 * np.eye(width)
    slopes = np.linalg.solve(joint[:width, :width] + floor, joint[:width, width:] + floor)
    means = values.mean(1) + (seen - clipped.mean(1)) @ slopes
    of_sums = moments.noise[..., 1:] * np.linalg.norm(slopes, axis=0)
    errors = np.hypot(of_sums, count_noise[..., None] * means) / sizes

    is_evident = counts > np.maximum(0.5, _EVIDENT * count_noise)
    lines: list[_Line] = [("count", None, None, counts.clip(min=0), count_noise)]
    for term in population.terms:
        for *title, estimates, noise in _lines(population, term, means, errors):
            lines.append((*title, np.where(is_evident, estimates, np.nan), noise))  # type: ignore[arg-type]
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


_Line = tuple[Statistic, str | None, str | None, Floats, Floats]
"""With the estimates and their noise, by site and class."""


def _lines(population: Population, term: Term, means: Floats, errors: Floats) -> Iterator[_Line]:
    name, column, role, place = term
    mean, error, low = means[..., place], errors[..., place], population.lows[place]
    recorded = population.recorded(name, means).clip(max=1)
    # A blank is zero in its column's other features.
    stretch = 1 / recorded.clip(min=_LEAST_RECORDED)
    hidden = np.where(recorded < np.maximum(_LEAST_RECORDED, 2 * error), np.nan, 0)
    if role == "blank":
        yield "missing", name, None, mean.clip(0, 1), error
    elif role == "value" and isinstance(column, Category):
        value = column.values[population.of_column(name, "value").index(term)]
        yield "share", name, value, ((mean - low) * stretch + hidden).clip(0, 1), error * stretch
    elif role == "flag":
        value = column.values[1] if isinstance(column, Category) else f"{column.levels[1]:g}"  # type: ignore[union-attr,index]
        yield "share", name, value, (mean * stretch - low + hidden).clip(0, 1), error * stretch
    elif role == "measure" and isinstance(column, Number):
        own = column.centre + column.scale * mean * stretch + hidden
        yield "mean", name, None, own, column.scale * error * stretch
