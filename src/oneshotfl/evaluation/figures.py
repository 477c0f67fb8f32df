"""The figures that `evaluate` returns, and the arithmetic behind them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions

Flags = NDArray[np.bool_]
Tallies = NDArray[np.int64]
Estimate = tuple[float | None, list[float] | None]
"""A figure and its 95% interval."""
Widening = Callable[[str, str | None, float, list[float]], list[float]]
"""From a figure's name, the class that it is about, its value and its interval, to a new one."""
Z_95 = 1.959963984540054
_CONFIDENCE_BINS = 15


@dataclass(frozen=True, kw_only=True)
class Rates:
    """The labels as a test for one class. A rate is None where it would be a share of no rows."""

    sensitivity: float | None = None
    sensitivity_interval: list[float] | None = None
    specificity: float | None = None
    specificity_interval: list[float] | None = None
    ppv: float | None = None
    """The positive predictive value."""
    ppv_interval: list[float] | None = None
    npv: float | None = None
    npv_interval: list[float] | None = None


@dataclass(frozen=True)
class OneVsRest:
    """One class's probability, on the rows of the model's classes."""

    rows: int
    expected_rows: float
    """Its probabilities, summed. If they are true, this is near `rows`."""
    roc_auc: float | None
    roc_auc_interval: list[float] | None
    pr_auc: float | None
    pr_auc_interval: list[float] | None


@dataclass(frozen=True, kw_only=True)
class ProbabilityFigures:
    """On the rows of the model's classes. Thresholds do not change them."""

    log_loss: float | None = None
    log_loss_interval: list[float] | None = None
    brier: float | None = None
    brier_interval: list[float] | None = None
    roc_auc: float | None = None
    """Of two classes, the positive one's. Of more, the mean over those that have rows."""
    roc_auc_interval: list[float] | None = None
    pr_auc: float | None = None
    """Average precision, for the same classes."""
    pr_auc_interval: list[float] | None = None
    calibration_slope: float | None = None
    """Of the positive class. It is under 1 where the probabilities are too extreme."""
    calibration_slope_interval: list[float] | None = None
    calibration_intercept: float | None = None
    """In log-odds, with the slope held at 1. It is over 0 where the probabilities are too low."""
    calibration_intercept_interval: list[float] | None = None
    one_vs_rest: dict[str, OneVsRest] = field(default_factory=dict)


@dataclass(frozen=True)
class ClassFigures(Rates):
    rows: int
    known: bool
    """Whether the model has this class."""
    recall: float
    recall_interval: list[float]
    precision: float | None
    unknown_rate: float


@dataclass(frozen=True)
class VoiceFigures:
    """How often a site, or one of its monoclass teachers, claimed a row as its own."""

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
    """What accepting only rows at least this familiar would give."""

    familiarity: float
    accepted: float
    accuracy: float
    """Among the accepted rows."""
    known_accepted: float | None
    others_accepted: float | None


@dataclass(frozen=True)
class CountFigures:
    """Rates are fractions. Accuracy scores the label, flagged unknown or not."""

    accuracy: float
    """Over all rows: one of a class that the model lacks counts as wrong."""
    accuracy_interval: list[float]
    """95%, by Wilson's formula, like every rate's."""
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


@dataclass(frozen=True, kw_only=True)
class Figures(ProbabilityFigures, Rates, CountFigures):
    """All that sites can pool."""

    positive: str | None
    """The class that `sensitivity`, `specificity`, `ppv` and `npv` are about."""
    has_noise: bool = False
    """Whether private files of counts went into it. Each person in those counts as one row."""
    models: int = 1
    """There are several where each site tested a model that was made without it."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def with_intervals(self, change: Widening) -> Self:
        """The same figures, with every interval passed through `change`."""

        def changed(part: Any, of: str | None) -> Any:
            new = {
                f"{name}_interval": change(name, of, getattr(part, name), interval)
                for name in (one.name for one in fields(part))
                if (interval := getattr(part, f"{name}_interval", None)) is not None
            }
            return replace(part, **new)

        whole: Self = changed(self, self.positive)
        return replace(
            whole,
            per_class={name: changed(own, name) for name, own in self.per_class.items()},
            one_vs_rest={name: changed(own, name) for name, own in self.one_vs_rest.items()},
        )

    def records(self) -> list[dict[str, object]]:
        """One CSV row for each class of the data."""
        return [
            {
                "class": name,
                "rows": own.rows,
                "known": str(own.known).lower(),
                **interval_columns(own, "recall"),
                "precision": own.precision,
                "unknown_rate": own.unknown_rate,
            }
            | {f"predicted:{guess}": rows for guess, rows in zip(self.classes, row, strict=True)}
            | interval_columns(own, "sensitivity", "specificity", "ppv", "npv")
            | interval_columns(self.one_vs_rest.get(name), "roc_auc", "pr_auc")
            for (name, own), row in zip(self.per_class.items(), self.confusion, strict=True)
        ]


@dataclass(frozen=True)
class Evaluation(Figures):
    """Adds what takes each row's scores."""

    auroc: float | None
    """How well familiarity ranks the model's classes above the others."""
    calibration_error: float | None
    """The mean gap between confidence and accuracy, over 15 bins, on the model's classes."""
    loss: LossParts | None
    """For voting models."""
    voices: list[VoiceFigures]
    thresholds: list[ThresholdPoint]
    groups: int | None = None
    """How many groups the rows are in, if they were named. The intervals allow for them."""
    subgroups: dict[str, Figures] = field(default_factory=dict)
    """For each value of the column `by`."""

    def records(self) -> list[dict[str, object]]:
        """One CSV row for each class of the data, and then of each subgroup."""
        return super().records() + [
            {"subgroup": name} | record
            for name, own in self.subgroups.items()
            for record in own.records()
        ]


