"""An encoder for tables that needs no data: fixed random features of a few columns at a time.

Half of them are waves, cos(w·x + b), which measure how near two rows are. The rest are gates,
σ(3(w·x + b)) σ(3(v·x + c)), which are soft decision trees of depth two. Each w touches from one
column to all, log-uniformly, so that single columns count as well as their combinations.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, beside, namespace, unit_length
from oneshotfl.formats.columns import Table

_FREQUENCIES = (0.5, 3.0)
_STEEPNESS = 3.0
_THRESHOLD_SPREAD = 0.8
_MOST_COLUMNS_TOUCHED = 256


class TableEncoder:
    """`features` are shared equally by structured columns and text, where a table has both.

    With `sentences`, text goes through that encoder instead, and adds its own features.
    """

    def __init__(
        self, table: Table, features: int, sentences: Callable[[Array], Array] | None = None
    ) -> None:
        self.boundary, self.sentences = table.structured_width, sentences
        self.share = features // 2 if table.structured and table.texts else features
        widths = [column.width for column in table.structured.values()]
        if widths:
            count = self.share // 2
            low, high = np.log(_FREQUENCIES)
            frequencies = np.exp(low + (high - low) * uniform("frequencies", count))
            weights = [
                directions("waves", widths, count) * frequencies.astype(np.float32),
                *(_STEEPNESS * directions(name, widths, count) for name in ("first", "second")),
            ]
            thresholds = _STEEPNESS * _THRESHOLD_SPREAD * _normal("thresholds", 2 * count)
            offsets = np.concatenate([2 * math.pi * uniform("phases", count), thresholds])
            self.weights = np.concatenate(weights, 1)
            self.offsets = offsets.astype(np.float32)

    def __call__(self, rows: Array) -> Array:
        structured, text = rows[:, : self.boundary], rows[:, self.boundary :]
        xp, blocks, count = namespace(rows), [], self.share // 2
        if structured.shape[1]:
            sums = structured @ beside(rows, self.weights) + beside(rows, self.offsets)
            twice_sigmoids = 1 + xp.tanh(sums[:, count:] / 2)
            gates = (twice_sigmoids[:, :count] * twice_sigmoids[:, count:] - 1) / 2
            blocks.append(xp.concatenate([xp.cos(sums[:, :count]), gates], 1))
        if text.shape[1]:
            blocks.append(self.sentences(text) if self.sentences else folded(text, self.share))
        return side_by_side(blocks)


def folded(buckets: Array, width: int) -> Array:
    """Adding up every `width`-th bucket of hashed text is the same as hashing into fewer."""
    return buckets.reshape(-1, buckets.shape[1] // width, width).sum(1)


def side_by_side(blocks: list[Array]) -> Array:
    """As one row of unit length, in which each block has the same share."""
    units = [unit_length(block) for block in blocks]
    return namespace(units[0]).concatenate(units, 1) / math.sqrt(len(units))


def directions(name: str, widths: list[int], count: int) -> NDArray[np.float32]:
    """Inputs × `count`. Each direction has unit variance on columns of unit variance."""
    columns = len(widths)
    most = min(columns, _MOST_COLUMNS_TOUCHED)
    touched = np.exp(uniform(f"{name} sizes", count) * math.log(most + 1)).astype(np.int64)
    starts, weights = np.cumsum([0, *widths]), np.zeros((count, sum(widths)), np.float32)
    for index, size in enumerate(touched.clip(1, most)):
        chosen = np.argsort(uniform(f"{name} columns {index}", columns), kind="stable")[:size]
        inputs = np.concatenate([np.arange(starts[one], starts[one + 1]) for one in chosen])
        weights[index, inputs] = _normal(f"{name} weights {index}", len(inputs)) / math.sqrt(size)
    return weights.T


def uniform(name: str, count: int) -> NDArray[np.float64]:
    """From SHAKE-256, since NumPy does not promise to keep its streams."""
    stream = hashlib.shake_256(f"oneshotfl table-v1 {name}".encode()).digest(4 * count)
    return (np.frombuffer(stream, "<u4").astype(np.float64) + 0.5) / 2**32


def _normal(name: str, count: int) -> NDArray[np.float64]:
    radii, angles = uniform(name, 2 * count).reshape(2, count)
    return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * math.pi * angles))
