"""Data that is already in Python: arrays, DataFrames, lists of texts and PyTorch datasets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.data.arrays import Array
from oneshotfl.data.items import Items, is_dataset, is_pillow_image
from oneshotfl.data.tables.frames import is_frame


@dataclass(frozen=True)
class Parts:
    x: Any
    """An array, a DataFrame, a list of texts or `Items`."""
    y: Array | None = None
    classes: Array | None = None


def parts_of(data: Any, *, labelled: bool) -> Parts:
    if is_dataset(data):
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
        if any(map(is_pillow_image, rows)):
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
    return isinstance(row, list | tuple) or is_pillow_image(row) or bool(getattr(row, "ndim", 0))
