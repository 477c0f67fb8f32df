"""The accountant: the only way from a site's rows into a file.

Code that reads rows hands its statistics to an `Accountant`, which adds the noise and keeps them.
The file is then made from `Released` alone, by code that never sees the rows.

Gaussian releases compose exactly: their shares of μ² add up to one Gaussian mechanism. DP-SGD and
the threshold on class names have terms of their own, which are added to that mechanism's.
"""

import math
import warnings
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError
from oneshotfl.formats.card import Guarantee, NoGuarantee, NoPrivacy, Sgd, Terms
from oneshotfl.formats.task import Level
from oneshotfl.privacy.randomness import Secret

Weights = Literal["dp-sgd", "unprotected"]

_SGD_SHARE = 0.75
"""Of ε. DP-SGD also takes half of δ."""
_NAMES_DELTA_SHARE = 0.1
_MOST_NAMES = 10
"""That one person counts towards."""
_ORDERS = [*np.arange(1.25, 8, 0.25).tolist(), *range(8, 64, 2), 96, 128, 192, 256, 512, 1024]


@dataclass(frozen=True)
class Released:
    """All that a file may be made from, beside the task and the sender's name."""

    classes: tuple[str, ...] = ()
    counts: Floats = field(default_factory=lambda: np.zeros(0))
    """Of people in each class. With noise, a count can be negative."""
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    deviations: Mapping[str, float] = field(default_factory=dict)
    """Of the noise on each of the `values` that has any."""
    weights: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def is_exact(self) -> bool:
        return not self.deviations

    @property
    def people(self) -> int:
        return max(1, round(float(self.counts.sum())))

    def name(self) -> str:
        """Equal only for the same noisy numbers."""
        arrays = self.counts, *self.values.values(), *self.weights.values()
        return Secret(b"").about(*arrays).key[:12].hex()


