"""FedOV's destruction operations, which turn a picture into an example of "unknown".

Each takes N × C × S × S pictures and draws its own settings for every picture in one go.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.devices import sent

Draws = NDArray[Any]
Operation = Callable[[Tensor, Generator], Tensor]


def destroy(images: Tensor, rng: Generator) -> Tensor:
    return apply_drawn(OPERATIONS, images, rng)


def apply_drawn(operations: Mapping[Operation, int], images: Tensor, rng: Generator) -> Tensor:
    """One operation for each picture, drawn by weight. Each operation runs once, on its share."""
    weights = np.array(list(operations.values()))
    drawn = rng.choice(len(weights), len(images), p=weights / weights.sum())
    changed = torch.empty_like(images)
    for index, operation in enumerate(operations):
        rows = beside(images, np.flatnonzero(drawn == index))
        if len(rows):
            changed[rows] = operation(images[rows], rng)
    return changed


def crop(images: Tensor, rng: Generator) -> Tensor:
    """Keep 10 to 33% of the area and enlarge it, bilinearly, to the full size."""
    side = images.shape[-1]
    start, length = _rectangles(len(images), side, (0.10, 0.33), 4 / 3, rng)
    pixels = np.arange(side)
    source = start + np.clip((pixels + 0.5) * length / side - 0.5, 0, length - 1)
    return _mix_lines(images, np.maximum(0, 1 - np.abs(source[..., None] - pixels)))


def blur(images: Tensor, rng: Generator) -> Tensor:
    """A near-box Gaussian, 3 to 9 pixels tall and 1 to 5 wide, reflected at the edges."""
    count, side = len(images), images.shape[-1]
    radius = np.stack([rng.integers(1, 5, count), rng.integers(0, 3, count)])[..., None]
    offsets = np.arange(-4, 5)
    taps = np.exp(-0.5 * (offsets / rng.uniform(10, 100, (count, 1))) ** 2)
    taps = taps * (np.abs(offsets) <= radius)
    reflected = side - 1 - np.abs(side - 1 - np.abs(offsets[:, None] + np.arange(side)))
    shifts = np.eye(side)[reflected]
    return _mix_lines(
        images, np.einsum("ant,tij->anij", taps / taps.sum(-1, keepdims=True), shifts)
    )


def erase(images: Tensor, rng: Generator) -> Tensor:
    """Black out a rectangle of 33 to 50% of the area."""
    side = images.shape[-1]
    start, length = _rectangles(len(images), side, (0.33, 0.50), 3.3, rng)
    rows, columns = (np.arange(side) >= start) & (np.arange(side) < start + length)
    return images.masked_fill(beside(images, rows[:, None, :, None] & columns[:, None, None]), 0)


def copy_or_swap(images: Tensor, rng: Generator) -> Tensor:
    """Along one axis, copy half the picture a quarter or more away, or swap the halves."""
    count, side = len(images), images.shape[-1]
    half, lines = side // 2, np.arange(side)
    starts = np.arange(half + 1)
    far_apart = np.argwhere(np.abs(starts[:, None] - starts) >= side // 4)
    origin, place = far_apart[rng.integers(len(far_apart), size=count)].T[..., None]
    copied = np.where((lines >= place) & (lines < place + half), lines - place + origin, lines)
    moved = np.where(rng.random((count, 1)) < 2 / 3, copied, (lines + half) % side)
    along_rows = rng.random((count, 1)) < 0.5
    rows, columns = np.where(along_rows, moved, lines), np.where(along_rows, lines, moved)
    return take_pixels(images, rows[:, :, None] * side + columns[:, None])


def turn(images: Tensor, rng: Generator) -> Tensor:
    """In a band of half the height, turn the left and right squares by 90°, 180° or 270°."""
    count, side = len(images), images.shape[-1]
    half, pixels = side // 2, np.arange(side * side).reshape(side, side)
    squares = np.hsplit(pixels[:half], 2)
    bands = np.stack(
        [np.hstack([np.rot90(part, turns) for part in squares]) for turns in (1, 2, 3)]
    )
    top = rng.integers(half + 1, size=(count, 1))
    sources = np.tile(pixels, (count, 1, 1))
    band = bands[rng.integers(3, size=count)] + side * top[..., None]
    sources[np.arange(count)[:, None], top + np.arange(half)] = band
    return take_pixels(images, sources)


OPERATIONS: dict[Operation, int] = {
    crop: 1,
    blur: 1,
    erase: 1,
    copy_or_swap: 2,
    turn: 2,
}


def beside(images: Tensor, draws: Draws) -> Tensor:
    """Draws as a tensor on the pictures' device. Drawing in NumPy keeps them device-independent."""
    dtype = images.dtype if draws.dtype.kind == "f" else None
    return sent(torch.as_tensor(draws, dtype=dtype), images.device)


def take_pixels(images: Tensor, sources: Draws) -> Tensor:
    """`sources[n, y, x]` is the flat position in picture n that lands at (y, x)."""
    index = beside(images, sources).flatten(1)[:, None].expand(-1, images.shape[1], -1)
    return images.flatten(2).gather(2, index).view(images.shape)


def _mix_lines(images: Tensor, weights: Draws) -> Tensor:
    """Apply a 2 × N × S × S pair of linear maps, to the rows and to the columns."""
    maps = beside(images, weights)[:, :, None]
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
