"""One or several models, of any families, answering as one for a student to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import join_names, positions
from oneshotfl.data import Data
from oneshotfl.formats.card import Calibration, Source
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.score_table import LEVELS
from oneshotfl.methods.student import StudentRecipe
from oneshotfl.scoring.model import Model

_TAIL = 0.01
_FREE_TO_DIFFER = (
    *("--method", "--encoder", "fingerprint", "--preset", "groups", "recipe"),
    *("images.preparation", "images.mirror", "secure.run", "secure.sites", "secure.classes"),
)


@dataclass(frozen=True)
class Answers:
    probabilities: Prepared
    targets: Prepared
    """What the student is to learn: the probabilities, unless it regresses something else."""
    unknown: NDArray[np.bool_]


class TeacherEnsemble:
    def __init__(self, models: Sequence[Model]) -> None:
        _check_together(models)
        self.models = models
        names = (name for model in models for name in model.card.classes)
        self.classes = join_names(names, models[0].card.task.classes)
        self.columns = [positions(model.card.classes, self.classes) for model in models]

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple({s.digest: s for model in self.models for s in model.card.sources}.values())

    def student_task(self) -> Task:
        tasks = [model.card.task for model in self.models]
        first, mirror = tasks[0].without_encoder(), all(t.images.mirror for t in tasks)
        images = first.images.model_copy(update={"mirror": mirror})
        if len(tasks) == 1:
            return first
        return Task(
            method=" and ".join(sorted({task.method or "" for task in tasks})),
            aliases=first.aliases,
            **first.form_settings() | {"images": images},
        )

    def answers(self, data: Data, recipe: StudentRecipe) -> Answers:
        """A model's vote is weighted by the row's percentile of familiarity in that model."""
        if len(self.models) == 1:
            return _answers_of(self.models[0], data, recipe)[0]
        votes, unknown = np.zeros(()), np.ones((), bool)
        holders = np.zeros(len(self.classes))
        for model, columns in zip(self.models, self.columns, strict=True):
            own, ranks = _answers_of(model, data, recipe)
            vote = np.zeros((len(ranks), len(self.classes)))
            vote[:, columns] = own.probabilities * ranks[:, None]
            votes, unknown = votes + vote, unknown & own.unknown
            holders[columns] += 1
        shares = votes / holders
        probabilities = (shares / shares.sum(1, keepdims=True)).astype(np.float32)
        return Answers(probabilities, probabilities, unknown)


def _answers_of(model: Model, data: Data, recipe: StudentRecipe) -> tuple[Answers, Floats]:
    parts = []
    for _, scores in model.scored(model.open(data, labelled=False)):
        probabilities = targets = scores.probabilities.astype(np.float32)
        if recipe.loss == "squared-error":
            targets = scores.targets.get(recipe.targets, probabilities).astype(np.float32)
        parts.append(
            (probabilities, targets, scores.unknown, _percentile(scores, model.card.calibration))
        )
    probabilities, targets, unknown, ranks = map(np.concatenate, zip(*parts, strict=True))
    return Answers(probabilities, targets, unknown), ranks


def _percentile(scores: Scores, calibration: Calibration | None) -> Floats:
    """The share of known rows that are less familiar: one scale for every family."""
    if calibration is None:
        return np.where(scores.unknown, _TAIL, 0.5)
    percentiles, familiarity = np.array(calibration.familiarity), scores.familiarity
    # Below the first percentile it keeps falling, so that the least strange model still counts.
    spread = max(percentiles[50] - percentiles[1], 1e-9)
    tail = _TAIL / (1 + np.maximum(percentiles[1] - familiarity, 0) / spread) ** 4
    ranks = np.where(
        familiarity < percentiles[1], tail, np.interp(familiarity, percentiles, LEVELS)
    )
    return ranks.clip(min=1e-100)


def _check_together(models: Sequence[Model]) -> None:
    first = models[0]
    seen: dict[str, Model] = {}
    for model in models:
        if (twin := seen.setdefault(model.file.digest, model)) is not model:
            raise OneShotError(
                model.file.path, f"is a duplicate of {twin.file.path}", "Give it once"
            )
        ours, theirs = (one.card.task.without_encoder().agreed_settings() for one in (first, model))
        for setting in dict.fromkeys([*ours, *theirs]):
            if setting not in _FREE_TO_DIFFER and ours.get(setting) != theirs.get(setting):
                raise OneShotError(
                    model.file.path,
                    f"has another {setting} than {first.file.path}; a student has only one",
                    "Distil them separately, or train with tasks that agree in it",
                )
