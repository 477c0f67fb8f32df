"""The receiver's side: which teachers are used for each class, and how their outputs are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import positions
from oneshotfl.common.validation import Record
from oneshotfl.common.wording import listing
from oneshotfl.encoders import Encode, Running
from oneshotfl.formats.container import StoredFile, Tensors, renamed
from oneshotfl.methods.inputs import input_maker
from oneshotfl.methods.interface import Payload, Scores
from oneshotfl.methods.monoclass.objective import MAIN
from oneshotfl.methods.monoclass.recipes import ScoreChoice, TeacherChoice
from oneshotfl.methods.monoclass.teachers import (
    Teachers,
    margins_of,
    own_groups,
    table_name,
    teacher_prefix,
)
from oneshotfl.methods.score_table import ScoreTable, mixed_quantiles
from oneshotfl.methods.stored_networks import NetworkScorer, StoredNetworks
from oneshotfl.networks import Architecture, hidden_together

Place = Annotated[int, Field(strict=True, ge=0)]
_TYPICAL_MARGIN = 3.0
_LEAST_DEVIATION = 0.1


class ChosenTeacher(Record):
    source: Place
    architecture: Architecture
    places: tuple[Place, ...] | None = None
    """The model's classes that it calls "main". None stands for its own index in the ensemble."""
    is_of_group: bool = False
    scale: float = 1
    shift: float = 0


class MonoclassEnsemble(Record):
    teachers: tuple[ChosenTeacher, ...]
    choice: TeacherChoice = "first"
    score: ScoreChoice = "main"

    def places(self) -> list[tuple[int, ...]]:
        return [one.places or (index,) for index, one in enumerate(self.teachers)]


@dataclass(frozen=True)
class Candidate:
    """The teacher `own` of the file `source`."""

    source: int
    own: int
    places: tuple[int, ...]
    is_of_group: bool = False


def chosen_candidates(
    files: Sequence[StoredFile], classes: Sequence[str], choice: TeacherChoice
) -> list[Candidate]:
    """The class teachers to use, in the order of the classes."""
    candidates: list[list[Candidate]] = [[] for _ in classes]
    for source, file in enumerate(files):
        for own, place in enumerate(positions(file.card.classes, classes)):
            if place >= 0:
                candidates[place].append(Candidate(source, own, (place,)))
    if choice == "first":
        return [rivals[0] for rivals in candidates]
    if choice == "average":
        return [candidate for rivals in candidates for candidate in rivals]
    held = max(len(classes), *(len(file.card.classes) for file in files))
    return [
        max(
            rivals,
            key=lambda candidate: _expected_accuracy(files[candidate.source], candidate.own, held),
        )
        for rivals in candidates
    ]


def _expected_accuracy(file: StoredFile, own: int, classes: int) -> float:
    """On "main" and on all other classes, taking it to guess on those that its site lacks."""
    qualities = file.details(Teachers).qualities
    if qualities is None:
        raise _unmeasured(file, "--teachers best")
    seen = (len(file.card.classes) - 1) / max(1, classes - 1)
    return qualities[own].main + seen * (qualities[own].other or 0) + (1 - seen) / 2


def _group_candidates(files: Sequence[StoredFile], classes: Sequence[str]) -> list[Candidate]:
    candidates = []
    for source, file in enumerate(files):
        card, places = file.card, positions(file.card.classes, classes)
        groups = own_groups(card.task, card.classes).values()
        for own, members in enumerate(groups, len(card.classes)):
            if wanted := tuple(places[member] for member in members if places[member] >= 0):
                candidates.append(Candidate(source, own, wanted, is_of_group=True))
    if not candidates:
        raise OneShotError(
            "--score",
            "hierarchy needs teachers of groups, and no site has one",
            "List the groups under [groups] in the task, before the sites train",
        )
    owners = files[0].card.task.groups_of(classes)
    if loose := [name for name, group in zip(classes, owners, strict=True) if group is None]:
        warn(f"No group of the task lists {listing(loose)}. If one should, check its spelling.")
    return candidates


