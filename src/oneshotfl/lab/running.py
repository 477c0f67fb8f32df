"""What simulations and studies share: a folder to resume from, and a record of the machine."""

import json
import os
import platform
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from oneshotfl.common.cluster import Cluster, connected, thread_count
from oneshotfl.common.errors import OneShotError, OneShotWarning, as_path
from oneshotfl.common.folders import cache_folder
from oneshotfl.common.progress import working
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.lab.jobs import Job, Trained, train_site
from oneshotfl.lab.remote import can_travel, train_at
from oneshotfl.report import Records, records_csv
from oneshotfl.storage.guards import Kind, check_folder, check_output
from oneshotfl.storage.output import PathLike, replacing, write_text

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class RunCache:
    """A folder of finished work, in which each file is named by everything that went into it.

    An interrupted run finds what it had done, runs that need one file share it, and none is stale.
    """

    folder: Path
    device: str
    cluster: Cluster | None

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
        self.train_on_cluster(jobs)
        paths = [self.path("sites", job.key) for job in jobs]
        with working(f"Sites, seed {jobs[0].seed}", len(jobs)) as advance:
            for job, path in zip(jobs, paths, strict=True):
                self.trained(job)
                if not _is_intact(path):
                    self.train_here(job)
                advance(1)
        return paths

    def train_on_cluster(self, jobs: Iterable[Job]) -> None:
        """Where there is one, it trains all those that have no file yet, side by side."""
        if self.cluster is None:
            return
        distinct = {job.key: job for job in jobs if can_travel(job)}
        missing = [job for key, job in distinct.items() if not _is_intact(self.path("sites", key))]
        for job, trained, content in train_at(self.cluster, missing) if missing else ():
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


@contextmanager
def run_cache(
    output: PathLike | None, key: str, device: str, ray: str | None
) -> Iterator[RunCache]:
    """Work in `output`, which is kept, or else in the cache until the run has finished."""
    folder = cache_folder() / "runs" / key if output is None else as_path(output) / "work"
    check_folder(folder)
    with connected(ray) as cluster, warnings.catch_warnings():
        warnings.simplefilter("ignore", OneShotWarning)  # advice for real sites, once for each
        yield RunCache(folder, device, cluster)
    if output is None:
        shutil.rmtree(folder, ignore_errors=True)


def keep_results(
    output: PathLike | None, name: str, whole: Mapping[str, Any], records: Records
) -> None:
    if output is not None:
        results = check_output(as_path(output) / f"{name}.json", Kind.RESULTS)
        table = check_output(as_path(output) / f"{name}.csv", Kind.FIGURES)
        write_text(results, json.dumps(whole, indent=2, allow_nan=False))
        write_text(table, records_csv(records))


def task_facts(task: Task) -> dict[str, str]:
    level = f"ε = {task.level.epsilon:g}, δ = {task.level.delta:g}"
    facts = {
        "Encoder": task.encoder,
        "Network": task.network,
        "Preset": task.preset,
        "Epochs": task.epochs or (task.network and "as the preset sets"),
        "Recipe changes": ", ".join(f"{name} = {value}" for name, value in task.recipe.items()),
        "Noise": "none (exact)"
        if task.exact
        else level + ", but not on the weights" * (not task.epsilon),
        "Groups": task.group,
        "Mirroring": task.images.mirror and "on",
    }
    return {name: str(value) for name, value in facts.items() if value}


def hardware(device: str, ray: str | None = None) -> str:
    """Call it after the work, which loads PyTorch only if it needs it."""
    torch, threads = sys.modules.get("torch"), f"{thread_count()} of {os.cpu_count()} threads"
    where = f"{platform.machine()} CPU, {threads}"
    if torch and device != "cpu" and torch.cuda.is_available():
        where = torch.cuda.get_device_name(None if device == "auto" else device)
    library = f"PyTorch {torch.__version__}" if torch else f"NumPy {np.__version__}"
    return f"{where}, {library}" + "; sites on the CPUs of a Ray cluster" * bool(ray)
