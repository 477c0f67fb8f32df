"""How far each site's rows lie from other sites' rows of the same classes, from the sums alone.

Two means of one population differ too, by their samples and by their files' noise. Both are taken
off every squared distance, and both widen the test of whether anything is left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.diagnostics import most_by_chance
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for
from oneshotfl.methods.ridge.pooling import Sites
from oneshotfl.methods.ridge.sums import class_sums_of, totals_of, unpack

_FALSE_ALARMS = 0.001
"""The chance that any site of one population seems to differ."""
_SPREAD_DOUBT = 1.3
"""Classes vary unequally, and a noisy file's rows were clipped."""
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class SiteGap:
    """From a site's rows to other sites' of the same classes. 1 is the distance between classes."""

    size: float
    least_seen: float
    """What sampling and noise could explain."""

    @property
    def is_clear(self) -> bool:
        return self.size > self.least_seen


@dataclass(frozen=True)
class _Spread:
    """Of rows about their class's mean."""

    variance: float
    mean_square: float
    """Of a row's length."""
    directions: float
    """At least this many carry the variance: (tr Σ)² / tr Σ²."""


@dataclass(frozen=True)
class _Means:
    """Of the classes that one site evidently holds."""

    places: NDArray[np.int64]
    rows: Floats
    """Repeated rows count as one."""
    values: NDArray[np.float32]
    noise: Floats
    """The squared length that noise on the sums adds to each."""
    count_error: Floats
    """The same for noise on the counts, which acts along one direction."""


def site_gaps(files: Sequence[StoredFile], classes: Sequence[str]) -> list[SiteGap | None]:
    """None for a site that shares no class, and where files do not show their own sums."""
    if len(files) < 2 or files[0].card.is_masked or not family_for(files[0]).sends_sums:
        return [None] * len(files)
    sites = _means_of(files, classes)
    holders = np.bincount(np.concatenate([site.places for site in sites]), minlength=len(classes))
    if holders.max() < 2 or (holders > 0).sum() < 2:
        return [None] * len(files)
    spread = _spread_of(max(files, key=lambda file: sum(file.site.rows)))
    features = sites[0].values.shape[1]

    # Each class's mean over all sites, weighted by precision, with its errors by kind.
    totals, weights = np.zeros((len(classes), features)), np.zeros(len(classes))
    errors = [_errors(site, spread) for site in sites]
    total_errors = np.zeros((3, len(classes)))
    for site, own in zip(sites, errors, strict=True):
        weight = 1 / own.sum(0)
        totals[site.places] += weight[:, None] * site.values
        weights[site.places] += weight
        total_errors[:, site.places] += weight**2 * own
    held = holders > 0
    class_gap = _class_gap(totals[held] / weights[held, None], 1 / weights[held])
    directions = np.array([spread.directions, features, 1])[:, None]

    def gap_of(site: _Means, own: Floats) -> SiteGap | None:
        if not (shared := holders[site.places] > 1).any():
            return None
        places, values, own = site.places[shared], site.values[shared], own[:, shared]
        weight = 1 / own.sum(0)
        rest = (weights[places] - weight).clip(min=1e-12)
        others = (totals[places] - weight[:, None] * values) / rest[:, None]
        both = own + (total_errors[:, places] - weight**2 * own).clip(min=0) / rest**2
        precision = 1 / both.sum(0)
        # In units of its error, each squared distance is about one; their mean is a scaled χ².
        seen = float(np.mean(precision * np.square(values - others).sum(1)))
        shares = precision * both
        variance = (shares**2 / directions).sum() + 2 * (shares[0] @ shares[1]) / features
        freedom = len(places) ** 2 / variance
        doubt = 1 + (_SPREAD_DOUBT - 1) * float(shares[0].mean())
        bound = most_by_chance(doubt, freedom, _FALSE_ALARMS / len(files))
        unit = float(precision.mean()) * class_gap
        return SiteGap(math.sqrt(max(0, seen - 1) / unit), math.sqrt(max(0, bound - 1) / unit))

    return [gap_of(site, own) for site, own in zip(sites, errors, strict=True)]


def _means_of(files: Sequence[StoredFile], classes: Sequence[str]) -> list[_Means]:
    sites = []
    for file, part in zip(files, Sites(files, classes).parts, strict=True):
        # A mapping may have joined two of a site's classes.
        sums, rows, variances = (
            part.by_class((values.T * part.is_evident).T, len(classes))
            for values in (class_sums_of(file), part.counts, part.sum_variances)
        )
        places = np.flatnonzero(rows)
        rows = rows[places]
        values = (sums[places] / rows[:, None]).astype(np.float32)
        noise = values.shape[1] * variances[places] / rows**2
        count_error = (part.noise.get("counts", 0) / rows) ** 2
        sites.append(_Means(places, rows / part.copies, values, noise, count_error))
    return sites


def _errors(site: _Means, spread: _Spread) -> Floats:
    """3 × classes: the squared errors of its means from sampling, the sums' and counts' noise."""
    squares = (np.square(site.values).sum(1) - site.noise).clip(0, 1)
    variances = np.maximum(spread.variance, spread.mean_square - squares)
    return np.stack([variances / site.rows, site.noise, site.count_error * squares])


def _class_gap(means: Floats, errors: Floats) -> float:
    """The usual squared distance from a class's mean to the nearest other's."""
    lengths = np.square(means).sum(1)
    squares = lengths[:, None] + lengths - 2 * means @ means.T
    error = errors[:, None] + errors
    gaps = np.maximum(squares - error, error / 4)
    np.fill_diagonal(gaps, np.inf)
    return float(np.median(gaps.min(1)))


def _spread_of(file: StoredFile) -> _Spread:
    totals = totals_of(file, file.tensors())
    features, deviation = totals.class_sums.shape[1], totals.noise.get("gram", 0)
    sums, counts = totals.class_sums.astype(np.float32), totals.counts.clip(min=1)
    within = unpack(totals.triangle, features, np.float32)
    doubt, rows = 2 * deviation * math.sqrt(features), float(counts.sum())
    mean_square = min(1, (float(within.trace()) + doubt) / rows)
    within -= (sums.T / counts.astype(np.float32)) @ sums
    # Subtracting a noisy sum's square took its noise off the trace too.
    bias = features * totals.noise.get("class_sums", 0) ** 2 / counts
    trace = float(within.trace()) + doubt + float(bias.sum())
    variance = min(1, max(trace / max(1, rows - len(counts)), _LEAST_SPREAD))
    noise = deviation**2 * features * (features + 1) / 2
    squares = (
        float(np.einsum("ij,ij->i", within, within).sum(dtype=float))
        - noise
        + 3 * deviation**2 * features
    )
    directions = (variance * rows) ** 2 / squares if squares > 0 else 1
    return _Spread(variance, mean_square, min(max(directions, 1), features, rows))
