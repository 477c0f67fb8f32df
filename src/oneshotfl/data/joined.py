"""Several labelled data sets, read one after another as one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import Groups
from oneshotfl.formats.task import Task


@dataclass(frozen=True)
class Joined:
    """Data whose parts need not be stored alike: one may be a folder, and another an array."""

    parts: tuple[Any, ...]


def joined(parts: Sequence[Dataset]) -> Dataset:
    starts = np.cumsum([0, *map(len, parts)])
    names: list[str] = []
    indices = []
    for part in parts:
        indices.append(part.labels.indices + len(names))
        names += part.labels.classes

    labels = Labels.joined(names, np.concatenate(indices), Task())
    if groups := [part.labels.groups for part in parts if part.labels.groups]:
        owners = (name for own in groups for name in own.by_row())
        labels = labels.grouped(Groups.of(groups[0].setting, owners))

    def named_people() -> Groups | None:
        found = [part.named_people() for part in parts]
        if (first := next(filter(None, found), None)) is None:
            return None
        pairs = zip(found, parts, strict=True)
        cells = [c for own, part in pairs for c in (own.by_row() if own else [""] * len(part))]
        return Groups.of_identifiers(first.setting, cells)

    tables = [part.values for part in parts if part.values]
    values = {name: np.concatenate([own[name] for own in tables]) for name in parts[0].values or ()}

    def read(size: int, first: int) -> Iterator[Prepared]:
        for part, start in zip(parts, starts.tolist(), strict=False):
            if first < start + len(part):
                yield from part.read(size, max(0, first - start))

    def write(rows: Indices, own: Labels, path: Path) -> Path:
        places: list[int] = np.unique(np.searchsorted(starts, rows, "right") - 1).tolist()
        (place,) = places  # parts may be stored differently, so rows come from only one
        return parts[place].write(rows - starts[place], own, path)

    return Dataset(
        listing((part.name for part in parts), 3),
        range(starts[-1]),
        read,
        write,
        labels,
        parts[0].shape,
        values=values or None,
        named_people=named_people,
        column=lambda name: [cell for part in parts for cell in part.cells(name)],
    )
