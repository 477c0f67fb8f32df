"""Adding the sites' sums: which classes they hold between them, and how much each site counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.common.progress import working
from oneshotfl.formats.container import Array, StoredFile
from oneshotfl.methods.ridge.sums import (
    Sums,
    Totals,
    counts_of,
    masked_noise,
    masked_totals,
    noise_of,
    totals_of,
    triangle_size,
)

_EVIDENT = 3.5
"""Noise alone takes a count this many deviations above zero once in 4,000 draws."""
_LIKELY, _DROWNED = 2, 8
_TOLERATED_NOISE = 4
USUAL_SPREAD = 0.5


@dataclass(frozen=True)
class _Part:
    """One file, or the total of masked ones."""

    places: NDArray[np.int64]
    """Of its classes among the pool's, or -1. A mapping may have given two of them one place."""
    counts: Floats
    noise: dict[str, float]
    lists_all: bool
    """Whether it has sums for classes that it may not hold."""
    read: Callable[[], Totals]
    class_noise: tuple[float, ...] | None = None
    copies: float = 1

    @property
    def sum_variances(self) -> Floats:
        deviations = self.class_noise or self.noise.get("class_sums", 0)
        return np.square(deviations) * np.ones(len(self.counts))

    @property
    def is_evident(self) -> NDArray[np.bool_]:
        return self.counts > max(0.5, _EVIDENT * self.noise.get("counts", 0) * self.lists_all)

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


