"""One training's ε and δ, and every release that is paid for from them.

Gaussian releases compose exactly: shares of 1/σ² add up to one analytic Gaussian mechanism (Balle
and Wang, 2018), even where one depends on another's result. DP-SGD has an ε and δ of its own, which
are added to theirs, because its rate and length follow from a noisy count.
"""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from oneshotfl.errors import OneShotError
from oneshotfl.extras import needed
from oneshotfl.files.card import Guarantee, Sgd
from oneshotfl.privacy.randomness import secret_normal

DEFAULT_DELTA = 1e-5
EVIDENT = 4
"""A class counts as held if its noisy count is this many deviations above zero."""
_SGD_SHARE = 0.75
_ORDERS = [*np.arange(1.25, 8, 0.25).tolist(), *range(8, 64, 2), 96, 128, 192, 256, 512, 1024]


class Budget:
    def __init__(self, epsilon: float, delta: float | None, *, trains_networks: bool) -> None:
        self.epsilon, self.delta = epsilon, delta or DEFAULT_DELTA
        self.trains_networks = trains_networks
        if trains_networks:
            self._whole = gaussian_deviation((1 - _SGD_SHARE) * epsilon, self.delta / 2)
        else:
            self._whole = gaussian_deviation(epsilon, self.delta)
        self._shares: dict[str, float] = {}
        self._sgd: Sgd | None = None

    def released(
        self, name: str, values: NDArray[Any], share: float, scale: Any = 1
    ) -> NDArray[np.float64]:
        """`values` with noise. One row may move `values / scale` by a length of at most one."""
        if name in self._shares or sum(self._shares.values()) + share > 1 + 1e-9:
            raise RuntimeError(f"releasing {name} would overspend the privacy budget")
        self._shares[name] = share
        return np.asarray(values + scale * self.deviation(name) * secret_normal(*values.shape))

    def deviation(self, name: str) -> float:
        return self.deviation_at(self._shares[name])

    def deviation_at(self, share: float) -> float:
        return self._whole / math.sqrt(share)

    def plan_sgd(self, sample_rate: float, steps: int) -> Sgd:
        """For all the steps of all the networks that will be trained."""
        if self._sgd is not None or not self.trains_networks:
            raise RuntimeError("this training would overspend the privacy budget")
        noise = _noise_multiplier(_SGD_SHARE * self.epsilon, self.delta / 2, sample_rate, steps)
        self._sgd = Sgd(noise_multiplier=noise, sample_rate=sample_rate, steps=steps)
        return self._sgd

    def guarantee(self, *, lists_classes: bool) -> Guarantee:
        return Guarantee(
            mechanism="dp-sgd" if self.trains_networks else "gaussian",
            epsilon=self.epsilon,
            delta=self.delta,
            class_list="protected" if lists_classes else "unprotected",
            noise={name: self.deviation(name) for name in self._shares},
            sgd=self._sgd,
        )


@cache
def gaussian_deviation(epsilon: float, delta: float) -> float:
    """The least noise that makes a release of sensitivity one (ε, δ)-private."""
    exact = needed("opacus.accountants.analysis.gdp", "privacy", "--epsilon").delta_eps_mu
    mu = brentq(lambda mu: exact(eps=epsilon, mu=mu) - delta, 1e-6, 50, xtol=1e-14)
    return float((1 + 1e-6) / mu)


@cache
def _noise_multiplier(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    search = needed("opacus.accountants.utils", "privacy", "--epsilon").get_noise_multiplier
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Optimal order")  # the bound holds at any order
            return float(
                search(
                    target_epsilon=epsilon,
                    target_delta=delta,
                    sample_rate=sample_rate,
                    steps=steps,
                    accountant="rdp",
                    epsilon_tolerance=epsilon / 100,
                    alphas=_ORDERS,
                )
            )
    except ValueError:
        raise OneShotError(
            "--epsilon", "is too small for a network", "Raise it, or use ridge"
        ) from None
