"""The sums that a `ridge` site sends: Σ φφᵀ, and Σ φ for each class."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.encoders.batches import Encoding
from oneshotfl.files.container import StoredFile, Tensors
from oneshotfl.limits import MOST_FEATURES
from oneshotfl.names import positions
from oneshotfl.privacy.budget import Budget
from oneshotfl.privacy.masks import unmasked_total
from oneshotfl.progress import working
from oneshotfl.training.checkpoints import Stage, State
from oneshotfl.validation import Record

_ROWS_PER_UPDATE = 1024
_BAND = 576
_GRAM_SHARE, _CLASS_SUMS_SHARE = 0.5, 0.4
"""Of a privacy budget. The counts have had the rest."""


class Sums(Record):
    fingerprint: str
    features: Annotated[int, Field(strict=True, ge=1, le=MOST_FEATURES)] | None = None
    """Needed only for a pretrained encoder, which the receiver need not have."""


def accumulate(
    data: Dataset, encoding: Encoding, *, is_private: bool = False
) -> tuple[Tensor, Tensor]:
    """The upper triangle of Σ φφᵀ, and the class sums, in float64. One batch is held at a time."""
    features, device = encoding.encoder.features, encoding.device
    gram = torch.zeros(features, features, dtype=torch.float64, device=device)
    class_sums = torch.zeros(len(data.labels.classes), features, dtype=torch.float64)
    labels = torch.from_numpy(data.labels.indices)
    stage, done = Stage(), 0

    def state() -> State:
        return {"gram": gram, "class_sums": class_sums, "done": torch.tensor(done)}

    if saved := stage.resumed():
        gram, class_sums, done = saved["gram"].to(device), saved["class_sums"], int(saved["done"])
    for rows, (encoded,) in encoding.batches(data, _ROWS_PER_UPDATE, done):
        encoded = bounded(encoded) if is_private else encoded
        # Bands from the diagonal rightwards: the matrix is symmetric, so this halves the work.
        for start in range(0, features, _BAND):
            band = slice(start, start + _BAND)
            gram[band, start:] += encoded[:, band].T @ encoded[:, start:]
        class_sums.index_add_(0, labels[rows], encoded.cpu().double())
        done = rows.stop
        stage.save_if_due(state)
    return gram.cpu(), class_sums


def with_noise(sums: Tensors, budget: Budget) -> Tensors:
    """A row of at most unit length moves the class sums, and Σ φφᵀ, by a length of at most one.

    Each entry above the diagonal stands for two of the matrix, and so needs half the variance.
    """
    scale = np.full(len(sums["gram"]), 0.5**0.5)
    scale[diagonal_places(sums["class_sums"].shape[1])] = 1
    return {
        "gram": budget.released("gram", sums["gram"], _GRAM_SHARE, scale),
        "class_sums": budget.released("class_sums", sums["class_sums"], _CLASS_SUMS_SHARE),
    }


def bounded(features: Tensor) -> Tensor:
    """The guarantee must not rest on an encoder keeping its word, nor on float32's rounding."""
    features = features.double().nan_to_num(0, 0, 0)
    return features.div(features.norm(dim=1, keepdim=True).clamp(min=1))


@dataclass(frozen=True)
class Totals:
    triangle: NDArray[np.float64]
    class_sums: NDArray[np.float64]
    counts: NDArray[np.float64]
    noise: dict[str, float]
    """The deviation of the noise on `gram`, `class_sums` and `counts`, where they have any."""


def totals_of(file: StoredFile, tensors: Tensors) -> Totals:
    noise = file.card.guarantee.noise if file.card.guarantee else {}
    return Totals(tensors["gram"], tensors["class_sums"], np.array(file.site.rows, float), noise)


def add_files(
    files: Sequence[StoredFile], classes: Sequence[str], cap: int | None = None
) -> Totals:
    """One file at a time. A site of more than `cap` rows is scaled down to count as that many."""
    features = files[0].details(Sums).features or files[0].shapes["class_sums"][1]
    triangle, counts = np.zeros(triangle_size(features)), np.zeros(len(classes))
    class_sums = np.zeros((len(classes), features))
    variances: dict[str, float] = defaultdict(float)
    with working("Adding sums", len(files)) as advance:
        for own_classes, own in _parts(files):
            weight = 1 if cap is None else min(1, cap / own.counts.sum())
            triangle += own.triangle if weight == 1 else weight * own.triangle
            # A mapping may have given two classes one name; -1 is a listed class that no site has.
            places = np.array(positions(own_classes, classes))
            np.add.at(class_sums, places[places >= 0], weight * own.class_sums[places >= 0])
            np.add.at(counts, places[places >= 0], weight * own.counts[places >= 0])
            for name, deviation in own.noise.items():
                variances[name] += (weight * deviation) ** 2
            advance(1)
    return Totals(triangle, class_sums, counts, {n: v**0.5 for n, v in variances.items()})


def _parts(files: Sequence[StoredFile]) -> Iterator[tuple[Sequence[str], Totals]]:
    if files[0].card.is_masked:
        yield files[0].card.classes, masked_totals(files)
        return
    for file in files:
        yield file.card.classes, totals_of(file, file.tensors())


def masked_totals(files: Sequence[StoredFile]) -> Totals:
    total = unmasked_total(files)
    noises = [file.card.guarantee.noise for file in files if file.card.guarantee]
    names = {name for noise in noises for name in noise}
    noise = {name: math.hypot(*(own.get(name, 0) for own in noises)) for name in names}
    return Totals(total["gram"], total["class_sums"], total["counts"], noise)


def diagonal_places(features: int) -> NDArray[np.int64]:
    rows = np.arange(features)
    return rows * features - rows * (rows - 1) // 2


def triangle_size(features: int) -> int:
    return features * (features + 1) // 2


def pack(gram: Tensor) -> NDArray[np.float64]:
    """The upper triangle, row by row."""
    packed: NDArray[np.float64] = gram.numpy()[_upper(len(gram))]
    return packed


def unpack(triangle: NDArray[np.float64], features: int) -> Tensor:
    gram = np.empty((features, features))
    gram[_upper(features)] = gram.T[_upper(features)] = triangle
    return torch.from_numpy(gram)


def _upper(features: int) -> NDArray[np.bool_]:
    return np.arange(features)[:, None] <= np.arange(features)
