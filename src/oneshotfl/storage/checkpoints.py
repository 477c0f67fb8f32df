"""Long training keeps its state beside its output, and resumes from there after a kill.

A checkpoint is used only by the very same work, so it can change the time but never the result.
"""

import hashlib
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.storage.output import write_arrays

State = Mapping[str, NDArray[Any]]

_SECONDS = 120.0


class Checkpoints:
    def __init__(self, folder: Path, identity: Callable[[], object]) -> None:
        self.folder, self.identity = folder, cache(identity)
        self.interval, self.last_saved, self.stages = _interval(), time.monotonic(), 0


class Stage:
    """One loop of a training: the sums, a network, or a stack of teachers."""

    def __init__(self, checkpoints: Checkpoints | None) -> None:
        self._checkpoints, self._start_digest = checkpoints, b""
        if checkpoints is not None:
            checkpoints.stages += 1
            self._path = checkpoints.folder / f"stage-{checkpoints.stages}.npz"

    def resumed(self, start: Callable[[], State] = dict) -> State | None:
        """What was saved by the same work. `start` is its state so far, which must match too."""
        if self._checkpoints is None:
            return None
        digest = hashlib.sha256()
        for value in start().values():
            digest.update(value.tobytes())
        self._start_digest = digest.digest()
        if not self._path.exists():
            return None
        with (
            suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile),
            np.load(self._path) as saved,
        ):
            if saved["key"].tobytes() == self._key():
                state = {name: saved[name] for name in saved if name != "key"}
                warn(f"{self._checkpoints.folder}: going on from this checkpoint.")
                return state
        warn(f"{self._path}: is damaged, or is for other data or settings, so it is not used.")
        return None

    def save_if_due(self, state: Callable[[], State], *, is_last: bool = False) -> None:
        """A stage that was long enough for a checkpoint also keeps its end."""
        if (checkpoints := self._checkpoints) is None:
            return
        if time.monotonic() - checkpoints.last_saved < checkpoints.interval and not (
            is_last and self._path.exists()
        ):
            return
        try:
            checkpoints.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it has no noise
            write_arrays(self._path, key=np.frombuffer(self._key(), np.uint8), **state())
        except (OSError, OneShotError):
            warn(f"{checkpoints.folder}: could not be written, so training goes on without it.")
        checkpoints.last_saved = time.monotonic()

    def _key(self) -> bytes:
        assert self._checkpoints is not None
        versions = np.__version__, find_spec("torch") and version("torch")
        work = repr((self._checkpoints.identity(), versions)).encode(errors="backslashreplace")
        return hashlib.sha256(work + self._start_digest).digest()


@contextmanager
def checkpointing(output: Path, identity: Callable[[], object]) -> Iterator[Checkpoints]:
    """`identity` gives all that the result depends on. It is called only if the work is long."""
    folder = output.with_name(f"{output.name}.checkpoint")
    yield Checkpoints(folder, identity)
    with suppress(OSError):
        if all(
            entry.match("stage-*.npz") or entry.match("*.partial") for entry in folder.iterdir()
        ):
            shutil.rmtree(folder)


def _interval() -> float:
    text = os.environ.get("ONESHOTFL_CHECKPOINT_SECONDS")
    try:
        return float(text) if text else _SECONDS
    except ValueError:
        raise OneShotError(
            "ONESHOTFL_CHECKPOINT_SECONDS", f"'{text}' is not a number", "Give seconds, or inf"
        ) from None


@dataclass(frozen=True)
class Monitor:
    checkpoints: Checkpoints | None = None
    epoch_seconds: list[float] | None = None
    """Gets the seconds that each epoch takes, augmentation included."""


UNMONITORED = Monitor()
