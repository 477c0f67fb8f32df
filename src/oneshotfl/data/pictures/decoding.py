"""Decoding one picture file."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_PIXELS, within
from oneshotfl.data.pictures import scans, tiff
from oneshotfl.formats.images import Images

# Raster formats that Pillow decodes itself; others (EPS) would start outside programs.
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_ORIENTATION = 274
_READ_AS_STORED = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_DRAFT_MARGIN = 1.4
"""Times what is kept in the end, so that a draft resizes much as the whole picture would."""
_LEAST_DRAFT = 256
"""A draft's last pixel may be partly padding, which would stretch a smaller one visibly."""


@cache
def _formats_by_suffix() -> dict[str, str]:
    known = Image.registered_extensions()
    return {suffix: name for suffix, name in known.items() if name in FORMATS}


def stem_of(name: str) -> str:
    """Without its suffix, if that is a picture's."""
    suffix = ".nii.gz" if name.lower().endswith(".nii.gz") else PurePath(name).suffix.lower()
    is_known = suffix in _formats_by_suffix() or suffix in scans.SUFFIXES + _HEIF_SUFFIXES
    return name[: -len(suffix)] if is_known else name


def is_picture(name: str) -> bool:
    return stem_of(name) != name


def is_picture_file(path: Path) -> bool:
    """Scanners give DICOM files no suffix, or a name that ends in numbers."""
    return is_picture(path.name) or scans.is_scan(path)


def decode(path: Path, settings: Images, notes: set[str] | None = None) -> NDArray[Any]:
    """H × W × C pixels, upright. Under a `pixel_range`, only in the unit that is stored.

    Under `rgb-v2`, a JPEG comes no larger than the settings need. What a user should know of how
    the file was read is added to `notes`.
    """
    try:
        if scans.is_scan(path):
            return scans.decode(path, settings, set() if notes is None else notes)
        return _by_content(path, settings)
    except OneShotError:
        raise
    except Image.DecompressionBombError:
        raise OneShotError(path, f"has more than {MOST_PIXELS:,} pixels", tiff.SMALLER) from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        reason = "unknown format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise OneShotError(
            path,
            f"cannot be read as one picture ({' '.join(reason.split()):.300})",
            "Save it in another form, or move it out of the folder",
        ) from None


def _by_content(path: Path, settings: Images) -> NDArray[Any]:
    """Suffixes are often wrong: a phone's HEIC may be called .jpg, and its JPEG .heic."""
    exact = settings.pixel_range is not None
    try:
        with Image.open(path, formats=sorted(set(_formats_by_suffix().values()))) as picture:
            within(picture.width * picture.height, MOST_PIXELS, "pixels", path, tiff.SMALLER)
            if picture.format != "TIFF" or tiff.suits_pillow(picture, settings):
                _refuse_misreads(picture, exact)
                if settings.is_second and picture.format in ("JPEG", "MPO"):
                    picture.draft(None, _least_size(settings, _orientation(picture)))
                return pixels_of(picture)
    except (OneShotError, Image.DecompressionBombError):
        raise
    except Exception:
        with path.open("rb") as stream:
            start = stream.read(12)
        if start[4:] in _HEIF_BRANDS:
            return _heif(path)
        if not start.startswith(tiff.STARTS):
            raise
    return _turned(*tiff.decode(path, exact))


def _least_size(settings: Images, orientation: int) -> tuple[int, int]:
    """Of a JPEG's draft, as it is stored."""
    side = max(_DRAFT_MARGIN * (settings.shorter_side or settings.side), _LEAST_DRAFT)
    left, top, right, bottom = settings.crop or (0, 0, 1, 1)
    width, height = math.ceil(side / (right - left)), math.ceil(side / (bottom - top))
    return (height, width) if orientation > 4 else (width, height)


def _heif(path: Path) -> NDArray[Any]:
    """The primary picture, which the library turns upright. Others are previews or a burst."""
    file = needed("pillow_heif", "heic", path).open_heif(path)
    within(math.prod(file.size), MOST_PIXELS, "pixels", path, tiff.SMALLER)
    layout = "raw", file.mode, file.stride
    return pixels_of(Image.frombytes(file.mode, file.size, file.data, *layout))


def pixels_of(picture: Image.Image) -> NDArray[Any]:
    picture.load()  # which turns a TIFF, and drops its orientation
    orientation = _orientation(picture)
    if picture.format == "PPM" and picture.mode == "I":
        return np.atleast_3d(np.asarray(picture).astype(np.uint16))
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
    elif picture.mode not in _READ_AS_STORED:
        picture = picture.convert("RGB")
    return _turned(np.atleast_3d(np.asarray(picture)), orientation)


def _orientation(picture: Image.Image) -> int:
    """Pillow's own function also rewrites the EXIF, and fails on one that is partly broken."""
    with suppress(Exception):  # as viewers do, show a picture with unreadable EXIF as it is stored
        return range(9).index(picture.getexif().get(_ORIENTATION, 1))
    return 1


def _turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def _refuse_misreads(picture: ImageFile.ImageFile, exact: bool) -> None:
    """What Pillow would decode, without complaint, as another picture."""
    # A camera's MPO is one photograph with previews; other frames are data.
    if getattr(picture, "is_animated", False) and picture.format != "MPO":
        raise ValueError("it holds several frames")
    if picture.mode.startswith(("I", "F")):
        if picture.has_transparency_data:
            raise ValueError("it has a transparent value at high bit depth")
        if getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            raise ValueError("it stores white as zero at high bit depth")
    elif exact and any(";16" in str(tile.args) for tile in picture.tile):
        raise ValueError("16-bit colour is decoded at 8 bits, to which pixel_range does not apply")
