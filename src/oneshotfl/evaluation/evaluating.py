"""Scoring a model on labelled rows."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.limits import within
from oneshotfl.common.names import absent, check_site_name, natural_order, positions
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Data, Dataset, Grouping, sourced
from oneshotfl.data.overlap import RowPrints, warn_of_overlap
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import is_missing
from oneshotfl.diagnostics.shift import ShiftWatch
from oneshotfl.encoders import Running
from oneshotfl.evaluation.counts import (
    Counts,
    NoisyCounts,
    exact_fields,
    noisy_fields,
    true_classes,
)
from oneshotfl.evaluation.figures import (
    Evaluation,
    Tallies,
    VoiceFigures,
    calibration_error,
    split_loss,
    threshold_curve,
)
from oneshotfl.evaluation.page import evaluation_page
from oneshotfl.evaluation.probabilities import Ranking
from oneshotfl.evaluation.scored_rows import ScoredRows
from oneshotfl.exchange.cohorts import cohort_of, identity_of, survey, with_people
from oneshotfl.formats.columns import Number
from oneshotfl.formats.task import DEFAULT_LEVEL, Level, Task, read_task
from oneshotfl.methods.interface import Scores
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.ledger import Ledger
from oneshotfl.privacy.randomness import Secret
from oneshotfl.report import Outputs
from oneshotfl.scoring.decision import positive_class, singled_out
from oneshotfl.scoring.model import Model
from oneshotfl.storage.guards import Kind, check_distinct, check_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_MOST_SUBGROUPS = 200
_MOST_NUMBERED_SUBGROUPS = 20


def evaluate(
    model: PathLike,
    data: Data,
    *,
    by: str | None = None,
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

    `by` names a column, and the result's `subgroups` then has the figures for each of its values.

    `counts` writes a file of counts alone, under the name `site`, for the receiver to `merge`. It
    is differentially private, with `epsilon`, `delta` and `exact` as in `train`. With
    `labels_only`, it says nothing of the probabilities. `positive` is the class to be found: by
    default, the one with the model's only threshold, or else the later of two.

    `group` is as in `train`, and widens the intervals; by default it is the model's column, if the
    data has that. `train` holds the rows that were trained on, to see whether these repeat them.
    `fast` is as in `train`.
    """
    with Transfers() as transfers:
        model, data, train = transfers.input(model), transfers.input(data), transfers.input(train)
        report, csv, counts = (transfers.output(one) for one in (report, csv, counts))
        outputs = Outputs.checked(report, csv, model, data, train)
        counts_path = (
            None if counts is None else check_output(counts, Kind.COUNTS, model, data, train)
        )
        check_distinct(outputs.report, outputs.csv, counts_path)
        noise = {"epsilon": epsilon, "delta": delta, "exact": exact}
        for name, value in ({"site": site, "labels-only": labels_only} | noise).items():
            if value and counts is None:
                raise OneShotError(f"--{name}", "applies to a file of counts", "Add --counts FILE")
        check_site_name(site)
        opened = Model(model, device, Running(fast=fast))
        card = opened.card
        if counts is not None and not exact and "adapt" in card.unprotected_rows:
            raise OneShotError(
                model,
                "is adapted to a site's rows, which no noise on its counts could protect",
                "Send counts of the shared model, or leave --counts out",
            )
        if not exact and epsilon is None:  # a task's stricter level holds for counts too
            noise["epsilon"] = min(card.task.level.epsilon, DEFAULT_LEVEL.epsilon)
        terms = read_task(None, **noise)
        terms.check_noise()
        sought = positive_class(card.classes, positive, singled_out(card))
        source = sourced(data, label, read, skip_unreadable, group=group)
        dataset = opened.open(source, labelled=True)
        subgroups = {} if by is None else _subgroups(dataset, str(by), card.task)
        if train is not None:
            grouping = False if source.is_ungrouped else source.group_setting
            trained = sourced(train, label, read, skip_unreadable, group=grouping)
            both = dataset, opened.open(trained, labelled=True)
            warn_of_overlap(*(RowPrints.of(rows, card.task) for rows in both))
        rows, result = _evaluated(opened, dataset, sought)
        result.subgroups.update({n: rows.at(own).figures(sought) for n, own in subgroups.items()})
        if counts_path is not None:
            level = None if exact else terms.level
            _counts(opened, source, dataset, rows, site, level, labels_only).write(counts_path)
        outputs.write(
            lambda: evaluation_page(result, rows.sums().bands, opened.file, dataset.name),
            result.records,
        )
        return transfers.done(result)


def measure(model: Model, dataset: Dataset) -> Evaluation:
    positive = positive_class(model.card.classes, None, singled_out(model.card))
    return _evaluated(model, dataset, positive)[1]


