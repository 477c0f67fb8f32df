"""Membership inference: how well a site's file tells the rows that it was made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.metrics import auc, roc_curve
from torch import Tensor

from oneshotfl.auditing.statistics import noise_edge, statistics_of
from oneshotfl.common.errors import OneShotError
from oneshotfl.data import Dataset
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.inputs import input_maker
from oneshotfl.methods.monoclass.teachers import Teachers, margins_of, teacher_prefix
from oneshotfl.methods.voting.scores import Activations, hidden_by_turn
from oneshotfl.methods.voting.voter import NETWORK_PREFIX, Voter
from oneshotfl.networks import NetworkStack

FALSE_POSITIVES = 0.01
_RESAMPLES, _LEAST_PENALTY, _STEP = 200, 1e-10, 4

Scorer = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""From prepared rows and their classes' places to named scores, each higher for a used row."""


@dataclass(frozen=True)
class Attack:
    name: str
    auc: float
    auc_interval: tuple[float, float]
    true_positive_rate: float
    true_positive_interval: tuple[float, float]
    """Both intervals are bootstrapped, at 95%."""

    @property
    def beats_chance(self) -> bool:
        """By half as much again as its interval, since an audit makes several such tests."""
        figures = (
            (self.auc, self.auc_interval[0], 0.5),
            (self.true_positive_rate, self.true_positive_interval[0], FALSE_POSITIVES),
        )
        return any(min(low, 1.5 * low - 0.5 * value) > chance for value, low, chance in figures)


def membership_attacks(
    file: StoredFile, used: Dataset, unused: Dataset, device: torch.device, rng: Generator
) -> list[Attack]:
    scorers = {"ridge": _on_sums, "voting": _on_voter, "monoclass": _on_teachers}
    if file.card.family not in scorers:
        cause = f"is of the method {file.card.task.method}, for which audit has no attack"
        raise OneShotError(file.path, cause, "Rely on its ε, or write your own attack")
    scorer = scorers[file.card.family](file, device)
    own, other = (_scores(scorer, data, device) for data in (used, unused))
    return [_attack(name, own[name], other[name], rng) for name in own]


def _scores(scorer: Scorer, data: Dataset, device: torch.device) -> dict[str, NDArray[Any]]:
    places = torch.from_numpy(data.labels.indices).to(device)
    with torch.no_grad():
        parts = [
            scorer(torch.from_numpy(batch).to(device), places[rows])
            for rows, batch in data.batches("Testing rows", 256)
        ]
    joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    return {name: scores.nan_to_num().cpu().numpy() for name, scores in joined.items()}


def _attack(name: str, used: NDArray[Any], unused: NDArray[Any], rng: Generator) -> Attack:
    is_used = np.repeat([True, False], [len(used), len(unused)])
    resampled = [
        rates(is_used, np.r_[rng.choice(used, len(used)), rng.choice(unused, len(unused))])
        for _ in range(_RESAMPLES)
    ]
    area, found = rates(is_used, np.r_[used, unused])
    (low, least), (high, most) = np.quantile(resampled, (0.025, 0.975), axis=0).tolist()
    return Attack(name, area, (low, high), found, (least, most))


def rates(is_used: NDArray[np.bool_], scores: NDArray[Any]) -> tuple[float, float]:
    """The AUC, and the share of used rows found while at most 1% of the unused are accused."""
    false, true, _ = roc_curve(is_used, scores, drop_intermediate=False)
    return float(auc(false, true)), float(true[false <= FALSE_POSITIVES].max())


def _on_sums(file: StoredFile, device: torch.device) -> Scorer:
    """A row that went into Σ φφᵀ lies in its span, and is fitted better than one that did not."""
    statistics = statistics_of(file, device)
    encoder, gram, sums = statistics.encoder, statistics.gram, statistics.class_sums.double()
    rows = max(1, float(statistics.counts.sum()))
    # Cholesky factors under a light and a heavy penalty. Under a lighter one still, the noise's
    # own eigenvalues would decide the leverage.
    light, penalty = _factor(gram, max(_LEAST_PENALTY * rows, 1.5 * noise_edge(statistics)))
    heavy, _ = _factor(gram, max(_STEP**2 * penalty, rows / encoder.features))
    weights = torch.cholesky_solve(sums.T, light)

    def scores(prepared: Tensor, places: Tensor) -> dict[str, Tensor]:
        features, own = encoder.encode(prepared).cpu().double(), places.cpu()
        leverage, usual = (
            _log_lengths(torch.linalg.solve_triangular(factor, features.T, upper=False).T)
            for factor in (light, heavy)
        )
        truths = torch.nn.functional.one_hot(own, len(sums))
        return {
            "leverage": -leverage,
            "leverage, allowing for how unusual the row is": usual - leverage,
            "error of a fit to the labels": -_log_lengths(features @ weights - truths),
            "likeness to its class's mean": torch.cosine_similarity(features, sums[own]),
        }

    return scores


def _log_lengths(rows: Tensor) -> Tensor:
    return torch.log(rows.norm(dim=1).clamp(min=1e-30))


def _factor(gram: Tensor, penalty: float) -> tuple[Tensor, float]:
    """At the least penalty, from this one upwards, that outweighs rounding and noise."""
    while True:
        shifted = gram.to(torch.float64, copy=True)
        shifted.diagonal().add_(penalty)
        factor, failure = torch.linalg.cholesky_ex(shifted)
        if not failure:
            return factor, penalty
        penalty *= _STEP


def _on_voter(file: StoredFile, device: torch.device) -> Scorer:
    voter = file.details(Voter)
    network = voter.architecture.restore(file.tensors(), NETWORK_PREFIX, device)
    inputs = input_maker(file, [voter.architecture], device)
    outputs = torch.tensor(voter.class_outputs, device=device)

    def scores(rows: Tensor, places: Tensor) -> dict[str, Tensor]:
        turns = hidden_by_turn([network], inputs(rows), turning=voter.rotation_kept)[0]
        logits, own = network.head(turns[0]).double(), outputs[places, None]
        rest = logits.scatter(1, own, -1e4).logsumexp(1)
        found = {"confidence in its label": logits.gather(1, own)[:, 0] - rest}
        if voter.rotation_kept:
            seen = Activations(network, turns, voter.recipe.has_unknown, voter.activation_clip)
            found["rotation loss"] = -seen.rotation_loss.clamp(min=1e-300).log()
        return found

    return scores


def _on_teachers(file: StoredFile, device: torch.device) -> Scorer:
    built, tensors = file.details(Teachers).architecture, file.tensors()
    inputs, places = input_maker(file, [built], device), range(len(file.card.classes))
    stack = NetworkStack(
        [built.restore(tensors, teacher_prefix(place), device) for place in places]
    )

    def scores(rows: Tensor, classes: Tensor) -> dict[str, Tensor]:
        margins = margins_of(stack(inputs(rows)))
        found = {"its own teacher's margin": margins.gather(1, classes[:, None])[:, 0]}
        if len(places) > 1:
            others = margins.scatter(1, classes[:, None], -1e4)
            found["rejection by the other teachers"] = -others.amax(1)
        return found

    return scores
