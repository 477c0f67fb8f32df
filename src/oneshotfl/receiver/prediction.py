"""Labelling pictures with a model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data import Data
from oneshotfl.files.output import PathLike, check_output, csv_text, write_text
from oneshotfl.receiver.model import Model


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each picture, in input order."""

    ids: list[str]
    """Paths within a folder, or row numbers from 0."""
    labels: list[str]
    """The best known class, even where `unknown` is set."""
    confidence: NDArray[np.float32]
    unknown: NDArray[np.bool_]
    familiarity: NDArray[np.float64]
    """Higher is more like the known classes. The scale is the model's own."""
    probabilities: NDArray[np.float32]
    """Rows × classes."""
    classes: list[str]

    def to_csv(self) -> str:
        rows = zip(self.ids, self.labels, self.confidence, self.unknown, strict=True)
        return csv_text(
            ("id", "label", "confidence", "unknown"),
            ((row, label, f"{sure:.4f}", str(flag).lower()) for row, label, sure, flag in rows),
        )


def predict(
    model: PathLike, data: Data, output: PathLike | None = None, *, device: str = "auto"
) -> Predictions:
    """Label every picture, and write a CSV if `output` is given. Labels in `data` are not read."""
    path = None if output is None else check_output(output, model, data)
    opened = Model(model, device)
    dataset, classes = opened.open(data, labelled=False), opened.card.classes
    probabilities = np.empty((len(dataset), len(classes)), np.float32)
    best = np.empty(len(dataset), np.int64)
    unknown, familiarity = np.empty(len(dataset), bool), np.empty(len(dataset))
    for rows, _, scores in opened.scored(dataset):
        probabilities[rows] = scores.probabilities.numpy()
        best[rows] = scores.probabilities.argmax(1).numpy()  # ties are broken below float32
        unknown[rows], familiarity[rows] = scores.unknown.numpy(), scores.familiarity.numpy()
    predictions = Predictions(
        ids=[str(row) for row in dataset.ids],
        labels=[classes[index] for index in best],
        confidence=probabilities.max(1),
        unknown=unknown,
        familiarity=familiarity,
        probabilities=probabilities,
        classes=list(classes),
    )
    if path is not None:
        write_text(path, predictions.to_csv())
    return predictions
