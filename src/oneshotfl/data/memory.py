"""Data that is already in Python: arrays, DataFrames, lists of texts and PyTorch datasets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oneshotfl.data.arrays import Array
from oneshotfl.data.items import Items, is_dataset
from oneshotfl.data.tables.frames import is_frame
from oneshotfl.errors import OneShotError


@dataclass(frozen=True)
class Parts:
    x: Any
    """An array, a DataFrame, a list of texts or `Items`."""
    y: Array | None = None
    classes: Array | None = None


def parts_of(data: Any, *, labelled: bool) -> Parts:
    if is_dataset(data):
        items = Items(data)
        if not isinstance(items.row(0), str):
            return Parts(items)
        texts = [items.row(index) for index in range(len(items))]
        return Parts(texts, *items.labels()) if labelled else Parts(texts)
    rows, *rest = data if isinstance(data, tuple) and data else (data,)
    try:
        x = rows if is_frame(rows) else _texts(rows) or np.asarray(rows)
        is_stack = isinstance(x, np.ndarray) and any(np.shape(part) == x.shape for part in rest)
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


def _texts(rows: Any) -> list[Any] | None:
    """A list, a Series or a flat array that holds text. Some of it may be missing."""
    if not isinstance(rows, list):
        if len(getattr(rows, "shape", ())) != 1:
            return None
        rows = np.asarray(rows).tolist()
    return rows if any(isinstance(row, str) for row in rows) else None
