"""Intervals for rows that come in groups, which tell less than as many independent rows.

A figure's design effect (Kish, 1965) is its variance with groups as the units, over its variance
with rows as the units. Its interval becomes that of so many times fewer rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.evaluation.figures import Z_95, Figures, Flags, Tallies, wilson_interval

Effects = Callable[[str, str | None], float]
"""From a figure's name, and the class that it is about, to its design effect."""
Widened = TypeVar("Widened", bound=Figures)

_LOSSES = ("log_loss", "brier")


def widened(figures: Widened, effects: Effects) -> Widened:
    def widen(name: str, of: str | None, value: float, interval: list[float]) -> list[float]:
        wider = _wider_mean if name in _LOSSES else _wider_share
        return wider(value, interval, effects(name, of))

    return with_other_intervals(figures, widen)


def with_other_intervals(
    figures: Widened, change: Callable[[str, str | None, float, list[float]], list[float]]
) -> Widened:
    """`change` takes a figure's name, the class that it is about, its value and its interval."""

    def widen(part: Any, of: str | None) -> Any:
        changes = {}
        for name in (field.name.removesuffix("_interval") for field in fields(part)):
            if (interval := getattr(part, f"{name}_interval", None)) is not None:
                changes[f"{name}_interval"] = change(name, of, getattr(part, name), interval)
        return replace(part, **changes)

    whole: Widened = widen(figures, figures.positive)
    return replace(
        whole,
        per_class={name: widen(own, name) for name, own in figures.per_class.items()},
        one_vs_rest={name: widen(own, name) for name, own in figures.one_vs_rest.items()},
    )


def design_effects(
    groups: Tallies,
    names: Sequence[str],
    truth: Tallies,
    classes: Sequence[str],
    guess: Tallies,
    probabilities: NDArray[np.float32],
) -> Effects:
    """`truth` points into `names`, and `guess` into `classes`."""
    places = np.array(positions(names, classes))[truth]
    known, right = places >= 0, guess == places

    def of_mean(values: NDArray[Any], rows: Flags) -> float:
        return _effect(groups[rows], values[rows] - values[rows].mean())

    @cache
    def of_area(place: int) -> float:
        """From each row's share of the other side that it outranks, as by Obuchowski (1997)."""
        scores, is_own = probabilities[known, place], places[known] == place
        pulls = np.zeros(len(scores))
        for side, sign in ((is_own, 1), (~is_own, -1)):
            others = np.sort(scores[~side])
            below = sum(np.searchsorted(others, scores[side], end) for end in ("left", "right"))
            pulls[side] = sign * (below - np.mean(below)) / (len(others) * side.sum())
        return _effect(groups[known], pulls)

    def effect(figure: str, name: str | None) -> float:
        if figure == "accuracy":
            return of_mean(right, np.ones(len(right), bool))
        if figure in _LOSSES:
            true = probabilities[np.arange(len(places)), places].astype(float).clip(1e-16, 1)
            return of_mean(-np.log(true) if figure == "log_loss" else (1 - true) ** 2, known)
        if name is None:  # a mean over the classes
            return float(np.mean([of_area(place) for place in np.unique(places[known])]))
        place = positions([name], classes)[0]
        if figure.endswith("auc"):
            return of_area(place)
        is_own, is_called = truth == positions([name], names)[0], guess == place
        among = {"specificity": ~is_own, "ppv": is_called, "npv": ~is_called}.get(figure, is_own)
        return of_mean(is_own == is_called, among)

    return effect


def _effect(groups: Tallies, errors: Floats) -> float:
    """Where no spread is seen, the rows of a group are taken to agree always."""
    sizes = np.bincount(groups)
    count, most = np.count_nonzero(sizes), float(sizes @ sizes / sizes.sum())
    if count == 1 or (squares := float(errors @ errors)) < 1e-24:
        return most
    between = float(np.square(np.bincount(groups, errors)).sum()) * count / (count - 1)
    return max(1.0, between / squares * (len(groups) - 1) / len(groups))


def _wider_mean(mean: float, interval: list[float], effect: float) -> list[float]:
    reach = (interval[1] - mean) * math.sqrt(effect)
    return [max(0.0, mean - reach), mean + reach]


def _wider_share(share: float, interval: list[float], effect: float) -> list[float]:
    """Each bound is read as Wilson's, for the number of rows that would give it."""
    bounds = list(interval)
    for side, bound in enumerate(interval):
        if 0 < bound < 1 and bound != share:
            rows = Z_95**2 * bound * (1 - bound) / (bound - share) ** 2
            bounds[side] = wilson_interval(share, rows / effect)[side]
    return bounds
