"""A table's rows as continuous unknowns, so that gradient descent can choose categories too."""

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.data.tables.preparation import PHASE_LENGTH
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Table

_FARTHEST = 8.0
_RARE = 0.03
"""The share of guesses that start with a blank, or with a value that the task does not list."""


class RelaxedRows:
    """A guess is a prepared row, then for each category its share of being unlisted.

    A category may be a mixture of its values, and a cell may be partly blank.
    """

    def __init__(self, table: Table) -> None:
        self.width = table.structured_width
        numbers, phases, start = [], [], 0
        bits: list[int] = []
        owners: list[int] = []
        choices: list[list[int]] = []
        for column in table.structured.values():
            stop = start + column.width
            if isinstance(column, Category):
                listed, unlisted = start + len(column.values), self.width + len(choices)
                choices.append([unlisted, stop - 1, *range(start, listed)])
                bits += range(listed, stop - 1)
                owners += [unlisted] * UNLISTED_BITS
            else:
                numbers.append(start)
                if isinstance(column, Date):
                    phases += [[start + 2 + period, start + 5 + period] for period in range(3)]
            start = stop
        self.numbers, self.bits, self.owners = (
            torch.tensor(places, dtype=torch.long) for places in (numbers, bits, owners)
        )
        self.blanks = self.numbers + 1
        self.phases = torch.tensor(phases, dtype=torch.long).view(-1, 2)
        self.dated = self.phases[::3, :1].repeat_interleave(3, 0) - 1
        self.categories = [places[1:] for places in choices]
        """Each category's inputs for a blank and for its listed values."""
        self.unknowns = self.width + len(choices)
        # Categories with equally many values are handled as one block.
        self.choices = [
            torch.tensor([places for places in choices if len(places) == size])
            for size in sorted(set(map(len, choices)))
        ]

    def random(self, count: int, generator: torch.Generator) -> Tensor:
        guesses = torch.randn(count, self.unknowns, generator=generator)
        guesses[:, self.numbers] *= 0.8
        guesses[:, self.bits] *= 0.1
        guesses[:, self.blanks] = 0
        for places in self.choices:
            odds = torch.rand(count, *places.shape, generator=generator)
            odds[..., :2] *= 0.5 + _RARE
            guesses[:, places] = odds
        return self.bounded(guesses, firmness=2)

    def rows(self, guesses: Tensor) -> Tensor:
        factors = torch.ones_like(guesses)
        factors[:, self.numbers] = 1 - guesses[:, self.blanks]
        factors[:, self.phases] = 1 - guesses[:, self.dated]
        factors[:, self.bits] = guesses[:, self.owners] / UNLISTED_BITS**0.5
        return (guesses * factors)[:, : self.width]

    def jittered(self, guesses: Tensor, spread: float, generator: torch.Generator) -> Tensor:
        steps = spread * torch.randn(len(guesses), len(self.numbers), generator=generator)
        return guesses.index_add(1, self.numbers, steps)

    def nearest(self, mixtures: Tensor) -> Tensor:
        """Possible rows from blurred ones. A category with no share left has an unlisted value."""
        guesses = functional.pad(mixtures, (0, self.unknowns - self.width))
        guesses[:, self.bits] *= UNLISTED_BITS**0.5
        for unlisted, places in enumerate(self.categories, self.width):
            guesses[:, unlisted] = 1 - guesses[:, places].sum(1)
        return self.rows(self.rounded(guesses))

    def bounded(self, guesses: Tensor, firmness: float = 0) -> Tensor:
        """The nearest mixtures, each leaning further to its likeliest value by `firmness`."""
        guesses = guesses.clamp(-_FARTHEST, _FARTHEST)
        guesses[:, self.blanks] = (0.5 + (guesses[:, self.blanks] - 0.5) * (1 + firmness)).clamp(
            0, 1
        )
        guesses[:, self.bits] = (guesses[:, self.bits] * (1 + firmness)).clamp(-1, 1)
        guesses[:, self.phases] = PHASE_LENGTH * functional.normalize(
            guesses[:, self.phases], dim=2
        )
        for places in self.choices:
            guesses[:, places] = on_simplex(guesses[:, places] * (1 + firmness))
        return guesses

    def rounded(self, guesses: Tensor) -> Tensor:
        return self.bounded(guesses, firmness=1e5)


def on_simplex(values: Tensor) -> Tensor:
    """The nearest shares that sum to one along the last axis (Duchi et al., 2008)."""
    values = values - values.amax(-1, keepdim=True)
    totals = values.sort(descending=True).values.cumsum(-1)
    excess = ((totals - 1) / torch.arange(1, values.shape[-1] + 1)).amax(-1, keepdim=True)
    return (values - excess).clamp(min=0)
