"""An encoder that needs no data and no download: pooled responses to fixed 5 × 5 filters.

Each patch is centred, divided by its deviation, whitened and correlated with the filters. Both
signs of the response pass a soft threshold and are averaged over a 3 × 3 grid of overlapping
cells. Square roots of the averages, scaled to unit length, are the features.
"""

import hashlib
import io
from collections.abc import Sequence
from functools import cache
from importlib import resources

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import keep_freed_memory
from oneshotfl.common.errors import OneShotError
from oneshotfl.encoders.registry import PATCHES_SHA256

PATCH = 5
BLOCK, BLOCKS = 7, 4
POSITIONS = BLOCKS * BLOCK
THRESHOLD = 0.5
VARIANCE_FLOOR = 1e-3
LEAST_LENGTH = 1e-3
SHARED = 0.6
"""The share of a filter's mean response, over all cells, that centring takes away."""
_ROOT_FLOOR = 1e-4
_PICTURES_IN_CACHE = 4


def packaged(name: str, digest: str) -> bytes:
    """A file of constants that comes with this package."""
    stored = resources.files(__package__) / name
    content = stored.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise OneShotError(str(stored), "does not match its fingerprint", "Reinstall oneshotfl")
    return content


def filter_bank() -> Tensor:
    """256 × 3 × 5 × 5 zero-sum filters with the whitening folded in."""
    return torch.from_numpy(np.load(io.BytesIO(packaged("patches-v1.npy", PATCHES_SHA256))))


class PatchEncoder:
    def __init__(self, filters: int, mirror: bool, device: torch.device) -> None:
        self.mirror = mirror
        self.filters = filter_bank()[:filters].flatten(1).T.contiguous().to(device)
        self.batch = 64 if device.type == "cpu" else 512
        if device.type == "cpu":
            keep_freed_memory()

    def __call__(self, images: Tensor) -> Tensor:
        return torch.cat([self._encoded(batch) for batch in in_chunks(images, self.batch)])

    def _encoded(self, images: Tensor) -> Tensor:
        pooled = self._pooled(images)
        if self.mirror:
            pooled = (pooled + self._pooled(images.flip(-1))) / 2
        return functional.normalize(square_root(pooled), dim=1)

    def _pooled(self, images: Tensor) -> Tensor:
        centred = (images - 0.5).contiguous()  # keeps the variance below from cancelling badly
        scales = patch_scales(centred, VARIANCE_FLOOR)
        blocks = block_sums(centred, scales, self.filters, BLOCK, THRESHOLD)
        strips = blocks[:, 1:] + blocks[:, :-1]
        cells = strips[:, :, 1:] + strips[:, :, :-1]  # a cell is 2 × 2 blocks
        area = (2 * BLOCK) ** 2
        # relu(r − b) = max(r, b) − b. Subtracting before dividing leaves an empty cell exactly 0.
        return cells.abs_().sub_(area * THRESHOLD).div_(area).flatten(1)


class CentredPatchEncoder(PatchEncoder):
    """Less what most pictures share, which would use up the length that noise is scaled to.

    The centre is each picture's own, so no data set's mean is needed.
    """

    def __call__(self, images: Tensor) -> Tensor:
        cells = super().__call__(images).unflatten(1, ((BLOCKS - 1) ** 2, -1))
        cells = cells - cells.mean(2, keepdim=True)
        return functional.normalize(
            (cells - SHARED * cells.mean(1, keepdim=True)).flatten(1), dim=1, eps=LEAST_LENGTH
        )


def in_chunks(rows: Tensor, size: int) -> Sequence[Tensor]:
    """A traced graph takes any number of rows, so it cannot split them."""
    return [rows] if torch.compiler.is_exporting() else rows.split(size)


def square_root(values: Tensor) -> Tensor:
    """In place, unless gradients are wanted. Their slope, infinite at 0, is then bounded."""
    if not values.requires_grad:
        return values.sqrt_()
    smooth = (values + _ROOT_FLOOR).sqrt()
    return values.detach().sqrt() + (smooth - smooth.detach())


