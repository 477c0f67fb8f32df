"""Walking a folder, whose first level of folders names the classes."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import NoLabelsError, OneShotError, unreadable, warn
from oneshotfl.common.names import is_name, natural_order
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Labels
from oneshotfl.data.groups import Groups, is_pattern, names_by_pattern
from oneshotfl.data.source import DataSource
from oneshotfl.formats.task import Task

_SYSTEM_NAMES = {
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
    "desktop.ini",
    "dicomdir",
}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
LAYOUT = "Put each class's files in a folder named after the class, and give their parent"


def walk(folder: Path, prefix: str = "", parents: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Relative paths in natural order. Links are followed, but never in a circle."""
    if (real := folder.resolve()) in parents:
        return
    for name, is_folder in entries(folder):
        if is_folder:
            yield from walk(folder / name, f"{prefix}{name}/", parents | {real})
        else:
            yield prefix + name


def entries(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as scanned:
            found = [(entry.name, entry.is_dir()) for entry in scanned if _is_data(entry)]
    except OSError as error:
        raise unreadable(folder, error) from None
    return sorted(found, key=lambda entry: natural_order(entry[0]))


def _is_data(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_NAMES:
        return False
    # A broken link stays, to be reported. A pipe would never end.
    return entry.is_file() or entry.is_dir() or not Path(entry.path).exists()


def warn_of_others(folder: Path, others: Sequence[str], noun: str) -> None:
    if others:
        warn(
            f"{folder}: left out {counted(len(others), 'file')} of a type that is not read as "
            f"{noun}: {listing(others, 5)}."
        )


def empty_classes(folder: Path, ids: Sequence[str]) -> list[str]:
    used = {name.partition("/")[0] for name in ids}
    empty = [name for name, is_folder in entries(folder) if is_folder and name not in used]
    return [f"These folders give no rows, and so no class: {listing(empty)}."] if empty else []


def content_digest(folder: Path, ids: Sequence[str]) -> bytes:
    """Of the bytes and not the dates, so that a folder that is fetched again is still itself."""
    digest = hashlib.sha256()
    for name in ids:
        # A file that cannot be read is reported by its reader.
        with suppress(OSError), (folder / name).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.digest()


def copy_files(folder: Path, names: Sequence[str], copies: Sequence[Path]) -> None:
    for name, copy in zip(names, copies, strict=True):
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, copy)
        except OSError as error:
            raise OneShotError(
                folder / name,
                f"could not be copied ({error.strerror or error})",
                "Check the file, and the space left for the output",
            ) from None


def chosen_files(
    source: DataSource, name: str, ids: Sequence[str], labels: Labels | None, task: Task
) -> tuple[list[str], Labels | None, list[str]]:
    """The files of the chosen classes and their labels, with any groups that their names give.

    A file whose name gives none is left out, and returned as a fault.
    """
    is_kept, faults = np.ones(len(ids), bool), []
    if labels is not None:
        dropped = source.choice.dropped(labels.classes, task, name)
        is_kept = np.array([one not in dropped for one in labels.classes], bool)[labels.indices]
    pattern, usual = source.group_setting, source.usual_group
    if usual and is_pattern(usual):
        with suppress(OneShotError):  # a column's title may only look like a pattern
            pattern = usual if all(names_by_pattern(usual, ids, name)) else None
    if pattern is not None and not (labels and labels.groups):
        groups = names_by_pattern(pattern, ids, name)
        strays = [row for row, group in enumerate(groups) if not group and is_kept[row]]
        faults = [f"{ids[row]} has no group, since '{pattern}' finds none in it" for row in strays]
        is_kept[strays] = False
        labels = labels and labels.grouped(Groups.of(pattern, groups))
    if is_kept.all():
        return list(ids), labels, faults
    rows = np.flatnonzero(is_kept)
    labels = labels.of_rows(rows) if labels and len(rows) else None
    return [ids[row] for row in rows.tolist()], labels, faults


def folder_labels(folder: Path, ids: Sequence[str], task: Task) -> Labels:
    if loose := [name for name in ids if "/" not in name]:
        raise NoLabelsError(
            folder,
            f"has files outside any class folder ({listing(loose, 3)})",
            f"{LAYOUT}; or, for pictures, add a CSV of file and label",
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
