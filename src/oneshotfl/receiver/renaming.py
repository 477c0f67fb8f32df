"""Class names that sites spelled differently: pointing them out, and mapping one to another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, join_names, lookalikes, name_key
from oneshotfl.common.wording import listing
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_for

Names = Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str | int]


def renamed(sites: Sequence[StoredFile], mapping: Names | None) -> list[StoredFile]:
    """The files under the new names. The old ones become aliases, so that labelled data fits."""
    if not mapping:
        return list(sites)
    aliases = {str(old): str(new) for old, new in mapping.items()}
    offered = join_names(name for site in sites for name in site.card.classes)
    if strays := absent(list(aliases), offered):
        raise OneShotError(
            "--map", f"no site has {listing(strays)}", f"Choose from {listing(offered, 100)}"
        )
    new_names = Task.checked({"aliases": aliases}, "--map", "Map each name straight to its last")
    return [_renamed(site, new_names) for site in sites]


def _renamed(site: StoredFile, new_names: Task) -> StoredFile:
    card, task = site.card, site.card.task
    earlier = dict(zip(task.aliases, new_names.class_names(task.aliases.values()), strict=True))
    changes = {
        "aliases": earlier | new_names.aliases,
        "classes": join_names(new_names.class_names(task.classes)),
    }
    task = Task.checked(task.plain() | changes, "--map", "Map to another name")
    classes = tuple(new_names.class_names(card.classes))
    after = card.model_copy(update={"task": task, "classes": classes})
    if not family_for(site).can_rename(card, after):
        raise OneShotError(
            site.path,
            "was trained to tell apart classes, or groups of them, that --map would join or move",
            "Train it again with those names under [aliases] in the task",
        )
    return replace(site, card=after)


def warn_of_lookalikes(sites: Sequence[StoredFile], classes: Sequence[str]) -> None:
    """A site that holds both of two names evidently means two classes."""
    held = [set(map(name_key, site.card.classes)) for site in sites]
    for pair in lookalikes(classes):
        if not any(set(map(name_key, pair)) <= own for own in held):
            warn(
                f"The classes '{pair[0]}' and '{pair[1]}', from different sites, have nearly one "
                f'name. If they are one class, add --map "{pair[1]}={pair[0]}".'
            )
