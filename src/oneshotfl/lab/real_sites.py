"""Which rows train and which test, and whose they are where the sites are real."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oneshotfl.common.arrays import generator
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.data import Data
from oneshotfl.data.source import DataSource
from oneshotfl.formats.columns import column_key
from oneshotfl.formats.task import Task
from oneshotfl.lab.datasets import by_name
from oneshotfl.lab.federation import RealSites
from oneshotfl.lab.jobs import Pool, Share
from oneshotfl.lab.partitions import check_site_count, site_column, sites_in
from oneshotfl.lab.sources import SiteSources, Sources
from oneshotfl.site.plan import Options, Plan

_HELD_BACK = 0.25


@dataclass(frozen=True)
class Split:
    train: Share
    test: Share
    real: RealSites | None


@dataclass(frozen=True)
class Opened:
    train: Share
    test: Share | None
    real: RealSites | None

    def for_seed(self, seed: int) -> Split:
        if self.test is not None:
            return Split(self.train, self.test, self.real)
        assert self.real is not None
        drawn = {
            name: own.sample(int(_HELD_BACK * len(own.rows)), generator(seed, f"test rows {name}"))
            for name, own in self.real.train.items()
        }
        if not (tests := {name: own for name, own in drawn.items() if len(own.rows)}):
            raise OneShotError("--train", "no site has rows enough to hold any back", "Give --test")
        pool, rows = self.train.pool, np.sort(np.concatenate([own.rows for own in tests.values()]))
        rest = Share(pool, np.setdiff1d(self.train.rows, rows))
        return Split(rest, Share(pool, rows), RealSites(self.real.train, tests))


@dataclass(frozen=True)
class Layout:
    """The data as it was given, checked before any is read."""

    train: Sources
    test: Sources | None
    partition: str | None

    @classmethod
    def of(
        cls,
        train: SiteSources,
        test: SiteSources | None,
        partition: str | None,
        fetch: Callable[[Any], Any],
    ) -> "Layout":
        if test is None and partition is not None and site_column(partition) is None:
            raise OneShotError("--test", f"is needed with {partition}", "Give data to measure on")
        training = Sources.of(train, "--train", lambda data: by_name(fetch(data), "train"))
        training = training.by_site() if partition is None else training
        if test is None:
            return cls(training, None, partition)
        testing = Sources.of(test, "--test", lambda data: by_name(fetch(data), "test"))
        return cls(training, testing if partition else testing.matched_to(training), partition)

    @property
    def inputs(self) -> list[object]:
        return [*self.train.parts, *(self.test.parts if self.test else ())]

    def without_site_column(self, task: Task, *, is_proposed: bool) -> Task:
        """A model that is told the site can learn the site in place of the class."""
        if task.table is None or (column := site_column(self.partition)) is None:
            return task
        kept = {
            n: of for n, of in task.table.columns.items() if column_key(n) != column_key(column)
        }
        if is_proposed and kept:
            table = task.table.model_copy(update={"columns": kept})
            return task.model_copy(update={"table": table})
        if len(kept) < len(task.table.columns):
            warn(
                f"The task reads the column '{column}', so the model can tell classes by their "
                "site. Unless that is meant, delete its line from the task."
            )
        return task

    def opened(self, plan: Plan, task: Task, sites: int | None) -> Opened:
        others = [replace(plan.source, content=part) for part in self.train.parts[1:]]
        train = _whole([plan.source, *others], task)
        test = new_rows(self.test.parts, plan.options, task) if self.test else None
        tests = None
        if (column := site_column(self.partition)) is not None:
            real = _by_column(train, column, train.pool.dataset.cells(column))
            cells = None
            with suppress(OneShotError):  # without the column, its rows stand for every site
                cells = test and test.pool.dataset.cells(column)
            tests = _by_column(test, column, cells) if test and cells else None
        elif self.partition is None:
            real = _by_part(train, self.train.names or [])
            names = self.test and self.test.names
            tests = _by_part(test, names) if test and names else None
        else:
            return Opened(train, test, None)
        check_site_count(sites, len(real))
        return Opened(train, test, RealSites(real, tests))


def new_rows(parts: list[Data], options: Options, task: Task) -> Share:
    """They have groups if they name them as the training rows do, and need not."""
    sources = list(map(replace(options, group=None).source, parts))
    if task.group is not None:
        with suppress(OneShotError):
            return _whole([replace(source, group=task.group) for source in sources], task)
    return _whole(sources, task)


def _whole(sources: list[DataSource], task: Task) -> Share:
    pools = [Pool.of(source, task) for source in sources]
    pool = pools[0] if len(pools) == 1 else Pool.joined(pools)
    return Share(pool, np.arange(len(pool.dataset)))


def _by_column(whole: Share, column: str, cells: list[str]) -> dict[str, Share]:
    rows = sites_in(cells, column, whole.pool.dataset.name)
    return {name: Share(whole.pool, own) for name, own in rows.items()}


def _by_part(whole: Share, names: list[str]) -> dict[str, Share]:
    ends = np.cumsum([len(part.dataset) for part in whole.pool.parts])
    rows = np.split(whole.rows, ends[:-1])
    return {name: Share(whole.pool, own) for name, own in zip(names, rows, strict=True)}
