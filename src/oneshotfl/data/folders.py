"""Folders of pictures. The first level of folders names the classes."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.pictures import decode, is_picture
from oneshotfl.data.preparation import prepare, rows_at_once
from oneshotfl.errors import OneShotError, unreadable, warn
from oneshotfl.names import is_name, natural_order
from oneshotfl.task import Task
from oneshotfl.wording import counted, listing

_SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_LAYOUT = "Put each class's pictures in a folder named after the class, and give their parent"


def from_folder(folder: Path, task: Task, *, labelled: bool) -> Dataset:
    files = list(_walk(folder, "", frozenset()))
    ids = [name for name in files if is_picture(name)]
    if not ids:
        raise OneShotError(folder, "holds no pictures (PNG, JPEG, TIFF, BMP, WebP...)", _LAYOUT)
    labels = _labels(folder, ids, task) if labelled else None
    if others := [name for name in files if not is_picture(name)]:
        warn(
            f"{folder}: left out {counted(len(others), 'file')} of a type that is not read as "
            f"a picture: {listing(others, 5)}."
        )
    return _dataset(str(folder), folder, ids, task, labels)


def from_picture(path: Path, task: Task) -> Dataset:
    return _dataset(str(path), path.parent, [path.name], task, None)


def _dataset(name: str, folder: Path, ids: list[str], task: Task, labels: Labels | None) -> Dataset:
    def write(rows: Indices, _: Labels, target: Path) -> Path:
        for row in rows:
            try:
                (target / ids[row]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / ids[row], target / ids[row])
            except OSError as error:
                raise OneShotError(
                    folder / ids[row],
                    f"could not be copied ({error.strerror or error})",
                    "Check the file, and the space left for the output",
                ) from None
        return target

    return Dataset(name, ids, lambda size: _batches(folder, ids, size, task), write, labels)


def _walk(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[str]:
    """Relative paths in natural order. Links are followed, but never in a circle."""
    if (real := folder.resolve()) in parents:
        return
    try:
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in entries}
    except OSError as error:
        raise unreadable(folder, error) from None
    for name in sorted(is_folder, key=natural_order):
        if name.startswith(".") or name.lower() in _SYSTEM_NAMES:
            continue
        if is_folder[name]:
            yield from _walk(folder / name, f"{prefix}{name}/", parents | {real})
        else:
            yield prefix + name


def _labels(folder: Path, ids: Sequence[str], task: Task) -> Labels:
    if loose := [name for name in ids if "/" not in name]:
        raise OneShotError(
            folder, f"has pictures outside any class folder ({listing(loose, 3)})", _LAYOUT
        )
    names, indices = np.unique([name.partition("/")[0] for name in ids], return_inverse=True)
    if unfit := [repr(name) for name in names.tolist() if not is_name(name)]:
        raise OneShotError(
            folder, f"the class folder {unfit[0]} has a blank or garbled name", "Rename it"
        )
    is_nested = all(name.count("/") > 1 for name in ids)
    splits = [name for name in names.tolist() if name.lower() in _SPLIT_NAMES]
    # One such name among others can be a class: trains are photographed too.
    if len(splits) > 1 or (is_nested and len(splits) == len(names)):
        raise OneShotError(
            folder,
            f"holds splits ({listing(splits)}), not classes",
            "Give one of those folders or, if they are classes, rename them",
        )
    if is_nested:
        warn(
            f"{folder}: the classes are the first level of folders ({listing(names)}). If the "
            "folders inside those are the classes, give that level's parent instead."
        )
    return Labels.joined(names.tolist(), indices, task)


def _batches(folder: Path, ids: Sequence[str], size: int, task: Task) -> Iterator[Tensor]:
    exact, size = task.images.pixel_range is not None, rows_at_once(size, task.images)
    for start in range(0, len(ids), size):
        paths = [folder / name for name in ids[start : start + size]]
        yield torch.cat(
            [prepare(decode(path, exact=exact)[None], task.images, str(path)) for path in paths]
        )
