"""Prepared rows, read in order and a batch at a time."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_CLASSES, within
from oneshotfl.common.names import join_names, positions, respelled
from oneshotfl.common.progress import working
from oneshotfl.data.groups import Groups
from oneshotfl.data.store import RowStore
from oneshotfl.formats.images import SHAPE
from oneshotfl.formats.task import Task

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Labels:
    """`indices` points into `classes`; every class has a row, unless `Dataset.under` set them."""

    classes: tuple[str, ...]
    indices: Indices
    listed: tuple[int, ...]
    """The classes in the data set's own numbering, where it has one, else in natural order."""
    groups: Groups | None = None
    spelled: NDArray[Any] | None = None
    """Each row's own spelling of its class, where some class has several."""

    def __post_init__(self) -> None:
        assert self.groups is None or len(self.groups.indices) == len(self.indices)

    @classmethod
    def joined(
        cls, names: Sequence[str], indices: Indices, task: Task, *, numbered: bool = False
    ) -> "Labels":
        """Rows labelled `names[index]`, with aliases applied and spellings of one name joined."""
        used, indices = np.unique(indices, return_inverse=True)
        resolved = task.class_names(names[index].strip() for index in used)
        listed_as = respelled(resolved, task.classes)
        classes = join_names(listed_as, task.classes)
        places = positions(respelled(listed_as, classes), classes)
        listed = dict.fromkeys(places) if numbered else range(len(classes))
        spellings = np.array([name.strip() for name in resolved], object)
        spelled = spellings[indices] if len(set(spellings)) > len(classes) else None
        return cls(classes, np.array(places, np.int64)[indices], tuple(listed), spelled=spelled)

    def of_rows(self, rows: Indices) -> "Labels":
        """These rows' labels, with no trace of the classes that they lack."""
        held = set(self.indices[rows].tolist())
        names = [self.classes[index] for index in self.listed if index in held]
        classes = join_names(names, names)
        places = np.array(positions(self.classes, classes))
        own = replace(self.at(rows), classes=classes, listed=tuple(positions(names, classes)))
        return replace(own, indices=places[own.indices])

    def at(self, rows: Indices) -> "Labels":
        """These rows' labels, among the same classes."""
        spelled = None if self.spelled is None else self.spelled[rows]
        groups = self.groups and self.groups.at(rows)
        return replace(self, indices=self.indices[rows], groups=groups, spelled=spelled)

    def grouped(self, groups: Groups | None) -> "Labels":
        return replace(self, groups=groups)

    def of_groups(self) -> "Labels":
        """One label for each group, or lone row. A group of several classes takes its rarest."""
        if self.groups is None:
            return self
        by_size = np.argsort(self.counts(), kind="stable")
        rarest = np.full(len(self.groups), len(by_size))
        np.minimum.at(rarest, self.groups.indices, np.argsort(by_size)[self.indices])
        return Labels(self.classes, by_size[rarest], self.listed)

    def rows_of_groups(self, chosen: Indices) -> Indices:
        """From places in `of_groups` back to rows."""
        if self.groups is None:
            return chosen
        return np.flatnonzero(np.isin(self.groups.indices, chosen))

    @property
    def unit(self) -> str:
        """What is counted, and protected."""
        return "row" if self.groups is None else "group"

    def people(self) -> Indices:
        """A number for each row, which the rows of one group share."""
        return np.arange(len(self.indices)) if self.groups is None else self.groups.indices

    def units(self) -> tuple[float, ...]:
        """Each class's rows or, with groups, its share of them: a group counts as one in all."""
        if self.groups is None:
            return self.counts()
        shares = np.bincount(self.indices, self.groups.weights(), len(self.classes))
        return tuple(shares.round(9).tolist())

    def weights(self, rows: Indices) -> NDArray[np.float64]:
        """For these rows, of which those of one group weigh as one."""
        return np.ones(len(rows)) if self.groups is None else self.groups.at(rows).weights()

    def whole_units(self) -> tuple[int, ...]:
        """As a file states them."""
        return tuple(max(1, round(count)) if count else 0 for count in self.units())

    def counts(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.indices, minlength=len(self.classes)).tolist())

    def rows_by_class(self) -> dict[str, int]:
        return dict(zip(self.classes, self.counts(), strict=True))


