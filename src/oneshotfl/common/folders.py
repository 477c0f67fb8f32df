"""Where this machine keeps what can be fetched or computed again, and what cannot."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from oneshotfl.common.errors import warn


def cache_folder() -> Path:
    return _usual("ONESHOTFL_CACHE", ".cache") or Path(_scratch().name, "cache")


def state_folder() -> Path:
    """For records that must outlive the cache, which may be deleted at any time."""
    return _usual("ONESHOTFL_STATE", ".local/state") or _temporary_state()


def has_lasting_cache() -> bool:
    return _usual("ONESHOTFL_CACHE", ".cache") is not None


def nearest_existing(folder: Path) -> Path:
    folders = (folder.absolute(), *folder.absolute().parents)
    return next(filter(os.path.exists, folders), folders[-1])


def is_writable(folder: Path) -> bool:
    """Whether files can be written in it, once it has been created if need be."""
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _usual(variable: str, in_home: str) -> Path | None:
    """None for a user who has no home folder or may not write there, as in many containers."""
    if given := os.environ.get(variable):
        return Path(given)
    with suppress(RuntimeError):
        folder = Path.home() / in_home / "oneshotfl"
        if os.path.isdir(folder) or is_writable(folder):  # noqa: PTH112 - it never raises
            return folder
    return None


@cache
def _scratch() -> "TemporaryDirectory[str]":
    """Private to this process, and removed when it ends."""
    return TemporaryDirectory(prefix="oneshotfl-", ignore_cleanup_errors=True)


@cache
def _temporary_state() -> Path:
    warn(
        "This user has no home folder to write in, so the secret behind the noise and the record "
        "of spent budgets end with this run. Send only one file, or set ONESHOTFL_STATE."
    )
    return Path(_scratch().name, "state")
