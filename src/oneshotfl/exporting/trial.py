"""Running an exported graph in ONNX Runtime, beside the model that it came from."""

import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.exporting.inputs.interface import Feed, Probe, session_of
from oneshotfl.scoring.model import Model

_ROUNDING = 0.01
_TIMED_RUNS, _MOST_TIMED_SECONDS = 200, 1


@dataclass(frozen=True)
class Comparison:
    labels: NDArray[np.int64]
    own_labels: NDArray[np.int64]
    """The model's."""
    unknown: NDArray[np.bool_]
    own_unknown: NDArray[np.bool_]
    is_close: NDArray[np.bool_]
    """In every probability, and in the flag for unknown."""


class Session:
    def __init__(self, content: bytes) -> None:
        self._session = session_of(content)

    def run(self, feed: Feed) -> list[NDArray[Any]]:
        return list(self._session.run(None, feed))

    def compare(self, model: Model, probes: Iterable[Probe]) -> Comparison:
        parts = []
        for feed, rows in probes:
            (probabilities, unknown, *decided), own = self.run(feed), model.score(rows)
            expected = own.probabilities
            is_close = np.abs(probabilities - expected).max(1) < _ROUNDING
            is_close &= unknown == own.unknown
            labels = decided[0] if decided else probabilities.argmax(1)
            parts.append((labels, model.answers(own)[0], unknown, own.unknown, is_close))
        return Comparison(*map(np.concatenate, zip(*parts, strict=True)))

    def milliseconds(self, feed: Feed) -> float:
        """The median for one row at a time."""
        one = {name: values[:1] for name, values in feed.items()}
        seconds: list[float] = []
        while len(seconds) < 3 or (
            len(seconds) < _TIMED_RUNS and sum(seconds) < _MOST_TIMED_SECONDS
        ):
            started = time.perf_counter()
            self.run(one)
            seconds.append(time.perf_counter() - started)
        return 1000 * statistics.median(seconds)