class Accountant:
    """Spends one `level` on a list of releases. Without a level, they are exact.

    `listed` holds the public class names; without any, names must be released too. Under masks,
    `shared_among` sites each add their part of the noise. `weights` says how networks are trained.
    Trusted `helpers` add all of the noise later, so releases are counted but stay exact here, and
    may leave only through a `Sealer`.
    """

    def __init__(
        self,
        level: Level | None,
        secret: Secret,
        *,
        listed: Sequence[str] = (),
        shared_among: int = 1,
        weights: Weights | None = None,
        helpers: Mapping[str, str] | None = None,
    ) -> None:
        if helpers and (weights or not listed):
            raise RuntimeError("a helper can add noise only to sums, of listed classes")
        self._helpers = dict(helpers or {})
        self.spent: dict[str, tuple[float, float]] = {}
        """Each release's share of μ², and its sensitivity."""
        self.level, self.secret, self.unspent = level, secret, 1.0
        self._names, self._shared_among, self._training = list(listed), shared_among, weights
        self._classes: tuple[str, ...] = ()
        self._counts, self._threshold = np.zeros(0), None if listed else math.inf
        self._values: dict[str, NDArray[Any]] = {}
        self._weights: dict[str, NDArray[Any]] = {}
        self._noise: dict[str, float] = {}
        self._deviations: dict[str, float] = {}
        self._sgd: Sgd | None = None
        self._mu = math.inf
        if level is not None:
            epsilon, delta = level
            if weights == "dp-sgd":
                epsilon, delta = (1 - _SGD_SHARE) * epsilon, delta / 2
            self._names_delta = 0 if listed else _NAMES_DELTA_SHARE * delta
            # Conditioning on "no lone name passes" costs this sliver of ε.
            self._mu = mu_for(epsilon + math.log1p(-self._names_delta), delta - self._names_delta)

    @property
    def released(self) -> Released:
        return Released(self._classes, self._counts, self._values, self._deviations, self._weights)

    def deviation_at(self, share: float) -> float:
        """Of the noise that this share of μ² buys, for a sensitivity of one."""
        return 1 / (self._mu * math.sqrt(self._shared_among * share))

    def release(self, name: str, values: ArrayLike, share: float, sensitivity: float = 1) -> Floats:
        """`values` with noise. One person may move them by a length of at most `sensitivity`."""
        self._values[name] = noisy = self._noised(name, np.asarray(values), share, sensitivity)
        return noisy

    def release_exact(self, name: str, values: ArrayLike) -> None:
        if self.level is not None:
            raise RuntimeError(f"{name} has no noise, and so would break the guarantee")
        self._values[name] = np.asarray(values)

    def threshold_at(self, share: float) -> float:
        """What a name's noisy count must pass. One person's own names do so with a part of δ."""
        if self.level is None:
            return 0
        names = np.arange(1, _MOST_NAMES + 1)
        tails = -np.array([NormalDist().inv_cdf(self._names_delta / count) for count in names])
        return float((1 / np.sqrt(names) + self.deviation_at(share) * tails).max())

    def release_names(self, names: NDArray[Any], people: NDArray[Any], share: float) -> list[str]:
        """The names that enough people have, given each row's name and person.

        This is the weighted Gaussian set union of Gopi et al. (2020): a person with k names adds
        1 / √k to each. The counts stay here, since which names were counted is a secret too.
        """
        distinct = np.array(sorted(set(names.tolist())), object)
        if self.level is not None:
            place_of = {name: place for place, name in enumerate(distinct)}
            places = np.fromiter(map(place_of.get, names.tolist()), np.int64, len(names))
            # Asked for counts, NumPy sorts, which is many times quicker than its table of hashes.
            pairs = np.unique(people * len(distinct) + places, return_counts=True)[0]
            owners, own = np.divmod(pairs, len(distinct))
            if np.bincount(owners).max(initial=0) > _MOST_NAMES:
                shuffled = np.lexsort((self.secret.uniform("order of names", len(own)), owners))
                is_kept = np.arange(len(own)) - np.searchsorted(owners, owners) < _MOST_NAMES
                owners, own = owners[is_kept], own[shuffled][is_kept]
            counts = np.bincount(own, np.bincount(owners)[owners] ** -0.5, len(distinct))
            self._threshold = self.threshold_at(share)
            # A name beyond its person's limit was not counted, and noise alone must not send it.
            is_sent = (self._noised("names", counts, share, 1) > self._threshold) & (counts > 0)
            distinct = distinct[is_sent]
        self._names += distinct.tolist()
        return list(distinct.tolist())

    def release_counts(self, classes: Sequence[str], counts: ArrayLike, share: float) -> Floats:
        """These become the file's classes. A person's weights total at most one over them."""
        if not set(classes) <= set(self._names):
            raise RuntimeError("a class's name is neither listed nor released")
        self._classes = tuple(classes)
        self._counts = self._noised("counts", np.asarray(counts, float), share, 1)
        return self._counts

    def keep_classes(self, classes: Sequence[str]) -> None:
        """Drops the others from the file, as their noisy counts may suggest."""
        is_kept = np.isin(self._classes, classes)
        self._classes = tuple(np.array(self._classes, object)[is_kept])
        self._counts = self._counts[is_kept]

    def plan_sgd(self, sample_rate: float, steps: int) -> Sgd:
        """For all the steps of all the networks that will be trained."""
        if self._sgd is not None or self._training != "dp-sgd" or self.level is None:
            raise RuntimeError("this training would overspend the privacy budget")
        epsilon, delta = _SGD_SHARE * self.level.epsilon, self.level.delta / 2
        noise = _noise_multiplier(epsilon, delta, sample_rate, steps)
        self._sgd = Sgd(noise_multiplier=noise, sample_rate=sample_rate, steps=steps)
        return self._sgd

    def release_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        if self.level is not None and self._training != "unprotected" and self._sgd is None:
            raise RuntimeError("weights that DP-SGD did not train would break the guarantee")
        self._weights |= weights

    def terms(self, unit: str) -> Terms:
        if self.level is None:
            return NoPrivacy()
        if self._training == "unprotected":
            return NoGuarantee(mechanism="noisy-statistics", noise=self._noise)
        mu = composed_mu(self._noise.values()) / math.sqrt(self._shared_among)
        return Guarantee(
            mechanism="dp-sgd" if self._sgd else "gaussian",
            epsilon=self.level.epsilon,
            delta=self.level.delta,
            mu=None if self._sgd else mu,
            noise=self._noise,
            shared_among=self._shared_among,
            helpers=self._helpers,
            class_threshold=self._threshold,
            sgd=self._sgd,
        ).protecting(unit)

    def _noised(self, name: str, values: NDArray[Any], share: float, sensitivity: float) -> Floats:
        if self.level is None:
            return values
        if name in self._noise or not 0 < share <= self.unspent + 1e-9:
            raise RuntimeError(f"releasing {name} would overspend the privacy budget")
        if not (0 < sensitivity < math.inf and np.isfinite(values).all()):
            raise RuntimeError(f"{name} is not bounded, so no noise would hide it")
        self.unspent -= share
        self.spent[name], self._noise[name] = (share, sensitivity), self.deviation_at(share)
        if self._helpers:
            return values
        self._deviations[name] = deviation = sensitivity * self._noise[name]
        return self.secret.with_noise(name, values, deviation)


@cache
def _noise_multiplier(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Optimal order")  # the bound holds at any order
            return float(
                get_noise_multiplier(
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


def composed_mu(deviations: Iterable[float]) -> float:
    """Of several releases of sensitivity one, even where one depends on another's result."""
    return math.hypot(*(1 / deviation if deviation else math.inf for deviation in deviations))


@cache
def mu_for(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private."""
    step = 1e-14
    steps = bisect(range(int(50 / step)), delta, 10**8, key=lambda n: _delta(epsilon, n * step))
    return steps * step / (1 + 1e-6)


def epsilon_for(mu: float, delta: float) -> float:
    """The least ε at which this μ is (ε, δ)-private."""
    step = 1e-4
    steps = range(int(mu * (mu + 10) / step))
    return step * bisect(steps, -delta, key=lambda n: -_delta(n * step, mu))


def _delta(epsilon: float, mu: float) -> float:
    """Balle and Wang (2018). Where exp would overflow, the result errs on the safe side."""
    first, second = (math.erfc((epsilon / mu + side * mu / 2) / 2**0.5) / 2 for side in (-1, 1))
    return first - math.exp(min(epsilon, 700)) * second
