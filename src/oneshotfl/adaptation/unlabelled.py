"""Adapting to unlabelled rows, where a source's look has moved their scores.

A class that was learned at a site like this source scores high on all of its rows, and the others
low. Standardising each score removes that, with every guessed class weighted equally, so that
classes need not be even. It would also invent the classes that the source lacks, by cutting up
others. So the guesses are used only if they form clusters, and fit the rows' nearest neighbours
clearly better than the model's own labels do.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oneshotfl.adaptation.fitting import Rows, folds_of
from oneshotfl.adaptation.site_model import SharedModel, fitted_among_held
from oneshotfl.common.arrays import Floats, unit_length
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.card import Card
from oneshotfl.formats.container import Tensors

# All of these were chosen on validation rows.
_STEPS = 8
_FEW_ROWS = 3
_LEAST_NEIGHBOURS, _ROWS_PER_NEIGHBOUR = 5, 8
_MOST_CUT = 0.6
_FEW_DIRECTIONS, _LEAST_VALLEY = 15, 3.5
_LEAST_APART, _LEAST_GAIN = 0.5, 0.02
_BAND = 1024
_LEAST_ROWS, _MOST_ROWS = 20, 5000


def self_trained(model: SharedModel, sources: Sequence[Dataset]) -> tuple[Card, Tensors]:
    """The model's card and tensors, adapted to the sources whose classes can be guessed safely."""
    used, unclear, table = [], [], model.card.task.table
    # A table's rows cluster by their categories, whatever their class.
    has_columns = table is not None and bool(table.structured)
    for data in sources:
        if len(data) < _LEAST_ROWS:
            raise OneShotError(
                data.name,
                f"has {counted(len(data), 'row')}, and adapting takes at least {_LEAST_ROWS}",
                "Give more rows from that source",
            )
        chosen = np.sort(np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS])
        features, logits, familiarity = model.seen(data.only(chosen, None))
        if has_columns or (labels := _guessed_classes(features, logits)) is None:
            unclear.append(data.name)
        else:
            used.append((features, logits, labels, familiarity))
    if unclear:
        warn(
            f"The model is not adapted to {listing(unclear)}. Without labels, that is safe only "
            "where pictures or texts form clear clusters that the model mistakes. Label some rows, "
            "and adapt to those."
        )
    if not used:
        return model.card, model.file.tensors()
    features, logits, labels, familiarity = map(np.concatenate, zip(*used, strict=True))
    rows = Rows(
        features, logits, labels, np.ones(len(labels)), folds_of(np.arange(len(labels)), labels)
    )
    return model.adapted(fitted_among_held(rows), "unlabelled", familiarity, rows.weights)


def _guessed_classes(rows: Floats, logits: Floats) -> Indices | None:
    """None unless the rows' clusters bear the guesses out."""
    classes = logits.shape[1]
    neighbours, plain = _neighbours(rows, classes), logits.argmax(1)
    labels = plain
    for _ in range(_STEPS):
        weights = 1 / (np.bincount(labels)[labels] + _FEW_ROWS)
        weights /= weights.sum()
        centred = logits - weights @ logits
        labels = (centred / np.sqrt(weights @ centred**2).clip(min=1e-12)).argmax(1)
    labels = np.where(_stands_apart(rows, labels, neighbours, classes)[labels], labels, plain)
    apart = _stands_apart(rows, labels, neighbours, classes)[labels].mean()
    before, after = ((own[neighbours] == own[:, None]).mean() for own in (plain, labels))
    return labels if apart >= _LEAST_APART and after > before + _LEAST_GAIN else None


def _neighbours(rows: Floats, classes: int) -> Indices:
    """N × k: the places of each row's nearest others, by the cosine about their mean."""
    unit = unit_length(rows - rows.mean(0)).astype(np.float32)
    count = max(_LEAST_NEIGHBOURS, min(len(rows) // (_ROWS_PER_NEIGHBOUR * classes), 50))
    parts = np.array_split(unit, 1 + len(unit) // _BAND)
    return np.vstack(
        [(-part @ unit.T).argpartition((0, count))[:, 1 : count + 1] for part in parts]
    )


def _stands_apart(
    rows: Floats, labels: Indices, neighbours: Indices, classes: int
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


def _directions(offsets: Floats) -> float:
    """How many carry the variance, (tr Σ)² / tr Σ², from the products of a sample of pairs."""
    sample = offsets[:: 1 + len(offsets) // _BAND]
    products = sample @ sample.T
    variance, pairs = float(products.diagonal().mean()), len(sample) * (len(sample) - 1)
    np.fill_diagonal(products, 0)
    return variance**2 * pairs / max(float(np.square(products).sum()), 1e-30)
