"""Monoclass teachers: for each class, a network that tells it ("main") from the site's others."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.files.container import Shapes, StoredFile, Tensors, renamed
from oneshotfl.methods.interface import (
    NETWORK_DISCLOSURE,
    Choices,
    Description,
    Family,
    Payload,
    Scorer,
    Scores,
    SiteOptions,
    StudentRecipe,
    Voice,
)
from oneshotfl.methods.stored_networks import StoredNetworks
from oneshotfl.methods.tuning import tuned, with_network
from oneshotfl.names import positions
from oneshotfl.networks import Architecture, Network, Team
from oneshotfl.task import Task
from oneshotfl.training import augmentation
from oneshotfl.training.destruction import destroy
from oneshotfl.training.loop import Examples, Objective, Schedule, fit_network
from oneshotfl.validation import Record
from oneshotfl.wording import counted

MAIN, OTHER = 0, 1
_LARGEST_TEAM = 5  # more teachers at once fall out of the cache, and are no faster
_MOST_PASSES_A_STEP = 2048

_TEACHERS = {
    "default": Schedule(epochs=6, batch_size=64, learning_rate=0.003, decay="cosine"),
    "paper": Schedule(epochs=200, batch_size=2048, learning_rate=0.001, decay="none"),
}
_STUDENTS = {
    "default": Schedule(epochs=30, batch_size=64, learning_rate=0.003, decay="cosine"),
    "paper": Schedule(epochs=200, batch_size=512, learning_rate=0.001, decay="none"),
}


class Teachers(Record):
    """A site's teachers, one for each class of its card."""

    recipe: Schedule
    architecture: Architecture
    other_is_destroyed: bool


class Chosen(Record):
    source: Annotated[int, Field(strict=True, ge=0)]
    architecture: Architecture


class Panel(Record):
    """The teacher chosen for each class of a model's card."""

    teachers: tuple[Chosen, ...]


class TeacherObjective(Objective[Team]):
    """Trains the teachers of the site's classes from `first` on. Targets are the rows' classes."""

    def __init__(self, first: int, *, mirror: bool, other_is_destroyed: bool) -> None:
        self.first = first
        self.mirror = mirror
        self.other_is_destroyed = other_is_destroyed

    def losses(self, network: Team, images: Tensor, targets: Tensor, rng: Generator) -> Tensor:
        if self.mirror:
            images = augmentation.mirror(images, rng)
        own = torch.arange(len(network.members), device=targets.device) + self.first
        is_main = targets[:, None] == own
        if self.other_is_destroyed:
            images = torch.cat([images, destroy(images, rng)])
            is_main = torch.cat([is_main, torch.zeros_like(is_main)])
        logs: Tensor = network(images).log_softmax(2)
        # A sum, so that each teacher gets the gradient that it would get alone.
        each = -torch.where(is_main, logs[..., MAIN], logs[..., OTHER])
        return each.sum(1).view(-1, len(targets)).sum(0)


