"""One simulated federation: split, train each site, combine and evaluate, through real files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import generator
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.data.dataset import Indices
from oneshotfl.evaluation.evaluating import evaluate
from oneshotfl.evaluation.figures import Evaluation
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.lab.helper import combine
from oneshotfl.lab.jobs import Job, Outside, Share
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.partitions import partition_rows, site_names
from oneshotfl.lab.running import RunCache
from oneshotfl.lab.site_figures import SiteFigures
from oneshotfl.methods import family_of
from oneshotfl.methods.interface import Choices


@dataclass(frozen=True)
class Outcome:
    """A model's figures on the test rows, its size, and the seconds taken to make it."""

    evaluation: Evaluation
    bytes: int
    seconds: float


@dataclass(frozen=True)
class SiteRun:
    name: str
    rows: dict[str, int]
    bytes: int
    seconds: float
    has_small_classes: bool
    accuracy_alone: float | None = None
    """On all test rows, of a model of this site's rows that has no noise."""


@dataclass(frozen=True)
class Run:
    """One federation of a simulation."""

    seed: int
    sites: list[SiteRun]
    combined: Outcome
    pooled: Outcome | None
    """The same method at one site that holds every site's rows."""
    student: Outcome | None
    supervised: Outcome | None
    """The student's network, trained on the receiver's rows with their labels."""
    fold: int
    """Which quarter of their rows the sites held back, where they take turns."""
    by_site: list[SiteFigures] = field(default_factory=list)

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Each model's, with the bytes that sites sent for it and all the time that it took."""
        every = {
            n: replace(own, bytes=0) for n, own in vars(self).items() if isinstance(own, Outcome)
        }
        return every | {
            "combined": Outcome(self.combined.evaluation, self.bytes_sent, self.seconds)
        }

    @property
    def bytes_sent(self) -> int:
        return sum(site.bytes for site in self.sites)

    @property
    def seconds(self) -> float:
        """Every site's training, one after another, and combining."""
        return sum(site.seconds for site in self.sites) + self.combined.seconds


@dataclass(frozen=True)
class Design:
    task: Task
    partition: str
    sites: int | None
    choices: Choices = field(default_factory=Choices)
    baselines: bool = False
    receiver_share: float = 0
    student_epochs: int | None = None
    student_recipe: Mapping[str, object] | None = field(default_factory=dict)
    """With None, the receiver's rows are set aside and no student is trained."""
    supervised: bool = True
    """Whether a student gets its supervised reference."""
    outside: Outside | None = None
    reject: float | None = None
    calibration: Share | None = None
    """For the combined model and the pooled one, like `reject`."""
    leave_one_out: bool = False
    fast: bool = False


@dataclass(frozen=True)
class Split:
    """The rows that one run trains and tests on."""

    train: Share
    test: Share
    seed: int
    sites: Mapping[str, Share] | None = None
    """Each real site's rows, where the data says whose they are."""
    site_tests: Mapping[str, Share] | None = None
    """None where all test rows stand for every site. It may have sites that do not train."""
    fold: int = 0


