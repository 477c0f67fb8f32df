"""PixMix (Hendrycks et al., 2022), batched: pictures mixed with fractals and themselves."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import sent
from oneshotfl.formats.images import SIDE
from oneshotfl.networks.training.destruction import Draws, Operation, apply_drawn, tensor_like

MOST_MIXES = 4
_FRACTALS = 128
_BETA = 3
_LEVELS = 256


def pixmix(images: Tensor, fractals: Tensor, rng: Generator) -> Tensor:
    """Start from the picture or an augmented copy; mix 0 to 4 times with a copy or a fractal."""
    mixed = torch.where(_coins(images, rng), augment(images, rng), images)
    mixes = rng.integers(MOST_MIXES + 1, size=len(images))
    for done in range(mixes.max()):
        rows = tensor_like(images, np.flatnonzero(mixes > done))
        originals = images[rows]
        drawn = fractals[tensor_like(images, rng.integers(len(fractals), size=len(rows)))]
        other = torch.where(_coins(originals, rng), augment(originals, rng), drawn)
        a, b = tensor_like(images, mixing_weights(len(rows), rng))[..., None, None, None]
        mixed[rows] = mix(mixed[rows], other, a, b, additive=_coins(originals, rng))
    return mixed


def mix(x: Tensor, z: Tensor, a: Tensor, b: Tensor, additive: Tensor) -> Tensor:
    """(a(2x − 1) + b(2z − 1) + 1) / 2 or (2x)^a (2z)^b / 2, clipped to [0, 1]."""
    added = (a * (2 * x - 1) + b * (2 * z - 1) + 1) / 2
    multiplied = (2 * x) ** a * (2 * z).clamp(min=1e-37) ** b / 2  # b may be negative
    return torch.where(additive, added, multiplied).clamp(0, 1)


def mixing_weights(count: int, rng: Generator) -> Draws:
    """2 × N values of a and b: half the time between the two pictures, else away from z."""
    low, other_low = rng.beta(1, _BETA, (2, count))
    return np.where(rng.random(count) < 0.5, [1 - low, other_low], [1 + low, -other_low])


class Fractals:
    """One bank for a whole training, drawn when it is first needed."""

    def __init__(self) -> None:
        self._bank: Tensor | None = None

    def bank_for(self, images: Tensor, rng: Generator) -> Tensor:
        if self._bank is None:
            self._bank = sent(make_fractals(_FRACTALS, rng), images.device)
        return self._bank


def make_fractals(count: int, rng: Generator) -> Tensor:
    """Attractors of random iterated function systems, coloured by the maps that reached them."""
    maps, walkers = 4, 4096
    left, _, right = np.linalg.svd(rng.normal(size=(count, maps, 2, 2)))
    contractions = left * rng.uniform(0.3, 0.8, (count, maps, 1, 2)) @ right
    offsets, tints = rng.uniform(-1, 1, (count, maps, 2)), rng.random((count, maps, 3))
    system = np.arange(count)[:, None]
    points, colours = np.zeros((count, walkers, 2)), np.zeros((count, walkers, 3))
    for chosen in rng.integers(maps, size=(10, count, walkers)):
        moved = np.einsum("nwij,nwj->nwi", contractions[system, chosen], points)
        points, colours = moved + offsets[system, chosen], (colours + tints[system, chosen]) / 2
    points -= points.min(1, keepdims=True)
    rows, columns = (points / points.max(1, keepdims=True) * (SIDE - 1)).round().astype(int).T
    pictures = np.tile(rng.random((count, 1, 1, 3)), (1, SIDE, SIDE, 1))
    pictures[system, rows.T, columns.T] = colours
    return torch.from_numpy(pictures).float().permute(0, 3, 1, 2).contiguous()


def augment(images: Tensor, rng: Generator) -> Tensor:
    """One of AugMix's nine operations for each picture, at its severity 3 of 10."""
    operations: dict[Operation, int] = {
        autocontrast: 1,
        equalise: 1,
        posterise: 1,
        solarise: 1,
        warp: 5,
    }
    return apply_drawn(operations, images, rng).clamp(0, 1)


def autocontrast(images: Tensor, rng: Generator) -> Tensor:
    darkest = images.amin((2, 3), keepdim=True)
    span = images.amax((2, 3), keepdim=True) - darkest
    return torch.where(span > 0, (images - darkest) / span, images)


def equalise(images: Tensor, rng: Generator) -> Tensor:
    """Flatten each channel's histogram."""
    levels = (images * (_LEVELS - 1)).round().long().flatten(2)
    counts = images.new_zeros(*levels.shape[:2], _LEVELS)
    ranks = counts.scatter_add_(2, levels, torch.ones_like(images).flatten(2)).cumsum(2)
    return autocontrast(ranks.gather(2, levels).view(images.shape) / levels.shape[2], rng)


def posterise(images: Tensor, rng: Generator) -> Tensor:
    """Keep the top 3 or 4 bits."""
    step = 2 ** (4 + (4 * _strengths(images, rng)).floor())
    return ((images * (_LEVELS - 1)).round() / step).floor() * step / (_LEVELS - 1)


def solarise(images: Tensor, rng: Generator) -> Tensor:
    return torch.where(images > 1 - _strengths(images, rng), 1 - images, images)


def warp(images: Tensor, rng: Generator) -> Tensor:
    """Rotate by up to 9°, or shear by up to 0.09 or move by up to 3 pixels along one axis."""
    count = len(images)
    signed = rng.uniform(0.01, 0.3, count) * rng.choice([-1, 1], count)
    turn, shear_x, shear_y, move_x, move_y = np.eye(5)[rng.integers(5, size=count)].T * signed
    cosine, sine = np.cos(turn * np.pi / 6), np.sin(turn * np.pi / 6)
    matrices = np.array(
        [
            [cosine, 0.3 * shear_x - sine, move_x * 2 / 3],
            [0.3 * shear_y + sine, cosine, move_y * 2 / 3],
        ]
    ).transpose(2, 0, 1)
    grid = functional.affine_grid(
        tensor_like(images, matrices), list(images.shape), align_corners=False
    )
    return functional.grid_sample(images, grid, align_corners=False)


def _strengths(images: Tensor, rng: Generator) -> Tensor:
    return tensor_like(images, rng.uniform(0.01, 0.3, (len(images), 1, 1, 1)))


def _coins(images: Tensor, rng: Generator) -> Tensor:
    return tensor_like(images, rng.random((len(images), 1, 1, 1)) < 0.5)
