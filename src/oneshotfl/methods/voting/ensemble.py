"""The vote: F(x) = Σ uᵢ(x) fᵢ(x) / Σ uᵢ(x), over the sites that pass their thresholds."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from oneshotfl.common.names import positions
from oneshotfl.common.validation import Record, Share
from oneshotfl.encoders import Encode, Running
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.inputs import input_maker
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.stored_networks import NetworkScorer, StoredNetworks
from oneshotfl.methods.voting.scores import SCORES, WEIGHTED, Activations, hidden_by_turn
from oneshotfl.methods.voting.voter import Voter
from oneshotfl.networks import Network

_TIE_BREAK = 1e-9
_TINY = 1e-300
_LEAST_CLAIM = 0.5
_UNREQUESTED = 5.0
"""Deviations of familiarity lost each time that the requested classes' share falls by e."""

Values = TypeVar("Values", Tensor, NDArray[np.float64])


class Member(Record):
    """A voter with the receiver's choice of gate."""

    voter: Voter
    score: str
    bar: float | None
    mean: float
    deviation: float
    shares: tuple[Share, ...] | None = None
    """Under the weighted rule: the site's share of the vote for each of its classes."""

    def standardised(self, score: Values) -> Values:
        return (score - self.mean) / max(self.deviation, 1e-6)


class Ensemble(Record):
    """`members` follows the order of the card's `sources`."""

    score: str
    rule: str
    normalise: bool
    members: Annotated[tuple[Member, ...], Field(min_length=1)]


def member_prefix(index: int) -> str:
    return f"member{index}."


def site_vote(class_probabilities: Tensor, has_unknown: bool) -> Tensor:
    """u f from the softmax entries of a site's own classes. A row sums to the familiarity u.

    With an "unknown" output, that is the entries themselves. Without, u is the top entry.
    """
    if has_unknown:
        return class_probabilities
    total = class_probabilities.sum(1, keepdim=True).clamp(min=_TINY)
    return class_probabilities / total * class_probabilities.amax(1, keepdim=True)


class SiteVote(NamedTuple):
    vote: Tensor
    """N × the site's classes: u f, before the gate."""
    score: Tensor
    passes: Tensor
    weights: Tensor | float = 1
    """On `vote`, under the weighted rule."""


def tally(
    sites: Sequence[SiteVote], columns: Sequence[Tensor], classes: int
) -> tuple[Tensor, Tensor]:
    """Σ uᵢ fᵢ as N × K, and each uᵢ as N × sites. Where every site abstains, all count.

    `columns` places each site's classes; the value `classes` marks one that was not requested.
    """
    passes = torch.stack([site.passes for site in sites], 1)
    counts = passes | ~passes.any(1, keepdim=True)
    owners, places = _owners(columns), torch.cat(list(columns))
    gated = torch.cat([site.vote * site.weights for site in sites], 1)
    gated = gated * counts.index_select(1, owners)
    votes = _grouped(gated, places, classes + 1)[:, :-1]
    return votes, _grouped(gated * (places < classes), owners, len(sites))


def _owners(columns: Sequence[Tensor]) -> Tensor:
    """With all sites' classes side by side, the site that each belongs to."""
    owners = [site for site, places in enumerate(columns) for _ in range(len(places))]
    return torch.tensor(owners, device=columns[0].device)


def _grouped(values: Tensor, groups: Tensor, count: int, reduce: str = "sum") -> Tensor:
    """N × `count`: the sum, or the `amax`, of each group of columns. No value is negative."""
    totals = values.new_zeros(values.shape[0], count)
    return totals.scatter_reduce(1, groups.expand_as(values), values, reduce)


