"""Convolution and 2 × 2 max-pooling as wide matrix products, for narrow networks on a CPU.

Library convolutions vectorise over channels, and these networks have only 3 to 16. Here maps are
channels × height × width × pictures, so every operation runs along the pictures instead. The two
columns of a pooling window are folded into one kernel with twice the outputs. Only the width is
unrolled, into "lines": the lines under a kernel are then one matrix, which is read in place.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional


def convolve_and_pool(
    maps: Tensor, kernels: Tensor, padding: int = 0, *, moments: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`max_pool2d(conv2d(maps, kernels), 2)`, in as many groups as the maps have channels for.

    With `moments`, the second result is 2 × outputs: the mean and the mean square of each output
    before pooling, as batch norm needs them.
    """
    pooled, found = _ConvolveAndPool.apply(maps, kernels, padding, moments)  # type: ignore[no-untyped-call]
    return pooled, found


def pictures_last(images: Tensor) -> Tensor:
    """N × C × H × W as a contiguous C × H × W × N."""
    return _transposed(images.flatten(1)).view(*images.shape[1:], -1)


def pictures_first(maps: Tensor) -> Tensor:
    return _transposed(maps.flatten(0, 2)).view(-1, *maps.shape[:3])


class FoldedLayer:
    """One convolution and pooling for maps of one shape, with its gradients worked by hand.

    Buffers and views are made once, so that repeated passes cost their arithmetic and no more.
    The gradients are those of the latest pass.
    """

    def __init__(self, kernels: Tensor, shape: Sequence[int], padding: int = 0) -> None:
        channels, height, width, self._pictures = shape
        self._size = kernels.shape[3]
        groups, trimmed = channels // kernels.shape[1], self._size - 1 - 2 * padding
        rows, pairs = height - trimmed, (width - trimmed) // 2
        self._unroll, self._roll_up = _unrolling(
            (channels, height, width), kernels.shape[1], self._size, padding
        )
        self._kernels = _folded(kernels, groups).flatten(2)
        self.pooled_shape = len(kernels), rows // 2, pairs, self._pictures

        # Groups × rows × (left, right) × outputs × (pairs of columns × pictures).
        shape = groups, rows, 2, len(kernels) // groups, pairs * self._pictures
        self._responses = kernels.new_empty(shape)
        self._across = kernels.new_empty(shape[:2] + shape[3:])
        self._sides, self._levels = self._responses.unbind(2), _even_and_odd(self._across)
        repeated = self._kernels[:, None].expand(-1, rows, -1, -1)
        self._products = list(zip(repeated, self._responses.flatten(2, 3), strict=True))

    def __call__(self, maps: Tensor) -> Tensor:
        self._lines = self._unroll(maps)
        pairs = zip(self._products, _windows(self._lines, self._size), strict=True)
        for (kernel, responses), windows in pairs:
            torch.bmm(kernel, windows, out=responses)
        torch.maximum(*self._sides, out=self._across)
        pooled = maps.new_empty(self.pooled_shape)
        torch.maximum(*self._levels, out=self._by_row(pooled))
        return pooled

    def moments(self) -> Tensor:
        squares = torch.linalg.vector_norm(self._responses, dim=4).square()
        sums = torch.stack([self._responses.sum(4), squares]).sum((2, 3))
        return sums.flatten(1) / self._count

    def receive(self, to_pooled: Tensor, to_moments: Tensor | None = None) -> None:
        """Take the gradients of the results back through the pooling."""
        buffers = self._backward
        _route(self._by_row(to_pooled.contiguous()), self._levels, buffers.levels)
        _route(buffers.across, self._sides, buffers.sides)
        if to_moments is not None:
            to_mean, to_square = to_moments.view(2, len(self._across), 1, 1, -1, 1) / self._count
            buffers.responses.addcmul_(self._responses, 2 * to_square).add_(to_mean)

    def to_maps(self) -> Tensor:
        to_lines, products = self._spreading
        to_lines.zero_()
        for windows, kernels, rows in products:
            windows.baddbmm_(kernels, rows)
        return self._roll_up(to_lines.view(-1, self._pictures))

    def to_kernels(self) -> Tensor:
        to_responses, size = self._backward.responses.flatten(2, 3), self._size
        pairs = zip(to_responses, _windows(self._lines, size), strict=True)
        to_folded = torch.stack([(own @ windows.mT).sum(0) for own, windows in pairs])
        groups, _, outputs, _ = self._across.shape
        left, right = to_folded.view(groups, 2, outputs, size, -1, size + 1).unbind(1)
        return (left[..., :-1] + right[..., 1:]).flatten(0, 1).transpose(1, 2)

    @cached_property
    def _backward(self) -> "_Gradients":
        responses, across = torch.empty_like(self._responses), torch.empty_like(self._across)
        return _Gradients(responses, responses.unbind(2), across, _even_and_odd(across))

    @cached_property
    def _spreading(self) -> tuple[Tensor, list[tuple[Tensor, Tensor, Tensor]]]:
        """The lines' gradient, and the products that add each row of responses to its window.

        Neighbouring windows overlap, so a product takes only those a kernel's height apart.
        """
        to_lines, size = torch.empty_like(self._lines), self._size
        to_responses, kernels = (
            self._backward.responses.flatten(2, 3),
            self._kernels.mT.contiguous(),
        )
        products = []
        for windows, kernel, rows in zip(
            _windows(to_lines, size), kernels, to_responses, strict=True
        ):
            for first in range(min(size, len(rows))):
                apart = rows[first::size]
                products.append((windows[first::size], kernel.expand(len(apart), -1, -1), apart))
        return to_lines, products

    @property
    def _count(self) -> int:
        return 4 * math.prod(self.pooled_shape[1:])

    def _by_row(self, pooled: Tensor) -> Tensor:
        groups, _, outputs, length = self._across.shape
        return pooled.view(groups, outputs, -1, length).transpose(1, 2)


