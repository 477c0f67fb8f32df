"""Masked files at the receiver: asking helpers for a release, and unmasking each batch's total."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.helper import ASK_HELPER, ReleaseFile, RequestFile, Seals
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.methods.interface import Choices
from oneshotfl.methods.ridge.plausibility import IMPOSSIBLE, impossibility
from oneshotfl.methods.ridge.sums import (
    Sums,
    Totals,
    Unmasked,
    about_origin,
    helped_totals,
    masked_totals,
)
from oneshotfl.privacy.helper import Opened, deviations
from oneshotfl.privacy.masks import add_mask, from_fixed_point, masked_total
from oneshotfl.receiver.gathering import Selection, gathered, sites_named
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike, write_text
from oneshotfl.storage.transfers import Transfers

Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Request:
    path: Path
    sites: list[str]
    """In the order in which a helper's messages number them."""
    helpers: list[str]
    """Each must answer."""

    def __fspath__(self) -> str:
        return str(self.path)


def request(
    files: Paths,
    output: PathLike,
    *,
    release: Paths | None = None,
    without: str | Iterable[str] = (),
    newest: bool = False,
    roster: PathLike | None = None,
) -> Request:
    """Check the sites' files, and write the request for their helpers. It holds no sums.

    A file can be released only once, so wait for all that you expect. For sites that come late,
    give the earlier `release`, whose files are then left out. Ordinary files need no release, and
    are passed over. The other options are those of `combine`.
    """
    with Transfers() as transfers:
        paths, roster = transfers.files(files, "request"), transfers.input(roster)
        earlier = transfers.files(release, "--release") if release else []
        path = check_output(transfers.output(output), Kind.REQUEST)
        released = {tag for one in earlier for tag in ReleaseFile.read(one).card.tags}
        with gathered(paths, Selection(Choices(), sites_named(without), newest, roster)) as given:
            batch = [
                file
                for file in given
                if file.card.task.helpers
                and released.isdisjoint(seal.tag for seal in _seals(file).parties.values())
            ]
            if not batch:
                raise OneShotError(
                    "request", "none of these files waits for a helper", "Give them to combine"
                )
            write_text(path, request_for(batch).model_dump_json(indent=1))
        sites = [file.as_source().title for file in batch]
        return transfers.done(Request(path, sites, list(_helpers(batch[0]))))


def request_for(batch: Sequence[StoredFile]) -> RequestFile:
    task = _seals(batch[0]).task
    if odd := [file for file in batch if _seals(file).task != task]:
        raise OneShotError(
            odd[0].path,
            f"is from a task with other classes, keys or ε than that of {batch[0].path}",
            "Make a request for each task",
        )
    keys = _helpers(batch[0]).values()
    return RequestFile(seals={key: [_seals(f).parties[key].sealed for f in batch] for key in keys})


def unmasked(
    files: Sequence[StoredFile], releases: Sequence[PathLike], key: PathLike | None
) -> list[StoredFile]:
    """The same files, in which each masked one carries the total of its batch."""
    totals = [(files, masked_totals(files))] if files[0].card.task.secure else []
    for batch, answers in _batches(files, [ReleaseFile.read(path) for path in releases]):
        totals.append((batch, _helped_total(batch, answers, key)))
    total_of: dict[str, Totals] = {}
    for members, total in totals:
        if fault := impossibility(total):
            raise OneShotError(
                "combine",
                f"the total of these masked {IMPOSSIBLE}: {fault}",
                "Masks hide which site is at fault, so have each run check, and start a new run",
            )
        if helpers := members[0].card.task.helpers:
            features = total.class_sums.shape[1]
            total = about_origin(total, helpers.centre_of(features, name_of(members[0].path)))
        total_of |= {file.digest: total for file in members}
    return [
        Unmasked(**vars(file), total=total_of[file.digest]) if file.card.is_masked else file
        for file in files
    ]


