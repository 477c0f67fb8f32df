"""Rebuilding pictures from the sums of a built-in encoder.

Two searches run side by side. The subspace search moves each picture until its features lie in the
span of Σ φφᵀ, which is quick on exact sums. Joint matching moves a whole set of pictures until its
own sums equal the file's, and goes on working when no row's eigenvalue stands above the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.rebuilding.descent import Descent, descend
from oneshotfl.auditing.rebuilding.matching import MomentMatching, Spectrum
from oneshotfl.auditing.rebuilding.search import Search, Shown
from oneshotfl.auditing.statistics import Statistics

SUBSPACE = (
    Descent(last_smoothing=0.05),
    Descent(falloff=0.4, last_smoothing=0.1, colour=0, start=0.1),
    Descent(falloff=0.4, last_smoothing=0.1),
    Descent(falloff=1.2, smoothing=0.5, last_smoothing=0.1, shaking=2),
)
JOINT = (
    Descent(rate=0.03, falloff=1.2, smoothing=0.5, last_smoothing=0.5, shaking=3, momentum=0.5),
    Descent(last_smoothing=0.2, colour=0, start=0.1, shaking=1),
    Descent(falloff=0.5, last_smoothing=0.1),
    Descent(rate=0.03, falloff=1.2, smoothing=0.5, last_smoothing=0.5, shaking=1.5, momentum=0.3),
    Descent(falloff=1.2, smoothing=0.5, last_smoothing=0.3, shaking=2),
    Descent(rate=0.03, falloff=1.1, colour=0, start=0.1, shaking=1.5, momentum=0.5),
    Descent(rate=0.03, falloff=1.2, shaking=2, momentum=0.5),
)
"""Heavy noise wants a strong prior, exact sums a weak one, and scans and digits a grey one."""

_PICTURES, _STEPS = 20, 200
_LEAST_SOFTNESS = 0.1


@dataclass(frozen=True)
class _Part:
    descents: list[Descent]
    loss: Callable[[Tensor], Tensor]
    """Of those pictures' features."""


class PictureSearch(Search):
    description = (
        "Pictures are moved by gradient descent until their features explain the file's sums. "
        "Distance is that of pixel correlation, which forgives brightness and contrast."
    )

    def __init__(self, statistics: Statistics, effort: float = 1, steps: int | None = None) -> None:
        """More `effort` moves as many times more pictures at once, and up to twice as long."""
        super().__init__(statistics)
        self._pictures = max(2, round(_PICTURES * effort))
        self._steps = steps or round(_STEPS * (2 - 1 / max(1, effort)))

    def candidates(self, rng: Generator) -> Tensor:
        statistics = self.statistics
        spectrum = Spectrum(statistics)
        # Under noise, joint matching finds all that the subspace search does.
        alone = 0 if statistics.noise else self._pictures // 2
        parts = [self._joint(spectrum, self._pictures - alone)]
        if alone:
            descents = list(islice(cycle(SUBSPACE), alone))
            parts.append(_Part(descents, lambda features: spectrum.outside(features).sum()))

        def loss(pictures: Tensor) -> Tensor:
            features = statistics.encode(pictures).split([len(part.descents) for part in parts])
            return torch.stack([p.loss(own) for p, own in zip(parts, features, strict=True)]).sum()

        random = torch.Generator(statistics.device).manual_seed(int(rng.integers(2**63)))
        every = [descent for part in parts for descent in part.descents]
        found = torch.cat(descend(loss, every, self._steps, random)).cpu()
        return torch.cat([found, found.flip(-1)]) if statistics.task.images.mirror else found

    def _joint(self, spectrum: Spectrum, pictures: int) -> _Part:
        """A picture for each row, as many times over as there is room; or else for some rows."""
        counts = self.statistics.counts.round().clamp(min=0).long()
        size = max(1, min(int(counts.sum()), pictures))
        is_whole = size == int(counts.sum())
        places = torch.repeat_interleave(counts) if is_whole else torch.zeros(size).long()
        memberships = functional.one_hot(places, len(counts)).float().to(self.statistics.device)
        matching = MomentMatching(self.statistics, spectrum, max(spectrum.floor, _LEAST_SOFTNESS))
        if (sets := pictures // size) > 1:
            descents = [descent for descent in islice(cycle(JOINT), sets) for _ in range(size)]
        else:
            descents = list(islice(cycle(JOINT), size))
        return _Part(
            descents,
            lambda rows: matching(rows.unflatten(0, (-1, size)), memberships, is_whole=is_whole),
        )

    def points(self, rows: Tensor) -> Tensor:
        pixels = rows.flatten(1)
        return functional.normalize(pixels - pixels.mean(1, keepdim=True), dim=1, eps=1e-3)

    def shown(self, row: Tensor) -> Shown:
        return row.permute(1, 2, 0).mul(255).round().byte().numpy()
