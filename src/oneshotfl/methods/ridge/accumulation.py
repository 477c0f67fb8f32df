"""One pass over a site's rows, which a checkpoint can resume: into sums, or into features."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.data.store import MOST_BYTES_IN_MEMORY, RowStore
from oneshotfl.models.encoders.batches import Encoding
from oneshotfl.models.training.checkpoints import Stage, State

ROWS_PER_UPDATE = 1024
_BAND = 288
_ROWS_IN_CACHE = 32


def summed(
    data: Dataset, encoding: Encoding, stage: Stage, *, clip: bool = False, by_class: bool = False
) -> tuple[Tensor, Tensor]:
    """The upper triangle of Σ φφᵀ, for all rows or `by_class`; and the class sums."""
    features, device = encoding.encoder.features, encoding.device
    # NumPy's zeros come in large pages, and only when touched: several times as fast.
    gram = torch.from_numpy(
        np.zeros((len(data.labels.classes) if by_class else 1, features, features))
    ).to(device)
    class_sums = torch.zeros(len(data.labels.classes), features, dtype=torch.float64)
    labels = torch.from_numpy(data.labels.indices)
    roots, done = weight_roots(data), 0

    def state() -> State:
        return {"gram": gram, "class_sums": class_sums, "done": torch.tensor(done)}

    if saved := stage.resumed():
        gram, class_sums, done = saved["gram"].to(device), saved["class_sums"], int(saved["done"])
    for rows, (encoded,) in encoding.batches(data, ROWS_PER_UPDATE, done):
        encoded = clipped(encoded) if clip else encoded
        weighted = encoded * roots[rows].to(encoded)
        for place in labels[rows].unique().tolist() if by_class else [0]:
            add_products(gram[place], weighted[labels[rows] == place] if by_class else weighted)
        _add_by_class(class_sums, encoded.cpu(), labels[rows], roots[rows].square())
        done = rows.stop
        stage.save_if_due(state)
    return gram.cpu(), class_sums


def collected(data: Dataset, encoding: Encoding, stage: Stage) -> Tensor:
    """Every row's features, in float16, whose rounding is far below any noise that follows."""
    shape, done = (len(data), encoding.encoder.features), 0
    if 2 * math.prod(shape) > MOST_BYTES_IN_MEMORY:
        features = torch.from_numpy(RowStore(shape).array())
    else:
        features = torch.empty(shape, dtype=torch.float16)

    def state() -> State:
        return {"features": features[:done]}

    if saved := stage.resumed():
        done = len(saved["features"])
        features[:done] = saved["features"]
    for rows, (encoded,) in encoding.batches(data, ROWS_PER_UPDATE, done):
        features[rows], done = encoded.half(), rows.stop
        stage.save_if_due(state)
    return features


def offset_sums(
    features: Tensor,
    data: Dataset,
    centres: NDArray[np.float64],
    radius: float,
    products_on: torch.device | None = None,
) -> tuple[NDArray[np.float64], Tensor]:
    """Of the rows' offsets from their `centres`, clipped: the class sums, and perhaps Σ φφᵀ."""
    sums, labels = (
        torch.zeros(centres.shape, dtype=torch.float64),
        torch.from_numpy(data.labels.indices),
    )
    width = features.shape[1] if products_on else 0
    gram = torch.zeros(width, width, dtype=torch.float64, device=products_on)
    parts = (part.split(ROWS_PER_UPDATE) for part in (features, labels, weight_roots(data)))
    for rows, places, roots in zip(*parts, strict=True):
        offsets = clipped(rows.float() - torch.from_numpy(centres).float()[places], radius)
        _add_by_class(sums, offsets, places, roots.square())
        if products_on:
            add_products(gram, (offsets * roots.float()).to(products_on))
    return sums.numpy(), gram.cpu()


def weight_roots(data: Dataset) -> Tensor:
    """N × 1: the square roots of the rows' weights.

    A group's weights add up to one, so it moves any sum by no more than a lone row can.
    """
    if (groups := data.labels.groups) is None:
        return torch.ones(1, 1, dtype=torch.float64).expand(len(data), 1)
    return torch.from_numpy(groups.weights()).sqrt()[:, None]


def add_products(gram: Tensor, rows: Tensor) -> None:
    """In bands from the diagonal rightwards: the matrix is symmetric, so this halves the work."""
    for start in range(0, len(gram), _BAND):
        band = slice(start, start + _BAND)
        gram[band, start:] += rows[:, band].T @ rows[:, start:]


def _add_by_class(class_sums: Tensor, rows: Tensor, labels: Tensor, weights: Tensor) -> None:
    """A few rows at a time, so that their float64 copy stays in the cache."""
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        few = slice(start, start + _ROWS_IN_CACHE)
        class_sums.index_add_(0, labels[few], rows[few].double() * weights[few])


def clipped(rows: Tensor, radius: float = 1) -> Tensor:
    """A guarantee must not rest on an encoder keeping its word, nor on how a length is rounded."""
    rows = rows.nan_to_num(0, 0, 0)
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64)
    return rows * (radius * (1 - 1e-6) / lengths).clamp(max=1).to(rows.dtype)
