"""Regularised linear discriminant analysis (Friedman, 1989), for pictures, text and embeddings.

Everything is worked out along the eigenvectors of the covariance within classes. Noise of deviation
σ spreads its eigenvalues up to an edge of σ√(2d), which sets how far they are shrunk.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import denoised, shrunk_means, spikes
from oneshotfl.methods.ridge.solution import OwnScores, Solution, random_directions
from oneshotfl.methods.ridge.sums import unpack

_SOFTNESS, _NOISE_PENALTIES = 0.2, np.array([0.04, 0.15, 0.4, 1])
"""In edges: how gently eigenvalues ease to zero below half of one, and what may be added to all."""
_ROW_PENALTIES = 0.3 * 3.0 ** np.arange(-6, 7)
"""To choose among, in shares of one row's variance."""
_LEVEL = 1.007
_DISTANCE_PENALTY = 2
"""In such shares, for the distance that tells unknown rows. A larger one steadies it."""
_MOST_LEVERAGE, _MOST_BIAS = 0.9, 0.9
_POWERS = (0, 0.5, 1, 1.5)
_BETWEEN = 0.07
"""A first guess at the variance between classes, over that within them."""
_SPREAD_DOUBT = 0.1
_MOST_PRECISE = 2048
"""Features. With more, double precision would double a long wait."""
_LEAST_SPREAD, _ROUNDING = 1e-3, 1e-6
_TEMPERATURE, _TEMPERED_GAP, _CLEAR_SHARE = 1.3, 25, 1 / 3
"""Real classes have longer tails than Gaussians, most of all where they are far apart."""
_OWN_SPREAD, _HIDDEN_SPREAD = 0.15, 0.2
"""A class's rows vary most in its own score: by this share, and more where that is hidden."""
_CAUTION = 1
"""In deviations: how far below its likeliest the variance between classes is taken to be."""


@dataclass(frozen=True)
class _Spectrum:
    axes: NDArray[np.floating]
    """d × r. Exact sums of few rows vary along no others."""
    seen: Floats
    """The eigenvalues, for one row."""
    clear: Floats
    """The part of them that stands above the noise."""
    variances: Floats
    """The best guess at a row's variance along each axis."""
    deviation: float
    """Of the noise on the covariance's diagonal."""

    @property
    def edge(self) -> float:
        return self.deviation * math.sqrt(2 * len(self.axes))

    @property
    def eased(self) -> Floats:
        """The eigenvalues to solve with, before the penalties."""
        if not (edge := self.edge):
            return self.variances
        softplus = np.logaddexp(0, (self.seen / edge - 0.5) / _SOFTNESS)
        return np.asarray(edge * _SOFTNESS * softplus)


