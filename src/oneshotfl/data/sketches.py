"""Short vectors that lie close together for near-copies of a row, whatever the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data.dataset import Dataset, Indices, Labels, digests_of
from oneshotfl.data.modalities import Modality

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


def digests_and_sketches(data: Dataset, modality: Modality) -> tuple[list[bytes], Sketches]:
    """From one pass over the rows."""
    digests, views = [], []
    for rows, batch in data.batches("Checking rows"):
        digests += digests_of(batch)
        if rows.start < MOST_ROWS:
            views.append(modality.sketches(batch[: MOST_ROWS - rows.start]).numpy())
    classes, labels = data.labels.classes, data.labels.indices[:MOST_ROWS]
    return digests, Sketches(np.concatenate(views, 1), classes, labels, modality.copy_gaps)
