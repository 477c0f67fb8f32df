"""A folder or bucket in which sites leave their files. It has no index and no server.

A file's name holds its site, revision and digest. So publishers never write to one name, and what a
listing shows is the whole state.
"""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.names import name_key, natural_order
from oneshotfl.common.progress import working
from oneshotfl.exchange.privacy_words import privacy_warnings
from oneshotfl.formats.container import StoredFile, open_header
from oneshotfl.methods import open_checked
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.places import ForbiddenError, Place
from oneshotfl.storage.transfers import Transfers

_PUBLISHED = re.compile(r"(?P<site>.+)\.r(?P<revision>\d+)\.[0-9a-f]{16}\.safetensors")
_READERS = 16


@dataclass(frozen=True)
class Offer:
    site: str
    revision: int
    method: str
    classes: list[str]
    """For a masked file, all of its task's."""
    rows: int | None
    epsilon: float | None
    signer: str | None
    bytes: int
    location: str


@dataclass(frozen=True)
class Catalog:
    offers: list[Offer]
    """Each site's newest file."""
    faults: list[str]
    """What would stop `combine`: files that cannot be read, and rivals for one revision."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Entry:
    place: Place
    header: StoredFile
    bytes: int

    @property
    def site_key(self) -> str:
        return name_key(self.header.as_source().title)

    def offer(self) -> Offer:
        card, site = self.header.card, self.header.site
        return Offer(
            site=self.header.as_source().title,
            revision=site.revision,
            method=card.task.method or card.family,
            classes=list(card.held),
            rows=sum(site.rows) or None,
            epsilon=card.guarantee.epsilon if card.guarantee else None,
            signer=self.header.signer,
            bytes=self.bytes,
            location=str(self.place),
        )


def publish(file: PathLike, hub: PathLike) -> Offer:
    """Put a site's file in a folder or bucket. Doing so twice changes nothing."""
    with Transfers() as transfers:
        file = transfers.input(file)
        stored, predictor = open_checked(file)
        exposures, remedy = privacy_warnings(stored.card), "Give one from train --site NAME"
        if stored.card.site is None or stored.site.name is None:
            raise OneShotError(file, "is not a named site's file", remedy, exposures)
        if stored.card.is_simulated:
            raise OneShotError(file, "was made by simulate", remedy, exposures)
        stored.verify()
        name = f"{slug_of(stored.site.name)}.r{stored.site.revision}.{stored.digest[:16]}"
        place = Place(hub) / f"{name}.safetensors"
        _refuse_rivals(file, Place(hub), place.name)
        for warning in predictor.describe(stored).warnings:
            warn(f"{name_of(file)}: {warning}")
        place.upload(stored.path)
        _refuse_rivals(file, Place(hub), place.name)  # one that came at the same time
        return transfers.done(Entry(place, stored, stored.path.stat().st_size).offer())


def _refuse_rivals(file: PathLike, hub: Place, name: str) -> None:
    """Refuse if the hub has another file of the same site whose revision is not lower."""
    names: dict[str, int] = {}
    with suppress(ForbiddenError):  # in a drop box, only the receiver can see rivals
        if (kind := hub.kind()) == "file":
            raise OneShotError(str(hub), "is a file", "Give a folder or a bucket")
        names = hub.files() if kind else {}
    own, *others = filter(None, map(_PUBLISHED.fullmatch, [name, *sorted(names.keys() - {name})]))
    for other in others:
        if other["site"] == own["site"] and int(other["revision"]) >= int(own["revision"]):
            raise OneShotError(
                file,
                f"is revision {own['revision']}, and {hub} has another of its site, {other[0]}",
                f"Train with --revision {int(other['revision']) + 1}, and publish that",
            )


def catalog(hub: PathLike) -> Catalog:
    """Who offers which classes, from the first few kilobytes of each file."""
    entries, faults = read_hub(Place(hub))
    return Catalog([entry.offer() for entry in entries], [fault for _, fault in faults])


def read_hub(hub: Place) -> tuple[list[Entry], list[tuple[str, str]]]:
    """Each site's newest file, and each fault with the slug of its site, if that is known."""
    if not hub.is_folder():
        raise OneShotError(
            str(hub), "is no folder, or has nothing in it", "Check it, or publish first"
        )
    found = _headers(hub)
    sites = [e for e in found.values() if isinstance(e, Entry) and e.header.card.kind == "site"]
    newest: dict[str, Entry] = {}
    rivals: dict[str, dict[str, str]] = {}  # a file's name for each digest of the newest revision
    for entry in sorted(sites, key=lambda e: (-e.header.site.revision, e.place.name)):
        first = newest.setdefault(entry.site_key, entry)
        if entry.header.site.revision == first.header.site.revision:
            rivals.setdefault(entry.site_key, {}).setdefault(entry.header.digest, entry.place.name)
    faults = [
        (slug_of(key), f"{' and '.join(names.values())} are one site's, with one revision")
        for key, names in rivals.items()
        if len(names) > 1
    ]
    revisions = {slug_of(key): entry.header.site.revision for key, entry in newest.items()}
    for name, error in found.items():
        parts = _PUBLISHED.fullmatch(name)
        is_outdated = parts and int(parts["revision"]) < revisions.get(parts["site"], 0)
        if isinstance(error, OneShotError) and not is_outdated:
            faults.append((parts["site"] if parts else "", f"{name} {error.cause}"))
    return [newest[key] for key in sorted(newest, key=natural_order)], faults


def _headers(hub: Place) -> dict[str, Entry | OneShotError]:
    """By each file's name, its header or what is wrong with it."""
    sizes = hub.files()
    names = [name for name in sizes if name.lower().endswith(".safetensors") and name[0] != "."]

    def read(name: str) -> Entry | OneShotError:
        try:
            start = (hub / name).start if sizes[name] else lambda _: b""
            header = open_header(name, start, sizes[name])
            if header.card.site is None and _PUBLISHED.fullmatch(name):
                raise header.refusal(f"is named as a site's file, but is a {header.card.kind}")
            return Entry(hub / name, header, sizes[name])
        except OneShotError as error:
            if error.subject != name:  # the store's fault, not the file's
                raise
            return error

    found = {}
    with ThreadPoolExecutor(_READERS) as readers, working("Reading cards", len(names)) as advance:
        for name, result in zip(names, readers.map(read, names), strict=True):
            found[name] = result
            advance(1)
    return found


def slug_of(site: str) -> str:
    """Safe in any store, and different for any two sites."""
    key = name_key(site)
    plain = re.sub("[^a-z0-9]+", "-", key).strip("-")[:40]
    return plain if plain == key else f"{plain}_{hashlib.sha256(key.encode()).hexdigest()[:12]}"
