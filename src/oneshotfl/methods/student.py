"""A small network that has learned a model's answers on unlabelled rows."""

from typing import Literal, Self

from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.errors import name_of
from oneshotfl.common.validation import Count, Record, Weight
from oneshotfl.common.wording import counted
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import Running
from oneshotfl.formats.container import Shapes, StoredFile
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    Description,
    Predictor,
    Scorer,
    Scores,
    network_disclosure,
)
from oneshotfl.methods.stored_networks import NetworkScorer
from oneshotfl.networks import Architecture, Network

PREFIX = "network."
_SHARPNESS = 100


class StudentRecipe(Schedule):
    network: str
    loss: Literal["cross-entropy", "squared-error"]
    targets: Literal["probabilities", "logits"] = "probabilities"
    shift: int = Field(default=0, strict=True, ge=0, le=16)
    sharpen: float = Field(default=1, gt=0, le=100)
    """The power to which the model's probabilities are raised."""
    balance: Literal["none", "weights", "answers"] = "none"
    """Give every class the same weight in the loss, or the same share of the answers."""
    self_weight: float = Field(default=0, ge=0, lt=1)
    """Self-training: the share of each answer that is the student's own running prediction."""
    margin_weight: Weight = 0
    entropy_weight: Weight = 0

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.loss == "cross-entropy" and self.targets == "logits":
            raise ValueError("logits can only be learned by squared error")
        reshapes = self.sharpen != 1 or self.self_weight or self.balance == "answers"
        if self.loss == "squared-error" and reshapes:
            raise ValueError(
                "sharpen, self_weight and balanced answers need the cross-entropy loss"
            )
        return self


DEFAULT_STUDENT = StudentRecipe(
    network="compact",
    shift=2,
    balance="weights",
    loss="cross-entropy",
    epochs=30,
    batch_size=64,
    learning_rate=0.003,
    decay="cosine",
)


class Learned(Record):
    recipe: StudentRecipe
    architecture: Architecture
    rows: Count
    bar: float
    """The familiarity below which a row is unknown, where the card has no calibration."""
    sees_both_sides: bool = False
    """Whether its outputs are averaged with those for the mirrored picture."""


def outputs_of(network: Network, images: Tensor, both_sides: bool) -> Tensor:
    outputs: Tensor = network(images)
    return (outputs + network(images.flip(-1))) / 2 if both_sides else outputs


def output_count(recipe: StudentRecipe, classes: int) -> int:
    """Cross-entropy students have a last output that learns the model's unknown flag."""
    return classes + (recipe.loss == "cross-entropy")


def gives_probabilities(recipe: StudentRecipe) -> bool:
    return recipe.loss == "squared-error" and recipe.targets == "probabilities"


def read_outputs(outputs: Tensor, recipe: StudentRecipe) -> tuple[Tensor, Tensor]:
    """Logits and familiarity from a student's raw outputs."""
    if recipe.loss == "cross-entropy":
        return outputs[:, :-1], -outputs[:, -1]
    if gives_probabilities(recipe):
        # Regressed values can be negative; a sharp softplus lifts them and keeps their order.
        return functional.softplus(outputs.double(), beta=_SHARPNESS).log(), outputs.amax(1)
    return outputs, outputs.amax(1)


class StudentScorer(NetworkScorer):
    def __init__(self, model: StoredFile, device_name: str) -> None:
        super().__init__(device_name)
        self.learned = model.details(Learned)
        self.network = self.learned.architecture.restore(model.tensors(), PREFIX, self.device)

    def forward(self, rows: Tensor) -> Scores:
        outputs = outputs_of(self.network, rows, self.learned.sees_both_sides)
        logits, familiarity = read_outputs(outputs.double(), self.learned.recipe)
        return Scores(logits.softmax(1), familiarity, familiarity < self.learned.bar)


class Student(Predictor):
    name = "student"

    def shapes(self, file: StoredFile) -> Shapes:
        learned = file.details(Learned)
        if learned.architecture.outputs != output_count(learned.recipe, len(file.card.classes)):
            raise file.refusal("its network does not have one output for each class")
        task = file.card.task
        if learned.architecture.inputs != modality_of(task).row_width or task.fingerprint:
            raise file.refusal("its network does not take its task's rows")
        return learned.architecture.shapes(PREFIX, name_of(file.path))

    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        return StudentScorer(model, device)

    def describe(self, file: StoredFile) -> Description:
        learned = file.details(Learned)
        holds = (
            f"One {learned.architecture.name} network, trained for "
            f"{counted(learned.recipe.epochs, 'epoch')} on a {file.card.task.method} model's "
            f"answers for {counted(learned.rows, 'unlabelled row')}."
        )
        return Description([holds], [network_disclosure(file.card)])


def supervised_task(file: StoredFile) -> Task:
    """A task that trains a student's network on its schedule, with labels instead of a model."""
    recipe = file.details(Learned).recipe
    schedule = recipe.model_dump(include=set(Schedule.model_fields))
    return Task(
        method="msp",
        network=recipe.network,
        aliases=file.card.task.aliases,
        exact=True,
        recipe=schedule | {"bar_rows": "training", "shift": recipe.shift},
        **file.card.task.form_settings(),
    )
