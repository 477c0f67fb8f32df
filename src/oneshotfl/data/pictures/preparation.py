"""Pixels of any size and type become square RGB pictures of float32 values in [0, 1].

Stored files depend on these functions, so any change to their results needs a new id.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.formats.images import SIDE, Images

_ROUNDING = 1e-4


def rows_at_once(size: int, settings: Images) -> int:
    """How many prepared pictures take the memory of `size` small ones."""
    return max(min(size, 16), size * SIDE**2 // settings.side**2)


def prepare(pixels: NDArray[Any], settings: Images, subject: str) -> Prepared:
    """Prepare N × H × W × C pixels, where C is grey, grey and alpha, RGB or RGBA."""
    torch = need_torch(subject)
    from oneshotfl.data.pictures.framing import framed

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


def thumbnails(pictures: Prepared) -> Prepared:
    """N × 32 × 32, in grey."""
    torch = need_torch("pictures")
    grey = torch.from_numpy(pictures).mean(1)
    return np.asarray(torch.nn.functional.adaptive_avg_pool2d(grey, SIDE).numpy())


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
