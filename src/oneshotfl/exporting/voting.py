"""The vote as a graph: the twin of `methods/voting/ensemble.py` and `scores.py`."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch

from oneshotfl.exporting.encoders import encoded, turned
from oneshotfl.exporting.graph import Value, joined
from oneshotfl.exporting.networks import hidden, through
from oneshotfl.exporting.scoring import Answers
from oneshotfl.files.container import StoredFile
from oneshotfl.methods.voting.ensemble import (
    SURE,
    TIE_BREAK,
    TINY,
    UNREQUESTED,
    Ensemble,
    Member,
    member_prefix,
)
from oneshotfl.methods.voting.scores import GEN_POWER, GEN_TOP, SCORES
from oneshotfl.names import positions
from oneshotfl.networks import TURNS, Network


class _Opinion(NamedTuple):
    vote: Value
    score: Value
    passes: Value


def of_voting(rows: Value, file: StoredFile) -> Answers:
    ensemble, tensors, classes = file.details(Ensemble), file.tensors(), file.card.classes
    inputs, opinions = encoded(rows, file.card.task), []
    for index, member in enumerate(ensemble.members):
        network = member.voter.architecture.restore(
            tensors, member_prefix(index), torch.device("cpu")
        )
        opinions.append(_opinion(inputs, member, network))
    all_abstain = _any([opinion.passes for opinion in opinions]).op("Not")
    votes, ties, claims, familiarities, holders = [], [], [], [], np.zeros(len(classes))
    for member, source, (vote, score, passes) in zip(
        ensemble.members, file.card.sources, opinions, strict=True
    ):
        placing = np.equal.outer(positions(source.classes, classes), range(len(classes)))
        placed, whole = vote @ placing, vote.reduce("Sum", 1)
        requested, holders = placed.reduce("Sum", 1), holders + placing.any(0)
        votes.append(passes.op("Or", all_abstain).where(placed, 0))
        ties.append((score / (score.op("Abs") + 1) + 1) / 2 * placing.any(0))
        is_gate_alone = member.bar is not None and not member.voter.recipe.has_unknown
        claims.append(passes.op("And", requested >= (whole * SURE if is_gate_alone else SURE)))
        share = ((requested + TINY) / (whole + TINY)).op("Log") * UNREQUESTED
        standardised = (score - member.mean) / max(member.deviation, 1e-6) + share
        familiarities.append(requested if ensemble.rule == "confidence" else standardised)
    shares = reduce(Value.__add__, votes) / (holders if ensemble.normalise else 1)
    shares = shares * (ties[0].op("Max", *ties[1:]) * TIE_BREAK + 1) + TINY
    familiarity = familiarities[0].op("Max", *familiarities[1:])
    return Answers(shares / shares.reduce("Sum", 1), familiarity, _any(claims).op("Not"))


def _any(flags: list[Value]) -> Value:
    return reduce(lambda one, other: one.op("Or", other), flags)


def _opinion(inputs: Value, member: Member, network: Network) -> _Opinion:
    voter, kind, built = member.voter, SCORES[member.score], member.voter.architecture
    features, known = hidden(inputs, network, built), built.outputs - voter.recipe.has_unknown
    every = through(features, network.head).to(np.float64)
    logits, probabilities = every.part(0, known, 1), every.op("Softmax").part(0, known, 1)
    top, vote = probabilities.reduce("Max", 1), probabilities.take(voter.class_outputs, 1)
    if not voter.recipe.has_unknown:
        vote = vote / vote.reduce("Sum", 1).op("Max", TINY) * vote.reduce("Max", 1)

    def rotation_loss() -> Value:
        turns = [features, *(hidden(turned(inputs, n), network, built) for n in range(1, TURNS))]
        logs = [through(x, network.rotation_head).to(np.float64).op("LogSoftmax") for x in turns]
        return -joined([x.take([n], 1) for n, x in enumerate(logs)], 1).reduce("Mean", 1)

    def generalised_entropy() -> Value:
        likeliest = probabilities if known <= GEN_TOP else probabilities.largest(GEN_TOP)
        return -(likeliest * (-likeliest + 1)).op("Pow", GEN_POWER).reduce("Sum", 1)

    def clipped_energy() -> Value:
        clipped = through(features.op("Min", voter.activation_clip), network.head)
        return clipped.to(np.float64).part(0, known, 1).reduce("LogSumExp", 1)

    loss = rotation_loss() if kind.needs_rotation else top
    formulas: dict[str, Callable[[], Value]] = {
        "msp": lambda: top,
        "mls": lambda: logits.reduce("Max", 1),
        "gen": generalised_entropy,
        "react": clipped_energy,
        "known": lambda: probabilities.reduce("Sum", 1),
        "rotpred": lambda: -logits.op("LogSoftmax").reduce("Mean", 1) - math.log(known) - loss,
        "rotation": lambda: -loss,
        "msp-rotation": lambda: top - loss,
    }
    score = formulas[member.score]()
    passes = score.to(np.float32) >= (-math.inf if member.bar is None else member.bar)
    if member.bar is not None and kind.most_rotation_loss is not None:
        passes = passes.op("And", -loss >= -kind.most_rotation_loss)
    return _Opinion(vote, score, passes)
