"""The figures that `evaluate` returns, and the arithmetic behind them."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
_Z_95 = 1.959964


@dataclass(frozen=True)
class ClassFigures:
    rows: int
    known: bool
    """Whether the model has this class."""
    recall: float
    recall_interval: list[float]
    precision: float | None
    unknown_rate: float


@dataclass(frozen=True)
class VoiceFigures:
    """How often a site, or one of its monoclass teachers, claimed a picture as its own."""

    site: str
    classes: list[str]
    own_rate: float | None
    """On rows of its classes."""
    wrong_rate: float | None
    """On all other rows."""
    by_class: list[float]
    """On each class of `per_class`."""


@dataclass(frozen=True)
class LossParts:
    """A vote's mean −log F(x)_y, in nats, over rows of the model's classes where it is finite."""

    total: float | None
    classification: float | None
    """The holders of the true class chose another of their classes."""
    wrong_site: float | None
    """Sites without the true class spoke up."""
    silenced_rate: float
    """The rows left out: others voted and no holder of the true class did."""


@dataclass(frozen=True)
class ThresholdPoint:
    """What accepting only pictures at least this familiar would give."""

    familiarity: float
    accepted: float
    accuracy: float
    """Among the accepted rows."""
    known_accepted: float | None
    others_accepted: float | None


@dataclass(frozen=True)
class Evaluation:
    """Rates are fractions. Accuracy scores the best known class, flagged unknown or not."""

    accuracy: float
    """Over all rows: one of a class that the model lacks counts as wrong."""
    accuracy_interval: list[float]
    """95%, by Wilson's formula, like every interval here."""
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
    auroc: float | None
    """How well familiarity ranks the model's classes above the others."""
    loss: LossParts | None
    """For voting models."""
    classes: list[str]
    """The model's classes: the columns of `confusion`."""
    per_class: dict[str, ClassFigures]
    """The data's classes: the rows of `confusion`."""
    confusion: list[list[int]]
    voices: list[VoiceFigures]
    thresholds: list[ThresholdPoint]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def records(self) -> list[dict[str, object]]:
        """One CSV row for each class of the data."""
        return [
            {
                "class": name,
                "rows": own.rows,
                "known": str(own.known).lower(),
                "recall": own.recall,
                "recall_low": own.recall_interval[0],
                "recall_high": own.recall_interval[1],
                "precision": own.precision,
                "unknown_rate": own.unknown_rate,
            }
            | {f"predicted:{guess}": rows for guess, rows in zip(self.classes, row, strict=True)}
            for (name, own), row in zip(self.per_class.items(), self.confusion, strict=True)
        ]


def mean(values: NDArray[Any]) -> float | None:
    return float(values.mean()) if len(values) else None


def wilson_interval(share: float, rows: int) -> list[float]:
    pull = _Z_95**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [max(0.0, centre - reach), min(1.0, centre + reach)]


def split_loss(true_votes: Floats, holders_weight: Floats, all_weight: Floats) -> LossParts:
    """−log F_y = −log(Σ uᵢ fᵢ(y) / Σ_holders uᵢ) − log(Σ_holders uᵢ / Σ uᵢ), for each row."""
    heard = true_votes > 0
    votes, holders, everyone = (np.log(x[heard]) for x in (true_votes, holders_weight, all_weight))
    return LossParts(
        total=mean(everyone - votes),
        classification=mean(np.maximum(holders - votes, 0)),
        wrong_site=mean(np.maximum(everyone - holders, 0)),
        silenced_rate=float((~heard).mean()),
    )


def threshold_curve(familiarity: Floats, right: Flags, known: Flags) -> list[ThresholdPoint]:
    points = []
    for bar in np.unique(np.quantile(familiarity, np.linspace(0, 0.98, 50), method="lower")):
        accepted = familiarity >= bar
        points.append(
            ThresholdPoint(
                familiarity=float(bar),
                accepted=float(accepted.mean()),
                accuracy=float(right[accepted].mean()),
                known_accepted=mean(accepted[known]),
                others_accepted=mean(accepted[~known]),
            )
        )
    return points


def auroc(familiarity: Floats, known: Flags) -> float | None:
    if known.all() or not known.any():
        return None
    from sklearn.metrics import roc_auc_score  # slow to import, and often not needed

    return float(roc_auc_score(known, familiarity))
