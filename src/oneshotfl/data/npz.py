"""`.npz` files with `x`, `y` and `classes`, and `.npy` files of `x` alone. `x` is streamed."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from oneshotfl.common.errors import OneShotError, name_of, unreadable, warn
from oneshotfl.common.limits import MOST_UNPACKED_BYTES, within
from oneshotfl.common.wording import listing
from oneshotfl.data.arrays import Array, check_layout, from_chunks, in_chunks, read_labels
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.groups import Groups
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.tables.cells import cell_of, text_of
from oneshotfl.data.tables.identifiers import identifier_among, is_personal
from oneshotfl.formats.task import Task

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") and path.is_file()


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def layout_of_x(path: Path) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if _is_npy(path):
        x = _mapped(path)
        return x.shape, x.dtype
    with _archive(path) as archive:
        if "x.npy" not in archive.namelist():
            found = listing(name.removesuffix(".npy") for name in archive.namelist())
            raise OneShotError(
                path,
                f"has no array named x (it has {found or 'none'})",
                "Save it with numpy.savez(file, x=pictures, y=labels)",
            )
        with archive.open("x.npy") as stream:
            shape, column_major, dtype = _header(stream)
            if stream.tell() + math.prod(shape) * dtype.itemsize != _size(archive, dtype, path):
                raise ValueError("x is not as long as its header says")
        if column_major:
            _check_size(archive, "x", path)
    return shape, dtype


def from_npy(path: Path, task: Task, *, labelled: bool) -> Dataset:
    """The file is mapped anew for each chunk, since Windows cannot delete one that is mapped."""
    (shape, dtype), name = layout_of_x(path), name_of(path)
    check_layout(shape, dtype, task, name, labelled=labelled)
    labels = read_labels(None, None, shape[0], task, name) if labelled else None

    def chunks(size: int) -> Iterator[Array]:
        return (np.array(_mapped(path)[at : at + size]) for at in range(0, shape[0], size))

    return from_chunks(name, shape, chunks, labels, task)


def from_npz(path: Path, task: Task, *, labelled: bool) -> Dataset:
    (shape, dtype), labels = layout_of_x(path), None
    modality_of(task).check_array(shape, dtype, name_of(path))
    if labelled:
        y, classes = _whole_arrays(path, "y", "classes")
        labels = read_labels(y, classes, shape[0], task, name_of(path))
    people = cache(partial(_named_people, path, shape[0]))
    rows = from_chunks(name_of(path), shape, partial(_chunks, path), labels, task, people)
    return replace(rows, column=partial(_column, path, shape[0]))


def _named_people(path: Path, rows: int) -> Groups | None:
    titles = []
    with _archive(path) as archive:
        arrays = (name[:-4] for name in archive.namelist() if name.endswith(".npy"))
        for title in (title for title in arrays if title not in ("x", "y", "classes")):
            with archive.open(f"{title}.npy") as stream:
                shape, _, dtype = _header(stream)
            if shape in ((rows,), (rows, 1)) and dtype.kind in "iufSU":
                titles.append(title)
            elif is_personal(title):
                warn(
                    f"{path}: its array {title} cannot say whose each row is. Save it with one "
                    f"number or text for each row, as {title}.astype(str)."
                )

    def cells(title: str) -> list[str]:
        return [text_of(cell_of(value)) for value in _whole_arrays(path, title)[0].ravel().tolist()]

    return identifier_among(titles, cells, {})


def _column(path: Path, rows: int, name: str) -> list[str]:
    (values,) = _whole_arrays(path, name)
    if values is None or values.shape != (rows,):
        raise OneShotError(
            path, f"has no array '{name}' with one value for each row", "Save it with one"
        )
    return [str(value) for value in values.astype(str)]


def _whole_arrays(path: Path, *names: str) -> tuple[Any, ...]:
    with _archive(path) as archive:
        return tuple(_whole(archive, name, path) for name in names)


def group_array(path: Path, needed: str | None, usual: str | None) -> Array | None:
    if (name := needed or usual) is None:
        return None
    if name in ("x", "y", "classes"):
        raise OneShotError(path, f"its array {name} cannot be the groups too", "Name another")
    groups: Array | None = _whole_arrays(path, name)[0]
    if needed and groups is None:
        raise OneShotError(
            path, f"has no array named {name} to give the groups", "Add it, with one for each row"
        )
    return groups


def _mapped(path: Path) -> Array:
    try:
        mapped: Array = npy.open_memmap(path, "r")
    except OSError as error:
        raise unreadable(path, error) from None
    except _DAMAGE as error:
        raise OneShotError(
            path, f"is not a whole .npy file of numbers ({error})", "Save it again"
        ) from None
    return mapped


def _check_size(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    unpacked = archive.getinfo(f"{name}.npy").file_size
    remedy = "Divide it, or save x as numbers in C order, which is streamed"
    within(unpacked, MOST_UNPACKED_BYTES, f"bytes in {name}", path, remedy)


def _size(archive: zipfile.ZipFile, dtype: np.dtype[Any], path: Path) -> int:
    if dtype.hasobject:
        raise _pickled(path, "x", "Stack pictures of one size, or use folders of picture files")
    return archive.getinfo("x.npy").file_size


def _chunks(path: Path, size: int) -> Iterator[Array]:
    with _archive(path) as archive, archive.open("x.npy") as stream:
        shape, column_major, dtype = _header(stream)
        if column_major:  # its rows are interleaved, so it cannot be streamed
            yield from in_chunks(
                np.frombuffer(stream.read(), dtype).reshape(shape, order="F"), size
            )
            return
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        for start in range(0, shape[0], size):
            rows = min(size, shape[0] - start)
            yield np.frombuffer(stream.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])


def _whole(archive: zipfile.ZipFile, name: str, path: Path) -> Array | None:
    if f"{name}.npy" not in archive.namelist():
        return None
    _check_size(archive, name, path)
    with archive.open(f"{name}.npy") as stream:
        shape, column_major, dtype = _header(stream)
        if dtype.hasobject:
            raise _pickled(path, name, f"Save it as {name}.astype(str)")
        return np.frombuffer(stream.read(), dtype).reshape(
            shape, order="F" if column_major else "C"
        )


def _pickled(path: Path, name: str, remedy: str) -> OneShotError:
    return OneShotError(path, f"{name} holds pickled objects, which are never loaded", remedy)


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise unreadable(path, error) from None
    except _DAMAGE as error:
        raise OneShotError(
            path, f"is not a whole .npz file ({error})", "Copy it again, or save it again"
        ) from None
