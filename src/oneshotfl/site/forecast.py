"""What training would cost and send, from training on a few rows."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oneshotfl.common.arrays import Prepared, generator
from oneshotfl.common.errors import OneShotWarning
from oneshotfl.common.names import join_names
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
from oneshotfl.site.plan import Plan
from oneshotfl.site.training import Sender, site_file
from oneshotfl.storage.checkpoints import Monitor

_SAMPLE_ROWS = {False: 512, True: 48}
"""Without and with a pretrained encoder."""


@dataclass(frozen=True)
class Forecast:
    seconds: float
    file: FileInfo
    """Of a file with the real classes and counts. It no longer exists."""


def sample_rows(labels: Labels, task: Task) -> Indices:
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


def forecast(plan: Plan, rows: Indices, sample: Prepared) -> Forecast:
    """`sample` holds the prepared `rows`. Reading is not counted in the seconds."""
    data, task = plan.data, plan.task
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
    each_row = (max(0.0, once - fixed) + epoch * (schedule.epochs if schedule else 0)) / len(rows)
    public = Public(fixed_point if task.secure else None)
    if task.helpers:
        public = Public(Sealer(task, plan.agreed_level, accountant))
    contents = site_file(trial, accountant.released, accountant.terms(plan.unit), public, Sender())
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        write_file(path := Path(folder, "site.safetensors"), *contents)
        return Forecast(fixed + each_row * len(data), inspect(path))
