"""A column's centre, scale and plausible range, such that no few people decide them.

Every figure is a rounded mean of neighbours in rank, and the highest and lowest are left out.
"""

import datetime
import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.dates import moment_of
from oneshotfl.data.tables.preparation import in_scales
from oneshotfl.formats.columns import Category, Column, Date, Number

LEAST_PEOPLE, MOST_LISTED = 20, 100
"""A task takes nothing from fewer people, and lists so many values of a column at most."""
ANY_NUMBER = Number(centre=0, scale=1)
ANY_FLAG = Number(centre=0, scale=1, levels=(0, 1))
ANY_DATE = Date(centre=datetime.date(2000, 1, 1), scale=3650)
"""Placeholders, for where nothing may be taken from rows."""
_LEAST_TRIMMED = 3
_LEAST_FOR_RANGE = 100
_ONE_DEVIATION = 0.16
"""The share of a normal distribution that lies further than that below its mean."""


def is_placeholder(column: Column) -> bool:
    bare = column.model_copy(update={"missing": (), "optional": False})
    return bare in (ANY_NUMBER, ANY_FLAG, ANY_DATE, Category())


def count_people(owners: Indices) -> int:
    return len(np.unique(owners))


class _Quantiles:
    """Of values in rising order, where each person's rows share one place in the ranking."""

    def __init__(self, held: NDArray[Any], owners: Indices) -> None:
        self.people = people = count_people(owners)
        self.levels, indices = np.unique(held, return_inverse=True)
        self.places = np.bincount(indices, 1 / np.bincount(owners)[owners])
        self.mode = float(self.levels[self.places.argmax()])
        self.mode_share = min(float(self.places.max()) / people, 1)
        # The places at each end enter no figure. In a small sample, the lowest and the highest
        # window then meet in the middle.
        trimmed = min(max(people / 10, _LEAST_TRIMMED), LEAST_PEOPLE)
        self.window = min(LEAST_PEOPLE, people / 2 - trimmed)
        self.least_share = (trimmed + self.window / 2) / people

    def at(self, share: float) -> float:
        """The mean of the window of places around that share of the people."""
        start = share * self.people - self.window / 2
        ends = np.cumsum(np.append(0, self.places)).clip(start, start + self.window)
        weights = np.diff(ends).round(6)  # or a rounding error would let an extreme in
        return float(weights @ self.levels / weights.sum())


def fitted_date(held: NDArray[Any], owners: Indices) -> Date:
    if count_people(owners) < LEAST_PEOPLE:
        return ANY_DATE
    ranking = _Quantiles(held, owners)
    spread = max(_spread(ranking, held, owners), 30)
    return Date(centre=moment_of(ranking.at(0.5)).date().replace(day=1), scale=rounded(spread))


def fitted_number(held: NDArray[Any], owners: Indices, *, with_range: bool) -> Number:
    if count_people(owners) < LEAST_PEOPLE:
        return ANY_NUMBER
    held = held.clip(-1e100, 1e100)
    if flag := _flag(held, owners, with_range=with_range):
        return flag
    ranking = _Quantiles(held, owners)
    median, spread = ranking.at(0.5), _spread(ranking, held, owners)
    if spread <= 1e-9 * abs(median):
        return _rounded_number(ranking.mode, abs(ranking.mode) / 4 or 1)
    column = _rounded_number(median, spread)
    return column.model_copy(update={"range": _wide_range(ranking, column) if with_range else None})


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _rounded_number(centre: float, spread: float) -> Number:
    scale = rounded(spread)
    return Number(centre=round(centre, -math.floor(math.log10(scale))) + 0.0, scale=scale)


def _spread(ranking: _Quantiles, held: NDArray[Any], owners: Indices) -> float:
    """A standard deviation, from two quantiles. Zero where too few people differ from the rest."""
    share = max(_ONE_DEVIATION, ranking.least_share)
    spread = (ranking.at(1 - share) - ranking.at(share)) / 2 / NormalDist().inv_cdf(1 - share)
    if (mode_share := ranking.mode_share) <= 0.5:
        return spread
    # Where most have one value, only the others can give a spread, and the quantiles may miss them.
    distances = np.abs(held - ranking.mode)
    others = distances > 0
    if count_people(owners[others]) < LEAST_PEOPLE:
        return 0
    distance = _Quantiles(distances[others], owners[others]).at(0.5)
    return max(spread, 0.3 * distance * math.sqrt(mode_share * (1 - mode_share)))


def _flag(held: NDArray[Any], owners: Indices, *, with_range: bool) -> Number | None:
    """A column of 0 and 1, or of 1 and 2. Its scale is the step, however rare either value is."""
    holders = {code: count_people(owners[held == code]) for code in (0, 1, 2)}
    common = [code for code, people in holders.items() if people >= LEAST_PEOPLE]
    if count_people(owners[~np.isin(held, common)]) >= LEAST_PEOPLE:
        return None
    if len(common) == 1:  # only the few others could tell whether 1 goes with 0 or with 2
        return Number(centre=common[0], scale=1) if common[0] else ANY_FLAG
    if common not in ([0, 1], [1, 2]):
        return None
    levels, (lower, upper) = (common[0], common[1]), (holders[code] for code in common)
    # An exact range shows up a site with other codes. But in a Poisson count, about
    # upper² / (2 lower) people would have the next value.
    is_bounded = with_range and upper**2 >= 4 * LEAST_PEOPLE * lower
    centre = round(levels[0] + float(f"{upper / (lower + upper):.1g}"), 9)
    return Number(centre=centre, scale=1, levels=levels, range=levels if is_bounded else None)


def _wide_range(ranking: _Quantiles, column: Number) -> tuple[float, float] | None:
    """Far wider than the sample. None where the inner values say little of the tails."""
    if ranking.people < _LEAST_FOR_RANGE or ranking.mode_share > 0.5:
        return None
    inner = np.array([ranking.at(ranking.least_share), ranking.at(1 - ranking.least_share)])
    # Three times as far in asinh, which is about the cube for a long tail; more for a small sample.
    below, above = np.sinh(3 * np.arcsinh(np.abs(in_scales(inner, column)))).tolist()
    least = 10 + 500 / ranking.people
    median = ranking.at(0.5)
    if inner[1] - median > 1.5 * (median - inner[0]):  # as in a laboratory value, or a cost
        above = max(above, 10 * least)
    low, high = _bound(column, -1, below, least), _bound(column, 1, above, least)
    # A quantity that cannot be negative lies against zero with a long tail, or keeps clear of it.
    if inner[0] >= 0 and inner[1] > 3 * median:
        low = max(low, 0.0)
    elif column.centre > 2 * column.scale:  # a normal tail may still cross zero
        low = max(low, min(_bound(column, -1, 0, 5), 0.0))
    return low, high


def _bound(column: Number, side: int, reach: float, least: float) -> float:
    """Rounded outwards: to one digit of the reach, where that comes from the rows."""
    step = 10.0 ** math.floor(math.log10(column.scale * (reach if reach > least else least / 3)))
    steps = math.ceil((side * column.centre + column.scale * max(reach, least)) / step)
    return float(f"{side * steps * step:.12g}")
