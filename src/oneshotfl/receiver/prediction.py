"""Labelling rows with a model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.cluster import Cluster, connected
from oneshotfl.data import Data, sourced
from oneshotfl.data.store import probability_store
from oneshotfl.diagnostics.shift import ShiftWatch
from oneshotfl.encoders import Running
from oneshotfl.scoring.model import Model
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike, csv_text, write_text
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each row, in input order."""

    ids: list[str]
    """Paths within a folder, row numbers from 0, or the values of `id_column`."""
    labels: list[str]
    """The likeliest known class, or the one that a threshold picks, even where `unknown` is set."""
    confidence: NDArray[np.float32]
    """The label's probability."""
    unknown: NDArray[np.bool_]
    familiarity: NDArray[np.float64]
    """Higher is more like the known classes. The scale is the model's own."""
    probabilities: NDArray[np.float32]
    """Rows × classes. Above 256 MiB, it is mapped from a temporary file."""
    classes: list[str]

    def to_csv(self, *, probabilities: bool = False) -> str:
        """Probabilities keep all their digits, so that small risks keep their order."""
        shown = slice(None if probabilities else 0)
        header = "id", "label", "confidence", "unknown", *(f"p_{n}" for n in self.classes[shown])
        confidences = (f"{share:.4f}" for share in self.confidence)
        flags = (str(flag).lower() for flag in self.unknown)
        columns = self.ids, self.labels, confidences, flags, *self.probabilities.T[shown]
        return csv_text(header, zip(*columns, strict=True))


def predict(
    model: PathLike,
    data: Data,
    output: PathLike | None = None,
    *,
    probabilities: bool = False,
    device: str = "auto",
    id_column: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    ray: str | None = None,
    fast: bool = False,
) -> Predictions:
    """Label every row, and write a CSV if `output` is given. Labels in `data` are not read.

    `probabilities` gives the CSV a column `p_CLASS` for each class. `ray` is the address of a
    cluster, among which the rows are shared out. `fast` is as in `train`.
    """
    with Transfers() as transfers:
        model, data = transfers.input(model), transfers.input(data)
        output = transfers.output(output)
        path = None if output is None else check_output(output, Kind.PREDICTIONS, model, data)
        source = sourced(data, None, read, skip_unreadable, id_column)
        opened = Model(model, device, Running(fast=fast))
        with connected(ray) as cluster:
            predictions = predictions_of(opened, source, cluster)
        if path is not None:
            write_text(path, predictions.to_csv(probabilities=probabilities))
        return transfers.done(predictions)


def predictions_of(opened: Model, data: Data, cluster: Cluster | None = None) -> Predictions:
    dataset, classes = opened.open(data, labelled=False), opened.card.classes
    probabilities = probability_store(len(dataset), len(classes))
    best, confidence = np.empty(len(dataset), np.int64), np.empty(len(dataset), np.float32)
    unknown, familiarity = np.empty(len(dataset), bool), np.empty(len(dataset))
    watch = ShiftWatch(opened)
    for rows, scores in opened.scored(dataset, cluster):
        watch.add(scores)
        probabilities.put(rows, scores.probabilities)
        best[rows], confidence[rows] = opened.answers(scores)  # ties are broken below float32
        unknown[rows], familiarity[rows] = scores.unknown, scores.familiarity
    watch.warn(dataset.name)
    return Predictions(
        ids=[str(row) for row in dataset.ids],
        labels=[classes[index] for index in best],
        confidence=confidence,
        unknown=unknown,
        familiarity=familiarity,
        probabilities=probabilities.array(),
        classes=list(classes),
    )