class Sites:
    def __init__(self, files: Sequence[StoredFile], classes: Sequence[str]) -> None:
        self.classes, self.masked_total = classes, None
        places = [np.array(positions(file.card.classes, classes)) for file in files]
        if files[0].card.is_masked:
            self.masked_total = total = masked_totals(files)
            noise = masked_noise(files)
            self.parts = [_Part(places[0], total.counts, noise, True, lambda: total)]
        else:
            self.parts = [
                _Part(
                    own,
                    counts_of(file),
                    noise_of(file),
                    _lists_all(file),
                    partial(_read, file),
                    file.details(Sums).class_noise,
                    file.details(Sums).copies or 1,
                )
                for file, own in zip(files, places, strict=True)
            ]

    def held(self) -> tuple[NDArray[np.bool_], float]:
        """Which classes show, at one site or in the total; and about how many rows that takes."""
        return self._shows | self._is_drowned, max(0.5, _EVIDENT * self._faint[1].max())

    def pooled(self, features: int, cap: int | None = None, *, as_sent: bool = False) -> Pool:
        """One file at a time. A site of more than `cap` rows counts as only that many.

        Unless the sums are wanted `as_sent`, a site whose noise is out of proportion counts less.
        """
        size, counted = len(self.classes), self._counted()
        rows = [float(p.counts @ used) for p, used in zip(self.parts, counted, strict=True)]
        caps = [1 if as_sent else 1 / part.copies for part in self.parts]
        if cap is not None:
            caps = [min(most, cap / max(cap, own)) for most, own in zip(caps, rows, strict=True)]
        weigh = not as_sent and self._deviations("gram").any()
        weights = np.multiply(caps, self._scatter_weights(rows, caps) if weigh else 1).tolist()
        triangle: Array = np.zeros(triangle_size(features), np.float32 if weigh else np.float64)
        class_sums, mean_sums = np.zeros((2, size, features))
        counts, all_rows, mean_counts, mean_variances, triangle_noise, count_noise = np.zeros(
            (6, size)
        )
        sites, class_triangles = [], None
        # Under a cap, a site must not gain weight by declaring less noise than is usual.
        least_variance = 0 if cap is None else np.median(self._deviations("class_sums")) ** 2
        with working("Adding sums", len(self.parts)) as advance:
            for part, used, capped, weight in zip(self.parts, counted, caps, weights, strict=True):
                own, variance = part.read(), part.sum_variances
                if own.class_triangles is None:
                    triangle += own.triangle if weight == 1 else weight * own.triangle
                else:
                    added = weight * part.by_class(used[:, None] * own.class_triangles, size)
                    class_triangles = added if class_triangles is None else class_triangles + added
                    triangle_noise += part.by_class(
                        used * (weight * part.noise.get("gram", 0)) ** 2, size
                    )
                class_sums += weight * part.by_class(used[:, None] * own.class_sums, size)
                by_class = part.by_class(used * part.counts, size)
                counts += weight * by_class
                all_rows += capped * by_class
                count_noise += part.by_class(
                    used * (capped * part.noise.get("counts", 0)) ** 2, size
                )
                # A site's mean errs by its noise as well as by its sample.
                least = max(1, _EVIDENT * part.noise.get("counts", 0))
                sample = USUAL_SPREAD * (capped * part.counts).clip(min=least)
                trust = (
                    capped * used * sample / (sample + features * variance.clip(min=least_variance))
                )
                mean_sums += part.by_class(trust[:, None] * own.class_sums, size)
                mean_counts += part.by_class(trust * part.counts, size)
                mean_variances += part.by_class(trust**2 * variance, size)
                sites.append(
                    SiteTotal(own.class_sums[used].sum(0), by_class, float(used @ variance))
                )
                advance(1)
        noise = {
            name: float(np.linalg.norm(np.multiply(weights, self._deviations(name))))
            for name in sorted({name for part in self.parts for name in part.noise})
        }
        if class_triangles is not None:
            triangle = class_triangles.sum(0)
            noise |= {"gram": float(triangle_noise.sum()) ** 0.5} if noise else {}
        # Noise may leave a class no rows. Its mean is then as good as unknown.
        mean_counts = np.maximum(mean_counts, np.sqrt(mean_variances) + 1e-100)
        return Pool(
            Totals(triangle, class_sums, counts.clip(min=1) if weigh else counts, noise),
            all_rows.clip(min=np.sqrt(count_noise)),
            mean_sums / mean_counts[:, None],
            mean_variances / mean_counts**2,
            sites,
            class_triangles,
            triangle_noise,
            count_noise,
        )

    def copies(self) -> float | None:
        """Of all the sites' rows together, where any repeat."""
        rows, copies = np.transpose([(part.counts.sum(), part.copies) for part in self.parts])
        return float(rows.sum() / (rows / copies).sum()) if copies.max() > 1 else None

    def class_noise(self) -> tuple[float, ...]:
        """The deviation of each class's plain total, to which only its own sites add noise."""
        variances = [
            part.by_class(used * part.sum_variances, len(self.classes))
            for part, used in zip(self.parts, self._counted(), strict=True)
        ]
        return tuple(np.sqrt(np.sum(variances, 0)).tolist())

    def _deviations(self, name: str) -> Floats:
        return np.array([part.noise.get(name, 0) for part in self.parts])

    @cached_property
    def _shows(self) -> NDArray[np.bool_]:
        rows, deviation = self._faint
        evident = np.sum([p.by_class(p.is_evident, len(self.classes)) for p in self.parts], 0)
        return np.asarray((evident > 0) | (rows > np.maximum(0.5, _EVIDENT * deviation)))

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
        rows, variances = np.zeros((2, len(self.classes)))
        for part in self.parts:
            rows += part.by_class(~part.is_evident * part.counts, len(rows))
            variances += (
                part.by_class(~part.is_evident, len(rows)) * part.noise.get("counts", 0) ** 2
            )
        return rows, np.sqrt(variances)

    def _counted(self) -> list[NDArray[np.bool_]]:
        """A class's sum at a site that seems not to hold it would add nothing but noise."""
        rows, deviation = self._faint
        is_spread = (rows > _LIKELY * deviation) | (self._is_drowned & ~self._shows)
        return [(p.is_evident | is_spread[p.places]) & (p.places >= 0) for p in self.parts]

    def _scatter_weights(self, rows: Sequence[float], caps: Sequence[float]) -> Floats:
        """A tiny site has much noise and few rows, and must not drown the rest."""
        variances = self._deviations("gram") ** 2
        sizes = np.clip(rows, 1, None)
        worth = sizes / variances.clip(min=variances[variances > 0].min())
        usual = np.quantile(worth, 0.5, weights=sizes * caps, method="inverted_cdf")
        return np.asarray(np.minimum(1, _TOLERATED_NOISE * worth / usual))


def _read(file: StoredFile) -> Totals:
    return totals_of(file, file.tensors())


def _lists_all(file: StoredFile) -> bool:
    return file.card.has_noisy_counts and bool(file.card.task.classes)
