"""A shared model, opened to be adapted: what it makes of rows, and the file that results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oneshotfl.adaptation.fitting import Correction, Rows, fit_correction
from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.card import Card, RowUse, Threshold
from oneshotfl.formats.container import Tensors
from oneshotfl.methods.ridge.classifier import Adapted
from oneshotfl.methods.ridge.scorers import LinearScorer, within_held
from oneshotfl.scoring.calibration import conformal_bound, least_rows
from oneshotfl.scoring.model import Model
from oneshotfl.storage.output import PathLike


@dataclass(frozen=True)
class Fit:
    correction: Correction
    held: Indices
    """The places of the classes that it is for."""
    held_out: Floats
    """Each row's logits for all classes, from a correction that was found without its fold."""


def fitted_among_held(rows: Rows) -> Fit:
    """Among the classes that the rows have, so that they teach nothing against the others."""
    held, labels = np.unique(rows.labels, return_inverse=True)
    correction, logits = fit_correction(replace(rows, logits=rows.logits[:, held], labels=labels))
    places = np.eye(rows.logits.shape[1])[held]
    return Fit(correction, held, within_held(rows.logits, logits @ places, places.any(0)))


def fitted_alone(rows: Rows) -> Fit:
    correction, logits = fit_correction(rows, slopes=[0])
    return Fit(correction, np.arange(logits.shape[1]), logits)


class SharedModel(Model):
    def __init__(self, path: PathLike, device: str) -> None:
        super().__init__(path, device)
        if not isinstance(self.scorer, LinearScorer):
            raise OneShotError(
                path,
                f"is a {self.card.family} model, and only one from the method ridge can be adapted",
                "To fit its confidence to your rows, use combine --calibrate",
            )
        self.linear, self.details = self.scorer, self.scorer.details
        if self.details.adapted:
            raise OneShotError(path, "is already adapted", "Give the shared model instead")
        self.sharpness = self.card.calibration.sharpness if self.card.calibration else 1

    def seen(self, data: Dataset) -> tuple[Floats, Floats, Floats]:
        """The rows' features, logits and familiarity."""
        parts = [self.linear.shared(batch)[:3] for _, batch in data.batches("Scoring rows", 256)]
        features, logits, familiarity = map(np.concatenate, zip(*parts, strict=True))
        return features.astype(float), self.sharpness * logits, familiarity

    def as_if_left_out(self, logits: Floats, labels: Indices, weights: Floats) -> Floats:
        """Of rows that the model was trained on: a jackknife of its means and its covariance."""
        optimism, leverage = self.details.optimism, self.details.leverage
        if optimism is None or len(optimism) != logits.shape[1]:
            return logits
        is_own = labels[:, None] == np.arange(logits.shape[1])
        shares = weights[:, None] * is_own
        usual = (shares / shares.sum(0).clip(min=1e-12)).T @ logits
        spread = leverage / (1 - leverage) * (logits - usual[labels])
        return np.asarray(logits + spread - self.sharpness * (shares * optimism))

    def adapted(
        self, fit: Fit, use: RowUse, familiarity: Floats, weights: Floats
    ) -> tuple[Card, Tensors]:
        """The card and tensors of the model with this correction."""
        adapted = Adapted(
            rows=len(weights),
            held=tuple(fit.held.tolist()),
            slope=float(fit.correction.slope),
            sharpness=self.sharpness,
        )
        guessed = len(weights) if use == "unlabelled" else self.details.unlabelled_rows
        details = self.details.model_copy(update={"adapted": adapted, "unlabelled_rows": guessed})
        changes = {"details": details.plain(), **self._decisions(familiarity, weights)}
        places = np.eye(len(self.card.classes))[fit.held]
        tensors = {
            "site_weights": fit.correction.weights @ places,
            "site_intercepts": fit.correction.intercepts @ places,
        }
        return self.card.model_copy(update=changes).with_rows(use), self.file.tensors() | tensors

    def _decisions(self, familiarity: Floats, weights: Floats) -> dict[str, Any]:
        """The calibration and thresholds, which were set for the shared model's probabilities."""
        calibration, thresholds = self.card.calibration, self.card.thresholds
        if calibration is not None:
            # The threshold for unknown only falls, or the classes that the site lacks would suffer.
            bar = calibration.bar
            if weights.sum() >= least_rows(calibration.reject):
                bar = min(bar, conformal_bound(familiarity, calibration.reject, weights))
            changes = {"bar": bar, "sharpness": 1, "reliability": (), "rows": None}
            calibration = calibration.model_copy(update=changes)
        if aimed := [name for name, one in thresholds.items() if one.sensitivity]:
            warn(
                f"The threshold for {listing(aimed)} keeps its probability, but its sensitivity "
                "was measured on the shared model. Evaluate the adapted one on new rows."
            )
        kept = {name: Threshold(probability=one.probability) for name, one in thresholds.items()}
        return {"calibration": calibration, "thresholds": kept}
