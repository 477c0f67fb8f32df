"""A folder of finished work. Each file is named by everything that went into it, so an interrupted
run finds what it had done, runs that need the same file share it, and nothing stale is ever used.
"""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import tomli_w
from numpy.random import Generator
from pydantic import TypeAdapter

from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.data.dataset import Indices
from oneshotfl.errors import OneShotError, SmallClassError
from oneshotfl.files.container import open_file
from oneshotfl.files.output import write_text
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.partitions import sample_rows
from oneshotfl.methods import family_of
from oneshotfl.privacy.ledger import rehearsal
from oneshotfl.receiver.assembly import fold
from oneshotfl.site.training import open_outside, train
from oneshotfl.task import Task

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Pool:
    """Labelled data, read once in full so that a fault shows before any training."""

    source: Data
    dataset: Dataset
    row_digests: list[bytes]
    fingerprint: str

    @classmethod
    def of(cls, source: Data, task: Task) -> "Pool":
        # Small pictures are enough to tell rows apart.
        dataset = open_data(source, task.prepared_for(pretrained=False), labelled=True)
        digests = dataset.row_digests()
        pictures, labels = np.frombuffer(b"".join(digests), np.uint8), dataset.labels
        return cls(source, dataset, digests, key_of(pictures, labels.classes, labels.indices))


@dataclass(frozen=True)
class Outside:
    """Rows of none of the classes, which every site has."""

    source: Data
    key: str

    @classmethod
    def of(cls, source: Data, task: Task) -> "Outside":
        digests = b"".join(open_outside(source, task).row_digests())
        return cls(source, hashlib.sha256(digests).hexdigest())


@dataclass(frozen=True)
class Share:
    """Some rows of a pool."""

    pool: Pool
    rows: Indices

    @classmethod
    def of_all(cls, source: Data, task: Task) -> "Share":
        pool = Pool.of(source, task)
        return cls(pool, np.arange(len(pool.dataset)))

    def sample(self, count: int, rng: Generator) -> "Share":
        labels = self.pool.dataset.labels.of_rows(self.rows)
        return Share(self.pool, self.rows[sample_rows(labels, count, rng)])

    @cached_property
    def key(self) -> str:
        return key_of(self.pool.fingerprint, self.rows)

    def rows_by_class(self) -> dict[str, int]:
        return self.pool.dataset.labels.of_rows(self.rows).rows_by_class()

    @contextmanager
    def on_its_own(self) -> Iterator[Data]:
        """Data that holds these rows and no others."""
        if len(self.rows) == len(self.pool.dataset):
            yield self.pool.source
            return
        with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
            yield self.pool.dataset.save_rows(self.rows, Path(folder) / "rows")


@dataclass(frozen=True)
class Job:
    """One site's training."""

    name: str
    share: Share
    task: Task
    seed: int
    outside: Outside | None = None

    @cached_property
    def key(self) -> str:
        definition = family_of(self.task.method).definition(self.task)
        outside = self.outside and self.outside.key
        return key_of(self.name, self.share.key, self.task, self.seed, definition, outside)


@dataclass(frozen=True)
class Trained:
    bytes: int
    seconds: float
    has_small_classes: bool


class Workbench:
    def __init__(self, folder: Path, device: str) -> None:
        self.folder = folder
        self.device = device

    def path(self, kind: str, key: str, suffix: str = ".safetensors") -> Path:
        return self.folder / kind / f"{key}{suffix}"

    def remembered(self, kind: type[Kept], key: str, work: Callable[[], Kept]) -> Kept:
        """The stored result of this work, which is done first if there is none."""
        path, adapter = self.path("records", f"{kind.__name__}-{key}", ".json"), TypeAdapter(kind)
        with suppress(OSError, ValueError):
            return adapter.validate_json(path.read_bytes())
        result = work()
        write_text(path, adapter.dump_json(result).decode())
        return result

    def trained(self, job: Job) -> Trained:
        return self.remembered(Trained, job.key, lambda: self.train(job))

    def site_file(self, job: Job) -> Path:
        self.trained(job)
        path = self.path("sites", job.key)
        if not is_intact(path):
            self.train(job)
        return path

    def site_files(self, jobs: Sequence[Job], after_each: Callable[[Job], object]) -> list[Path]:
        """The jobs' files. Where they would fill the disk, earlier ones are folded into one."""
        folds = self._fold_paths(jobs)
        start = max((done for done, path in enumerate(folds, 1) if is_intact(path)), default=0)
        files = folds[:start][-1:]
        for job, folded in zip(jobs[start:], folds[start:], strict=True):
            files.append(self.site_file(job))
            after_each(job)
            if len(files) > 1 and self._is_short_of_space(files) and fold(files, folded, "folded"):
                for file in files:
                    file.unlink()
                files = [folded]
        return files

    def _fold_paths(self, jobs: Sequence[Job]) -> list[Path]:
        paths, key = [], ""
        for job in jobs:
            key = key_of(key, job.key)
            paths.append(self.path("folded", key))
        return paths

    def _is_short_of_space(self, files: Sequence[Path]) -> bool:
        """Whether the files have taken half of the room that there was."""
        return sum(file.stat().st_size for file in files) > shutil.disk_usage(self.folder).free

    def train(self, job: Job) -> Trained:
        task = self.path("tasks", key_of(job.task), ".toml")
        write_text(task, tomli_w.dumps(job.task.model_dump(mode="json", exclude_none=True)))
        output = self.path("sites", job.key)

        def attempt(data: Data, allow: bool) -> Trained:
            started = time.perf_counter()
            file = train(
                data,
                output,
                task=task,
                site=job.name,
                seed=job.seed,
                device=self.device,
                allow_small_classes=allow,
                outside=job.outside.source if job.outside else None,
            )
            return Trained(file.bytes, time.perf_counter() - started, has_small_classes=allow)

        with job.share.on_its_own() as data, rehearsal():
            try:
                return attempt(data, allow=False)
            except SmallClassError:  # no simulated file leaves this machine
                return attempt(data, allow=True)


def is_intact(path: Path) -> bool:
    """Kept work that was deleted or damaged since is simply done again."""
    try:
        open_file(path).verify()
    except OneShotError:
        return False
    return True
