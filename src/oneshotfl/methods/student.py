"""A small network that learns a model's answers on unlabelled pictures."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.data.store import RowStore
from oneshotfl.files.container import Shapes, StoredFile
from oneshotfl.methods.interface import (
    NETWORK_DISCLOSURE,
    Description,
    Payload,
    Predictor,
    Scorer,
    Scores,
    StudentRecipe,
)
from oneshotfl.networks import Architecture, Network
from oneshotfl.training import augmentation
from oneshotfl.training.loop import Examples, Objective, fit_network
from oneshotfl.validation import Count, Record
from oneshotfl.wording import counted

_PREFIX = "network."


class Learned(Record):
    recipe: StudentRecipe
    architecture: Architecture
    rows: Count
    bar: float
    """A picture whose familiarity is below this is unknown."""


def _outputs(recipe: StudentRecipe, classes: int) -> int:
    """Cross-entropy students have a last output that learns the model's unknown flag."""
    return classes + (recipe.loss == "cross-entropy")


class StudentObjective(Objective[Network]):
    def __init__(self, recipe: StudentRecipe, *, mirror: bool) -> None:
        self.recipe = recipe
        self.mirror = mirror

    def losses(self, network: Network, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        outputs: Tensor = network(augmentation.mirror(images, rng) if self.mirror else images)
        if self.recipe.loss == "squared-error":
            return (outputs - targets).square().mean(1)
        classes = functional.cross_entropy(outputs[:, :-1], targets[:, :-1], reduction="none")
        return classes + functional.binary_cross_entropy_with_logits(
            outputs[:, -1], targets[:, -1], reduction="none"
        )


def student_targets(answers: Scores, recipe: StudentRecipe) -> Tensor:
    if recipe.loss == "squared-error":
        return answers.targets[recipe.targets].float()
    return torch.cat([answers.probabilities, answers.unknown[:, None]], 1).float()


def fit_student(
    images: RowStore,
    targets: Tensor,
    flagged: int,
    recipe: StudentRecipe,
    mirror: bool,
    rng: Generator,
) -> Payload:
    """`flagged` is how many of the pictures the model called unknown."""
    architecture = Architecture.of(recipe.network, targets.shape[1])
    objective = StudentObjective(recipe, mirror=mirror)
    examples = Examples.of_all(images, targets)
    network = fit_network(
        lambda: Network(architecture), objective, examples, recipe, rng, "Training the student"
    )
    batches = images.batches(examples.rows)
    familiarity = torch.cat([_read(network(batch), recipe)[1].cpu() for batch in batches])
    bar = _matching_bar(familiarity.nan_to_num(), flagged, recipe)
    learned = Learned(recipe=recipe, architecture=architecture, rows=len(images), bar=bar)
    return Payload(learned, network.arrays(_PREFIX))


def _matching_bar(familiarity: Tensor, flagged: int, recipe: StudentRecipe) -> float:
    """The bar at which the student flags as many of these rows as the model did."""
    if 0 < flagged < len(familiarity):
        return float(familiarity.sort().values[flagged - 1 : flagged + 1].mean())
    # No boundary was seen, so take even odds.
    return 0.5 if _gives_probabilities(recipe) else 0.0


def _gives_probabilities(recipe: StudentRecipe) -> bool:
    return recipe.loss == "squared-error" and recipe.targets == "probabilities"


def _read(outputs: Tensor, recipe: StudentRecipe) -> tuple[Tensor, Tensor]:
    """Probabilities and familiarity from a student's raw outputs."""
    outputs = outputs.double()
    if recipe.loss == "cross-entropy":
        return outputs[:, :-1].softmax(1), -outputs[:, -1]
    if _gives_probabilities(recipe):
        # Regressed values can be negative; a sharp softplus lifts them and keeps their order.
        return functional.softplus(outputs, beta=100).log().softmax(1), outputs.amax(1)
    return outputs.softmax(1), outputs.amax(1)


class Student(Predictor):
    name = "student"

    def shapes(self, file: StoredFile) -> Shapes:
        learned = file.details(Learned)
        if learned.architecture.outputs != _outputs(learned.recipe, len(file.card.classes)):
            raise file.refusal("its network does not have one output for each class")
        return learned.architecture.shapes(_PREFIX, str(file.path))

    def scorer(self, model: StoredFile, device: torch.device) -> Scorer:
        learned = model.details(Learned)
        network = learned.architecture.restore(model.tensors(), _PREFIX, device)

        def score(images: Tensor) -> Scores:
            probabilities, familiarity = _read(network(images), learned.recipe)
            return Scores(probabilities, familiarity, familiarity < learned.bar)

        return score

    def describe(self, file: StoredFile) -> Description:
        learned = file.details(Learned)
        holds = (
            f"One {learned.architecture.name} network, trained for "
            f"{counted(learned.recipe.epochs, 'epoch')} on a {file.card.task.method} model's "
            f"answers for {counted(learned.rows, 'unlabelled picture')}."
        )
        return Description([holds], [NETWORK_DISCLOSURE])
