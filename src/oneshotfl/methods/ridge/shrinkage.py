"""Moments with their known noise shrunk away. With no noise, only sampling is allowed for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, softmax

_FACTORS = np.geomspace(1e-3, 1e3, 37)
_LOG_PRIOR = -((np.log(_FACTORS) / 1.25) ** 2) / 2
"""Of the factors among which empirical Bayes chooses."""
_GAP_EVIDENCE = 4
"""The log-likelihood ratio, for each class past the first, at which a gap is as likely as not."""


class ShrunkMeans(NamedTuple):
    centre: Floats
    centre_variances: Floats
    offsets: Floats
    """K × d, of each class from the centre."""
    kept: Floats
    """The share of each offset that shrinking left."""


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
    means: Floats, errors: Floats, priors: Sequence[Floats], caution: float = 0
) -> ShrunkMeans:
    """Empirical Bayes (Efron and Morris, 1973) for K × d `means`, with independent `errors`.

    The classes scatter about a common centre with the variances τ × prior. The marginal likelihood
    picks one of the `priors`, and weighs each τ.
    """

    def about_centre(between: Floats) -> tuple[Floats, Floats, Floats]:
        precisions = 1 / (between + errors)
        centre = (precisions * means).sum(0) / precisions.sum(0)
        return precisions, centre, means - centre

    def evidence(between: Floats) -> float:
        precisions, _, offsets = about_centre(between)
        misfit = (precisions * offsets**2 - np.log(precisions)).sum()
        return float(-(misfit + np.log(precisions.sum(0)).sum()) / 2)

    tried = [[evidence(factor * prior) for factor in _FACTORS] for prior in priors]
    best = int(np.argmax(np.logaddexp.reduce(np.array(tried) + _LOG_PRIOR, 1)))
    between = _likely_factor(tried[best], caution) * priors[best]
    precisions, centre, offsets = about_centre(between)
    kept = between * precisions
    return ShrunkMeans(centre, 1 / precisions.sum(0) - between / len(means), kept * offsets, kept)


def chance_of_a_gap(means: Floats, errors: Floats) -> Floats:
    """For each feature, that its classes' means truly differ, under a spike-and-slab prior."""
    gaps = means - np.average(means, 0, 1 / errors)
    log_odds = (gaps**2 / errors).sum(0) / 2 - _GAP_EVIDENCE * (len(means) - 1)
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def shrunk_covariance(
    seen: Floats, target: Floats, noise: float, prior: float
) -> tuple[Floats, Floats]:
    """Each entry moves from the `target` by the share of its difference that is not noise.

    `noise` is the variance on the diagonal, and `prior` that of a correlation. Also gives the
    posterior variance of each entry.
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
    return target + kept * (seen - target), kept * errors


def spikes(eigenvalues: Floats, edge: float) -> Floats:
    """The true variance along each eigenvector that stands above the `edge` of the noise.

    After Benaych-Georges and Nadakuditi (2011).
    """
    # Noise alone passes its edge by up to about this much (Tracy and Widom, 1996).
    is_clear = eigenvalues > edge * (1 + 1.5 * len(eigenvalues) ** (-2 / 3))
    return np.asarray(np.sqrt(is_clear * (eigenvalues**2 - edge**2).clip(min=0)))


def _likely_factor(evidence: list[float], caution: float = 0) -> float:
    """The posterior's geometric mean, lowered by `caution` of its deviations."""
    logs = np.log(_FACTORS)
    posterior = softmax(np.array([evidence]) + _LOG_PRIOR)[0]
    mean = posterior @ logs
    return math.exp(mean - caution * math.sqrt(posterior @ (logs - mean) ** 2))
