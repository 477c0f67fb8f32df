"""Readers: every kind of input becomes one `Dataset`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oneshotfl.data.arrays import Array, from_arrays
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.folders import from_folder, from_picture
from oneshotfl.data.npz import from_npz
from oneshotfl.data.pictures import is_picture
from oneshotfl.errors import OneShotError, unreadable
from oneshotfl.task import Task

Data = (
    str
    | os.PathLike[str]
    | NDArray[Any]
    | tuple[ArrayLike, ArrayLike]
    | tuple[ArrayLike, ArrayLike, ArrayLike]
)
"""A path, or arrays: `x`, `(x, y)` or `(x, y, classes)`."""

__all__ = ["Data", "Dataset", "open_data"]


def open_data(data: Data, task: Task, *, labelled: bool) -> Dataset:
    """With `labelled`, labels are required; without, they are never read."""
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data), task, labelled)
    x, y, classes = _arrays(data, labelled)
    return from_arrays(x, y, classes, task, labelled=labelled)


def _arrays(data: Any, labelled: bool) -> tuple[Array, Array | None, Array | None]:
    pictures, *rest = data if isinstance(data, tuple) and data else (data,)
    try:
        x = np.asarray(pictures)
        if len(rest) > 2 or any(np.shape(part) == x.shape for part in rest):
            raise ValueError("a tuple of pictures")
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
    return x, y, classes


def _open_path(path: Path, task: Task, labelled: bool) -> Dataset:
    try:
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    if path.is_dir():
        return from_folder(path, task, labelled=labelled)
    if path.suffix.lower() == ".npz":
        return from_npz(path, task, labelled=labelled)
    if is_picture(path.name) and not labelled:
        return from_picture(path, task)
    raise OneShotError(
        path,
        "is neither a folder nor an .npz file",
        "Give a folder with one folder of pictures per class, or an .npz with x and y",
    )
