"""What every way of explaining offers. Each needs only answers, so it serves any family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.data import Dataset
from oneshotfl.scoring.model import Model

_VALUES_AT_ONCE, _MOST_AT_ONCE = 2**21, 256


@dataclass(frozen=True)
class Part:
    """Something in one row that can be changed."""

    kind: str
    name: str
    value: str = ""
    level: str = ""
    """The value in few enough kinds to compare rows by."""


class Explainer(ABC):
    method: str
    grid: tuple[int, int] | None = None
    """If the parts form a map, its shape."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.model, self.data = model, data

    @abstractmethod
    def effects(self, row: int, prepared: Prepared) -> tuple[list[Part], Floats]:
        """The row's parts, and what each adds to each class's log-odds: parts × classes."""

    def excerpt(self, row: int) -> str:
        """What a reader needs beside the row's reasons."""
        return ""

    def log_odds(self, count: int, altered: Callable[[slice], Prepared]) -> Floats:
        """Of `count` altered rows, which are made a batch at a time."""
        size = int(np.clip(_VALUES_AT_ONCE // np.prod(self.data.shape), 1, _MOST_AT_ONCE))
        batches = (altered(slice(at, at + size)) for at in range(0, count, size))
        return np.concatenate([self.model.log_odds(batch) for batch in batches])


def sample(data: Dataset, most: int) -> Dataset:
    """At random, since rows often come in an order, and the same in every run."""
    if len(data) <= most:
        return data
    return data.only(np.sort(np.random.default_rng(0).choice(len(data), most, replace=False)), None)


def prepared_rows(data: Dataset) -> Prepared:
    return np.concatenate([batch for _, batch in data.batches("Reading rows")])
