"""The figures of a model's probabilities, from sums that add up across sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.evaluation.figures import (
    Z_95,
    Estimate,
    OneVsRest,
    ProbabilityFigures,
    Tallies,
    with_intervals,
)
from oneshotfl.evaluation.ranking import Ranking

_LEAST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn


@dataclass(frozen=True, eq=False)
class ProbabilitySums:
    """Over the rows of the model's K classes."""

    losses: Floats
    """As `summed_losses` gives them."""
    expected: Floats
    """K: each class's probabilities."""
    bands: Tallies
    """K × 2 × BANDS, as `Ranking.bands` gives them."""

    def __add__(self, other: "ProbabilitySums") -> "ProbabilitySums":
        return ProbabilitySums(*(own + vars(other)[name] for name, own in vars(self).items()))

    def one_vs_rest(self) -> list[OneVsRest]:
        pairs = zip(self.bands, self.expected, strict=True)
        return [one_vs_rest(Ranking.of_bands(bands), expected) for bands, expected in pairs]


def summed_losses(probabilities: Floats, truths: Tallies) -> Floats:
    """2 × 2: the log-loss and the Brier score, each as its rows' sum and sum of squares."""
    losses = row_losses(probabilities, truths)
    return np.stack([losses.sum(1), np.square(losses).sum(1)], 1)


def row_losses(probabilities: Floats, truths: Tallies) -> Floats:
    true = probabilities[np.arange(len(truths)), truths]
    brier = np.maximum(np.square(probabilities).sum(1) - 2 * true + 1, 0)
    if probabilities.shape[1] == 2:  # by custom, only one of the two equal errors counts
        brier /= 2
    return np.stack([-np.log(true.clip(_LEAST_PROBABILITY, 1)), brier])


def one_vs_rest(ranking: Ranking, expected: float) -> OneVsRest:
    return OneVsRest(int(ranking.own.sum()), float(expected), *ranking.roc_auc(), *ranking.pr_auc())


def probability_figures(
    losses: Floats, by_class: dict[str, OneVsRest], positive: str | None
) -> ProbabilityFigures:
    if not (rows := sum(own.rows for own in by_class.values())):
        return ProbabilityFigures()
    judged = [by_class[positive]] if positive and len(by_class) == 2 else by_class.values()
    estimates = {
        "log_loss": _mean(losses[0], rows),
        "brier": _mean(losses[1], rows),
        "roc_auc": _macro([(own.roc_auc, own.roc_auc_interval) for own in judged]),
        "pr_auc": _macro([(own.pr_auc, own.pr_auc_interval) for own in judged]),
    }
    return ProbabilityFigures(**with_intervals(estimates), one_vs_rest=by_class)


def _mean(sums: Floats, rows: int) -> Estimate:
    mean, mean_square = (sums / rows).tolist()
    if rows == 1:
        return mean, None
    reach = Z_95 * math.sqrt(max(0, mean_square - mean**2) / (rows - 1))
    return mean, [max(0.0, mean - reach), mean + reach]


def _macro(estimates: Sequence[Estimate]) -> Estimate:
    """The classes share rows, so their errors may not cancel: the bounds are simply averaged."""
    known = [[value, *interval] for value, interval in estimates if interval is not None]
    if not known:
        return None, None
    value, *interval = np.array(known).mean(0).tolist()
    return value, interval