def _evaluated(model: Model, data: Dataset, positive: str | None) -> tuple[ScoredRows, Evaluation]:
    classes, names, indices = model.card.classes, data.labels.classes, data.labels.indices
    truths = np.array(positions(names, classes))[indices]
    if not (known := truths >= 0).all():
        warn(
            f"{data.name}: the model lacks {listing(absent(names, classes))}, so "
            f"{counted(int((~known).sum()), 'row')} will count as wrong. Its classes are "
            f"{listing(classes)}."
        )
    members, shift = model.predictor.members(model.file), ShiftWatch(model)
    holds_truth, holds_label = (
        np.array([positions(among, member.classes) for member in members]).T >= 0
        for among in (names, classes)
    )
    familiarity, claimed = np.empty(len(data)), np.zeros(holds_truth.shape)
    votes: list[Floats] = []

    def watch(batch: slice, scores: Scores) -> None:
        familiarity[batch], claims = scores.familiarity, scores.claims
        shift.add(scores, known[batch])
        if claims is None:  # the model's answer counts as a claim by its class's holders
            claims = holds_label[model.answers(scores)[0]] & ~scores.unknown[:, None]
        np.add.at(claimed, indices[batch], claims)
        if scores.votes is not None and (weights := scores.weights) is not None:
            true_votes = scores.votes[np.arange(len(weights)), truths[batch]]
            sums = true_votes, (weights * holds_truth[indices[batch]]).sum(1), weights.sum(1)
            votes.append(np.stack(sums)[:, known[batch]])

    rows, sizes = ScoredRows.of(model, data, watch), np.bincount(indices)
    shift.warn(data.name)
    voices = []
    for member, claims, holds in zip(members, claimed.T, holds_truth.T, strict=True):
        own, wrong = (
            float(claims[part].sum() / sizes[part].sum()) if part.any() else None
            for part in (holds, ~holds)
        )
        by_class = (claims / sizes).tolist()
        voices.append(VoiceFigures(member.site, list(member.classes), own, wrong, by_class))
    confidence = rows.probabilities[np.arange(len(data)), rows.guesses].astype(float)
    return rows, Evaluation(
        **vars(rows.figures(positive)),
        auroc=Ranking.of(familiarity, known).roc_auc()[0],
        calibration_error=calibration_error(confidence[known], rows.is_right[known]),
        loss=split_loss(*np.hstack(votes)) if votes and known.any() else None,
        voices=voices,
        thresholds=threshold_curve(familiarity, rows.is_right, known),
        groups=len(data.labels.groups) if data.labels.groups else None,
    )


def _subgroups(data: Dataset, column: str, task: Task) -> dict[str, Tallies]:
    """The rows of each value, or of each quarter of a measurement. Blanks come last."""
    cells = np.array(["" if is_missing(cell) else cell.strip() for cell in data.cells(column)])
    declared, numbers = task.table and task.table.columns.get(column), None
    if isinstance(declared, Number) and data.values:
        numbers = data.values[column]  # as the task reads it, without its codes for missing values
        cells[np.isnan(numbers)] = ""
    elif not declared:
        with suppress(ValueError):
            numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    is_given, values = cells != "", sorted(set(cells.tolist()) - {""}, key=natural_order)
    if numbers is not None and len(values) > _MOST_NUMBERED_SUBGROUPS:
        quartiles = np.quantile(numbers[is_given], [0.25, 0.5, 0.75], method="lower")
        quarters = np.searchsorted(quartiles, numbers)
        parts = (is_given & (quarters == quarter) for quarter in np.unique(quarters[is_given]))
        found = {f"{numbers[own].min():g} to {numbers[own].max():g}": own for own in parts}
    else:
        within(len(values), _MOST_SUBGROUPS, f"values in '{column}'", "--by", "Name another column")
        found = {value: cells == value for value in values}
    found["(blank)"] = ~is_given
    return {name: np.flatnonzero(own) for name, own in found.items() if own.any()}


def _counts(
    model: Model,
    source: DataSource,
    data: Dataset,
    rows: ScoredRows,
    site: str | None,
    level: Level | None,
    labels_only: bool,
) -> Counts | NoisyCounts:
    """They are exact without a `level`. Otherwise the site's ledger records what they spend."""
    card = model.card
    is_left_out = site is not None and absent([site], [one.title for one in card.sources])
    fields: dict[str, Any] = {
        "model": model.file.digest,
        "site": site,
        "classes": card.classes,
        "positive": singled_out(card),
        "left_out": True if is_left_out else None,
    }
    if level is None:
        return Counts(**fields, **exact_fields(rows, labels_only=labels_only))
    secret = Secret.of_site()
    prints = survey(source, data, card.task)
    is_chosen = source.group is not None or source.is_ungrouped
    data = with_people(data, prints, card.task, is_chosen=is_chosen)
    names = true_classes(card.classes, card.task.classes)
    inputs = model.file.digest, level, labels_only, *identity_of(prints, data.labels)
    accountant = Accountant(level, secret.about("counts", *inputs), listed=names)
    by_person = replace(rows, labels=data.labels)
    fields |= noisy_fields(by_person, accountant, names, labels_only=labels_only)
    ledger = Ledger(secret, cohort_of(source, data, prints, card.task))
    ledger.spend(level, accountant.released.name())
    unit = "row" if source.is_ungrouped else "person"
    return NoisyCounts(**fields, privacy=accountant.terms(unit))
