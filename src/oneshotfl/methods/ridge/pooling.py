"""Adding the sites' sums: which classes they hold between them, and how much each site counts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.common.progress import working
from oneshotfl.formats.card import EVIDENT_COUNT
from oneshotfl.formats.container import Array, StoredFile
from oneshotfl.methods.ridge.sums import (
    Sums,
    Totals,
    Unmasked,
    counts_of,
    noise_of,
    totals_of,
    triangle_size,
)

_LIKELY, _DROWNED = 2, 8
_TOLERATED_NOISE = 4
USUAL_SPREAD = 0.5
"""Of rows about their class's mean, as a squared length."""


@dataclass(frozen=True)
class _Part:
    """One file, or the total of a batch of masked ones."""

    places: NDArray[np.int64]
    """Of its classes among the pool's, or -1. A mapping may have given two of them one place."""
    counts: Floats
    noise: dict[str, float]
    lists_all: bool
    """Whether it has sums for classes that it may not hold."""
    read: Callable[[], Totals]
    class_noise: tuple[float, ...] | None = None
    copies: float = 1

    @classmethod
    def of(cls, file: StoredFile, classes: Sequence[str]) -> "_Part":
        places = np.array(positions(file.card.classes, classes))
        if isinstance(file, Unmasked):
            total = file.total
            return cls(places, total.counts, total.stated_noise, True, lambda: total)
        details = file.details(Sums)
        return cls(
            places,
            counts_of(file),
            noise_of(file),
            lists_all=file.card.lists_all,
            read=lambda: totals_of(file, file.tensors()),
            class_noise=details.class_noise,
            copies=details.copies or 1,
        )

    @property
    def sum_variances(self) -> Floats:
        deviations = self.class_noise or self.noise.get("class_sums", 0)
        return np.square(deviations) * np.ones(len(self.counts))

    @property
    def is_evident(self) -> NDArray[np.bool_]:
        return self.counts > max(0.5, EVIDENT_COUNT * self.noise.get("counts", 0) * self.lists_all)

    def by_class(self, values: NDArray[np.generic], classes: int) -> Floats:
        total = np.zeros((classes, *values.shape[1:]))
        np.add.at(total, self.places[self.places >= 0], values[self.places >= 0])
        return total


@dataclass(frozen=True)
class SiteTotal:
    """Of one site's rows, whatever their class."""

    sums: Floats
    counts: Floats
    """By class."""
    variance: float
    """Of the noise on each sum."""


@dataclass(frozen=True)
class Pool:
    """`total` gives the scatter. Under noise, a class's mean weighs the sites in its own way."""

    total: Totals
    rows: Floats
    means: Floats
    mean_noise: Floats
    """For each class, the variance that noise gives each entry of its mean."""
    sites: Sequence[SiteTotal]
    class_triangles: Floats | None
    triangle_noise: Floats
    """Where each class has products of its own: the variance of the noise on their diagonal."""
    count_noise: Floats
    """The variance of the noise on each of the `rows`."""


Weights = Sequence[NDArray[np.generic]]
"""For each part, a number for each of its classes."""


