"""What a site's file tells of a given row."""

from collections.abc import Callable

import torch
from torch import Tensor

from oneshotfl.auditing.statistics import noise_edge, statistics_of
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.inputs import input_maker
from oneshotfl.methods.monoclass.teachers import Teachers, margins_of, teacher_prefix
from oneshotfl.methods.voting.scores import Activations, hidden_by_turn
from oneshotfl.methods.voting.voter import NETWORK_PREFIX, Voter
from oneshotfl.networks import NetworkStack

_LEAST_PENALTY, _STEP = 1e-10, 4


MembershipAttack = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""From prepared rows and their classes' places to named signs, each higher for a used row."""


def membership_attack_on(file: StoredFile, device: torch.device) -> MembershipAttack:
    attacks = {"ridge": _on_sums, "voting": _on_voter, "monoclass": _on_teachers}
    return attacks[file.card.family](file, device)


def _on_sums(file: StoredFile, device: torch.device) -> MembershipAttack:
    """A row that went into Σ φφᵀ lies in its span, and is fitted better than one that did not."""
    statistics = statistics_of(file, device)
    encoder, gram, sums = statistics.encoder, statistics.gram, statistics.class_sums.double()
    rows = max(1, float(statistics.counts.sum()))
    # Nearer the edge of the noise, its own eigenvalues would decide the leverage.
    sharp, penalty = _factor(gram, max(_LEAST_PENALTY * rows, 1.5 * noise_edge(statistics)))
    blunt, _ = _factor(gram, max(_STEP**2 * penalty, rows / encoder.features))
    weights = torch.cholesky_solve(sums.T, sharp)

    def signs(prepared: Tensor, places: Tensor) -> dict[str, Tensor]:
        features, own = encoder.encode(prepared).cpu().double(), places.cpu()
        near, usual = (
            torch.linalg.solve_triangular(factor, features.T, upper=False)
            .norm(dim=0)
            .clamp(min=1e-30)
            .log()
            for factor in (sharp, blunt)
        )
        truths = torch.nn.functional.one_hot(own, len(sums))
        return {
            "leverage": -near,
            "leverage, allowing for how unusual the row is": usual - near,
            "error of a fit to the labels": -(features @ weights - truths)
            .norm(dim=1)
            .clamp(min=1e-30)
            .log(),
            "likeness to its class's mean": torch.cosine_similarity(features, sums[own]),
        }

    return signs


def _factor(gram: Tensor, penalty: float) -> tuple[Tensor, float]:
    """At the least penalty, from this one upwards, that outweighs rounding and noise."""
    while True:
        shifted = gram.to(torch.float64, copy=True)
        shifted.diagonal().add_(penalty)
        factor, failure = torch.linalg.cholesky_ex(shifted)
        if not failure:
            return factor, penalty
        penalty *= _STEP


def _on_voter(file: StoredFile, device: torch.device) -> MembershipAttack:
    voter = file.details(Voter)
    network = voter.architecture.restore(file.tensors(), NETWORK_PREFIX, device)
    inputs = input_maker(file, [voter.architecture], device)
    outputs = torch.tensor(voter.class_outputs, device=device)

    def signs(rows: Tensor, places: Tensor) -> dict[str, Tensor]:
        turns = hidden_by_turn([network], inputs(rows), turning=voter.rotation_kept)[0]
        logits, own = network.head(turns[0]).double(), outputs[places, None]
        rest = logits.scatter(1, own, -1e4).logsumexp(1)
        found = {"confidence in its label": logits.gather(1, own)[:, 0] - rest}
        if voter.rotation_kept:
            seen = Activations(network, turns, voter.recipe.has_unknown, voter.activation_clip)
            found["rotation loss"] = -seen.rotation_loss.clamp(min=1e-300).log()
        return found

    return signs


def _on_teachers(file: StoredFile, device: torch.device) -> MembershipAttack:
    built, tensors = file.details(Teachers).architecture, file.tensors()
    inputs, places = input_maker(file, [built], device), range(len(file.card.classes))
    stack = NetworkStack(
        [built.restore(tensors, teacher_prefix(place), device) for place in places]
    )

    def signs(rows: Tensor, classes: Tensor) -> dict[str, Tensor]:
        margins = margins_of(stack(inputs(rows)))
        found = {"its own teacher's margin": margins.gather(1, classes[:, None])[:, 0]}
        if len(places) > 1:
            found["the other teachers' doubt"] = -margins.scatter(1, classes[:, None], -1e4).amax(1)
        return found

    return signs
