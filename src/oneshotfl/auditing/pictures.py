"""Rebuilding pictures from the sums of a built-in encoder.

While a site has fewer rows than features, each row's features lie in the span of Σ φφᵀ, and other
pictures' do not. So gradient descent moves pictures into that span, under a prior of smoothness.
"""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.judging import Findings, Shown, judge
from oneshotfl.auditing.statistics import Statistics, noise_edge
from oneshotfl.common.progress import working
from oneshotfl.data import Dataset
from oneshotfl.formats.images import SHAPE, SIDE

_METHOD = (
    "Pictures are moved by gradient descent until their features lie in the span of the file's "
    "sums. Distance is that of pixel correlation, which forgives brightness and contrast."
)
_PICTURES, _STEPS, _RATE, _MOMENTUM = 20, 200, 0.015, 0.9
_LAST_SMOOTHING = 0.1
_REPULSION = 0.3
"""Whitened by Σ φφᵀ, true rows are orthogonal. Guesses are kept so, or all would find one row."""
_PRIORS = [(0.3, 0.8, 1.0, 0.5), (0.0, 0.4, 0.3, 0.1)]
"""For photographs, and for grey scans and digits: the step in colour beside that in brightness, the
power by which steps shrink with spatial frequency, the first smoothing and the first brightness."""


def rebuild_pictures(
    statistics: Statistics, used: Dataset, unused: Dataset, effort: int, rng: Generator
) -> Findings:
    """More `effort` moves as many times more pictures, for up to twice as long."""
    random = torch.Generator().manual_seed(int(rng.integers(2**63)))
    found = _descend(statistics, _PICTURES * effort, round(_STEPS * (2 - 1 / effort)), random)
    if statistics.task.images.mirror:
        found = torch.cat([found, found.flip(-1)])
    return judge(_METHOD, found, used, unused, rng, _points, _shown)


def _descend(statistics: Statistics, count: int, steps: int, random: torch.Generator) -> Tensor:
    values, span = _span(statistics, random)
    priors = torch.tensor(_PRIORS * (count // 2))
    colour, falloff, first_smoothing, start = priors.T[..., None, None, None]
    noise = _filtered(torch.randn(count, *SHAPE, generator=random), colour, falloff)
    pictures: Tensor = (start + 0.1 * noise).clamp(0, 1)
    velocity = torch.zeros_like(pictures)
    with working("Rebuilding pictures", steps) as advance, torch.enable_grad():
        for step in range(steps):
            done = step / steps
            features = statistics.encode(pictures.requires_grad_())
            outside = (features - features @ span @ span.T).square().sum(1)
            white = functional.normalize(features @ span / values.sqrt(), dim=1)
            overlaps = (white @ white.T).triu(1).square().sum()
            loss = (outside + 1e-9).log().sum() + _REPULSION * overlaps
            (fit,) = torch.autograd.grad(loss, pictures)
            (roughness,) = torch.autograd.grad(_total_variation(pictures), pictures)
            smoothing = first_smoothing * (_LAST_SMOOTHING / first_smoothing) ** done
            gradient = _filtered(_unit(fit) + smoothing * roughness, colour, falloff)
            velocity.lerp_(_unit(gradient), 1 - _MOMENTUM)
            move = _RATE * min(1, 2 * (1 - done)) * _filtered(_unit(velocity), colour, falloff)
            pictures = (pictures.detach() - move).clamp(0, 1)
            advance(1)
    return pictures


def _span(statistics: Statistics, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The eigenvalues of Σ φφᵀ that stand above its noise and its rounding, and their vectors."""
    gram, rows = statistics.gram, max(1, round(float(statistics.counts.sum())))
    basis = torch.randn(len(gram), min(len(gram), rows + 32), generator=random)
    for _ in range(4):  # subspace iteration, since the rank is at most the number of rows
        basis = torch.linalg.qr(gram @ basis).Q
    values, vectors = torch.linalg.eigh((basis.T @ gram @ basis).double())
    floor = max(noise_edge(statistics), 1e-7 * float(values[-1]))
    kept = max(1, min(rows, int((values > floor).sum())))
    return values[-kept:].clamp(min=floor).float(), basis @ vectors[:, -kept:].float()


def _filtered(pictures: Tensor, colour: Tensor, falloff: Tensor) -> Tensor:
    """With fine detail and colour weakened, as pictures usually have them."""
    frequencies = torch.fft.fftfreq(SIDE, 1 / (2 * SIDE))
    gains = (torch.hypot(frequencies[:, None], frequencies) + 3) ** -falloff
    brightness = pictures.mean(1, keepdim=True)
    spectrum = torch.fft.fft2(brightness + colour * (pictures - brightness))
    smooth: Tensor = torch.fft.ifft2(spectrum * _unit(gains)).real
    return smooth


def _total_variation(pictures: Tensor) -> Tensor:
    """Changes of colour count twice."""
    planes = 2 * pictures - pictures.mean(1, keepdim=True)
    changes = planes.diff(dim=2)[..., :-1].square() + planes.diff(dim=3)[:, :, :-1].square()
    return (changes.sum(1) + 1e-4).sqrt().sum()


def _unit(pictures: Tensor) -> Tensor:
    return pictures / pictures.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)


def _points(rows: Tensor) -> Tensor:
    pixels = rows.flatten(1)
    return functional.normalize(pixels - pixels.mean(1, keepdim=True), dim=1, eps=1e-3)


def _shown(row: Tensor) -> Shown:
    return row.permute(1, 2, 0).mul(255).round().byte().numpy()
