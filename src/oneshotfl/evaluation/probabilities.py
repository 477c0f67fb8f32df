"""The figures of a model's probabilities: losses, curves, their areas, and calibration."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.evaluation.figures import (
    Z_95,
    Estimate,
    Flags,
    OneVsRest,
    ProbabilityFigures,
    Tallies,
    as_fields,
    wilson_interval,
)

BANDS = 200
# Files of counts depend on these. A band is 0.075 wide in log-odds at even odds, and 0.3 at 1e-5.
_LOG_ODDS = 3 * np.sinh(np.linspace(-2.5, 2.5, 2 * BANDS + 1))
_EDGES, MIDDLES = (1 / (1 + np.exp(-_LOG_ODDS[part])) for part in (np.s_[2:-1:2], np.s_[1::2]))
_LEAST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn
MOST_LOG_LOSS = -math.log(_LEAST_PROBABILITY)
_NEWTON_STEPS = 50


def band_of(probabilities: Floats) -> Tallies:
    return np.searchsorted(_EDGES, probabilities, "right")


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows in groups of equal probability, the likeliest first. No group is empty."""

    probabilities: Floats
    own: Tallies
    """Each group's rows of the class."""
    others: Tallies

    @classmethod
    def of(cls, probabilities: NDArray[np.floating], is_own: Flags) -> Self:
        negated, groups = np.unique(-probabilities, return_inverse=True)
        own, others = (np.bincount(groups[of], minlength=len(negated)) for of in (is_own, ~is_own))
        return cls(-negated.astype(np.float64), own, others)

    @classmethod
    def of_bands(cls, bands: Tallies) -> Self:
        """The rows of one band count as tied, at its middle."""
        used = np.flatnonzero(bands.any(0))[::-1]
        return cls(MIDDLES[used], bands[0, used], bands[1, used])

    def bands(self) -> Tallies:
        """2 × BANDS: the class's rows and the others, by rising probability."""
        places = band_of(self.probabilities)
        return np.array(
            [np.bincount(places, of, BANDS) for of in (self.own, self.others)], np.int64
        )

    @property
    def has_both(self) -> bool:
        return bool(self.own.any() and self.others.any())

    @property
    def prevalence(self) -> float:
        return float(self.own.sum() / (self.own + self.others).sum())

    def sensitivities(self) -> Floats:
        """With each group's probability as the threshold, like the next two."""
        return np.asarray(self.own.cumsum() / self.own.sum())

    def false_positive_rates(self) -> Floats:
        return np.asarray(self.others.cumsum() / self.others.sum())

    def precisions(self) -> Floats:
        return np.asarray(self.own.cumsum() / (self.own + self.others).cumsum())

    def roc_auc(self) -> Estimate:
        """The interval has the variance of DeLong et al. (1988), on the scale of log-odds."""
        if not self.has_both:
            return None, None
        own, others = int(self.own.sum()), int(self.others.sum())
        others_below = 1 - self.false_positive_rates() + self.others / (2 * others)
        own_above = self.sensitivities() - self.own / (2 * own)
        area = float(self.own @ others_below / own)
        variance = sum(
            float(rows @ (shares - area) ** 2) / (count * max(1, count - 1))
            for rows, shares, count in (
                (self.own, others_below, own),
                (self.others, own_above, others),
            )
        )
        if variance < 1e-24 or min(own, others) == 1:  # DeLong's would have no width
            return area, wilson_interval(area, min(own, others))
        odds, margin = area / (1 - area), Z_95 * math.sqrt(variance) / (area * (1 - area))
        return area, [odds / (odds + math.exp(side * margin)) for side in (1, -1)]

    def pr_auc(self) -> Estimate:
        """Average precision. Its interval is that of a share of the class's rows."""
        if not self.has_both:
            return None, None
        area = float(self.own @ self.precisions() / self.own.sum())
        return area, wilson_interval(area, int(self.own.sum()))

    def calibration(self, *, equal_rows: bool) -> list[tuple[float, float, int]]:
        """Mean probability, the class's share and the rows, in ten bins of equal rows or width."""
        rows = self.own + self.others
        place = 1 - (rows.cumsum() - rows / 2) / rows.sum() if equal_rows else self.probabilities
        bins = np.minimum(10 * place, 9).astype(int)
        sums = (np.bincount(bins, of) for of in (rows * self.probabilities, self.own, rows))
        return [(p / n, own / n, round(n)) for p, own, n in zip(*sums, strict=True) if n]


class ProbabilitySums(NamedTuple):
    """Over the rows of the model's K classes. Those of several sites add up."""

    losses: Floats
    """2 × 2: the log-loss and the Brier score, each as its rows' sum and sum of squares."""
    expected: Floats
    """K: each class's probabilities."""
    bands: Tallies
    """K × 2 × BANDS, as `Ranking.bands` gives them."""


