"""Telling from the data which form a task is for, where the task does not say."""

from itertools import islice
from typing import Any

import numpy as np

from oneshotfl.common.errors import name_of, warn
from oneshotfl.data import Items, Joined, existing, npz, parts_of
from oneshotfl.data.folders import walk
from oneshotfl.data.pictures.decoding import is_picture_file
from oneshotfl.data.pictures.lists import names_pictures
from oneshotfl.data.source import DataSource, sourced
from oneshotfl.data.tables.files import is_table
from oneshotfl.data.tables.frames import is_frame, parquet_parts
from oneshotfl.data.text_files import is_text
from oneshotfl.formats.columns import Table, Text
from oneshotfl.formats.task import Task

_TEXT = {"table": Table(columns={"text": Text()}).plain()}
_LEAST_EMBEDDING = 32


def holds_table(source: DataSource) -> bool:
    if (path := source.path) is None:
        content = source.content
        return is_frame(content[0] if isinstance(content, tuple) and content else content)
    if existing(path).is_dir():
        return bool(parquet_parts(path))
    return is_table(path.name) and not names_pictures(source, path)


def with_form(task: Task, source: DataSource) -> Task:
    """Texts and embeddings need no task, since all sites would write the same one."""
    if task.form != "pictures":
        return task
    if isinstance(source.content, Joined):
        return with_form(task, sourced(source.content.parts[0]))
    name, settings = name_of(source.path or "the data"), _settings_for(source)
    if (length := settings.get("embeddings", _LEAST_EMBEDDING)) < _LEAST_EMBEDDING:
        warn(
            f"{name}: rows of {length} numbers are read as embeddings, of which only the direction "
            "counts. If they are measurements, give them as a table with named columns."
        )
    return Task.checked(task.plain() | settings, name, "Give data of the form that the task is for")


def _settings_for(source: DataSource) -> dict[str, Any]:
    if (path := source.path) is None:
        x = parts_of(source.content, labelled=False).x
        if isinstance(x, Items):
            x = np.asarray(x.row(0))[None]
        if isinstance(x, np.ndarray):
            return _embeddings(x.shape, x.dtype)
        return _TEXT if isinstance(x, list) else {}
    if npz.holds_arrays(existing(path)):
        return _embeddings(*npz.layout_of_x(path))
    if not path.is_dir() or any(is_picture_file(path / name) for name in walk(path)):
        return {}
    return _TEXT if any(map(is_text, islice(walk(path), 10_000))) else {}


def _embeddings(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Whole numbers in two dimensions are more likely flattened pictures, and are refused."""
    return {"embeddings": shape[1]} if len(shape) == 2 and dtype.kind == "f" else {}
