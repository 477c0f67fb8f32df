"""Scoring a model on labelled pictures."""

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data import Data, Dataset
from oneshotfl.errors import warn
from oneshotfl.files.output import PathLike
from oneshotfl.methods.interface import Scores
from oneshotfl.names import absent, positions
from oneshotfl.receiver import figures
from oneshotfl.receiver.evaluation_page import evaluation_page
from oneshotfl.receiver.figures import ClassFigures, Evaluation, VoiceFigures, mean
from oneshotfl.receiver.model import Model
from oneshotfl.report import Outputs
from oneshotfl.wording import counted, listing


def evaluate(
    model: PathLike,
    data: Data,
    *,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    device: str = "auto",
) -> Evaluation:
    """Measure a model on labelled data. `report` writes an HTML page, `csv` a row per class."""
    outputs = Outputs.checked(report, csv, model, data)
    opened = Model(model, device)
    dataset = opened.open(data, labelled=True)
    tally = _Tally(opened, dataset)
    if not tally.known.all():
        warn(
            f"{dataset.name}: the model lacks {listing(absent(tally.names, tally.classes))}, so "
            f"{counted(int((~tally.known).sum()), 'row')} will count as wrong. Its classes are "
            f"{listing(tally.classes)}."
        )
    for rows, _, scores in opened.scored(dataset):
        tally.add(rows, scores)
    result = tally.result()
    outputs.write(lambda: evaluation_page(result, opened.file, dataset.name), result.records)
    return result


class _Tally:
    """Keeps a few numbers for each row, and nothing that grows with rows × classes or sites."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.classes, self.names = model.card.classes, data.labels.classes
        self.truth = data.labels.indices
        self.places = np.array(positions(self.names, self.classes))
        self.known = self.places[self.truth] >= 0
        self.voices = model.predictor.voices(model.file)
        self.holds = self._held(self.names)
        self.holds_label = self._held(self.classes)
        self.claimed = np.zeros(self.holds.shape, np.int64)
        self.guess, self.flagged = np.empty(len(data), np.int64), np.empty(len(data), bool)
        self.familiarity = np.empty(len(data))
        self.vote_sums: list[NDArray[np.float64]] = []

    def _held(self, names: tuple[str, ...]) -> NDArray[np.bool_]:
        """Names × voices."""
        return np.array([positions(names, voice.classes) for voice in self.voices]).T >= 0

    def add(self, rows: slice, scores: Scores) -> None:
        truth = self.truth[rows]
        self.guess[rows] = scores.probabilities.argmax(1).numpy()
        self.flagged[rows] = scores.unknown.numpy()
        self.familiarity[rows] = scores.familiarity.numpy()
        if scores.claims is None:  # the model's answer counts as a claim by its class's holders
            claims = self.holds_label[self.guess[rows]] & ~self.flagged[rows, None]
        else:
            claims = scores.claims.numpy()
        np.add.at(self.claimed, truth, claims)
        if scores.votes is not None and scores.weights is not None:
            weights = scores.weights.numpy()
            true_votes = scores.votes.numpy()[np.arange(len(truth)), self.places[truth]]
            sums = [true_votes, (weights * self.holds[truth]).sum(1), weights.sum(1)]
            self.vote_sums.append(np.stack(sums)[:, self.known[rows]])

    def result(self) -> Evaluation:
        known, flagged = self.known, self.flagged
        right = self.guess == self.places[self.truth]
        confusion = np.zeros((len(self.names), len(self.classes)), np.int64)
        np.add.at(confusion, (self.truth, self.guess), 1)
        per_class = {
            self.classes[place] if place >= 0 else name: self._class_figures(label, right)
            for label, (name, place) in enumerate(zip(self.names, self.places, strict=True))
        }
        has_votes = bool(self.vote_sums) and known.any()
        return Evaluation(
            accuracy=float(right.mean()),
            accuracy_interval=figures.wilson_interval(float(right.mean()), len(right)),
            balanced_accuracy=float(np.mean([own.recall for own in per_class.values()])),
            known_accuracy=mean(right[known]),
            rows=len(right),
            unknown_rate=float(flagged.mean()),
            false_unknown_rate=mean(flagged[known]),
            true_unknown_rate=mean(flagged[~known]),
            auroc=figures.auroc(self.familiarity, known),
            loss=figures.split_loss(*np.hstack(self.vote_sums)) if has_votes else None,
            classes=list(self.classes),
            per_class=per_class,
            confusion=confusion.tolist(),
            voices=[self._voice_figures(index) for index in range(len(self.voices))],
            thresholds=figures.threshold_curve(self.familiarity, right, known),
        )

    def _class_figures(self, label: int, right: NDArray[np.bool_]) -> ClassFigures:
        own = self.truth == label
        rows, recall = int(own.sum()), float(right[own].mean())
        return ClassFigures(
            rows=rows,
            known=bool(self.places[label] >= 0),
            recall=recall,
            recall_interval=figures.wilson_interval(recall, rows),
            precision=mean(right[self.guess == self.places[label]]),
            unknown_rate=float(self.flagged[own].mean()),
        )

    def _voice_figures(self, index: int) -> VoiceFigures:
        counts, claimed, own = np.bincount(self.truth), self.claimed[:, index], self.holds[:, index]
        own_rate, wrong_rate = (
            float(claimed[part].sum() / counts[part].sum()) if part.any() else None
            for part in (own, ~own)
        )
        voice = self.voices[index]
        return VoiceFigures(
            voice.site, list(voice.classes), own_rate, wrong_rate, (claimed / counts).tolist()
        )
