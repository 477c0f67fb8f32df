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
from oneshotfl.data.arrays import (
    Array,
    check_layout,
    chosen_rows,
    from_chunks,
    in_chunks,
    read_labels,
)
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.groups import Groups
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource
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
_OWN_ARRAYS = ("x", "y", "classes")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") and path.is_file()


def open_arrays(source: DataSource, path: Path, task: Task, *, labelled: bool) -> Dataset:
    name = name_of(path)
    source.refuse_columns(name)
    shape, dtype = layout_of_x(path)
    if _is_npy(path):
        check_layout(shape, dtype, task, name, labelled=labelled)
        labels = read_labels(None, None, shape[0], task, name) if labelled else None
        return from_chunks(name, shape, partial(_npy_chunks, path), labels, task)
    modality_of(task).check_array(shape, dtype, name)
    labels = None
    if labelled:
        labels = read_labels(_array(path, "y"), _array(path, "classes"), shape[0], task, name)
    people = cache(partial(_named_people, path, shape[0]))
    rows = from_chunks(name, shape, partial(_npz_chunks, path), labels, task, people)
    groups = _group_array(path, source.group_setting, task.group if labelled else None)
    return chosen_rows(replace(rows, column=partial(_column, path, shape[0])), source, task, groups)


def layout_of_x(path: Path) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if _is_npy(path):
        x = _mapped(path)
        return x.shape, x.dtype
    if "x" not in (sizes := _sizes(path)):
        raise OneShotError(
            path,
            f"has no array named x (it has {listing(sizes) or 'none'})",
            "Save it with numpy.savez(file, x=pictures, y=labels)",
        )
    with _member(path, "x") as (stream, shape, is_column_major, dtype):
        if dtype.hasobject:
            raise _pickled(path, "x", "Stack pictures of one size, or use folders of picture files")
        if stream.tell() + math.prod(shape) * dtype.itemsize != sizes["x"]:
            raise ValueError("x is not as long as its header says")
    if is_column_major:
        _check_size(path, "x", sizes["x"])
    return shape, dtype


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _npy_chunks(path: Path, size: int) -> Iterator[Array]:
    """The file is mapped anew for each chunk, since Windows cannot delete one that is mapped."""
    for start in range(0, len(_mapped(path)), size):
        yield np.array(_mapped(path)[start : start + size])


def _npz_chunks(path: Path, size: int) -> Iterator[Array]:
    with _member(path, "x") as (stream, shape, is_column_major, dtype):
        if is_column_major:  # its rows are interleaved, so it cannot be streamed
            yield from in_chunks(
                np.frombuffer(stream.read(), dtype).reshape(shape, order="F"), size
            )
            return
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        for start in range(0, shape[0], size):
            rows = min(size, shape[0] - start)
            yield np.frombuffer(stream.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])


def _named_people(path: Path, rows: int) -> Groups | None:
    titles = []
    for title in (title for title in _sizes(path) if title not in _OWN_ARRAYS):
        with _member(path, title) as (_, shape, _, dtype):
            if shape in ((rows,), (rows, 1)) and dtype.kind in "iufSU":
                titles.append(title)
            elif is_personal(title):
                warn(
                    f"{path}: its array {title} cannot say whose each row is. Save it with one "
                    f"number or text for each row, as {title}.astype(str)."
                )

    def cells(title: str) -> list[str]:
        return [text_of(cell_of(value)) for value in _array(path, title).ravel().tolist()]

    return identifier_among(titles, cells, {})


def _column(path: Path, rows: int, name: str) -> list[str]:
    if (values := _array(path, name)) is None or values.shape != (rows,):
        raise OneShotError(
            path, f"has no array '{name}' with one value for each row", "Save it with one"
        )
    return [str(value) for value in values.astype(str)]


def _group_array(path: Path, needed: str | None, usual: str | None) -> Any:
    if (name := needed or usual) is None:
        return None
    if name in _OWN_ARRAYS:
        raise OneShotError(path, f"its array {name} cannot be the groups too", "Name another")
    if (groups := _array(path, name)) is None and needed:
        raise OneShotError(
            path, f"has no array named {name} to give the groups", "Add it, with one for each row"
        )
    return groups


def _array(path: Path, name: str) -> Any:
    """A whole array, or None if the file has none of that name."""
    if (size := _sizes(path).get(name)) is None:
        return None
    _check_size(path, name, size)
    with _member(path, name) as (stream, shape, is_column_major, dtype):
        if dtype.hasobject:
            raise _pickled(path, name, f"Save it as {name}.astype(str)")
        values = np.frombuffer(stream.read(), dtype)
        return values.reshape(shape, order="F" if is_column_major else "C")


def _check_size(path: Path, name: str, unpacked: int) -> None:
    remedy = "Divide it, or save x as numbers in C order, which is streamed"
    within(unpacked, MOST_UNPACKED_BYTES, f"bytes in {name}", path, remedy)


def _pickled(path: Path, name: str, remedy: str) -> OneShotError:
    return OneShotError(path, f"{name} holds pickled objects, which are never loaded", remedy)


def _mapped(path: Path) -> Any:
    with _refusing_damage(path):
        return npy.open_memmap(path, "r")


def _sizes(path: Path) -> dict[str, int]:
    """Each array's name and unpacked size."""
    with _refusing_damage(path), zipfile.ZipFile(path) as archive:
        members = [one for one in archive.infolist() if one.filename.endswith(".npy")]
    return {one.filename.removesuffix(".npy"): one.file_size for one in members}


@contextmanager
def _member(path: Path, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, Any]]:
    """A stream at an array's first value, its shape, whether it is column-major, and its type."""
    with (
        _refusing_damage(path),
        zipfile.ZipFile(path) as archive,
        archive.open(f"{name}.npy") as stream,
    ):
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        yield stream, *read_header(stream)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None
    except _DAMAGE as error:
        kind = ".npy file of numbers" if _is_npy(path) else ".npz file"
        raise OneShotError(
            path, f"is not a whole {kind} ({error})", "Copy it again, or save it again"
        ) from None
