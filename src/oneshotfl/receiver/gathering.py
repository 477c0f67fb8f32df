"""The site files for one command: those given, and from any hub only those that it needs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import absent, join_names, overlap
from oneshotfl.common.wording import counted
from oneshotfl.exchange.hub import Entry, read_hub, slug_of
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.task import read_roster
from oneshotfl.methods import family_for, fitting
from oneshotfl.methods.interface import Choices
from oneshotfl.receiver.assembly import requested
from oneshotfl.receiver.renaming import Names, renamed
from oneshotfl.receiver.site_files import open_sites, withdrawn
from oneshotfl.receiver.trust import check_signers
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.places import Place, is_url
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True)
class Selection:
    choices: Choices
    without: Sequence[str] = ()
    newest: bool = False
    roster: PathLike | None = None
    mapping: Names | None = None
    classes: Sequence[str] | None = None


def sites_named(without: str | Iterable[str]) -> list[str]:
    return [without] if isinstance(without, str) else list(without)


@contextmanager
def gathered(paths: Sequence[PathLike], selection: Selection) -> Iterator[list[StoredFile]]:
    """Checked and renamed. Files from a store last only as long as this does."""
    hubs = [Place(path) for path in paths if is_url(path) or os.path.isdir(path)]  # noqa: PTH112
    if not hubs:
        sites = open_sites(paths, selection.without, selection.newest, selection.roster)
        yield renamed(sites, selection.mapping)
        return
    if len(paths) > 1:
        raise OneShotError(
            str(hubs[0]), "is a folder among other files", "Give one hub, or only files"
        )
    with Transfers() as transfers:
        entries = _needed(hubs[0], selection)
        sites = open_sites(
            [transfers.fetched(entry.place) for entry in entries], roster=selection.roster
        )
        for site, entry in zip(sites, entries, strict=True):
            if site.digest != entry.header.digest:
                raise OneShotError(site.path, "changed while in use", "Run the command again")
        held = [name for site in sites for name in site.card.classes]
        mapping = {str(old): str(new) for old, new in (selection.mapping or {}).items()}
        yield renamed(sites, {old: new for old, new in mapping.items() if not absent([old], held)})


def _needed(hub: Place, selection: Selection) -> list[Entry]:
    entries, faults = read_hub(hub)
    leaving = set(map(slug_of, selection.without))
    if problems := [fault for slug, fault in faults if slug not in leaving]:
        raise OneShotError(
            str(hub),
            f"has {counted(len(problems), 'fault')}",
            "Remove the file; or have its site publish a higher revision, or give it to --without",
            problems,
        )
    if not entries:
        raise OneShotError(str(hub), "holds no site's file", "Check it, or publish first")
    unreadable = {slug for slug, _ in faults} - {slug_of(entry.site_key) for entry in entries}
    without = [name for name in selection.without if slug_of(name) not in unreadable]
    headers = withdrawn([entry.header for entry in entries], without)
    if selection.roster is not None:  # a forged newer file must not hide a site's real one
        check_signers(headers, read_roster(selection.roster))
    headers = renamed(headers, selection.mapping)
    if selection.classes is not None:
        headers = _serving(headers, selection.classes, selection.choices)
    digests = {header.digest for header in headers}
    return [entry for entry in entries if entry.header.digest in digests]


def _serving(
    headers: list[StoredFile], wanted: Sequence[str], choices: Choices
) -> list[StoredFile]:
    task = headers[0].card.task
    offered = join_names((name for header in headers for name in header.card.classes), task.classes)
    classes = requested(wanted, offered, task)
    holders = [fitting(h)[0] for h in headers if overlap(h.card.classes, classes)]
    if len({header.card.family for header in holders}) > 1:
        return holders  # to be refused, with the option that would mend it
    return family_for(holders[0]).select(holders, classes, choices)
