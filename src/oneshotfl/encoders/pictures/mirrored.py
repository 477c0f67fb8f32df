"""Layers in which half of the filters are mirror images of the others, with half the arithmetic.

Split a neighbourhood into its even part, which mirroring keeps, and its odd part, whose sign it
changes. If these give a filter the responses e and o, the whole gives it e + o and its mirror
image e − o, so one product of half the size serves both.

This is for a CPU, and takes exactly `GROUP` pictures. Inputs have the pictures last, so that every
copy is of a long run. Results are (filters, mirror images) × cells × pictures × channels. No
gradient passes, and nothing here can be traced.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.encoders.pictures.patches import PATCH, POSITIONS

GROUP = 16
_FILTERS_AT_ONCE = 128


class FirstLayer:
    """Both signs of the responses to scaled patches, averaged in cells and blurred on each axis."""

    def __init__(self, filters: Tensor, threshold: float, blur: Tensor) -> None:
        own = filters.chunk(2, 1)[0].double()
        self.filters = [(_inverse(fold).T @ own).float() for fold in _folds(1, 3, PATCH)]
        self.threshold, self.cell = threshold, POSITIONS // len(blur)
        self.blur = blur / self.cell
        shape = 2, 2, self.cell, len(blur), self.cell, GROUP
        places = torch.arange(torch.Size(shape).numel()).view(shape)
        self.by_cell = places.permute(1, 3, 5, 0, 2, 4).reshape(-1, self.cell**2)

    def __call__(self, centred: Tensor, scales: Tensor) -> Tensor:
        cells, places = len(self.blur), self.cell * POSITIONS * GROUP
        parts = [part.split(places, 2) for part in _neighbourhoods(centred[None], PATCH)]
        scaled = [centred.new_empty(part[0].shape) for part in parts]
        patches = [part.flatten(0, 1).T for part in scaled]
        signs, sums = centred.new_empty(4 * places, self.filters[0].shape[1]), []
        above, below = signs.chunk(2)
        for row, row_scales in enumerate(scales.view(cells, places)):  # a row fits in the cache
            for part, out in zip(parts, scaled, strict=True):
                torch.mul(part[row], row_scales, out=out)
            _respond(patches, self.filters, below)
            torch.clamp(below, min=self.threshold, out=above)
            below.clamp_(max=-self.threshold)
            totals = functional.embedding_bag(self.by_cell, signs, mode="sum")
            excess = totals.abs_().sub_(self.cell**2 * self.threshold)
            sums.append(self.blur @ excess.view(2, cells, -1))
        means = self.blur @ torch.stack(sums, 1).flatten(2)
        return _square_root(means).view(2, cells**2, GROUP, -1)


class SecondLayer:
    """The same for whitened neighbourhoods. Whitening commutes with mirroring, so it splits too."""

    def __init__(
        self,
        side: int,
        whitening: Tensor,
        softness: float,
        filters: Tensor,
        threshold: float,
        blur: Tensor,
    ) -> None:
        self.side, self.softness, self.threshold = side, softness, threshold
        self.channels = len(whitening) // (2 * side**2)
        self.blur = torch.stack([blur, blur, -blur, -blur])
        self.whitening, self.filters = [], []
        for channels_first in _folds(2, self.channels, side):
            fold = channels_first.unflatten(1, (-1, side**2)).mT.flatten(1)
            axes = functional.normalize(fold, dim=1)
            self.whitening.append((axes @ whitening.T.double() @ _inverse(fold)).float())
            own = axes @ filters.chunk(2, 1)[0].double()
            self.filters.append(own.float().split(_FILTERS_AT_ONCE, 1))

    def __call__(self, maps: Tensor) -> Tensor:
        padded = functional.pad(maps[:, : self.channels], (0, 0, *[self.side // 2] * 4))
        parts = zip(self.whitening, _neighbourhoods(padded, self.side), strict=True)
        even, odd = (whitening @ part.flatten(0, 1) for whitening, part in parts)
        scales = even.square().addcmul_(odd, odd).sum(0).add_(self.softness).rsqrt_()
        whitened = [part.mul_(scales).T for part in (even, odd)]
        signs, means = maps.new_empty(4 * len(scales), _FILTERS_AT_ONCE), []
        above, below = signs.chunk(2)
        for filters in zip(*self.filters, strict=True):
            _respond(whitened, filters, below)
            torch.sub(below, self.threshold, out=above).relu_()
            below.add_(self.threshold).clamp_(max=0)
            pooled = self.blur @ signs.view(4, -1, GROUP * _FILTERS_AT_ONCE)
            means.append(pooled.view(2, 2, -1, GROUP, _FILTERS_AT_ONCE))
        return _square_root(torch.cat([some[sign] for sign in (0, 1) for some in means], 3))


def mix(first: Tensor, second: Tensor) -> None:
    """Put their sum in the first, and their difference in the second."""
    torch.sub(first.add_(second), second, alpha=2, out=second)


def _respond(parts: Sequence[Tensor], filters: Sequence[Tensor], out: Tensor) -> None:
    """The filters' responses, and below them their mirror images'."""
    halves = out.chunk(2)
    for part, own, half in zip(parts, filters, halves, strict=True):
        torch.mm(part, own, out=half)
    mix(*halves)


def _neighbourhoods(maps: Tensor, side: int) -> Iterator[Tensor]:
    """The even part and then the odd part, each as lines × `side` × places.

    Maps are parities × channels × rows × columns × pictures. A picture has only even channels.
    """
    columns, middle = maps.unfold(3, side, 1).unbind(5), side // 2
    pairs = [(columns[at], columns[-1 - at]) for at in range(middle)]
    kept, changed = [*(a + b for a, b in pairs), columns[middle]], [a - b for a, b in pairs]
    for of_even, of_odd in ((kept, changed), (changed, kept)):
        lines = torch.cat([*(one[:1] for one in of_even), *(one[1:] for one in of_odd)])
        _, _, rows, row = lines.flatten(3).shape
        # A neighbourhood's next row is the same line, one row further on.
        yield lines.view(-1, rows * row).unfold(1, (rows - side + 1) * row, row)


def _folds(parities: int, channels: int, side: int) -> list[Tensor]:
    """The two matrices that take one neighbourhood to its parts."""
    units = torch.eye(parities * channels * side**2, dtype=torch.float64)
    parts = _neighbourhoods(units.view(parities, channels, side, side, -1), side)
    return [part.flatten(0, 1) for part in parts]


def _inverse(fold: Tensor) -> Tensor:
    """The pseudo-inverse, since the rows are at right angles."""
    return fold.T / fold.square().sum(1)


def _square_root(values: Tensor) -> Tensor:
    """MKL's own takes a slow path at every zero."""
    return values.rsqrt_().reciprocal_()
