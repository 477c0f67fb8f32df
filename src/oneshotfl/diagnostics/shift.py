"""Watching the rows that a model scores, to say when as a whole they are unlike every site's."""

import math

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import Advice, warn
from oneshotfl.diagnostics import DEVIATIONS, most_by_chance
from oneshotfl.methods.interface import Anchors, Scores
from oneshotfl.scoring.calibration import DEFAULT_REJECT
from oneshotfl.scoring.model import Model

_LEAST_ROWS = 20
# Chosen on validation rows.
_LEAST_SHIFT, _BEYOND_SITES = 0.03, 2
_UNKNOWN_EXCESS = 0.25


class ShiftWatch:
    def __init__(self, model: Model) -> None:
        self.anchors, calibration = model.scorer.anchors, model.card.calibration
        self.reject = calibration.reject if calibration else DEFAULT_REJECT
        self.is_estimated = not (calibration and calibration.rows)
        width = self.anchors.means.shape[1] if self.anchors else 0
        self.sums, self.products = np.zeros(width), np.zeros((width, width))
        self.rows = self.unknown = 0

    def add(self, scores: Scores, chosen: slice | NDArray[np.bool_] = slice(None)) -> None:
        flags = scores.unknown[chosen]
        self.rows += len(flags)
        self.unknown += int(flags.sum())
        if scores.positions is not None:
            positions = scores.positions[chosen]
            self.sums += positions.sum(0)
            self.products += positions.T @ positions

    def warn(self, name: str) -> None:
        if self.rows < _LEAST_ROWS:
            return
        if sign := self._of_mean(self.anchors) if self.anchors else self._of_flags():
            warn(
                f"{name}: as a whole, these rows are unlike every site's ({sign}). They may come "
                "from another device or population, or hold other classes, so figures measured at "
                "the sites may not hold. Evaluate on labelled rows from this source."
                + " The command adapt may help."
                * bool(self.anchors),
                Advice,
            )

    def _of_mean(self, anchors: Anchors) -> str | None:
        """By its squared distance from the nearest mixture of the classes' means."""
        mean = self.sums / self.rows
        covariance = self.products / self.rows - np.outer(mean, mean)
        shares, variance = _nearest_mixture(anchors.means, mean), float(covariance.trace())
        seen = float(np.square(mean - shares @ anchors.means).sum())
        expected = variance / (self.rows - 1) + float(shares**2 @ anchors.errors)
        freedom = max(1, variance**2 / max(float(np.square(covariance).sum()), 1e-30))
        usual = expected + _LEAST_SHIFT + _BEYOND_SITES * anchors.reach
        if seen <= max(usual, most_by_chance(expected, freedom)):
            return None
        return f"their mean is off by {math.sqrt(seen - expected):.1f} times the spread of a row"

    def _of_flags(self) -> str | None:
        """Networks keep no means, but may flag many rows."""
        usual = self.reject + _UNKNOWN_EXCESS * (1 - self.reject)
        if self.unknown / self.rows <= usual + DEVIATIONS * math.sqrt(
            usual * (1 - usual) / self.rows
        ):
            return None
        return (
            f"{self.unknown / self.rows:.0%} are unknown, where {self.reject:.0%} is usual"
            f"{', unless the model just needs --calibrate' * self.is_estimated}"
        )


def _nearest_mixture(means: Floats, target: Floats) -> Floats:
    """Least squares that drops classes with negative shares. SciPy's nnls takes 0.3 s to import."""
    used = np.arange(len(means))
    while True:
        offsets = means[used] - target
        own = np.linalg.solve(offsets @ offsets.T + 1e-6 * np.eye(len(used)), np.ones(len(used)))
        if own.min() >= 0:
            return np.asarray(np.bincount(used, own / own.sum(), len(means)), float)
        used = used[own > np.median(own[own < 0])]
