"""Thresholds on classes' probabilities: given, or measured for a sensitivity, and then stored."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import positions
from oneshotfl.common.wording import counted
from oneshotfl.data import Data, Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.card import LEAST_THRESHOLD, Card, Threshold
from oneshotfl.formats.container import open_file, write_file
from oneshotfl.scoring.calibration import conformal_bound, least_rows
from oneshotfl.scoring.decision import DecisionRule, class_named
from oneshotfl.scoring.model import Model

ByClass = Mapping[Any, float]
"""A number for each of some classes, by name."""

_ROUNDING = 1e-3
"""In log-odds. A row at the threshold must reach it in any batch, and in ONNX Runtime."""


@dataclass(frozen=True)
class WantedThresholds:
    probabilities: Mapping[str, float]
    sensitivities: Mapping[str, float]
    rows: Data | None

    @classmethod
    def checked(
        cls, threshold: ByClass | None, sensitivity: ByClass | None, rows: Data | None
    ) -> Self:
        wanted = cls(_shares(threshold, "--threshold"), _shares(sensitivity, "--sensitivity"), rows)
        if wanted.sensitivities and rows is None:
            raise OneShotError(
                "--sensitivity", "is measured on labelled rows", "Add --calibrate DATA"
            )
        return wanted

    def or_those_of(self, model: Model) -> "WantedThresholds":
        """A student keeps its model's thresholds, unless it is given others."""
        if self.probabilities or self.sensitivities:
            return self
        held = model.card.thresholds
        aims = {name: one.sensitivity for name, one in held.items() if one.sensitivity}
        if aims and self.rows is None:
            warn(
                f"{model.file.path}: the student keeps its thresholds, but may have another "
                "sensitivity at them. Add --calibrate DATA to measure them again."
            )
            aims = {}
        kept = {name: one.probability for name, one in held.items() if name not in aims}
        return WantedThresholds(kept, aims, self.rows)

    def among(self, classes: tuple[str, ...]) -> "WantedThresholds":
        """With each class spelled as the model spells it."""
        probabilities: dict[str, float] = {}
        sensitivities: dict[str, float] = {}
        for option, given, found in (
            ("--threshold", self.probabilities, probabilities),
            ("--sensitivity", self.sensitivities, sensitivities),
        ):
            for spelling, share in given.items():
                name = class_named(spelling, classes, option)
                if len(classes) == 1:
                    raise OneShotError(option, "the model has only one class", "Leave it out")
                if name in probabilities or name in sensitivities:
                    raise OneShotError(option, f"gives '{name}' a second threshold", "Keep one")
                found[name] = share
        return WantedThresholds(probabilities, sensitivities, self.rows)

    def own_rows(self, data: Dataset) -> dict[str, Indices]:
        """The rows of each class that has a sensitivity to reach."""
        return {name: _rows_of(name, aim, data) for name, aim in self.sensitivities.items()}

    @contextmanager
    def added(self, path: Path, device: str) -> Iterator[Path]:
        """Where to write a model, so that it arrives at `path` with these thresholds.

        They are measured on the finished model, since calibration moves its probabilities.
        """
        if not (self.probabilities or self.sensitivities):
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
            yield (draft := Path(folder, path.name))
            file = open_file(draft)
            card = self.among(file.card.classes)._set_in(file.card, draft, device)
            write_file(path, card, file.tensors())

    def _set_in(self, card: Card, draft: Path, device: str) -> Card:
        thresholds = {name: Threshold(probability=p) for name, p in self.probabilities.items()}
        if self.sensitivities and self.rows is not None:
            model, card = Model(draft, device), card.with_rows("calibrate")
            data = model.open(self.rows, labelled=True)
            own = self.own_rows(data)
            probabilities = np.concatenate(
                [scores.probabilities for _, scores in model.scored(data)]
            )
            for name, aim in self.sensitivities.items():
                of_own = probabilities[own[name], card.classes.index(name)]
                thresholds[name] = _reaching(aim, of_own, data.labels.weights(own[name]))
            labels = DecisionRule(card.classes, thresholds)(probabilities)
            for name, aim in self.sensitivities.items():
                is_found = labels[own[name]] == card.classes.index(name)
                found = float(np.average(is_found, weights=data.labels.weights(own[name])))
                if found < aim:
                    warn(
                        f"{data.name}: the sensitivity for {name} is {found:.1%}, not {aim:.1%}. "
                        "Ask for less, or for fewer thresholds, since they compete for rows."
                    )
        return card.model_copy(update={"thresholds": thresholds})


def _shares(given: ByClass | None, option: str) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise OneShotError(option, f"{given!r} names no class", 'Give it as {"CLASS": 0.9}')
    for share in (given or {}).values():
        if not (isinstance(share, Real) and LEAST_THRESHOLD <= float(share) < 1):
            raise OneShotError(
                option, f"{share!r} is not a share", "Give a number between 0 and 1, such as 0.9"
            )
    return {str(name): float(share) for name, share in (given or {}).items()}


def _rows_of(name: str, sensitivity: float, data: Dataset) -> Indices:
    rows = np.flatnonzero(data.labels.indices == positions([name], data.labels.classes)[0])
    held, unit = round(float(data.labels.weights(rows).sum())), data.labels.unit
    if held < (least := max(1, least_rows(1 - sensitivity))):
        raise OneShotError(
            data.name,
            f"has {counted(held, unit)} of {name}, and a sensitivity of {100 * sensitivity:g}% "
            f"takes at least {least}",
            f"Give more labelled {unit}s, or a lower --sensitivity",
        )
    return rows


def _reaching(sensitivity: float, own: Floats, weights: Floats) -> Threshold:
    """Split-conformal: a new row of the class reaches it with at least this chance."""
    lowest = min(conformal_bound(own, 1 - sensitivity, weights), 1 - 1e-12)
    log_odds = scipy.special.logit(lowest) - _ROUNDING
    probability = max(float(scipy.special.expit(log_odds)), LEAST_THRESHOLD)
    return Threshold(probability=probability, sensitivity=sensitivity, rows=len(own))