def count_figures(
    classes: Sequence[str],
    names: Sequence[str],
    confusion: Tallies,
    unknown: Tallies,
    positive: str | None,
    probabilities: ProbabilityFigures,
) -> Figures:
    """`confusion` is the data's `names` × the model's `classes`; `unknown` is by name."""
    places = np.array(positions(names, classes))
    known, rows, guessed = places >= 0, confusion.sum(1), confusion.sum(0)[places]
    right = confusion[np.arange(len(names)), places] * known
    per_class = {
        classes[place] if known[own] else names[own]: ClassFigures(
            rows=int(rows[own]),
            known=bool(known[own]),
            recall=float(right[own] / rows[own]),
            recall_interval=wilson_interval(float(right[own] / rows[own]), int(rows[own])),
            precision=_share(right[own], guessed[own] * known[own]),
            unknown_rate=float(unknown[own] / rows[own]),
            **_rates(right[own], rows[own], guessed[own] * known[own], rows.sum()),
        )
        for own, place in enumerate(places)
    }
    accuracy = float(right.sum() / rows.sum())
    rates = {}
    if positive is not None:  # the data may have no row of it
        column = classes.index(positive)
        is_own, labelled = places == column, confusion[:, column].sum()
        rates = _rates(right[is_own].sum(), rows[is_own].sum(), labelled, rows.sum())
    return Figures(
        accuracy=accuracy,
        accuracy_interval=wilson_interval(accuracy, int(rows.sum())),
        balanced_accuracy=float((right / rows).mean()),
        known_accuracy=_share(right, rows[known]),
        rows=int(rows.sum()),
        unknown_rate=float(unknown.sum() / rows.sum()),
        false_unknown_rate=_share(unknown[known], rows[known]),
        true_unknown_rate=_share(unknown[~known], rows[~known]),
        classes=list(classes),
        per_class=per_class,
        confusion=confusion.tolist(),
        positive=positive,
        **rates,
        **vars(probabilities),
    )


def _rates(found: int, own: int, labelled: int, rows: int) -> dict[str, Any]:
    """Of all `rows`, `own` are of the class, `labelled` got its label, and `found` did both."""
    cleared = rows - own - labelled + found
    shares = {
        "sensitivity": (found, own),
        "specificity": (cleared, rows - own),
        "ppv": (found, labelled),
        "npv": (cleared, rows - labelled),
    }
    return as_fields(
        {
            name: (share := float(part / whole), wilson_interval(share, int(whole)))
            for name, (part, whole) in shares.items()
            if whole
        }
    )


def as_fields(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """As the fields NAME and NAME_interval."""
    values = {name: value for name, (value, _) in estimates.items()}
    return values | {f"{name}_interval": interval for name, (_, interval) in estimates.items()}


def estimate_of(figures: object, name: str) -> Estimate:
    return getattr(figures, name, None), getattr(figures, f"{name}_interval", None)


def interval_columns(figures: object, *names: str) -> dict[str, object]:
    columns: dict[str, object] = {}
    for name in names:
        value, interval = estimate_of(figures, name)
        low, high = interval or (None, None)
        columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return columns


def _share(part: Tallies, whole: Tallies) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None


def mean(values: NDArray[Any]) -> float | None:
    return float(values.mean()) if len(values) else None


def wilson_interval(share: float, rows: float) -> list[float]:
    """SciPy's takes only whole counts, and a millisecond for each of a class's four rates."""
    prior = Z_95**2 / rows
    margin = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = ((share + prior / 2 + side * margin) / (1 + prior) for side in (-1, 1))
    return [low if share > 0 else 0.0, high if share < 1 else 1.0]


def widened(name: str, value: float, interval: list[float], design_effect: float) -> list[float]:
    """The interval that this figure would have with `design_effect` times fewer rows."""
    if name in ("log_loss", "brier") or name.startswith("calibration"):
        margin = (interval[1] - value) * math.sqrt(design_effect)
        least = -math.inf if name.startswith("calibration") else 0.0
        return [max(least, value - margin), value + margin]
    bounds = list(interval)
    for side, bound in enumerate(interval):
        if 0 < bound < 1 and bound != value:
            rows = Z_95**2 * bound * (1 - bound) / (bound - value) ** 2  # Wilson's, inverted
            bounds[side] = wilson_interval(value, rows / design_effect)[side]
    return bounds


def calibration_error(confidence: Floats, right: Flags) -> float | None:
    if not len(right):
        return None
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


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
    for threshold in np.unique(np.quantile(familiarity, np.linspace(0, 0.98, 50), method="lower")):
        accepted = familiarity >= threshold
        points.append(
            ThresholdPoint(
                familiarity=float(threshold),
                accepted=float(accepted.mean()),
                accuracy=float(right[accepted].mean()),
                known_accepted=mean(accepted[known]),
                others_accepted=mean(accepted[~known]),
            )
        )
    return points
