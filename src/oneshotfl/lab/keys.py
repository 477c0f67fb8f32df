"""Names for pieces of work, which change whenever anything that went into the work does."""

import hashlib
import inspect
import json
import secrets
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from oneshotfl.common.validation import Record

_VERSION = version("oneshotfl")


def key_of(*parts: object) -> str:
    """Parts are JSON values, records, arrays, or users' functions and classes."""
    text = json.dumps([_VERSION, *parts], sort_keys=True, default=_identity)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _identity(part: Any) -> object:
    if isinstance(part, Record):
        return part.plain()
    if (torch := sys.modules.get("torch")) and torch.is_tensor(part):
        part = part.detach().cpu().numpy()
    if isinstance(part, np.ndarray | np.generic):
        return hashlib.sha256(part.tobytes()).hexdigest(), part.shape
    if inspect.isfunction(part) or inspect.isclass(part):
        try:
            source = inspect.getsource(part), Path(inspect.getfile(part)).read_bytes().hex()
            return key_of(source, list(_values_read(part, {part})))
        except (OSError, TypeError, ValueError):
            pass
    return secrets.token_hex()  # what cannot be seen into is never taken for an earlier run's


def _values_read(code: Any, seen: set[object]) -> Iterator[object]:
    """The defaults, captured variables and globals that code uses, and that its helpers use."""
    if inspect.isclass(code):
        values = [value for name, value in vars(code).items() if not name.startswith("__")]
        values += filter(inspect.isfunction, vars(code).values())
    else:
        values = [code.__defaults__, code.__kwdefaults__]
        values += [cell.cell_contents for cell in code.__closure__ or ()]
        values += [code.__globals__[n] for n in _names(code.__code__) if n in code.__globals__]
    for value in values:
        if inspect.isfunction(value) or inspect.isclass(value):
            yield value.__qualname__
            if value.__module__ == code.__module__ and value not in seen:
                seen.add(value)
                yield from _values_read(value, seen)
        elif not inspect.ismodule(value):
            yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
