"""An encoder that needs no data and no download: pooled responses to fixed 5 × 5 filters.

Each patch is centred, divided by its deviation, whitened and correlated with the filters. Both
signs of the response pass a soft threshold and are averaged over a 3 × 3 grid of overlapping
cells. Square roots of the averages, scaled to unit length, are the features.
"""

import hashlib
import io
from importlib import resources

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.errors import OneShotError

BANK_SHA256 = "51b8ad5301e989901459b2888447066401a28bbaeee323e59a0fad72366081de"
PATCH = 5
POSITIONS = 28
CELL = 14
CELL_STARTS = (0, 7, 14)
THRESHOLD = 0.5
VARIANCE_FLOOR = 1e-3
FEATURES_PER_FILTER = 2 * len(CELL_STARTS) ** 2


def filter_bank() -> Tensor:
    """256 × 3 × 5 × 5 zero-sum filters with the whitening folded in."""
    stored = resources.files(__package__) / "patches-v1.npy"
    content = stored.read_bytes()
    if hashlib.sha256(content).hexdigest() != BANK_SHA256:
        raise OneShotError(str(stored), "does not match its fingerprint", "Reinstall oneshotfl")
    return torch.from_numpy(np.load(io.BytesIO(content)))


class PatchEncoder:
    def __init__(self, filters: int, mirror: bool, device: torch.device) -> None:
        self.mirror = mirror
        self.filters = filter_bank()[:filters].to(device, memory_format=torch.channels_last)
        line = torch.zeros(len(CELL_STARTS), POSITIONS)
        for cell, start in enumerate(CELL_STARTS):
            line[cell, start : start + CELL] = 1 / CELL
        self.cells = torch.kron(line, line).to(device)
        # On a CPU, the responses to a few pictures fit in the cache.
        self.chunk = 8 if device.type == "cpu" else 512

    def __call__(self, images: Tensor) -> Tensor:
        # CUDA would otherwise convolve in TF32, and sums would depend on the device.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            pooled = self._pooled(images)
            if self.mirror:
                pooled = (pooled + self._pooled(images.flip(-1))) / 2
        return functional.normalize(pooled.sqrt_(), dim=1)

    def _pooled(self, images: Tensor) -> Tensor:
        centred = images - 0.5  # keeps the variance below from cancelling badly
        variance = _patch_mean(centred.square()) - _patch_mean(centred).square()
        deviations = (variance + VARIANCE_FLOOR).sqrt().flatten(1)
        centred = centred.contiguous(memory_format=torch.channels_last)
        chunks = zip(centred.split(self.chunk), deviations.split(self.chunk), strict=True)
        return torch.cat([self._pooled_chunk(*chunk) for chunk in chunks])

    def _pooled_chunk(self, images: Tensor, deviations: Tensor) -> Tensor:
        responses = functional.conv2d(images, self.filters).permute(0, 2, 3, 1).flatten(1, 2)
        # relu(r / s − b) = relu(r − b s) / s, so the division moves into the small pooling matrix.
        pooling = self.cells / deviations[:, None]
        threshold = THRESHOLD * deviations[..., None]
        positive = pooling @ (responses - threshold).clamp_(min=0)
        negative = pooling @ responses.add_(threshold).clamp_(max=0)
        return torch.cat([positive, negative.abs_()], 2).flatten(1)


def _patch_mean(images: Tensor) -> Tensor:
    columns = functional.avg_pool2d(images.mean(1, keepdim=True), (PATCH, 1), 1)
    return functional.avg_pool2d(columns, (1, PATCH), 1)
