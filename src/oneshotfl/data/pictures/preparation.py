"""Pixels of any size and type become square RGB pictures of float32 values in [0, 1].

Stored files depend on these functions, so any change to their results needs a new id. Cropping
and resizing are in PyTorch, so that `export` can trace the same code.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.formats.images import SIDE, Images

_ROUNDING = 1e-4
_CROP_STEPS = 10_000
_LONGEST = 8
"""Times the shorter side. The rest of a strip is cut off before it can be enlarged."""


def prepare(pixels: NDArray[Any], settings: Images, subject: str) -> Prepared:
    """Prepare N × H × W × C pixels, where C is grey, grey and alpha, RGB or RGBA."""
    has_alpha = pixels.shape[-1] in (2, 4)
    values = _scaled(pixels[..., :-1] if has_alpha else pixels, settings.pixel_range, subject)
    if has_alpha:
        # 8-bit opacity is always 0 to 255, whatever range the task gives the colours.
        bounds = None if pixels.dtype == np.uint8 else settings.pixel_range
        opacity = _scaled(pixels[..., -1:], bounds, subject)
        if not opacity.any((1, 2, 3)).all():
            raise OneShotError(
                subject,
                "has a picture that is wholly transparent",
                "Drop that picture or, if its last channel is not opacity, that channel",
            )
        values = values * opacity + (1 - opacity)  # on white, as viewers show it
    images = framed(torch.from_numpy(values).permute(0, 3, 1, 2).contiguous(), settings)
    return images.expand(-1, 3, -1, -1).contiguous().numpy()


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


def thumbnails(pictures: Prepared) -> Prepared:
    """N × 32 × 32, in grey."""
    grey = torch.from_numpy(pictures).mean(1)
    return np.asarray(functional.adaptive_avg_pool2d(grey, SIDE).numpy())


def _scaled(
    pixels: NDArray[Any], bounds: tuple[float, float] | None, subject: str
) -> NDArray[np.float32]:
    black, white = bounds or (0.0, _white(pixels.dtype, subject))
    if pixels.dtype == np.uint8 and (black < 0 or white > 255):
        raise OneShotError(
            subject,
            f"has 8-bit pixels, which cannot be on the task's scale of {black:g} to {white:g}",
            "Give the pictures at their original depth",
        )
    lowest, highest = float(pixels.min()), float(pixels.max())
    if not np.isfinite([lowest, highest]).all():
        raise OneShotError(
            subject, "has pixels that are NaN or infinite", "Mend or drop those rows"
        )
    slack = _ROUNDING * (white - black)
    if lowest < black - slack or highest > white + slack:
        raise OneShotError(
            subject,
            f"has {pixels.dtype} pixels from {lowest:g} to {highest:g}, "
            f"outside the expected {black:g} to {white:g}",
            "Rescale them, or set images.pixel_range = [black, white] in the task that sites share",
        )
    # In place, and laid out by channel as `framed` takes it: copies cost more than the sums.
    values = np.moveaxis(np.moveaxis(pixels, -1, 1).astype(np.float32, order="C"), 1, -1)
    values -= np.float32(black)
    values /= np.float32(white - black)
    return values


def _white(dtype: np.dtype[Any], subject: str) -> float:
    if dtype.kind in "bf":
        return 1.0
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return float(np.iinfo(dtype).max)
    raise OneShotError(
        subject,
        f"has {dtype} pixels, a type that does not say which value is white",
        "Save them as uint8, or set images.pixel_range = [black, white] in the task that sites "
        "share",
    )
