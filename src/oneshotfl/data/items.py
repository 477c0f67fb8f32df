"""PyTorch datasets, whose items are a row, or a row and its label."""

import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.arrays import Array, save_arrays
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.task import Task

NAME = "the dataset"


def _is(value: Any, kind: str) -> bool:
    """Whether it is of a class in `torch.utils.data`, which only its maker can have imported."""
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, kind))


def is_dataset(data: Any) -> bool:
    if _is(data, "DataLoader"):
        raise OneShotError(
            "the data", "is a DataLoader, which may shuffle or drop rows", "Give its .dataset"
        )
    return _is(data, "Dataset")


def is_pillow_image(row: object) -> bool:
    """Without importing Pillow, which whoever made such a row has done."""
    return "PIL.Image" in sys.modules and isinstance(row, sys.modules["PIL.Image"].Image)


class Items:
    """An iterable dataset is read once and held, since a second pass may come in another order."""

    def __init__(self, dataset: Any) -> None:
        is_iterable = _is(dataset, "IterableDataset")
        self._items: Sequence[Any] = list(dataset) if is_iterable else dataset
        self._dataset = dataset
        if not hasattr(self._items, "__len__") or not len(self._items):
            raise OneShotError(NAME, "has no items, or no length", "Give one with at least one")

    def __len__(self) -> int:
        return len(self._items)

    def row(self, index: int) -> Any:
        """A text, or an array."""
        row = self._parts(index)[0]
        if is_pillow_image(row):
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
            if (
                isinstance(label, int)
                and (classes := _classes_at(self._dataset, index)) is not None
            ):
                if not 0 <= label < len(classes):
                    raise OneShotError(
                        NAME, f"has the label {label}, which its classes lack", "Mend either"
                    )
                label = str(classes[label])
            y.append(label)
        return np.array(y, object)

    def _parts(self, index: int) -> Sequence[Any]:
        item = self._items[index]
        if isinstance(item, Mapping) or (isinstance(item, tuple | list) and len(item) > 2):
            raise OneShotError(
                NAME, "has items of several parts", "Let each item be x, or the pair (x, label)"
            )
        return item if isinstance(item, tuple | list) else (item,)


def _classes_at(dataset: Any, index: int) -> Any:
    """Joined datasets each number their own classes."""
    if _is(dataset, "Subset"):
        return _classes_at(dataset.dataset, dataset.indices[index])
    if _is(dataset, "ConcatDataset"):
        part = bisect_right(dataset.cumulative_sizes, index)
        return _classes_at(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    if _is(dataset, "ChainDataset"):
        raise OneShotError(NAME, "is a chain, whose parts' labels may clash", "Give one dataset")
    return getattr(dataset, "classes", None)


def from_items(items: Items, labels: Labels | None, task: Task) -> Dataset:
    modality = modality_of(task)

    def prepared(index: int) -> Prepared:
        row, name = np.asarray(items.row(index))[None], f"{NAME}'s item {index}"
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
                NAME, "cannot be divided, since its items differ in size", "Resize them first"
            )
        return save_arrays(np.stack(chosen), own, path)

    return Dataset(NAME, range(len(items)), read, write, labels, modality.row_shape)


def _plain(value: Any) -> Any:
    if not ((torch := sys.modules.get("torch")) and torch.is_tensor(value)):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
