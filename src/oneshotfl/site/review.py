"""Advice on a site's rows, which `check` and `train` both give."""

import math
import shlex
from collections.abc import Iterator

import numpy as np

from oneshotfl.common.names import lookalikes
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.tables.cells import factorized
from oneshotfl.data.tables.outcomes import unsupported_labels
from oneshotfl.encoders import ENCODERS, Running, load_encoder
from oneshotfl.formats.task import Task
from oneshotfl.methods.encoder_choice import wants_photo_encoder
from oneshotfl.methods.interface import DROWNED
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.classes import LIST_CLASSES, least_people
from oneshotfl.site.plan import Plan

_FEW_PEOPLE, _FEW_FOR_NETWORKS = 20, 1000
_SAFELY = 1.5
"""Times the people with whom a class is as likely to be left out as not."""
_SUMS_SHARE = 0.75
"""About what class sums get of μ²."""
_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
_CONTRAST_SAMPLE = 32
_FAINT = 0.1
_BEYOND_CHANCE = 100
"""Columns that go together make equal rows many times likelier than independent ones would."""


def review(plan: Plan) -> Iterator[str]:
    data, task = plan.data, plan.task
    yield from _about_people(plan)
    yield from unsupported_labels(data, task)
    if modality_of(task).is_spatial and (contrast := _contrast(plan.prints.data)) < _FAINT:
        yield (
            f"A typical picture uses {contrast:.1%} of the range from black to white. If the "
            "pictures have fewer bits than their type, set images.pixel_range in the task."
        )
    yield from _about_small_classes(plan)
    yield from _about_names(data, task)
    yield from _about_twins(data, task, plan.twins)
    yield from data.findings()


def _about_people(plan: Plan) -> Iterator[str]:
    data, people = plan.data, plan.data.labels.groups
    if plan.options.group is not None:
        return
    if people and len(people) < len(data) and people.setting != plan.task.group:
        yield (
            f"Its {len(data):,} rows are from {counted(len(people), 'person', 'people')}, by "
            f"{people.setting}, and each counts and is protected as one. --group changes that."
        )
    elif plan.task.group is None:
        for groups in data.likely_groups()[:2]:
            yield (
                f"The rows seem to come in {len(groups):,} groups, by '{groups.setting}'. If each "
                f"is one patient, part or session, give --group {shlex.quote(groups.setting)}."
            )


def _contrast(data: Dataset) -> float:
    """From a few pictures all over the data."""
    starts = range(0, len(data), math.ceil(len(data) / _CONTRAST_SAMPLE))
    pictures = np.concatenate([next(data.read(1, start)) for start in starts])
    return float(np.median(np.ptp(pictures, axis=(1, 2, 3))))


def _about_names(dataset: Dataset, task: Task) -> Iterator[str]:
    own = dataset.labels.classes
    for one, other in lookalikes(list(dict.fromkeys([*own, *task.classes]))):
        if not {one, other} <= set(task.classes) and {one, other} & set(own):
            yield f"The classes '{one}' and '{other}' have nearly one name. Are they one class?"


def _about_small_classes(plan: Plan) -> Iterator[str]:
    task, labels, sends_sums = plan.task, plan.data.labels, plan.family.sends_sums
    people = dict(zip(labels.classes, labels.whole_units(), strict=True))
    to_show, to_learn = (0, 0) if task.exact else (people_to_show(plan), _people_to_learn(plan))
    needed = max(to_show, to_learn or _FEW_PEOPLE)
    if small := [f"{name} ({count})" for name, count in people.items() if count < needed]:
        if needed in (to_show, to_learn):
            encoder = _better_encoder(plan) if to_learn > to_show else ""
            advice = (
                f"At this ε a class needs about {needed} people, and the noise will drown these"
                f"{' unless other sites have more' * sends_sums}: {listing(small)}. A larger "
                f"--epsilon would help, or --exact{encoder}."
            )
        else:
            advice = f"Classes of under {needed} people are learned poorly: {listing(small)}."
        # Where every name is in doubt, the refusal asks for the list.
        may_be_unnamed = not task.classes and min(people.values()) < to_show <= max(people.values())
        yield advice + f" {LIST_CLASSES}." * may_be_unnamed
    if task.epsilon and not sends_sums and sum(people.values()) < _FEW_FOR_NETWORKS:
        yield "A private network learns little from so few rows. Consider ridge."


def people_to_show(plan: Plan) -> int:
    """For a class to show safely through the noise on its count or its name."""
    least = least_people(plan.task, plan.family, plan.accountant(Secret(b"")))
    return round(_SAFELY * least * _of_total(plan.task))


def _people_to_learn(plan: Plan) -> int:
    """For a class's mean to show through the noise on its sums."""
    if not plan.family.sends_sums:
        return 0
    deviation = plan.accountant(Secret(b"")).deviation_at(_SUMS_SHARE) * _of_total(plan.task)
    return math.ceil(deviation * math.sqrt(_features(plan)) / DROWNED)


def _of_total(task: Task) -> float:
    """Under masks only the total is seen, whose noise is this many times one site's."""
    return math.sqrt(len(task.secure.sites)) if task.secure else 1


def _features(plan: Plan) -> int:
    if plan.task.fingerprint is None:
        return ENCODERS[plan.task.encoder or ""].features(plan.task)
    return load_encoder(plan.task, plan.device, running=Running(cached=False)).features


def _better_encoder(plan: Plan) -> str:
    """Only those that the scoreboard shows to bear noise better."""
    task, usual = plan.task, modality_of(plan.task).default_encoder
    if task.fingerprint is not None:
        return ""
    if task.table is not None and task.table.texts:
        better = f"--encoder {_SENTENCES}"
    elif wants_photo_encoder(task.without_encoder(), plan.family, plan.source):
        better = "no --encoder, which gives photographs a pretrained one"
    elif ENCODERS[usual].features(task) < _features(plan):
        better = f"--encoder {usual}"
    else:
        return ""
    return f", or a task for all sites with {better}"


def _about_twins(dataset: Dataset, task: Task, twins: list[list[int]]) -> Iterator[str]:
    def shown(groups: list[list[int]]) -> str:
        return listing((" = ".join(str(dataset.ids[row]) for row in of[:3]) for of in groups), 3)

    pairs = sum(math.comb(len(group), 2) for group in twins)
    if not pairs or pairs < _BEYOND_CHANCE * _pairs_by_chance(dataset, task):
        return
    repeats = counted(sum(len(group) - 1 for group in twins), "row repeats", "rows repeat")
    yield f"{repeats} an earlier one: {shown(twins)}."
    if torn := [group for group in twins if len(np.unique(dataset.labels.indices[group])) > 1]:
        yield f"Equal rows have different labels in {counted(len(torn), 'case')}: {shown(torn)}."


def _pairs_by_chance(dataset: Dataset, task: Task) -> float:
    """Rows of a few coarse columns are bound to coincide. A text that repeats is a copy."""
    if not dataset.values or task.table is None or task.table.texts:
        return 0
    pairs = float(math.comb(len(dataset), 2))
    for column in dataset.values.values():
        counts = np.bincount(factorized(column)[1])
        pairs *= float(counts @ counts) / len(column) ** 2
    return pairs
