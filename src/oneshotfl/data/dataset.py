"""Rows of prepared pictures, read in order and a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.data.preparation import SHAPE
from oneshotfl.names import join_names, positions
from oneshotfl.progress import working
from oneshotfl.task import Task

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Labels:
    """`indices` points into `classes`; every class has at least one row."""

    classes: tuple[str, ...]
    indices: Indices

    @classmethod
    def joined(cls, names: Sequence[str], indices: Indices, task: Task) -> "Labels":
        """Rows labelled `names[index]`, with aliases applied and spellings of one name joined."""
        used, indices = np.unique(indices, return_inverse=True)
        resolved = [task.class_name(names[index]) for index in used]
        classes = join_names(resolved)
        return cls(classes, np.array(positions(resolved, classes), np.int64)[indices])

    def counts(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.indices).tolist())


@dataclass(frozen=True)
class Dataset:
    name: str
    ids: Sequence[str] | range
    read: Callable[[int], Iterator[Tensor]]
    """Yields all rows as N × 3 × 32 × 32 batches of at most the given size."""
    known_labels: Labels | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labels(self) -> Labels:
        assert self.known_labels is not None, "the data was opened without labels"
        return self.known_labels

    def batches(self, description: str, size: int = 512) -> Iterator[tuple[slice, Tensor]]:
        """Each batch with the rows that it covers."""
        start = 0
        with working(description, len(self)) as advance:
            for images in self.read(size):
                yield slice(start, start + len(images)), images
                start += len(images)
                advance(len(images))

    def load(self) -> Tensor:
        images = torch.empty(len(self), *SHAPE)
        for rows, batch in self.batches("Reading pictures"):
            images[rows] = batch
        return images
