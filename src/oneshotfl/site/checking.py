"""A dry run: all that a site should know before it spends its one round."""

import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared, generator
from oneshotfl.common.errors import OneShotWarning
from oneshotfl.common.names import join_names
from oneshotfl.common.wording import counted
from oneshotfl.data import Data, Dataset, Grouping
from oneshotfl.data.class_choice import ClassChoice, ClassNames
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.encoders import Running
from oneshotfl.exchange.inspection import FileInfo, inspect
from oneshotfl.formats.container import write_file
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Public, SiteOptions
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.helper import Sealer
from oneshotfl.privacy.masks import fixed_point
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.classes import LIST_CLASSES
from oneshotfl.site.plan import Options, Plan
from oneshotfl.site.review import people_to_show, review
from oneshotfl.site.training import Sender, site_file
from oneshotfl.storage.checkpoints import Monitor
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_SAMPLE_ROWS = {False: 512, True: 48}
"""Without and with a pretrained encoder."""


@dataclass(frozen=True)
class Check:
    form: str
    """`pictures`, `table` or `embeddings`."""
    method: str
    rows: dict[str, int]
    """Readable rows for each class."""
    unreadable: list[str]
    """A line for each file or row that cannot be read."""
    duplicates: list[list[str]]
    """The ids of each set of rows that are equal once prepared."""
    problems: list[str]
    """What `train`, with the same options, would refuse."""
    warnings: list[str]
    seconds: float
    """An estimate for training on this machine."""
    bytes: int
    leaves: list[str]
    """What the file would disclose."""
    groups: int | None = None
    """How many people or groups the rows are from, where they were named or found."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def check(
    data: Data,
    *,
    task: PathLike | None = None,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    device: str = "auto",
    allow_small_classes: bool = False,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    exact: bool = False,
    outside: Data | None = None,
    group: Grouping | None = None,
    classes: ClassNames | None = None,
    without: ClassNames | None = None,
    fast: bool = False,
    trust: PathLike | Iterable[PathLike] | None = None,
) -> Check:
    """Read all of a site's data as `train` would, and report on it. No file is left behind."""
    with Transfers() as transfers:
        options = Options(
            task=task,
            method=method,
            encoder=encoder,
            network=network,
            preset=preset,
            epochs=epochs,
            epsilon=epsilon,
            delta=delta,
            exact=exact,
            allow_small_classes=allow_small_classes,
            outside=outside,
            label=label,
            read=read,
            skip_unreadable=True,
            device=device,
            fast=fast,
            group=group,
            trust=trust,
        ).fetched(transfers)
        source = options.source(transfers.input(data), ClassChoice.of(classes, without))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OneShotWarning)
            plan = Plan.of(source, options, "check")
            started = time.perf_counter()
            settings, dataset, others = plan.task, plan.data, plan.outside
            surveying = time.perf_counter() - started  # this has read every row
        told = [str(one.message) for one in caught if one.category is OneShotWarning]
        seconds, file = _forecast(plan)
        problems = [*map(str, plan.refusals()), *_unnamed(plan)]
        for one, noun in ((dataset, "row"), (others, "outside row")):
            if one is not None and one.skipped and not skip_unreadable:
                told = [line for line in told if not line.startswith(f"{one.name}: skipped ")]
                problems.append(
                    f"{counted(len(one.skipped), noun)} cannot be read. Mend them, or leave them "
                    "out with --skip-unreadable."
                )
        if plan.is_proposed:
            problems.append(
                "A table needs a task, which all sites share. Make one with init, and give it as "
                "--task."
            )
        advice = list(review(plan))
        return transfers.done(
            Check(
                form=settings.form,
                method=settings.method or "",
                rows=dataset.labels.rows_by_class(),
                unreadable=[*dataset.skipped, *(others.skipped if others else ())],
                duplicates=[[str(dataset.ids[row]) for row in group] for group in plan.twins],
                problems=problems,
                warnings=[*dict.fromkeys(told), *advice, *file.warnings],
                seconds=surveying + seconds,
                bytes=file.bytes,
                leaves=file.discloses,
                groups=len(dataset.labels.groups or ()) or None,
            )
        )


