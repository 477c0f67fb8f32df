"""Gradient descent on pictures, under a prior that they are smooth."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.progress import working
from oneshotfl.formats.images import SHAPE, SIDE

_COLOURS = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
"""Brightness, and two differences of colour."""
_LOWEST_FREQUENCY = 3


@dataclass(frozen=True)
class Descent:
    """How one picture moves. The loss's gradient is scaled to one, so these suit any noise."""

    rate: float = 0.015
    falloff: float = 0.8
    """Steps shrink with frequency by this power. Photographs' spectra fall by about one."""
    colour: float = 0.3
    """The step in colour, beside that in brightness. 0 keeps a picture grey."""
    smoothing: float = 0.3
    """The weight of total variation at the start."""
    last_smoothing: float = 0.3
    edge: float = 0.01
    """Differences of neighbours under this are penalised by their square."""
    shaking: float = 0.0
    """Langevin noise, beside the step: it leaves poor minima, and averages to a posterior mean."""
    momentum: float = 0.9
    start: float = 0.5
    """The first brightness."""


def descend(
    loss: Callable[[Tensor], Tensor],
    descents: Sequence[Descent],
    steps: int,
    random: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """One picture for each descent: where it ends, and its mean over the later steps."""
    settings = torch.tensor([astuple(one) for one in descents], device=random.device)
    rate, falloff, colour, first, last, edge, shaking, momentum, start = settings.T[
        ..., None, None, None
    ]
    basis = _Basis(falloff, colour)

    def noise() -> Tensor:
        return torch.randn(len(descents), *SHAPE, generator=random, device=random.device)

    pictures = (start + basis.pictures(0.1 * noise())).clamp(0, 1)
    velocity, mean = torch.zeros_like(pictures), torch.zeros_like(pictures)
    with working("Rebuilding pictures", steps) as advance, torch.enable_grad():
        for step in range(steps):
            done = step / steps
            pictures.requires_grad_()
            (fit,) = torch.autograd.grad(loss(pictures), pictures)
            (roughness,) = torch.autograd.grad(_total_variation(pictures, edge), pictures)
            gradient = basis.coefficients(_unit(fit) + first * (last / first) ** done * roughness)
            velocity.lerp_(_unit(gradient), 1 - momentum)
            move = shaking * (1 - done) * noise() - _unit(velocity)
            move = basis.pictures(rate * min(1, 2 * (1 - done)) * move)
            pictures = (pictures.detach() + move).clamp(0, 1)
            mean.lerp_(pictures, 1 / max(1, 1 + step - steps // 3))
            advance(1)
    return pictures, mean


class _Basis:
    """Cosine waves in brightness and colour, each as strong as pictures usually have it."""

    def __init__(self, falloff: Tensor, colour: Tensor) -> None:
        steps = torch.arange(SIDE, device=falloff.device, dtype=torch.float32)
        waves = (math.pi * steps[:, None] * (steps + 0.5) / SIDE).cos()
        self.waves, self.colours = functional.normalize(waves, dim=1), _COLOURS.to(falloff.device)
        strengths = _unit((torch.hypot(steps[:, None], steps) + _LOWEST_FREQUENCY) ** -falloff)
        self.strengths = strengths * torch.cat([torch.ones_like(colour), colour, 0.6 * colour], 1)

    def pictures(self, coefficients: Tensor) -> Tensor:
        planes = self.waves.T @ (coefficients * self.strengths) @ self.waves
        return torch.einsum("kc,nkhw->nchw", self.colours, planes)

    def coefficients(self, gradient: Tensor) -> Tensor:
        planes = torch.einsum("kc,nchw->nkhw", self.colours, gradient)
        return self.waves @ planes @ self.waves.T * self.strengths


def _total_variation(pictures: Tensor, edge: Tensor) -> Tensor:
    """Changes of colour count twice."""
    planes = 2 * pictures - pictures.mean(1, keepdim=True)
    changes = planes.diff(dim=2)[..., :-1].square() + planes.diff(dim=3)[:, :, :-1].square()
    return (changes.sum(1, keepdim=True) + edge.square()).sqrt().sum()


def _unit(values: Tensor) -> Tensor:
    return values / values.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)
