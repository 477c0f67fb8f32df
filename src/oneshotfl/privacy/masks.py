"""Masks on fixed-point sums, and the pairwise ones that cancel in a total (Bonawitz et al., 2017).

A mask is a key's ChaCha20 stream, added modulo 2⁶⁴. Every pair of sites agrees on a key by X25519,
from the roster alone. One adds that mask to its sums, and the other subtracts it.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.folders import state_folder
from oneshotfl.common.progress import working
from oneshotfl.formats.container import MASKED, Shapes, StoredFile, Tensors
from oneshotfl.formats.keys import PrivateKey, PublicKey
from oneshotfl.formats.task import Level, Task
from oneshotfl.privacy.randomness import chacha
from oneshotfl.storage.output import write_private

NEW_RUN = (
    "Give the task a new secure.run, and have every site train again; but two totals reveal "
    "whatever differs between them, so no receiver may get both"
)
STEP = 2.0**-28
"""Leaves room for totals of 3 × 10¹⁰. A larger one would be wrong, but would reveal no more."""
_CHUNK = 2**15
_ZEROS = "zeros"


class Sharing(NamedTuple):
    """`sites` that do not collude add the noise of the task's `level` between them."""

    sites: int
    level: Level


def masked_shapes(shapes: Shapes) -> Shapes:
    return {MASKED + name: shape for name, shape in (shapes | {_ZEROS: (4,)}).items()}


def fixed_point(sums: Mapping[str, NDArray[Any]]) -> Tensors:
    """With a few zeros, whose total shows whether the masks have cancelled."""
    return {
        MASKED + name: np.rint(values / STEP).astype(np.int64, "C").view(np.uint64)
        for name, values in sorted({**sums, _ZEROS: np.zeros(4)}.items())
    }


def add_mask(tensors: Tensors, key: bytes, operation: np.ufunc = np.add) -> None:
    """In place, on contiguous arrays, in pieces that stay in the cache."""
    stream = chacha(key)
    for _, values in sorted(tensors.items()):
        for start in range(0, values.size, _CHUNK):
            part = values.reshape(-1)[start : start + _CHUNK]
            operation(part, np.frombuffer(stream.update(bytes(part.nbytes)), "<u8"), out=part)


def masked_total(files: Iterable[StoredFile]) -> Tensors:
    total: Tensors = {}
    for file in files:
        for name, values in file.tensors().items():
            total[name] = np.add(total[name], values, values) if name in total else values
    return total


def from_fixed_point(total: Tensors, remedy: str) -> dict[str, NDArray[np.float64]]:
    sums: Tensors = {
        name.removeprefix(MASKED): part.view(np.int64) * STEP for name, part in total.items()
    }
    if sums.pop(_ZEROS).any():
        raise OneShotError("combine", "the masks of these files do not cancel", remedy)
    return sums


def folder_beside(key: Path) -> Path:
    """For the records that must move with a private key."""
    real = key.resolve()
    return real.with_name(f"{real.name}.used")


class Masker:
    """Gives one site its pairwise masks."""

    def __init__(
        self, task: Task, key: PrivateKey, key_path: Path, sharing: Sharing | None = None
    ) -> None:
        assert task.secure is not None
        self._key, self._run = key, task.secure.run
        self._others = [
            k for k in map(PublicKey.parse, task.secure.sites.values()) if k != key.public
        ]
        # Sites that were told of different noise must not find that their masks cancel.
        agreed = task.agreed_settings() | ({"shared noise": sharing} if sharing else {})
        settings = json.dumps(agreed, sort_keys=True).encode()
        self._context = hashlib.sha256(b"oneshotfl masks 1\0" + settings).digest()
        # One record outlasts a move of the key, and the other a change of machine or container.
        name = hashlib.sha256(key.public.raw + self._context).hexdigest()
        self._records = [state_folder() / "masks" / name, folder_beside(key_path) / name]

    def __call__(self, sums: Mapping[str, NDArray[Any]]) -> Tensors:
        tensors, own = fixed_point(sums), self._key.public.raw
        keys = [(self._pair_key(other), own < other.raw) for other in self._others]
        self._claim(tensors)
        with working("Masking", len(keys)) as advance:
            for key, is_adding in keys:
                add_mask(tensors, key, np.add if is_adding else np.subtract)
                advance(1)
        return tensors

    def _pair_key(self, other: PublicKey) -> bytes:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        try:
            shared = self._key.exchange.exchange(other.exchange)
        except ValueError:
            raise OneShotError(
                "--task", f"lists a key that keygen cannot have made, {other}", "Correct it"
            ) from None
        pair = b"".join(sorted([self._key.public.raw, other.raw]))
        return HKDF(SHA256(), 32, salt=self._context, info=pair).derive(shared)

    def _claim(self, tensors: Tensors) -> None:
        """Two files under one mask would reveal their difference. The record is written first."""
        digest = hashlib.sha256()
        for values in tensors.values():
            digest.update(values.data)
        # Those that exist come first, so that a refusal leaves no record of sums never sent.
        for record in sorted(self._records, key=lambda record: not record.exists()):
            try:
                if not record.exists():
                    with suppress(FileExistsError):
                        write_private(record, digest.digest())
                # Only one run can make a record, so what it holds now says whose the masks are.
                if record.read_bytes() != digest.digest():
                    raise OneShotError(
                        record.parent,
                        f"shows that the masks of the run '{self._run}' were used on other sums, "
                        "and using them twice would reveal the difference",
                        f"Send the file from then, if it was written. Or: {NEW_RUN}",
                    )
            except OSError as error:
                raise OneShotError(
                    record.parent,
                    f"cannot record that the masks are used ({error.strerror})",
                    "Make that folder writable",
                ) from None


def unmasked_total(files: Iterable[StoredFile]) -> dict[str, NDArray[np.float64]]:
    """Of all the files of one run with pairwise masks."""
    return from_fixed_point(masked_total(files), NEW_RUN)
