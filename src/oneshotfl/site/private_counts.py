"""What a site does under an ε before it trains: it records the budget, and counts with noise."""

import warnings

import numpy as np

from oneshotfl.common.errors import OneShotError, OneShotWarning, warn
from oneshotfl.common.names import absent, join_names
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset, open_data
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task
from oneshotfl.privacy.budget import EVIDENT, Budget
from oneshotfl.privacy.ledger import Ledger
from oneshotfl.site.plan import Plan

_COUNTS_SHARE = {False: 0.1, True: 0.5}
"""Of the Gaussian releases, without and with networks."""
_FEW_FOR_NETWORKS = 1000


def record_budget(plan: Plan, budget: Budget) -> None:
    assert budget.epsilon is not None
    # Rows are known by their values or their first small form, whatever the encoder and the crop.
    small = plan.task.without_encoder()
    first = small.model_copy(update={"images": Images(pixel_range=small.images.pixel_range)})
    try:
        ledger = _ledger(plan, first)
    except OneShotError:  # pictures that only a later preparation reads
        ledger = _ledger(plan, small)
    if plan.data.labels.groups is None:
        ledger.warn_of_repeats()
    ledger.warn_of_earlier(budget.epsilon, budget.delta)
    ledger.record(budget.epsilon, budget.delta)


def _ledger(plan: Plan, task: Task) -> Ledger:
    rows = plan.data
    with warnings.catch_warnings(action="ignore", category=OneShotWarning):
        if task != plan.task:
            rows = open_data(plan.source, task, labelled=True)
        return Ledger(rows.name, rows.value_digests() if rows.values else rows.row_digests())


def privately_counted(plan: Plan, budget: Budget) -> tuple[Dataset, tuple[float, ...]]:
    """The rows of the classes that go into the file, and those classes' noisy counts."""
    dataset = plan.data
    counts = _noisy_classes(dataset, plan.task, budget)
    if not counts:
        raise OneShotError(
            dataset.name,
            "no class shows through the noise, for which one needs about "
            f"{least_rows(budget):.0f} {dataset.labels.unit}s",
            f"Add {dataset.labels.unit}s, or raise --epsilon",
        )
    if budget.trains_networks and sum(counts.values()) < _FEW_FOR_NETWORKS:
        warn(f"{dataset.name}: a private network learns little from so few rows. Consider ridge.")
    return dataset.under(tuple(counts)), tuple(counts.values())


def _noisy_classes(data: Dataset, task: Task, budget: Budget) -> dict[str, float]:
    """The classes that go into the file, with their noisy counts.

    With a list in the task, nothing else of the data decides which they are. Sums are sent for
    all of them, since a class that is faint at every site may show in the total.
    """
    warn_of_class_list(data, task)
    listed = join_names(task.classes) or data.labels.classes
    exact = np.array(data.under(listed).labels.units())
    # Whole numbers, since a float's last digits could betray what its noise was added to.
    counts = (
        budget.released("counts", exact, _COUNTS_SHARE[budget.trains_networks]).round().tolist()
    )
    if task.classes and not budget.trains_networks:
        return dict(zip(listed, counts, strict=True))
    least = least_rows(budget) if task.classes else -np.inf
    held = {name: max(1, round(n)) for name, n in zip(listed, counts, strict=True) if n > least}
    if lost := [name for name, n in zip(listed, exact, strict=True) if n and name not in held]:
        warn(
            f"{data.name}: left out {listing(lost)}, since at this ε a class needs about "
            f"{least:.0f} {data.labels.unit}s to show through the noise."
        )
    return dict(held)


def warn_of_class_list(data: Dataset, task: Task) -> None:
    if not task.classes:
        warn(
            "The task lists no classes, so they are read from the data, and that list is "
            "unprotected. To protect it, list all classes in the task."
        )
    elif strays := absent(data.labels.classes, task.classes):
        warn(f"{data.name}: left out the classes that the task does not list: {listing(strays)}.")


def least_rows(budget: Budget) -> float:
    return max(0.5, EVIDENT * budget.deviation_at(_COUNTS_SHARE[budget.trains_networks]))
