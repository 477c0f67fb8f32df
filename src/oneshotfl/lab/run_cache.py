"""A folder of finished work. Each file is named by everything that went into it, so an interrupted
run finds what it had done, runs that need the same file share it, and nothing stale is ever used.
"""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from oneshotfl.common.cluster import Cluster
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.progress import working
from oneshotfl.formats.container import open_file
from oneshotfl.lab.jobs import Job, Trained, train_site
from oneshotfl.lab.remote import can_travel, train_at
from oneshotfl.storage.output import replacing, write_text

Kept = TypeVar("Kept")


class RunCache:
    def __init__(self, folder: Path, device: str, cluster: Cluster | None = None) -> None:
        self.folder = folder
        self.device = device
        self._cluster = cluster

    def path(self, kind: str, key: str, suffix: str = ".safetensors") -> Path:
        return self.folder / kind / f"{key}{suffix}"

    def remembered(self, kind: type[Kept], key: str, work: Callable[[], Kept]) -> Kept:
        """The stored result of this work, which is done first if there is none."""
        path, adapter = self._record(kind, key), TypeAdapter(kind)
        with suppress(OSError, ValueError):
            return adapter.validate_json(path.read_bytes())
        result = work()
        write_text(path, adapter.dump_json(result).decode())
        return result

    def made(self, kind: str, key: str, make: Callable[[Path], object]) -> tuple[Path, float]:
        """The file that `make` writes, and the seconds that it first took."""

        def work() -> float:
            started = time.perf_counter()
            make(self.path(kind, key))
            return time.perf_counter() - started

        seconds = self.remembered(float, key, work)
        if not _is_intact(path := self.path(kind, key)):
            make(path)
        return path, seconds

    def trained(self, job: Job) -> Trained:
        return self.remembered(Trained, job.key, lambda: self.train_here(job))

    def site_files(self, jobs: Sequence[Job]) -> list[Path]:
        """Any that is missing is trained first."""
        self.expect(jobs)
        paths = [self.path("sites", job.key) for job in jobs]
        with working(f"Sites, seed {jobs[0].seed}", len(jobs)) as advance:
            for job, path in zip(jobs, paths, strict=True):
                self.trained(job)
                if not _is_intact(path):
                    self.train_here(job)
                advance(1)
        return paths

    def site_file(self, job: Job) -> Path:
        return self.site_files([job])[0]

    def expect(self, jobs: Iterable[Job]) -> None:
        """With a cluster, those that have no file yet are trained there now, side by side."""
        if self._cluster is None:
            return
        distinct = {job.key: job for job in jobs if can_travel(job)}
        missing = [job for key, job in distinct.items() if not _is_intact(self.path("sites", key))]
        for job, trained, content in train_at(self._cluster, missing) if missing else ():
            with replacing(self.path("sites", job.key)) as stream:
                stream.write(content)
            write_text(self._record(Trained, job.key), json.dumps(asdict(trained)))

    def train_here(self, job: Job, epoch_seconds: list[float] | None = None) -> Trained:
        output, outside = self.path("sites", job.key), job.outside.source if job.outside else None
        with job.share.on_its_own() as data:
            return train_site(
                data, output, job.task, job.sender, outside, self.device, job.fast, epoch_seconds
            )

    def _record(self, kind: type, key: str) -> Path:
        return self.path("records", f"{kind.__name__}-{key}", ".json")


def _is_intact(path: Path) -> bool:
    """Kept work that was deleted or damaged since is simply done again."""
    try:
        open_file(path).verify()
    except OneShotError:
        return False
    return True
