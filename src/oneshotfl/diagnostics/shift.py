"""Watching the rows that a model scores, to say when as a whole they are unlike every site's."""

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import Advice, warn
from oneshotfl.diagnostics import most_by_chance
from oneshotfl.methods.interface import Anchors, Scores
from oneshotfl.scoring.calibration import DEFAULT_REJECT
from oneshotfl.scoring.model import Model

LEAST_ROWS = 20
_INSISTENCE = 100
"""On shares that add up to one."""
_FALSE_ALARMS = 0.001
# Chosen on validation rows.
_LEAST_SHIFT, _BEYOND_SITES = 0.03, 2
_UNKNOWN_EXCESS = 0.25


class Moments:
    """Of rows' positions, a batch at a time."""

    def __init__(self, width: int) -> None:
        self.rows, self.sums, self.products = 0, np.zeros(width), np.zeros((width, width))

    def add(self, positions: Floats) -> None:
        self.rows += len(positions)
        self.sums += positions.sum(0)
        self.products += positions.T @ positions


def shift_of(anchors: Anchors, batch: Moments, false_alarms: float) -> float:
    """The squared distance to the nearest mixture of the classes' means.

    It is zero if chance could explain it.
    """
    mean = batch.sums / batch.rows
    covariance = batch.products / batch.rows - np.outer(mean, mean)
    corners = np.vstack([anchors.means.T, np.full(len(anchors.means), _INSISTENCE)])
    shares, _ = scipy.optimize.nnls(
        corners, np.append(mean, _INSISTENCE), maxiter=100 * len(anchors.means)
    )
    seen = float(np.square(mean - shares @ anchors.means).sum())
    variance = float(covariance.trace())
    expected = variance / (batch.rows - 1) + float(shares**2 @ anchors.errors)
    freedom = max(1, variance**2 / max(float(np.square(covariance).sum()), 1e-30))
    is_clear = seen > most_by_chance(expected, freedom, false_alarms)
    return seen - expected if is_clear else 0


class ShiftWatch:
    def __init__(self, model: Model) -> None:
        self.anchors, calibration = model.scorer.anchors, model.card.calibration
        self.reject = calibration.reject if calibration else DEFAULT_REJECT
        self.is_estimated = not (calibration and calibration.rows)
        self.moments = Moments(self.anchors.means.shape[1] if self.anchors else 0)
        self.rows = self.unknown = 0

    def add(self, scores: Scores, chosen: slice | NDArray[np.bool_] = slice(None)) -> None:
        flags = scores.unknown[chosen]
        self.rows += len(flags)
        self.unknown += int(flags.sum())
        if scores.positions is not None:
            self.moments.add(scores.positions[chosen])

    def warn(self, name: str) -> None:
        if self.rows >= LEAST_ROWS and (sign := self._sign()):
            warn(
                f"{name}: as a whole, these rows are unlike every site's ({sign}). They may come "
                "from another device or population, or hold other classes, so figures measured at "
                "the sites may not hold. Evaluate on labelled rows from this source; for ridge, "
                "combine --unlabelled may help.",
                Advice,
            )

    def _sign(self) -> str | None:
        if self.anchors is None:  # networks keep no means, but may flag many rows
            usual = self.reject + _UNKNOWN_EXCESS * (1 - self.reject)
            if scipy.special.bdtrc(self.unknown - 1, self.rows, usual) > _FALSE_ALARMS:
                return None
            return (
                f"{self.unknown / self.rows:.0%} are unknown, where {self.reject:.0%} is usual"
                f"{', unless the model just needs --calibrate' * self.is_estimated}"
            )
        shift = shift_of(self.anchors, self.moments, _FALSE_ALARMS)
        if shift <= _LEAST_SHIFT + _BEYOND_SITES * self.anchors.reach:
            return None
        return f"their mean is off by {shift**0.5:.1f} times the spread of a row"
