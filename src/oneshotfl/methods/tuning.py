"""What a task changes in a network method's recipe."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import one_of
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.networks import HEAD, MLP, body_of

AnyRecipe = TypeVar("AnyRecipe", bound=Schedule)

_PRIVATE_NETWORKS = ("lenet", HEAD, MLP)
_PRIVATE_BATCH, _LEAST_PRIVATE_BATCHES = 256, 8


def with_network(task: Task, default: str, presets: Collection[str]) -> Task:
    """With an encoder, the network is a head on its features."""
    default = _PRIVATE_NETWORKS[0] if task.epsilon else default
    network = task.network or (HEAD if task.encoder else default_network(task, default))
    if (network == HEAD) != (task.encoder is not None):
        if network not in (HEAD, MLP):
            body_of(network)
        own = "rows, not " if network == MLP else "pictures, not "
        raise OneShotError(
            "--network",
            f"{network} takes {own if task.encoder else ''}an encoder's features",
            "Leave out the network or the encoder" if task.encoder else "Give --encoder too",
        )
    if network != HEAD:
        check_network(task, network)
    if task.epsilon and network not in _PRIVATE_NETWORKS:
        is_normed = body_of(network).normalisation == "batch"
        fault = (
            "has batch norm, which mixes rows" if is_normed else "is not known to keep rows apart"
        )
        raise not_private("--network", f"{network} {fault}", "Use lenet, or an encoder")
    preset = one_of(task.preset or "default", presets, f"{task.method} preset", "--preset")
    return task.model_copy(update={"network": network, "preset": preset})


def not_private(subject: str, fault: str, remedy: str) -> OneShotError:
    remedy += ", or give up the guarantee with --exact"
    return OneShotError(subject, f"{fault}, so it cannot be made private", remedy)


def default_network(task: Task, for_pictures: str) -> str:
    return for_pictures if modality_of(task).is_spatial else MLP


def check_network(task: Task, network: str) -> None:
    if network != MLP:
        body_of(network)
    if (network == MLP) == modality_of(task).is_spatial:
        takes = "tables, text and embeddings" if network == MLP else "pictures"
        raise OneShotError("--network", f"{network} takes only {takes}", "Leave it out")


def without_pictures(task: Task) -> str:
    """Why what changes pictures does not apply."""
    if modality_of(task).is_spatial:
        return "a head on an encoder sees only features"
    return f"this task is for {modality_of(task).name}"


def changed(recipe: AnyRecipe, changes: Mapping[str, object], subject: str) -> AnyRecipe:
    for name in changes:
        one_of(name, type(recipe).model_fields, "recipe field", subject)
    remedy = "Correct the task file" if subject == "[recipe]" else "Give another value"
    return recipe.checked(recipe.plain() | dict(changes), subject, remedy)


def tuned(
    recipe: AnyRecipe,
    task: Task,
    rows: int,
    need_pictures: Collection[str],
    mix_rows: Collection[str],
) -> AnyRecipe:
    """The recipe for a site of this size, with the task's own settings having the last word.

    Where the network never sees pictures, the fields that need them are turned off. So are,
    in private training, those that `mix_rows`; and `rows` is then a noisy count.
    """
    changes = dict(task.recipe) | ({"epochs": task.epochs} if task.epochs else {})
    for name in () if modality_of(task).networks_see_pictures else need_pictures:
        if changes.get(name):
            raise OneShotError(
                "[recipe]",
                f"{name} changes pictures, and {without_pictures(task)}",
                "Leave it out",
            )
        changes[name] = type(recipe).model_fields[name].default
    if task.epsilon:
        return changed(recipe, _private_changes(changes, rows, mix_rows), "[recipe]")
    recipe = changed(recipe, changes, "[recipe]")
    is_published = task.preset in ("paper", "authors")
    return recipe if is_published else recipe.for_small_sites(rows, fixed=changes)


def _private_changes(
    changes: Mapping[str, object], rows: int, mix_rows: Collection[str]
) -> dict[str, object]:
    """Larger batches bear noise better. Whether a row is held out would depend on the others."""
    forced: dict[str, object] = {**dict.fromkeys(mix_rows, 0), "bar_rows": "training"}
    for name, value in forced.items():
        if changes.get(name, value) != value:
            raise not_private("[recipe]", f"{name} makes one row depend on others", "Leave it out")
    batch_size = max(1, min(_PRIVATE_BATCH, rows // _LEAST_PRIVATE_BATCHES))
    return {"batch_size": batch_size, **changes, **forced}
