"""Running an exported graph in ONNX Runtime, beside the model that it came from."""

import statistics
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oneshotfl.exporting.inputs.interface import Feed, Probe
from oneshotfl.scoring.model import Model

_ROUNDING = 0.01
_LEAST_TIMED_RUNS, _MOST_TIMED_RUNS, _MOST_TIMED_SECONDS = 3, 200, 1


class Comparison(NamedTuple):
    labels: NDArray[np.int64]
    model_labels: NDArray[np.int64]
    unknown: NDArray[np.bool_]
    model_unknown: NDArray[np.bool_]
    is_close: NDArray[np.bool_]
    """In every probability, and in the flag for unknown."""

    def rates(self, truths: NDArray[np.int64]) -> dict[str, float]:
        """A true class that the model lacks has a negative place."""
        outcomes = {
            "accuracy": self.labels == truths,
            "model_accuracy": self.model_labels == truths,
            "false_unknown_rate": self.unknown[truths >= 0],
            "model_false_unknown_rate": self.model_unknown[truths >= 0],
            "true_unknown_rate": self.unknown[truths < 0],
            "model_true_unknown_rate": self.model_unknown[truths < 0],
        }
        return {name: float(rows.mean()) for name, rows in outcomes.items() if len(rows)}


def compare(session: Any, model: Model, probes: Iterable[Probe]) -> Comparison:
    parts = []
    for feed, rows in probes:
        (probabilities, unknown, *decided), own = session.run(None, feed), model.score(rows)
        is_close = np.abs(probabilities - own.probabilities).max(1) < _ROUNDING
        is_close &= unknown == own.unknown
        labels = decided[0] if decided else probabilities.argmax(1)
        parts.append((labels, model.answers(own)[0], unknown, own.unknown, is_close))
    return Comparison(*map(np.concatenate, zip(*parts, strict=True)))


def milliseconds(session: Any, feed: Feed) -> float:
    """The median for one row at a time."""
    one = {name: values[:1] for name, values in feed.items()}
    seconds: list[float] = []
    for count in range(1, _MOST_TIMED_RUNS + 1):
        started = time.perf_counter()
        session.run(None, one)
        seconds.append(time.perf_counter() - started)
        if count >= _LEAST_TIMED_RUNS and sum(seconds) >= _MOST_TIMED_SECONDS:
            break
    return 1000 * statistics.median(seconds)
