"""Encoders for tables whose sums carry noise: the columns themselves, with or without a few waves.

Noise is set by a row's length and falls on every feature. So these spend little length on what all
rows share, and have no more features than noise leaves readable. They need no data: a typical row
is taken to follow the task's centres and scales, with every listed value equally likely.
"""

import math

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, beside, namespace
from oneshotfl.encoders.tables import directions, folded, side_by_side, uniform
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Structured, Table

TEXT_FEATURES = 1024
_MOST_LINEAR = 768
_LINEAR_SHARE = 0.4
"""Of a typical row's squared length, where there are waves too."""
_FREQUENCIES = (1.0, 2.0)
_NUMBER_VARIANCE, _PHASE_VARIANCE = 0.75, 0.125
"""Of prepared values."""


def feature_count(table: Table, waves: int) -> int:
    structured = _linear_count(list(table.structured.values())) + waves
    return structured * bool(table.structured) + TEXT_FEATURES * bool(table.texts)


class LinearTableEncoder:
    """Features are a constant, the columns, `waves` centred cosines, and then any text.

    The constant keeps a row's distance from the centre, which scaling to unit length would lose.
    """

    def __init__(self, table: Table, waves: int) -> None:
        self.boundary = table.structured_width
        if columns := list(table.structured.values()):
            parts = (*_linear(columns, _LINEAR_SHARE if waves else 1), *_waves(columns, waves))
            self.constants = [part.astype(np.float32) for part in parts]

    def __call__(self, rows: Array) -> Array:
        structured, text = rows[:, : self.boundary], rows[:, self.boundary :]
        xp, blocks = namespace(rows), []
        if structured.shape[1]:
            linear, constant, frequencies, phases, means, gain = (
                beside(rows, part) for part in self.constants
            )
            waves = xp.cos(structured @ frequencies + phases) - means
            blocks.append(xp.concatenate([structured @ linear + constant, gain * waves], 1))
        if text.shape[1]:
            blocks.append(folded(text, TEXT_FEATURES))
        return side_by_side(blocks)


def _own_count(column: Structured) -> int:
    """A category needs one fewer than it has values, and one for a blank."""
    if not isinstance(column, Category):
        return column.width
    return len(column.values) or column.width


def _shared_count(columns: list[Structured]) -> int:
    """Where a category lists values, others are rare, so all such columns share their features."""
    return UNLISTED_BITS * any(isinstance(one, Category) and bool(one.values) for one in columns)


def _linear_count(columns: list[Structured]) -> int:
    return 1 + _shared_count(columns) + min(sum(map(_own_count, columns)), _MOST_LINEAR)


def _linear(columns: list[Structured], share: float) -> tuple[NDArray[np.float64], ...]:
    """Inputs × features, and the constant. Too many columns are hashed, with signs, into fewer."""
    weights = np.zeros((sum(column.width for column in columns), _linear_count(columns)))
    first = 1 + _shared_count(columns)
    start, done, length = 0, 0, 1.0
    for index, column in enumerate(columns):
        block, places = weights[start : start + column.width], done + np.arange(_own_count(column))
        draws = uniform(f"linear {index}", 2 * len(places)).reshape(2, -1)
        is_hashed = places >= _MOST_LINEAR
        places = np.where(is_hashed, (draws[0] * _MOST_LINEAR).astype(np.int64), places)
        is_negative = is_hashed & (draws[1] < 0.5)
        block[np.arange(len(places)), first + places] = np.where(is_negative, -1, 1)
        if not isinstance(column, Category):
            length += float(_variances(column).sum())
        elif listed := len(column.values):
            _make_contrasts(block, listed)
            signs = np.sign(uniform(f"unlisted {index}", UNLISTED_BITS) - 0.5)
            block[listed:-1, 1:first] = np.diag(signs)
            length += 1 - 1 / listed
        else:
            length += 1
        start, done = start + column.width, done + len(places)
    gain = math.sqrt(share / length)
    return gain * weights, gain * np.eye(1, weights.shape[1])[0]


def _make_contrasts(block: NDArray[np.float64], listed: int) -> None:
    """Listed values become Helmert contrasts, which are centred and keep their distances.

    On entry, row c - 1 holds the feature of the c-th contrast, and row `listed` - 1 the blank's.
    Value v has 1 in each later contrast and -v in its own, over that contrast's length.
    """
    block[-1], number = block[listed - 1], np.arange(1, listed)[:, None]
    contrasts = block[: listed - 1] / np.sqrt(number * (number + 1))
    block[listed - 1] = 0
    np.cumsum(contrasts[::-1], 0, out=block[: listed - 1][::-1])
    contrasts *= number
    block[1:listed] -= contrasts


def _variances(column: Structured) -> NDArray[np.float64]:
    if isinstance(column, Category):
        return np.append(np.full(UNLISTED_BITS, 1 / UNLISTED_BITS), 0)
    return np.array([_NUMBER_VARIANCE, 0] + [_PHASE_VARIANCE] * 6 * isinstance(column, Date))


def _waves(columns: list[Structured], count: int) -> tuple[NDArray[np.float64], ...]:
    """w, b, the mean of cos(w·x + b) over typical rows, and the gain that gives them a share."""
    widths, (low, high) = [column.width for column in columns], np.log(_FREQUENCIES)
    frequencies = np.exp(low + (high - low) * uniform("centred frequencies", count))
    weights = directions("centred waves", widths, count) * frequencies
    phases = 2 * math.pi * uniform("centred phases", count)
    means = np.exp(1j * phases)
    for column, block in zip(columns, np.split(weights, np.cumsum(widths)[:-1]), strict=True):
        if isinstance(column, Category) and column.values:
            means *= np.exp(1j * block[: len(column.values)]).mean(0)
        else:
            means *= np.exp(-_variances(column) @ block**2 / 2)
    length = max(float((1 - np.abs(means) ** 2).sum()) / 2, 1)
    return weights, phases, means.real, np.sqrt([(1 - _LINEAR_SHARE) / length])
