"""Readers: every kind of input becomes one `Dataset`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import NoLabelsError, OneShotError
from oneshotfl.common.wording import listing
from oneshotfl.data import npz, tables
from oneshotfl.data.arrays import check_layout, chosen_rows, from_chunks, in_chunks, read_labels
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import Grouping, Groups
from oneshotfl.data.memory import Items, Parts, from_items, parts_of
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource, sourced
from oneshotfl.data.tables.cells import cell_of, text_of
from oneshotfl.data.tables.frames import is_frame, sheet_of_frame
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.task import Task
from oneshotfl.storage.guards import existing


class Frame(Protocol):
    """A DataFrame of pandas or Polars, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class TorchDataset(Protocol):
    def __getitem__(self, index: Any, /) -> Any: ...


@dataclass(frozen=True)
class Joined:
    """Data whose parts need not be stored alike: one may be a folder, and another an array."""

    parts: tuple[Any, ...]


Rows = ArrayLike | Frame
Data = TypeAliasType(
    "Data",
    str
    | os.PathLike[str]
    | Rows
    | tuple[Rows, ArrayLike]
    | tuple[Rows, ArrayLike, ArrayLike]
    | TorchDataset
    | DataSource
    | Joined,
)
"""A path, a PyTorch dataset, or `x`, `(x, y)` or `(x, y, classes)`."""

__all__ = [
    "Data",
    "Dataset",
    "Grouping",
    "Items",
    "Joined",
    "existing",
    "joined",
    "open_data",
    "parts_of",
    "sourced",
]


def open_data(data: Data, task: Task, *, labelled: bool) -> Dataset:
    """With `labelled`, labels are required; without, they are never read."""
    source = sourced(data)
    if not source.is_ungrouped:
        return _open(source, task, labelled)
    if source.group is not None:  # a task's, which the caller has filled in
        source = replace(source, group=None)
    opened = _open(source, task.model_copy(update={"group": None}), labelled)
    labels = opened.known_labels and opened.known_labels.grouped(None)
    return replace(opened, known_labels=labels, named_people=lambda: None, likely_groups=list)


def _open(source: DataSource, task: Task, labelled: bool) -> Dataset:
    if isinstance(source.content, Joined):
        return joined([open_data(part, task, labelled=True) for part in source.content.parts])
    if (path := source.path) is None:
        return _open_parts(source, parts_of(source.content, labelled=labelled), task, labelled)
    if source.group is not None and source.group_setting is None:
        raise OneShotError(
            "--group",
            f"holds values, which cannot be matched to the rows of {source.path}",
            "Give the name of a column, or a pattern for the file names",
        )
    if labelled and task.group and source.group is None:
        source = replace(source, usual_group=task.group)
    if existing(path).is_dir():
        return modality_of(task).open_folder(source, path, labelled=labelled)
    if npz.holds_arrays(path):
        return npz.open_arrays(source, path, task, labelled=labelled)
    return modality_of(task).open_file(source, path, labelled=labelled)


def sheet_of(source: DataSource, task: Task) -> Sheet:
    """The cells of a table's file or a DataFrame, with `y` as their labels where it is given."""
    if source.path is None:
        parts = parts_of(source.content, labelled=True)
        return _with_labels(sheet_of_frame(parts.x), parts, task)
    return tables.sheet_at(source, source.path, task)


def _with_labels(sheet: Sheet, parts: Parts, task: Task) -> Sheet:
    if parts.y is None:
        return sheet
    y = parts.y
    if task.table and task.table.outcome:  # measurements, which are read and cut as cells are
        y = np.array([text_of(cell_of(value)) or "NA" for value in y.flat]).reshape(y.shape)
    labels = read_labels(y, parts.classes, len(sheet), task, sheet.name)
    return replace(sheet, given_labels=[labels.classes[index] for index in labels.indices])


def _open_parts(source: DataSource, parts: Parts, task: Task, labelled: bool) -> Dataset:
    x, name = parts.x, "the arrays"
    if is_frame(x):
        sheet = _with_labels(sheet_of_frame(x), parts, task)
        return tables.from_sheet(source, sheet, task, labelled=labelled)
    source.refuse_columns(name)
    if source.group_setting is not None:
        raise OneShotError(
            name,
            f"has no column '{source.group}' to give the groups",
            "Give group= a name for each row, or use a table or an .npz that holds them",
        )
    if isinstance(x, Items):
        name = "the dataset"
        labels = read_labels(parts.y, parts.classes, len(x), task, name) if labelled else None
        return chosen_rows(from_items(x, labels, task), source, task, source.group)
    if isinstance(x, np.ndarray):
        check_layout(x.shape, x.dtype, task, name, labelled=labelled)
        labels = read_labels(parts.y, parts.classes, len(x), task, name) if labelled else None
        rows = from_chunks(name, x.shape, partial(in_chunks, x), labels, task)
        return chosen_rows(rows, source, task, source.group)
    if labelled and parts.y is None:
        raise NoLabelsError("the texts", "have no labels", "Give (texts, labels)")
    sheet = _with_labels(tables.sheet_of_texts("the texts", x, task), parts, task)
    return tables.from_sheet(source, sheet, task, labelled=labelled)


def joined(parts: Sequence[Dataset]) -> Dataset:
    """Several labelled data sets, read one after another as one."""
    starts = np.cumsum([0, *map(len, parts)])
    names: list[str] = []
    indices = []
    for part in parts:
        indices.append(part.labels.indices + len(names))
        names += part.labels.classes

    labels = Labels.joined(names, np.concatenate(indices), Task())
    if groups := [part.labels.groups for part in parts if part.labels.groups]:
        owners = (name for own in groups for name in own.by_row())
        labels = labels.grouped(Groups.of(groups[0].setting, owners))

    def named_people() -> Groups | None:
        found = [part.named_people() for part in parts]
        if (first := next(filter(None, found), None)) is None:
            return None
        pairs = zip(found, parts, strict=True)
        cells = [c for own, part in pairs for c in (own.by_row() if own else [""] * len(part))]
        return Groups.of_identifiers(first.setting, cells)

    tables = [part.values for part in parts if part.values]
    values = {name: np.concatenate([own[name] for own in tables]) for name in parts[0].values or ()}

    def read(size: int, first: int) -> Iterator[Prepared]:
        for part, start in zip(parts, starts.tolist(), strict=False):
            if first < start + len(part):
                yield from part.read(size, max(0, first - start))

    def write(rows: Indices, own: Labels, path: Path) -> Path:
        places: list[int] = np.unique(np.searchsorted(starts, rows, "right") - 1).tolist()
        (place,) = places  # parts may be stored differently, so rows come from only one
        return parts[place].write(rows - starts[place], own, path)

    return Dataset(
        listing((part.name for part in parts), 3),
        range(starts[-1]),
        read,
        write,
        labels,
        parts[0].shape,
        values=values or None,
        named_people=named_people,
        column=lambda name: [cell for part in parts for cell in part.cells(name)],
    )
