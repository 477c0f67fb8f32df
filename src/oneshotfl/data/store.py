"""Rows that are written once and then read in any order, whether or not they fit in memory."""

import math
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError

MOST_BYTES_IN_MEMORY = 2**30
_MOST_PROBABILITY_BYTES = 2**28


class RowStore:
    """Float32 rows in memory if they fit, and else in a temporary file.

    The file has no name, so it cannot outlive the process.
    """

    def __init__(self, shape: tuple[int, ...], most_bytes: int | None = None) -> None:
        self.shape, self._row_bytes = shape, 4 * math.prod(shape[1:])
        self._rows: Prepared | BinaryIO
        if shape[0] * self._row_bytes <= (most_bytes or MOST_BYTES_IN_MEMORY):
            self._rows = np.empty(shape, np.float32)
        else:
            with self._using_disk():
                self._rows = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._rows.raw.close)

    def __len__(self) -> int:
        return self.shape[0]

    def put(self, rows: slice, values: NDArray[Any]) -> None:
        if isinstance(self._rows, np.ndarray):
            self._rows[rows] = values
            return
        with self._using_disk():
            self._rows.seek(rows.start * self._row_bytes)
            self._rows.write(np.ascontiguousarray(values, np.float32).data)
            self._rows.flush()

    def take(self, rows: NDArray[np.int64]) -> Prepared:
        if isinstance(self._rows, np.ndarray):
            return self._rows.take(rows, 0)
        values = np.empty((len(rows), *self.shape[1:]), np.float32)
        with self._using_disk():
            for row, value in zip(rows.tolist(), values, strict=True):
                self._rows.seek(row * self._row_bytes)
                self._rows.readinto(value.data)  # type: ignore[attr-defined]
        return values

    def array(self) -> NDArray[np.float32]:
        """Every row. Those in a file are mapped, and take memory only once they are read."""
        if isinstance(self._rows, np.ndarray):
            return self._rows
        return np.memmap(self._rows, np.float32, "r+", shape=self.shape)

    @contextmanager
    def _using_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OneShotError(
                tempfile.gettempdir(),
                f"cannot hold {len(self) * self._row_bytes / 1e9:.1f} GB of rows that are too "
                f"many for memory ({error.strerror or error})",
                "Free some space there, or set TMPDIR to a folder on a larger disk",
            ) from None


def probability_store(rows: int, classes: int) -> RowStore:
    return RowStore((rows, classes), most_bytes=_MOST_PROBABILITY_BYTES)
