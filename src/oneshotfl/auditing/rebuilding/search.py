"""What each kind of data supplies to a reconstruction attack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.auditing.rebuilding.judging import Judgement, judge
from oneshotfl.auditing.statistics import Statistics
from oneshotfl.data import Dataset

Shown = NDArray[np.uint8] | str
"""A row for people: an H × W × 3 picture, or plain text with a line for each cell."""

MOST_SHOWN = 200
_MOST_UNUSED = 5000


@dataclass(frozen=True, eq=False)
class RebuiltRow:
    id: str
    original: Shown
    rebuilt: Shown
    distance: float
    """From the original, as a share of the nearest unused row's."""


class Search(ABC):
    """`candidates` is the attack, and has only the file. The rest judges it, and has the rows."""

    description: str
    """A sentence for the report: what is searched for, and how distance is measured."""
    is_open_to_luck = False
    """Whether rows have so few values that a search which knows nothing still matches some."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics

    @abstractmethod
    def candidates(self, rng: Generator) -> Tensor:
        """Guesses at the site's rows, on the CPU, prepared as a `Dataset` gives them."""

    @abstractmethod
    def shown(self, row: Tensor) -> Shown:
        """A prepared row or a candidate."""

    def points(self, rows: Tensor) -> Tensor:
        """N × k coordinates of prepared rows, between which Euclidean distance is taken."""
        return rows.flatten(1)

    def judged(
        self, candidates: Tensor, used: Dataset, unused: Dataset, rng: Generator
    ) -> tuple[Judgement, list[RebuiltRow]]:
        """With the rebuilt rows, nearest first."""
        drawn = rng.permutation(len(unused))[:_MOST_UNUSED]
        others = torch.cat([self.points(rows) for rows in _read(unused, drawn).split(256)])
        own = (
            self.points(torch.from_numpy(rows)) for _, rows in used.batches("Comparing rows", 256)
        )
        judgement = judge(
            self.points(candidates),
            own,
            len(used),
            others,
            rng,
            is_open_to_luck=self.is_open_to_luck,
        )
        matches = judgement.matches[:MOST_SHOWN]
        originals = _read(used, np.array([match.row for match in matches], np.int64))
        return judgement, [
            RebuiltRow(
                str(used.ids[match.row]),
                self.shown(original),
                self.shown(candidates[match.candidate]),
                match.distance,
            )
            for match, original in zip(matches, originals, strict=True)
        ]


def _read(data: Dataset, rows: NDArray[np.int64]) -> Tensor:
    """These rows, in the order given."""
    if not len(rows):
        return torch.empty(0)
    batches = data.only(np.sort(rows), data.labels).batches("Reading rows")
    return torch.cat([torch.from_numpy(batch) for _, batch in batches])[rows.argsort().argsort()]
