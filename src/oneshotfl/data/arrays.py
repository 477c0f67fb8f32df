"""Pictures or embeddings, and their labels, given as arrays."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import NoLabelsError, OneShotError, warn
from oneshotfl.common.names import is_name
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import GIVEN, Grouping, Groups
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.identifiers import columns_for, given_groups
from oneshotfl.formats.task import Task
from oneshotfl.storage.output import write_arrays

Array = NDArray[Any]
Chunks = Callable[[int], Iterator[Array]]
"""Yields all of `x`, at most the given number of rows at a time."""

_VALUES_PER_CHUNK = 2**24


def check_layout(
    shape: tuple[int, ...], dtype: np.dtype[Any], task: Task, name: str, *, labelled: bool
) -> None:
    modality_of(task).check_array(shape, dtype, name)
    if len(shape) == 3 == shape[0] and not labelled:
        warn(
            f"x has shape {shape}: it is read as three grey pictures. "
            "For one picture in colour, give x[None]."
        )


def in_chunks(x: Array, size: int) -> Iterator[Array]:
    return (x[start : start + size] for start in range(0, len(x), size))


def from_chunks(
    name: str,
    shape: tuple[int, ...],
    chunks: Chunks,
    labels: Labels | None,
    task: Task,
    named_people: Callable[[], Groups | None] = lambda: None,
) -> Dataset:
    modality = modality_of(task)

    def read(size: int, start: int) -> Iterator[Prepared]:
        size = task.images.rows_at_once(size)
        for chunk in chunks(max(1, min(size, _VALUES_PER_CHUNK // math.prod(shape[1:])))):
            wanted, start = chunk[start:], max(0, start - len(chunk))
            if len(wanted):
                yield modality.prepare_array(wanted, name)

    @cache
    def whole() -> Array:
        return np.concatenate(list(chunks(4096)))

    def write(rows: Indices, own: Labels, path: Path) -> Path:
        return save_arrays(whole()[rows], own, path, (people := named_people()) and people.at(rows))

    return Dataset(
        name, range(shape[0]), read, write, labels, modality.row_shape, named_people=named_people
    )


def chosen_rows(data: Dataset, source: DataSource, task: Task, groups: Grouping | None) -> Dataset:
    """Arrays with their groups, and only the chosen classes. Other readers see to both."""
    if (labels := data.known_labels) is None:
        return data
    if groups is not None:
        setting = source.group_setting or task.group or GIVEN
        labels = labels.grouped(given_groups(setting, groups, len(data), data.name))
    if not (dropped := source.choice.dropped(labels.classes, task, data.name)):
        return replace(data, known_labels=labels)
    rows = np.flatnonzero(np.array([one not in dropped for one in labels.classes])[labels.indices])
    return data.only(rows, labels.of_rows(rows))


def save_arrays(x: Array, labels: Labels, path: Path, people: Groups | None = None) -> Path:
    path = path.with_name(f"{path.name}.npz")
    y = np.argsort(labels.listed)[labels.indices]
    classes = [labels.classes[index] for index in labels.listed]
    write_arrays(path, x=x, y=y, classes=classes, **columns_for(labels.groups, people))
    return path


def read_labels(y: Array | None, classes: Array | None, rows: int, task: Task, name: str) -> Labels:
    """With `classes`, numbers in `y` are positions in it. Otherwise each value is a name."""
    if y is None:
        raise NoLabelsError(name, "has no labels", "Add y, with one label for each row of x")
    if y.shape not in ((rows,), (rows, 1)):
        raise OneShotError(
            name,
            f"x has {rows} rows but y has shape {y.shape}",
            "Give one label for each row (for one-hot labels, y.argmax(1))",
        )
    y = _typed(y.reshape(-1), "y", name)
    if classes is not None and y.dtype.kind in "biu":
        return Labels.joined(*_positions_in(classes, y, name), task, numbered=True)
    values, indices = np.unique(y, return_inverse=True)
    names = _names(values, "y", name)
    if classes is not None and (strays := set(names) - set(_names(classes, "classes", name))):
        raise OneShotError(
            name,
            f"y holds the text '{min(strays)}', which classes does not list",
            "Store y as integer positions in classes, or leave classes out",
        )
    return Labels.joined(names, indices, task)


def _positions_in(classes: Array, y: Array, name: str) -> tuple[list[str], Indices]:
    classes = _typed(classes.reshape(-1), "classes", name)
    names = _names(classes, "classes", name)
    indices = y.astype(np.int64)
    if (outside := (indices < 0) | (indices >= len(names))).any():
        raise OneShotError(
            name,
            f"y holds {y[outside][0]}, but classes has positions 0 to {len(names) - 1} only",
            "List every class in classes, or leave classes out to use the numbers as names",
        )
    used = np.unique(indices).tolist()
    could_be_names = classes.dtype.kind != "U" and all(str(index) in names for index in used)
    if could_be_names and any(names[index] != str(index) for index in used):
        raise OneShotError(
            name,
            "the numbers in y could be positions in classes or the class numbers themselves",
            "Leave classes out if they are class numbers, or store classes as text",
        )
    return names, indices


def _typed(values: Array, array: str, name: str) -> Array:
    """Labels as integers or text."""
    if values.dtype.kind == "O" and len({isinstance(value, str) for value in values}) == 1:
        values = np.array(values.tolist())
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any():
        return values.astype(np.int64)
    if values.dtype.kind == "S":
        try:
            return np.char.decode(values, "utf-8")
        except UnicodeDecodeError:
            raise OneShotError(name, f"{array} is not UTF-8", "Store it as text") from None
    if values.dtype.kind not in "biuUT" or values.ndim != 1:
        raise OneShotError(
            name,
            f"{array} holds values that are missing, or neither whole numbers nor text",
            "Give every class a name or an integer. For a table, init --cuts divides a measurement",
        )
    return values


def _names(values: Array, array: str, name: str) -> list[str]:
    names = [str(value) for value in _typed(values.reshape(-1), array, name).tolist()]
    if not all(map(is_name, names)):
        raise OneShotError(
            name, f"{array} holds a blank or garbled label", "Label or drop those rows"
        )
    return names
