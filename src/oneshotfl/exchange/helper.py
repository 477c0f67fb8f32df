"""The helper's command: answering a request, and keeping the record that limits its answers."""

import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.folders import state_folder
from oneshotfl.common.wording import counted
from oneshotfl.formats.helper import ReleaseCard, RequestFile, SealedTerms, write_release
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.privacy.accountant import epsilon_for, mu_for
from oneshotfl.privacy.helper import Opened, noisy_masks
from oneshotfl.privacy.masks import folder_beside
from oneshotfl.storage.guards import Kind, check_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_RECORD = "releases.sqlite"


@dataclass(frozen=True)
class Release:
    path: Path
    files: int
    epsilon: float
    """Of all this helper's releases together, for the file that is in most of them."""
    delta: float

    def __fspath__(self) -> str:
        return str(self.path)


def release(
    request: PathLike, output: PathLike, *, key: PathLike, accept_epsilon: float | None = None
) -> Release:
    """As a helper, answer a request with the total of its files' masks and one dose of noise.

    The same request always gets the same bytes. Another request that has a released file in it
    raises that file's ε, and is refused unless `accept_epsilon` is at least the new total.
    """
    with Transfers() as transfers:
        request, key = transfers.input(request), transfers.local(key, "--key")
        path = check_output(transfers.output(output), Kind.RELEASE)
        private = PrivateKey.read(key)
        card, tensors = noisy_masks(*opened_request(request, private), private)
        # The record comes first. If the write then fails, the same request can be run again.
        epsilon = _record(card, Path(key), request, accept_epsilon)
        write_release(path, card, tensors, private)
        return transfers.done(Release(path, len(card.tags), epsilon, card.terms.delta))


def opened_request(path: PathLike, key: PrivateKey) -> tuple[list[bytes], SealedTerms]:
    """The seeds, all different, and the terms that all their seals hold."""
    if not (seals := RequestFile.read(path).seals.get(str(key.public))):
        raise OneShotError(
            path, "holds nothing for this key", "Give the key of a helper that the task lists"
        )
    seeds, terms = dict[bytes, int](), None
    for number, sealed in enumerate(seals, 1):
        try:
            opened = Opened.of(sealed, key)
        except ValueError:
            raise OneShotError(
                path,
                f"the seal of its file number {number} is damaged",
                "Ask for the request again, without that file if the fault stays",
            ) from None
        terms = terms or opened.terms
        if opened.terms != terms:
            raise OneShotError(
                path,
                f"mixes files of different tasks, ε or sizes (numbers 1 and {number})",
                "Ask for a request for each task",
            )
        if (first := seeds.setdefault(opened.seed, number)) != number:
            raise OneShotError(
                path,
                f"lists one file twice (numbers {first} and {number}), which would halve its noise",
                "Ask for a request that lists each file once",
            )
    assert terms is not None
    return list(seeds), terms


def _record(card: ReleaseCard, key: Path, request: PathLike, accepted: float | None) -> float:
    """Note that these files are in this release, unless that is refused. Gives their total ε.

    One record outlasts a move of the key, and the other a change of machine. One transaction holds
    both, so of two releases that start together the second sees the first.
    """
    folders = folder_beside(key), state_folder()
    try:
        for folder in folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(folders[0] / _RECORD, 600, isolation_level=None)) as database:
            database.execute("ATTACH ? AS state", [str(folders[1] / _RECORD)])
            database.execute("BEGIN IMMEDIATE")
            earlier = {tag: set[str]() for tag in card.tags}
            for table in ("main.released", "state.released"):
                columns = "tag TEXT, noise TEXT, PRIMARY KEY (tag, noise)"
                database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns}) WITHOUT ROWID")
                for tag, found in earlier.items():
                    rows = database.execute(f"SELECT noise FROM {table} WHERE tag = ?", [tag])
                    found.update(noise for (noise,) in rows)
                new = [(tag, card.tensors) for tag in card.tags]
                database.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", new)
            epsilon = _total_epsilon(card, list(earlier.values()), request, accepted)
            database.execute("COMMIT")
    except (OSError, sqlite3.Error) as error:
        raise OneShotError(
            f"{folders[0] / _RECORD} and {folders[1] / _RECORD}",
            f"the record of releases cannot be kept ({error}), so nothing is released",
            "Make both folders writable. If one record is damaged, copy the other over it",
        ) from None
    return epsilon


def _total_epsilon(
    card: ReleaseCard, earlier: list[set[str]], request: PathLike, accepted: float | None
) -> float:
    """`earlier` has each file's releases. Their doses are independent, so their μ² add up."""
    level, times = card.terms.level, max(len(own | {card.tensors}) for own in earlier)
    if times == 1:
        return level.epsilon
    epsilon = math.ceil(10 * epsilon_for(mu_for(*level) * math.sqrt(times), level.delta)) / 10
    if repeated := sum(bool(own) and card.tensors not in own for own in earlier):
        cause = (
            f"has {counted(repeated, 'file')} from an earlier release, and answering raises their "
            f"ε from {level.epsilon:g} to {epsilon:g}"
        )
        if not (accepted or 0) >= epsilon:
            raise OneShotError(
                request,
                cause,
                "Ask for a request of the new files alone (request --release leaves out the "
                f"others). Or, if those sites agree, add --accept-epsilon {epsilon:g}",
            )
        warn(f"{request}: {cause}. Tell those sites.")
    return epsilon
