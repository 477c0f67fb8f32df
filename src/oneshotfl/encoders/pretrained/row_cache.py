"""Encoded rows kept on this machine, so that no row goes through a slow encoder twice."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.errors import warn
from oneshotfl.common.folders import cache_folder

_CHECK_BYTES = 8


class RowCache:
    """Wraps an encoder. Rows are found by the digest of their prepared values."""

    def __init__(self, encode: Callable[[Tensor], Tensor], fingerprint: str) -> None:
        self.encode = encode
        self.path = cache_folder() / "encoded" / f"{fingerprint}.sqlite"
        self.is_on = os.environ.get("ONESHOTFL_ROW_CACHE") != "0"

    def __call__(self, batch: Tensor) -> Tensor:
        if not self.is_on:
            return self.encode(batch)
        keys = [hashlib.sha256(row.data).digest() for row in batch.contiguous().cpu().numpy()]
        found = self._executed("SELECT key, row FROM rows WHERE key = ?", [[key] for key in keys])
        rows = {key: kept[_CHECK_BYTES:] for key, kept in found if _is_intact(key, kept)}
        if new := {key: place for place, key in enumerate(keys) if key not in rows}:
            encoded = self.encode(batch[list(new.values())]).cpu().numpy().astype("<f4")
            fresh = {key: row.tobytes() for key, row in zip(new, encoded, strict=True)}
            checked = [(key, _checksum(key, row) + row) for key, row in fresh.items()]
            self._executed("REPLACE INTO rows VALUES (?, ?)", checked)
            rows |= fresh
        features = np.stack([np.frombuffer(rows[key], "<f4") for key in keys])
        return torch.from_numpy(features).to(batch.device)

    def _executed(self, query: str, calls: Sequence[Sequence[bytes]]) -> list[Any]:
        """A cache that cannot be used costs time, never the result."""
        if not self.is_on:
            return []
        try:
            # Features say much about their rows, so only the owner may read them.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, row BLOB)")
                return [found for values in calls for found in database.execute(query, values)]
        except (OSError, sqlite3.Error) as error:
            self.is_on = False
            warn(
                f"{self.path}: encoded rows are not kept ({error}). Delete it, or free some space."
            )
            return []


def _checksum(key: bytes, row: bytes) -> bytes:
    """SQLite does not notice a damaged value."""
    return hashlib.sha256(key + row).digest()[:_CHECK_BYTES]


def _is_intact(key: bytes, kept: object) -> bool:
    return isinstance(kept, bytes) and kept.startswith(_checksum(key, kept[_CHECK_BYTES:]))
