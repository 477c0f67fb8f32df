"""Draw the two-layer encoder's constants from synthetic "dead leaves" pictures.

    python tools/make_layer_constants.py OUT.safetensors

The file that ships with the package is the definition of its encoder. Random streams and linear
algebra differ between library versions, so constants drawn again need a new encoder id.
"""

import sys

import numpy as np
import safetensors.torch
import torch
from make_patch_filters import dead_leaves
from torch import Tensor
from torch.nn import functional

from oneshotfl.encoders.pictures import layers
from oneshotfl.encoders.pictures.patches import PATCH

FILTERS = {"first": 128, "cell": 384, "area": 384}
AXES = {"first": 160, "cell": 320, "area": 320}
FEATURES = {
    "full": {"first": 2000, "cell": 2500, "area": 2500},
    "small": {"first": 0, "cell": 700, "area": 300},
}
PARTIAL_WHITENING = 0.2


class Drawing:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.pictures = torch.from_numpy(np.stack([dead_leaves(rng) for _ in range(1500)])).float()
        self.generator = torch.Generator().manual_seed(0)
        self.layers = layers.Layers({}, torch.device("cpu"))
        self.stored: dict[str, Tensor] = {}

    def keep(self, name: str, value: Tensor) -> None:
        """Half precision halves the file; later steps see the rounded values."""
        self.stored[name] = value.half().contiguous()
        self.layers.held[name] = self.stored[name].float()

    def examples(self, whitened: Tensor, count: int) -> Tensor:
        """Whitened neighbourhoods themselves make better filters than k-means centres or noise."""
        chosen = torch.multinomial(whitened.norm(dim=1), count, generator=self.generator)
        return functional.normalize(whitened[chosen], dim=1)

    def first_layer(self) -> Tensor:
        windows = self.pictures[:150].unfold(2, PATCH, 1).unfold(3, PATCH, 1)
        patches = windows.permute(0, 2, 3, 1, 4, 5).reshape(-1, 3 * PATCH**2)
        patches = patches - patches.mean(1, keepdim=True)
        patches /= (patches.square().mean(1, keepdim=True) + layers.VARIANCE_FLOOR).sqrt()

        def mirrored(rows: Tensor) -> Tensor:
            return rows.view(-1, 3, PATCH, PATCH).flip(3).flatten(1)

        whiten = whitening(torch.cat([patches, mirrored(patches)]), floor=0.1)
        filters = self.examples(patches @ whiten, FILTERS["first"]) @ whiten
        # Whole multiples of a step survive half precision, so each filter sums to exactly zero.
        steps = ((filters - filters.mean(1, keepdim=True)) * 512).round()
        surplus = steps.sum(1, keepdim=True)
        steps -= surplus.sign() * (torch.arange(steps.shape[1]) < surplus.abs())
        assert steps.abs().max() <= 2048
        self.keep("first.filters", torch.cat([steps, mirrored(steps)]).T / 512)
        pooled = torch.cat([self.layers.first_pooled(x) for x in self.pictures.split(16)])
        self.principal_axes("first", pooled)
        return self.layers.projected("first", pooled)

    def branch(self, name: str, maps: Tensor) -> None:
        side, channels = layers.BRANCHES[name]
        signs = torch.tensor([1.0, -1.0]).repeat_interleave(channels)

        def mirrored(rows: Tensor) -> Tensor:
            return (rows.view(len(rows), side, side, -1).flip(2) * signs).flatten(1)

        rows = layers.neighbourhoods(name, maps).flatten(0, 1)
        whiten = whitening(torch.cat([rows, mirrored(rows)]), floor=0.2 * rows.square().mean())
        whiten = (whiten + mirrored(mirrored(whiten).T.contiguous()).T) / 2  # exactly symmetric
        self.keep(f"{name}.whitening", whiten / (rows @ whiten).norm(dim=1).mean())
        whitened = layers.softly_normalised(rows @ self.layers.held[f"{name}.whitening"])
        filters = self.examples(whitened, FILTERS[name])
        filters = torch.cat([filters, mirrored(filters)]).T
        self.keep(f"{name}.filters", filters / (whitened @ filters).std())
        pooled = torch.cat([self.layers.second_pooled(name, part) for part in maps.split(16)])
        self.principal_axes(name, pooled)

    def principal_axes(self, name: str, pooled: Tensor) -> None:
        own, mirrored = pooled.flatten(0, 1).chunk(2, 1)
        self.keep(f"{name}.mean", (own + mirrored).mean(0))
        for parity, values in (("even", own + mirrored), ("odd", own - mirrored)):
            _, axes = torch.linalg.eigh(values.T.cov().double())
            self.keep(f"{name}.{parity}", axes.flip(1)[:, : AXES[name]])

    def choose_features(self) -> None:
        """The coefficients that vary most. Each of the three maps gets the same total variance."""
        batches = [self.layers.coefficients(x) for x in self.pictures.split(16)]
        variances = {name: torch.cat([b[name] for b in batches]).var(0) for name in batches[0]}
        for size, counts in FEATURES.items():
            for kind in ("plain", "mirror"):
                places, scales, start = [], [], 0
                for name, variance in variances.items():
                    frequency = torch.arange(len(variance))[:, None] % layers.FREQUENCIES[name]
                    is_odd = (frequency + (torch.arange(variance.shape[1]) >= AXES[name])) % 2 == 1
                    allowed = variance * ~is_odd if kind == "mirror" else variance
                    best = allowed.flatten().topk(counts[name])
                    assert best.values.all()
                    order = best.indices.argsort()
                    lift = best.values[order] ** -PARTIAL_WHITENING
                    places.append(start + best.indices[order])
                    scales.append(lift / (best.values[order] * lift**2).sum().sqrt())
                    start += variance.numel()
                self.stored[f"{size}.{kind}.places"] = torch.cat(places).short()
                self.keep(f"{size}.{kind}.scales", torch.cat(scales))


def whitening(rows: Tensor, floor: Tensor | float) -> Tensor:
    variances, axes = torch.linalg.eigh((rows.T @ rows / len(rows)).double())
    return (axes / (variances + floor).sqrt() @ axes.T).float()


if __name__ == "__main__":
    drawing = Drawing()
    first_maps = drawing.first_layer()
    for branch in layers.BRANCHES:
        drawing.branch(branch, first_maps)
    drawing.choose_features()
    safetensors.torch.save_file(drawing.stored, sys.argv[1])
