"""Near-copies: rows that lie together, with a gap to all other rows that chance would not leave.

No distance is fixed in advance, so this suits any kind of vector. Each row is judged by its own
neighbours, and work grows with the rows, never with their pairs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy
from numpy.typing import NDArray

from oneshotfl.common.names import positions
from oneshotfl.data.dataset import Dataset, Indices, Labels, digests_of
from oneshotfl.data.modalities import Modality

Vectors = NDArray[np.float32]

MOST_ROWS = 2**17
"""Only so many are sketched, from the first on."""
MOST_COPIES = 100
_BEYOND = 16
"""So many neighbours beyond a gap show what spacing is usual there."""
_P_VALUE, _LOOSER_P_VALUE, _LEAST_DIMENSION = 1e-5, 1e-3, 4
"""Of a gap among independent rows. The looser is for four rows or more, whose gaps must all agree.
In few dimensions they agree too readily, since one empty stretch is a gap for all beside it."""
_ROWS_PER_CELL, _CELLS_PER_ROW, _BATCH_ROWS = 384, 3, 512
_CLOSED_SHARE = 0.75
_PROBES, _SURE_GAP = 256, 3


@dataclass(frozen=True)
class Sketches:
    make_views: Callable[[], Vectors]
    classes: tuple[str, ...]
    labels: Indices
    gaps: tuple[float, ...]
    """As `Modality.copy_gaps`."""

    @cached_property
    def views(self) -> Vectors:
        """V × N × D: copies are close in at least one view."""
        return self.make_views()

    @classmethod
    def joined(cls, parts: Sequence["Sketches"], labels: Labels) -> "Sketches":
        def views() -> Vectors:
            return np.concatenate([part.views for part in parts], 1)[:, :MOST_ROWS]

        return cls(views, labels.classes, labels.indices[:MOST_ROWS], parts[0].gaps)

    def at(self, rows: Indices) -> "Sketches":
        rows = rows[rows < len(self.labels)]
        return replace(self, make_views=lambda: self.views[:, rows], labels=self.labels[rows])


def digests_and_sketches(data: Dataset, modality: Modality) -> tuple[list[bytes], Sketches]:
    """From one pass over the rows. A table needs that only once its sketches are asked for."""
    digests = modality.row_keys(data) or []

    def read_views(with_digests: bool) -> Vectors:
        views = []
        for rows, batch in data.batches("Checking rows"):
            digests.extend(digests_of(batch) if with_digests else ())
            if rows.start < MOST_ROWS:
                views.append(modality.sketches(batch[: MOST_ROWS - rows.start]))
        return np.concatenate(views, 1)

    views = partial(read_views, False) if digests else partial(np.asarray, read_views(True))
    classes, labels = data.labels.classes, data.labels.indices[:MOST_ROWS]
    return digests, Sketches(views, classes, labels, modality.copy_gaps)


def copy_sets(view: Vectors, gap: float) -> list[Indices]:
    """For each row, a number that it shares with its near-copies: by first gaps, and by last.

    Two rows are joined only if each lies within the other's gap, so no chain runs through a class.
    """
    links: tuple[list[Indices], list[Indices]] = [], []
    for own, others in _cells(view):
        distances, nearest = _nearest(view[own], view[others], 1 + MOST_COPIES + _BEYOND)
        is_gap = _gaps(distances[:, 1:], gap)  # the nearest is the row itself
        is_within_last = is_gap[:, ::-1].cumsum(1)[:, ::-1] > 0
        is_within_first = is_within_last & (is_gap.cumsum(1) == is_gap)
        for found, is_within in zip(links, (is_within_first, is_within_last), strict=True):
            # Rounding may put a very near copy before the row itself.
            rows, ranks = np.nonzero(np.hstack([is_within[:, :1], is_within]))
            found.append(np.stack([own[rows], others[nearest[rows, ranks]]]))
    return [_closed_sets(_graph(np.hstack(found), len(view))) for found in links]


def _closed_sets(within_gap: "scipy.sparse.coo_array") -> Indices:
    """Where a whole class has a faint gap, only some of its rows see it. They are no set."""
    sets = scipy.sparse.csgraph.connected_components(within_gap.multiply(within_gap.T))[1]
    rows, others = within_gap.coords
    inside, every = (
        np.bincount(sets[rows], weights, len(sets))
        for weights in (sets[rows] == sets[others], None)
    )
    is_closed = (inside >= _CLOSED_SHARE * every)[sets]
    return np.unique(np.where(is_closed, sets, -1 - np.arange(len(sets))), return_inverse=True)[1]


def linked(pairs: Indices, rows: int) -> Indices:
    """For each row, a number that it shares with all that these 2 × N pairs connect it to."""
    if not pairs.size:  # as for most tables, which then need not wait for SciPy's import
        return np.arange(rows)
    return np.asarray(scipy.sparse.csgraph.connected_components(_graph(pairs, rows))[1], np.int64)


def copied_share(new: Sketches, old: Sketches) -> float:
    """The share of `new` rows that have a near-copy among the `old` of their class."""
    probes = np.random.default_rng(0).permutation(len(new.labels))[:_PROBES]
    places = np.array(positions(new.classes, old.classes))[new.labels[probes]]
    has_copy = np.zeros(len(probes), bool)
    for label in np.intersect1d(places, old.labels):
        asked, rows = places == label, np.flatnonzero(old.labels == label)
        most = min(MOST_COPIES, len(rows) // 3)  # a larger cluster is a kind within its class
        for own, view in zip(new.views, old.views, strict=True):
            distances, _ = _nearest(own[probes[asked]], view[rows], most + 1)
            has_copy[asked] |= (distances[:, 1:] > _SURE_GAP * distances[:, :-1]).any(1)
    return float(has_copy.mean()) if len(probes) else 0


def _gaps(distances: Vectors, gap: float) -> NDArray[np.bool_]:
    """For each row and k, whether its k nearest neighbours lie apart from the rest.

    Among independent rows of local dimension d, the spacings k·ln(rₖ₊₁ / rₖ) are exponential with
    mean 1 / d. So one exceeds t times the sum of m others with chance (1 + t)⁻ᵐ, whatever d is.
    """
    steps = np.diff(np.log(distances))
    ranks = np.arange(1, steps.shape[1] + 1, dtype=np.float32)
    totals = (ranks * steps).cumsum(1)
    own = np.arange(min(MOST_COPIES, steps.shape[1]))
    ends = np.minimum(own + _BEYOND, steps.shape[1] - 1)
    beyond = totals[:, ends] - totals[:, own] + 1e-6
    is_looser = (own >= 2) & (_LEAST_DIMENSION * beyond < ends - own)
    p_values = (1 + (ranks * steps)[:, own] / beyond) ** (own - ends).astype(np.float32)
    is_rare = p_values < np.where(is_looser, _LOOSER_P_VALUE, _P_VALUE)
    # Two rows are more often close by nature than many are, so they need the square of the gap.
    return np.asarray(is_rare & (steps[:, own] > np.log(gap) * (1 + 1 / ranks[own])))


def _nearest(rows: Vectors, others: Vectors, count: int) -> tuple[Vectors, Indices]:
    """The distances to each row's nearest `others`, in order, and their places."""
    centre = others.mean(0)
    rows, others = rows - centre, others - centre
    squares = rows @ (-2 * others.T)
    squares += np.square(others).sum(1)
    count = min(count, len(others))
    nearest = squares.argpartition(count - 1)[:, :count]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(), 1)
    own = np.square(rows).sum(1, keepdims=True)
    # Between equal rows the distance is rounding, whose ratios mean nothing.
    squares = np.maximum(np.take_along_axis(squares, nearest, 1) + own, 1e-5 * own + 1e-12)
    return np.sqrt(squares), nearest


def _cells(view: Vectors) -> Iterator[tuple[Indices, Indices]]:
    """Every row once, with the rows among which to seek its neighbours.

    The cells are those of a rough k-means. A row is sought in several, so a border seldom hides it.
    """
    centres = view[::_ROWS_PER_CELL]
    parts = np.array_split(view, len(centres) // 8 + 1)
    for _ in range(3):
        near = np.vstack([_nearest(part, centres, _CELLS_PER_ROW)[1] for part in parts])
        cells = np.unique(near[:, 0])
        centres = np.stack([view[near[:, 0] == cell].mean(0) for cell in cells])
    for cell in cells:
        own, others = np.flatnonzero(near[:, 0] == cell), np.flatnonzero((near == cell).any(1))
        for start in range(0, len(own), _BATCH_ROWS):
            yield own[start : start + _BATCH_ROWS], others


def _graph(pairs: Indices, rows: int) -> "scipy.sparse.coo_array":
    return scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(rows, rows))