def patch_scales(centred: Tensor, floor: float) -> Tensor:
    """One over each patch's deviation."""
    variance = _patch_mean(centred.square()) - _patch_mean(centred).square()
    return (variance + floor).rsqrt().contiguous()


def block_sums(
    images: Tensor, scales: Tensor, filters: Tensor, block: int, threshold: float
) -> Tensor:
    """N × blocks × blocks × 2K sums of max(r, t) and min(r, −t), for K filters and threshold t."""
    if torch.compiler.is_exporting():
        return plain_block_sums(images, scales, filters, block, threshold)
    if images.is_cpu and not images.requires_grad:
        return _sums_in_cache(images, scales, filters, block, threshold)
    size, sums = _PICTURES_IN_CACHE if images.is_cpu else len(images), []
    for some, own_scales in zip(images.split(size), scales.split(size), strict=True):
        responses = (_windows(some) * own_scales).reshape(len(filters), -1).T @ filters
        responses = responses.view(len(some), *[POSITIONS // block, block] * 2, -1)
        signs = responses.clamp(min=threshold), responses.clamp(max=-threshold)
        sums.append(torch.cat([part.sum(2).sum(3) for part in signs], 3))
    return torch.cat(sums)


def _windows(images: Tensor) -> Tensor:
    """3 × 5 × 5 × N × 28 × 28, with nothing copied."""
    return images.unfold(2, PATCH, 1).unfold(3, PATCH, 1).permute(1, 4, 5, 0, 2, 3)


def _sums_in_cache(
    images: Tensor, scales: Tensor, filters: Tensor, block: int, threshold: float
) -> Tensor:
    """One picture at a time in the same buffers, with one pass to sum the blocks of both signs."""
    scaled = images.new_empty(3, PATCH, PATCH, POSITIONS, POSITIONS)
    both = images.new_empty(2 * POSITIONS**2, filters.shape[1])
    patches, (above, below), sums = scaled.view(len(filters), -1).T, both.chunk(2), []
    places, starts = _places_by_block(block)
    for windows, own_scales in zip(_windows(images).unbind(3), scales, strict=True):
        torch.mul(windows, own_scales, out=scaled)
        torch.mm(patches, filters, out=below)
        torch.clamp(below, min=threshold, out=above)
        below.clamp_(max=-threshold)
        sums.append(torch.embedding_bag(both, places, starts)[0])
    return torch.cat(sums).view(len(sums), POSITIONS // block, POSITIONS // block, -1)


@cache
def _places_by_block(block: int) -> tuple[Tensor, Tensor]:
    """The places of each block's two signs in turn, and where each of these runs starts."""
    places = torch.arange(2 * POSITIONS**2).view(2, *[POSITIONS // block, block] * 2)
    return places.permute(1, 3, 0, 2, 4).flatten(), torch.arange(0, places.numel(), block**2)


def plain_block_sums(
    images: Tensor, scales: Tensor, filters: Tensor, block: int, threshold: float
) -> Tensor:
    """By convolution and pooling, which are slower in PyTorch but faster in ONNX Runtime."""
    responses = functional.conv2d(images, filters.T.reshape(-1, 3, PATCH, PATCH)) * scales[:, None]
    # Pooling the excess over the threshold leaves an empty block at exactly the threshold.
    excesses = (responses - threshold, -threshold - responses)
    above, below = (functional.avg_pool2d(x.relu(), block) + threshold for x in excesses)
    return (torch.cat([above, -below], 1) * block**2).permute(0, 2, 3, 1)


def _patch_mean(images: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        return functional.avg_pool2d(images.mean(1, keepdim=True), PATCH, 1)[:, 0]
    columns = images.mean(1).unfold(1, PATCH, 1).sum(-1)
    return columns.mT.contiguous().unfold(1, PATCH, 1).sum(-1).mT / PATCH**2