def combine_teachers(
    files: Sequence[StoredFile], classes: Sequence[str], choice: TeacherChoice, score: ScoreChoice
) -> Payload:
    candidates = chosen_candidates(files, classes, choice)
    if score == "hierarchy":
        candidates += _group_candidates(files, classes)
    tensors: Tensors = {}
    chosen, quantiles, rows = {}, [], []
    for source, file in enumerate(files):
        stored, teachers = file.tensors(), file.details(Teachers)
        for index, candidate in enumerate(candidates):
            if candidate.source != source:
                continue
            tensors |= renamed(stored, teacher_prefix(candidate.own), teacher_prefix(index))
            table = (
                ScoreTable.unpacked(stored[table_name(candidate.own)])
                if teachers.qualities
                else None
            )
            scale, shift = 1.0, 0.0
            if score == "calibrated":
                if table is None:
                    raise _unmeasured(file, f"--score {score}")
                scale, shift = _calibration(table)
            chosen[index] = ChosenTeacher(
                source=source,
                architecture=teachers.architecture,
                places=candidate.places,
                is_of_group=candidate.is_of_group,
                scale=scale,
                shift=shift,
            )
            if table is not None and not candidate.is_of_group:
                quantiles.append(table.floors() * scale + shift)
                rows.append(file.site.rows[candidate.own])
    ensemble = MonoclassEnsemble(
        teachers=tuple(chosen[i] for i in sorted(chosen)), choice=choice, score=score
    )
    is_measured = all(file.details(Teachers).qualities for file in files)
    return Payload(ensemble, tensors, mixed_quantiles(quantiles, rows) if is_measured else None)


def _calibration(table: ScoreTable) -> tuple[float, float]:
    """Gives every teacher's own rows one mean and deviation, so that none outweighs the rest."""
    scale = 1 / max(table.deviation, _LEAST_DEVIATION)
    return scale, _TYPICAL_MARGIN - scale * table.mean


def _unmeasured(file: StoredFile, option: str) -> OneShotError:
    return OneShotError(
        file.path,
        f"holds no measurements of its teachers, which {option} needs",
        "Leave that option out, or train it again with this release",
    )


class MonoclassScorer(NetworkScorer):
    encode: Encode

    def __init__(self, model: StoredFile, device_name: str, running: Running) -> None:
        super().__init__(device_name)
        device = self.device
        self.ensemble = model.details(MonoclassEnsemble)
        chosen = self.ensemble.teachers
        architectures = {
            teacher_prefix(i): teacher.architecture for i, teacher in enumerate(chosen)
        }
        self.encode = input_maker(model, list(architectures.values()), device, running)
        self.networks = StoredNetworks(model, architectures, device)
        self.scales, self.shifts = torch.tensor(
            [(teacher.scale, teacher.shift) for teacher in chosen],
            dtype=torch.float64,
            device=device,
        ).T.contiguous()
        covers = np.zeros((len(chosen), len(model.card.classes)))
        for index, places in enumerate(self.ensemble.places()):
            covers[index, list(places)] = 1
        is_of_group = np.array([teacher.is_of_group for teacher in chosen])[:, None]
        self.class_means, self.group_means = (
            torch.from_numpy(part / np.maximum(part.sum(0), 1)).to(device)
            for part in (covers * ~is_of_group, covers * is_of_group)
        )
        self.siblings = (self.group_means.T @ self.group_means > 0).fill_diagonal_(True)

    def forward(self, rows: Tensor) -> Scores:
        inputs, by_place = self.encode(rows), {}
        for places, networks in self.networks.stacks():
            for place, network, hidden in zip(
                places, networks, hidden_together(networks, inputs), strict=True
            ):
                by_place[place] = network.head(hidden)
        logits = torch.stack([by_place[place] for place in sorted(by_place)], 1).double()
        each = margins_of(logits)
        rescaled = each * self.scales + self.shifts
        margins = rescaled @ self.class_means
        log_main = functional.logsigmoid(margins)
        # "This teacher says main and every other says other" has odds that go as exp(margin).
        evidence = log_main if self.ensemble.score == "main" else margins
        if self.ensemble.score == "hierarchy":
            evidence = self._through_groups(margins, rescaled @ self.group_means)
        probabilities, top = evidence.softmax(1), margins.amax(1)
        targets = {
            "probabilities": log_main.exp() if self.ensemble.score == "main" else probabilities,
            "logits": logits[..., MAIN] @ self.class_means,
        }
        return Scores(probabilities, top, top < 0, targets, claims=each >= 0)

    def _through_groups(self, margins: Tensor, group_margins: Tensor) -> Tensor:
        """The odds of a class's group, times the class's share within that group."""
        odds = (margins - margins.amax(1, keepdim=True)).exp().clamp(min=1e-300)
        within = (odds / (odds @ self.siblings.double())).log()
        return torch.where(self.group_means.any(0), group_margins + within, margins)
