"""A site's teachers: one for each of its classes and each of their groups, and how they fare."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import Record, Share
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.task import Task
from oneshotfl.methods.inputs import destroyer, input_width, private_sgd, stored_inputs
from oneshotfl.methods.interface import Payload, SiteOptions, stated_rows
from oneshotfl.methods.monoclass.objective import MAIN, OTHER, TeacherObjective, encoded_views
from oneshotfl.methods.monoclass.recipes import TeacherRecipe, teacher_recipe
from oneshotfl.methods.score_table import (
    ANY_SIZE,
    MOST_SCORED_ROWS,
    held_out_rows,
    release_scores,
    scored_rows,
    tables_of,
)
from oneshotfl.networks import Architecture, Network, NetworkStack
from oneshotfl.networks.training.destruction import Operation
from oneshotfl.networks.training.loop import DeviceRows, Examples, fit_network
from oneshotfl.privacy.accountant import Accountant, Released

_LARGEST_STACK = 5  # more teachers at once fall out of the cache, and are no faster
_MOST_PASSES_A_STEP = 2048


class Quality(Record):
    """How often a teacher is right on its site's rows of "main", and on the site's other rows."""

    main: Share
    other: Share | None


class Teachers(Record):
    """One for each class of the site's card, then one for each group that `own_groups` gives."""

    recipe: TeacherRecipe
    architecture: Architecture
    other_is_destroyed: bool
    qualities: tuple[Quality, ...] | None = None
    """With these, the file also holds a table of each teacher's margins on "main"."""


def teacher_prefix(index: int) -> str:
    return f"teacher{index}."


def table_name(index: int) -> str:
    return f"table.{index}"


def own_groups(task: Task, classes: Sequence[str]) -> dict[str, list[int]]:
    """The task's groups of which a site holds several classes, with those classes' places."""
    members: dict[str, list[int]] = {}
    for place, group in enumerate(task.groups_of(classes)):
        if group is not None:
            members.setdefault(group, []).append(place)
    return {group: places for group, places in members.items() if len(places) > 1}


def margins_of(logits: Tensor) -> Tensor:
    return logits[..., MAIN] - logits[..., OTHER]


