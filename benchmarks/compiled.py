"""A plugin that runs the networks `small` and `compact` through C, so that a CPU can train longer.

Only the convolutional blocks are replaced. They give the same values and gradients, up to rounding
in float32; dropout takes other draws. It needs GCC, and gains most with AVX-512.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from oneshotfl.methods.monoclass import teachers
from oneshotfl.networks import BODIES, bodies, stacked

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
GROUP = LANES // 4
_ALONG_AN_AXIS = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
)
_KERNEL_TRANSFORM = torch.kron(_ALONG_AN_AXIS, _ALONG_AN_AXIS) / 24**2

Pending = tuple[Tensor, Tensor, float]
"""Pooled maps, with the factors and the dropout that the next layer applies as it reads them."""


class _Activation(ctypes.Structure):
    _fields_ = (
        ("factors", ctypes.c_void_p),
        ("seed", ctypes.c_uint32),
        ("dropped_below", ctypes.c_uint32),
    )

    @classmethod
    def of(cls, factors: Tensor | None, dropped: float) -> "_Activation":
        seed = int(torch.randint(2**31, ())) if dropped else 0
        return cls(None if factors is None else factors.data_ptr(), seed, int(dropped * 2**32))


@cache
def _library(
    inputs: int, side: int, outputs: int, window: int = 1, norm_first: bool = False
) -> ctypes.CDLL:
    sizes = locals() | {"lanes": LANES}
    with tempfile.TemporaryDirectory() as folder:
        built, source = f"{folder}/block.so", Path(__file__).with_suffix(".c")
        flags = [
            "-O2",
            "-march=native",
            "-mprefer-vector-width=512",
            "-shared",
            "-fPIC",
            "-Wno-psabi",
        ]
        flags += [f"-D{name.upper()}={value:d}" for name, value in sizes.items()]
        subprocess.run(["gcc", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def _call(function: Any, *arguments: Tensor | _Activation | int | None) -> None:
    assert all(one.is_contiguous() for one in arguments if isinstance(one, Tensor))
    function(*(ctypes.c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments))


def _transformed(kernels: Tensor) -> Tensor:
    grouped = kernels.unflatten(0, (-1, GROUP)).transpose(1, 2).reshape(1, -1, 9)
    return torch.bmm(grouped.expand(6, -1, -1), _KERNEL_TRANSFORM.view(6, 6, 9).mT)


class _Convolve(torch.autograd.Function):
    """Activates, convolves and pools maps of blocks × channels × side × side × `LANES` pictures."""

    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        factors: Tensor | None,
        dropped: float,
        kernels: Tensor,
        pictures: int,
        window: int,
        norm_first: bool,
    ) -> Any:
        (blocks, inputs, side, *_), outputs = maps.shape, len(kernels)
        code = _library(inputs, side, outputs, window, norm_first)
        # The first block's responses are quicker to compute again than to fetch.
        kept = maps.new_empty(blocks, outputs, side, side, LANES) if maps.requires_grad else None
        pooled = maps.new_empty(blocks, outputs, side // window, side // window, LANES)
        sums = torch.zeros(blocks, 2, outputs, LANES)
        given = pictures, maps, _Activation.of(factors, dropped), _transformed(kernels), kept
        ctx.held = code, given, kernels, factors
        _call(code.forward, *given, pooled, sums)
        return pooled, sums.movedim(0, 2).flatten(2)[..., :pictures].sum(2)

    @staticmethod
    def backward(ctx: Any, to_pooled: Tensor, to_sums: Tensor) -> Any:
        code, given, kernels, factors = ctx.held
        del ctx.held
        outputs, inputs = kernels.shape[:2]
        back = None if factors is None else _transformed(kernels.transpose(0, 1))
        to_maps = None if factors is None else torch.empty_like(given[1])
        to_factors = torch.zeros(2, inputs, LANES)
        to_kernels = torch.zeros(outputs // GROUP, 36, inputs * GROUP)
        results = to_maps, to_factors, to_kernels
        _call(code.backward, *given, to_pooled, to_sums.contiguous(), back, *results)
        to_kernels = (_KERNEL_TRANSFORM.T @ to_kernels).view(-1, 3, 3, inputs, GROUP)
        to_kernels = to_kernels.permute(0, 4, 3, 1, 2).flatten(0, 1)
        return (
            to_maps,
            None if factors is None else to_factors.sum(2),
            None,
            to_kernels,
            *[None] * 3,
        )


class _Linear(torch.autograd.Function):
    """Activates the maps, and gives pictures × outputs."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, factors: Tensor, dropped: float, weights: Tensor) -> Tensor:
        code = _library(maps.shape[1], maps.shape[2], len(weights))
        given = len(maps), maps, _Activation.of(factors, dropped), weights.T.contiguous()
        ctx.held, results = (code, given, factors), torch.empty(len(maps), len(weights), LANES)
        _call(code.linear, *given, results)
        return results.mT.flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, to_rows: Tensor) -> Any:
        code, given, factors = ctx.held
        del ctx.held
        to_results = to_rows.unflatten(0, (-1, LANES)).mT.contiguous()
        to_maps, to_weights = torch.empty_like(given[1]), torch.zeros_like(given[3])
        to_factors = torch.zeros(*factors.shape, LANES)
        results = to_maps, to_factors, to_weights
        _call(code.linear_backward, *given, to_results, to_rows.contiguous(), *results)
        return to_maps, to_factors.sum(2), None, to_weights.T


