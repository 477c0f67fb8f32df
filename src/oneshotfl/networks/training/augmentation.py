"""Changes to a batch of pictures that keep each picture's class."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from oneshotfl.networks import TURNS
from oneshotfl.networks.training.destruction import take_pixels, tensor_like


def varied(
    images: Tensor, rng: Generator, *, mirror: bool, most_shift: int, black_edge: bool = False
) -> Tensor:
    """Features pass unchanged: their encoder has already seen to mirroring."""
    if images.dim() == 2:
        return images
    images = mirrored(images, rng) if mirror else images
    return shift(images, most_shift, rng, black_edge=black_edge) if most_shift else images


def mirrored(images: Tensor, rng: Generator) -> Tensor:
    """Mirror half of the pictures, left to right."""
    chosen = tensor_like(images, rng.random((len(images), 1, 1, 1)) < 0.5)
    return torch.where(chosen, images.flip(-1), images)


def shift(images: Tensor, most: int, rng: Generator, *, black_edge: bool = False) -> Tensor:
    """Move each picture by up to `most` pixels along both axes. Its edge is repeated, or black."""
    side = images.shape[-1]
    offsets = rng.integers(-most, most + 1, (2, len(images), 1))
    lines = np.arange(side) + offsets
    rows, columns = kept = np.clip(lines, 0, side - 1)
    moved = take_pixels(images, rows[:, :, None] * side + columns[:, None])
    if not black_edge:
        return moved
    in_rows, in_columns = lines == kept
    return moved * tensor_like(images, in_rows[:, None, :, None] & in_columns[:, None, None])


def other_turns(images: Tensor) -> list[Tensor]:
    """The batch turned by 90°, 180° and 270°."""
    return [images.rot90(turns, (2, 3)) for turns in range(1, TURNS)]
