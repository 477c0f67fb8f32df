"""Moments with their known noise shrunk away. With no noise, only sampling is allowed for."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Floats = NDArray[np.float64]

_FACTORS = np.geomspace(1e-3, 1e3, 37)
_LOG_DEVIATION = 1.25
"""Of the log-normal prior on a factor that empirical Bayes chooses."""


def denoised(
    sums: NDArray[np.floating], variances: Floats, most: Floats | float = math.inf
) -> Floats:
    """James–Stein towards zero, for rows of noise with these `variances` in each entry.

    No true row is longer than `most`. A length that noise could explain counts as none.
    """
    noise = sums.shape[1] * variances
    seen = np.square(sums).sum(1) - noise * (1 + math.sqrt(2 / sums.shape[1]))
    signal = seen.clip(0, np.square(most))
    return np.asarray(sums * (signal / (signal + noise).clip(min=1e-300))[:, None])


def shrunk_counts(counts: Floats, variances: Floats) -> Floats:
    """James–Stein towards their mean. Where evidence is faint, their noise would pick the class."""
    signal = max(0.0, float(counts.var(ddof=1) - variances.mean())) if len(counts) > 1 else 0
    noise = variances / (signal + variances).clip(min=1e-300)
    return np.asarray(counts + noise * (counts.mean() - counts))


def shrunk_means(
    means: Floats, errors: Floats, prior: Floats, caution: float = 0
) -> tuple[Floats, Floats, Floats]:
    """Empirical Bayes (Efron and Morris, 1973) for K × d `means`, with independent `errors`.

    The classes scatter about a common centre with the variances τ × `prior`, and each τ counts by
    its marginal likelihood. Gives the centre, each class's offset, and the share of it that was kept.
    """
    evidence, errors = [], np.broadcast_to(errors, means.shape)
    for factor in _FACTORS:
        precisions, _, offsets = _about_centre(means, errors, factor * prior)
        misfit = (precisions * offsets**2 - np.log(precisions)).sum()
        evidence.append(-(misfit + np.log(precisions.sum(0)).sum()) / 2)
    between = _likely_factor(evidence, caution) * prior
    precisions, centre, offsets = _about_centre(means, errors, between)
    return centre, between * precisions * offsets, between * precisions


def shrunk_covariance(
    seen: Floats, target: Floats, noise: float, prior: float
) -> tuple[Floats, float]:
    """Each entry moves from the `target` by the share of its difference that is not noise.

    `noise` is the variance on the diagonal, and `prior` that of a correlation. Also gives the error
    that is left in an eigenvalue of the correlation matrix.
    """
    scales = np.outer(target.diagonal(), target.diagonal())
    errors = noise * (1 + np.eye(len(seen))) / 2
    upper = np.triu_indices(len(seen))
    squares, own, error = np.square(seen - target)[upper], prior * scales[upper], errors[upper]
    evidence = [
        -(squares / (f * own + error) + np.log(f * own + error)).sum() / 2 for f in _FACTORS
    ]
    signal = _likely_factor(evidence) * prior * scales
    kept = signal / (signal + errors)
    return target + kept * (seen - target), float(np.sqrt((kept * errors / scales).sum(1)).mean())


def spikes(eigenvalues: Floats, edge: float) -> Floats:
    """The true variance along each eigenvector that stands above the `edge` of the noise.

    After Benaych-Georges and Nadakuditi (2011).
    """
    return np.asarray(np.sqrt((eigenvalues.clip(min=0) ** 2 - edge**2).clip(min=0)))


def _about_centre(means: Floats, errors: Floats, between: Floats) -> tuple[Floats, Floats, Floats]:
    precisions = 1 / (between + errors)
    centre = (precisions * means).sum(0) / precisions.sum(0)
    return precisions, centre, means - centre


def _likely_factor(evidence: list[float], caution: float = 0) -> float:
    """The posterior's geometric mean, lowered by `caution` of its deviations."""
    logs = np.log(_FACTORS)
    posterior = softmax(np.array(evidence) - (logs / _LOG_DEVIATION) ** 2 / 2)
    mean = posterior @ logs
    return math.exp(mean - caution * math.sqrt(posterior @ (logs - mean) ** 2))