def _convolved(blocks: Sequence[nn.Sequential], maps: Tensor, pictures: int) -> Pending:
    """As in `stacked.small`, batch norm follows any pooling, and its sign moves into the kernel."""
    factors, dropped = None, 0.0
    for block in blocks:
        layers = {type(layer): layer for layer in block}
        convolution, norm = layers[nn.Conv2d], layers[nn.BatchNorm2d]
        norm_first, window = block[1] is norm, 2 if nn.MaxPool2d in layers else 1
        sign = torch.ones_like(norm.weight).copysign(norm.weight.detach() if norm_first else 1)
        kernels = convolution.weight * sign.view(-1, 1, 1, 1)
        kernels = kernels.sum(1, keepdim=True) if maps.shape[1] == 1 else kernels
        maps, sums = _Convolve.apply(maps, factors, dropped, kernels, pictures, window, norm_first)
        bias = 0 if convolution.bias is None else convolution.bias
        mean, variance = sign * (norm.running_mean - bias), norm.running_var
        if norm.training:
            count = pictures * maps.shape[2] ** 2 * (4 if norm_first else 1)
            mean = sums[0] / count
            variance = (sums[1] / count - mean.square()).clamp(min=0)
            with torch.no_grad():
                norm.running_mean.lerp_(sign * mean + bias, norm.momentum)
                norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        dropped = layers[nn.Dropout].p if nn.Dropout in layers and norm.training else 0.0
        slope = sign * norm.weight * (variance + norm.eps).rsqrt()
        factors = torch.stack([slope, norm.bias - slope * mean]) / (1 - dropped)
    return maps, factors, dropped


def _in_lanes(images: Tensor) -> Tensor:
    red, *others = images.unbind(1)
    images = images[:, :1] if all(torch.equal(red, other) for other in others) else images
    images = functional.pad(images, (0, 0, 0, 0, 0, 0, 0, -len(images) % LANES))
    return images.unflatten(0, (-1, LANES)).movedim(1, -1).contiguous()


def small(networks: Sequence[nn.Sequential], images: Tensor) -> Tensor:
    if images.requires_grad:
        return torch.stack([network(images) for network in networks])
    maps, pictures, features = _in_lanes(images), len(images), []
    for first, second, _, linear, *rest in networks:
        hidden = _Linear.apply(*_convolved([first, second], maps, pictures), linear.weight)
        features.append(nn.Sequential(*rest)(hidden[:pictures] + linear.bias))
    return torch.stack(features)


def compact(networks: Sequence[nn.Sequential], images: Tensor) -> Tensor:
    if images.requires_grad:
        return torch.stack([network(images) for network in networks])
    maps, pictures, features = _in_lanes(images), len(images), []
    for *blocks, _, _ in networks:
        last, (slope, shift), _ = _convolved(blocks, maps, pictures)
        highest = (last.flatten(2, 3) * slope.view(-1, 1, 1)).max(2).values
        features.append((highest.mT.flatten(0, 1)[:pictures] + shift).relu())
    return torch.stack(features)


if __name__ != "compiled":  # loaded by --plugin
    stacked.small = small
    BODIES["compact"] = replace(
        BODIES["compact"], build=lambda: bodies.Stackable(compact, *bodies.compact())
    )
    # All teachers share each batch, so its pictures are prepared once.
    teachers._LARGEST_STACK, teachers._MOST_PASSES_A_STEP = 10, 2**15
