"""Where this machine keeps what can be fetched or computed again, and what cannot."""

import os
from pathlib import Path

from oneshotfl.common.errors import OneShotError


def cache_folder() -> Path:
    return _folder("ONESHOTFL_CACHE", ".cache")


def state_folder() -> Path:
    """For records that must outlive the cache, which may be deleted at any time."""
    return _folder("ONESHOTFL_STATE", ".local/state")


def _folder(variable: str, in_home: str) -> Path:
    try:
        return Path(os.environ.get(variable) or Path.home() / in_home / "oneshotfl")
    except RuntimeError:
        raise OneShotError(
            variable, "is not set, and this user has no home folder", "Set it to a folder of yours"
        ) from None