class Monoclass(Family):
    name = "monoclass"
    ignored_settings = ("encoder",)

    def methods(self) -> Collection[str]:
        return ["monoclass"]

    def complete(self, task: Task) -> Task:
        _teacher_recipe(task, rows=1)
        return with_network(task, "small")

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> Payload:
        assert task.network is not None
        classes, labels = data.labels.classes, torch.from_numpy(data.labels.indices)
        teachers = Teachers(
            recipe=_teacher_recipe(task, len(data)),
            architecture=Architecture.of(task.network, outputs=2),
            other_is_destroyed=len(classes) == 1,
        )
        examples = Examples.of_all(data.stored(options.device), labels)
        largest = min(_LARGEST_TEAM, max(1, _MOST_PASSES_A_STEP // teachers.recipe.batch_size))
        tensors: Tensors = {}
        for places in np.array_split(range(len(classes)), math.ceil(len(classes) / largest)):
            team = fit_network(
                partial(_new_team, teachers.architecture, len(places)),
                TeacherObjective(
                    int(places[0]),
                    mirror=task.images.mirror,
                    other_is_destroyed=teachers.other_is_destroyed,
                ),
                examples,
                teachers.recipe,
                options.rng,
                f"Training teachers {places[0] + 1} to {places[-1] + 1} of {len(classes)}",
            )
            for place, teacher in zip(places, team.members, strict=True):
                tensors |= teacher.arrays(_prefix(place))
        return Payload(teachers, tensors)

    def select(self, files: Sequence[StoredFile], classes: Sequence[str]) -> list[StoredFile]:
        return [files[index] for index in sorted(set(_first_offers(files, classes)))]

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        choices.refuse_all("monoclass")
        offers = _first_offers(files, classes)
        tensors: Tensors = {}
        for source, file in enumerate(files):
            stored = file.tensors()
            for own, place in enumerate(positions(file.card.classes, classes)):
                if place >= 0 and offers[place] == source:
                    tensors |= renamed(stored, _prefix(own), _prefix(place))
        chosen = [
            Chosen(source=source, architecture=files[source].details(Teachers).architecture)
            for source in offers
        ]
        return Payload(Panel(teachers=tuple(chosen)), tensors)

    def shapes(self, file: StoredFile) -> Shapes:
        card = file.card
        if card.kind == "site":
            architectures = [file.details(Teachers).architecture] * len(card.classes)
        else:
            teachers = file.details(Panel).teachers
            architectures = [t.architecture for t in teachers if t.source < len(card.sources)]
        if [architecture.outputs for architecture in architectures] != [2] * len(card.classes):
            raise file.refusal("it does not hold one two-output teacher for each class")
        shapes: Shapes = {}
        for index, architecture in enumerate(architectures):
            shapes |= architecture.shapes(_prefix(index), str(file.path))
        return shapes

    def scorer(self, model: StoredFile, device: torch.device) -> Scorer:
        chosen = model.details(Panel).teachers
        teachers = StoredNetworks(
            model, {_prefix(index): one.architecture for index, one in enumerate(chosen)}, device
        )

        def score(images: Tensor) -> Scores:
            logits = images.new_empty(len(images), len(chosen), 2, dtype=torch.float64)
            for places, networks in teachers.teams():
                logits[:, places] = Team(networks)(images).double()
            log_main = logits.log_softmax(2)[..., MAIN]
            margins = logits[..., MAIN] - logits[..., OTHER]
            top = margins.amax(1)
            targets = {"probabilities": log_main.exp(), "logits": logits[..., MAIN]}
            return Scores(log_main.softmax(1), top, top < 0, targets, claims=margins >= 0)

        return score

    def voices(self, model: StoredFile) -> list[Voice]:
        card, teachers = model.card, model.details(Panel).teachers
        return [
            Voice(card.sources[chosen.source].title, (name,))
            for name, chosen in zip(card.classes, teachers, strict=True)
        ]

    def student_recipe(self, model: StoredFile) -> StudentRecipe:
        return StudentRecipe(
            network=model.details(Panel).teachers[0].architecture.name,
            loss="squared-error",
            **_STUDENTS[model.card.task.preset or "default"].plain(),
        )

    def describe(self, file: StoredFile) -> Description:
        if file.card.kind == "model":
            return Description(
                [f"The teacher of {v.classes[0]}, from {v.site}." for v in self.voices(file)],
                ["Every chosen teacher, whole. " + NETWORK_DISCLOSURE],
            )
        teachers, warnings = file.details(Teachers), []
        if teachers.other_is_destroyed:
            warnings.append(
                "The site has one class, so its teacher learned 'other' from destroyed copies of "
                "its own pictures."
            )
        holds = (
            f"One {teachers.architecture.name} network for each class, trained for "
            f"{counted(teachers.recipe.epochs, 'epoch')} to tell that class from the others."
        )
        return Description([holds], [NETWORK_DISCLOSURE], warnings)


def _new_team(architecture: Architecture, size: int) -> Team:
    return Team([Network(architecture) for _ in range(size)])


def _teacher_recipe(task: Task, rows: int) -> Schedule:
    return tuned(_TEACHERS[task.preset or "default"], task, rows)


def _first_offers(files: Sequence[StoredFile], classes: Sequence[str]) -> list[int]:
    """For each class, the first file that offers it."""
    first: dict[int, int] = {}
    for source, file in enumerate(files):
        for place in positions(file.card.classes, classes):
            first.setdefault(place, source)
    return [first[place] for place in range(len(classes))]


def _prefix(index: int) -> str:
    return f"teacher{index}."
