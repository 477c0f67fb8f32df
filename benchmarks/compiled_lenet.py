"""A plugin that runs `lenet` through C, so that a CPU can train FedAdav's 200 epochs.

It gives the same losses and gradients, up to rounding in float32. Thresholds and predictions come
from the shipped code. It needs GCC, and gains most with AVX-512.
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.methods.voting import voter
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.networks import Network, ascent

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_POINTS = torch.tensor([0, 1, -1, 2, -2, 1 / 2, -1 / 2])
_SCALES = torch.tensor([1, -2 / 9, -2 / 9, 1 / 90, 1 / 90, 32 / 45, 32 / 45])
_KERNEL_TRANSFORM = torch.cat(
    [_SCALES[:, None] * torch.linalg.vander(_POINTS, N=5), torch.eye(5)[4:]]
)
# The sizes of the C file's `Pass` and of the parts of its `Gradients`, in vectors.
_PASS = 3 * 32 * 32 + 6 * 14 * 14 + 400 + 120 + 96 + 1
_GRADIENTS = 240, 720, 3840, 226, 400 * 128 // LANES, 120 * 96 // LANES


class _Weights(ctypes.Structure):
    _fields_ = (("pointers", 9 * ctypes.c_void_p),)


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built, source = f"{folder}/lenet.so", Path(__file__).with_suffix(".c")
        # Tuned for an AMD processor, GCC splits the chains of fused products, and loses a fifth.
        flags = ["-O2", "-march=native", "-mtune=icelake-server", "-mprefer-vector-width=512"]
        flags += ["-shared", "-fPIC", "-Wno-psabi", f"-DLANES={LANES}"]
        subprocess.run(["gcc", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def _at(values: Tensor) -> ctypes.c_void_p:
    assert values.is_contiguous()
    return ctypes.c_void_p(values.data_ptr())


class _Passes:
    """Passes over a batch of one or three channels. The way back follows the latest way forward."""

    def __init__(self, network: Network, pictures: Tensor) -> None:
        self._count, pictures = len(pictures), pictures.contiguous()
        self._blocks = torch.empty(-(-self._count // LANES), _PASS, LANES)
        (mean,), (deviation,) = (
            set(x.flatten().tolist()) for x in (network.mean, network.deviation)
        )
        self._scale = ctypes.c_float(mean), ctypes.c_float(deviation)
        given = _at(pictures), pictures[0].numel(), _at(self._blocks)
        _library().take(self._count, *given, *self._scale)
        first, first_bias, second, *rest = network.body.parameters()
        grey, first, second = (
            _KERNEL_TRANSFORM @ kernels.reshape(-1, 5).T
            for kernels in (first.sum(1), first, second)
        )
        self._kept = grey, first, first_bias, second, *rest
        self._weights = _Weights(tuple(map(_at, self._kept)))

    def forward(self) -> Tensor:
        hidden = torch.empty(self._count, 96)
        _library().forward(self._count, _at(self._blocks), self._weights, _at(hidden))
        return hidden[:, :84]

    def backward(self, to_hidden: Tensor, *, learning: bool, step: float = 0) -> list[Tensor]:
        """The weights' gradients, if `learning`. The pictures climb by `step`."""
        to_hidden = functional.pad(to_hidden, (0, 12)).contiguous()
        sums = torch.zeros(sum(_GRADIENTS), LANES) if learning else None
        given = _at(to_hidden), None if sums is None else _at(sums), ctypes.c_float(step)
        _library().backward(self._count, _at(self._blocks), self._weights, *given)
        if sums is None:
            return []
        *kernels, biases, wide, last = sums.split(_GRADIENTS)
        grey, first, second = (
            (one.sum(1).view(8, -1).T @ _KERNEL_TRANSFORM).view(outputs, -1, 5, 5)
            for one, outputs in zip(kernels, (6, 6, 16), strict=True)
        )
        weights = grey + first, second, wide.view(400, -1).T[:120], last.view(120, -1).T[:84]
        pairs = zip(weights, biases.sum(1).split([6, 16, 120, 84]), strict=True)
        return [gradient for pair in pairs for gradient in pair]

    def pictures(self) -> Tensor:
        pictures = torch.empty(self._count, 3, 32, 32)
        _library().give(self._count, _at(pictures), _at(self._blocks), *self._scale)
        return pictures


class _Body(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: Network, pictures: Tensor, *weights: Tensor) -> Tensor:
        assert not pictures.requires_grad
        ctx.passes = _Passes(network, pictures)
        return ctx.passes.forward()

    @staticmethod
    def backward(ctx: Any, *to_hidden: Any) -> Any:
        passes = ctx.passes
        del ctx.passes
        return None, None, *passes.backward(*to_hidden, learning=True)


class Climb:
    """In place of `ascent._LenetClimb`."""

    def __init__(
        self, network: Network, images: Tensor, to_hidden: ascent.ToHidden, step_size: float
    ) -> None:
        self._to_hidden, self._step_size = to_hidden, step_size
        self._passes = _Passes(network, images)

    def after(self, steps: int) -> Tensor:
        for _ in range(steps):
            self.step()
        return self._passes.pictures()

    def step(self, to_weights: list[Tensor] | None = None) -> Tensor:
        hidden, learning = self._passes.forward(), to_weights is not None
        found = self._passes.backward(
            self._to_hidden(hidden), learning=learning, step=self._step_size
        )
        if to_weights is not None:
            to_weights += found[::-1]
        return hidden


class Objective(VotingObjective):
    """Grey pictures are mirrored, shifted, turned and destroyed in one channel, not in three."""

    def losses(self, network: Network, images: Tensor, *rest: Any) -> Tensor:
        assert ascent.is_by_hand(network, images), "this plugin is for lenet on a CPU"
        pixels = images.numpy()
        is_grey = not self.recipe.pixmix and (pixels[:, :2] == pixels[:, 1:]).all()
        return super().losses(network, images[:, :1] if is_grey else images, *rest)

    def _hidden(self, network: Network, copies: list[Tensor]) -> Tensor:
        parts = (torch.cat(list(alike)) for _, alike in groupby(copies, lambda x: x.shape[1]))
        return torch.cat([_Body.apply(network, x, *network.body.parameters()) for x in parts])


if __name__ != "compiled_lenet":  # loaded by --plugin
    ascent._LenetClimb, voter.VotingObjective = Climb, Objective
