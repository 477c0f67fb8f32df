"""Packages that only some uses need."""

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

from oneshotfl.common.errors import OneShotError


class MissingExtraError(OneShotError):
    """The fault is not the file's, so skipping the file is no way round it."""


def needed(module: str, extra: str, subject: str | os.PathLike[str]) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtraError(
            subject,
            f"needs the package {module.partition('.')[0]}",
            f'Install the extra [{extra}]: in a clone of oneshotfl, run pip install ".[{extra}]"',
        ) from None


@contextmanager
def silenced() -> Iterator[None]:
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)


def need_torch(subject: str | os.PathLike[str]) -> Any:
    """For pictures and networks. Call it before importing a module that imports PyTorch."""
    return needed("torch", "torch", subject)


def checked_device(name: object) -> str:
    """`auto` and `cpu` pass without PyTorch, which only what runs on a device imports."""
    if (name := str(name)) not in ("auto", "cpu"):
        if not re.fullmatch(r"cuda(:(0|[1-9][0-9]?))?", name):
            remedy = "Use auto, cpu, cuda or cuda:N"
            raise OneShotError("--device", f"'{name}' is not a device", remedy)
        if int(name.partition(":")[2] or 0) >= need_torch("--device").cuda.device_count():
            cause = f"PyTorch finds no device '{name}' here"
            raise OneShotError("--device", cause, "Use --device cpu or auto")
    return name
