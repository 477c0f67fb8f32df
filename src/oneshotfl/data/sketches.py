"""Short vectors that lie close together for near-copies of a row, whatever the encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.modalities import Modality, modality_of
from oneshotfl.formats.task import Task

Vectors = NDArray[np.float32]

MOST_ROWS = 2**17
"""Only so many are sketched, from the first on."""


@dataclass(frozen=True)
class Sketches:
    views: Vectors
    """V × N × D: copies are close in at least one view."""
    classes: tuple[str, ...]
    labels: Indices
    gaps: tuple[float, ...]
    """As `Modality.copy_gaps`."""

    @classmethod
    def joined(cls, parts: Sequence["Sketches"], labels: Labels) -> "Sketches":
        views = np.concatenate([part.views for part in parts], 1)[:, :MOST_ROWS]
        return cls(views, labels.classes, labels.indices[:MOST_ROWS], parts[0].gaps)

    def at(self, rows: Indices) -> "Sketches":
        rows = rows[rows < len(self.labels)]
        return replace(self, views=self.views[:, rows], labels=self.labels[rows])


class Sketcher:
    """Sketches the rows of `data` as they are read for another job, so that none is read twice."""

    def __init__(self, data: Dataset, task: Task) -> None:
        self._modality: Modality = modality_of(task)
        self._source, self._task = data, task
        self._views: Vectors | None = None
        self._is_seen = np.zeros(min(len(data), MOST_ROWS), bool)
        self.data = replace(data, read=self._read)

    def _read(self, size: int, start: int) -> Iterator[Tensor]:
        for batch in self._source.read(size, start):
            if not (is_seen := self._is_seen[start : start + len(batch)]).all():
                views = self._modality.sketches(batch[: len(is_seen)]).numpy()
                if self._views is None:
                    shape = len(views), len(self._is_seen), views.shape[2]
                    self._views = np.empty(shape, np.float32)
                self._views[:, start : start + len(is_seen)], is_seen[:] = views, True
            start += len(batch)
            yield batch

    @cached_property
    def sketches(self) -> Sketches:
        """Reads whatever the other job did not, as after a checkpoint."""
        batches = self._read(512, int(self._is_seen.argmin()))
        while not self._is_seen.all():
            next(batches)
        assert self._views is not None
        labels, gaps = self._source.labels, self._modality.copy_gaps
        return Sketches(self._views, labels.classes, labels.indices[: len(self._is_seen)], gaps)

    def independent(self) -> Dataset | None:
        return self._modality.independent_like(self._source)
