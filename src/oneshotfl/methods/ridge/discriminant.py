"""Regularised linear discriminant analysis (Friedman, 1989), for pictures, text and embeddings.

Along the eigenvectors of the covariance within classes, a class's weights are its shrunk mean over
(eigenvalue + penalty). The scores are then scaled to be the log-odds that new rows would have.
"""

import math

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import ShrunkMeans, shrunk_means
from oneshotfl.methods.ridge.solution import Optimism, OwnScores, Solution, random_directions
from oneshotfl.methods.ridge.spectrum import Spectrum

_POWERS = (0, 0.5, 1, 1.5)
"""Of the eigenvalues: classes may differ alike in every direction, or most where rows vary."""
_BETWEEN = 0.07
"""A first guess at the variance between classes, over that within them."""
_CAUTION = 1
"""In deviations: how far below its likeliest the variance between classes is taken to be."""
_NOISE_PENALTIES = np.array([0.04, 0.15, 0.4, 1])
"""To choose among, in edges of the noise."""
_ROW_PENALTIES = 0.3 * 3.0 ** np.arange(-6, 7)
"""To choose among, in shares of one row's variance."""
_LEVEL = 1.007
"""Cross-validated errors within this factor count as equal."""
_MOST_LEVERAGE, _MOST_BIAS = 0.9, 0.9
_TEMPERATURE, _TEMPERED_GAP, _CLEAR_SHARE = 1.3, 25, 1 / 3
"""Real classes have longer tails than Gaussians, most of all where they are far apart."""
_OWN_SPREAD, _HIDDEN_SPREAD = 0.15, 0.2
"""A class's rows vary most in its own score: by this share, and more where that is hidden."""
_DISTANCE_PENALTY = 2
"""In shares of one row's variance, for the distance that tells unknown rows."""


def discriminant(pool: Pool) -> Solution:
    spectrum, rows, classes = Spectrum.of(pool), float(pool.total.counts.sum()), len(pool.rows)
    seen_means, trace = pool.means @ spectrum.axes, float(spectrum.variances.sum())
    shapes = [(spectrum.variances + 1e-9 * trace) ** power for power in _POWERS]
    priors = [_BETWEEN * trace * shape / shape.sum() for shape in shapes]
    means = shrunk_means(seen_means, pool.mean_noise[:, None], priors, _CAUTION)
    mean_variances = means.kept * pool.mean_noise[:, None]
    variances = spectrum.variances + mean_variances.mean(0)  # about a class's estimated mean

    penalty = cross_validated(spectrum, seen_means, pool.rows) * trace / rows
    penalties = np.unique(penalty + spectrum.edge * _NOISE_PENALTIES)
    metric = max(
        (1 / (spectrum.eased + own) for own in penalties),
        key=lambda metric: _fisher_criterion(spectrum, means, pool.rows, variances, metric),
    )
    weights = (means.offsets * metric).T
    contrasts = weights - weights.mean(1, keepdims=True)

    # The sites' rows are fitted better than new ones will be: each drew its class's mean towards
    # itself, and the covariance too, by its leverage.
    leverage = min(_MOST_LEVERAGE, float(spectrum.spikes @ metric) / max(1, rows - classes))
    mean_bias = means.kept @ (spectrum.variances * metric) / (1 - leverage) / pool.rows
    seen_gap, bias_in_gap = np.trace(means.offsets @ contrasts), mean_bias.sum() * (1 - 1 / classes)
    mean_bias *= min(1, _MOST_BIAS * seen_gap / max(bias_in_gap, 1e-300))
    scores = means.offsets @ weights - np.diag(mean_bias)
    contrast_variances, own_variances = (
        spectrum.score_variances(variances, metric, along) / (1 - leverage) ** 2
        for along in (contrasts, weights)
    )
    slope = _slope(scores, float(contrast_variances.sum()), float(means.kept.mean()))

    # What a class's new rows will score for it, from which a row that scores far less is unknown.
    own, lengths = scores.diagonal() + mean_bias / classes, np.square(weights).sum(0)
    own_variances += ((mean_variances + means.centre_variances) * weights.T**2).sum(1)
    hidden = 2 * spectrum.deviation * lengths + leverage * (2 * _OWN_SPREAD * own) ** 2
    own_variances += np.minimum(hidden, (_HIDDEN_SPREAD * own) ** 2)
    deviations = np.sqrt(own_variances + (_OWN_SPREAD * own) ** 2)
    intercepts = -scores.diagonal() / 2
    errors = mean_variances.mean(0) + means.centre_variances
    return Solution(
        centre=spectrum.axes @ means.centre,
        weights=slope * spectrum.axes @ weights,
        intercepts=slope * intercepts,
        sketch=_sketch(spectrum, rows, means.offsets, errors),
        optimism=Optimism(slope * mean_bias, leverage),
        own=OwnScores(slope * (own + intercepts), slope * deviations) if classes > 1 else None,
    )


