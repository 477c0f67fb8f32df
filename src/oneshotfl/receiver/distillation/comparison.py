"""What a student lost or gained against the models that taught it."""

import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import scipy

from oneshotfl.common.errors import OneShotWarning, name_of, warn
from oneshotfl.common.wording import percent, size
from oneshotfl.data import Data
from oneshotfl.encoders import Running
from oneshotfl.encoders.weights import by_fingerprint
from oneshotfl.evaluation.evaluating import measure
from oneshotfl.evaluation.figures import Evaluation
from oneshotfl.exchange.inspection import FileInfo
from oneshotfl.report.blocks import Page, Section, Table
from oneshotfl.scoring.model import Model

_TIMED_ROWS = 128
_FAR_MORE, _FALSE_ALARMS = 2, 0.01


@dataclass(frozen=True)
class Measures:
    name: str
    bytes: int
    """Of its file and its pretrained encoder. One that several share counts for the first."""
    milliseconds: float
    """For each row, in one batch on this machine."""
    accuracy: float | None
    false_unknown_rate: float | None
    """The share flagged unknown, of the test rows of its own classes."""
    true_unknown_rate: float | None
    """The share flagged unknown, of the test rows of other classes."""


@dataclass(frozen=True)
class Distillation(FileInfo):
    """The student's file, and how it compares."""

    comparison: list[Measures]
    """Each model, and last the student."""


def compare(
    models: Sequence[Model], data: Data, test: Data | None, reject: float
) -> list[Measures]:
    """The student comes last, and was asked to flag the share `reject` of known rows."""
    measures, encoders = [], set()
    for model in models:
        with warnings.catch_warnings():
            if model is not models[-1]:  # each of several models may well lack classes
                warnings.simplefilter("ignore", OneShotWarning)
            tested = None if test is None else measure(model, model.open(test, labelled=True))
        path, task = model.file.path, model.card.task
        size_in_all = path.stat().st_size
        if task.fingerprint is not None and task.fingerprint not in encoders:
            encoders.add(task.fingerprint)
            size_in_all += by_fingerprint(task.encoder or "", task.fingerprint, name_of(path)).bytes
        measures.append(
            Measures(
                name_of(path),
                size_in_all,
                _milliseconds(model, data),
                tested.accuracy if tested else None,
                tested.false_unknown_rate if tested else None,
                tested.true_unknown_rate if tested else None,
            )
        )
    if tested is not None:
        _warn_of_flags(tested, measures[:-1], reject)
    return measures


def _warn_of_flags(student: Evaluation, teachers: Sequence[Measures], reject: float) -> None:
    """The binomial tail keeps chance in a small test set from raising the warning."""
    flagged = student.false_unknown_rate or 0
    taught = max(one.false_unknown_rate or 0 for one in teachers)
    usual = max(taught, reject)
    rows = sum(own.rows for own in student.per_class.values() if own.known)
    is_clear = scipy.special.bdtrc(round(flagged * rows) - 1, rows, usual) < _FALSE_ALARMS
    if flagged > _FAR_MORE * usual and is_clear:
        whose = "its teacher flags" if len(teachers) == 1 else "its teachers flag at most"
        warn(
            f"The student flags {flagged:.0%} of the known test rows as unknown, where {whose} "
            f"{taught:.0%}. Distil again with --calibrate, on labelled rows that are new to it."
        )


def _milliseconds(model: Model, data: Data) -> float:
    with closing(model.open(data, labelled=False).batches("Timing", _TIMED_ROWS)) as batches:
        _, rows = next(batches)
    if model.card.task.fingerprint is not None:  # its encoder must do the work anew
        model = Model(model.file.path, model.device, Running(cached=False))
    model.score(rows[:2])
    started = time.perf_counter()
    model.score(rows)
    return 1000 * (time.perf_counter() - started) / len(rows)


def verdict(result: Distillation) -> str:
    *models, student = result.comparison
    whose = "the model's" if len(models) == 1 else "the models'"
    sentence = (
        f"The student has {student.bytes / sum(model.bytes for model in models):.2g} times {whose} "
        f"size, and takes {student.milliseconds / sum(m.milliseconds for m in models):.2g} times "
        "as long."
    )
    if student.accuracy is None:
        return f"{sentence} To compare accuracy and the flag, give labelled data with --test."
    gain = 100 * (student.accuracy - max(model.accuracy or 0 for model in models))
    best = "the model" if len(models) == 1 else "the best model"
    return f"{sentence} It {'gains' if gain >= 0 else 'loses'} {abs(gain):.2f} points on {best}."


def comparison_table(result: Distillation) -> Table:
    rows = [
        (
            one.name,
            *map(percent, (one.accuracy, one.false_unknown_rate, one.true_unknown_rate)),
            size(one.bytes),
            f"{one.milliseconds:.3g}",
        )
        for one in result.comparison
    ]
    header = "File", "Accuracy", "Known flagged", "Unknown flagged", "Size", "ms a row"
    return Table("Side by side", header, rows)


def comparison_page(result: Distillation) -> Page:
    return Page(
        f"The student {result.path.name}",
        verdict(result),
        [Section("Summary", [comparison_table(result)])],
        {"Student": " ".join(result.holds), "Student's digest": result.digest},
    )
