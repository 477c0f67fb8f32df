"""The monoclass paper's recipe, and the remedies that it proposes, as fields."""

from typing import Literal

from pydantic import Field

from oneshotfl.common.validation import Weight
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.student import DEFAULT_STUDENT, StudentRecipe
from oneshotfl.methods.tuning import tuned
from oneshotfl.networks import MLP, Architecture

TeacherChoice = Literal["first", "best", "average"]
ScoreChoice = Literal["main", "odds", "calibrated", "hierarchy"]


class TeacherRecipe(Schedule):
    """A term whose weight is 0 is left out. With none, this is the paper's cross-entropy."""

    destroyed_weight: Weight = 0
    turned_weight: Weight = 0
    warped_weight: Weight = 0
    synthetic_weight: Weight = 0
    outside_weight: Weight = 0
    entropy_weight: Weight = 0
    """Rewards a high entropy, against overconfidence."""
    margin: Weight = 0
    """The right output must lead by this much, in logits, to count as a tie."""
    contrastive_weight: Weight = 0
    shift: int = Field(default=0, strict=True, ge=0, le=16)
    bar_rows: Literal["held-out", "training"] = "training"
    teachers: TeacherChoice = "first"
    score: ScoreChoice = "main"

    @property
    def has_made_up_others(self) -> bool:
        return any(getattr(self, f"{kind}_weight") for kind in OTHERS)


OTHERS = ("destroyed", "turned", "warped", "synthetic", "outside")

_PUBLISHED = {"epochs": 200, "learning_rate": 0.001, "decay": "none"}
_SHORT = {"batch_size": 64, "learning_rate": 0.003, "decay": "cosine"}
_PAPER_TEACHER = _PUBLISHED | {"batch_size": 2048}
_DEFAULT_TEACHER = _SHORT | {
    "epochs": 4,
    "turned_weight": 1,
    "warped_weight": 1,
    "contrastive_weight": 0.3,
    "bar_rows": "held-out",
    "teachers": "average",
    "score": "odds",
}
_PAPER_STUDENT = _PUBLISHED | {"batch_size": 512, "loss": "squared-error"}
_BALANCED_STUDENT = _SHORT | {
    "network": "lenet",
    "epochs": 30,
    "loss": "cross-entropy",
    "shift": 2,
    "balance": "answers",
    "self_weight": 0.5,
}
_MIX_ROWS = ("contrastive_weight", "synthetic_weight")
DEFAULT_ENCODER = "layers-small-v1"
PRESETS = ("default", "paper", "remedied")
"""`remedied` is the default, with a student that takes its unlabelled classes to be even."""


def teacher_recipe(task: Task, rows: int) -> TeacherRecipe:
    is_published = task.preset == "paper"
    recipe = TeacherRecipe.model_validate(_PAPER_TEACHER if is_published else _DEFAULT_TEACHER)
    if task.encoder:  # a head fits its training rows far better than new ones
        recipe = recipe.model_copy(update={"bar_rows": "held-out"})
    if modality_of(task).is_spatial:
        return tuned(recipe, task, rows, ("shift",), _MIX_ROWS)
    if not is_published:  # rows cannot be turned or warped
        recipe = recipe.model_copy(update={"destroyed_weight": 1.0})
    need_pictures = ("shift", "turned_weight", "warped_weight", "synthetic_weight")
    return tuned(recipe, task, rows, need_pictures, _MIX_ROWS)


def student_of_teachers(preset: str | None, teacher: Architecture) -> StudentRecipe:
    """In the paper, a student has its teachers' network, which a head on an encoder cannot be."""
    if preset == "paper" and teacher.inputs is None:
        return StudentRecipe.model_validate({"network": teacher.name} | _PAPER_STUDENT)
    if preset == "remedied" and teacher.name != MLP:
        return StudentRecipe.model_validate(_BALANCED_STUDENT)
    return DEFAULT_STUDENT
