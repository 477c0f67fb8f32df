"""`adapt`: a site's own model, from the shared model's file and the site's rows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from oneshotfl.adaptation.fitting import FOLDS, Correction, Rows, fit_correction, folds_of
from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, positions
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Data, Dataset, Grouping, sourced
from oneshotfl.data.dataset import Indices
from oneshotfl.data.source import DataSource
from oneshotfl.exchange.cohorts import survey, with_people
from oneshotfl.exchange.inspection import FileInfo, inspect
from oneshotfl.formats.card import Card, Threshold
from oneshotfl.formats.container import write_file
from oneshotfl.methods.ridge.classifier import Adapted, Classifier
from oneshotfl.methods.ridge.logistic import log_softmax
from oneshotfl.methods.ridge.scorers import LinearScorer, within_held
from oneshotfl.scoring.calibration import conformal_bound, least_rows
from oneshotfl.scoring.model import Model, check_model_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_MOST_PEOPLE = 20_000


@dataclass(frozen=True)
class Figures:
    """Of one model on the site's held-out rows. Each person counts as one."""

    log_loss: float
    accuracy: float

    @classmethod
    def of(cls, logits: Floats, rows: Rows) -> Self:
        own = log_softmax(logits)[np.arange(len(logits)), rows.labels]
        is_right = logits.argmax(1) == rows.labels
        return cls(*(float(np.average(of, weights=rows.weights)) for of in (-own, is_right)))


@dataclass(frozen=True)
class Adaptation(FileInfo):
    """The adapted model's file, and what it gains. It can be passed wherever its path can."""

    own_rows: int
    """How many of the site's rows it was fitted to."""
    lacked: list[str]
    """The classes of which the site has no rows. They keep the shared model's probabilities."""
    alone: Figures
    """Of a logistic regression on the site's rows, with no noise and nothing from other sites."""
    shared: Figures
    adapted: Figures

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


def adapt(
    model: PathLike,
    data: Data,
    output: PathLike,
    *,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
) -> Adaptation:
    """Fit a shared `ridge` model to a site's labelled rows, and write the site's own model.

    Cross-validation by person chooses how far it moves, and gives the result's figures. No noise
    protects these rows in the new model.
    """
    with Transfers() as transfers:
        model, data = transfers.input(model), transfers.input(data)
        path = check_model_output(transfers.output(output), model, data)
        site = _Site(model, sourced(data, label, read, skip_unreadable, group=group), device)
        rows, classes = site.rows, site.model.card.classes
        if (people := round(rows.weights.sum())) < FOLDS:
            raise OneShotError(
                site.name,
                f"has {counted(people, 'person', 'people')} of the model's classes "
                f"({listing(classes)}), and adapting takes at least {FOLDS}",
                "Give more labelled rows, or use the shared model as it is",
            )
        held = np.unique(rows.labels)
        with working("Adapting", 2) as advance:
            # Among the classes that the site holds, so that it learns nothing against the others.
            own = replace(rows, logits=rows.logits[:, held], labels=held.searchsorted(rows.labels))
            correction, among_held = fit_correction(own)
            advance(1)
            _, alone = fit_correction(rows, slopes=[0])
        is_held = np.isin(np.arange(len(classes)), held)
        adapted = within_held(rows.logits, among_held @ np.eye(len(classes))[held], is_held)
        site.write(path, correction, held, adapted)
        result = Adaptation(
            **vars(inspect(path)),
            own_rows=len(rows.labels),
            lacked=[classes[at] for at in np.flatnonzero(~is_held)],
            alone=Figures.of(alone, rows),
            shared=Figures.of(rows.logits, rows),
            adapted=Figures.of(adapted, rows),
        )
        return transfers.done(result)


def fit_alone(model: PathLike, data: Data, output: Path, device: str = "auto") -> Path:
    """Write what the site would have without joining: `model` lends only its task and classes."""
    site = _Site(model, sourced(data), device)
    correction, held_out = fit_correction(site.rows, slopes=[0])
    site.write(output, correction, np.arange(held_out.shape[1]), held_out)
    return output