def _first_rows(dataset: Dataset, count: int) -> Prepared:
    batches = dataset.read(count, 0)
    return np.stack(list(islice(chain.from_iterable(batches), count)))


def _unnamed(plan: Plan) -> Iterator[str]:
    """Noise decides which names are sent, so a site passes only if one is all but sure to be."""
    is_left_to_noise = not (plan.task.classes or plan.task.exact)
    if is_left_to_noise and max(plan.data.labels.units()) < (least := people_to_show(plan)):
        yield f"No class has the {least} people that its name needs to be sure. {LIST_CLASSES}."


def _sample_rows(labels: Labels, task: Task) -> Indices:
    """One row of every class, and more from all over the data."""
    firsts = np.unique(labels.indices, return_index=True)[1]
    count = max(4, _SAMPLE_ROWS[task.fingerprint is not None] // (task.images.tiles or 1) ** 2)
    return np.union1d(firsts, np.linspace(0, len(labels.indices) - 1, count).astype(np.int64))


def _trial_accountant(plan: Plan, classes: tuple[str, ...]) -> Accountant:
    """Every name passes, at its real cost, so that the terms are those of the real file."""
    accountant = plan.accountant(Secret(b"never sent"))
    if not plan.task.classes:
        share = plan.family.counts_share
        names = np.repeat(classes, 1 + round(2 * accountant.threshold_at(share)))
        accountant.release_names(names, np.arange(len(names)), share)
    return accountant


def _forecast(plan: Plan) -> tuple[float, FileInfo]:
    """From training on a few rows: the seconds for all, and a file like the real one."""
    data, task = plan.data, plan.task
    # The first rows stand in for those whose labels are used, since only time and size matter.
    rows, started = _sample_rows(data.labels, task), time.perf_counter()
    sample = _first_rows(data, len(rows))
    reading = time.perf_counter() - started
    family, listed = plan.family, join_names([*task.classes, *data.labels.classes], task.classes)
    if task.classes:  # a class that the task lacks is reported, and must not stop this
        task = task.model_copy(update={"classes": listed})
    if task.secure or (task.classes and family.sends_sums and not task.exact):
        data = data.under(listed)
    schedule, trial = family.schedule(task, len(data)), task
    if schedule is not None:
        recipe = task.recipe | {"batch_size": schedule.batch_size, "outside_weight": 0}
        recipe = {k: v for k, v in recipe.items() if k in type(schedule).model_fields}
        trial = task.model_copy(update={"epochs": 1, "recipe": recipe})

    def timed(count: int) -> tuple[Accountant, float, float]:
        def read(size: int, start: int) -> Iterator[Prepared]:
            return (sample[:count][at : at + size] for at in range(start, count, size))

        # Sums are for every class, and are sent with the counts that the site really has.
        labels = (data.labels.of_rows if schedule else data.labels.at)(rows[:count])
        few = replace(data, ids=range(count), read=read, known_labels=labels)
        accountant = _trial_accountant(replace(plan, task=task), labels.classes)
        epochs: list[float] = []
        counts = (labels if schedule else data.labels).units()
        accountant.release_counts(labels.classes, counts, family.counts_share)
        options = SiteOptions(
            generator(0),
            plan.device,
            accountant,
            monitor=Monitor(epoch_seconds=epochs),
            running=Running(cached=False, fast=plan.options.fast),
        )
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=OneShotWarning):
            family.fit(few, trial, options)
        return accountant, time.perf_counter() - started - sum(epochs), sum(epochs)

    timed(min(2, len(rows)))  # pays for what is loaded once
    _, fixed, _ = timed(min(2, len(rows)))
    accountant, once, epoch = timed(len(rows))
    for_sample = reading + max(0.0, once - fixed) + epoch * (schedule.epochs if schedule else 0)
    public = Public(fixed_point if task.secure else None)
    if task.helpers:
        public = Public(Sealer(task, plan.agreed_level, accountant))
    contents = site_file(trial, accountant.released, accountant.terms(plan.unit), public, Sender())
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        write_file(path := Path(folder, "site.safetensors"), *contents)
        return fixed + for_sample * len(data) / len(rows), inspect(path)
