"""What `explain` returns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.explaining.interface import Part


@dataclass(frozen=True)
class Reason:
    kind: str
    """`column`, `word` or `region`."""
    name: str
    value: str
    """The row's value in a column."""
    effect: float
    """In log-odds: above zero, it speaks for the class, and below zero against it."""


@dataclass(frozen=True)
class RowReasons:
    id: str
    label: str
    confidence: float
    unknown: bool
    towards: str
    """The class that the effects are about."""
    reasons: list[Reason]
    """The strongest first."""


@dataclass(frozen=True)
class Driver:
    kind: str
    name: str
    importance: float
    """The mean size of its effect, with each label counting equally. An absent word has none."""
    favours: str
    """A class that it speaks for."""
    when: str
    """For a column, the values that do so most: a category, or high, low, blank and the like."""


@dataclass(frozen=True, eq=False)
class Explanation:
    method: str
    """How the effects were measured, in words."""
    drivers: list[Driver]
    """The strongest first: every column or region, and up to fifty words."""
    rows: list[RowReasons]
    maps: NDArray[np.float32] | None
    """For pictures, rows × 8 × 8: each region's effect."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"maps": None if self.maps is None else self.maps.tolist()}

    def records(self) -> list[dict[str, object]]:
        """One CSV row for each reason."""
        return [
            {"id": row.id, "label": row.label, "towards": row.towards, "rank": rank} | vars(reason)
            for row in self.rows
            for rank, reason in enumerate(row.reasons, 1)
        ]


_MOST_WORDS = 50


class Drivers:
    def __init__(self, classes: Sequence[str], positive: str | None) -> None:
        self.classes, self.positive = classes, positive
        self.sizes: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(len(classes)))
        """For each kind and name, the summed size of its effects on the rows of each label."""
        self.totals: dict[tuple[str, str], dict[str, Floats]] = defaultdict(dict)
        """For each kind and name, each level's summed effect on each class."""

    def add(self, parts: Sequence[Part], effects: Floats, label: int, column: int) -> None:
        for part, own in zip(parts, effects, strict=True):
            self.sizes[part.kind, part.name][label] += abs(own[column])
            levels = self.totals[part.kind, part.name]
            levels[part.level] = levels.get(part.level, 0) + own

    def ranked(self, labels: Sequence[str]) -> list[Driver]:
        """Each label counts equally, or a common class's words would hide a rare one's."""
        rows = np.bincount(positions(labels, self.classes), minlength=len(self.classes))
        weights = 1 / (rows.clip(1) * np.count_nonzero(rows))
        means = {key: float(sizes @ weights) for key, sizes in self.sizes.items()}
        order = sorted(means, key=lambda key: -means[key])
        left_out = set([key for key in order if key[0] == "word"][_MOST_WORDS:])
        return [
            Driver(*key, means[key], *self._direction(self.totals[key]))
            for key in order
            if key not in left_out
        ]

    def _direction(self, levels: dict[str, Floats]) -> tuple[str, str]:
        """A class, and the level that speaks for it. If one does, the positive class is told."""
        totals = np.array(list(levels.values()))
        column = int(totals.max(0).argmax())
        if self.positive is not None and len(levels) > 1:
            own = self.classes.index(self.positive)
            column = own if totals[:, own].max() > 0 else column
        return self.classes[column], list(levels)[totals[:, column].argmax()]
