"""A two-layer encoder that needs no data and no download, after convolutional kernel networks.

Each layer correlates normalised, whitened neighbourhoods with fixed filters and their mirror
images, keeps both signs above a threshold, pools, takes square roots, and projects onto principal
axes. The second layer has two branches: one looks at single cells, the other at 3 × 3 cells. The
features are the cosine coefficients of all three maps that vary most on synthetic pictures.

Every coefficient either keeps or changes its sign when a picture is mirrored. A task that allows
mirroring takes only the first kind, and so gets invariance at no cost.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cache, cached_property

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import keep_freed_memory
from oneshotfl.encoders.pictures import mirrored, patches
from oneshotfl.encoders.pictures.patches import block_sums, in_chunks, patch_scales, square_root
from oneshotfl.encoders.registry import LAYERS_SHA256

CELLS, CELL = 7, 4
VARIANCE_FLOOR = 3e-3
BRANCHES = {"cell": (1, 64), "area": (3, 16)}
"""The side of each branch's neighbourhoods, and how many channels of each parity it reads."""
FREQUENCIES = {"first": 5, "cell": 3, "area": 3}
THRESHOLD, SECOND_THRESHOLD = 0.5, 0.8
COLOUR_WEIGHT = 2.0
SOFTNESS = 0.1
_BLUR, _SECOND_BLUR = 0.7, 1.3
_PARITIES = ("even", "odd")
_LEADING = max(channels for _, channels in BRANCHES.values())
_CHOSEN_AT_ONCE = 128
WHITENED = {"first": 400, "cell": 1000, "area": 600}
_MEAN_WEIGHT = 0.7
"""Scales down a map's mean over the picture, which hardly varies within a site."""


@cache
def stored_constants() -> dict[str, Tensor]:
    return safetensors.torch.load(patches.packaged("layers-v1.safetensors", LAYERS_SHA256))


class Layers:
    """Maps are N × cells × channels. Pooled ones have the filters' channels, then the mirrors'."""

    def __init__(self, constants: Mapping[str, Tensor], device: torch.device) -> None:
        self.held = {
            name: value.to(device, torch.float32 if value.is_floating_point() else torch.int64)
            for name, value in constants.items()
        }
        self.blur = _on_both_axes(_gaussian(CELLS, _BLUR), device)
        self.second_blur = _on_both_axes(_gaussian(3, _SECOND_BLUR), device)
        self.cosines = {
            name: _on_both_axes(_cosines(CELLS if name == "first" else 3)[:kept], device)
            for name, kept in FREQUENCIES.items()
        }

    def first_pooled(self, images: Tensor) -> Tensor:
        centred = (images - 0.5).contiguous()
        scales = patch_scales(centred, VARIANCE_FLOOR)
        sums = block_sums(centred, scales, self.held["first.filters"], CELL, THRESHOLD)
        means = sums.abs_().sub_(CELL**2 * THRESHOLD).div_(CELL**2).flatten(1, 2)
        positive, negative = square_root(self.blur @ means).unflatten(2, (2, 2, -1)).unbind(2)
        colours = cell_colours(images)[:, :, None].expand(-1, -1, 2, -1)
        return torch.cat([positive, negative, colours], 3).flatten(2)

    def second_pooled(self, branch: str, maps: Tensor) -> Tensor:
        whitened = neighbourhoods(branch, maps) @ self.held[f"{branch}.whitening"]
        responses = softly_normalised(whitened) @ self.held[f"{branch}.filters"]
        positive = self.second_blur @ (responses - SECOND_THRESHOLD).relu_()
        negative = self.second_blur @ responses.neg_().sub_(SECOND_THRESHOLD).relu_()
        halves = [part.unflatten(2, (2, -1)) for part in (positive, negative)]
        return square_root(torch.cat(halves, 3).flatten(2))

    def projected(self, name: str, pooled: Tensor) -> Tensor:
        """Channels that mirroring leaves alone, then as many whose sign it changes."""
        own, mirrors = pooled.chunk(2, 2)
        even = (own + mirrors - self.held[f"{name}.mean"]) @ self.held[f"{name}.even"]
        return torch.cat([even, (own - mirrors) @ self.held[f"{name}.odd"]], 2)

    def coefficients(self, images: Tensor) -> dict[str, Tensor]:
        maps = {"first": self.projected("first", self.first_pooled(images))}
        for branch in BRANCHES:
            maps[branch] = self.projected(branch, self.second_pooled(branch, maps["first"]))
        return {name: self.cosines[name] @ values for name, values in maps.items()}