def discriminant(pool: Pool) -> Solution:
    spectrum, rows = _spectrum(pool), float(pool.total.counts.sum())
    variances, classes = spectrum.variances, len(pool.rows)
    means, spread = pool.means @ spectrum.axes, float(variances.sum())
    # Classes may differ alike in every direction, or most in those in which rows vary.
    shapes = [(variances + 1e-9 * spread) ** power for power in _POWERS]
    priors = [_BETWEEN * spread * shape / shape.sum() for shape in shapes]
    noise = pool.mean_noise[:, None]
    centre, centre_doubts, offsets, kept = shrunk_means(means, noise, priors, _CAUTION)
    doubts = kept * noise
    unsure = variances + doubts.mean(0)  # of a row about its class's estimated mean

    def separation(metric: Floats) -> float:
        """Fisher's criterion, as new rows would have it."""
        along = offsets * metric - (offsets * metric).mean(0)
        bias = (kept @ (variances * metric) / pool.rows).sum() * (1 - 1 / classes)
        gap = (offsets * along).sum() - bias
        variance = _score_variances(spectrum, unsure, metric, along.T).sum()
        return float(gap * abs(gap) / max(variance, 1e-300))

    penalty = _cross_validated(spectrum, means, pool.rows) * spread / rows
    penalties = np.unique(penalty + spectrum.edge * _NOISE_PENALTIES)
    metric = max((1 / (spectrum.eased + own) for own in penalties), key=separation)
    weights = (offsets * metric).T
    contrasts = weights - weights.mean(1, keepdims=True)
    # The sites' own rows are fitted better than new ones will be, by their mean leverage.
    leverage = min(_MOST_LEVERAGE, float(spectrum.clear @ metric) / max(1, rows - classes))
    # Sampling moves a mean along its own weights, which makes it seem further out than it is.
    mean_bias = kept @ (variances * metric) / (1 - leverage) / pool.rows
    seen_gap, bias_in_gap = np.trace(offsets @ contrasts), mean_bias.sum() * (1 - 1 / classes)
    mean_bias *= min(1, _MOST_BIAS * seen_gap / max(bias_in_gap, 1e-300))
    scores = offsets @ weights - np.diag(mean_bias)

    def score_variances(along: Floats) -> Floats:
        own = _score_variances(spectrum, unsure, metric, along)
        return own / (1 - leverage) ** 2

    # The slope of Gaussian log-odds is the scores' gap over their variance.
    gap, variance = np.trace(scores) - scores.sum() / classes, score_variances(contrasts).sum()
    slope = float(gap / variance) if variance > 1e-300 else 1
    # Where little of the means is kept, noise also hides how much rows vary along their offsets.
    most_gap = _TEMPERED_GAP * min(1, kept.mean() / _CLEAR_SHARE)
    slope /= _TEMPERATURE + slope * _nearest_gap(scores) / most_gap

    own, lengths = scores.diagonal() + mean_bias / classes, np.square(weights).sum(0)
    own_variances = score_variances(weights) + ((doubts + centre_doubts) * weights.T**2).sum(1)
    hidden = 2 * spectrum.deviation * lengths + leverage * (2 * _OWN_SPREAD * own) ** 2
    own_variances += np.minimum(hidden, (_HIDDEN_SPREAD * own) ** 2)
    deviations = np.sqrt(own_variances + (_OWN_SPREAD * own) ** 2)
    biases = -scores.diagonal() / 2
    return Solution(
        centre=spectrum.axes @ centre,
        weights=slope * spectrum.axes @ weights,
        offsets=slope * biases,
        sketch=_sketch(spectrum, rows, offsets, doubts.mean(0) + centre_doubts),
        own=OwnScores(slope * (own + biases), slope * deviations) if classes > 1 else None,
    )


def _spectrum(pool: Pool) -> _Spectrum:
    total, features = pool.total, pool.means.shape[1]
    rows, counts = float(total.counts.sum()), total.counts.clip(min=1)
    deviation = total.noise.get("gram", 0) / rows
    precision = np.float32 if deviation or features > _MOST_PRECISE else np.float64
    scatter = unpack(total.triangle, features, precision)
    # Subtracting a noisy mean's outer product would bias the covariance downwards along its noise.
    sums = denoised(total.class_sums, pool.mean_noise * counts**2, counts)
    sums = (sums / np.sqrt(counts)[:, None]).astype(precision)
    span = None if deviation else _span(scatter)
    scatter -= sums.T @ sums
    seen, axes = scipy.linalg.eigh(
        scatter if span is None else span.T @ scatter @ span, driver="evd"
    )
    seen, axes = seen.astype(np.float64) / rows, axes if span is None else span @ axes

    # Where noise hides the trace, rows of unit length still tell their spread from their means.
    squares = (np.square(pool.means).sum(1) - features * pool.mean_noise).clip(0, 1)
    trust = _SPREAD_DOUBT**2 / (_SPREAD_DOUBT**2 + features * deviation**2)
    spread = trust * seen.sum() + (1 - trust) * (1 - np.average(squares, weights=pool.rows))
    # A spread that came out too small would make own rows look far, so two errors join it.
    doubt = np.average(pool.mean_noise + squares**2 * pool.count_noise / counts**2, None, pool.rows)
    spread = math.hypot(max(0, spread), 2 * (1 - trust) * math.sqrt(4 * doubt / len(counts)))
    spread = float(np.clip(spread, _LEAST_SPREAD if deviation else _ROUNDING, 1))
    clear = spikes(seen, deviation * math.sqrt(2 * features))
    clear *= spread / max(spread, clear.sum())
    return _Spectrum(axes, seen, clear, clear + (spread - clear.sum()) / len(seen), deviation)


def _span(gram: NDArray[np.floating]) -> NDArray[np.floating] | None:
    """Of the rows, where they are far fewer than the features. Eigenvectors are then quick."""
    factor, pivots, rank, _ = scipy.linalg.get_lapack_funcs("pstrf", (gram,))(
        gram, tol=_ROUNDING * gram.diagonal().max(), lower=True
    )
    if not 0 < rank < len(gram) / 2:
        return None
    return np.asarray(
        scipy.linalg.qr(np.tril(factor[:, :rank])[np.argsort(pivots)], mode="economic")[0]
    )


