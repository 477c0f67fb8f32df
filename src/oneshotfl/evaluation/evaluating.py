"""Scoring a model on labelled rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, check_site_name, positions
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Data, Dataset, Grouping, sourced
from oneshotfl.data.overlap import RowPrints, warn_of_overlap
from oneshotfl.data.source import DataSource
from oneshotfl.data.store import probability_store
from oneshotfl.diagnostics.shift import ShiftWatch
from oneshotfl.encoders import Running
from oneshotfl.evaluation import figures
from oneshotfl.evaluation.counts import Counts, ProbabilityCounts
from oneshotfl.evaluation.figures import Evaluation, VoiceFigures
from oneshotfl.evaluation.group_intervals import Effects, design_effects, widened
from oneshotfl.evaluation.noisy_counts import NoisyCounts, file_fields, release_counts, true_classes
from oneshotfl.evaluation.page import evaluation_page
from oneshotfl.evaluation.probability_figures import (
    ProbabilitySums,
    one_vs_rest,
    probability_figures,
    summed_losses,
)
from oneshotfl.evaluation.ranking import Ranking
from oneshotfl.exchange.cohorts import cohort_of, identity_of, survey, with_people
from oneshotfl.formats.task import DEFAULT_LEVEL, Level, read_task
from oneshotfl.methods.interface import Scores
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.ledger import Ledger
from oneshotfl.privacy.randomness import Secret
from oneshotfl.report import Outputs
from oneshotfl.scoring.decision import positive_class, singled_out
from oneshotfl.scoring.model import Model
from oneshotfl.storage.guards import check_distinct, check_text_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_CLASSES_PER_PASS = 32


def evaluate(
    model: PathLike,
    data: Data,
    *,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    counts: PathLike | None = None,
    site: str | None = None,
    labels_only: bool = False,
    positive: str | int | None = None,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
    train: Data | None = None,
    fast: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    exact: bool = False,
) -> Evaluation:
    """Measure a model on labelled data. `report` writes an HTML page, `csv` a row per class.

    `counts` writes a file of counts alone, under the name `site`, for the receiver to `merge`. It
    is differentially private, with `epsilon`, `delta` and `exact` as in `train`. With
    `labels_only`, it says nothing of the probabilities. `positive` is the class to be found: by
    default, the one with the model's only threshold, or else the later of two.

    `group` is as in `train`, and widens the intervals; by default it is the model's column, if the
    data has that. `train` holds the rows that were trained on, to see whether these repeat them.
    `fast` is as in `train`.
    """
    with Transfers() as transfers:
        model, data = transfers.input(model), transfers.input(data)
        train = transfers.input(train)
        report = transfers.output(report)
        csv = transfers.output(csv)
        counts = transfers.output(counts)
        outputs = Outputs.checked(report, csv, model, data, train)
        counts_path = None if counts is None else check_text_output(counts, model, data, train)
        check_distinct(outputs.report, outputs.csv, counts_path)
        if site is not None and counts is None:
            raise OneShotError("--site", "only names a file of counts", "Add --counts FILE")
        noise = {"epsilon": epsilon, "delta": delta, "exact": exact}
        for name, value in ({"labels-only": labels_only} | noise).items():
            if value and counts is None:
                raise OneShotError(f"--{name}", "only limits a file of counts", "Add --counts FILE")
        check_site_name(site)
        opened = Model(model, device, Running(fast=fast))
        if not exact and epsilon is None:  # a task's stricter level holds for counts too
            noise["epsilon"] = min(opened.card.task.level.epsilon, DEFAULT_LEVEL.epsilon)
        terms = read_task(None, **noise)
        terms.check_noise()
        usual = singled_out(opened.card)
        sought = positive_class(opened.card.classes, positive, usual)
        source = sourced(data, label, read, skip_unreadable, group=group)
        dataset = opened.open(source, labelled=True)
        if train is not None:
            by = False if source.is_ungrouped else source.group_setting
            trained = sourced(train, label, read, skip_unreadable, group=by)
            both = dataset, opened.open(trained, labelled=True)
            warn_of_overlap(*(RowPrints.of(rows, opened.card.task) for rows in both))
        tally = _tallied(opened, dataset)
        result, sums = tally.result(sought)
        if counts_path is not None and not exact:
            _noisy_counts(opened, source, dataset, tally, terms.level, site, labels_only).write(
                counts_path
            )
        elif counts_path is not None:
            Counts(
                model=opened.file.digest,
                site=site,
                classes=opened.card.classes,
                true_classes=tuple(result.per_class),
                confusion=tuple(map(tuple, result.confusion)),
                unknown=tuple(
                    round(own.unknown_rate * own.rows) for own in result.per_class.values()
                ),
                positive=usual,
                probabilities=None if labels_only else ProbabilityCounts.of(sums),
                design_effect=tally.design_effect(),
            ).write(counts_path)
        outputs.write(
            lambda: evaluation_page(result, sums.bands, opened.file, dataset.name), result.records
        )
        return transfers.done(result)


def _noisy_counts(
    model: Model,
    source: DataSource,
    data: Dataset,
    tally: "_Tally",
    level: Level,
    site: str | None,
    labels_only: bool,
) -> NoisyCounts:
    card, secret = model.card, Secret.of_site()
    prints = survey(source, data, card.task)
    data = with_people(
        data, prints, card.task, is_chosen=source.group is not None or source.is_ungrouped
    )
    names, labels = true_classes(card.classes, card.task.classes), data.labels
    inputs = model.file.digest, level, labels_only, *identity_of(prints, labels)
    accountant = Accountant(level, secret.about("counts", *inputs), listed=names)
    probabilities = None if labels_only else tally.probabilities.array()
    release_counts(
        accountant, names, card.classes, labels, tally.guess, tally.flagged, probabilities
    )
    Ledger(secret, cohort_of(source, data, prints, card.task)).spend(
        level, accountant.released.name()
    )
    return NoisyCounts(
        model=model.file.digest,
        site=site,
        classes=card.classes,
        positive=singled_out(card),
        true_classes=names,
        privacy=accountant.terms("row" if source.is_ungrouped else "person").plain(),
        **file_fields(accountant.released),
    )


def measure(model: Model, dataset: Dataset) -> Evaluation:
    positive = positive_class(model.card.classes, None, singled_out(model.card))
    return _tallied(model, dataset).result(positive)[0]


def _tallied(model: Model, dataset: Dataset) -> "_Tally":
    tally = _Tally(model, dataset)
    if not tally.known.all():
        warn(
            f"{dataset.name}: the model lacks {listing(absent(tally.names, tally.classes))}, so "
            f"{counted(int((~tally.known).sum()), 'row')} will count as wrong. Its classes are "
            f"{listing(tally.classes)}."
        )
    watch = ShiftWatch(model)
    for rows, scores in model.scored(dataset):
        tally.add(rows, scores)
        watch.add(scores, tally.known[rows])
    watch.warn(dataset.name)
    return tally


class _Tally:
    """Keeps a few numbers for each row. Its probabilities go to disk if they are many."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.classes, self.names = model.card.classes, data.labels.classes
        self.truth, self.groups = data.labels.indices, data.labels.groups
        self.places = np.array(positions(self.names, self.classes))
        self.known = self.places[self.truth] >= 0
        self.voices = model.predictor.members(model.file)
        self.holds = self._held(self.names)
        self.holds_label = self._held(self.classes)
        self.claimed = np.zeros(self.holds.shape, np.int64)
        self.guess, self.flagged = np.empty(len(data), np.int64), np.empty(len(data), bool)
        self.familiarity, self.confidence = np.empty((2, len(data)))
        self.vote_sums: list[NDArray[np.float64]] = []
        self.answers = model.answers
        self.probabilities = probability_store(len(data), len(self.classes))
        self.losses, self.expected = np.zeros((2, 2)), np.zeros(len(self.classes))

    def _held(self, names: tuple[str, ...]) -> NDArray[np.bool_]:
        """Names × voices."""
        return np.array([positions(names, voice.classes) for voice in self.voices]).T >= 0

    def add(self, rows: slice, scores: Scores) -> None:
        truth = self.truth[rows]
        self.guess[rows], self.confidence[rows] = self.answers(scores)
        self.probabilities.put(rows, scores.probabilities)
        of_known = scores.probabilities[self.known[rows]]
        self.losses += summed_losses(of_known, self.places[truth][self.known[rows]])
        self.expected += of_known.sum(0)
        self.flagged[rows] = scores.unknown
        self.familiarity[rows] = scores.familiarity
        if scores.claims is None:  # the model's answer counts as a claim by its class's holders
            claims = self.holds_label[self.guess[rows]] & ~self.flagged[rows, None]
        else:
            claims = scores.claims
        np.add.at(self.claimed, truth, claims)
        if scores.votes is not None and scores.weights is not None:
            weights = scores.weights
            true_votes = scores.votes[np.arange(len(truth)), self.places[truth]]
            sums = [true_votes, (weights * self.holds[truth]).sum(1), weights.sum(1)]
            self.vote_sums.append(np.stack(sums)[:, self.known[rows]])

    def result(self, positive: str | None) -> tuple[Evaluation, ProbabilitySums]:
        known = self.known
        right = self.guess == self.places[self.truth]
        confusion = np.zeros((len(self.names), len(self.classes)), np.int64)
        np.add.at(confusion, (self.truth, self.guess), 1)
        unknown = np.bincount(self.truth[self.flagged], minlength=len(self.names))
        has_votes = bool(self.vote_sums) and known.any()
        by_class, bands = {}, []
        for name, expected, ranking in zip(
            self.classes, self.expected, self._rankings(), strict=True
        ):
            by_class[name] = one_vs_rest(ranking, expected)
            bands.append(ranking.bands())
        scored = probability_figures(self.losses, by_class, positive)
        evaluation = Evaluation(
            **vars(
                figures.count_figures(
                    self.classes, self.names, confusion, unknown, positive, scored
                )
            ),
            auroc=figures.auroc(self.familiarity, known),
            calibration_error=figures.calibration_error(self.confidence[known], right[known]),
            loss=figures.split_loss(*np.hstack(self.vote_sums)) if has_votes else None,
            voices=[self._voice_figures(index) for index in range(len(self.voices))],
            thresholds=figures.threshold_curve(self.familiarity, right, known),
        )
        if self.groups is not None:
            evaluation = replace(widened(evaluation, self._effects()), groups=len(self.groups))
        return evaluation, ProbabilitySums(self.losses, self.expected, np.array(bands))

    def design_effect(self) -> float | None:
        """One that is large enough for the accuracy and for each class's recall."""
        if self.groups is None:
            return None
        effect = self._effects()
        recalls = (effect("recall", name) for name in self.names)
        return round(max(effect("accuracy", None), *recalls), 2)

    def _effects(self) -> Effects:
        assert self.groups is not None
        rows = self.names, self.truth, self.classes, self.guess, self.probabilities.array()
        return design_effects(self.groups.indices, *rows)

    def _rankings(self) -> Iterator[Ranking]:
        """A few classes at a time, since each pass may read a whole file."""
        stored, truths = self.probabilities.array(), self.places[self.truth][self.known]
        for start in range(0, len(self.classes), _CLASSES_PER_PASS):
            columns = stored[self.known, start : start + _CLASSES_PER_PASS].T
            yield from (Ranking.of(own, truths == at) for at, own in enumerate(columns, start))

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
