"""Noise that only the site can compute, and that is the same whenever all its inputs are."""

import hmac
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import warn
from oneshotfl.common.folders import state_folder
from oneshotfl.storage.output import write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import CipherContext

_KEY_BYTES = 32
_CHUNK = 2**16
_TERMS = 2
"""A sum of draws has no gaps among its floats that could betray what it was added to (Holohan and
Braghin, 2021). It also reaches further into the tails."""


@dataclass(frozen=True)
class Secret:
    """A key, from which each purpose gets a ChaCha20 stream of its own."""

    key: bytes = field(repr=False)

    @classmethod
    def of_site(cls) -> "Secret":
        """Made on first use. Without it, a file cannot be made again byte for byte."""
        path, new = state_folder() / "noise.key", os.urandom(_KEY_BYTES)
        try:
            if not path.exists():
                with suppress(FileExistsError):
                    write_private(path, new)
            if len(kept := path.read_bytes()) == _KEY_BYTES:
                return cls(kept)
            fault = "is damaged. Delete it"
        except OSError as error:
            fault = f"cannot be kept ({error.strerror}). Set ONESHOTFL_STATE to a folder of yours"
        warn(f"{path}: {fault}. Until then, equal rows get new noise, so send only one file.")
        return cls(new)

    def about(self, *parts: object) -> "Secret":
        """A key that tells nothing of this one, or of the parts, and differs if any part does."""
        digest = hmac.new(self.key, b"oneshotfl noise 2", "sha256")
        for part in parts:
            if isinstance(part, np.ndarray):
                digest.update(f"\0{part.dtype.str} {part.shape}\0".encode())
                digest.update(np.ascontiguousarray(part).data)
            else:
                digest.update(f"\0{part!a}".encode())
        return Secret(digest.digest())

    def uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        return _uniform(chacha(self.about(purpose).key), count)

    def with_noise(self, name: str, values: NDArray[Any], deviation: float) -> NDArray[np.float64]:
        """Other values get other noise: a draw that served twice would cancel in a difference."""
        stream = chacha(self.about(name, deviation, values).key)
        noisy = values.astype(np.float64, "C")
        if noisy.size > _CHUNK:
            from scipy.special import ndtri as quantiles
        else:  # for a table's few draws, importing SciPy would take longer than it saves
            quantiles = np.vectorize(NormalDist().inv_cdf, [float])
        for start in range(0, noisy.size, _CHUNK):
            part = noisy.reshape(-1)[start : start + _CHUNK]
            draws = quantiles(_uniform(stream, _TERMS * len(part))).reshape(_TERMS, -1)
            part += deviation / math.sqrt(_TERMS) * draws.sum(0)
        return noisy


def chacha(key: bytes) -> "CipherContext":
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

    return Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()


def _uniform(stream: "CipherContext", count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1."""
    bits = np.frombuffer(stream.update(bytes(8 * count)), "<u8") >> np.uint64(12)
    return np.asarray((bits + 0.5) / 2**52)
