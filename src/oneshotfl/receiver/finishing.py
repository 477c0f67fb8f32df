"""Writing a model or student, with its calibration."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, positions
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.card import Calibration, Card
from oneshotfl.formats.container import write_file
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Payload
from oneshotfl.scoring import calibration
from oneshotfl.scoring.model import Model

_TELLING_ROWS = 10
_LEAST_SHARE, _LEAST_FOUND = 0.01, 0.2


@dataclass(frozen=True)
class CalibrationRows:
    """Checked before the long work that they will calibrate."""

    data: Dataset
    labels: Indices
    """Each row's place among the model's classes, or -1."""
    reject: float
    weights: Floats
    """Of the rows of the model's classes."""

    @classmethod
    def of(
        cls, data: Data, task: Task, classes: tuple[str, ...], reject: float
    ) -> "CalibrationRows":
        dataset = open_data(data, task, labelled=True)
        names = dataset.labels.classes
        labels = np.array(positions(names, classes))[dataset.labels.indices]
        weights = dataset.labels.weights(np.flatnonzero(labels >= 0))
        known, least = round(float(weights.sum())), max(1, calibration.least_rows(reject))
        if known < least:
            raise OneShotError(
                dataset.name,
                f"has {counted(known, dataset.labels.unit)} of the model's classes "
                f"({listing(classes)}), and rejecting {reject:.2%} takes at least {least}",
                f"Give more labelled {dataset.labels.unit}s, or a higher --reject",
            )
        if strays := absent(names, classes):
            warn(f"{dataset.name}: the model lacks {listing(strays)}, whose rows are left out.")
        if unseen := absent(classes, names):
            warn(f"{dataset.name}: has no rows of {listing(unseen)}, for which no rate is assured.")
        return cls(dataset, labels, reject, weights)

    def warn_if_unlike(
        self, prevalence: Mapping[Any, float], task: Task, classes: tuple[str, ...]
    ) -> None:
        """Calibration fits probabilities to these rows, and so would undo a stated prevalence."""
        known = self.labels[self.labels >= 0]
        places = positions(task.class_names(map(str, prevalence)), classes)
        for place, stated in zip(places, prevalence.values(), strict=True):
            seen = float((known == place).mean())
            if abs(seen - stated) > 4 * math.sqrt(stated * (1 - stated) / len(known)):
                warn(
                    f"{self.data.name}: {seen:.1%} of its rows are {classes[place]}, not the "
                    f"{stated:.1%} of --prevalence, and calibration draws probabilities towards "
                    "them. Give rows like those that the model will see."
                )
                return

    def calibrate(self, card: Card, payload: Payload, device: str) -> Calibration:
        with drafted(card.model_copy(update={"calibration": None}), payload) as draft:
            try:
                scores = [
                    (scores.probabilities, scores.familiarity)
                    for _, scores in Model(draft, device).scored(self.data)
                ]
            except OneShotError as error:
                subject = "--calibrate" if error.subject == str(draft) else error.subject
                raise OneShotError(subject, error.cause, error.remedy) from None
        known = self.labels >= 0
        probabilities, familiarity = (
            np.concatenate(parts)[known] for parts in zip(*scores, strict=True)
        )
        self._warn_of_missed(card.classes, self.labels[known], probabilities)
        return calibration.measured(
            probabilities, familiarity, self.labels[known], self.reject, self.weights
        )

    def _warn_of_missed(
        self, classes: tuple[str, ...], labels: Indices, probabilities: Floats
    ) -> None:
        """A rare class may never be the likeliest, and yet be found well by a threshold."""
        lifted = probabilities / probabilities.mean(0).clip(min=_LEAST_SHARE)
        rows, right, found = (
            np.bincount(of, minlength=len(classes))
            for of in (labels, *(labels[labels == by.argmax(1)] for by in (probabilities, lifted)))
        )
        is_missed = (rows >= _TELLING_ROWS) & (right == 0) & (found < _LEAST_FOUND * rows)
        if missed := [classes[i] for i in np.flatnonzero(is_missed)]:
            warn(f"{self.data.name}: the model gets no row of {listing(missed)} right.")


@contextmanager
def drafted(card: Card, payload: Payload) -> Iterator[Path]:
    """A temporary file, by which a model can score rows before it is finished."""
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        write_file(draft := Path(folder, "model.safetensors"), card, payload.tensors)
        yield draft


def write_calibrated(
    path: Path, card: Card, payload: Payload, rows: CalibrationRows | None, device: str
) -> None:
    """Without `rows`, the card keeps the estimate that it has."""
    if rows is not None:
        card = card.model_copy(update={"calibration": rows.calibrate(card, payload, device)})
        card = card.with_rows("calibrate")
    write_file(path, card, payload.tensors)
