"""Writing so that a path holds either the earlier file or the whole new one."""

import csv
import io
import os
import secrets
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import spreadsheet_text

PathLike = str | os.PathLike[str]

_PARTIAL = ".oneshotfl-*.partial"
_ABANDONED_SECONDS = 24 * 3600


def partial_name() -> str:
    """For an output that is still being written. It is hidden, so no reader takes it for data."""
    return _PARTIAL.replace("*", secrets.token_hex(6))


@contextmanager
def _partial_in(folder: Path) -> Iterator[Path]:
    """An unused path, which is cleared at the end. So is what killed writes left a day ago."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob(_PARTIAL):
        with suppress(OSError):
            if time.time() - old.lstat().st_mtime > _ABANDONED_SECONDS:
                _remove(old)
    path = folder / partial_name()
    try:
        yield path
    finally:
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        (shutil.rmtree if path.is_dir() else os.unlink)(path)


def holds_files(folder: Path) -> bool:
    """Whether there is anything in it besides what a killed write left."""
    return folder.exists() and any(not entry.match(_PARTIAL) for entry in folder.iterdir())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` only once they are all on disk."""
    target = path.resolve()  # write through a link instead of replacing it
    with _writing(path), _partial_in(target.parent) as partial:
        with partial.open("xb") as stream:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield stream
            _to_disk(stream)
        partial.replace(target)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder whose contents appear at `path`, absent or empty, only once they are complete."""
    target = path.resolve()
    exists = target.exists()
    # An existing folder is filled, not replaced: it may be a mount point or the working folder.
    with _writing(path), _partial_in(target if exists else target.parent) as partial:
        partial.mkdir()
        yield partial
        if exists:
            for entry in list(partial.iterdir()):
                entry.rename(target / entry.name)
        else:
            partial.rename(target)


def _to_disk(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OneShotError(
            path,
            f"could not be written ({error.strerror or error}), and any earlier file is unchanged",
            "Free some space or give another output path",
        ) from None


def write_private(path: Path, content: bytes) -> None:
    """A new file that only its owner can read. Raises `FileExistsError` rather than replace one.

    Of several writers exactly one succeeds, and the file appears whole.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _partial_in(path.parent) as partial:
        _create_private(partial, content)
        try:
            path.hardlink_to(partial)
        except OSError:  # the name is taken, or the file system has no links
            _create_private(path, content)


def _create_private(path: Path, content: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        try:
            stream.write(content)
            _to_disk(stream)
        except BaseException:
            stream.close()  # Windows cannot delete an open file
            path.unlink()
            raise


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_arrays(path: Path, **arrays: Any) -> None:
    """As `np.savez`, which cannot take an array named "file"."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which users' text stays text."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()
