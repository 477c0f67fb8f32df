"""The eigenvalues of the covariance within classes, where features are many and sums are noisy.

Noise of deviation σ on a d × d matrix spreads its eigenvalues up to an edge of σ√(2d) (Wigner's
semicircle). Only those beyond the edge say anything of the rows.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import denoised, spikes
from oneshotfl.methods.ridge.sums import unpack

_SOFTNESS = 0.2
"""In edges: how gently eigenvalues ease to zero below half of one."""
_TRACE_ERROR = 0.1
"""Of the trace that rows of unit length imply."""
_LEAST_TRACE, _ROUNDING = 1e-3, 1e-6
_MOST_PRECISE = 2048
"""Features. With more, double precision would double a long wait."""


@dataclass(frozen=True)
class Spectrum:
    axes: NDArray[np.floating]
    """d × r. Exact sums of few rows vary along no others."""
    eigenvalues: Floats
    """With their noise, so some may be negative."""
    spikes: Floats
    """The part of them that stands above the noise."""
    variances: Floats
    """The best guess at a row's variance along each axis."""
    deviation: float
    """Of the noise on the covariance's diagonal."""

    @classmethod
    def of(cls, pool: Pool) -> Self:
        total, features = pool.total, pool.means.shape[1]
        rows, counts = float(total.counts.sum()), total.counts.clip(min=1)
        deviation = total.noise.get("gram", 0) / rows
        precision = np.float32 if deviation or features > _MOST_PRECISE else np.float64
        scatter = unpack(total.triangle, features, precision)
        # Subtracting a noisy mean's outer product biases the covariance downwards along its noise.
        sums = denoised(total.class_sums, pool.mean_noise * counts**2, counts)
        sums = (sums / np.sqrt(counts)[:, None]).astype(precision)
        span = None if deviation else _span(scatter)
        scatter -= sums.T @ sums
        values, axes = scipy.linalg.eigh(
            scatter if span is None else span.T @ scatter @ span, driver="evd"
        )
        values, axes = values.astype(np.float64) / rows, axes if span is None else span @ axes

        trace = _trace(pool, float(values.sum()), deviation)
        clear = spikes(values, deviation * math.sqrt(2 * features))
        clear *= trace / max(trace, clear.sum())
        return cls(axes, values, clear, clear + (trace - clear.sum()) / len(values), deviation)

    @property
    def edge(self) -> float:
        return self.deviation * math.sqrt(2 * len(self.axes))

    @property
    def eased(self) -> Floats:
        """The eigenvalues to solve with, before the penalties."""
        if not (edge := self.edge):
            return self.variances
        softplus = np.logaddexp(0, (self.eigenvalues / edge - 0.5) / _SOFTNESS)
        return np.asarray(edge * _SOFTNESS * softplus)

    def score_variances(self, variances: Floats, metric: Floats, weights: Floats) -> Floats:
        """Of a row's score along each column of `weights`, which were solved under `metric`.

        Classes differ most along directions in which rows vary, so the `variances` are too small
        along the weights. The noisy covariance shows that, as far as its noise allows.
        """
        expected, seen = variances @ weights**2, self.eigenvalues @ weights**2
        if not self.deviation:
            return np.asarray(np.maximum(expected, seen))
        # Weights seek out directions that noise has made look quiet. Stein's lemma allows for that.
        gaps = self.eigenvalues[:, None] - self.eigenvalues
        slopes = np.divide(metric[:, None] - metric, gaps, out=np.zeros_like(gaps), where=gaps != 0)
        seen -= self.deviation**2 * (slopes.sum(1) / metric) @ weights**2
        noise = (self.deviation * np.square(weights).sum(0)) ** 2 / weights.shape[1]
        kept = (3 * expected) ** 2 / ((3 * expected) ** 2 + noise + 1e-300)
        return np.asarray(expected + kept * (seen - expected).clip(min=0))


def _trace(pool: Pool, seen: float, deviation: float) -> float:
    """Where noise hides the trace, rows of unit length still imply it: 1 − |mean|²."""
    features, counts = pool.means.shape[1], pool.total.counts.clip(min=1)
    squares = (np.square(pool.means).sum(1) - features * pool.mean_noise).clip(0, 1)
    kept = _TRACE_ERROR**2 / (_TRACE_ERROR**2 + features * deviation**2)
    trace = kept * seen + (1 - kept) * (1 - np.average(squares, weights=pool.rows))
    # A trace that came out too small would make known rows look far, so two errors join it.
    errors = pool.mean_noise + squares**2 * pool.count_noise / counts**2
    variance = 4 * np.average(errors, weights=pool.rows) / len(counts)
    trace = math.hypot(max(0, trace), 2 * (1 - kept) * math.sqrt(variance))
    return float(np.clip(trace, _LEAST_TRACE if deviation else _ROUNDING, 1))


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
