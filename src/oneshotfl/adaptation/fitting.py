"""Corrections to a shared model's logits, shrunk as far as held-out rows say.

The adapted logits are slope × shared + intercept + features × weights. Each of a few slopes and
priors on the weights is fitted by logistic regression, and the fits are averaged by their
cross-validated likelihood (pseudo-Bayesian model averaging; Geisser and Eddy, 1979).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats, softmax
from oneshotfl.data.dataset import Indices
from oneshotfl.methods.ridge.logistic import fit_logistic, log_softmax

FOLDS = 5
SLOPES = (1.0, 0.5, 0.0)
"""A slope of zero is the site alone."""
_DEVIATIONS = (1e-3, 0.5, 1.5, 5, 15, 50, 150)
"""Of the priors on the weights, for features whose variances add up to one."""
_INTERCEPT_DEVIATION, _LONE_INTERCEPT_DEVIATION = 1, 2
_SLOPE_DEVIATION, _COST_OF_A_STEP = 0.5, 1
"""Before any row is seen, a slope near one and small corrections are the likelier."""
_HOPELESS = 3
"""Once a wider prior adds this much to the held-out loss, no wider one is tried."""
_MOST_DIRECTIONS = 512


class Correction(NamedTuple):
    slope: float
    weights: Floats
    intercepts: Floats


@dataclass(frozen=True)
class Rows:
    features: Floats
    logits: Floats
    """The shared model's, N × K."""
    labels: Indices
    weights: Floats
    """Those of one person add up to one."""
    folds: Indices


@dataclass(frozen=True)
class _Candidate:
    slope: float
    precisions: Floats
    log_prior: float
    held_out: Floats
    """Each row's logits, from the fit that left out its fold."""
    losses: Floats
    """By fold."""
    start: Floats


def folds_of(people: Indices, labels: Indices) -> Indices:
    """Each row's fold. A person has one, and each class's people are dealt out evenly."""
    _, first_rows, people = np.unique(people, return_index=True, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(first_rows))
    order = order[labels[first_rows][order].argsort(stable=True)]
    return np.asarray(order.argsort()[people] % FOLDS)


def fit_correction(rows: Rows, slopes: Sequence[float] = SLOPES) -> tuple[Correction, Floats]:
    """The correction, and each row's logits from a correction that was found without its fold."""
    centre = np.average(rows.features, 0, rows.weights)
    centred = rows.features - centre
    axes = _principal_axes(centred)
    x = np.column_stack([np.ones(len(centred)), centred @ axes])
    # A slope turns the logits about their mean, so that it does not move the intercepts.
    mean_logits = np.average(rows.logits, 0, rows.weights)

    def offsets(slope: float) -> Floats:
        return np.asarray(slope * (rows.logits - mean_logits) + mean_logits * bool(slope))

    candidates = [one for slope in slopes for one in _candidates(rows, x, slope, offsets(slope))]
    losses = np.array([one.losses for one in candidates]).T
    log_priors = np.array([one.log_prior for one in candidates])
    # The rows of a fold have no say in the shares that are judged on them.
    shares_by_fold = softmax(log_priors - (losses.sum(0) - losses))[rows.folds]
    held_out = sum(shares_by_fold[:, [at]] * one.held_out for at, one in enumerate(candidates))

    slope, weights = 0.0, np.zeros((x.shape[1], len(mean_logits)))
    shares = softmax(log_priors - losses.sum(0, keepdims=True))[0]
    for share, one in zip(shares, candidates, strict=True):
        fitted = one.start
        if share > 1e-3:
            given = rows.labels, rows.weights, one.precisions, offsets(one.slope), one.start
            fitted = fit_logistic(x, *given)
        slope, weights = slope + share * one.slope, weights + share * fitted
        weights[0] += share * (bool(one.slope) - one.slope) * mean_logits
    by_feature = axes @ weights[1:]
    return Correction(slope, by_feature, weights[0] - centre @ by_feature), np.asarray(held_out)


def _candidates(rows: Rows, x: Floats, slope: float, offsets: Floats) -> list[_Candidate]:
    """Under ever wider priors, each started from the last one's fits."""
    found: list[_Candidate] = []
    fits = np.zeros((FOLDS, x.shape[1], offsets.shape[1]))
    for step, deviation in enumerate(_DEVIATIONS):
        precisions = np.full(x.shape[1], deviation**-2.0)
        precisions[0] = (_INTERCEPT_DEVIATION if slope else _LONE_INTERCEPT_DEVIATION) ** -2
        held_out = offsets.copy()
        for fold in range(FOLDS):
            used = rows.folds != fold
            given = rows.labels[used], rows.weights[used], precisions, offsets[used], fits[fold]
            fits[fold] = fit_logistic(x[used], *given)
            held_out[~used] += x[~used] @ fits[fold]
        own = log_softmax(held_out)[np.arange(len(x)), rows.labels]
        losses = np.bincount(rows.folds, -rows.weights * own, FOLDS).astype(float)
        log_prior = -(((slope - 1) / _SLOPE_DEVIATION) ** 2) / 2 - _COST_OF_A_STEP * step
        found.append(_Candidate(slope, precisions, log_prior, held_out, losses, fits.mean(0)))
        if losses.sum() > min(one.losses.sum() for one in found) + _HOPELESS:
            break
    return found


def _principal_axes(centred: Floats) -> Floats:
    """d × r, scaled so that the variances along them add up to one. They make each fit quick."""
    is_wide = centred.shape[1] > len(centred)
    squares, axes = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    kept = np.flatnonzero(squares > 1e-8 * squares[-1] + 1e-10)[-_MOST_DIRECTIONS:]
    axes = centred.T @ axes[:, kept] / np.sqrt(squares[kept]) if is_wide else axes[:, kept]
    return np.asarray(axes * np.sqrt(len(centred) / max(squares.sum(), 1e-10)))
