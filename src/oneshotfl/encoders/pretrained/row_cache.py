"""Encoded rows kept on this machine, so that no picture goes through a slow encoder twice."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.errors import warn
from oneshotfl.common.folders import cache_folder

_CHECK_BYTES = 8


class RowCache:
    """Wraps an encoder. Rows are found by the digest of their prepared pixels."""

    def __init__(self, encode: Callable[[Tensor], Tensor], fingerprint: str) -> None:
        self.encode = encode
        self.path = cache_folder() / "encoded" / f"{fingerprint}.sqlite"
        self.is_on = os.environ.get("ONESHOTFL_ROW_CACHE") != "0"

    def __call__(self, images: Tensor) -> Tensor:
        if not self.is_on:
            return self.encode(images)
        keys = [hashlib.sha256(row.data).digest() for row in images.contiguous().cpu().numpy()]
        rows = self._read(keys)
        if new := {key: place for place, key in enumerate(keys) if key not in rows}:
            encoded = self.encode(images[list(new.values())]).cpu().numpy().astype("<f4")
            fresh = {key: row.tobytes() for key, row in zip(new, encoded, strict=True)}
            self._write(fresh)
            rows |= fresh
        found = np.stack([np.frombuffer(rows[key], "<f4") for key in keys])
        return torch.from_numpy(found).to(images.device)

    def _read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        rows = {}
        with self._opened() as database:
            for key in keys:
                for (kept,) in database.execute("SELECT row FROM rows WHERE key = ?", [key]):
                    if isinstance(kept, bytes) and kept == _sealed(key, kept[_CHECK_BYTES:]):
                        rows[key] = kept[_CHECK_BYTES:]
        return rows

    def _write(self, rows: dict[bytes, bytes]) -> None:
        with self._opened() as database, database:
            sealed = [(key, _sealed(key, row)) for key, row in rows.items()]
            database.executemany("REPLACE INTO rows VALUES (?, ?)", sealed)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A cache that cannot be used costs time, never the result."""
        try:
            database = self._connected(str(self.path) if self.is_on else ":memory:")
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)
            database = self._connected(":memory:")
        with closing(database):
            try:
                yield database
            except sqlite3.Error as error:
                self._give_up(error)

    def _connected(self, place: str) -> sqlite3.Connection:
        if self.is_on:
            # Features say much about their pictures, so they are for the owner's eyes only.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(place, timeout=60)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, row BLOB)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _give_up(self, error: Exception) -> None:
        self.is_on = False
        warn(f"{self.path}: encoded rows are not kept ({error}). Delete it, or free some space.")


def _sealed(key: bytes, row: bytes) -> bytes:
    """SQLite does not notice a damaged value."""
    return hashlib.sha256(key + row).digest()[:_CHECK_BYTES] + row
