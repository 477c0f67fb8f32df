"""Scoring a model on labelled pictures."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from oneshotfl.data import Data
from oneshotfl.errors import warn
from oneshotfl.files.output import PathLike
from oneshotfl.names import absent, positions
from oneshotfl.receiver.model import Model
from oneshotfl.wording import counted, listing


@dataclass(frozen=True)
class ClassFigures:
    rows: int
    known: bool
    """Whether the model has this class."""
    recall: float
    precision: float | None
    unknown_rate: float


@dataclass(frozen=True)
class Evaluation:
    """All figures are fractions. Accuracy scores the best known class, flagged unknown or not."""

    accuracy: float
    """Over all rows: one of a class that the model lacks counts as wrong."""
    balanced_accuracy: float
    """The mean recall of the data's classes."""
    known_accuracy: float | None
    """Over the rows of classes that the model has."""
    rows: int
    unknown_rate: float
    false_unknown_rate: float | None
    """Rows of the model's classes that were flagged unknown."""
    true_unknown_rate: float | None
    """Rows of other classes that were flagged unknown."""
    classes: list[str]
    """The model's classes: the columns of `confusion`."""
    per_class: dict[str, ClassFigures]
    """The data's classes: the rows of `confusion`."""
    confusion: list[list[int]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def evaluate(model: PathLike, data: Data, *, device: str = "auto") -> Evaluation:
    """Accuracy, per-class figures, confusion and unknown rates on labelled data."""
    opened = Model(model, device)
    dataset, classes = opened.open(data, labelled=True), opened.card.classes
    labels = dataset.labels
    places = np.array(positions(labels.classes, classes))
    known, counts = places >= 0, np.array(labels.counts())
    if not known.all():
        warn(
            f"{dataset.name}: the model lacks {listing(absent(labels.classes, classes))}, so "
            f"{counted(int(counts[~known].sum()), 'row')} will count as wrong. Its classes are "
            f"{listing(classes)}."
        )

    confusion = np.zeros((len(places), len(classes)), np.int64)
    flagged = np.zeros(len(places), np.int64)
    for rows, _, scores in opened.scored(dataset):
        truth = labels.indices[rows]
        np.add.at(confusion, (truth, scores.probabilities.argmax(1).numpy()), 1)
        np.add.at(flagged, truth, scores.unknown.numpy())

    right = confusion[np.arange(len(places)), places] * known
    predicted = confusion.sum(0)[places] * known
    return Evaluation(
        accuracy=float(right.sum() / len(dataset)),
        balanced_accuracy=float((right / counts).mean()),
        known_accuracy=_share(right.sum(), counts[known].sum()),
        rows=len(dataset),
        unknown_rate=float(flagged.sum() / len(dataset)),
        false_unknown_rate=_share(flagged[known].sum(), counts[known].sum()),
        true_unknown_rate=_share(flagged[~known].sum(), counts[~known].sum()),
        classes=list(classes),
        per_class={
            classes[place] if place >= 0 else name: ClassFigures(
                rows=int(counts[row]),
                known=bool(known[row]),
                recall=float(right[row] / counts[row]),
                precision=_share(right[row], predicted[row]),
                unknown_rate=float(flagged[row] / counts[row]),
            )
            for row, (name, place) in enumerate(zip(labels.classes, places, strict=True))
        },
        confusion=confusion.tolist(),
    )


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