class _Gradients(NamedTuple):
    responses: Tensor
    sides: Sequence[Tensor]
    across: Tensor
    levels: Sequence[Tensor]


class _ConvolveAndPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, kernels: Tensor, padding: int, moments: bool
    ) -> tuple[Tensor, Tensor | None]:
        ctx.layer = layer = FoldedLayer(kernels, maps.shape, padding)
        return layer(maps), layer.moments() if moments else None

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        layer, (needs_maps, needs_kernels, *_) = ctx.layer, ctx.needs_input_grad
        del ctx.layer  # frees its buffers now, as autograd does for its own
        layer.receive(*gradients)
        to_maps = layer.to_maps() if needs_maps else None
        return to_maps, layer.to_kernels() if needs_kernels else None, None, None


def _transposed(matrix: Tensor) -> Tensor:
    # Shuffling the channels of one pixel is a transposition, and PyTorch's only vectorised one.
    pixel = matrix.contiguous().view(1, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix))


def _folded(kernels: Tensor, groups: int) -> Tensor:
    """Groups × (2 × outputs) × k × (channels × (k + 1)): each kernel at the left, and the right."""
    by_row = kernels.unflatten(0, (groups, -1)).transpose(2, 3)
    folded = kernels.new_zeros(groups, 2, *by_row.shape[1:-1], by_row.shape[-1] + 1)
    folded[:, 0, ..., :-1] = folded[:, 1, ..., 1:] = by_row
    return folded.flatten(4).flatten(1, 2)


class _RowSums(NamedTuple):
    """A sparse matrix of ones, which makes each run of pictures a sum of other runs."""

    sources: Tensor
    starts: Tensor
    shape: tuple[int, ...]

    @classmethod
    def of(cls, sources: Tensor, targets: Tensor, runs: int, shape: tuple[int, ...]) -> "_RowSums":
        counts = targets.bincount(minlength=runs)
        return cls(sources[targets.argsort(stable=True)], counts.cumsum(0) - counts, shape)

    def __call__(self, values: Tensor) -> Tensor:
        # Several times faster than strided copies and additions, and it pads for nothing.
        runs = values.detach().contiguous().view(-1, values.shape[-1])
        sums = functional.embedding_bag(self.sources, runs, self.starts, mode="sum")
        return sums.view(self.shape)


@cache
def _unrolling(
    shape: tuple[int, ...], channels: int, size: int, padding: int
) -> tuple[_RowSums, _RowSums]:
    """From maps to lines, and its adjoint, from lines back to maps.

    Lines are groups × rows × (channels × taps) × (pairs of columns × pictures).
    """
    places = torch.arange(math.prod(shape)).view(-1, channels, *shape[1:]).transpose(1, 2)
    padded = functional.pad(places, (padding, padding, 0, 0, padding, padding), value=-1)
    taps = padded.unfold(3, size + 1, 2).mT
    in_maps, in_lines = taps[taps >= 0], (taps.flatten() >= 0).nonzero().flatten()
    lines = (*taps.shape[:2], channels * (size + 1), -1)
    unroll = _RowSums.of(in_maps, in_lines, taps.numel(), lines)
    return unroll, _RowSums.of(in_lines, in_maps, places.numel(), (*shape, -1))


def _windows(lines: Tensor, size: int) -> Tensor:
    """Each run of `size` rows as one matrix. The runs overlap, and nothing is copied."""
    groups, height, depth, length = lines.shape
    return lines.as_strided((groups, height - size + 1, size * depth, length), lines.stride())


def _even_and_odd(rows: Tensor) -> Sequence[Tensor]:
    return torch.unflatten(rows, 1, (-1, 2)).unbind(2)


def _route(gradient: Tensor, rivals: Sequence[Tensor], out: Sequence[Tensor]) -> None:
    """Give the gradient to the larger of two rivals, or to the first of equals."""
    torch.ge(*rivals, out=out[0]).mul_(gradient)  # as floats: booleans do not vectorise
    torch.sub(gradient, out[0], out=out[1])
