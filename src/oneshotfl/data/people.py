"""Who is who among the rows: by their identifiers, or else by their likeness."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data.dataset import Indices, may_repeat
from oneshotfl.data.groups import Groups
from oneshotfl.data.near_copies import Sketches, copy_sets, linked
from oneshotfl.data.overlap import RowPrints
from oneshotfl.data.tables.coincidence import beyond_chance
from oneshotfl.data.tables.identifiers import tells_people
from oneshotfl.formats.columns import Table
from oneshotfl.formats.task import Task

_CLASS_SHARE = 0.75
_MOST_OF_ONE_PERSON = 30
"""Rows. A larger tight class is rather a plain kind of picture, such as one mark on a ground."""


def people_in(prints: RowPrints, task: Task) -> Groups | None:
    """None if nothing names the rows' people, and every row is a person of its own.

    Likeness joins only rows whose person is not named, so it never changes a named person's weight.
    """
    if (given := prints.groups()) is not None:
        return given
    named = (whole := prints.data.named_people()) and whole.at(prints.rows)
    is_unnamed = np.ones(len(prints.rows), bool)
    if named is not None and tells_people(named):
        is_unnamed = (named.names == "")[named.indices]
    rows = np.flatnonzero(is_unnamed)
    if len(rows) < 2:
        return named
    # Numbered by their first rows, as named people are.
    firsts = rows[_firsts(_alike(prints.at(rows), task))]
    if (firsts == rows).all():
        return named
    if named is None or is_unnamed.all():
        indices = np.unique(firsts, return_inverse=True)[1]
        return Groups("their likeness", np.full(indices.max() + 1, "", object), indices, True)
    indices = named.indices.copy()
    indices[rows] = indices[firsts]
    return replace(named, indices=indices).at(np.arange(len(indices)))


def _alike(prints: RowPrints, task: Task) -> Indices:
    """For each row, a number that it shares with the rows that seem to be of its person."""
    if task.table is not None and not may_repeat(prints.digests):
        return np.arange(len(prints.digests))
    # Distinct rows are taken in the order of their digests, so the rows' own order has no say.
    digests = np.frombuffer(b"".join(prints.digests), f"S{len(prints.digests[0])}")
    _, distinct, equal = np.unique(digests, return_index=True, return_inverse=True)
    if task.table is None:
        found = _near_sets(prints, distinct, equal)
    else:
        found = _equal_sets(prints, distinct, equal, task.table)
    rows, pairs = np.arange(len(equal)), [np.zeros((2, 0), np.int64)]
    for sets, is_person in found:
        pairs.append(np.stack([rows, _firsts(sets)])[:, is_person[sets]])
    return linked(np.hstack(pairs), len(rows))


Found = list[tuple[Indices, NDArray[np.bool_]]]
"""Ways to divide the rows: each row's set, and whether each set is a person."""


def _equal_sets(prints: RowPrints, distinct: Indices, equal: Indices, table: Table) -> Found:
    if not prints.data.values:
        return []
    values = {name: column[prints.rows[distinct]] for name, column in prints.data.values.items()}
    is_class = _is_class(equal, _labels(prints))
    # Where most classes vary, a class of equal rows is a rare one that has a single person.
    is_class &= 2 * is_class[equal].sum() > len(equal)
    return [(equal, beyond_chance(values, np.bincount(equal), table) & ~is_class)]


def _near_sets(prints: RowPrints, distinct: Indices, equal: Indices) -> Found:
    sketches, labels = prints.sketches, _labels(prints)
    sketched = np.flatnonzero(distinct < len(sketches.labels))
    is_plain = np.zeros(len(distinct), bool)  # such as a picture of one colour
    is_plain[sketched] = np.ptp(sketches.views, axis=(0, 2))[distinct[sketched]] == 0
    searched = sketched[~is_plain[sketched]]
    divisions = [equal]
    for view, gap in zip(sketches.views, sketches.gaps, strict=True) if len(searched) else ():
        for sets in copy_sets(view[distinct[searched]], gap):
            own = np.arange(len(distinct))
            own[searched] = searched[_firsts(sets)]
            divisions.append(own[equal])
    tighter = _tighter_classes(sketches)
    found = []
    for sets in divisions:
        is_kind = _is_class(sets, labels, spared=tighter)
        found.append((sets, ~is_kind & ~is_plain[: len(is_kind)]))
    return found


def _is_class(sets: Indices, labels: Indices, spared: Indices | None = None) -> NDArray[np.bool_]:
    """For each set, whether it is a tight class, and so no person.

    It then holds nearly whole classes, other than the `spared`, and little else. Beside people
    who have about as many rows, such a set is rather a class with one patient.
    """
    classes, sizes = labels.max() + 1, np.bincount(sets)
    keys, shared = np.unique(sets * classes + labels, return_counts=True)
    own, label = np.divmod(keys, classes)
    is_whole = shared >= _CLASS_SHARE * np.bincount(labels)[label]
    is_class = np.bincount(own, is_whole * shared) >= _CLASS_SHARE * sizes
    is_class &= _CLASS_SHARE * sizes > sizes[~is_class].max(initial=0)
    is_spared = np.bincount(own, shared * np.isin(label, [] if spared is None else spared)) == sizes
    return np.asarray(is_class & ~is_spared)


def _tighter_classes(sketches: Sketches) -> Indices:
    """The classes that are much tighter than the others, as a class of one person is."""
    labels = sketches.labels
    if len(classes := np.unique(labels)) < 2:
        return classes[:0]
    spreads = np.zeros((len(classes), len(sketches.views)))
    for place, label in enumerate(classes):
        own = sketches.views[:, labels == label]
        spreads[place] = np.median(np.linalg.norm(own - np.median(own, 1)[:, None], axis=2), 1)
    usual = np.quantile(spreads, 0.75, 0, method="higher")
    is_tight = (sketches.gaps[0] ** 2 * spreads < usual).any(1)
    return classes[is_tight & (np.bincount(labels)[classes] <= _MOST_OF_ONE_PERSON)]


def _labels(prints: RowPrints) -> Indices:
    return prints.data.labels.indices[prints.rows]


def _firsts(sets: Indices) -> Indices:
    """For each row, the first row of its set."""
    _, firsts, places = np.unique(sets, return_index=True, return_inverse=True)
    return firsts[places]
