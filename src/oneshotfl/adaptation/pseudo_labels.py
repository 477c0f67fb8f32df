"""Guessing the classes of one source's unlabelled rows, where its look has moved their scores.

A class that was learned at a site like this source scores high on all of its rows, and the others
low. Standardising each score removes that, with every guessed class weighted equally, so that
classes need not be even. It would also invent the classes that the source lacks, by cutting up
others. So a guessed class counts only if it stands apart from the rest.
"""

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, Prepared, unit_length
from oneshotfl.data.dataset import Indices

# All of these were chosen on validation rows.
_STEPS = 8
_FEW_ROWS = 3
_LEAST_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 5, 8
_MOST_CUT = 0.6
_FEW_DIRECTIONS, _LEAST_VALLEY = 15, 3.5
_LEAST_APART = 0.5
_BAND = 1024


def neighbours_of(rows: Prepared, classes: int) -> Indices:
    """N × k: the places of each row's nearest others, by the cosine about their mean."""
    unit = unit_length(rows - rows.mean(0))
    count = max(_LEAST_NEIGHBOURS, min(len(rows) // (_ROWS_PER_NEIGHBOUR * classes), 50))
    parts = np.array_split(unit, 1 + len(unit) // _BAND)
    return np.vstack(
        [(-part @ unit.T).argpartition((0, count))[:, 1 : count + 1] for part in parts]
    )


def pseudo_labels(rows: Prepared, logits: Floats, neighbours: Indices) -> Indices | None:
    """None if the rows do not fall into clusters, for then the guesses would teach nothing."""
    classes = logits.shape[1]
    labels = plain = logits.argmax(1)
    for _ in range(_STEPS):
        weights = 1 / (np.bincount(labels)[labels] + _FEW_ROWS)
        weights /= weights.sum()
        centred = logits - weights @ logits
        labels = (centred / np.sqrt(weights @ centred**2).clip(min=1e-12)).argmax(1)
    kept = np.where(_stands_apart(rows, labels, neighbours, classes)[labels], labels, plain)
    is_apart = _stands_apart(rows, kept, neighbours, classes)[kept]
    return kept if is_apart.mean() >= _LEAST_APART else None


def _stands_apart(
    rows: Prepared, labels: Indices, neighbours: Indices, classes: int
) -> NDArray[np.bool_]:
    """For each class: whether no other class is just the other half of its cluster."""
    counts = np.bincount(labels, minlength=classes)
    is_pair = (counts > 1)[:, None] & (counts > 1) & ~np.eye(classes, dtype=bool)
    # The normalised cut of the graph of neighbours (Shi and Malik, 2000), which is 1 by chance.
    pairs = classes * labels[:, None] + labels[neighbours]
    edges = np.bincount(pairs.ravel(), minlength=classes**2).reshape(classes, classes)
    leaving = edges / (edges + edges.diagonal()[:, None]).clip(min=1)
    is_joined = leaving + leaving.T > _MOST_CUT
    averaging = ((labels == np.arange(classes)[:, None]) / counts.clip(min=1)[:, None]).astype("f")
    means = averaging @ rows
    offsets = rows - means[labels]
    # In few directions any boundary cuts few edges, so there must also be a valley. Along the line
    # between their means, the halves of one Gaussian lie 2.65 deviations apart.
    if _directions(offsets) < _FEW_DIRECTIONS:
        along = offsets @ means.T
        variances = averaging @ (along - np.take_along_axis(along, labels[:, None], 1)) ** 2
        lengths = np.square(means).sum(1)
        squares = lengths[:, None] + lengths - 2 * means @ means.T
        is_joined |= squares < _LEAST_VALLEY * np.sqrt((variances + variances.T) / 2)
    return np.asarray(is_pair.any(1) & ~(is_pair & is_joined).any(1))


def _directions(offsets: Prepared) -> float:
    """How many carry the variance, (tr Σ)² / tr Σ², from the products of a sample of pairs."""
    sample = offsets[:: 1 + len(offsets) // _BAND]
    products = sample @ sample.T
    variance, pairs = float(products.diagonal().mean()), len(sample) * (len(sample) - 1)
    np.fill_diagonal(products, 0)
    return variance**2 * pairs / max(float(np.square(products).sum()), 1e-30)