def row_losses(probabilities: NDArray[np.floating], truths: Tallies) -> Floats:
    """2 × N: each row's log-loss and Brier score."""
    true = probabilities[np.arange(len(truths)), truths].astype(float)
    squares = np.einsum("ij,ij->i", probabilities, probabilities, dtype=float)
    brier = np.maximum(squares - 2 * true + 1, 0)
    if probabilities.shape[1] == 2:  # by custom, only one of the two equal errors counts
        brier /= 2
    return np.stack([-np.log(true.clip(_LEAST_PROBABILITY, 1)), brier])


def probability_figures(
    classes: Sequence[str],
    rankings: Iterable[Ranking],
    losses: Floats,
    expected: Floats,
    positive: str | None,
) -> ProbabilityFigures:
    """`losses` and `expected` are as in `ProbabilitySums`."""
    by_class, estimates = {}, {}
    for name, own, total in zip(classes, rankings, expected.tolist(), strict=True):
        by_class[name] = OneVsRest(int(own.own.sum()), total, *own.roc_auc(), *own.pr_auc())
        if name == positive and own.has_both:
            estimates = calibration_line(own.probabilities, own.own, own.others)
    if not (rows := sum(own.rows for own in by_class.values())):
        return ProbabilityFigures()
    estimates |= {"log_loss": _mean(losses[0], rows), "brier": _mean(losses[1], rows)}
    estimates |= overall_areas(by_class, positive)
    return ProbabilityFigures(**as_fields(estimates), one_vs_rest=by_class)


def overall_areas(by_class: dict[str, OneVsRest], positive: str | None) -> dict[str, Estimate]:
    """The classes share rows, so their errors may not cancel: the bounds are simply averaged."""
    judged = [by_class[positive]] if positive and len(by_class) == 2 else by_class.values()
    areas = [
        [[own.roc_auc, *own.roc_auc_interval], [own.pr_auc, *own.pr_auc_interval]]
        for own in judged
        if own.roc_auc_interval and own.pr_auc_interval
    ]
    # A mean of only the classes that show through the noise would be another figure.
    if not areas or any(own.rows and own.roc_auc is None for own in by_class.values()):
        return dict.fromkeys(("roc_auc", "pr_auc"), (None, None))
    roc, precision = np.array(areas).mean(0).tolist()
    return {"roc_auc": (roc[0], roc[1:]), "pr_auc": (precision[0], precision[1:])}


def _mean(sums: Floats, rows: int) -> Estimate:
    mean, mean_square = (sums / rows).tolist()
    if rows == 1:
        return mean, None
    margin = Z_95 * math.sqrt(max(0, mean_square - mean**2) / (rows - 1))
    return mean, [max(0.0, mean - margin), mean + margin]


def log_odds_of(probabilities: NDArray[np.floating]) -> Floats:
    clipped = probabilities.astype(float).clip(1e-7, 1 - 1e-7)  # float32 tells no more near one
    return np.asarray(np.log(clipped / (1 - clipped)))


def calibration_line(
    probabilities: Floats, own: Floats | Tallies, others: Floats | Tallies, noise: float = 0
) -> dict[str, Estimate]:
    """Logistic regressions of the outcome on the predicted log-odds (Cox, 1958).

    Each probability was given to `own` rows of the class and to `others`, counted with noise of
    this variance. The intervals are Wald's, from the sandwich variance.
    """

    def last_coefficient(columns: Floats, offset: Floats | float) -> Estimate:
        coefficients = np.zeros(len(columns))
        for _ in range(_NEWTON_STEPS):
            fitted = (1 + np.tanh((coefficients @ columns + offset) / 2)) / 2
            information = (own + others) * fitted * (1 - fitted) * columns @ columns.T
            if np.linalg.eigvalsh(information)[0] < 1e-4:
                break
            inverse = np.linalg.inv(information)
            step = inverse @ columns @ (own - (own + others) * fitted)
            coefficients += step / max(1, abs(step).max() / 2)
            if abs(step).max() < 1e-8:
                added = noise * (fitted**2 + (1 - fitted) ** 2) @ (inverse[-1] @ columns) ** 2
                value, margin = float(coefficients[-1]), Z_95 * math.sqrt(inverse[-1, -1] + added)
                return value, [value - margin, value + margin]
        return None, None  # the probabilities are all equal, or separate the classes perfectly

    log_odds = log_odds_of(probabilities)
    columns = np.stack([np.ones(len(log_odds)), log_odds])
    return {
        "calibration_slope": last_coefficient(columns, 0),
        "calibration_intercept": last_coefficient(columns[:1], log_odds),
    }
