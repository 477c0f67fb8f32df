"""A simulation's data: which rows train and which test, and whose they are at real sites."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import generator
from oneshotfl.common.errors import OneShotError, as_path, name_of, warn
from oneshotfl.common.names import absent, check_site_name, join_names, overlap
from oneshotfl.data import Data, existing
from oneshotfl.data.folders import entries
from oneshotfl.data.pictures.decoding import is_picture_file
from oneshotfl.data.tables.files import is_table
from oneshotfl.data.text_files import is_text
from oneshotfl.formats.columns import column_key
from oneshotfl.formats.task import Task
from oneshotfl.lab.datasets import by_name
from oneshotfl.lab.federation import Split
from oneshotfl.lab.jobs import Share
from oneshotfl.lab.partitions import check_site_count, fold_rows, site_column, site_names, sites_in
from oneshotfl.site.plan import Options, Plan

SiteSources = Data | Sequence[Data] | Mapping[str, Data]
"""One data set; or one for each site, as a list of paths or of (x, y), or by the site's name."""

_FOLDS, _MOST_CROSS_VALIDATED_ROWS = 4, 20_000
_GIVE_SITES = "Give --partition, or one folder or file for each site"


@dataclass(frozen=True)
class Sources:
    parts: list[Data]
    names: list[str] | None = None
    """Of the sites, where each part is one."""
    is_ordered: bool = False
    """Whether they came as a list, so that their names are only guesses."""

    @classmethod
    def of(cls, given: SiteSources, option: str, fetch: Callable[[Any], Data]) -> "Sources":
        if isinstance(given, Mapping):
            found = cls(list(map(fetch, given.values())), list(map(str, given)))
        elif isinstance(given, list) and all(_is_whole_data(part) for part in given):
            names = _names_of(given) if len(given) > 1 else None
            found = cls(list(map(fetch, given)), names, is_ordered=True)
        else:
            found = cls([fetch(given)])
        if not found.parts:
            raise OneShotError(option, "is given no data", "Give at least one folder or file")
        for name in found.names or ():
            check_site_name(name)
        if found.names and len(join_names(found.names)) < len(found.names):
            raise OneShotError(option, "is given one site twice", "Give each site once")
        return found

    def by_site(self) -> "Sources":
        """With no partition, a single folder must hold a folder or file for each site."""
        if self.names is not None:
            return self
        inside = self._inside()
        if inside is None or len(inside.parts) < 2:
            raise OneShotError("--train", "is one data set, and nothing divides it", _GIVE_SITES)
        return inside

    def matched_to(self, sites: "Sources") -> "Sources":
        """Test data by site: in the sites' order, or in a folder under their names."""
        names = sites.names or []
        if self.names is None:
            inside = self._inside()
            return inside if inside and overlap(inside.names or (), names) else self
        if not self.is_ordered or not absent(names, self.names):
            return self
        if len(self.names) != len(names):
            raise OneShotError(
                "--test",
                f"is given {len(self.names)} times, for {len(names)} sites",
                "Give it once, or once for each site in the same order",
            )
        return replace(self, names=names)

    def _inside(self) -> "Sources | None":
        (data,) = self.parts
        if not isinstance(data, str | os.PathLike) or not existing(as_path(data)).is_dir():
            return None
        paths = [as_path(data) / name for name, _ in entries(as_path(data))]
        if not (paths := [path for path in paths if _is_a_site(path)]):
            return None
        return Sources.of({_stem(path): path for path in paths}, name_of(data), lambda path: path)


def _is_whole_data(part: object) -> bool:
    """Rather than one row of a list of rows."""
    return isinstance(part, str | os.PathLike | tuple) or hasattr(part, "columns")


def _is_a_site(path: Path) -> bool:
    """A folder of pictures or texts alone is a class, not a site."""
    if not path.is_dir():
        return path.suffix.lower() == ".npz" or (is_table(path.name) and not is_text(path.name))
    inside = entries(path)
    has_pictures = any(is_picture_file(path / name) for name, _ in inside)
    return any(
        is_folder or (has_pictures and is_table(name) and not is_text(name))
        for name, is_folder in inside
    )


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _names_of(parts: Sequence[Any]) -> list[str]:
    """The last part of the paths that tells them apart, as in north/train and south/train."""
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return site_names(len(parts))
    paths = [Path(os.path.abspath(part)) for part in parts]  # noqa: PTH100 - links keep their names
    steps = [[_stem(path), *reversed(path.parent.parts)] for path in paths]
    telling = (names for names in zip(*steps, strict=False) if len(join_names(names)) == len(paths))
    return list(next(telling, map(name_of, paths)))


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

    def splits(self, plan: Plan, task: Task, sites: int | None, seeds: list[int]) -> list[Split]:
        """This reads all the data."""
        others = [replace(plan.source, content=part) for part in self.train.parts[1:]]
        train = Share.of_all(plan.source, task, *others)
        test = new_rows(self.test.parts, plan.options, task) if self.test else None
        real = site_tests = None
        if self.partition is None or site_column(self.partition):
            real = self._by_site(train, self.train)
            check_site_count(sites, len(real))
            if test is None or self.test is None:
                return [split for seed in seeds for split in _held_back(train, real, seed)]
            if self.test.names if self.partition is None else _has_column(test, self.partition):
                site_tests = self._by_site(test, self.test)
        assert test is not None
        return [Split(train, test, seed, real, site_tests) for seed in seeds]

    def _by_site(self, whole: Share, sources: Sources) -> dict[str, Share]:
        if (column := site_column(self.partition)) is not None:
            data = whole.pool.dataset
            rows = sites_in(data.cells(column), column, data.name)
        else:
            ends = np.cumsum([len(part.dataset) for part in whole.pool.parts])
            rows = dict(zip(sources.names or (), np.split(whole.rows, ends[:-1]), strict=True))
        return {name: whole.at(own) for name, own in rows.items()}


def _has_column(rows: Share, partition: str) -> bool:
    with suppress(OneShotError):
        return bool(rows.pool.dataset.cells(site_column(partition) or ""))
    return False


def _held_back(whole: Share, sites: Mapping[str, Share], seed: int) -> Iterator[Split]:
    """Each site holds back a quarter of its people or, in a small table, each quarter in turn."""
    folds = {
        name: fold_rows(own.people, _FOLDS, generator(seed, f"test rows {name}"))
        for name, own in sites.items()
    }
    is_small = whole.pool.task.table and len(whole.rows) <= _MOST_CROSS_VALIDATED_ROWS
    for fold in range(_FOLDS if is_small else 1):
        tests = {name: sites[name].at(own[fold]) for name, own in folds.items() if len(own[0])}
        if not tests:
            raise OneShotError("--train", "no site has rows enough to hold any back", "Give --test")
        test = whole.at(np.sort(np.concatenate([own.rows for own in tests.values()])))
        yield Split(whole.without(test), test, seed, sites, tests, fold)


def new_rows(parts: list[Data], options: Options, task: Task) -> Share:
    """They have groups if they name them as the training rows do, and need not."""
    sources = list(map(replace(options, group=None).source, parts))
    if task.group is not None:
        with suppress(OneShotError):
            grouped = [replace(source, group=task.group) for source in sources]
            return Share.of_all(grouped[0], task, *grouped[1:])
    return Share.of_all(sources[0], task, *sources[1:])
