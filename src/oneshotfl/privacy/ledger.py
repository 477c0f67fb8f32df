"""This machine's record of the people whom files were made from, since their ε add up.

It holds marks: eight bytes for each row and each named person, enciphered with the site's secret.
"""

import io
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import warn
from oneshotfl.common.folders import state_folder
from oneshotfl.common.wording import counted
from oneshotfl.formats.task import Level
from oneshotfl.privacy.accountant import epsilon_for, mu_for
from oneshotfl.privacy.randomness import Secret
from oneshotfl.storage.output import write_private

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Cohort:
    """The people behind one file. Each array has an entry for each row."""

    name: str
    people: NDArray[np.int64]
    rows: Hashes
    identifiers: Hashes | None
    rows_can_coincide: bool
    """Whether different people may have equal rows, so that a few matches show nothing."""
    plain_rows: Callable[[], Hashes]
    """As releases up to 0.2 recorded them."""


class Ledger:
    def __init__(self, secret: Secret, cohort: Cohort) -> None:
        self._folder, self._cohort = state_folder() / "budgets", cohort
        key, rows = secret.about("ledger").key, cohort.rows
        if cohort.rows_can_coincide:  # another sample seldom has a coarse row equally often
            _, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
            rows = rows + counts.astype(np.uint64)[places]
        self._marks = {"row_marks": _enciphered(key, rows)}
        if cohort.identifiers is not None:
            self._marks["person_marks"] = _enciphered(key, cohort.identifiers)

    def _earlier(self, cost: NDArray[np.float64], release: str) -> str | None:
        """What the site should be told, if files other than this `release` hold these people."""
        cohort, plain_rows = self._cohort, cache(self._cohort.plain_rows)
        spent, files = np.zeros((cohort.people.max() + 1, len(cost))), 0
        for entry in self._entries(release):
            is_known = np.zeros(len(cohort.people), bool)
            for name, marks in ({"rows": plain_rows()} if "rows" in entry else self._marks).items():
                own, earlier = _distinct(marks), entry.get(name, marks[:0])
                shared = np.intersect1d(own, _distinct(earlier), assume_unique=True)
                is_chance = cohort.rows_can_coincide and name != "person_marks"
                if 2 * len(shared) > is_chance * min(len(earlier), len(own)):
                    is_known |= np.isin(marks, shared)
            spent[np.flatnonzero(np.bincount(cohort.people[is_known]))] += entry["cost"]
            files += bool(is_known.any())
        if not files:
            return None
        epsilon, delta = np.max([_total(*own) for own in np.unique(spent + cost, axis=0)], 0)
        return (
            f"{cohort.name}: {counted(int(spent.any(1).sum()), 'person', 'people')} in it already "
            f"went into {counted(files, 'other file')} on this machine. Budgets add up: if all are "
            f"sent, they have a total of ε = {epsilon:g} and δ = {delta:g}."
        )

    def spend(self, level: Level, release: str, *, is_helped: bool = False) -> None:
        """`release` names the noisy numbers. Sending the same ones again costs nothing.

        A file `is_helped` if it leaves its noise to a helper.
        """
        cost = np.array([*level, *((*level, mu_for(*level)) if is_helped else (0, 0, 0))])
        if told := self._earlier(cost, release):
            warn(told)
        entry, path = io.BytesIO(), self._folder / f"{release}.npz"
        marks: dict[str, Any] = {name: _distinct(own) for name, own in self._marks.items()}
        if is_helped:
            marks["helped"] = cost[2:]
        np.savez(entry, terms=level, **marks)
        try:
            if not path.exists():
                write_private(path, entry.getvalue())
        except OSError as error:
            warn(
                f"{self._folder}: this budget could not be recorded ({error.strerror}), so a later "
                "training will not warn of it. Set ONESHOTFL_STATE to a folder that can be written."
            )

    def _entries(self, but: str) -> Iterator[dict[str, NDArray[Any]]]:
        try:
            paths = sorted(set(self._folder.glob("*.npz")) - {self._folder / f"{but}.npz"})
        except OSError:  # `spend` says so
            return
        for path in paths:
            try:
                with np.load(path) as stored:
                    helped = stored.get("helped", np.zeros(3)).reshape(3)
                    entry = {**stored, "cost": np.append(stored["terms"].reshape(2), helped)}
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                warn(f"{path}: this record of an earlier budget is damaged, and is not counted.")
            else:
                yield entry


def _total(
    epsilon: float, delta: float, helped_epsilon: float, helped_delta: float, helped_mu: float
) -> Level:
    """Files that leave their noise to a helper may all get one dose, and their μ then add up."""
    if helped_mu:
        together = round(epsilon_for(helped_mu, helped_delta), 2)
        epsilon += max(0, together - helped_epsilon)
    return Level(epsilon, delta)


def _distinct(marks: Hashes) -> Hashes:
    """Asked for counts, NumPy sorts, which is many times quicker than its table of hashes."""
    return np.unique(marks, return_counts=True)[0]


def _enciphered(key: bytes, hashes: Hashes) -> Hashes:
    """AES of one block for each, as a keyed hash that takes a whole array at once."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    blocks = np.stack([hashes, np.zeros_like(hashes)], 1).astype("<u8")
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(blocks.tobytes()), "<u8")[::2]
