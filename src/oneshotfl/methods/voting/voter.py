"""A site's voter: its network, and how its own rows score."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from oneshotfl.common.errors import Advice, warn
from oneshotfl.common.names import positions
from oneshotfl.common.validation import Record
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.task import Task
from oneshotfl.methods.inputs import destroyer, input_width, private_sgd, stored_inputs
from oneshotfl.methods.interface import Payload, SiteOptions, stated_rows
from oneshotfl.methods.score_table import (
    ANY_SIZE,
    MOST_SCORED_ROWS,
    ScoreTable,
    held_out_rows,
    held_out_share,
    release_scores,
    scored_rows,
    tables_of,
)
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import HOOKS, Recipe, ThresholdRows, recipe_for
from oneshotfl.methods.voting.scores import (
    SCORES,
    WEIGHTED,
    Activations,
    available_scores,
    hidden_by_turn,
    parse_rule,
)
from oneshotfl.networks import Architecture, Network
from oneshotfl.networks.training.destruction import destroy_as_authors
from oneshotfl.networks.training.loop import Examples, fit_network
from oneshotfl.privacy.accountant import Accountant, Released

NETWORK_PREFIX = "network."
_REACT_PERCENTILE = 90
_ROTATION_KEPT, _ACTIVATIONS = "rotation_kept", "activations"


class Voter(Record):
    recipe: Recipe
    architecture: Architecture
    class_outputs: tuple[Annotated[int, Field(strict=True, ge=0)], ...]
    """The network's output for each of the site's classes."""
    rotation_kept: bool
    activation_clip: float
    bar_rows: ThresholdRows
    bar: float | None
    """The threshold under the recipe's own score and rule."""
    only_tables: tuple[str, ...] | None = None
    """Under DP-SGD each table costs budget, so a site sends only those that its recipe reads."""

    @model_validator(mode="after")
    def _fits_its_network(self) -> Self:
        outputs = range(self.architecture.outputs - self.recipe.has_unknown)
        distinct = len(set(self.class_outputs)) == len(self.class_outputs)
        if not distinct or not all(output in outputs for output in self.class_outputs):
            raise ValueError("its classes do not fit its network's outputs")
        if self.rotation_kept and not self.architecture.rotation_head:
            raise ValueError("it keeps rotation without a rotation head")
        return self

    def scores(self) -> list[str]:
        return available_scores(self.recipe.has_unknown, self.rotation_kept, self.recipe.score)

    def tables(self) -> list[str]:
        """The scores whose tables the site's file holds."""
        return list(self.only_tables or dict.fromkeys([*self.scores(), *self.own_tables()]))

    def own_tables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.tables_read(self.recipe.score, self.recipe.rule)))

    def tables_read(self, score: str, rule: str) -> tuple[str, str]:
        """For the gate, and for the expected familiarity."""
        gate = self.gating_score(score) or "msp"
        if rule == WEIGHTED and self.rotation_kept:
            return gate, WEIGHTED
        if rule not in ("confidence", WEIGHTED):
            return gate, gate
        return gate, "known" if self.recipe.has_unknown else "msp"

    def gating_score(self, score: str) -> str | None:
        """The score that gates this site when the receiver asks for `score`."""
        return score if score in self.scores() else SCORES[score].without_rotation


def fit_voter(data: Dataset, task: Task, options: SiteOptions) -> None:
    recipe, labels = recipe_for(task, options.schedule_rows(data, task)), data.labels
    accountant, voter = options.accountant, _untrained(task, recipe, data.labels.classes)
    if recipe.outputs == "task" and not task.classes:
        warn("The task lists no classes, so the output layer covers this site's classes only.")
    if voter.architecture.outputs == 1 and not recipe.rotation_weight:
        warn(f"With one class, {task.method} has nothing to learn. Try ridge or fedadav.")
    if recipe.rotation_weight and not modality_of(task).is_spatial:
        warn(f"Rotation applies only to pictures, so {task.method} trains without it.")

    held_out = held_out_rows(labels, recipe.bar_rows, accountant.released, options.rng)
    images = stored_inputs(data, task, options)
    objective = VotingObjective(
        recipe,
        HOOKS.get(task.method or ""),
        mirror=task.images.mirror,
        several_classes=len(labels.classes) > 1,
        can_turn=voter.rotation_kept,
        destroy=destroy_as_authors if recipe.destruction == "authors" else destroyer(task),
    )
    targets = torch.tensor(voter.class_outputs)[labels.indices]
    network = fit_network(
        lambda: voter.architecture.build(0 if recipe.same_start else None),
        objective,
        Examples(images, targets, np.flatnonzero(~held_out), labels.groups),
        recipe,
        options.rng,
        f"Training {task.method}",
        private_sgd(task, recipe, accountant),
        options.monitor,
    )
    # Whether rotation was dropped shows in the weights too, and under DP-SGD it never is.
    accountant.release_weights(
        network.arrays(NETWORK_PREFIX) | {_ROTATION_KEPT: np.array(objective.rotating)}
    )
    if voter.rotation_kept and not objective.rotating:
        warn(
            f"{data.name}: the network could not tell which way up the pictures are, so the site "
            "dropped rotation and trained on as fedov does. That is right for pictures with no "
            "upright; otherwise, more --epochs may help.",
            Advice,
        )
    voter = voter.model_copy(update={"rotation_kept": objective.rotating})

    own_rows = np.flatnonzero(held_out) if held_out.any() else np.arange(len(data))
    # In a sample of fixed size, one more row would also push another out.
    own_rows = options.rng.permutation(own_rows)[: None if task.epsilon else MOST_SCORED_ROWS]
    sample = images.batches(own_rows)
    if recipe.bar_rows == "augmented":
        sample = (objective.augmented(batch, options.rng) for batch in sample)
    turns = [hidden_by_turn([network], x, turning=objective.rotating)[0] for x in sample]
    _release_scores(voter, network, turns, labels.weights(own_rows), accountant)


