"""What an output may never replace, checked before the work that makes it."""

import os
from contextlib import suppress
from pathlib import Path

from oneshotfl.common.errors import OneShotError, as_path
from oneshotfl.storage.output import PathLike

PRIVATE_START = b"oneshotfl private key. Keep it to yourself.\n"
_CARD_START = b'{"__metadata__":{"card"'
_NEVER_OUTPUTS = {
    *(".npz", ".npy", ".py", ".pub", ".xlsx", ".xlsm", ".xls", ".parquet", ".dcm"),
    *(".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".sas7bcat", ".xpt"),
    *(".avif", ".jp2", ".pgm", ".ppm"),
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
}
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".toml", ".gz", ".bz2", ".xz", ".zip"}
_OWN_STARTS = (b"id,label,confidence,unknown\n", b"<!doctype html>", b"# A oneshotfl task.")


def check_output(output: PathLike, *inputs: object) -> Path:
    """Refuse now what would fail, or destroy an input, after long work.

    Inputs that are not paths (arrays, None) are passed over.
    """
    path = as_path(output)
    if os.path.isdir(path) or os.fspath(output).endswith(("/", os.sep)):  # noqa: PTH112
        raise OneShotError(output, "is a folder", "Give the name of a file to write")
    if os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
        if not path.is_file():
            raise OneShotError(output, "is not a regular file", "Give another output path")
        if path.suffix.lower() in _NEVER_OUTPUTS or _start(path)[128:] == b"DICM":
            raise OneShotError(
                output, "holds data or code, which is never replaced", "Give another output path"
            )
        if _start(path).startswith(PRIVATE_START[:21]):
            raise OneShotError(
                output, "is a private key, which is never replaced", "Give another path"
            )
        for source in inputs:
            with suppress(OSError):
                if isinstance(source, str | os.PathLike) and _is_read_from(path, Path(source)):
                    raise OneShotError(output, "is also an input", "Give another output path")
    check_folder(path.parent, subject=output)
    return path


def _is_read_from(path: Path, source: Path) -> bool:
    """Whatever lies in a folder of data counts as data, unless it is plainly an earlier output."""
    if path.samefile(source):
        return True
    if not source.is_dir() or not any(
        parent.samefile(source) for parent in (*path.absolute().parents, *path.resolve().parents)
    ):
        return False
    start = _start(path)
    return not (start.lstrip().startswith(_OWN_STARTS) or start[8:].startswith(_CARD_START))


def check_text_output(output: PathLike, *inputs: object) -> Path:
    """As `check_output`, for a table or a page: it never takes a site file's or a model's place."""
    path = check_output(output, *inputs)
    if _start(path)[8:].startswith(_CARD_START):
        raise OneShotError(
            output, "is a site's file or a model, which text never replaces", "Give another path"
        )
    return path


def check_binary_output(output: PathLike, *inputs: object) -> Path:
    """As `check_output`, for a site's file or a model: it never replaces a table or a task."""
    path = check_output(output, *inputs)
    if (
        path.suffix.lower() in _TEXT_SUFFIXES
        and not _start(path)[8:].startswith(_CARD_START)
        and path.exists()
    ):
        raise OneShotError(output, "holds text, which this would replace", "Give another path")
    return path


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(132)
    return b""


def check_folder(folder: Path, subject: PathLike | None = None) -> Path:
    """Refuse a folder that can be neither written in nor created."""
    folders = (folder.absolute(), *folder.absolute().parents)
    nearest = next(filter(os.path.exists, folders), folders[-1])
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OneShotError(
            subject or folder,
            f"cannot be written, since {nearest} is not a writable folder",
            "Give another output path",
        )
    return folder


def check_outside(folder: Path, data: object) -> None:
    """New pictures inside a folder of class folders would be read as one more class."""
    if isinstance(data, str | os.PathLike) and folder.resolve().is_relative_to(
        as_path(data).resolve()
    ):
        raise OneShotError(folder, f"is inside the data, {data}", "Give a folder outside it")


def check_distinct(*outputs: Path | None) -> None:
    given = [path for path in outputs if path is not None]
    for index, path in enumerate(given):
        if path.resolve() in [earlier.resolve() for earlier in given[:index]]:
            raise OneShotError(path, "is given for two outputs", "Give each its own path")
