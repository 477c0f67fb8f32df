"""Data that is already in Python: arrays, DataFrames, lists of texts and PyTorch datasets."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.arrays import Array, save_arrays
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.tables.frames import is_frame
from oneshotfl.formats.task import Task

_NAME = "the dataset"


@dataclass(frozen=True)
class Parts:
    x: Any
    """An array, a DataFrame, a list of texts or `Items`."""
    y: Array | None = None
    classes: Array | None = None


def parts_of(data: Any, *, labelled: bool) -> Parts:
    if _is_dataset(data):
        items = Items(data)
        is_text, labels = isinstance(items.row(0), str), items.labels() if labelled else None
        return Parts(_texts(map(items.row, range(len(items)))) if is_text else items, labels)
    rows, *rest = data if isinstance(data, tuple) and data else (data,)
    try:
        x = rows if is_frame(rows) else _rows(rows)
        is_stack = isinstance(x, np.ndarray) and x.ndim > 1 and x.shape in map(np.shape, rest)
        if len(rest) > 2 or is_stack or isinstance(rows, str):
            raise ValueError("a tuple of pictures or of texts")
        # Lists keep their items' types, so that a missing label is not turned into the text "nan".
        y, classes, *_ = (
            None if part is None else np.asarray(part, object if isinstance(part, list) else None)
            for part in (*(rest if labelled else ()), None, None)
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise OneShotError(
            "the data",
            f"is not in a form that can be read ({error})",
            "Give x, (x, y) or (x, y, classes)",
        ) from None
    return Parts(x, y, classes)


def _rows(rows: Any) -> Any:
    """A list, a Series or a flat array may hold texts, pictures or vectors."""
    if len(getattr(rows, "shape", ())) == 1:
        rows = np.asarray(rows).tolist()
    if isinstance(rows, list | tuple):
        if any(isinstance(row, str) for row in rows):
            return _texts(rows)
        if any(map(_is_pillow_image, rows)):
            return Items(rows)
        # Stacked, all would take the widest type, and with it another value for white.
        # Pictures of several sizes cannot be stacked at all.
        if rows and np.ndim(rows[0]) > 1:
            arrays = [np.asarray(row) for row in rows]
            if len({(row.dtype, row.shape) for row in arrays}) > 1:
                return Items(arrays)
    return np.asarray(rows)


def _texts(rows: Iterable[Any]) -> list[Any]:
    """One text among vectors or pictures must not turn them all into text."""
    texts = list(rows)
    if any(not isinstance(row, str) and _is_array(row) for row in texts):
        raise OneShotError("the data", "mixes texts with arrays", "Give rows of one kind")
    return texts


def _is_array(row: Any) -> bool:
    return isinstance(row, list | tuple) or _is_pillow_image(row) or bool(getattr(row, "ndim", 0))


def _is_torch(value: Any, kind: str) -> bool:
    """Whether it is of a class in `torch.utils.data`, which only its maker can have imported."""
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, kind))


def _is_dataset(data: Any) -> bool:
    if _is_torch(data, "DataLoader"):
        raise OneShotError(
            "the data", "is a DataLoader, which may shuffle or drop rows", "Give its .dataset"
        )
    return _is_torch(data, "Dataset")


def _is_pillow_image(row: object) -> bool:
    """Without importing Pillow, which whoever made such a row has done."""
    return "PIL.Image" in sys.modules and isinstance(row, sys.modules["PIL.Image"].Image)


class Items:
    """An iterable dataset is read once and held, since a second pass may come in another order."""

    def __init__(self, dataset: Any) -> None:
        is_iterable = _is_torch(dataset, "IterableDataset")
        self._items: Sequence[Any] = list(dataset) if is_iterable else dataset
        self._dataset = dataset
        if not hasattr(self._items, "__len__") or not len(self._items):
            raise OneShotError(_NAME, "has no items, or no length", "Give one with at least one")

    def __len__(self) -> int:
        return len(self._items)

    def row(self, index: int) -> Any:
        """A text, or an array."""
        row = self._parts(index)[0]
        if _is_pillow_image(row):
            from oneshotfl.data.pictures.rasters import pixels_of

            return pixels_of(row)
        return row if isinstance(row, str) else np.asarray(_plain(row))

    def labels(self) -> Array | None:
        """Where a dataset has `classes`, an integer label is a position in them."""
        if len(self._parts(0)) < 2:
            return None
        y = []
        for index in range(len(self)):
            label = np.asarray(_plain(self._parts(index)[1])).tolist()
            classes = _classes_at(self._dataset, index) if isinstance(label, int) else None
            if classes is not None:
                if not 0 <= label < len(classes):
                    raise OneShotError(
                        _NAME, f"has the label {label}, which its classes lack", "Mend either"
                    )
                label = str(classes[label])
            y.append(label)
        return np.array(y, object)

    def _parts(self, index: int) -> Sequence[Any]:
        item = self._items[index]
        if isinstance(item, Mapping) or (isinstance(item, tuple | list) and len(item) > 2):
            raise OneShotError(
                _NAME, "has items of several parts", "Let each item be x, or the pair (x, label)"
            )
        return item if isinstance(item, tuple | list) else (item,)


def _classes_at(dataset: Any, index: int) -> Any:
    """Joined datasets each number their own classes."""
    if _is_torch(dataset, "Subset"):
        return _classes_at(dataset.dataset, dataset.indices[index])
    if _is_torch(dataset, "ConcatDataset"):
        part = bisect_right(dataset.cumulative_sizes, index)
        return _classes_at(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    if _is_torch(dataset, "ChainDataset"):
        raise OneShotError(_NAME, "is a chain, whose parts' labels may clash", "Give one dataset")
    return getattr(dataset, "classes", None)


def from_items(items: Items, labels: Labels | None, task: Task) -> Dataset:
    modality = modality_of(task)

    def prepared(index: int) -> Prepared:
        row, name = np.asarray(items.row(index))[None], f"{_NAME}'s item {index}"
        modality.check_array(row.shape, row.dtype, name)
        return modality.prepare_array(row, name)

    def read(size: int, first: int) -> Iterator[Prepared]:
        size = task.images.rows_at_once(size)
        for start in range(first, len(items), size):
            yield np.concatenate(list(map(prepared, range(len(items))[start : start + size])))

    def write(rows: Indices, own: Labels, path: Path) -> Path:
        chosen = [items.row(row) for row in rows.tolist()]
        if len({(row.shape, row.dtype) for row in chosen}) > 1:
            raise OneShotError(
                _NAME, "cannot be divided, since its items differ in size", "Resize them first"
            )
        return save_arrays(np.stack(chosen), own, path)

    return Dataset(_NAME, range(len(items)), read, write, labels, modality.row_shape)


def _plain(value: Any) -> Any:
    if not ((torch := sys.modules.get("torch")) and torch.is_tensor(value)):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
