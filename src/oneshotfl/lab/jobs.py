"""Rows for a simulated site, and its training."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import tomli_w
from numpy.random import Generator

from oneshotfl.data import Data, Dataset, Joined, joined, open_data, sourced
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.data.groups import UNGROUPED, Groups
from oneshotfl.data.overlap import RowPrints
from oneshotfl.data.people import people_in
from oneshotfl.formats.task import Task
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.partitions import sample_rows
from oneshotfl.methods import definition_of
from oneshotfl.site.plan import Options, Plan, open_outside
from oneshotfl.site.training import Sender, carry_out


@dataclass(frozen=True)
class Pool:
    """Labelled data, read once in full so that a fault shows before any training."""

    source: Data
    dataset: Dataset
    prints: RowPrints
    fingerprint: str
    task: Task
    parts: tuple["Pool", ...] = ()
    """Where it joins several data sets."""

    @classmethod
    def of(cls, source: Data, task: Task) -> "Pool":
        # Small pictures are enough to tell rows apart.
        small = task.without_encoder()
        prints = RowPrints.of(dataset := open_data(source, small, labelled=True), small)
        pictures, labels = np.frombuffer(b"".join(prints.digests), np.uint8), dataset.labels
        groups = labels.groups and labels.groups.indices
        key = key_of(pictures, labels.classes, labels.indices, groups)
        return cls(source, dataset, prints, key, small)

    @classmethod
    def joined(cls, parts: Sequence["Pool"]) -> "Pool":
        dataset = joined([part.dataset for part in parts])
        return cls(
            Joined(tuple(part.source for part in parts)),
            dataset,
            RowPrints.joined([part.prints for part in parts], dataset),
            key_of([part.fingerprint for part in parts]),
            parts[0].task,
            tuple(parts),
        )

    @cached_property
    def people(self) -> Groups | None:
        """Where no group is given, and yet some person has several rows."""
        sources = [part.source for part in self.parts or (self,)]
        if self.dataset.labels.groups or any(sourced(one).is_ungrouped for one in sources):
            return None
        people = people_in(self.prints, self.task)
        return people if people and len(people) < len(self.dataset) else None


@dataclass(frozen=True)
class Outside:
    """Rows of none of the classes, which every site has."""

    source: Data
    key: str

    @classmethod
    def of(cls, source: Data, task: Task) -> "Outside":
        digests = b"".join(open_outside(source, task).row_digests())
        return cls(source, key_of(np.frombuffer(digests, np.uint8)))


@dataclass(frozen=True)
class Share:
    """Some rows of a pool."""

    pool: Pool
    rows: Indices

    @classmethod
    def of_all(cls, source: Data, task: Task, *more: Data) -> "Share":
        pools = [Pool.of(one, task) for one in (source, *more)]
        pool = Pool.joined(pools) if more else pools[0]
        return cls(pool, np.arange(len(pool.dataset)))

    @property
    def labels(self) -> Labels:
        return self.pool.dataset.labels.of_rows(self.rows)

    @property
    def people(self) -> Labels:
        """Its labels, with the rows grouped that seem to be one person's where none are named."""
        people = self.pool.people
        return self.labels.grouped(people.at(self.rows)) if people else self.labels

    def at(self, places: Indices) -> "Share":
        return Share(self.pool, self.rows[places])

    def without(self, other: "Share") -> "Share":
        return Share(self.pool, np.setdiff1d(self.rows, other.rows))

    def sample(self, count: int, rng: Generator) -> "Share":
        return self.at(sample_rows(self.labels, count, rng))

    @cached_property
    def key(self) -> str:
        return key_of(self.pool.fingerprint, self.rows)

    def pieces(self) -> list["Share"]:
        """Its rows in each of the data sets that the pool joins."""
        found, start = [], 0
        for part in self.pool.parts:
            is_inside = (self.rows >= start) & (self.rows < start + len(part.dataset))
            if is_inside.any():
                found.append(Share(part, self.rows[is_inside] - start))
            start += len(part.dataset)
        return found

    @contextmanager
    def on_its_own(self) -> Iterator[Data]:
        """Data that holds these rows and no others."""
        if len(self.rows) == len(self.pool.dataset):
            yield self.pool.source
            return
        if pieces := self.pieces():
            with ExitStack() as stack:
                parts = tuple(stack.enter_context(piece.on_its_own()) for piece in pieces)
                yield parts[0] if len(parts) == 1 else Joined(parts)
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
    fast: bool = False

    @property
    def sender(self) -> Sender:
        return Sender(self.name, seed=self.seed, is_simulated=True)

    @cached_property
    def key(self) -> str:
        definition = definition_of(self.task)
        outside = self.outside and self.outside.key
        parts = self.name, self.share.key, self.task, self.seed, definition, outside
        return key_of(*parts, *["fast"] * self.fast)


@dataclass(frozen=True)
class Trained:
    bytes: int
    seconds: float
    has_small_classes: bool


def write_task(task: Task, path: Path) -> None:
    path.write_text(tomli_w.dumps(task.model_dump(mode="json", exclude_none=True)), "utf-8")


def train_site(
    data: Data,
    output: Path,
    task: Task,
    sender: Sender,
    outside: Data | None,
    device: str,
    fast: bool,
    epoch_seconds: list[float] | None = None,
) -> Trained:
    """As `train` does it, from a real task file. No such file is sent, so small classes may be."""
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        task_file, started = Path(folder, "task.toml"), time.perf_counter()
        write_task(task, task_file)
        options = Options(
            task_file,
            epsilon=task.epsilon,
            delta=task.delta,
            exact=task.exact,
            group=False if task.group == UNGROUPED else None,
            allow_small_classes=True,
            outside=outside,
            device=device,
            fast=fast,
        )
        plan = replace(Plan.of(data, options), trusts=True)  # its helpers, if any, are simulated
        file = carry_out(plan, sender, output, epoch_seconds=epoch_seconds)
    return Trained(file.bytes, time.perf_counter() - started, bool(plan.exposures()))
