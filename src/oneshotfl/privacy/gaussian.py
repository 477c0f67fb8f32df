"""Gaussian differential privacy (Dong, Roth and Su, 2022): μ is sensitivity over deviation."""

import math
from collections.abc import Iterable
from functools import cache

from scipy.optimize import brentq
from scipy.special import log_ndtr


def composed_mu(deviations: Iterable[float]) -> float:
    """Of several releases of sensitivity one, even where one depends on another's result."""
    return math.hypot(*(1 / deviation if deviation else math.inf for deviation in deviations))


@cache
def mu_for(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private."""
    mu = brentq(lambda mu: _delta(epsilon, mu) - delta, 1e-6, 50, xtol=1e-14)
    return float(mu / (1 + 1e-6))


def _delta(epsilon: float, mu: float) -> float:
    """Balle and Wang (2018), in logarithms: a weak guarantee's ε is past what exp can take."""
    first, second = (log_ndtr(sign * mu / 2 - epsilon / mu) for sign in (1, -1))
    return math.exp(first) - math.exp(epsilon + second)
