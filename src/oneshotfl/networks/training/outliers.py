"""More ways to make examples of "other" than FedOV's destruction."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.formats.columns import Category, Table
from oneshotfl.networks.training.augmentation import other_turns
from oneshotfl.networks.training.destruction import scramble, tensor_like
from oneshotfl.networks.training.pixmix import Fractals

_WARP_KNOTS = 4
_WARP = 0.25


def turned(images: Tensor, rng: Generator) -> Tensor:
    """Each picture turned by 90°, 180° or 270°."""
    turns = tensor_like(images, rng.integers(3, size=len(images)))
    return torch.stack(other_turns(images))[turns, tensor_like(images, np.arange(len(images)))]


def warped(images: Tensor, rng: Generator) -> Tensor:
    """Bent out of shape by a smooth random field: the same strokes and textures, another thing."""
    count, side = len(images), images.shape[-1]
    knots = tensor_like(images, rng.normal(0, _WARP, (count, 2, _WARP_KNOTS, _WARP_KNOTS)))
    field = functional.interpolate(knots, side, mode="bicubic", align_corners=True)
    lines = torch.linspace(-1, 1, side, device=images.device)
    grid = torch.stack(torch.meshgrid(lines, lines, indexing="xy"), 2) + field.permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=True)


class Synthetic:
    """Fractals, blended with blends of two of the site's pictures. For features, noise."""

    def __init__(self) -> None:
        self._fractals = Fractals()

    def __call__(self, images: Tensor, rng: Generator) -> Tensor:
        count = len(images)
        if images.dim() == 2:
            return functional.normalize(tensor_like(images, rng.normal(size=images.shape)), dim=1)
        bank = self._fractals.bank_for(images, rng)
        fractals = bank[tensor_like(images, rng.integers(len(bank), size=count))]
        # Among grey pictures, colour would give them away.
        is_grey = (images[:, :1] == images[:, 1:]).all()
        fractals = torch.where(is_grey, fractals.mean(1, keepdim=True), fractals)
        blends = (images + images[tensor_like(images, rng.permutation(count))].rot90(1, (2, 3))) / 2
        return torch.lerp(blends, fractals, tensor_like(images, rng.random((count, 1, 1, 1))))


_LEAST_REDRAWN = 0.3
_STRETCHES = (0.5, 2.0)
_BLANK_CHANCE = 0.02


class TableOutliers:
    """Each is made from one row and the task, and nothing else.

    Half have columns drawn again from the task's scales, so every site learns to tell its rows from
    one shared background. The rest move along their line through the task's centre, which keeps the
    correlations of real rows, as another site's classes would.
    """

    def __init__(self, table: Table) -> None:
        columns = list(table.structured.values())
        self.widths = np.array([column.width for column in columns], np.int64)
        self.starts = np.cumsum(self.widths) - self.widths
        self.is_category = np.array([isinstance(column, Category) for column in columns], bool)
        self.listed = np.array([len(getattr(column, "values", ())) for column in columns])
        self.boundary = table.structured_width
        self.is_quantity = np.isin(np.arange(self.boundary), self.starts[~self.is_category])

    def __call__(self, rows: Tensor, rng: Generator) -> Tensor:
        structured, text = rows[:, : self.boundary], rows[:, self.boundary :]
        if self.boundary:
            is_moved = tensor_like(
                rows, (rng.random((len(rows), 1)) < 0.5) & self.is_quantity.any()
            )
            structured = self._moved(structured, rng).where(
                is_moved, self._redrawn(structured, rng)
            )
        return torch.cat([structured, scrambled(text, rng) if text.numel() else text], 1)

    def _moved(self, rows: Tensor, rng: Generator) -> Tensor:
        steps = rng.choice([-1, 1], (len(rows), 1)) * rng.uniform(*_STRETCHES, (len(rows), 1))
        return rows * tensor_like(rows, 1 + steps * self.is_quantity)

    def _redrawn(self, rows: Tensor, rng: Generator) -> Tensor:
        shape = (len(rows), len(self.widths))
        draws = rng.random(shape)
        is_redrawn = draws < rng.uniform(_LEAST_REDRAWN, 1, (len(rows), 1))
        is_redrawn |= draws == draws.min(1, keepdims=True)
        is_redrawn = np.repeat(is_redrawn, self.widths, 1)
        return torch.where(
            tensor_like(rows, is_redrawn), tensor_like(rows, self._background(shape, rng)), rows
        )

    def _background(self, shape: tuple[int, int], rng: Generator) -> np.ndarray:
        """Normal numbers and dates, any listed category, and now and then a blank."""
        drawn = np.zeros((shape[0], self.boundary), np.float32)
        is_blank = rng.random(shape) < _BLANK_CHANCE
        offsets = np.where(self.is_category, (rng.random(shape) * self.listed).astype(np.int64), 0)
        offsets = np.where(is_blank, np.where(self.is_category, self.widths - 1, 1), offsets)
        values = np.where(self.is_category | is_blank, 1, rng.normal(size=shape))
        np.put_along_axis(drawn, self.starts + offsets, values, 1)
        for start in self.starts[~self.is_category & (self.widths > 2)]:  # a date's three phases
            angles = rng.uniform(0, 2 * np.pi, (shape[0], 3))
            drawn[:, start + 2 : start + 8] = np.hstack([np.cos(angles), np.sin(angles)]) / 2
        return drawn


def scrambled(rows: Tensor, rng: Generator) -> Tensor:
    """For hashed text and embeddings: values in the wrong places, at the row's own length."""
    return scramble(rows, rng).mul(rows.norm(dim=1, keepdim=True))