@dataclass(frozen=True)
class Dataset:
    name: str
    ids: Sequence[str] | range
    read: Callable[[int, int], Iterator[Prepared]]
    """Takes a size and a first row, and yields prepared rows in batches of at most that size."""
    write: Callable[[Indices, Labels, Path], Path]
    """Copies rows, unprepared, to a new data set of the same form; may add a suffix to the path."""
    known_labels: Labels | None = None
    shape: tuple[int, ...] = SHAPE
    skipped: tuple[str, ...] = ()
    """Why each row that the user chose to skip could not be read."""
    content_digest: Callable[[], bytes] | None = None
    """Changes whenever the rows do, and is quicker than preparing them."""
    values: Mapping[str, NDArray[Any]] | None = None
    """For a table: each column's values before preparation."""
    findings: Callable[[], list[str]] = list
    """What a dry run should point out."""
    column: Callable[[str], list[str]] | None = None
    """Any named column beside the rows, as text: of a table, a list of pictures or an .npz."""
    likely_groups: Callable[[], list[Groups]] = list
    """Columns or patterns that seem to name groups."""
    named_people: Callable[[], Groups | None] = lambda: None
    """Who is who by the rows' own identifiers, such as a patient's number."""

    def __post_init__(self) -> None:
        if self.known_labels is not None:
            remedy = "Check that the labels are classes, and not identifiers or measurements"
            within(len(self.known_labels.classes), MOST_CLASSES, "classes", self.name, remedy)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Labels:
        assert self.known_labels is not None, "the data was opened without labels"
        return self.known_labels

    def cells(self, name: str) -> list[str]:
        if self.column is None:
            remedy = "Give a table, a list of pictures, or an .npz with an array of that name"
            raise OneShotError(self.name, f"has no column '{name}'", remedy)
        return self.column(name)

    def batches(
        self, description: str, size: int = 512, start: int = 0
    ) -> Generator[tuple[slice, Prepared], None, None]:
        """Each batch with the rows that it covers."""
        with working(description, len(self) - start) as advance:
            for images in _read_ahead(self.read(size, start)):
                yield slice(start, start + len(images)), images
                start += len(images)
                advance(len(images))

    def only(self, rows: Indices, labels: Labels | None) -> "Dataset":
        """These rows, in the data's order, with the labels given for them."""
        is_kept = np.zeros(len(self), bool)
        is_kept[rows] = True

        def column(name: str) -> list[str]:
            return list(compress(self.cells(name), is_kept))

        def read(size: int, first: int) -> Iterator[Prepared]:
            start = int(rows[first]) if first else 0
            for batch in self.read(size, start):
                kept, start = batch[is_kept[start : start + len(batch)]], start + len(batch)
                if len(kept):
                    yield kept

        def write(chosen: Indices, own: Labels, path: Path) -> Path:
            return self.write(rows[chosen], own, path)

        def named_people() -> Groups | None:
            return (people := self.named_people()) and people.at(rows)

        ids = [str(self.ids[row]) for row in rows.tolist()]
        values = self.values and {name: column[is_kept] for name, column in self.values.items()}
        own = replace(self, ids=ids, known_labels=labels, values=values)
        return replace(own, read=read, write=write, column=column, named_people=named_people)

    def under(self, classes: tuple[str, ...]) -> "Dataset":
        """The rows of these classes, labelled by places among them. Some may have no rows."""
        if classes == self.labels.classes:
            return self
        places = np.array(positions(self.labels.classes, classes))[self.labels.indices]
        rows = np.flatnonzero(places >= 0)
        listed, groups = tuple(range(len(classes))), self.labels.at(rows).groups
        return self.only(rows, Labels(classes, places[rows], listed, groups))

    def at(self, rows: Indices) -> "Dataset":
        return self.only(rows, self.labels.at(rows))

    def independent(self, rng: np.random.Generator) -> "Dataset":
        """One row of each group."""
        return self.at(groups.one_of_each(rng)) if (groups := self.labels.groups) else self

    def save_rows(self, rows: Indices, path: Path) -> Path:
        return self.write(rows, self.labels.of_rows(rows), path)

    def stored(self) -> RowStore:
        """Every row, prepared once for the many passes of training."""
        store = RowStore((len(self), *self.shape))
        for rows, batch in self.batches("Reading rows"):
            store.put(rows, batch)
        return store

    def row_digests(self) -> list[bytes]:
        return [digest for _, rows in self.batches("Checking rows") for digest in digests_of(rows)]

    def value_digests(self) -> list[bytes]:
        columns = (column.tolist() for column in (self.values or {}).values())
        rows = (repr(sorted(map(repr, row))) for row in zip(*columns, strict=True))
        return [hashlib.sha256(row.encode()).digest() for row in rows]

    def identity(self) -> str:
        """Equal only for the same rows with the same labels."""
        rows = self.content_digest() if self.content_digest else b"".join(self.row_digests())
        digest = hashlib.sha256(rows)
        if self.known_labels is not None:
            digest.update(repr(self.labels.classes).encode() + self.labels.indices.tobytes())
            digest.update(self.labels.groups.indices.tobytes() if self.labels.groups else b"")
        return digest.hexdigest()


def digests_of(rows: Prepared) -> list[bytes]:
    return [hashlib.sha256(row.data).digest() for row in np.ascontiguousarray(rows)]


def may_repeat(digests: Sequence[bytes]) -> bool:
    """By their first eight bytes, which NumPy compares far more quickly than a set does."""
    starts = np.sort(np.array(digests, "S8").view(np.uint64))
    return bool((starts[1:] == starts[:-1]).any())


def _read_ahead(batches: Iterator[Prepared]) -> Iterator[Prepared]:
    """Decode the next batch in a thread while the caller computes with this one."""
    with ThreadPoolExecutor(1, "oneshotfl-reader") as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
