"""The sums that a `ridge` site sends: Σ φφᵀ, and Σ φ for each class."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.encoders import Encode
from oneshotfl.files.container import StoredFile
from oneshotfl.limits import MOST_FEATURES
from oneshotfl.names import positions
from oneshotfl.progress import working
from oneshotfl.training.checkpoints import Stage, State
from oneshotfl.validation import Record

_ROWS_PER_UPDATE = 1024
_BAND = 576


class Sums(Record):
    fingerprint: str
    features: Annotated[int, Field(strict=True, ge=1, le=MOST_FEATURES)] | None = None
    """Needed only for a pretrained encoder, which the receiver need not have."""


def accumulate(
    data: Dataset, encode: Encode, features: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The upper triangle of Σ φφᵀ, and the class sums, in float64. One batch is held at a time."""
    gram = torch.zeros(features, features, dtype=torch.float64, device=device)
    class_sums = torch.zeros(len(data.labels.classes), features, dtype=torch.float64)
    labels = torch.from_numpy(data.labels.indices)
    stage, done = Stage(), 0

    def state() -> State:
        return {"gram": gram, "class_sums": class_sums, "done": torch.tensor(done)}

    if saved := stage.resumed():
        gram, class_sums, done = saved["gram"].to(device), saved["class_sums"], int(saved["done"])
    for rows, images in data.batches("Encoding rows", _ROWS_PER_UPDATE, done):
        encoded = encode(images.to(device))
        # Bands from the diagonal rightwards: the matrix is symmetric, so this halves the work.
        for start in range(0, features, _BAND):
            band = slice(start, start + _BAND)
            gram[band, start:] += encoded[:, band].T @ encoded[:, start:]
        class_sums.index_add_(0, labels[rows], encoded.cpu().double())
        done = rows.stop
        stage.save_if_due(state)
    return gram.cpu(), class_sums


def add_files(
    files: Sequence[StoredFile], classes: Sequence[str]
) -> tuple[NDArray[np.float64], Tensor, Tensor]:
    """The sites' packed triangles, class sums and counts, added one file at a time."""
    triangle = np.zeros(files[0].shapes["gram"])
    class_sums = torch.zeros(len(classes), files[0].shapes["class_sums"][1], dtype=torch.float64)
    counts = torch.zeros(len(classes), dtype=torch.float64)
    with working("Adding sums", len(files)) as advance:
        for file in files:
            tensors, places = file.tensors(), positions(file.card.classes, classes)
            triangle += tensors["gram"]
            # A mapping at the receiver may have given two of a file's classes one name.
            np.add.at(class_sums.numpy(), places, tensors["class_sums"])
            np.add.at(counts.numpy(), places, file.site.rows)
            advance(1)
    return triangle, class_sums, counts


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