def _cross_validated(spectrum: _Spectrum, means: Floats, counts: Floats) -> float:
    """The penalty, by generalised cross-validation (Golub et al., 1979) of the same regression."""
    rows, eased, shares = counts.sum(), spectrum.eased, counts / counts.sum()
    between = np.sqrt(shares)[:, None] * (means - shares @ means)

    def error(share: float) -> float:
        penalty = share * spectrum.variances.sum() / rows
        solved = between / (eased + penalty)
        left = np.linalg.inv(np.eye(len(shares)) + solved @ between.T)
        residuals = left - penalty * left @ solved @ solved.T @ left
        freedom = (spectrum.clear / (eased + penalty)).sum() + len(shares) - np.trace(left) + 1
        if freedom > _MOST_LEVERAGE * rows:  # near interpolation, it is a ratio of two roundings
            return math.inf
        return float((residuals.diagonal() @ shares - shares @ shares) / (1 - freedom / rows) ** 2)

    usual = float(np.median(_ROW_PENALTIES))
    if spectrum.deviation or len(shares) < 2:  # noise then asks for more than sampling does
        return usual
    # Repeated rows make a false minimum where the fit is exact, so go down only while errors fall.
    errors, least = [*map(error, _ROW_PENALTIES)], len(_ROW_PENALTIES) // 2
    while least and errors[least - 1] < errors[least]:
        least -= 1
    # Where errors are level, the larger penalty gives the better probabilities.
    return float(_ROW_PENALTIES[np.array(errors) <= _LEVEL * min(errors[least:])].max())


def _score_variances(
    spectrum: _Spectrum, variances: Floats, metric: Floats, weights: Floats
) -> Floats:
    """Of a row's score along each column of `weights`.

    Classes differ most along directions in which rows vary, so the `variances` are too small along
    the weights. The noisy covariance shows that, as far as its noise allows.
    """
    expected, seen = variances @ weights**2, spectrum.seen @ weights**2
    if not spectrum.deviation:
        return np.asarray(np.maximum(expected, seen))
    # Weights seek out directions that noise has made look quiet. Stein's lemma allows for that.
    gaps = spectrum.seen[:, None] - spectrum.seen
    slopes = np.divide(metric[:, None] - metric, gaps, out=np.zeros_like(gaps), where=gaps != 0)
    seen -= spectrum.deviation**2 * (slopes.sum(1) / metric) @ weights**2
    noise = (spectrum.deviation * np.square(weights).sum(0)) ** 2 / weights.shape[1]
    trust = (3 * expected) ** 2 / ((3 * expected) ** 2 + noise + 1e-300)
    return np.asarray(expected + trust * (seen - expected).clip(min=0))


def _nearest_gap(scores: Floats) -> float:
    """The mean squared distance from a class to its nearest, given each mean's scores."""
    below_own = scores.diagonal()[:, None] - scores
    gaps = below_own + below_own.T + np.diag(np.full(len(scores), np.inf))
    return float(gaps.min(1).mean()) if len(scores) > 1 else 0


def _sketch(spectrum: _Spectrum, rows: float, offsets: Floats, doubts: Floats) -> Floats:
    """Random directions, whitened within and between classes. A new row's length in them is one."""
    axes, clear, variances = spectrum.axes, spectrum.clear, spectrum.variances
    floor = (
        _DISTANCE_PENALTY * variances.sum() / rows
        + _NOISE_PENALTIES[0] * spectrum.edge
        + variances.min()
    )
    leverage = min(_MOST_LEVERAGE, (clear / (clear + floor)).sum() / max(1, rows - len(offsets)))
    roots = np.sqrt(floor / (clear + floor))
    _, lengths, directions = np.linalg.svd(offsets * roots, full_matrices=False)
    between = lengths**2 / len(offsets) / floor
    sketch = random_directions(len(axes))
    whitened = inside = axes.T @ sketch.astype(np.float32)
    whitened = whitened - directions.T @ (
        (1 - (1 + between) ** -0.5)[:, None] * (directions @ whitened)
    )
    sketch += axes @ (roots[:, None] * whitened - inside)
    within = (variances + doubts) @ roots**2 / floor / (1 - leverage)
    return np.asarray(sketch / math.sqrt(floor * (within + (between / (1 + between)).sum())))
