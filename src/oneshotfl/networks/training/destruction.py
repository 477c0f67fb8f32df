"""FedOV's destruction operations, which turn a picture into an example of "unknown".

Each takes N × C × S × S pictures and draws its own settings for every picture in one go.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import sent

Draws = NDArray[Any]
Operation = Callable[[Tensor, Generator], Tensor]

_BLUR_OFFSETS = np.arange(-4, 5)
_LEAST_MOVED = 0.5


def destroy(images: Tensor, rng: Generator) -> Tensor:
    return scramble(images, rng) if images.dim() == 2 else apply_drawn(OPERATIONS, images, rng)


def scramble(features: Tensor, rng: Generator) -> Tensor:
    """For an encoder's features: put half or more of each row's values in the wrong places."""
    count, width = features.shape
    is_moved = rng.random((count, width), np.float32) < rng.uniform(_LEAST_MOVED, 1, (count, 1))
    moved = features[:, tensor_like(features, rng.permutation(width))]
    return functional.normalize(
        torch.where(tensor_like(features, is_moved), moved, features), dim=1
    )


def apply_drawn(operations: Mapping[Operation, int], images: Tensor, rng: Generator) -> Tensor:
    """One operation for each picture, drawn by weight. Each operation runs once, on its share."""
    weights = np.array(list(operations.values()))
    drawn = rng.choice(len(weights), len(images), p=weights / weights.sum())
    changed = torch.empty_like(images)
    for index, operation in enumerate(operations):
        rows = tensor_like(images, np.flatnonzero(drawn == index))
        if len(rows):
            changed.index_copy_(0, rows, operation(images.index_select(0, rows), rng))
    return changed


def crop(images: Tensor, rng: Generator) -> Tensor:
    """Keep 10 to 33% of the area and enlarge it, bilinearly, to the full size."""
    side = images.shape[-1]
    start, length = _rectangles(len(images), side, (0.10, 0.33), 4 / 3, rng)
    pixels = np.arange(side)
    source = start + np.clip((pixels + 0.5) * length / side - 0.5, 0, length - 1)
    return _mix_lines(images, np.maximum(0, 1 - np.abs(source[..., None] - pixels)))


def blur(images: Tensor, rng: Generator, *, either_axis: bool = False) -> Tensor:
    """A near-box Gaussian, 3 to 9 pixels tall and 1 to 5 wide, reflected at the edges."""
    count, side = len(images), images.shape[-1]
    radius = np.stack([rng.integers(1, 5, count), rng.integers(0, 3, count)])[..., None]
    if either_axis:
        radius = np.where(rng.random((count, 1)) < 0.5, radius, radius[::-1])
    taps = np.exp(-0.5 * (_BLUR_OFFSETS / rng.uniform(10, 100, (count, 1))) ** 2)
    taps = taps * (np.abs(_BLUR_OFFSETS) <= radius)
    shifts = _reflected_shifts(side)
    weights = (taps / taps.sum(-1, keepdims=True)).astype(shifts.dtype) @ shifts
    return _mix_lines(images, weights.reshape(2, count, side, side))


def erase(images: Tensor, rng: Generator, *, fill: float = 0) -> Tensor:
    """Paint over a rectangle of 33 to 50% of the area."""
    side = images.shape[-1]
    start, length = _rectangles(len(images), side, (0.33, 0.50), 3.3, rng)
    rows, columns = (np.arange(side) >= start) & (np.arange(side) < start + length)
    return images.masked_fill(
        tensor_like(images, rows[:, None, :, None] & columns[:, None, None]), fill
    )


def copy_or_swap(images: Tensor, rng: Generator) -> Tensor:
    """Along one axis, copy half the picture a quarter or more away, or swap the halves."""
    count, side = len(images), images.shape[-1]
    half, lines = side // 2, np.arange(side)
    far_apart = _far_apart(side)
    origin, place = far_apart[rng.integers(len(far_apart), size=count)].T[..., None]
    copied = np.where((lines >= place) & (lines < place + half), lines - place + origin, lines)
    moved = np.where(rng.random((count, 1)) < 2 / 3, copied, (lines + half) % side)
    along_rows = rng.random((count, 1)) < 0.5
    rows, columns = np.where(along_rows, moved, lines), np.where(along_rows, lines, moved)
    return take_pixels(images, rows[:, :, None] * side + columns[:, None])


def turn(images: Tensor, rng: Generator) -> Tensor:
    """In a band of half the height, turn the left and right squares by 90°, 180° or 270°."""
    count, side = len(images), images.shape[-1]
    sources = _turned_bands(side)
    top = rng.integers(sources.shape[1], size=count)
    return take_pixels(images, sources[rng.integers(3, size=count), top])


OPERATIONS: dict[Operation, int] = {
    crop: 1,
    blur: 1,
    erase: 1,
    copy_or_swap: 2,
    turn: 2,
}
_IN_AUTHORS_CODE: dict[Operation, Operation] = {
    blur: partial(blur, either_axis=True),
    erase: partial(erase, fill=0.5),  # they erase after normalising, where 0 is grey
}
destroy_as_authors: Operation = partial(
    apply_drawn, {_IN_AUTHORS_CODE.get(one, one): weight for one, weight in OPERATIONS.items()}
)


def tensor_like(images: Tensor, draws: Draws) -> Tensor:
    """Draws as a tensor on the pictures' device. Drawing in NumPy keeps them device-independent."""
    dtype = images.dtype if draws.dtype.kind == "f" else None
    return sent(torch.as_tensor(draws, dtype=dtype), images.device)