def cross_validated(spectrum: Spectrum, means: Floats, counts: Floats) -> float:
    """The penalty, by generalised cross-validation (Golub et al., 1979) of the same regression."""
    rows, eased, shares = counts.sum(), spectrum.eased, counts / counts.sum()
    between = np.sqrt(shares)[:, None] * (means - shares @ means)

    def error(share: float) -> float:
        penalty = share * spectrum.variances.sum() / rows
        solved = between / (eased + penalty)
        left = np.linalg.inv(np.eye(len(shares)) + solved @ between.T)
        residuals = left - penalty * left @ solved @ solved.T @ left
        freedom = (spectrum.spikes / (eased + penalty)).sum() + len(shares) - np.trace(left) + 1
        if freedom > _MOST_LEVERAGE * rows:  # near interpolation, it is a ratio of two roundings
            return math.inf
        return float((residuals.diagonal() @ shares - shares @ shares) / (1 - freedom / rows) ** 2)

    if spectrum.deviation or len(shares) < 2:  # noise then asks for more than sampling does
        return float(np.median(_ROW_PENALTIES))
    # Repeated rows make a false minimum where the fit is exact, so go down only while errors fall.
    errors, least = [*map(error, _ROW_PENALTIES)], len(_ROW_PENALTIES) // 2
    while least and errors[least - 1] < errors[least]:
        least -= 1
    # Where errors are level, the larger penalty gives the better probabilities.
    return float(_ROW_PENALTIES[np.array(errors) <= _LEVEL * min(errors[least:])].max())


def _fisher_criterion(
    spectrum: Spectrum, means: ShrunkMeans, counts: Floats, variances: Floats, metric: Floats
) -> float:
    """The squared gap between the scores of the classes over their variance, for new rows."""
    contrasts = means.offsets * metric - (means.offsets * metric).mean(0)
    bias = (means.kept @ (spectrum.variances * metric) / counts).sum() * (1 - 1 / len(counts))
    gap = (means.offsets * contrasts).sum() - bias
    variance = spectrum.score_variances(variances, metric, contrasts.T).sum()
    return float(gap * abs(gap) / max(variance, 1e-300))


def _slope(scores: Floats, variance: float, kept: float) -> float:
    """From scores to log-odds: for Gaussians, their gap over their variance. Then tempered.

    `scores` is K × K, of each class's mean, and `kept` the share of the means that is not noise.
    """
    gap = np.trace(scores) - scores.sum() / len(scores)
    slope = float(gap / variance) if variance > 1e-300 else 1
    below_own = scores.diagonal()[:, None] - scores
    distances = below_own + below_own.T + np.diag(np.full(len(scores), np.inf))
    to_nearest = float(distances.min(1).mean()) if len(scores) > 1 else 0
    # Where little of the means is kept, noise also hides how much rows vary along their offsets.
    most_gap = _TEMPERED_GAP * min(1, kept / _CLEAR_SHARE)
    return slope / (_TEMPERATURE + slope * to_nearest / most_gap)


def _sketch(spectrum: Spectrum, rows: float, offsets: Floats, errors: Floats) -> Floats:
    """Random directions, whitened within and between classes. A new row's length in them is one."""
    axes, spikes, variances = spectrum.axes, spectrum.spikes, spectrum.variances
    floor = (
        _DISTANCE_PENALTY * variances.sum() / rows
        + _NOISE_PENALTIES[0] * spectrum.edge
        + variances.min()
    )
    freedom = (spikes / (spikes + floor)).sum()
    leverage = min(_MOST_LEVERAGE, freedom / max(1, rows - len(offsets)))
    roots = np.sqrt(floor / (spikes + floor))
    _, lengths, directions = np.linalg.svd(offsets * roots, full_matrices=False)
    between = lengths**2 / len(offsets) / floor
    sketch = random_directions(len(axes))
    whitened = inside = axes.T @ sketch.astype(np.float32)
    whitened = whitened - directions.T @ (
        (1 - (1 + between) ** -0.5)[:, None] * (directions @ whitened)
    )
    sketch += axes @ (roots[:, None] * whitened - inside)
    within = (variances + errors) @ roots**2 / floor / (1 - leverage)
    return np.asarray(sketch / math.sqrt(floor * (within + (between / (1 + between)).sum())))
