"""Setting a model's threshold for "unknown", and making its confidence mean what it says."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, Floats, beside, namespace, row_max, softmax
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.card import Calibration
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.score_table import LEVELS

DEFAULT_REJECT = 0.05
_LEAST_SHARPNESS, _MOST_SHARPNESS = 1e-3, 1e3
_FLOOR = 1e-30
_ROWS_PER_BIN = 150
_MOST_BINS = 15
_MOST_CONFIDENCE = 1 - 1e-6
_LEAST_SLOPE = 0.05
"""On a flat stretch of the curve rows would tie, and the AUC would fall."""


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
    probabilities: Floats,
    familiarity: Floats,
    labels: Indices,
    reject: float,
    weights: Floats | None = None,
) -> Calibration:
    """From labelled rows of the known classes that took no part in training.

    The `weights` of each group's rows add up to one.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    order, classes = familiarity.argsort(), probabilities.shape[1]
    middles = weights[order].cumsum() - weights[order] / 2
    percentiles = np.interp(middles[0] + LEVELS * np.ptp(middles), middles, familiarity[order])
    # With no mistake among few rows, the likeliest sharpness would be infinite.
    smoothing = 1 / (float(weights.sum()) + 2)
    truths = (1 - smoothing) * (labels[:, None] == np.arange(classes)) + smoothing / classes
    logs = logs_of(probabilities)
    sharpness = best_sharpness(logs, truths, weights)
    is_right = probabilities.argmax(1) == labels
    return Calibration(
        reject=reject,
        bar=conformal_bound(familiarity, reject, weights),
        familiarity=tuple(np.maximum.accumulate(percentiles).tolist()),
        rows=len(labels),
        sharpness=sharpness,
        reliability=_reliability(softmax(logs * sharpness).max(1), is_right, weights),
    )


def conformal_bound(values: Floats, rate: float, weights: Floats) -> float:
    """A new row's value falls below it with a chance of at most `rate`.

    That holds for a row of a new group too, where each group's `weights` add up to one.
    """
    order = values.argsort()
    below = weights[order].cumsum() - weights[order]
    allowed = rate * (round(float(weights.sum())) + 1) - 1 + 1e-9
    return float(values[order[max(1, int((below <= allowed).sum())) - 1]])


def applied(scores: Scores, calibration: Calibration | None) -> Scores:
    """Calibration never changes the order of a row's classes."""
    if calibration is None:
        return scores
    probabilities = scores.probabilities
    if calibration.sharpness != 1 or calibration.reliability:
        logs = logs_of(probabilities) * calibration.sharpness
        if calibration.reliability:
            wanted = _interpolated(row_max(softmax(logs)), calibration.reliability)
            logs = logs * _powers(logs, wanted)
        probabilities = softmax(logs)
    return replace(
        scores, probabilities=probabilities, unknown=scores.familiarity < calibration.bar
    )


def logs_of(probabilities: Array) -> Array:
    """Squeezed far below the floor, where a vote's zeros would otherwise outweigh all else."""
    xp = namespace(probabilities)
    logs = xp.log(probabilities.clip(min=1e-300))
    excess = (math.log(_FLOOR) - logs).clip(min=0)
    return logs + excess - xp.log1p(excess)


def best_sharpness(logits: Floats, truths: Floats, weights: Floats | float = 1) -> float:
    """Temperature scaling (Guo et al., 2017): the factor on the logits with the least log-loss.

    `truths` holds N × K probabilities. The loss is convex in the factor, so its slope is bisected.
    """
    low, high = math.log(_LEAST_SHARPNESS), math.log(_MOST_SHARPNESS)
    for _ in range(20):
        middle = (low + high) / 2
        surplus = softmax(logits * math.exp(middle)) - truths
        if ((surplus * logits).sum(1) * weights).sum() < 0:
            low = middle
        else:
            high = middle
    return math.exp(high)


def _interpolated(confidence: Array, reliability: Sequence[tuple[float, float]]) -> Array:
    """`np.interp` from the origin through these points, as a sum of ramps, which can be traced."""
    claimed, earned = np.array([(0, 0), *reliability]).T
    starts, widths, rises = (
        beside(confidence, part)
        for part in (claimed[:-1].copy(), np.diff(claimed).clip(min=1e-300), np.diff(earned))
    )
    return ((confidence - starts) / widths).clip(0, 1) @ rises


def _reliability(
    confidence: Floats, is_right: NDArray[np.bool_], weights: Floats
) -> tuple[tuple[float, float], ...]:
    """Confidence against the accuracy that came with it, in rising bins of equal size."""
    bins = min(_MOST_BINS, round(float(weights.sum())) // _ROWS_PER_BIN)
    if bins < 2:
        return ()
    order = confidence.argsort(stable=True)
    size, extra = divmod(round(float(weights.sum())), bins)
    ends = [size * count + min(count, extra) for count in range(1, bins)]
    places = np.searchsorted(ends, weights[order].cumsum() - weights[order] / 2)
    held, sure, right = (
        np.bincount(places, (weights * of)[order]) for of in (1, confidence, is_right)
    )
    claimed, earned = sure / held, (right + 0.5) / (held + 1)
    # Bins that claim the same confidence share one point.
    claimed, point, tied = np.unique(claimed, return_inverse=True, return_counts=True)
    rising = scipy.optimize.isotonic_regression(np.bincount(point, earned) / tied, weights=tied).x
    knots = np.union1d(claimed, 1)
    wanted = _LEAST_SLOPE * knots + (1 - _LEAST_SLOPE) * np.interp(knots, claimed, rising)
    return tuple(zip(knots.tolist(), wanted.tolist(), strict=True))


def _powers(logs: Array, wanted: Array) -> Array:
    """For each row, the power that brings its top probability nearest to what is wanted."""
    xp, wanted = namespace(logs), wanted.clip(max=_MOST_CONFIDENCE)[:, None]
    below_top = logs - row_max(logs)
    # The top probability is one over Σ exp(power × below_top). The power's logarithm is bisected.
    high, step = xp.full_like(wanted, 5), 5.0
    for _ in range(24):
        middle = high - step
        is_short = xp.exp(below_top * xp.exp(middle)).sum(1, keepdims=True) * wanted > 1
        high, step = xp.where(is_short, high, middle), step / 2
    return xp.exp(high)
