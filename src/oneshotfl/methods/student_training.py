"""Training a student on a model's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.devices import choose_device
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import one_of, whole_number
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.store import RowStore
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import Payload, Predictor
from oneshotfl.methods.monoclass import Monoclass
from oneshotfl.methods.monoclass.ensemble import MonoclassEnsemble
from oneshotfl.methods.monoclass.recipes import student_of_teachers
from oneshotfl.methods.student import (
    DEFAULT_STUDENT,
    PREFIX,
    Learned,
    StudentRecipe,
    gives_probabilities,
    output_count,
    outputs_of,
    read_outputs,
)
from oneshotfl.methods.tuning import changed, check_network
from oneshotfl.networks import MLP, Architecture, Network
from oneshotfl.networks.training import augmentation, losses
from oneshotfl.networks.training.loop import DeviceRows, Examples, Objective, State, fit_network
from oneshotfl.storage.checkpoints import UNMONITORED, Monitor

_MEMORY = 0.7
"""The share of the student's opinion of a row that lasts from one epoch to the next."""
_MOST_WEIGHT = 10
_BALANCING_ROUNDS = 50


@dataclass(frozen=True)
class SoftLabels:
    """What a model said of each unlabelled picture."""

    answers: Tensor
    """N × K: probabilities, or the values to regress."""
    unknown: Tensor


