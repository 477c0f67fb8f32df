"""Readers: every kind of input becomes one `Dataset`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oneshotfl.data.arrays import from_arrays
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
    parts = data if isinstance(data, tuple) else (data,)
    try:
        x, y, classes = (*map(np.asarray, parts if labelled else parts[:1]), None, None)[:3]
    except (ValueError, TypeError):
        x = None
    if x is None or len(parts) > 3:
        raise OneShotError(
            "the data", "is not made of regular arrays", "Give x, (x, y) or (x, y, classes)"
        )
    return from_arrays(x, y, classes, task, labelled=labelled)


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
