"""Training a student on a model's answers."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.data.store import RowStore
from oneshotfl.methods.interface import Payload, StudentRecipe
from oneshotfl.methods.student import (
    PREFIX,
    Learned,
    gives_probabilities,
    output_count,
    outputs_of,
    read_outputs,
)
from oneshotfl.models.networks import Architecture, Network
from oneshotfl.models.training import augmentation, losses
from oneshotfl.models.training.checkpoints import State
from oneshotfl.models.training.loop import Examples, Objective, fit_network
from oneshotfl.models.training.monitor import UNMONITORED, Monitor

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
            # Its opinions are worth little at first, so their share grows until half-way.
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
    logits: Tensor
    familiarity: Tensor


def fit_student(
    images: RowStore,
    soft_labels: SoftLabels,
    recipe: StudentRecipe,
    mirror: bool,
    rng: Generator,
    monitor: Monitor = UNMONITORED,
) -> TrainedStudent:
    classes, device = soft_labels.answers.shape[1], images.device
    architecture = Architecture.of(
        recipe.network,
        output_count(recipe, classes),
        inputs=images.shape[1] if len(images.shape) == 2 else None,
    )
    placed = SoftLabels(soft_labels.answers.float().to(device), soft_labels.unknown.to(device))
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
    threshold = _matching_threshold(familiarity, int(soft_labels.unknown.sum()), recipe)
    learned = Learned(
        recipe=recipe,
        architecture=architecture,
        rows=len(images),
        bar=threshold,
        sees_both_sides=mirror,
    )
    return TrainedStudent(Payload(learned, network.arrays(PREFIX)), logits, familiarity)


def _matching_threshold(familiarity: Tensor, flagged: int, recipe: StudentRecipe) -> float:
    """The threshold at which the student flags as many of these rows as the model did."""
    if 0 < flagged < len(familiarity):
        return float(familiarity.sort().values[flagged - 1 : flagged + 1].mean())
    # No boundary was seen, so take even odds.
    return 0.5 if gives_probabilities(recipe) else 0.0