def take_pixels(images: Tensor, sources: Draws) -> Tensor:
    """`sources[n, y, x]` is the flat position in picture n that lands at (y, x)."""
    index = tensor_like(images, sources).flatten(1)[:, None].expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, index).view(images.shape)


@cache
def _reflected_shifts(side: int) -> Draws:
    """For each of the blur's offsets, the flattened matrix that moves a line by it."""
    reflected = side - 1 - np.abs(side - 1 - np.abs(_BLUR_OFFSETS[:, None] + np.arange(side)))
    shifts: Draws = np.eye(side, dtype=np.float32)[reflected]
    return shifts.reshape(len(_BLUR_OFFSETS), -1)


@cache
def _far_apart(side: int) -> Draws:
    """The pairs of starts of half-picture bands that lie a quarter of the side or more apart."""
    starts = np.arange(side // 2 + 1)
    return np.argwhere(np.abs(starts[:, None] - starts) >= side // 4)


@cache
def _turned_bands(side: int) -> Draws:
    """Turns × tops × S × S: every map of pixels that `turn` can draw."""
    half, pixels = side // 2, np.arange(side * side).reshape(side, side)
    sources = np.tile(pixels, (3, half + 1, 1, 1))
    for turns, top in np.ndindex(sources.shape[:2]):
        squares = np.hsplit(pixels[top : top + half], 2)
        band = np.hstack([np.rot90(square, turns + 1) for square in squares])
        sources[turns, top, top : top + half] = band
    return sources


def _mix_lines(images: Tensor, weights: Draws) -> Tensor:
    """Apply a 2 × N × S × S pair of linear maps, to the rows and to the columns."""
    maps = tensor_like(images, weights)[:, :, None]
    return maps[0] @ images @ maps[1].mT


def _rectangles(
    count: int, side: int, area: tuple[float, float], most_oblong: float, rng: Generator
) -> tuple[Draws, Draws]:
    """Starts and lengths, each 2 × N × 1, of rectangles that fit in the picture."""
    share = rng.uniform(*area, count)
    limit = np.log(np.minimum(most_oblong, 1 / share))
    aspect = np.exp(rng.uniform(-limit, limit))
    length = np.rint(side * np.sqrt([share * aspect, share / aspect])).astype(np.int64)[..., None]
    return rng.integers(side - length + 1), length
