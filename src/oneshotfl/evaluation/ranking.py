"""How one class's probability orders the rows: its curves, and the areas under them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.evaluation.figures import Z_95, Estimate, Flags, Tallies, wilson_interval

BANDS = 200
# Files of counts depend on these. A band is 0.075 wide in log-odds at even odds, and 0.3 at 1e-5.
_LOG_ODDS = 3 * np.sinh(np.linspace(-2.5, 2.5, 2 * BANDS + 1))
_EDGES, _MIDDLES = (1 / (1 + np.exp(-_LOG_ODDS[part])) for part in (np.s_[2:-1:2], np.s_[1::2]))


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
        return cls(_MIDDLES[used], bands[0, used], bands[1, used])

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
        if variance < 1e-24 or min(own, others) == 1:  # no spread is seen, yet nothing is sure
            return area, wilson_interval(area, min(own, others))
        odds, reach = area / (1 - area), Z_95 * math.sqrt(variance) / (area * (1 - area))
        return area, [odds / (odds + math.exp(side * reach)) for side in (1, -1)]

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
