"""How a site's own rows score: enough for the receiver to set any threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator
from numpy.typing import NDArray

from oneshotfl.data.dataset import Labels
from oneshotfl.privacy.accountant import Accountant, Released

LEVELS = np.linspace(0, 1, 101)
TABLE_SIZE = len(LEVELS) + 2
MOST_SCORED_ROWS = 10_000
ANY_SIZE = tuple(0.01 * np.sinh(np.linspace(-9, 9, 97)))
"""Edges of bins for any score. They are fixed, since a score's range would tell of the rows."""
_WANTED_HELD_OUT = 20
_HELD_OUT_SHARES = 0.1, 0.2
_LEAST_FOR_NARROW_BINS = 100
_ROUNDING = 2e-7
_FAINT_BIN, _CLEAR_BIN = 0.5, 4
"""In deviations of the noise."""


@dataclass(frozen=True)
class ScoreTable:
    quantiles: NDArray[Any]
    mean: float
    deviation: float

    @classmethod
    def of(cls, scores: NDArray[Any]) -> "ScoreTable":
        values = scores.astype(np.float64)
        return cls(np.quantile(values, LEVELS), float(values.mean()), float(values.std()))

    @classmethod
    def of_histogram(
        cls, counts: NDArray[Any], edges: Sequence[float], deviation: float
    ) -> "ScoreTable":
        """Empty bins hold only noise, so just the stretch that stands above it is read."""
        gains = np.concatenate([[0], np.cumsum(counts - _FAINT_BIN * deviation)])
        end = 1 + int((gains[1:] - np.minimum.accumulate(gains)[:-1]).argmax())
        start = int(gains[:end].argmin())
        is_read = counts > _CLEAR_BIN * deviation
        is_read[start:end] = True
        totals = scipy.optimize.isotonic_regression(np.cumsum(counts * is_read)).x.clip(min=0)
        weights = np.diff(totals, prepend=0) * is_read + 1e-9 * is_read
        bins = np.flatnonzero(weights).tolist()
        bounds = [np.linspace(edges[place], edges[place + 1], len(LEVELS)) for place in bins]
        if bins[0] == 0:  # the lowest bin holds all smaller scores too, so its rows go to its foot
            bounds[0][:] = edges[0]
        quantiles = mixed_quantiles(bounds, weights[bins].tolist())
        inner = quantiles[1:-1]  # the ends stand wherever the last bin of noise was read
        return cls(quantiles, float(inner.mean()), float(inner.std()))

    @classmethod
    def unpacked(cls, stored: NDArray[Any]) -> "ScoreTable":
        return cls(stored[:-2], float(stored[-2]), float(stored[-1]))

    def packed(self) -> NDArray[np.float32]:
        return np.array([*self.quantiles, self.mean, self.deviation], np.float32)

    def floors(self) -> NDArray[np.float64]:
        """The quantiles, less what float32 may have rounded up: a saturated score must pass."""
        quantiles = self.quantiles.astype(np.float64)
        return quantiles - _ROUNDING * np.abs(quantiles)


def release_scores(
    accountant: Accountant,
    name: str,
    samples: Sequence[tuple[NDArray[Any], NDArray[Any]]],
    edges: Sequence[float],
    share: float,
    sensitivity: float = 1,
    rows: float = math.inf,
) -> None:
    """A noisy histogram, or the exact table, of each sample of scores with their weights.

    `rows` is about how many a sample has, as far as the released counts tell. A few rows would
    sink into the noise of narrow bins, the lowest scores first, so they get wide ones.
    """
    if accountant.level is None:
        accountant.release_exact(name, [ScoreTable.of(scores).packed() for scores, _ in samples])
        return
    edges = _widened(edges) if rows < _LEAST_FOR_NARROW_BINS else edges
    histograms = [
        np.histogram(np.nan_to_num(scores).clip(edges[0], edges[-1]), edges, weights=weights)[0]
        for scores, weights in samples
    ]
    accountant.release(name, histograms, share, sensitivity)


def tables_of(released: Released, name: str, edges: Sequence[float]) -> list[ScoreTable]:
    """One for each sample that `release_scores` was given."""
    if released.is_exact:
        return [ScoreTable.unpacked(table) for table in released.values[name]]
    deviation = released.deviations[name]
    edges = edges if released.values[name].shape[1] == len(edges) - 1 else _widened(edges)
    return [ScoreTable.of_histogram(own, edges, deviation) for own in released.values[name]]


def _widened(edges: Sequence[float]) -> list[float]:
    return sorted({edges[0], *edges[::-4]})


def mixed_quantiles(parts: Sequence[NDArray[Any]], rows: Sequence[float]) -> NDArray[np.float64]:
    """The quantiles of several groups of rows taken together, from each group's own."""
    fine = (np.arange(1000) + 0.5) / 1000
    values = np.concatenate([np.interp(fine, LEVELS, part) for part in parts])
    weights = np.repeat(np.asarray(rows, np.float64).clip(min=1e-12), len(fine))
    mixed: NDArray[np.float64] = np.quantile(values, LEVELS, method="inverted_cdf", weights=weights)
    return mixed


def held_out_share(bar_rows: str, released: Released) -> float:
    """A tenth of the people, or up to a fifth at a small site. Zero where that would be nobody.

    A small site's network learns its training rows by heart, so that their scores would set a
    threshold which most new rows fail.
    """
    share = float(np.clip(_WANTED_HELD_OUT / released.people, *_HELD_OUT_SHARES))
    return share if bar_rows == "held-out" and (share * released.counts >= 1).any() else 0


def scored_rows(bar_rows: str, released: Released) -> float:
    return released.people * (held_out_share(bar_rows, released) or 1)


def held_out_rows(
    labels: Labels, bar_rows: str, released: Released, rng: Generator
) -> NDArray[np.bool_]:
    """That share of each class, in whole groups."""
    held_out = np.zeros(len(labels.indices), bool)
    if bar_rows == "held-out" and len(held_out):
        units, share = labels.of_groups().indices, held_out_share(bar_rows, released)
        by_class = [rng.permutation(np.flatnonzero(units == label)) for label in np.unique(units)]
        chosen = np.concatenate([own[: int(share * len(own))] for own in by_class])
        held_out[labels.rows_of_groups(chosen)] = True
    return held_out
