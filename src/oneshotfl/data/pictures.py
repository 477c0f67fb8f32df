"""Decoding one picture file."""

from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from oneshotfl.errors import OneShotError

# Raster formats that Pillow decodes itself; others (EPS) would start outside programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_READ_AS_STORED = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")


@cache
def _formats_by_suffix() -> dict[str, str]:
    known = Image.registered_extensions()
    return {suffix: name for suffix, name in known.items() if name in _FORMATS}


def is_picture(name: str) -> bool:
    return PurePath(name).suffix.lower() in _formats_by_suffix()


def decode(path: Path, *, exact: bool) -> NDArray[Any]:
    """H × W × C pixels, upright. With `exact`, only as the very numbers that were stored."""
    try:
        with Image.open(path, formats=sorted(set(_formats_by_suffix().values()))) as picture:
            _refuse_misreads(picture, exact)
            upright = ImageOps.exif_transpose(picture)
            if picture.format == "PPM" and upright.mode == "I":
                return np.atleast_3d(np.asarray(upright).astype(np.uint16))
            if upright.has_transparency_data:
                upright = upright.convert("RGBA")
            elif upright.mode not in _READ_AS_STORED:
                upright = upright.convert("RGB")
            return np.atleast_3d(np.asarray(upright))
    except Exception as error:  # decoders raise many kinds of error on damaged files
        reason = "unknown format" if isinstance(error, UnidentifiedImageError) else error
        raise OneShotError(
            path,
            f"cannot be read as one picture ({reason})",
            "Save it in another form, or move it out of the folder",
        ) from None


def _refuse_misreads(picture: ImageFile.ImageFile, exact: bool) -> None:
    """What Pillow would decode, without complaint, as another picture."""
    # A camera's MPO is one photograph with previews; other frames are data.
    if getattr(picture, "n_frames", 1) > 1 and picture.format != "MPO":
        raise ValueError("it holds several frames")
    if picture.mode.startswith(("I", "F")):
        if picture.has_transparency_data:
            raise ValueError("it has a transparent value at high bit depth")
        if getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            raise ValueError("it stores white as zero at high bit depth")
    elif exact and any(";16" in str(tile.args) for tile in picture.tile):
        raise ValueError("16-bit colour is decoded at 8 bits, to which pixel_range does not apply")
