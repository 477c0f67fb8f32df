"""Setting a model's bar for "unknown", and making its confidence mean what it says."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.errors import OneShotError
from oneshotfl.files.card import Calibration
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.score_table import LEVELS
from oneshotfl.methods.temperature import best_sharpness, logs_of

DEFAULT_REJECT = 0.05
_ROWS_PER_BIN = 150
_MOST_BINS = 15
MOST_CONFIDENCE = 1 - 1e-6


def checked_rate(reject: float | None) -> float | None:
    if reject is not None and not (isinstance(reject, int | float) and 0 < reject < 1):
        raise OneShotError(
            "--reject", f"{reject!r} is not a share", "Give a number between 0 and 1, such as 0.05"
        )
    return reject


def least_rows(reject: float) -> int:
    return math.ceil(1 / reject - 1e-9) - 1


def estimated(familiar: NDArray[Any], reject: float, sharpness: float = 1) -> Calibration:
    """From the percentiles of familiarity that the known classes are expected to have."""
    return Calibration(
        reject=reject,
        bar=float(np.interp(reject, LEVELS, familiar)),
        familiarity=tuple(familiar.tolist()),
        sharpness=sharpness,
    )


def measured(
    probabilities: Tensor, familiarity: Tensor, labels: Tensor, reject: float
) -> Calibration:
    """From labelled rows of the known classes that took no part in training.

    The bar is split-conformal: a new row drawn like these falls below it with a chance of at most
    `reject`, and less by under 1 / (rows + 1).
    """
    rows, ordered = len(labels), familiarity.sort().values
    truths = torch.nn.functional.one_hot(labels, probabilities.shape[1]).double()
    # With no mistake among few rows, the likeliest sharpness would be infinite.
    truths = torch.lerp(truths, truths.new_tensor(1 / truths.shape[1]), 1 / (rows + 2))
    logs = logs_of(probabilities)
    sharpness = best_sharpness(logs, truths)
    is_right = probabilities.argmax(1) == labels
    return Calibration(
        reject=reject,
        bar=float(ordered[math.floor(reject * (rows + 1) + 1e-9) - 1]),
        familiarity=tuple(np.quantile(ordered.numpy(), LEVELS).tolist()),
        rows=rows,
        sharpness=sharpness,
        reliability=_reliability(_top(logs, sharpness), is_right),
    )


def applied(scores: Scores, calibration: Calibration | None) -> Scores:
    """Calibration never changes the order of a row's classes."""
    if calibration is None:
        return scores
    probabilities = scores.probabilities
    if calibration.sharpness != 1 or calibration.reliability:
        logs = logs_of(probabilities) * calibration.sharpness
        if calibration.reliability:
            claimed, earned = np.array(calibration.reliability).T
            top = _top(logs, 1).numpy()
            wanted = np.interp(top, [0, *claimed], [0, *earned])
            logs = logs * _powers(logs, torch.from_numpy(wanted))
        probabilities = logs.softmax(1)
    return replace(
        scores, probabilities=probabilities, unknown=scores.familiarity < calibration.bar
    )


def _top(logs: Tensor, power: Tensor | float) -> Tensor:
    return (logs * power).softmax(1).amax(1)


def _reliability(confidence: Tensor, is_right: Tensor) -> tuple[tuple[float, float], ...]:
    """Confidence against the accuracy that came with it, in rising bins of equal size."""
    bins = min(_MOST_BINS, len(confidence) // _ROWS_PER_BIN)
    if bins < 2:
        return ()
    from sklearn.isotonic import IsotonicRegression  # slow to import, and often not needed

    parts = confidence.argsort(stable=True).tensor_split(bins)
    claimed = np.array([float(confidence[part].mean()) for part in parts])
    earned = np.array([(int(is_right[part].sum()) + 0.5) / (len(part) + 1) for part in parts])
    curve, knots = IsotonicRegression().fit(claimed, earned), np.unique(claimed)
    return tuple(zip(knots.tolist(), curve.predict(knots).tolist(), strict=True))


def _powers(logs: Tensor, wanted: Tensor) -> Tensor:
    """For each row, the power that brings its top probability nearest to what is wanted."""
    low, high = (logs.new_full((len(logs), 1), limit) for limit in (-5.0, 5.0))
    for _ in range(24):
        middle = (low + high) / 2
        is_short = (_top(logs, middle.exp()) < wanted.clamp(max=MOST_CONFIDENCE))[:, None]
        low, high = middle.where(is_short, low), high.where(is_short, middle)
    return high.exp()
