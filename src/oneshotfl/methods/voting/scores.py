"""Familiarity scores. Higher always means more like the site's own rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.errors import OneShotError
from oneshotfl.methods.score_table import ANY_SIZE, LEVELS, ScoreTable
from oneshotfl.networks import Network, hidden_together
from oneshotfl.networks.training.augmentation import other_turns
from oneshotfl.networks.training.losses import rotation_loss

WEIGHTED = "weighted"
"""The rule by which every site votes, in proportion to how well it tells the picture's rotation."""
_GEN_POWER, _GEN_TOP = 0.1, 100
_MOST_BITS, _REJECTED_BITS = 0.7, 10


def hidden_by_turn(networks: Sequence[Network], images: Tensor, *, turning: bool) -> Tensor:
    """Networks × turns × pictures × hidden features. Without `turning`, the one turn is upright."""
    turns = [images, *other_turns(images)] if turning else [images]
    if torch.compiler.is_exporting():  # one longer batch makes a graph a quarter of the size
        hidden = hidden_together(networks, torch.cat(turns))
        return torch.unflatten(hidden, 1, (len(turns), -1))
    return torch.stack([hidden_together(networks, turn) for turn in turns], 1)


class Activations:
    """What one network makes of a batch, from its part of `hidden_by_turn`."""

    def __init__(
        self, network: Network, turns: Tensor, has_unknown: bool, activation_clip: float
    ) -> None:
        self.network = network
        self.turns = turns
        self.classes = slice(None, -1 if has_unknown else None)
        self.activation_clip = activation_clip
        self.hidden = turns[0]
        logits: Tensor = network.head(self.hidden).double()
        self.class_logits = logits[:, self.classes]
        self.class_probabilities = logits.softmax(1)[:, self.classes]
        """Entries of the softmax over all outputs, "unknown" included, not renormalised."""

    @cached_property
    def rotation_loss(self) -> Tensor:
        return rotation_loss(self.network.rotation_head(self.turns).flatten(0, 1).double())

    @cached_property
    def clipped_logits(self) -> Tensor:
        logits: Tensor = self.network.head(self.hidden.clamp(max=self.activation_clip))
        return logits.double()[:, self.classes]


def divergence_from_uniform(logits: Tensor) -> Tensor:
    """KL(uniform ‖ softmax), RotPred's class term (Hendrycks et al., 2019)."""
    return -logits.log_softmax(1).mean(1) - math.log(logits.shape[1])


def generalised_entropy_score(
    probabilities: Tensor, gamma: float = _GEN_POWER, top: int = _GEN_TOP
) -> Tensor:
    """GEN (Liu et al., 2023): −Σ p^γ (1 − p)^γ over the most likely classes."""
    likeliest = probabilities.topk(min(top, probabilities.shape[1]), dim=1).values
    return -((likeliest * (1 - likeliest)) ** gamma).sum(1)


# Edges of bins for a noisy table, finest where a score saturates.
_PROBABILITIES = (0, *(1 / (1 + np.exp(-np.linspace(-6, 12, 49)))))
# A site's losses span many powers of ten, and narrower bins would each sink into the noise.
_LOSSES = (-1000, *-np.exp(np.linspace(2, -16, 25)))
_BELOW_ONE = tuple(1 + edge for edge in _LOSSES)


@dataclass(frozen=True)
class Score:
    of: Callable[[Activations], Tensor]
    needs_unknown: bool = False
    needs_rotation: bool = False
    on_request: bool = False
    """Only a recipe that names it gives it, since earlier releases' files have no table of it."""
    without_rotation: str | None = None
    """What gates a site that dropped rotation. None lets it always vote."""
    most_rotation_loss: float | None = None
    least_threshold: float = -math.inf
    """A site whose threshold is below this cannot use the score, and always votes."""
    edges: tuple[float, ...] = ANY_SIZE


def _top_probability(seen: Activations) -> Tensor:
    return seen.class_probabilities.amax(1)


def _authors_gate(seen: Activations) -> Tensor:
    bits = seen.rotation_loss / math.log(2)
    return _top_probability(seen) - bits.masked_fill(bits > _MOST_BITS, _REJECTED_BITS)


SCORES = {
    "msp": Score(_top_probability, edges=_PROBABILITIES),
    "mls": Score(lambda seen: seen.class_logits.amax(1)),
    "gen": Score(lambda seen: generalised_entropy_score(seen.class_probabilities)),
    "react": Score(lambda seen: seen.clipped_logits.logsumexp(1)),
    "known": Score(
        lambda seen: seen.class_probabilities.sum(1), needs_unknown=True, edges=_PROBABILITIES
    ),
    "rotpred": Score(
        lambda seen: divergence_from_uniform(seen.class_logits) - seen.rotation_loss,
        needs_rotation=True,
        without_rotation="msp",
    ),
    # FedAdav's gate as its paper words it; as its authors' code has it, in nats; and in their bits.
    "rotation": Score(lambda seen: -seen.rotation_loss, needs_rotation=True, edges=_LOSSES),
    "msp-rotation": Score(
        lambda seen: _top_probability(seen) - seen.rotation_loss,
        needs_rotation=True,
        most_rotation_loss=_MOST_BITS * math.log(2),
        edges=_BELOW_ONE,
    ),
    # The site's weight under that rule. A difference, as above, would let a known picture whose
    # rotation is unclear fall far below one that the network calls unknown.
    WEIGHTED: Score(
        lambda seen: seen.class_probabilities.sum(1) * (-seen.rotation_loss).exp(),
        needs_rotation=True,
        on_request=True,
        edges=_PROBABILITIES,
    ),
    "authors": Score(
        _authors_gate, needs_rotation=True, on_request=True, least_threshold=-2, edges=_BELOW_ONE
    ),
}


def available_scores(has_unknown: bool, has_rotation: bool, requested: str) -> list[str]:
    return [
        name
        for name, score in SCORES.items()
        if (has_unknown or not score.needs_unknown)
        and (has_rotation or not score.needs_rotation)
        and (name == requested or not score.on_request)
    ]


@dataclass(frozen=True)
class Rule:
    kind: str
    value: float = 0

    def threshold(self, table: ScoreTable) -> float | None:
        """The least score at which the site votes, or None if it always does."""
        if self.kind == "tpr":
            return float(np.interp(1 - self.value, LEVELS, table.quantiles))
        if self.kind == "sigma":
            return table.mean - self.value * table.deviation
        return None


def parse_rule(text: str) -> Rule:
    kind, _, number = text.partition(":")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if text in ("confidence", WEIGHTED):
        return Rule(text)
    if (kind == "tpr" and 0 < value <= 1) or (kind == "sigma" and 0 <= value <= 100):
        return Rule(kind, value)
    raise OneShotError(
        "--rule",
        f"there is no rule '{text}'",
        "Use weighted, confidence, tpr:T with T above 0 and at most 1, or sigma:K with K up to 100",
    )
