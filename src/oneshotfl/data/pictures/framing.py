"""Cropping and resizing, in PyTorch, so that `export` can trace the same code."""

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.formats.images import Images

_CROP_STEPS = 10_000
_LONGEST = 8
"""Times the shorter side. The rest of a strip is cut off before it can be enlarged."""


def framed(images: Tensor, settings: Images) -> Tensor:
    """N × C × H × W values, cropped and resized. Sizes stay whole numbers, so it can be traced."""
    if settings.crop:
        left, top, right, bottom = (round(share * _CROP_STEPS) for share in settings.crop)
        for axis, start, stop in ((2, top, bottom), (3, left, right)):
            first = images.shape[axis] * start // _CROP_STEPS
            last = (images.shape[axis] * stop + _CROP_STEPS - 1) // _CROP_STEPS
            images = images.narrow(axis, first, last - first)
    side = settings.side
    sizes = [side, side]
    if settings.shorter_side:
        shorter = torch.sym_min(*images.shape[2:])
        kept = [torch.sym_min(length, _LONGEST * shorter) for length in images.shape[2:]]
        images, sizes = _centre(images, kept), [settings.shorter_side * n // shorter for n in kept]
    if torch.compiler.is_exporting() or list(images.shape[2:]) != sizes:
        mode = settings.filter or ("bicubic" if settings.preparation == "rgb224-v1" else "bilinear")
        images = functional.interpolate(images, sizes, mode=mode, antialias=True)
    return (_centre(images, [side, side]) if settings.shorter_side else images).clamp(0, 1)


def _centre(images: Tensor, sizes: list[int]) -> Tensor:
    for axis, size in enumerate(sizes, 2):
        images = images.narrow(axis, (images.shape[axis] - size) // 2, size)
    return images