class _Site:
    """A site's rows, as the shared model sees them."""

    def __init__(self, model: PathLike, source: DataSource, device: str) -> None:
        self.model = Model(model, device)
        card, scorer = self.model.card, self.model.scorer
        if not isinstance(scorer, LinearScorer):
            raise OneShotError(
                model,
                f"is a {card.family} model, and only one from the method ridge can be adapted",
                "To fit its confidence to your rows, use combine --calibrate",
            )
        if scorer.details.adapted:
            raise OneShotError(model, "is already adapted", "Give the shared model instead")
        data = self._labelled(source)
        self.name, self.sharpness = data.name, card.calibration.sharpness if card.calibration else 1
        parts = [scorer.shared(batch)[:3] for _, batch in data.batches("Scoring rows", 256)]
        features, logits, self.familiarity = map(np.concatenate, zip(*parts, strict=True))
        labels, weights = data.labels.indices, data.labels.weights(np.arange(len(data)))
        folds = folds_of(data.labels.people(), labels)
        self.rows = Rows(features.astype(float), self.sharpness * logits, labels, weights, folds)

    def _labelled(self, source: DataSource) -> Dataset:
        """The rows of the model's classes, with their people found as `train` finds them."""
        task, classes = self.model.card.task, self.model.card.classes
        data = self.model.open(source, labelled=True)
        is_chosen = source.group is not None or source.is_ungrouped
        data = with_people(data, survey(source, data, task), task, is_chosen=is_chosen)
        if max(positions(data.labels.classes, classes)) < 0:
            raise OneShotError(
                data.name,
                f"has none of the model's classes ({listing(classes)})",
                "Label its rows as the sites did",
            )
        if strays := absent(data.labels.classes, classes):
            warn(f"{data.name}: the model lacks {listing(strays)}, whose rows are left out.")
        data = data.under(classes)
        people = data.labels.people()
        chosen = np.random.default_rng(0).permutation(np.unique(people))[:_MOST_PEOPLE]
        is_chosen_row = np.isin(people, chosen)
        return data if is_chosen_row.all() else data.at(np.flatnonzero(is_chosen_row))

    def write(self, path: Path, correction: Correction, held: Indices, held_out: Floats) -> None:
        """`correction` is for the `held` classes, and `held_out` has its logits for all."""
        card, file = self.model.card, self.model.file
        places = np.eye(len(card.classes))[held]
        adapted = Adapted(
            rows=len(held_out),
            held=tuple(held.tolist()),
            slope=float(correction.slope),
            sharpness=self.sharpness,
        )
        details = file.details(Classifier).model_copy(update={"adapted": adapted})
        changes = {"details": details.plain(), **self._decisions(card, held_out)}
        tensors = {
            "site_weights": correction.weights @ places,
            "site_intercepts": correction.intercepts @ places,
        }
        write_file(
            path, card.model_copy(update=changes).with_rows("adapt"), file.tensors() | tensors
        )

    def _decisions(self, card: Card, held_out: Floats) -> dict[str, Any]:
        """The calibration and thresholds, which were set for the shared model's probabilities."""
        calibration, weights = card.calibration, self.rows.weights
        if calibration is not None:
            # The threshold for unknown only falls, or the classes that the site lacks would suffer.
            bar = calibration.bar
            if weights.sum() >= least_rows(calibration.reject):
                bar = min(bar, conformal_bound(self.familiarity, calibration.reject, weights))
            changes = {"bar": bar, "sharpness": 1, "reliability": ()}
            calibration = calibration.model_copy(update=changes)
        if aimed := [name for name, one in card.thresholds.items() if one.sensitivity]:
            warn(
                f"The threshold for {listing(aimed)} keeps its probability, but its sensitivity "
                "was measured on the shared model. Evaluate the adapted one on new rows."
            )
        thresholds = {n: Threshold(probability=t.probability) for n, t in card.thresholds.items()}
        return {"calibration": calibration, "thresholds": thresholds}