class VotingScorer(NetworkScorer):
    encode: Encode

    def __init__(self, model: StoredFile, device_name: str, running: Running) -> None:
        super().__init__(device_name)
        device = self.device
        self.ensemble = model.details(Ensemble)
        members = self.ensemble.members
        self.encode = input_maker(model, [m.voter.architecture for m in members], device, running)
        self.networks = StoredNetworks(
            model,
            {member_prefix(index): m.voter.architecture for index, m in enumerate(members)},
            device,
            kinds=[SCORES[member.score].needs_rotation for member in members],
        )
        # Classes that were not requested land in a spare last column.
        self.classes = len(model.card.classes)
        self.columns = [
            torch.tensor(positions(source.classes, model.card.classes), device=device)
            % (self.classes + 1)
            for source in model.card.sources
        ]
        self.owners, self.places = _owners(self.columns), torch.cat(self.columns)
        self.holders = torch.cat([own.unique() for own in self.columns]).bincount(
            minlength=self.classes
        )[: self.classes]
        # A threshold alone decides for a closed-set site; others must also be more sure than not.
        self.is_gate_alone = torch.tensor(
            [m.bar is not None and not m.voter.recipe.has_unknown for m in members], device=device
        )

    def forward(self, rows: Tensor) -> Scores:
        members, sites = self.ensemble.members, self._site_votes(self.encode(rows))
        votes, weights = tally(sites, self.columns, self.classes)
        scores = torch.stack([site.score for site in sites], 1)
        squashed = _squashed(scores).index_select(1, self.owners)
        tie_break = _grouped(squashed, self.places, self.classes + 1, "amax")[:, :-1]
        shares = votes / self.holders if self.ensemble.normalise else votes
        shares = shares * (1 + _TIE_BREAK * tie_break) + _TINY

        ungated = torch.cat([site.vote for site in sites], 1)
        whole = _grouped(ungated, self.owners, len(sites))
        requested = _grouped(ungated * (self.places < self.classes), self.owners, len(sites))
        is_sure = requested >= _LEAST_CLAIM * whole.where(self.is_gate_alone, 1)
        claims = torch.stack([site.passes for site in sites], 1) & is_sure
        familiarities, share = requested, (requested + _TINY) / (whole + _TINY)
        if self.ensemble.rule == WEIGHTED:
            familiarities = scores * share
        elif self.ensemble.rule != "confidence":
            standardised = [m.standardised(s.score) for m, s in zip(members, sites, strict=True)]
            familiarities = torch.stack(standardised, 1) + _UNREQUESTED * share.log()
        return Scores(
            probabilities=shares / shares.sum(1, keepdim=True),
            familiarity=familiarities.amax(1),
            unknown=~claims.any(1),
            claims=claims,
            votes=votes,
            weights=weights,
        )

    def _site_votes(self, images: Tensor) -> list[SiteVote]:
        members, sites = self.ensemble.members, {}
        for places, networks in self.networks.stacks():
            turning = SCORES[members[places[0]].score].needs_rotation
            seen = hidden_by_turn(networks, images, turning=turning)
            for place, network, turns in zip(places, networks, seen, strict=True):
                sites[place] = _vote_of(members[place], network, turns)
        return [sites[place] for place in range(len(members))]


def _vote_of(member: Member, network: Network, turns: Tensor) -> SiteVote:
    voter, kind = member.voter, SCORES[member.score]
    seen = Activations(network, turns, voter.recipe.has_unknown, voter.activation_clip)
    own = seen.class_probabilities[:, voter.class_outputs]
    if voter.recipe.vote == "top":
        own = torch.zeros_like(own).scatter(1, own.argmax(1, keepdim=True), own.amax(1, True))
    vote = site_vote(own, voter.recipe.has_unknown)
    score = kind.of(seen)
    passes = torch.ones_like(score, dtype=torch.bool)
    if member.shares is not None:
        weights = torch.tensor(member.shares, dtype=vote.dtype, device=vote.device)
        if voter.rotation_kept:  # the geometric mean of the probabilities of the four true turns
            weights = weights * (-seen.rotation_loss).exp()[:, None]
        return SiteVote(vote, score, passes, weights)
    if member.bar is None:
        return SiteVote(vote, score, passes)
    passes = score.float() >= member.bar  # in the table's precision, so a saturated score passes
    if kind.most_rotation_loss is not None:
        passes &= seen.rotation_loss <= kind.most_rotation_loss
    return SiteVote(vote, score, passes)


def _squashed(score: Tensor) -> Tensor:
    """Into (0, 1), keeping the order. Unlike a sigmoid, it does not saturate."""
    return (1 + score / (1 + score.abs())) / 2
