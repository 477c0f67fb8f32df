"""Ready-made vectors, in arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.modalities.interface import Modality, check_numbers
from oneshotfl.data.source import DataSource


@dataclass(frozen=True)
class Embeddings(Modality):
    length: int

    name = "embeddings"
    default_encoder = exact_encoder = "unit-v1"

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.length,)

    def task_section(self, left_out: Mapping[str, str]) -> str:
        return f"# Every site must embed its rows with one model.\nembeddings = {self.length}\n"

    def check_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
        check_numbers(shape, dtype, name)
        if shape[1:] != self.row_shape:
            is_one = len(shape) == 1
            raise OneShotError(
                name,
                f"x has shape {shape}, and the task is for N × {self.length} embeddings",
                "For one row, give x[None]" if is_one else "Use the model that the sites used",
            )

    def prepare_array(self, x: NDArray[Any], name: str) -> Prepared:
        return prepare_embeddings(x, name)

    def open_folder(self, source: DataSource, folder: Path, *, labelled: bool) -> Dataset:
        raise OneShotError(
            folder, "is a folder, and the task is for embeddings", "Give an .npz or .npy file"
        )


def prepare_embeddings(vectors: NDArray[Any], subject: str) -> Prepared:
    """Only the direction is kept, scaled to a mean square of one as a network expects."""
    values = vectors.astype(np.float64)
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
    if not np.isfinite(lengths).all():
        raise OneShotError(
            subject, "has values that are NaN or infinite", "Mend or drop those rows"
        )
    return np.asarray(values / lengths.clip(min=1e-300) * values.shape[1] ** 0.5, np.float32)
