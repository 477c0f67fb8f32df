"""Class names that sites spelled differently: pointing them out, and mapping one to another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import TRUTHS, absent, class_key, join_names, lookalikes, positions
from oneshotfl.common.wording import listing
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_for

Names = Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str | int]


def renamed(sites: Sequence[StoredFile], mapping: Names | None) -> list[StoredFile]:
    """The files under the new names. The old ones become aliases, so that labelled data fits."""
    return _with_one_yes(_mapped(sites, mapping))


def _with_one_yes(sites: list[StoredFile]) -> list[StoredFile]:
    """Where every site's outcome is yes or no, TRUE, Yes and 1 are one class."""
    truths = [[TRUTHS.get(class_key(name)) for name in site.card.classes] for site in sites]
    if any(None in own or len(set(own)) < len(own) for own in truths):
        return sites
    first: dict[bool, str] = {}
    names = join_names(name for site in sites for name in site.card.classes)
    meant = {name: first.setdefault(TRUTHS[class_key(name)], name) for name in names}
    return _mapped(sites, {old: new for old, new in meant.items() if old != new})


def _mapped(sites: Sequence[StoredFile], mapping: Names | None) -> list[StoredFile]:
    if not mapping:
        return list(sites)
    aliases = {str(old): str(new) for old, new in mapping.items()}
    listed = sites[0].card.task.classes
    offered = join_names((name for site in sites for name in site.card.classes), listed)
    if strays := absent(list(aliases), offered):
        raise OneShotError(
            "--map", f"no site has {listing(strays)}", f"Choose from {listing(offered, 100)}"
        )
    settings = {"aliases": aliases, "classes": listed}
    new_names = Task.checked(settings, "--map", "Map each name straight to its last")
    return [_renamed(site, new_names) for site in sites]


def _renamed(site: StoredFile, new_names: Task) -> StoredFile:
    card, task = site.card, site.card.task
    earlier = dict(zip(task.aliases, new_names.class_names(task.aliases.values()), strict=True))
    changes = {
        "aliases": earlier | new_names.aliases,
        "classes": join_names(new_names.class_names(task.classes), task.classes),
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
    held = [{classes[at] for at in positions(s.card.classes, classes) if at >= 0} for s in sites]
    pairs = [p for p in lookalikes(classes) if not any(set(p) <= own for own in held)]
    for one, other in pairs:
        warn(
            f"The classes '{one}' and '{other}', from different sites, have nearly one "
            f'name. If they are one class, add --map "{other}={one}".'
        )
    codings = {listing(join_names(own, classes)) for own in held}
    are_codes = all(class_key(name) in {*TRUTHS, "-1", "2", "t", "f", "y", "n"} for name in classes)
    is_open = sites[0].card.task.table and not sites[0].card.task.classes and not pairs
    if is_open and are_codes and len(codings) > 1 and all(len(own) == 2 for own in held):
        warn(
            f"Each site has two classes, but the model has {len(classes)}, since the sites name "
            f"them differently ({'; '.join(sorted(codings))}). If they code one outcome, have each "
            "site map its label with --read map=FILE or, where no code has two meanings, join the "
            "names here with --map OLD=NEW."
        )