class ChosenLayers:
    """`Layers` by mirror symmetry, projecting only the coefficients at `places`, which rise."""

    def __init__(self, layers: Layers, places: Tensor) -> None:
        self.held, self.cosines, held = layers.held, layers.cosines, layers.held
        blur = _without_denormals(_gaussian(CELLS, _BLUR))
        self.first = mirrored.FirstLayer(held["first.filters"], THRESHOLD, blur)
        self.leading = torch.stack([held[f"first.{part}"].T[:_LEADING] for part in _PARITIES])
        self.branches = {}
        for name, (side, _) in BRANCHES.items():
            whitening, filters = held[f"{name}.whitening"], held[f"{name}.filters"]
            self.branches[name] = mirrored.SecondLayer(
                side, whitening, SOFTNESS, filters, SECOND_THRESHOLD, layers.second_blur
            )
        self.projections, start = [], 0
        for name, cosines in self.cosines.items():
            for frequency, parity in itertools.product(range(len(cosines)), (0, 1)):
                axes = held[f"{name}.{_PARITIES[parity]}"]
                wanted = places[(places >= start) & (places < start + axes.shape[1])] - start
                start += axes.shape[1]
                if count := len(wanted):
                    padded = functional.pad(axes[:, wanted], (0, -count % mirrored.GROUP))
                    self.projections.append((name, (parity, frequency), padded, count))

    def __call__(self, images: Tensor) -> Tensor:
        # A very thin product is rounded in another way, so pictures and axes come in whole groups.
        whole = functional.pad(images, (0, 0) * 3 + (0, -len(images) % mirrored.GROUP))
        spectra = {
            name: whole.new_empty(2, len(cosines), len(whole), len(self.held[f"{name}.mean"]))
            for name, cosines in self.cosines.items()
        }
        for start in range(0, len(whole), mirrored.GROUP):
            rows = slice(start, start + mirrored.GROUP)
            for name, parts in self._parts(whole[rows]):
                for part, spectrum in zip(parts, spectra[name][:, :, rows], strict=True):
                    torch.mm(self.cosines[name], part.flatten(1), out=spectrum.flatten(1))
        chosen = [
            (spectra[name][at] @ axes)[: len(images), :count]
            for name, at, axes, count in self.projections
        ]
        return torch.cat(chosen, 1)

    def _parts(self, images: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Each map before its projection, as parities × cells × pictures × channels."""
        centred = (images - 0.5).contiguous()
        inputs = centred, patch_scales(centred, VARIANCE_FLOOR)
        pooled = self.first(*(one.movedim(0, -1).contiguous() for one in inputs))
        colours = cell_colours(images).transpose(0, 1).expand(2, -1, -1, -1)
        yield "first", (first := self._by_parity("first", torch.cat([pooled, colours], 3)))
        maps = (self.leading @ first.flatten(1, 2).mT).unflatten(2, (CELLS, CELLS, -1))
        for name, branch in self.branches.items():
            yield name, self._by_parity(name, branch(maps))

    def _by_parity(self, name: str, pooled: Tensor) -> Tensor:
        mirrored.mix(*pooled)
        pooled[0].sub_(self.held[f"{name}.mean"])
        return pooled


class LayerEncoder:
    def __init__(self, size: str, mirror: bool, device: torch.device) -> None:
        self.layers = Layers(stored_constants(), device)
        choice = f"{'small' if size == 'small' else 'full'}.{'mirror' if mirror else 'plain'}"
        self.places, self.scales = (self.layers.held[f"{choice}.{n}"] for n in ("places", "scales"))
        if size == "whitened":
            self.places, self.scales = _whitened(self.layers, self.places, self.scales)
        self.batch = 16 if device.type == "cpu" else 512
        if device.type == "cpu":
            keep_freed_memory()

    def __call__(self, images: Tensor) -> Tensor:
        if not images.is_cpu or images.requires_grad or torch.compiler.is_exporting():
            return self.plain(images)
        return self._features([self._chosen(batch) for batch in images.split(_CHOSEN_AT_ONCE)])

    def plain(self, images: Tensor) -> Tensor:
        """The same on any device, with gradients, or traced."""
        chosen = []
        for batch in in_chunks(images, self.batch):
            every = [part.flatten(1) for part in self.layers.coefficients(batch).values()]
            chosen.append(torch.cat(every, 1).index_select(1, self.places))
        return self._features(chosen)

    @cached_property
    def _chosen(self) -> ChosenLayers:
        return ChosenLayers(self.layers, self.places)

    def _features(self, chosen: list[Tensor]) -> Tensor:
        return functional.normalize(torch.cat(chosen).mul_(self.scales), dim=1)


def _whitened(layers: Layers, places: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Fewer coefficients, of more even variance, since privacy noise hides those that vary little.

    The full choice scales by variance^−0.2 on the synthetic pictures, and this by variance^−0.4.
    """
    chosen, start = [], 0
    for name, count in WHITENED.items():
        channels = 2 * layers.held[f"{name}.even"].shape[1]
        end = start + FREQUENCIES[name] ** 2 * channels
        own = ((places >= start) & (places < end)).nonzero()[:, 0]
        own = own[scales[own].argsort(stable=True)[:count]].sort().values
        gains = scales[own].double().square()
        gains[places[own] < start + channels] *= _MEAN_WEIGHT
        variance = (gains.square() * scales[own].double() ** -5).sum()
        chosen.append((places[own], (gains * (count / variance).sqrt()).float()))
        start = end
    return torch.cat([own for own, _ in chosen]), torch.cat([gains for _, gains in chosen])


def cell_colours(images: Tensor) -> Tensor:
    """Centring each patch loses its brightness, which these put back."""
    edge = patches.PATCH // 2
    means = functional.avg_pool2d(images[..., edge:-edge, edge:-edge], CELL)
    return COLOUR_WEIGHT * means.flatten(2).mT


def neighbourhoods(branch: str, maps: Tensor) -> Tensor:
    """For each cell, the leading channels of the cells around it, as rows × columns × channels."""
    side, channels = BRANCHES[branch]
    leading = maps.unflatten(2, (2, -1))[..., :channels].reshape(maps.shape[0], CELLS, CELLS, -1)
    padded = functional.pad(leading, (0, 0, *[side // 2] * 4))
    windows = padded.unfold(1, side, 1).unfold(2, side, 1).permute(0, 1, 2, 4, 5, 3)
    return windows.reshape(maps.shape[0], CELLS**2, -1)


def softly_normalised(whitened: Tensor) -> Tensor:
    """Whitening leaves an average length of one; faint neighbourhoods stay shorter."""
    return whitened * (whitened.square().sum(-1, keepdim=True) + SOFTNESS).rsqrt()


def _gaussian(outputs: int, deviation: float) -> Tensor:
    centres = torch.linspace(0, CELLS - 1, outputs, dtype=torch.float64)[:, None]
    return (-0.5 * ((torch.arange(CELLS) - centres) / deviation) ** 2).softmax(1)


def _cosines(side: int) -> Tensor:
    steps = torch.arange(side, dtype=torch.float64)
    return functional.normalize((math.pi * steps[:, None] * (steps + 0.5) / side).cos(), dim=1)


def _on_both_axes(matrix: Tensor, device: torch.device) -> Tensor:
    return _without_denormals(torch.kron(matrix, matrix)).to(device)


def _without_denormals(weights: Tensor) -> Tensor:
    """Products with the smallest weights would be denormal, which is slow."""
    return weights.float().masked_fill(weights.abs() < 1e-12, 0)
