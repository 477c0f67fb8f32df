"""Checks on paths, made before the work that reads or writes them."""

import os
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from oneshotfl.common.errors import OneShotError, as_path, unreadable
from oneshotfl.common.folders import is_writable, nearest_existing
from oneshotfl.storage.output import PathLike

PRIVATE_START = b"oneshotfl private key. Keep it to yourself.\n"


class Kind(Enum):
    """What a command writes: its name in messages, and a pattern for how such a file begins."""

    WEIGHTS = "a site's file or a model", rb'.{8}\{"__metadata__":\{"card"'
    SEALED = "an encrypted file", rb"oneshotfl sealed"
    ONNX = "an exported model", rb"\x08.\x12\x09oneshotfl"
    MODEL_CARD = "a model card", rb"<!-- A oneshotfl model card"
    COUNTS = "a file of counts", rb'\{("format": \d+, )?"kind": "counts"'
    PREDICTIONS = "a table of predictions", rb"id,label,confidence,unknown\b"
    FIGURES = (
        "a table of figures",
        rb"class,rows,known,|id,label,towards,|column,value,reference,|method,partition,seed,"
        rb"|data,(method|setup|variant),",
    )
    RESULTS = "a run's results", rb'\{\s*("method": "[^"]*",\s*"partition|"title": .*?"size)":'
    PAGE = "a report", rb"\s*<!doctype html>.*content=\"default-src 'none'; img-src data:; style"
    REQUEST = "a request", rb'\{\s*"format": "oneshotfl request'
    RELEASE = "a helper's release", rb'.{8}\{"__metadata__":\{"release"'
    TASK = "a task", rb"# A oneshotfl task"

    def __init__(self, title: str, start: bytes) -> None:
        self.title, self._start = title, start

    def begins(self, content: bytes) -> bool:
        return bool(re.match(self._start, content.removeprefix(b"\xef\xbb\xbf"), re.DOTALL))


def existing(path: Path, remedy: str = "Save the data to a file first") -> Path:
    """Refuse an input that is absent, or is a pipe or a device, which may never end."""
    try:
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    if not (path.is_file() or path.is_dir()):
        raise OneShotError(path, "is not a regular file", remedy)
    return path


def check_output(output: PathLike, kind: Kind, *inputs: object) -> Path:
    """An output may replace only an empty file, or an earlier output of its own kind.

    It never replaces one of `inputs`. Those that are not paths, such as arrays, are passed over.
    """
    path, remedy = as_path(output), "Give another output path"
    if os.path.isdir(path) or os.fspath(output).endswith(("/", os.sep)):  # noqa: PTH112
        raise OneShotError(output, "is a folder", "Give the name of a file to write")
    if os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
        if not path.is_file():
            raise OneShotError(output, "is not a regular file", remedy)
        check_not_input(output, *inputs)
        start = _start(path)
        if start.startswith(PRIVATE_START[:21]):
            raise OneShotError(output, "is a private key, which is never replaced", remedy)
        is_task = kind is Kind.TASK and path.suffix.lower() == ".toml"  # perhaps written by hand
        if path.stat().st_size and not (kind.begins(start) or is_task):
            other = next((one.title for one in Kind if one.begins(start)), None)
            cause = f"is {other}" if other else f"exists and is not {kind.title} from oneshotfl"
            raise OneShotError(
                output, f"{cause}, so it is never replaced", f"{remedy}, or delete it first"
            )
    check_folder(path.parent, subject=output)
    return path


def check_not_input(output: PathLike, *inputs: object) -> None:
    for source in inputs:
        with suppress(OSError):
            if isinstance(source, str | os.PathLike) and Path(output).samefile(source):
                raise OneShotError(output, "is also an input", "Give another output path")


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(4096)
    return b""


def check_folder(folder: Path, subject: PathLike | None = None) -> Path:
    """Refuse a folder that can be neither written in nor created."""
    if not is_writable(folder):
        raise OneShotError(
            subject or folder,
            f"cannot be written, since {nearest_existing(folder)} is not a writable folder",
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