class StudentObjective(Objective[Network]):
    """Targets are row numbers, since what a row should be taught changes between epochs."""

    def __init__(self, recipe: StudentRecipe, soft_labels: SoftLabels, *, mirror: bool) -> None:
        self.recipe, self.mirror = recipe, mirror
        self.unknown = soft_labels.unknown.float()
        self.taught = soft_labels.answers
        self.opinions = torch.zeros_like(self.taught)
        self._set_answers(self.taught)

    def losses(self, network: Network, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        recipe, answers = self.recipe, self.answers[targets]
        images = augmentation.varied(images, rng, mirror=self.mirror, most_shift=recipe.shift)
        outputs: Tensor = network(images)
        if recipe.loss == "squared-error":
            logits, loss = outputs, (outputs - answers).square().mean(1)
        else:
            logits = outputs[:, :-1]
            loss = functional.cross_entropy(logits, answers, reduction="none")
            loss = loss + functional.binary_cross_entropy_with_logits(
                outputs[:, -1], self.unknown[targets], reduction="none"
            )
        if recipe.margin_weight:
            loss = loss + recipe.margin_weight * losses.hinge_loss(logits, answers.argmax(1))
        if recipe.entropy_weight:
            loss = loss - recipe.entropy_weight * losses.entropy(logits)
        if recipe.self_weight:
            self.opinions[targets] = _MEMORY * self.opinions[targets] + logits.detach().softmax(1)
        return loss * self.weights[targets]

    def end_epoch(self, done: int, epochs: int) -> None:
        if self.recipe.self_weight:
            # Its own answers are unreliable at first, so their share grows until half-way.
            share = self.recipe.self_weight * min(1.0, 2 * done / epochs)
            own = functional.normalize(self.opinions, p=1, dim=1)
            self._set_answers(torch.lerp(self.taught, own, share))

    def state(self) -> State:
        return {"opinions": self.opinions, "answers": self.answers, "weights": self.weights}

    def restore(self, state: State) -> None:
        self.opinions, self.answers, self.weights = (
            state[name].to(self.taught.device) for name in ("opinions", "answers", "weights")
        )

    def _set_answers(self, answers: Tensor) -> None:
        recipe, classes = self.recipe, answers.shape[1]
        if recipe.sharpen != 1:
            answers = (recipe.sharpen * answers.clamp(min=1e-30).log()).softmax(1)
        if recipe.balance == "answers":
            for _ in range(_BALANCING_ROUNDS):
                answers = functional.normalize(answers / answers.sum(0).clamp(min=1e-9), p=1, dim=1)
        self.answers, self.weights = answers, torch.ones_like(self.unknown)
        if recipe.balance == "weights":
            labels = answers.argmax(1)
            rarity = len(labels) / (classes * labels.bincount(minlength=classes).clamp(min=1))
            weights = rarity.clamp(max=_MOST_WEIGHT)[labels]
            self.weights = weights / weights.mean()


@dataclass(frozen=True)
class TrainedStudent:
    """A student, and what it makes of the pictures that it learned from."""

    payload: Payload
    logits: Floats
    familiarity: Floats


def fit_student(
    rows: RowStore,
    answers: Prepared,
    unknown: NDArray[np.bool_],
    recipe: StudentRecipe,
    task: Task,
    device: str,
    rng: Generator,
    monitor: Monitor = UNMONITORED,
) -> TrainedStudent:
    images, mirror = DeviceRows(rows, choose_device(device)), task.images.mirror
    architecture = Architecture.of(
        recipe.network,
        output_count(recipe, answers.shape[1]),
        inputs=images.shape[1] if len(images.shape) == 2 else None,
    )
    placed = SoftLabels(*(torch.from_numpy(one).to(images.device) for one in (answers, unknown)))
    network = fit_network(
        lambda: Network(architecture),
        StudentObjective(recipe, placed, mirror=mirror),
        Examples.of_all(images, torch.arange(len(images))),
        recipe,
        rng,
        "Training the student",
        monitor=monitor,
    )
    batches = images.batches(np.arange(len(images)))
    outputs = torch.cat([outputs_of(network, batch, mirror).cpu() for batch in batches])
    # NaN from a diverged run is reported when the weights are written.
    logits, familiarity = read_outputs(outputs.double().nan_to_num(), recipe)
    threshold = _matching_threshold(familiarity, int(unknown.sum()), recipe)
    learned = Learned(
        recipe=recipe,
        architecture=architecture,
        rows=len(images),
        bar=threshold,
        sees_both_sides=mirror,
    )
    return TrainedStudent(
        Payload(learned, network.arrays(PREFIX)), logits.numpy(), familiarity.numpy()
    )


def _matching_threshold(familiarity: Tensor, flagged: int, recipe: StudentRecipe) -> float:
    """The threshold at which the student flags as many of these rows as the model did."""
    if 0 < flagged < len(familiarity):
        return float(familiarity.sort().values[flagged - 1 : flagged + 1].mean())
    # No boundary was seen, so take even odds.
    return 0.5 if gives_probabilities(recipe) else 0.0


def student_recipe(
    models: Sequence[tuple[StoredFile, Predictor]],
    rows: int,
    network: str | None,
    epochs: int | None,
    targets: str,
    fields: Mapping[str, object],
) -> StudentRecipe:
    (first, predictor), is_alone = models[0], len(models) == 1
    usual, has_teachers = DEFAULT_STUDENT, is_alone and isinstance(predictor, Monoclass)
    if has_teachers:
        teacher = first.details(MonoclassEnsemble).teachers[0].architecture
        usual = student_of_teachers(first.card.task.preset, teacher)
    if not modality_of(first.card.task).is_spatial:
        usual = usual.model_copy(update={"network": MLP, "shift": 0})
    one_of(targets, ("probabilities", "logits"), "kind of target", "--targets")
    changes = {"targets": targets, **fields}
    if changes["targets"] == "logits" and not has_teachers:
        raise OneShotError("--targets", "only a monoclass model gives logits", "Leave it out")
    if changes["targets"] == "logits":
        changes.setdefault("loss", "squared-error")
    if network is not None:
        changes["network"] = network
    if epochs is not None:
        changes["epochs"] = whole_number(epochs, "--epochs", least=1)
    recipe = changed(usual, changes, "--set")
    check_network(first.card.task, recipe.network)
    if recipe.shift and recipe.network == MLP:
        raise OneShotError("--set", "shift applies only to pictures", "Leave it out")
    is_published = is_alone and first.card.task.preset == "paper"
    return recipe if is_published else recipe.for_small_sites(rows, fixed=changes)
