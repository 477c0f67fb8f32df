"""The first release of every file: which classes it has, and how many people are in each."""

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, join_names, respelled
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import EVIDENT, Family
from oneshotfl.privacy.accountant import Accountant

LIST_CLASSES = "List all classes in the task (init --classes), and no class is too small to send"


def release_classes(data: Dataset, task: Task, family: Family, accountant: Accountant) -> Dataset:
    """The rows of the classes that go into the file.

    With a list in the task, sums are sent for every class on it, since one that is faint at every
    site may show in the total. A network is taught only those that show at its own site.
    """
    labels, share = data.labels, family.counts_share
    if task.classes and (task.secure or not task.exact):
        classes = task.listed
    else:
        # One person's spelling of a class is as telling as a class of their own.
        names = np.array(labels.classes, object)[labels.indices]
        names = names if labels.spelled is None else labels.spelled
        released = accountant.release_names(names, labels.people(), share)
        classes = join_names(respelled(released, task.classes), task.classes)
        _point_out_unnamed(data, classes, accountant.threshold_at(share))
    data = data.under(classes)
    counts = accountant.release_counts(classes, data.labels.units(), share)
    if task.classes and not (task.exact or family.sends_sums):
        least = least_people(task, family, accountant)
        is_kept = (counts > least) | (counts == counts.max())
        accountant.keep_classes(taught := tuple(np.array(classes, object)[is_kept]))
        if lost := absent(labels.classes, taught):
            warn(
                f"{data.name}: left out {listing(lost)}, since a network needs about {least:.0f} "
                "people of a class to show through the noise."
            )
        data = data.under(taught)
    return data


def least_people(task: Task, family: Family, accountant: Accountant) -> float:
    """About how many a class needs, to show through the noise on its name or its count."""
    if task.classes:
        return EVIDENT * accountant.deviation_at(family.counts_share)
    return accountant.threshold_at(family.counts_share)


def _point_out_unnamed(data: Dataset, sent: tuple[str, ...], least: float) -> None:
    why = f"a name that the task does not list is sent only if about {least:.0f} people have it"
    if not sent:
        raise OneShotError(data.name, f"has no class that can be named, since {why}", LIST_CLASSES)
    if lost := absent(data.labels.classes, sent):
        warn(f"{data.name}: left out {listing(lost)}, since {why}.")
