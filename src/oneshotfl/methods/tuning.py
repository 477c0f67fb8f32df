"""What a task changes in a network method's recipe."""

from typing import TypeVar

from oneshotfl.networks import body_of
from oneshotfl.task import Task
from oneshotfl.training.loop import Schedule
from oneshotfl.validation import one_of

AnyRecipe = TypeVar("AnyRecipe", bound=Schedule)


def with_network(task: Task, default: str) -> Task:
    body_of(task.network or default)
    return task.model_copy(
        update={"network": task.network or default, "preset": task.preset or "default"}
    )


def tuned(recipe: AnyRecipe, task: Task, rows: int) -> AnyRecipe:
    """The recipe for a site of this size, with the task's own settings having the last word."""
    changes = dict(task.recipe) | ({"epochs": task.epochs} if task.epochs else {})
    for name in changes:
        one_of(name, type(recipe).model_fields, "recipe field", "[recipe]")
    recipe = recipe.checked(recipe.plain() | changes, "[recipe]", "Correct the task file")
    return recipe if task.preset == "paper" else recipe.for_small_sites(rows, fixed=changes)
