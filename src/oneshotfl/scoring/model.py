"""A model or student, opened for scoring."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, Floats, Prepared, beside
from oneshotfl.common.cluster import Cluster
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import checked_device
from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.data.tables.preparation import bounds_of, in_scales
from oneshotfl.encoders import USUAL, Running, check_fast, warn_of_cut_texts
from oneshotfl.formats.card import Card
from oneshotfl.formats.columns import Category
from oneshotfl.formats.container import open_file
from oneshotfl.methods import open_checked
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.plugins import Plugins
from oneshotfl.scoring.calibration import applied, logs_of
from oneshotfl.scoring.decision import DecisionRule
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike

_ROUNDING = 1e-5


def check_model_output(output: PathLike, *inputs: object) -> Path:
    """A site's file may be the only copy, and `combine -o inbox/*` names one as the output."""
    path = check_output(output, Kind.WEIGHTS, *inputs)
    try:
        kind = open_file(path).card.kind
    except OneShotError:
        return path
    if kind == "site":
        raise OneShotError(
            path, "is a site's file, which is never replaced by a model", "Give another output path"
        )
    return path


class _Ranges:
    """The plausible values that a task declares for its columns, as prepared rows hold them."""

    def __init__(self, card: Card) -> None:
        columns = card.task.table.structured.values() if card.task.table else ()
        starts = accumulate((column.width for column in columns), initial=0)
        bounds = {
            start: np.arcsinh(in_scales(np.array(own), column))
            for start, column in zip(starts, columns, strict=False)
            if not isinstance(column, Category) and (own := bounds_of(column))
        }
        self.places = np.array(list(bounds), np.int64)
        self.low = np.array([low - _ROUNDING for low, _ in bounds.values()], np.float32)
        self.high = np.array([high + _ROUNDING for _, high in bounds.values()], np.float32)

    def are_exceeded(self, rows: Array) -> Array:
        values, blanks = (rows[:, beside(rows, self.places + step)] for step in (0, 1))
        is_outside = (values < beside(rows, self.low)) | (values > beside(rows, self.high))
        return (is_outside & (blanks < 0.5)).any(1)


class Model:
    def __init__(self, path: PathLike, device: str, running: Running = USUAL) -> None:
        self.file, self.predictor = open_checked(path)
        self.card = self.file.card
        if self.card.kind == "site":
            raise OneShotError(
                path,
                "is a site's file, not a model",
                "Make a model first: oneshotfl combine FILE... -o model.safetensors",
            )
        self.device, self.running = checked_device(device), running
        check_fast(running.fast, self.card.task)
        self.scorer = self.predictor.scorer(self.file, self.device, running)
        self.ranges = _Ranges(self.card)
        self.decide = DecisionRule(self.card.classes, self.card.thresholds)

    def open(self, data: Data, *, labelled: bool) -> Dataset:
        """Data prepared as the sites prepared theirs."""
        return open_data(data, self.card.task, labelled=labelled)

    def scored(
        self, data: Dataset, cluster: Cluster | None = None
    ) -> Iterator[tuple[slice, Scores]]:
        """Each batch's rows and scores."""
        warn_of_cut_texts(data, self.card.task, self.device)
        batches = data.batches("Scoring rows", 256)
        if cluster is None:
            return ((rows, self.score(batch)) for rows, batch in batches)
        model = cluster.shared(
            _Sent(self.file.digest, np.fromfile(self.file.path, np.uint8), Plugins.registered())
        )
        return cluster.map(_scored_at_a_node, ((model, self.running, *part) for part in batches))

    def answers(self, scores: Scores) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each row's label, as a place among the classes, and that label's probability."""
        labels = self.decide(scores.probabilities)
        return labels, scores.probabilities[np.arange(len(labels)), labels]

    def log_odds(self, rows: Prepared) -> Floats:
        """Of each class against the rest, before any calibration curve, which may be flat."""
        calibration = self.card.calibration
        smooth = calibration and calibration.model_copy(update={"reliability": ()})
        shares = applied(self._uncalibrated(rows), smooth).probabilities
        # Near certainty, one less the top probability would round to zero.
        is_top = shares.argmax(1, keepdims=True) == np.arange(shares.shape[1])
        rest = np.where(is_top, (shares * ~is_top).sum(1, keepdims=True), 1 - shares)
        return np.asarray(logs_of(shares) - logs_of(rest))

    def score(self, rows: Prepared) -> Scores:
        return self.finished(self._uncalibrated(rows), rows)

    def finished(self, scores: Scores, rows: Array) -> Scores:
        """The scorer's answer under the card's calibration and ranges. `export` traces this."""
        scores = applied(scores, self.card.calibration)
        if not len(self.ranges.places):
            return scores
        return replace(scores, unknown=scores.unknown | self.ranges.are_exceeded(rows))

    def _uncalibrated(self, rows: Prepared) -> Scores:
        with np.errstate(all="ignore"):
            scores = self.scorer(rows)
        if not np.isfinite(scores.probabilities).all():
            raise self.file.refusal("its weights give scores that are not numbers")
        return scores


@dataclass(frozen=True)
class _Sent:
    digest: str
    content: NDArray[np.uint8]
    """An array, which the workers of one node share without a copy."""
    plugins: Plugins


_at_this_node: dict[tuple[str, Running], tuple[Model, tempfile.TemporaryDirectory[str]]] = {}


def _scored_at_a_node(
    sent: _Sent, running: Running, rows: slice, batch: Prepared
) -> tuple[slice, Scores]:
    if (key := (sent.digest, running)) not in _at_this_node:
        _at_this_node.clear()
        sent.plugins.install()
        folder = tempfile.TemporaryDirectory(prefix="oneshotfl-")
        sent.content.tofile(path := Path(folder.name, "model"))
        _at_this_node[key] = Model(path, "cpu", running), folder
    return rows, _at_this_node[key][0].score(batch)