def _batches(
    files: Sequence[StoredFile], releases: Sequence[ReleaseFile]
) -> list[tuple[list[StoredFile], list[ReleaseFile]]]:
    """Every file for a helper is in one batch, which has one release from each of its helpers."""
    helped = {file.digest: file for file in files if file.card.task.helpers}
    by_tag = {
        (party, seal.tag): digest
        for digest, file in helped.items()
        for party, seal in _seals(file).parties.items()
    }
    answers = defaultdict[frozenset[str], dict[str, ReleaseFile]](dict)
    for release in releases:
        helper, tags = release.card.helper, release.card.tags
        members = frozenset(by_tag[helper, tag] for tag in tags if (helper, tag) in by_tag)
        if not members:
            raise OneShotError(
                release.path,
                "is for other files than these",
                "Give the release that answers their request",
            )
        if len(members) < len(tags):
            raise OneShotError(
                release.path,
                f"is for {len(tags):,} files, and only {len(members):,} of them are given",
                "Give them all. A batch unmasks only as a whole, so no site can be left out of it",
            )
        if others := [
            own for batch, own in answers.items() if batch != members and batch & members
        ]:
            raise OneShotError(
                release.path,
                f"shares only some files with {next(iter(others[0].values())).path}",
                "Give only releases that answer the same request, or requests for different files",
            )
        answers[members][helper] = release
    if waiting := helped.keys() - set().union(*answers):
        raise OneShotError(
            listing(sorted(name_of(helped[digest].path) for digest in waiting), 3),
            f"no release is given for {counted(len(waiting), 'masked file')}",
            "Send the helper a request (oneshotfl request FILE... -o request.json), and give its "
            "answer as --release. If that is lost, the same request gets it again",
        )
    batches = [([helped[one] for one in sorted(batch)], own) for batch, own in answers.items()]
    for (first, *_), own in batches:
        if silent := [name for name, key in _helpers(first).items() if key not in own]:
            raise OneShotError(
                "--release",
                f"the batch of {first.path} also needs a release from {listing(silent)}",
                "Send every helper the same request, and give --release for each answer",
            )
    return [(batch, list(own.values())) for batch, own in batches]


def _helped_total(
    batch: Sequence[StoredFile], releases: Sequence[ReleaseFile], key: PathLike | None
) -> Totals:
    if key is None:
        raise OneShotError("--key", "is needed with a release", "Give the receiver's .key file")
    private, terms, seeds = PrivateKey.read(key), releases[0].card.terms, []
    receiver = str(private.public)
    for file in batch:
        if file.card.task.helpers is None or file.card.task.helpers.receiver != receiver:
            raise OneShotError(
                key, f"is not the key of the receiver of {file.path}", "Give the receiver's key"
            )
        try:
            opened = Opened.of(_seals(file).parties[receiver].sealed, private)
            if any(opened.terms != release.card.terms for release in releases):
                raise ValueError
        except ValueError:
            raise file.refusal("its seal for the receiver is damaged") from None
        seeds.append(opened.seed)
    total = masked_total(batch)
    for release in releases:
        masks = release.tensors()
        if _layout(masks) != _layout(total):
            raise OneShotError(release.path, "does not fit the sums of its files", ASK_HELPER)
        for name, values in masks.items():
            total[name] -= values
    with working("Unmasking", len(seeds)) as advance:
        for seed in seeds:
            add_mask(total, seed, np.subtract)
            advance(1)
    sums = from_fixed_point(total, "A site or a helper is at fault. Have the sites train again")
    doses = {name: one * len(releases) ** 0.5 for name, one in deviations(terms).items()}
    return helped_totals(batch, sums, doses)


def _layout(tensors: Mapping[str, np.ndarray]) -> dict[str, object]:
    return {name: (values.shape, values.dtype) for name, values in tensors.items()}


def _seals(file: StoredFile) -> Seals:
    seals = file.details(Sums).seals
    assert seals is not None, "opening a file checks that it has its seals"
    return seals


def _helpers(file: StoredFile) -> dict[str, str]:
    return file.card.task.helpers.keys if file.card.task.helpers else {}
