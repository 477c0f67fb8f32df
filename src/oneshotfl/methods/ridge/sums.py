"""The sums in a `ridge` site's file: Σ φφᵀ, and Σ φ for each class, and the noise on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from oneshotfl.common.limits import MOST_FEATURES
from oneshotfl.common.validation import Record
from oneshotfl.formats.container import DEFLATED, Array, Shapes, StoredFile, Tensors
from oneshotfl.methods.ridge.compression import inflated
from oneshotfl.privacy.masks import masked_shapes, unmasked_total

_BAND = 256


class Encoded(Record):
    fingerprint: str
    features: Annotated[int, Field(strict=True, ge=1, le=MOST_FEATURES)] | None = None
    """Needed only for a pretrained encoder, which the receiver need not have."""


class Sums(Encoded):
    radius: Annotated[float, Field(gt=0, le=1)] | None = None
    """Where rows were centred: one row moves `gram` by at most its square."""
    steps: dict[Literal["gram", "class_sums"], Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """Of compressed sums."""
    counts: tuple[Annotated[float, Field(ge=-1e15, le=1e15)], ...] | None = None
    """Noisy counts, which add up without bias. The card's own stop at zero."""
    class_noise: tuple[Annotated[float, Field(ge=0, le=1e6)], ...] | None = None
    """In a file that stands for several sites: the deviation of each class's sum."""
    copies: Annotated[float, Field(gt=1, le=1e9)] | None = None
    """In format 2, where rows repeat: how many of them are worth one. The sums are of them all."""


@dataclass(frozen=True)
class Totals:
    triangle: Array
    class_sums: Array
    counts: NDArray[np.float64]
    noise: dict[str, float]
    """The deviation of the noise on `gram`, `class_sums` and `counts`, where they have any."""


def site_shapes(file: StoredFile, features: int) -> Shapes:
    details, classes = file.details(Sums), len(file.card.classes)
    if details.counts is not None and len(details.counts) != classes:
        raise file.refusal("its card does not give one row count for each class")
    if details.class_noise is not None and len(details.class_noise) != classes:
        raise file.refusal("its card does not give the noise of each class")
    if details.copies and (file.card.is_masked or details.copies > counts_of(file).sum()):
        raise file.refusal("its card gives more copies of a row than it has rows")
    shapes = _plain_shapes(features, classes)
    if file.card.is_masked:
        return masked_shapes(shapes | {"counts": (classes,)})
    if details.steps is None:
        return shapes
    if details.features != features or details.steps.keys() != shapes.keys():
        raise file.refusal("its card does not describe its compressed sums")
    return {DEFLATED + name: file.shapes.get(DEFLATED + name, ())[:1] or (1,) for name in shapes}


def _plain_shapes(features: int, classes: int) -> Shapes:
    return {"gram": (triangle_size(features),), "class_sums": (classes, features)}


def counts_of(file: StoredFile) -> NDArray[np.float64]:
    return np.array(file.details(Sums).counts or file.site.rows, float)


def noise_of(file: StoredFile) -> dict[str, float]:
    """What the site added, and what rounding to steps did."""
    details, noise = file.details(Sums), dict(file.card.noise)
    noise = {name: noise[name] for name in noise.keys() & {"counts", "class_sums", "gram"}}
    if "gram" in noise:
        noise["gram"] *= (details.radius or 1) ** 2
    for name, step in (details.steps or {}).items():
        # The deviation of `gram` is that of its diagonal, √2 times that of the other entries.
        noise[name] = math.hypot(noise.get(name, 0), step / math.sqrt(6 if name == "gram" else 12))
    return noise


def totals_of(file: StoredFile, tensors: Tensors) -> Totals:
    details = file.details(Sums)
    if details.steps is not None and details.features is not None:
        shapes = _plain_shapes(details.features, len(file.card.classes))
        try:
            tensors = {
                name: inflated(tensors[DEFLATED + name], step, shapes[name])
                for name, step in details.steps.items()
            }
        except ValueError:
            raise file.refusal("its compressed sums are damaged") from None
    return Totals(tensors["gram"], tensors["class_sums"], counts_of(file), noise_of(file))


def class_sums_of(file: StoredFile) -> Array:
    """Of a checked file, without the work of inflating its products."""
    details, tensors = file.details(Sums), file.tensors()
    if details.steps is None or details.features is None:
        return tensors["class_sums"]
    shape = len(file.card.classes), details.features
    return inflated(tensors[DEFLATED + "class_sums"], details.steps["class_sums"], shape)


def masked_totals(files: Sequence[StoredFile]) -> Totals:
    total, noises = unmasked_total(files), [noise_of(file) for file in files]
    names = {name for noise in noises for name in noise}
    noise = {name: math.hypot(*(own.get(name, 0) for own in noises)) for name in names}
    return Totals(total["gram"], total["class_sums"], total["counts"], noise)


def diagonal_places(features: int) -> NDArray[np.int64]:
    rows = np.arange(features)
    return rows * features - rows * (rows - 1) // 2


def triangle_size(features: int) -> int:
    return features * (features + 1) // 2


def pack(gram: Tensor) -> Array:
    """The upper triangle, row by row."""
    return np.concatenate([row[start:] for start, row in enumerate(gram.numpy())])


def unpack(triangle: Array, features: int, dtype: type = np.float64) -> Tensor:
    gram: Array = np.empty((features, features), dtype)
    for row, start in enumerate(diagonal_places(features).tolist()):
        gram[row, row:] = triangle[start : start + features - row]
    for start in range(0, features, _BAND):  # in bands, which stay in the cache
        band, end = slice(start, start + _BAND), start + _BAND
        gram[band, band] = np.triu(gram[band, band]) + np.triu(gram[band, band], 1).T
        gram[end:, band] = gram[band, end:].T
    return torch.from_numpy(gram)
