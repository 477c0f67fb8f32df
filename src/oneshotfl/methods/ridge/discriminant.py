"""Regularised linear discriminant analysis (Friedman, 1989), for pictures, text and embeddings.

Everything is worked out along the eigenvectors of the covariance within classes. Noise of deviation
σ spreads its eigenvalues up to an edge of σ√(2d), which sets how far they are shrunk.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, get_lapack_funcs, qr

from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import Floats, denoised, shrunk_means, spikes
from oneshotfl.methods.ridge.solution import OwnScores, Solution, random_directions
from oneshotfl.methods.ridge.sums import unpack

_SOFTNESS, _NOISE_PENALTY = 0.2, 0.04
"""In edges: how gently eigenvalues ease to zero below half of one, and what is added to each."""
_ROW_PENALTIES = 0.3 * 3.0 ** np.arange(-6, 7)
"""To choose among, in shares of one row's variance."""
_MOST_LEVERAGE = 0.9
_BETWEEN = 0.2
"""A first guess at the variance between classes, over that within them."""
_SPREAD_DOUBT = 0.1
_LEAST_SPREAD = 1e-3
_TEMPERATURE, _TEMPERED_GAP = 1.3, 25
"""Real classes have longer tails than Gaussians, most of all where they are far apart."""
_OWN_SPREAD = 0.15
_SHAPE = 0.5
_PLUG = 1


@dataclass(frozen=True)
class _Spectrum:
    axes: NDArray[np.float32]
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
        """The eigenvalues to solve with, before the penalty for sampling."""
        if not (edge := self.edge):
            return self.variances
        softplus = np.logaddexp(0, (self.seen / edge - 0.5) / _SOFTNESS)
        return np.asarray(edge * (_SOFTNESS * softplus + _NOISE_PENALTY))


def discriminant(pool: Pool) -> Solution:
    spectrum, rows = _spectrum(pool), float(pool.total.counts.sum())
    variances, spread = spectrum.variances, float(spectrum.variances.sum())
    errors = pool.mean_noise[:, None] + variances / pool.rows[:, None]
    prior = _BETWEEN * (_SHAPE * variances + (1 - _SHAPE) * spread / len(variances))
    means = pool.means @ spectrum.axes
    centre, offsets, doubts = shrunk_means(means, errors, prior)

    penalty = _cross_validated(spectrum, means, pool.rows) * spread / rows
    metric = 1 / (spectrum.eased + penalty)
    weights = (offsets * metric).T
    # The sites' own rows are fitted better than new ones will be, by their mean leverage.
    leverage = min(_MOST_LEVERAGE, float(spectrum.clear @ metric) / rows)
    uncertain = variances + doubts.mean(0)
    scores, contrasts = offsets @ weights, weights - weights.mean(1, keepdims=True)
    variance = _score_variances(spectrum, uncertain, metric, contrasts).sum() / (1 - leverage) ** 2
    # The slope of Gaussian log-odds is the scores' gap over their variance.
    slope = float(np.trace(offsets @ contrasts) / variance) if variance > 1e-300 else 1
    slope /= _TEMPERATURE + slope * _nearest_gap(scores) / _TEMPERED_GAP

    own = scores.diagonal()
    own_variances = _score_variances(spectrum, variances, metric, weights) / (1 - leverage) ** 2
    own_variances += (doubts * weights.T**2).sum(1) + (_OWN_SPREAD * own) ** 2
    own_variances += (1 / (1 / (errors + prior)).sum(0)) @ weights**2 * _PLUG
    return Solution(
        centre=spectrum.axes @ centre,
        weights=slope * spectrum.axes @ weights,
        offsets=-slope * own / 2,
        sketch=_sketch(spectrum, penalty, offsets, doubts, leverage),
        own=OwnScores(slope * own / 2, slope * np.sqrt(own_variances)) if len(own) > 1 else None,
    )


def _spectrum(pool: Pool) -> _Spectrum:
    total, features = pool.total, pool.means.shape[1]
    rows, counts = float(total.counts.sum()), total.counts.clip(min=1)
    deviation = total.noise.get("gram", 0) / rows
    scatter = unpack(total.triangle, features, np.float32)
    # Subtracting a noisy mean's outer product would bias the covariance downwards along its noise.
    sums = denoised(total.class_sums, pool.mean_noise * counts**2, counts)
    sums = (sums / np.sqrt(counts)[:, None]).astype(np.float32)
    span = None if deviation else _span(scatter)
    scatter -= sums.T @ sums
    seen, axes = eigh(scatter if span is None else span.T @ scatter @ span, driver="evd")
    seen, axes = seen.astype(np.float64) / rows, axes if span is None else span @ axes

    # Where noise hides the trace, rows of unit length still tell their spread from their means.
    squares = (np.square(pool.means).sum(1) - features * pool.mean_noise).clip(0, 1)
    trust = _SPREAD_DOUBT**2 / (_SPREAD_DOUBT**2 + features * deviation**2)
    spread = trust * seen.sum() + (1 - trust) * (1 - np.average(squares, weights=pool.rows))
    spread = float(np.clip(spread, _LEAST_SPREAD, 1))
    clear = spikes(seen, deviation * math.sqrt(2 * features))
    clear *= spread / max(spread, clear.sum())
    return _Spectrum(axes, seen, clear, clear + (spread - clear.sum()) / len(seen), deviation)


def _span(gram: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """Of the rows, where they are far fewer than the features. Eigenvectors are then quick."""
    factor, pivots, rank, _ = get_lapack_funcs("pstrf", (gram,))(gram, lower=True)
    if not 0 < rank < len(gram) / 2:
        return None
    return np.asarray(qr(np.tril(factor[:, :rank])[np.argsort(pivots)], mode="economic")[0])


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
    return float(min(_ROW_PENALTIES[::-1], key=error))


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


def _sketch(
    spectrum: _Spectrum, penalty: float, offsets: Floats, doubts: Floats, leverage: float
) -> Floats:
    """Random directions, whitened within and between classes. A new row's length in them is one."""
    axes, clear = spectrum.axes, spectrum.clear
    floor = penalty + _NOISE_PENALTY * spectrum.edge + spectrum.variances.min()
    roots = np.sqrt(floor / (clear + floor))
    _, lengths, directions = np.linalg.svd(offsets * roots, full_matrices=False)
    between = lengths**2 / len(offsets) / floor
    sketch = random_directions(len(axes))
    whitened = inside = axes.T @ sketch.astype(np.float32)
    whitened = whitened - directions.T @ (
        (1 - (1 + between) ** -0.5)[:, None] * (directions @ whitened)
    )
    sketch += axes @ (roots[:, None] * whitened - inside)
    within = (spectrum.variances + doubts.mean(0)) @ roots**2 / floor / (1 - leverage)
    return np.asarray(sketch / math.sqrt(floor * (within + (between / (1 + between)).sum())))
