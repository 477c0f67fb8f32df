"""Who is in a site's data, for whatever is about to release something of them."""

import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, OneShotWarning
from oneshotfl.data import Dataset, open_data
from oneshotfl.data.dataset import Labels
from oneshotfl.data.groups import Groups
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.overlap import RowPrints
from oneshotfl.data.people import people_in
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.preparation import as_bits, row_hashes
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task
from oneshotfl.privacy.ledger import Cohort, Hashes


def survey(source: DataSource, data: Dataset, task: Task) -> RowPrints:
    """A first pass over the rows. Pictures are taken small and whole, whatever the encoder."""
    images = task.images.small().model_copy(update={"crop": None})
    small = task.without_encoder().model_copy(update={"images": images})
    if small.form_settings() != task.form_settings():
        data = _reopened(source, small)
    return RowPrints.of(data, small)


def with_people(data: Dataset, prints: RowPrints, task: Task, *, is_chosen: bool) -> Dataset:
    """Grouped by person, unless the grouping `is_chosen` by the site's own `--group`."""
    if is_chosen:
        return data
    groups = data.labels.groups
    people = people_in(prints, task) if groups is None else _undivided(groups, data)
    return replace(data, known_labels=data.labels.grouped(people))


def _undivided(groups: Groups, data: Dataset) -> Groups:
    """A task alone must not divide a person, as it would by naming their visits."""
    if (people := data.named_people()) is None:
        return groups
    pairs = np.unique(np.stack([groups.indices, people.indices], 1), axis=0)
    own, owners = pairs[people.names[pairs[:, 1]] != ""].T
    if len(set(owners)) == len(owners):
        return groups
    if len(set(own)) < len(own):  # then no weights bound both what a group and a person can do
        raise OneShotError(
            data.name,
            f"the task's group '{groups.setting}' divides some of the people that "
            f"{people.setting} names, and joins others",
            "Say with --group which of the two is to be protected",
        )
    places = len(people) + np.arange(len(groups))  # a group of no named person stays as it is
    places[own] = owners
    names = np.concatenate([people.names, groups.names])
    return replace(people, names=names, indices=places[groups.indices]).at(np.arange(len(data)))


def identity_of(prints: RowPrints, labels: Labels) -> list[object]:
    """Equal only for the same rows, labels and people."""
    rows = np.frombuffer(b"".join(prints.digests), np.uint8)
    spelled = [] if labels.spelled is None else [labels.spelled.tolist()]
    # A table's rows are known by short hashes, which are too weak to key the noise alone.
    columns = (prints.data.values or {}).values()
    values = [hashlib.sha256(as_bits(column).data).digest() for column in columns]
    return [rows, labels.classes, labels.indices, labels.people(), *spelled, *values]


def cohort_of(source: DataSource, data: Dataset, prints: RowPrints, task: Task) -> Cohort:
    rows = row_hashes(data.values) if data.values else _shortened(prints.digests)
    groups, identifiers = data.labels.groups, None
    if groups is not None and not groups.is_inferred:
        # A person without a name must match no one, and so gets a mark at random.
        strays = np.random.default_rng().integers(2**63, size=len(groups)).astype(np.uint64)
        identifiers = np.where(groups.names == "", strays, _of(groups.names))[groups.indices]

    def plain_rows() -> Hashes:
        if data.values:
            return _shortened(data.value_digests())
        images = Images(pixel_range=task.images.pixel_range)
        try:
            return _shortened(
                _reopened(source, Task(**task.form_settings() | {"images": images})).row_digests()
            )
        except OneShotError:  # pictures that only a later preparation reads
            return _shortened(prints.digests)

    return Cohort(
        name=data.name,
        people=data.labels.people(),
        rows=rows,
        identifiers=identifiers,
        rows_can_coincide=modality_of(task).rows_can_coincide,
        plain_rows=plain_rows,
    )


def _reopened(source: DataSource, task: Task) -> Dataset:
    with warnings.catch_warnings(action="ignore", category=OneShotWarning):  # all were given once
        return open_data(source, task, labelled=True)


def _of(values: NDArray[Any]) -> Hashes:
    return _shortened(hashlib.sha256(ascii(v).encode()).digest() for v in values.tolist())


def _shortened(digests: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), np.uint64)
