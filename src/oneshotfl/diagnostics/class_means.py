"""Each site's mean of each class, from its sums, set against the other sites' means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.diagnostics import DEVIATIONS, most_by_chance
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.ridge.pooling import Sites
from oneshotfl.methods.ridge.sums import class_sums_of, totals_of, unpack

_LEAST_DIRECTIONS = 3
"""Rows are taken to vary in no more directions than this, which errs towards silence."""
_MOST_ODD_SITES = 3
_OPPOSITE_COSINE = -0.5


@dataclass(frozen=True)
class ClassMeans:
    """One entry for each class that a site evidently holds. No row is longer than one."""

    files: Sequence[StoredFile]
    sites: NDArray[np.int64]
    labels: NDArray[np.int64]
    values: Floats
    rows: Floats
    """Repeated rows count as one."""
    noise: Floats
    """The variance that the noise on the sums gives each value."""
    count_noise: Floats
    """The variance that the noise on the count gives each value, as a share of its square."""

    @classmethod
    def of(
        cls, files: Sequence[StoredFile], classes: Sequence[str], *, joined: bool = False
    ) -> Self:
        """With `joined`, all of a site's classes count as one."""
        entries = []
        for site, (file, part) in enumerate(zip(files, Sites(files, classes).parts, strict=True)):
            part = replace(part, places=part.places.clip(max=0)) if joined else part
            count_noise = np.full(len(part.counts), part.noise.get("counts", 0) ** 2)
            sums, rows, sum_variances, count_variances = (
                part.by_class((values.T * part.is_evident).T, len(classes))
                for values in (class_sums_of(file), part.counts, part.sum_variances, count_noise)
            )
            held = np.flatnonzero(rows)
            rows = rows[held]
            noise = sum_variances[held] / rows**2, count_variances[held] / rows**2
            means = (sums[held] / rows[:, None]).astype(np.float32)
            entries.append((np.full(len(held), site), held, means, rows / part.copies, *noise))
        return cls(files, *map(np.concatenate, zip(*entries, strict=True)))

    def by_class(self, values: Floats) -> Floats:
        return _totals(self.labels, values, self.labels.max(initial=-1) + 1)

    def by_site(self, values: Floats) -> Floats:
        return _totals(self.sites, values, len(self.files))

    def others(self, values: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """For each entry, the other sites' mean of `values` in its class, and that mean's variance.

        Both arguments have a row for each entry, and sites are weighted by their precision.
        """
        weights = 1 / variances
        rest = (self.by_class(weights)[self.labels] - weights).clip(min=1e-30)
        return (self.by_class(weights * values)[self.labels] - weights * values) / rest, 1 / rest

    def distances(self) -> list[tuple[float, float] | None]:
        """For each site, how far it lies from the others, and how far chance could have put it.

        1 is the distance between classes. A site that shares no class has none.
        """
        features, holders = self.values.shape[1], np.bincount(self.labels)
        if holders.max(initial=0) < 2 or np.count_nonzero(holders) < 2:
            return [None] * len(self.files)
        squares = (np.square(self.values).sum(1) - features * self.noise).clip(0, 0.999)
        sampling = (1 - squares) / self.rows + squares * self.count_noise
        errors = (sampling + features * self.noise)[:, None]
        means, other_errors = self.others(self.values, errors)
        other_share = self.others(sampling[:, None] / errors, errors)[0]
        both = (errors + other_errors)[:, 0]
        share = (sampling + (other_share * other_errors)[:, 0]) / both
        # In units of its error, each squared distance is about one, and their mean is a scaled χ².
        seen = np.square(self.values - means).sum(1) / both
        variance = share**2 / _LEAST_DIRECTIONS + (1 - share) ** 2 / features
        terms = np.stack([np.ones(len(both)), seen, variance, self._class_gap(errors) / both], 1)
        return [
            (
                float(np.sqrt(max(0, seen - count) / unit)),
                float(np.sqrt((most_by_chance(count, count**2 / variance) - count) / unit)),
            )
            if count
            else None
            for count, seen, variance, unit in self.by_site(
                terms * (holders[self.labels, None] > 1)
            )
        ]

    def _class_gap(self, errors: Floats) -> float:
        """The usual squared distance from a class's mean to the nearest other's."""
        held = np.unique(self.labels)
        error = 1 / self.by_class(1 / errors)[held]
        means, error = self.by_class(self.values / errors)[held] * error, error + error.T
        lengths = np.square(means).sum(1)
        gaps = np.maximum(lengths[:, None] + lengths - 2 * means @ means.T - error, error / 4)
        np.fill_diagonal(gaps, np.inf)
        return float(np.median(gaps.min(1)))

    def odd_sites(
        self, columns: Floats, spread: float, least: float, *, above_only: bool
    ) -> Iterator[tuple[int, int, float]]:
        """Each site, column and gap over `least`, where `columns` maps features to columns.

        A column's oddest site is set aside first, so that it cannot make the others look odd.
        """
        values, gains = self.values @ columns, np.square(columns).sum(0)
        variances = (spread**2 / self.rows)[:, None] + np.outer(self.noise, gains)
        variances += self.count_noise[:, None] * values**2
        for _ in range(min(_MOST_ODD_SITES, len(self.files) - 1)):
            means, other_variances = self.others(values, variances)
            weights = 1 / (variances + other_variances) * (other_variances < 1e6)
            errors = 1 / self.by_site(weights).clip(min=1e-30)
            gaps = self.by_site(weights * (values - means)) * errors
            sizes = gaps if above_only else abs(gaps)
            is_odd = (sizes > least) & (sizes - np.sqrt(most_by_chance(errors)) > least / 3)
            oddest = np.where(is_odd, sizes / np.sqrt(errors), 0).round(4).argmax(0)
            for column in np.flatnonzero(is_odd.any(0)).tolist():
                variances[self.sites == oddest[column], column] = np.inf
                yield int(oddest[column]), column, float(gaps[oddest[column], column])

    def reversed_sites(self) -> tuple[list[int], list[int]]:
        """Of two classes: the sites where they differ the opposite way, and those that they oppose.

        The first are no more than the second.
        """
        sites = np.flatnonzero(np.bincount(self.sites) == 2)
        if len(sites) < 2:
            return [], []
        gaps = self.by_site(self.values * (2 * self.labels - 1)[:, None])[sites]
        errors = self.by_site(np.stack([1 / self.rows + self.count_noise, self.noise], 1))[sites]
        weights, signs = 1 / errors.sum(1, keepdims=True), np.ones((len(sites), 1))
        rest = weights.sum() - weights
        other_errors = ((weights**2 * errors).sum(0) - weights**2 * errors) / rest**2
        products, noise = None, self.values.shape[1] * errors[:, 1]
        for _ in sites:
            own = signs * gaps
            others = ((weights * own).sum(0) - weights * own) / rest
            agreement = (own * others).sum(1)
            if products is None and agreement.min() >= 0:
                return [], []
            products = self._second_moments() if products is None else products
            # Either side might be mere noise, so the agreement must stand out from each one's.
            variance = np.maximum(
                *(
                    error[:, 0] * ((along @ products) * along).sum(1)
                    + error[:, 1] * np.square(along).sum(1)
                    for error, along in ((errors, others), (other_errors, own))
                )
            )
            scores = agreement / np.sqrt(variance.clip(min=1e-30))
            lengths = (np.square(own).sum(1) - noise).clip(0) * np.square(others).sum(1)
            is_opposite = (scores < -DEVIATIONS) & (agreement < _OPPOSITE_COSINE * np.sqrt(lengths))
            if not is_opposite.any():
                break
            signs[np.where(is_opposite, scores, 0).argmin()] *= -1
        turned, kept = (sites[(signs[:, 0] == sign) & (scores > 2)].tolist() for sign in (-1, 1))
        return (turned, kept) if len(turned) <= len(kept) else (kept, turned)

    def _second_moments(self) -> Floats:
        """Of the largest site's rows, raised by their noise. They bound the rows' covariance."""
        file = self.files[int(self.by_site(self.rows).argmax())]
        totals, features = totals_of(file, file.tensors()), self.values.shape[1]
        products = unpack(totals.triangle, features, np.float32)
        products[np.diag_indices(features)] += 2 * totals.noise.get("gram", 0)
        return np.asarray(products / max(1, totals.counts.sum()))


def _totals(places: NDArray[np.int64], values: Floats, size: int) -> Floats:
    totals = np.zeros((size, *values.shape[1:]))
    np.add.at(totals, places, values)
    return totals
