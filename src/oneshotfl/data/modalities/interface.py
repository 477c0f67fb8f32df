"""What a kind of data knows about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_ROWS, within
from oneshotfl.data import tables
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.files import is_table
from oneshotfl.formats.task import Task

_SKETCH = 128


@dataclass(frozen=True)
class Modality(ABC):
    """A kind of data, with the task's settings for it. `name` is for messages."""

    task: Task

    name: ClassVar[str]
    default_encoder: ClassVar[str]
    exact_encoder: ClassVar[str]
    """Without noise, more features do better."""
    is_spatial: ClassVar[bool] = False
    """Whether a row can be shifted, turned and convolved. If not, its network is an MLP."""
    has_scales: ClassVar[bool] = False
    """Whether the task holds scales and values that `init` took from a sample."""
    rows_can_coincide: ClassVar[bool] = False
    """Whether unrelated cases can give equal rows."""
    copy_gaps: ClassVar[tuple[float, ...]] = (1.5,)
    """For each view of `sketches`, how many times farther than its copies a row's next must be."""

    @property
    @abstractmethod
    def row_shape(self) -> tuple[int, ...]:
        """Of a prepared row."""

    @property
    def row_width(self) -> int | None:
        """What an MLP on the prepared rows takes."""
        return None if self.is_spatial else self.row_shape[0]

    @property
    def networks_see_pictures(self) -> bool:
        return self.is_spatial and self.task.encoder is None

    @property
    def pretrained_input(self) -> str | None:
        """What a pretrained encoder could take from a row."""
        return None

    @property
    def description(self) -> str:
        """For the refusal of an encoder."""
        return self.name

    @abstractmethod
    def task_section(self, left_out: Mapping[str, str]) -> str:
        """Its part of the commented task file. `left_out` says why each column is not used."""

    def revealed(self) -> str:
        """What of the sample a task made from it holds."""
        return self.centre_words() or "It holds nothing from the data that it was made with."

    def centre_words(self) -> str:
        words = "It holds the sample's mean features, with noise at its own ε for each person."
        return words if self.task.helpers and self.task.helpers.centre else ""

    def disclosures(self) -> list[str]:
        """What any file says of the data by repeating the task."""
        return []

    def sketches(self, rows: Prepared) -> Prepared:
        """Views × N × D: short vectors of prepared rows, close together for near-copies."""
        return (rows @ _projection(rows.shape[1]) if rows.shape[1] > _SKETCH else rows)[None]

    def row_keys(self, data: Dataset) -> list[bytes] | None:
        """Bytes that only equal rows share, where those are quicker than the rows' digests."""
        return None

    def independent_like(self, data: Dataset) -> Dataset | None:
        """Where rows can coincide: made-up rows like these, which are alike only by chance."""
        return None

    @abstractmethod
    def check_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
        """Refuse an array that is not rows of this kind."""

    def prepare_array(self, x: NDArray[Any], name: str) -> Prepared:
        """Needed wherever `check_array` lets an array pass."""
        raise NotImplementedError

    @abstractmethod
    def open_folder(self, source: DataSource, folder: Path, *, labelled: bool) -> Dataset: ...

    def open_file(self, source: DataSource, path: Path, *, labelled: bool) -> Dataset:
        """Any file but NumPy's, which are opened as arrays."""
        if is_table(path.name):
            sheet = tables.sheet_at(source, path, self.task)
            return tables.from_sheet(source, sheet, self.task, labelled=labelled)
        raise OneShotError(
            path,
            f"is neither a folder, a table nor an .npz file, and the task is for {self.task.form}",
            "Give a folder of class folders, an .npz, or a table: CSV, TSV, Excel, Parquet, "
            "SPSS, Stata or SAS",
        )


@lru_cache(maxsize=1)
def _projection(width: int) -> Prepared:
    return np.random.default_rng(0).standard_normal((width, _SKETCH), np.float32)


def check_numbers(shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "buif":
        raise OneShotError(
            name,
            f"x holds {dtype} values, not numbers",
            "Give pictures of one size, embeddings, or a list of texts",
        )
    if 0 in shape or not shape:
        raise OneShotError(name, f"x is empty (shape {shape})", "Give at least one row")
    within(shape[0], MOST_ROWS, "rows", name, "Divide it")
