"""Distilling models of any family into one small student."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from oneshotfl.common.arrays import generator
from oneshotfl.common.extras import need_torch
from oneshotfl.data import Data, Grouping, open_data, sourced
from oneshotfl.exchange.inspection import inspect
from oneshotfl.formats.card import Calibration, Card, NoPrivacy
from oneshotfl.methods.score_table import LEVELS
from oneshotfl.receiver.distillation.comparison import Distillation, compare, comparison_page
from oneshotfl.receiver.distillation.teachers import Answers, TeacherEnsemble
from oneshotfl.receiver.finishing import CalibrationRows, write_calibrated
from oneshotfl.receiver.thresholds import ByClass, WantedThresholds
from oneshotfl.report import Outputs
from oneshotfl.scoring.calibration import DEFAULT_REJECT, best_sharpness, checked_rate, estimated
from oneshotfl.scoring.model import Model, check_model_output
from oneshotfl.storage.checkpoints import Monitor, checkpointing
from oneshotfl.storage.guards import check_distinct
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

if TYPE_CHECKING:
    from oneshotfl.methods.student_training import TrainedStudent


def distill(
    model: PathLike | Iterable[PathLike],
    data: Data,
    output: PathLike,
    *,
    network: str | None = None,
    epochs: int | None = None,
    targets: str = "probabilities",
    recipe: Mapping[str, object] | None = None,
    reject: float | None = None,
    calibrate: Data | None = None,
    threshold: ByClass | None = None,
    sensitivity: ByClass | None = None,
    test: Data | None = None,
    report: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
) -> Distillation:
    """Train a student on the answers of one model, or several, for `data`. Its labels are not read.

    `recipe` changes fields of the student's recipe. `targets` is `probabilities` or, for one
    `monoclass` model, `logits`. `reject`, `calibrate`, `group`, `threshold` and `sensitivity` are
    as in `combine`, and the rate and thresholds default to the first model's. The result compares
    sizes and speeds and, with labelled `test`, accuracies and the shares flagged unknown.
    """
    with Transfers() as transfers:
        need_torch("distill")
        from oneshotfl.methods.student_training import fit_student, student_recipe

        paths = transfers.files(model, "distill")
        data, calibrate = transfers.input(data), transfers.input(calibrate)
        test = transfers.input(test)
        output = transfers.output(output)
        report = transfers.output(report)
        reject = checked_rate(reject)
        inputs = (*paths, data, calibrate, test)
        path, outputs = check_model_output(output, *inputs), Outputs.checked(report, None, *inputs)
        check_distinct(path, outputs.report)
        data = sourced(data, None, read, skip_unreadable)
        calibrate, test = (
            None if rows is None else sourced(rows, label, read, skip_unreadable, group=by)
            for rows, by in ((calibrate, group), (test, group if isinstance(group, str) else None))
        )
        ensemble = TeacherEnsemble([Model(one, device) for one in paths])
        task, first = ensemble.student_task(), ensemble.models[0]
        dataset = open_data(data, task, labelled=False)
        teaching = [(one.file, one.predictor) for one in ensemble.models]
        settings = student_recipe(teaching, len(dataset), network, epochs, targets, recipe or {})
        rng = generator(seed, "student")
        models_rate = first.card.calibration.reject if first.card.calibration else DEFAULT_REJECT
        reject, rows = reject or models_rate, None
        if calibrate is not None:
            rows = CalibrationRows.of(calibrate, task, ensemble.classes, reject)
        thresholds = WantedThresholds.checked(threshold, sensitivity, calibrate)
        thresholds = thresholds.or_those_of(first).among(ensemble.classes)
        if rows is not None:
            thresholds.own_rows(rows.data)  # too few are refused before the training
        if test is not None:
            open_data(test, task, labelled=True)

        answers = ensemble.answers(data, settings)
        teachers = [one.file.digest for one in ensemble.models]
        with checkpointing(
            path, lambda: (teachers, settings.plain(), seed, dataset.identity())
        ) as checkpoints:
            taught = dataset.stored(), answers.targets, answers.unknown
            student = fit_student(*taught, settings, task, first.device, rng, Monitor(checkpoints))
            card = Card(
                kind="student",
                family="student",
                task=task,
                classes=ensemble.classes,
                sources=ensemble.sources,
                details=student.payload.details.plain(),
                privacy=first.card.privacy if len(paths) == 1 else NoPrivacy(),
                calibration=_estimate(student, answers, models_rate, reject),
            ).with_rows(
                "distill", *(u for one in ensemble.models for u in one.card.unprotected_rows)
            )
            with thresholds.added(path, device) as draft:
                write_calibrated(draft, card, student.payload, rows, device)
        measures = compare([*ensemble.models, Model(path, device)], data, test, reject)
        result = Distillation(**vars(inspect(path)), comparison=measures)
        outputs.write(lambda: comparison_page(result), list)
        return transfers.done(result)


def _estimate(
    student: "TrainedStudent", answers: Answers, models_rate: float, reject: float
) -> Calibration:
    """A calibration from the models' flags and probabilities, which stand in for true labels."""
    # The models flag the share `models_rate` of known rows, so a few more are known than passed.
    rows = len(answers.unknown)
    known = max(1.0, min(rows, int((~answers.unknown).sum()) / (1 - models_rate)))
    familiar = np.quantile(student.familiarity, 1 - (1 - LEVELS) * known / rows)
    sharpness = best_sharpness(student.logits, answers.probabilities.astype(float))
    return estimated(familiar, reject, sharpness)