class Federation:
    """Building one checks the design and deals the rows; nothing is trained until `run`."""

    def __init__(self, design: Design, split: Split) -> None:
        train, seed = split.train, split.seed
        self.design, self.split, self.test, self.seed = design, split, split.test, seed
        labels, family = train.pool.dataset.labels, family_of(design.task.method)
        self.task, self.choices = family.plan(design.task, design.choices, labels.classes)
        if design.receiver_share:
            need_torch("--distill")
        self.receiver, self.at_sites = _set_aside(train, design.receiver_share, seed)
        self.jobs = [
            Job(name, Share(train.pool, rows), self.task, seed, design.outside, design.fast)
            for name, rows in self._rows_by_site().items()
        ]
        if design.leave_one_out and len(self.jobs) < 2:
            raise OneShotError("--leave-one-out", "needs two sites or more", "Leave it out")
        everyone = Job("pooled", self.at_sites, self.task, seed, design.outside, design.fast)
        self.every_job = self.jobs + [everyone] * design.baselines

    def _rows_by_site(self) -> dict[str, Indices]:
        rows, design = self.at_sites.rows, self.design
        if (sites := self.split.sites) is not None:
            kept = {name: np.intersect1d(own.rows, rows) for name, own in sites.items()}
            return {name: own for name, own in kept.items() if len(own)}
        shares = partition_rows(self.at_sites.people, design.partition, design.sites, self.seed)
        return {name: rows[own] for name, own in zip(site_names(len(shares)), shares, strict=True)}

    def run(self, cache: RunCache) -> Run:
        combined = self._measured(cache, *self.model(cache))
        pooled = student = supervised = None
        if self.design.baselines:
            pooled = self._of_one_site(cache, self.every_job[-1], None)
        if self.design.receiver_share and self.design.student_recipe is not None:
            student, supervised = self._student_and_reference(cache)
        sites = [
            SiteRun(job.name, job.share.labels.rows_by_class(), **asdict(cache.trained(job)))
            for job in self.jobs
        ]
        return Run(self.seed, sites, combined, pooled, student, supervised, self.split.fold)

    def model(
        self, cache: RunCache, jobs: Sequence[Job] = (), choices: Choices | None = None
    ) -> tuple[Path, float]:
        """Of all the sites, or of `jobs`. One with `choices` of its own is not calibrated."""
        jobs, options = jobs or self.jobs, asdict(choices or self.choices)
        files = cache.site_files(jobs)
        rows = None if choices else self.design.calibration
        options["reject"] = None if choices else self.design.reject
        key = key_of([job.key for job in jobs], options, rows and rows.key)
        options["calibrate"] = rows and rows.pool.source
        return cache.made("models", key, lambda path: combine(files, path, **options))

    def _of_one_site(self, cache: RunCache, job: Job, choices: Choices | None) -> Outcome:
        model, seconds = self.model(cache, [job], choices)
        return self._measured(cache, model, seconds + cache.trained(job).seconds)

    def _student_and_reference(self, cache: RunCache) -> tuple[Outcome, Outcome | None]:
        from oneshotfl.methods.student import supervised_task
        from oneshotfl.receiver.distillation import distill

        model, design = self.model(cache)[0], self.design
        options: dict[str, Any] = {"epochs": design.student_epochs, "recipe": design.student_recipe}

        def make(path: Path) -> None:
            with self.receiver.on_its_own() as data:
                distill(model, data, path, seed=self.seed, device=cache.device, **options)

        key = key_of(model.stem, self.receiver.key, self.seed, options)
        path, seconds = cache.made("students", key, make)
        student = self._measured(cache, path, seconds)
        if not design.supervised:
            return student, None
        reference = Job("receiver", self.receiver, supervised_task(open_file(path)), self.seed)
        return student, self._of_one_site(cache, reference, Choices())

    def _measured(self, cache: RunCache, model: Path, seconds: float) -> Outcome:
        def work() -> Outcome:
            with self.test.on_its_own() as data:
                figures = evaluate(model, data, device=cache.device)
            return Outcome(figures, model.stat().st_size, seconds)

        return cache.remembered(Outcome, key_of(model.stem, self.test.key), work)


def _set_aside(train: Share, share: float, seed: int) -> tuple[Share, Share]:
    """The receiver's rows, and the sites'."""
    count = round(share * len(train.rows)) if 0 <= share < 1 else -1
    if share != 0 and not 0 < count < len(train.rows):
        raise OneShotError(
            "--distill",
            f"a share of {share:g} leaves the receiver or the sites without rows",
            "Give a share between 0 and 1, such as 0.2",
        )
    receiver = train.sample(count, generator(seed, "receiver"))
    return receiver, train.without(receiver)