def fit_teachers(data: Dataset, task: Task, options: SiteOptions) -> None:
    assert task.network is not None
    labels, rng, accountant = data.labels.indices, options.rng, options.accountant
    is_main = _is_main(task, data.labels.classes)
    recipe, _ = _recipe(
        task, options.schedule_rows(data, task), is_main, options.outside is not None
    )

    views = [partial(_viewed, make, rng) for make in encoded_views(recipe).values()]
    inputs = stored_inputs(data, task, options, views)
    outside = stored_inputs(options.outside, task, options) if options.outside else None
    architecture = Architecture.of(task.network, outputs=2, inputs=input_width(task))
    held_out = held_out_rows(data.labels, recipe.bar_rows, accountant.released, rng)
    learned = np.flatnonzero(~held_out)
    examples = Examples(inputs, torch.from_numpy(labels), learned, data.labels.groups)
    # In a sample of fixed size, one more row would also push another out.
    measured = learned if task.epsilon else _rows_to_measure(labels, held_out)

    largest = min(_LARGEST_STACK, max(1, _MOST_PASSES_A_STEP // recipe.batch_size))
    teachers = is_main.shape[1]
    margins = np.zeros((len(measured), teachers), np.float32)
    stacks = np.array_split(range(teachers), math.ceil(teachers / largest))
    sgd = private_sgd(task, recipe, accountant, len(stacks))
    for places in stacks:
        stack = fit_network(
            partial(_new_stack, architecture, len(places)),
            TeacherObjective(
                recipe,
                is_main[:, places],
                outside,
                mirror=task.images.mirror,
                destroy=destroyer(task),
            ),
            examples,
            recipe,
            rng,
            f"Training teachers {places[0] + 1} to {places[-1] + 1} of {teachers}",
            sgd,
            options.monitor,
        )
        for place, teacher in zip(places, stack.members, strict=True):
            accountant.release_weights(teacher.arrays(teacher_prefix(place)))
        if len(measured):
            margins[:, places] = _margins(stack, inputs, measured)
    weights, rows = data.labels.weights(measured), scored_rows(recipe.bar_rows, accountant.released)
    _release_margins(margins, is_main, labels[measured], weights, rows, accountant)


def _release_margins(
    margins: NDArray[Any],
    is_main: Tensor,
    labels: Indices,
    weights: NDArray[np.float64],
    expected_rows: float,
    accountant: Accountant,
) -> None:
    """A table of each teacher's margins on "main", and how often it errs on each side."""
    is_own, share = is_main.numpy()[labels], accountant.unspent
    # A row is "main" for its class's teacher, and perhaps for its group's.
    sensitivity = math.sqrt(is_main.sum(1).max())
    samples = [(margins[own, place], weights[own]) for place, own in enumerate(is_own.T)]
    each = expected_rows / len(is_main)
    release_scores(accountant, "margins", samples, ANY_SIZE, 0.6 * share, sensitivity, each)
    rows = np.bincount(labels, weights, len(is_main))
    accountant.release("measured", rows, 0.1 * share)
    is_wrong = (margins >= 0) != is_own
    errors = np.stack([is_wrong & is_own, is_wrong & ~is_own]).astype(float)
    if accountant.level is not None:
        errors /= np.sqrt(is_wrong.sum(1, keepdims=True).clip(min=1))
    accountant.release("errors", weights @ errors, 0.3 * share)


def teachers_payload(task: Task, released: Released, has_outside: bool) -> Payload:
    assert task.network is not None
    is_main = _is_main(task, released.classes)
    recipe, lacks_others = _recipe(task, stated_rows(task, released), is_main, has_outside)
    sides = np.stack([is_main.numpy(), ~is_main.numpy()])
    rows = (released.values["measured"] @ sides).clip(min=1e-9)
    main, other = (1 - released.values["errors"] / rows).clip(0, 1).tolist()
    details = Teachers(
        recipe=recipe,
        architecture=Architecture.of(task.network, outputs=2, inputs=input_width(task)),
        other_is_destroyed=lacks_others,
        qualities=tuple(
            Quality(main=main[place], other=other[place] if has_others else None)
            for place, has_others in enumerate(sides[1].any(0))
        ),
    )
    tables = enumerate(tables_of(released, "margins", ANY_SIZE))
    return Payload(details, {**released.weights, **{table_name(n): t.packed() for n, t in tables}})


def _is_main(task: Task, classes: Sequence[str]) -> Tensor:
    """Classes × teachers."""
    mains = [[place] for place in range(len(classes))] + list(own_groups(task, classes).values())
    return torch.tensor([[place in main for main in mains] for place in range(len(classes))])


def _recipe(
    task: Task, rows: int, is_main: Tensor, has_outside: bool
) -> tuple[TeacherRecipe, bool]:
    """And whether a teacher has no "other" rows, and so gets destroyed copies."""
    recipe = _with_outside(teacher_recipe(task, rows), task, has_outside)
    lacks_others = bool(is_main.all(0).any()) and not recipe.has_made_up_others
    return recipe.model_copy(update={"destroyed_weight": 1.0} if lacks_others else {}), lacks_others


def _with_outside(recipe: TeacherRecipe, task: Task, is_given: bool) -> TeacherRecipe:
    if is_given and "outside_weight" not in task.recipe:
        return recipe.model_copy(update={"outside_weight": 1.0})
    if is_given != bool(recipe.outside_weight):
        raise OneShotError(
            "--outside",
            f"is {'given' if is_given else 'missing'}, but the task's outside_weight is "
            f"{recipe.outside_weight:g}",
            "Leave it out" if is_given else "Give data of none of the classes",
        )
    return recipe


def _rows_to_measure(labels: Indices, held_out: NDArray[np.bool_]) -> Indices:
    """Each class's held-out rows or, where it has none, its training rows."""
    classes, rows = np.unique(labels), [np.zeros(0, np.int64)]
    for label in classes:
        own = labels == label
        chosen = np.flatnonzero(own & held_out if held_out[own].any() else own)
        rows.append(chosen[:: math.ceil(len(chosen) * len(classes) / MOST_SCORED_ROWS)])
    return np.concatenate(rows)


def _margins(stack: NetworkStack, inputs: DeviceRows, rows: Indices) -> NDArray[np.float32]:
    clean = (batch[:, 0] if batch.dim() == 3 else batch for batch in inputs.batches(rows))
    return torch.cat([margins_of(stack(batch)).cpu() for batch in clean]).numpy()


def _viewed(make: Operation, rng: Generator, images: Tensor) -> Tensor:
    return make(images, rng)


def _new_stack(architecture: Architecture, size: int) -> NetworkStack:
    return NetworkStack([Network(architecture) for _ in range(size)])
