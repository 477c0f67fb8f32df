"""Packages that only some uses need."""

import os
from importlib import import_module
from typing import Any

from oneshotfl.errors import OneShotError


def needed(module: str, extra: str, subject: str | os.PathLike[str]) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise OneShotError(
            subject,
            f"needs the package {module.partition('.')[0]}",
            f"Install oneshotfl again with the extra [{extra}]",
        ) from None
