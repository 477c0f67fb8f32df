"""One pass over a site's rows, which a checkpoint can resume: into sums, or into features."""

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.data.store import RowStore
from oneshotfl.encoders.batches import Encoding
from oneshotfl.storage.checkpoints import Stage, State

ROWS_PER_UPDATE = 1024
_BAND = 288


def summed(
    data: Dataset, encoding: Encoding, stage: Stage, *, clip: bool = False, by_class: bool = False
) -> tuple[Floats, Floats]:
    """The upper triangle of Σ φφᵀ, for all rows or `by_class`; and the class sums."""
    features, classes = encoding.encoder.features, len(data.labels.classes)
    gram = np.zeros((classes if by_class else 1, features, features))
    class_sums, weights, done = np.zeros((classes, features)), _weights(data), 0

    def state() -> State:
        return {"gram": gram, "class_sums": class_sums, "done": np.array(done)}

    if saved := stage.resumed():
        gram, class_sums, done = saved["gram"], saved["class_sums"], int(saved["done"])
    for rows, (encoded,) in encoding.batches(data, ROWS_PER_UPDATE, done):
        encoded, labels = clipped(encoded) if clip else encoded, data.labels.indices[rows]
        weighted = _weighted(encoded, weights[rows])
        for place in np.unique(labels) if by_class else [0]:
            add_products(gram[place], weighted[labels == place] if by_class else weighted)
        _add_by_class(class_sums, encoded, labels, weights[rows])
        done = rows.stop
        stage.save_if_due(state)
    return gram, class_sums


def collected(data: Dataset, encoding: Encoding, stage: Stage) -> Prepared:
    """Every row's features."""
    features, done = RowStore((len(data), encoding.encoder.features)).array(), 0

    def state() -> State:
        return {"features": features[:done]}

    if saved := stage.resumed():
        done = len(saved["features"])
        features[:done] = saved["features"]
    for rows, (encoded,) in encoding.batches(data, ROWS_PER_UPDATE, done):
        features[rows], done = encoded, rows.stop
        stage.save_if_due(state)
    return features


def offset_sums(
    features: Prepared, data: Dataset, centres: Floats, radius: float, *, products: bool = False
) -> tuple[Floats, Floats]:
    """Of the rows' offsets from their `centres`, clipped: the class sums, and perhaps Σ φφᵀ."""
    sums, gram = np.zeros(centres.shape), np.zeros((features.shape[1] * products,) * 2)
    weights, single_centres = _weights(data), centres.astype(np.float32)
    for start in range(0, len(data), ROWS_PER_UPDATE):
        rows = slice(start, start + ROWS_PER_UPDATE)
        labels = data.labels.indices[rows]
        offsets = clipped(features[rows] - single_centres[labels], radius)
        _add_by_class(sums, offsets, labels, weights[rows])
        if products:
            add_products(gram, _weighted(offsets, weights[rows]))
    return sums, gram


def _weights(data: Dataset) -> Floats:
    """A group's weights add up to one, so it moves any sum by no more than a lone row can."""
    return np.ones(len(data)) if data.labels.groups is None else data.labels.groups.weights()


def _weighted(rows: Prepared, weights: Floats) -> Prepared:
    """So that their products carry the weights."""
    return np.asarray(rows * np.sqrt(weights).astype(rows.dtype)[:, None])


def add_products(gram: NDArray[np.floating], rows: Prepared) -> None:
    """In bands from the diagonal rightwards: the matrix is symmetric, so this halves the work."""
    for start in range(0, len(gram), _BAND):
        band = slice(start, start + _BAND)
        gram[band, start:] += rows[:, band].T @ rows[:, start:]


def _add_by_class(class_sums: Floats, rows: Prepared, labels: Indices, weights: Floats) -> None:
    for place in np.unique(labels):
        is_own = labels == place
        class_sums[place] += np.einsum("i,ij->j", weights[is_own], rows[is_own])


def clipped(rows: Prepared, radius: float = 1) -> Prepared:
    """A guarantee must not rest on an encoder keeping its word, nor on how a length is rounded."""
    if not np.isfinite(rows).all():
        rows = np.nan_to_num(rows, nan=0, posinf=0, neginf=0)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    limit = radius * (1 - 1e-6)
    return np.asarray(rows * (limit / lengths.clip(min=limit)).astype(rows.dtype)[:, None])
