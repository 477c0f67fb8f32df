"""The sums in a `ridge` site's file: Σ φφᵀ, and Σ φ for each class, and the noise on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from oneshotfl.common.limits import MOST_FEATURES
from oneshotfl.common.validation import Record
from oneshotfl.encoders.columns import COLUMNS, Layout
from oneshotfl.formats.container import DEFLATED, Array, Shapes, StoredFile, Tensors
from oneshotfl.formats.helper import Seals
from oneshotfl.formats.task import Task
from oneshotfl.methods.ridge.compression import inflated
from oneshotfl.privacy.masks import masked_shapes, unmasked_total

_BAND, _MOST_QUADRATIC = 256, 128


class Encoded(Record):
    fingerprint: str
    features: Annotated[int, Field(strict=True, ge=1, le=MOST_FEATURES)] | None = None
    """Needed only for a pretrained encoder, which the receiver need not have."""


class Sums(Encoded):
    radius: Annotated[float, Field(gt=0, le=1)] | None = None
    """In format 2, where rows were centred: one row moves `gram` by at most its square."""
    noise: dict[Literal["gram", "class_sums"], Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """The deviation on the sums as they are stored, which follows from the card's releases."""
    steps: dict[Literal["gram", "class_sums"], Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """Of compressed sums."""
    counts: tuple[Annotated[float, Field(ge=-1e15, le=1e15)], ...] | None = None
    """Noisy counts, which add up without bias. The card's own stop at zero."""
    class_noise: tuple[Annotated[float, Field(ge=0, le=1e6)], ...] | None = None
    """In a file that stands for several sites: the deviation of each class's sum."""
    copies: Annotated[float, Field(gt=1, le=1e9)] | None = None
    """In format 2, where rows repeat: how many of them count as one. The sums are of them all."""
    seals: Seals | None = Field(default=None, exclude_if=lambda seals: seals is None)


@dataclass(frozen=True)
class Totals:
    triangle: Array
    class_sums: Array
    counts: NDArray[np.float64]
    noise: dict[str, float]
    """The deviation of the noise on `gram`, `class_sums` and `counts`, where they have any."""
    class_triangles: Array | None = None
    """Where each class has products of its own. `triangle` is their total."""

    @classmethod
    def of(cls, gram: Array, class_sums: Array, counts: Array, noise: dict[str, float]) -> "Totals":
        if gram.ndim == 1:
            return cls(gram, class_sums, counts, noise)
        whole = {"gram": noise["gram"] * math.sqrt(len(gram))} if noise else {}
        return cls(gram.sum(0), class_sums, counts, noise | whole, gram)

    @property
    def stated_noise(self) -> dict[str, float]:
        """As a file states it: where each class has products of its own, for those of one class."""
        if self.class_triangles is None or not self.noise:
            return self.noise
        return self.noise | {"gram": self.noise["gram"] / math.sqrt(len(self.class_triangles))}


@dataclass(frozen=True)
class Unmasked(StoredFile):
    """A masked file, once the total of its batch is known."""

    total: Totals = field(kw_only=True)


def layout_of(task: Task) -> Layout | None:
    """What each feature means, where the features are a table's columns and nothing else."""
    if task.encoder != COLUMNS or task.table is None or task.table.texts:
        return None
    return None if (layout := Layout.of(task.table)).is_hashed else layout


def suits_quadratic(task: Task) -> bool:
    """Products for each class must be few, and do harm where columns are yes or no."""
    if (layout := layout_of(task)) is None or task.table is None:
        return False
    return layout.width <= _MOST_QUADRATIC and 2 * len(layout.places("measure")) > len(
        task.table.columns
    )


def site_shapes(file: StoredFile, features: int) -> Shapes:
    details, classes = file.details(Sums), len(file.card.classes)
    if details.counts is not None and len(details.counts) != classes:
        raise file.refusal("its card does not give one row count for each class")
    if details.class_noise is not None and len(details.class_noise) != classes:
        raise file.refusal("its card does not give the noise of each class")
    if details.copies and (file.card.is_masked or details.copies > counts_of(file).sum()):
        raise file.refusal("its card gives more copies of a row than it has rows")
    helpers, seals = file.card.task.helpers, details.seals
    if set(helpers.parties if helpers else ()) != set(seals.parties if seals else ()):
        raise file.refusal("its seals are not those that its task asks for")
    if helpers and helpers.centre and layout_of(file.card.task):
        raise file.refusal("its task has a centre, which does not apply to a table's columns")
    shapes = _plain_shapes(file, features)
    if file.card.is_masked:
        return masked_shapes(shapes | {"counts": (classes,)})
    if details.steps is None:
        return shapes
    if details.features != features or details.steps.keys() != shapes.keys():
        raise file.refusal("its card does not describe its compressed sums")
    return {DEFLATED + name: file.shapes.get(DEFLATED + name, ())[:1] or (1,) for name in shapes}


def _plain_shapes(file: StoredFile, features: int) -> Shapes:
    classes = len(file.card.classes)
    by_class = (classes,) * (file.card.task.classifier == "quadratic")
    return {"gram": (*by_class, triangle_size(features)), "class_sums": (classes, features)}


def counts_of(file: StoredFile) -> NDArray[np.float64]:
    return np.array(file.details(Sums).counts or file.site.rows, float)


def noise_of(file: StoredFile) -> dict[str, float]:
    """What the site added, and what rounding to steps did."""
    details, noise = file.details(Sums), dict(file.card.noise)
    if details.seals and details.noise is None:  # it left all that to its helpers
        return {}
    noise = {name: noise[name] for name in noise.keys() & {"counts", "class_sums", "gram"}}
    if "gram" in noise:
        noise["gram"] *= (details.radius or 1) ** 2
    noise |= {str(name): own for name, own in (details.noise or {}).items()}
    for name, step in (details.steps or {}).items():
        # The deviation of `gram` is that of its diagonal, √2 times that of the other entries.
        noise[name] = math.hypot(noise.get(name, 0), step / math.sqrt(6 if name == "gram" else 12))
    return noise


def totals_of(file: StoredFile, tensors: Tensors) -> Totals:
    details = file.details(Sums)
    if details.steps is not None and details.features is not None:
        shapes = _plain_shapes(file, details.features)
        try:
            tensors = {
                name: inflated(tensors[DEFLATED + name], step, shapes[name])
                for name, step in details.steps.items()
            }
        except ValueError:
            raise file.refusal("its compressed sums are damaged") from None
    return Totals.of(tensors["gram"], tensors["class_sums"], counts_of(file), noise_of(file))


def class_sums_of(file: StoredFile) -> Array:
    """Of a checked file, without the work of inflating its products."""
    details, tensors = file.details(Sums), file.tensors()
    if details.steps is None or details.features is None:
        return tensors["class_sums"]
    shape = len(file.card.classes), details.features
    return inflated(tensors[DEFLATED + "class_sums"], details.steps["class_sums"], shape)


def masked_totals(files: Sequence[StoredFile]) -> Totals:
    """Of a whole run with pairwise masks."""
    return _batch_totals(unmasked_total(files), list(map(noise_of, files)))


def helped_totals(files: Sequence[StoredFile], sums: Tensors, doses: Mapping[str, float]) -> Totals:
    """From a batch's unmasked `sums`, and the deviations of the noise that helpers added."""
    gram = with_true_diagonal(sums["gram"], sums["class_sums"].shape[1])
    added = {**doses, "gram": math.sqrt(2) * doses.get("gram", 0)}
    return _batch_totals(sums | {"gram": gram}, [*map(noise_of, files), added])


def _batch_totals(sums: Tensors, noises: Sequence[Mapping[str, float]]) -> Totals:
    names = {name for noise in noises for name in noise}
    noise = {name: math.hypot(*(own.get(name, 0) for own in noises)) for name in names}
    return Totals.of(sums["gram"], sums["class_sums"], sums["counts"], noise)


def about_origin(totals: Totals, centre: Array) -> Totals:
    """From sums of offsets from `centre`. The scatter within each class is unchanged."""
    if not centre.any():
        return totals
    cross = np.outer(centre, totals.class_sums.sum(0) + totals.counts.sum() * centre / 2)
    class_sums = totals.class_sums + np.outer(totals.counts, centre)
    return replace(totals, triangle=totals.triangle + pack(cross + cross.T), class_sums=class_sums)


def with_true_diagonal(released: Array, features: int) -> Array:
    """Products are released with their diagonal divided by √2, so that all get the same noise."""
    gram = released.copy()
    gram[..., diagonal_places(features)] *= math.sqrt(2)
    return gram


def diagonal_places(features: int) -> NDArray[np.int64]:
    rows = np.arange(features)
    return rows * features - rows * (rows - 1) // 2


def triangle_size(features: int) -> int:
    return features * (features + 1) // 2


def pack(grams: Array) -> Array:
    """The upper triangle of each, row by row."""
    return np.concatenate([grams[..., row, row:] for row in range(grams.shape[-1])], -1)


def unpack(triangle: Array, features: int, dtype: type = np.float64) -> Array:
    gram: Array = np.empty((features, features), dtype)
    for row, start in enumerate(diagonal_places(features).tolist()):
        gram[row, row:] = triangle[start : start + features - row]
    for start in range(0, features, _BAND):  # in bands, which stay in the cache
        band, end = slice(start, start + _BAND), start + _BAND
        gram[band, band] = np.triu(gram[band, band]) + np.triu(gram[band, band], 1).T
        gram[end:, band] = gram[band, end:].T
    return gram
