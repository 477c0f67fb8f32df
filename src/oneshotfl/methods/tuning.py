"""What a task changes in a network method's recipe."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from oneshotfl.errors import OneShotError
from oneshotfl.networks import HEAD, body_of
from oneshotfl.task import Task
from oneshotfl.training.loop import Schedule
from oneshotfl.validation import one_of

AnyRecipe = TypeVar("AnyRecipe", bound=Schedule)


def with_network(task: Task, default: str, presets: Collection[str]) -> Task:
    """With an encoder, the network is a head on its features."""
    network = task.network or (HEAD if task.encoder else default)
    if network != HEAD:
        body_of(network)
    if (network == HEAD) != (task.encoder is not None):
        raise OneShotError(
            "--network",
            f"{network} takes {'pictures, not ' if task.encoder else ''}an encoder's features",
            "Leave out the network or the encoder" if task.encoder else "Give --encoder too",
        )
    preset = one_of(task.preset or "default", presets, f"{task.method} preset", "--preset")
    return task.model_copy(update={"network": network, "preset": preset})


def changed(recipe: AnyRecipe, changes: Mapping[str, object], subject: str) -> AnyRecipe:
    for name in changes:
        one_of(name, type(recipe).model_fields, "recipe field", subject)
    remedy = "Correct the task file" if subject == "[recipe]" else "Give another value"
    return recipe.checked(recipe.plain() | dict(changes), subject, remedy)


def tuned(
    recipe: AnyRecipe, task: Task, rows: int, need_pictures: Collection[str] = ()
) -> AnyRecipe:
    """The recipe for a site of this size, with the task's own settings having the last word.

    A head on an encoder never sees pictures, so the fields that need them are turned off.
    """
    changes = dict(task.recipe) | ({"epochs": task.epochs} if task.epochs else {})
    for name in need_pictures if task.encoder else ():
        if changes.get(name):
            raise OneShotError(
                "[recipe]",
                f"{name} changes pictures, and a head on an encoder sees only features",
                "Leave it out, or leave out the encoder",
            )
        changes[name] = type(recipe).model_fields[name].default
    recipe = changed(recipe, changes, "[recipe]")
    return recipe if task.preset == "paper" else recipe.for_small_sites(rows, fixed=changes)
