"""A dry run: all that a site should know before it spends its one round."""

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotWarning
from oneshotfl.common.wording import counted
from oneshotfl.data import Data, Dataset, Grouping
from oneshotfl.data.class_choice import ClassChoice, ClassNames
from oneshotfl.data.dataset import Indices
from oneshotfl.site.classes import LIST_CLASSES
from oneshotfl.site.forecast import forecast, sample_rows
from oneshotfl.site.plan import Options, Plan
from oneshotfl.site.review import people_to_show, review, twins
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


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
        encoder = transfers.local(encoder, "--encoder")
        data, task = transfers.input(data), transfers.input(task)
        outside = transfers.input(outside)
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
            trust=transfers.files(trust, "--trust") if trust else None,
        )
        source = options.source(data, ClassChoice.of(classes, without))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OneShotWarning)
            plan = Plan.of(source, options, "check")
            settings, dataset, others = plan.task, plan.data, plan.outside
            rows, started = sample_rows(dataset.labels, settings), time.perf_counter()
            sample = _read_through(dataset, rows)
            reading = time.perf_counter() - started
        told = [str(one.message) for one in caught if one.category is OneShotWarning]
        expected = forecast(plan, rows, sample)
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
                duplicates=[[str(dataset.ids[row]) for row in group] for group in twins(plan)],
                problems=problems,
                warnings=[*dict.fromkeys(told), *advice, *expected.file.warnings],
                seconds=2 * reading + expected.seconds,
                bytes=expected.file.bytes,
                leaves=expected.file.discloses,
                groups=len(dataset.labels.groups or ()) or None,
            )
        )


def _read_through(dataset: Dataset, wanted: Indices) -> Prepared:
    sample = [
        batch[wanted[(wanted >= rows.start) & (wanted < rows.stop)] - rows.start]
        for rows, batch in dataset.batches("Reading rows")
    ]
    return np.concatenate(sample)


def _unnamed(plan: Plan) -> Iterator[str]:
    """Noise decides which names are sent, so a site passes only if one is all but sure to be."""
    is_left_to_noise = not (plan.task.classes or plan.task.exact)
    if is_left_to_noise and max(plan.data.labels.units()) < (least := people_to_show(plan)):
        yield f"No class has the {least} people that its name needs to be sure. {LIST_CLASSES}."