class Sites:
    def __init__(self, files: Sequence[StoredFile], classes: Sequence[str]) -> None:
        # The files of a batch share one total, which must count once.
        distinct = {id(file.total if isinstance(file, Unmasked) else file): file for file in files}
        self.classes, self.parts = classes, [_Part.of(file, classes) for file in distinct.values()]

    def held(self) -> tuple[NDArray[np.bool_], float]:
        """Which classes show, at one site or in the total; and about how many rows that takes."""
        return self._shows | self._is_drowned, max(0.5, EVIDENT_COUNT * self._faint[1].max())

    def pooled(self, features: int, cap: int | None = None) -> Pool:
        """A site of more than `cap` rows counts as only that many."""
        rows = np.array([part.counts @ used for part, used in self._with(self._counted)])
        caps = np.array([1 / part.copies for part in self.parts])
        if cap is not None:
            caps = np.minimum(caps, cap / rows.clip(min=cap))
        is_noisy = self._deviations("gram").any()
        weights = caps * self._scatter_weights(rows, caps) if is_noisy else caps
        in_rows, in_scatter = (
            [factor * used for factor, used in zip(factors, self._counted, strict=True)]
            for factors in (caps, weights)
        )
        in_means = self._mean_weights(features, caps, is_capped=cap is not None)
        gram, class_sums, mean_sums, sites = self._sums(features, weights, in_means)

        noise = {
            name: float(np.linalg.norm(weights * self._deviations(name)))
            for name in sorted({name for part in self.parts for name in part.noise})
        }
        by_class = gram.ndim > 1
        triangle_noise = self._variances(in_scatter, "gram") * by_class
        if by_class:
            noise |= {"gram": float(triangle_noise.sum()) ** 0.5} if noise else {}
        counts, count_noise = self._counts(in_scatter), self._variances(in_rows, "counts")
        mean_variances = self._total(
            own**2 * part.sum_variances for part, own in self._with(in_means)
        )
        # Noise may leave a class no rows. Its mean is then as good as unknown.
        mean_counts = np.maximum(self._counts(in_means), np.sqrt(mean_variances) + 1e-100)
        return Pool(
            total=Totals(
                gram.sum(0) if by_class else gram,
                class_sums,
                counts.clip(min=1) if is_noisy else counts,
                noise,
            ),
            rows=self._counts(in_rows).clip(min=np.sqrt(count_noise)),
            means=mean_sums / mean_counts[:, None],
            mean_noise=mean_variances / mean_counts**2,
            sites=sites,
            class_triangles=gram if by_class else None,
            triangle_noise=triangle_noise,
            count_noise=count_noise,
        )

    def _sums(
        self, features: int, weights: Floats, in_means: Weights
    ) -> tuple[Array, Floats, Floats, list[SiteTotal]]:
        """Reads one file at a time: the products, the class sums for scatter and for means."""
        size, sites = len(self.classes), []
        precision = np.float32 if self._deviations("gram").any() else np.float64
        gram: Array = np.zeros(triangle_size(features), precision)
        class_sums, mean_sums = np.zeros((2, size, features))
        each = zip(self.parts, self._counted, weights.tolist(), in_means, strict=True)
        with working("Adding sums", len(self.parts)) as advance:
            for part, used, weight, in_mean in each:
                own = part.read()
                if own.class_triangles is None:
                    gram += own.triangle if weight == 1 else weight * own.triangle
                else:
                    gram = gram + weight * part.by_class(used[:, None] * own.class_triangles, size)
                class_sums += weight * part.by_class(used[:, None] * own.class_sums, size)
                mean_sums += part.by_class(in_mean[:, None] * own.class_sums, size)
                counts, variance = (
                    part.by_class(used * part.counts, size),
                    used @ part.sum_variances,
                )
                sites.append(SiteTotal(own.class_sums[used].sum(0), counts, float(variance)))
                advance(1)
        return gram, class_sums, mean_sums, sites

    def _mean_weights(self, features: int, caps: Floats, *, is_capped: bool) -> list[Floats]:
        """A site's mean errs by its noise as well as by its sample, and counts less for that."""
        # Under a cap, a site must not gain weight by declaring less noise than is usual.
        least_variance = np.median(self._deviations("class_sums")) ** 2 * is_capped
        weights = []
        for part, used, capped in zip(self.parts, self._counted, caps, strict=True):
            least_rows = max(1, EVIDENT_COUNT * part.noise.get("counts", 0))
            sampling = USUAL_SPREAD * (capped * part.counts).clip(min=least_rows)
            noise = features * part.sum_variances.clip(min=least_variance)
            weights.append(capped * used * sampling / (sampling + noise))
        return weights

    def _scatter_weights(self, rows: Floats, caps: Floats) -> Floats:
        """A tiny site has much noise and few rows, and must not drown the rest."""
        variances, sizes = self._deviations("gram") ** 2, rows.clip(min=1)
        precisions = sizes / variances.clip(min=variances[variances > 0].min())
        usual = np.quantile(precisions, 0.5, weights=sizes * caps, method="inverted_cdf")
        return np.asarray(np.minimum(1, _TOLERATED_NOISE * precisions / usual))

    def _with(self, weights: Weights) -> Iterable[tuple[_Part, Array]]:
        return zip(self.parts, weights, strict=True)

    def _total(self, values: Iterable[Array]) -> Floats:
        """Of a number for each class of each part, by the pool's classes."""
        each = [part.by_class(own, len(self.classes)) for part, own in self._with(list(values))]
        return np.asarray(np.sum(each, 0))

    def _counts(self, weights: Weights) -> Floats:
        return self._total(own * part.counts for part, own in self._with(weights))

    def _variances(self, weights: Weights, name: str) -> Floats:
        return self._total(
            (own * part.noise.get(name, 0)) ** 2 for part, own in self._with(weights)
        )

    def _deviations(self, name: str) -> Floats:
        return np.array([part.noise.get(name, 0) for part in self.parts])

    @cached_property
    def _shows(self) -> NDArray[np.bool_]:
        rows, deviation = self._faint
        is_evident = self._total(part.is_evident for part in self.parts) > 0
        return np.asarray(is_evident | (rows > np.maximum(0.5, EVIDENT_COUNT * deviation)))

    @cached_property
    def _is_drowned(self) -> bool:
        """Whether no class shows, or just one, so faintly that the noise may hide others.

        All are then kept, since a model of that one alone would be certain of it.
        """
        rows = sum(part.counts.sum() for part in self.parts)
        noise = np.linalg.norm(self._faint[1] * any(part.lists_all for part in self.parts))
        return bool(self._shows.sum() < 1 + (noise > 0 and rows < _DROWNED * noise))

    @cached_property
    def _faint(self) -> tuple[Floats, Floats]:
        """For each class, the total of the counts that are not evident alone, and its deviation."""
        is_faint = [~part.is_evident for part in self.parts]
        return self._counts(is_faint), np.sqrt(self._variances(is_faint, "counts"))

    @cached_property
    def _counted(self) -> list[NDArray[np.bool_]]:
        """A class's sum at a site that seems not to hold it would add nothing but noise."""
        rows, deviation = self._faint
        is_spread = (rows > _LIKELY * deviation) | (self._is_drowned & ~self._shows)
        return [(p.is_evident | is_spread[p.places]) & (p.places >= 0) for p in self.parts]