def _untrained(task: Task, recipe: Recipe, classes: Sequence[str]) -> Voter:
    assert task.network is not None
    outputs = task.classes if recipe.outputs == "task" and task.classes else classes
    turns = recipe.rotation_weight > 0 and modality_of(task).networks_see_pictures
    voter = Voter(
        recipe=recipe,
        architecture=Architecture.of(
            task.network,
            len(outputs) + recipe.has_unknown,
            turns,
            input_width(task),
            recipe.pixel_scale,
        ),
        class_outputs=tuple(positions(classes, outputs)),
        rotation_kept=turns,
        activation_clip=0,
        bar_rows=recipe.bar_rows,
        bar=None,
    )
    return voter.model_copy(update={"only_tables": voter.own_tables() if task.epsilon else None})


def _release_scores(
    voter: Voter,
    network: Network,
    batches: list[Tensor],
    weights: NDArray[np.float64],
    accountant: Accountant,
) -> None:
    """Most of what is left of the budget goes to the scores that the recipe itself reads."""
    names, own = voter.tables(), voter.own_tables()
    parts = np.array([len(names) if name in own else 1 for name in names])
    shares = accountant.unspent * parts / (parts.sum() + ("react" in names))
    # DP-SGD goes on at a site that turns out to have no rows of its file's classes.
    turns = torch.cat(batches, 1) if batches else None
    if turns is not None and "react" in names:
        hidden = turns[0].cpu().numpy()
        each = np.repeat(weights / hidden.shape[1], hidden.shape[1])
        release_scores(accountant, _ACTIVATIONS, [(hidden.ravel(), each)], ANY_SIZE, shares.min())
    clip = _activation_clip(accountant.released)
    rows = scored_rows(voter.recipe.bar_rows, accountant.released)
    seen = None if turns is None else Activations(network, turns, voter.recipe.has_unknown, clip)
    for name, share in zip(names, shares.tolist(), strict=True):
        scores = np.zeros(0) if seen is None else SCORES[name].of(seen).cpu().numpy()
        sample, edges = [(scores, weights)], SCORES[name].edges
        release_scores(accountant, f"table.{name}", sample, edges, share, rows=rows)


def voter_payload(task: Task, released: Released) -> Payload:
    recipe, tensors = recipe_for(task, stated_rows(task, released)), dict(released.weights)
    falls_back = recipe.bar_rows == "held-out" and not held_out_share(recipe.bar_rows, released)
    measured = {
        "rotation_kept": bool(tensors.pop(_ROTATION_KEPT)),
        "activation_clip": _activation_clip(released),
        "bar_rows": "training" if falls_back else recipe.bar_rows,
    }
    voter = _untrained(task, recipe, released.classes).model_copy(update=measured)
    for name in voter.tables():
        (table,) = tables_of(released, f"table.{name}", SCORES[name].edges)
        tensors[f"table.{name}"] = table.packed()
    if (gate := voter.gating_score(recipe.score)) is not None:
        table = ScoreTable.unpacked(tensors[f"table.{gate}"])
        voter = voter.model_copy(update={"bar": threshold_of(gate, recipe.rule, table)})
    return Payload(voter, tensors)


def threshold_of(score: str, rule: str, table: ScoreTable) -> float | None:
    threshold = parse_rule(rule).threshold(table)
    return None if threshold is None or threshold < SCORES[score].least_threshold else threshold


def _activation_clip(released: Released) -> float:
    if _ACTIVATIONS not in released.values:
        return 0
    (table,) = tables_of(released, _ACTIVATIONS, ANY_SIZE)
    # NaN from a diverged run is reported when the weights are written.
    return float(np.nan_to_num(table.quantiles[_REACT_PERCENTILE]))
