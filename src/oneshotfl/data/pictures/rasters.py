"""Decoding ordinary picture files: by Pillow, except where it would lose or rescale their bits."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_PIXELS, within
from oneshotfl.data.pictures import tiff
from oneshotfl.formats.images import Images

# Raster formats that Pillow decodes itself; others (EPS) would start outside programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_ORIENTATION = 274
_READ_AS_STORED = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_DRAFT_MARGIN = 1.4
"""Times what is kept in the end, so that a draft resizes much as the whole picture would."""
_LEAST_DRAFT = 256
"""A draft's last pixel may be partly padding, which would stretch a smaller one visibly."""
_JPEG_2000_SIZES, _DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
"""The codestream's first two markers, and how far from them its first channel's depth lies."""


def decode(path: Path, settings: Images) -> NDArray[Any]:
    """By content, since suffixes are often wrong: a phone's HEIC may be called .jpg."""
    with path.open("rb") as stream:
        start = stream.read(12)
    if start[4:] in _HEIF_BRANDS:
        with suppress(UnidentifiedImageError):  # AVIF shares a brand with HEIC
            return _by_pillow(path, settings)
        return _heif(path)
    if start.startswith(tiff.STARTS):
        tiff.check_single(path)
        with suppress(Exception), Image.open(path, formats=["TIFF"]) as picture:
            if tiff.suits_pillow(picture, settings):
                return _by_pillow(path, settings)
        return _turned(*tiff.decode(path, settings.pixel_range is not None))
    try:
        return _by_pillow(path, settings)
    except UnidentifiedImageError:
        raise ValueError("unknown format") from None
    except Image.DecompressionBombError:
        raise OneShotError(path, f"has more than {MOST_PIXELS:,} pixels", tiff.SMALLER) from None


def size_of(path: Path) -> tuple[int, ...] | None:
    """The shorter side and the longer. None where only decoding would tell."""
    with suppress(Exception), Image.open(path, formats=_FORMATS) as picture:
        return tuple(sorted(picture.size))
    return None


def _by_pillow(path: Path, settings: Images) -> NDArray[Any]:
    with Image.open(path, formats=_FORMATS) as picture:
        within(picture.width * picture.height, MOST_PIXELS, "pixels", path, tiff.SMALLER)
        _refuse_misreads(picture)
        if (white := _rescaled_from(picture, path)) is not None:
            loses_bits = white > 255 and not picture.mode.startswith("I")
            if settings.pixel_range or (loses_bits and settings.is_rgb_v2):
                pixels = _as_stored(picture, path, white, settings.pixel_range is not None)
                return _turned(pixels, _orientation(picture))
        if settings.is_rgb_v2 and picture.format in ("JPEG", "MPO"):
            picture.draft(None, _least_size(settings, _orientation(picture)))
        return pixels_of(picture)


def _rescaled_from(picture: Any, path: Path) -> int | None:
    """The file's own value of white, if Pillow would bring it to another."""
    white = own = 65535 if picture.mode.startswith("I") else 255
    if picture.format == "PNG" and ";16" in picture.tile[0].args:
        white = 65535
    elif picture.format == "PPM" and picture.tile[0].codec_name != "raw" and picture.mode != "1":
        white = picture.tile[0].args[-1]
    elif picture.format == "JPEG2000" and not picture.mode.startswith("P"):
        content = path.read_bytes()
        depth = content[content.index(_JPEG_2000_SIZES) + _DEPTH_OFFSET]
        white = 2 ** (depth % 128 + 1) - 1
        if depth >= 128:  # signed, which Pillow shifts
            return int(white)
    return None if white == own else int(white)


def _as_stored(picture: Any, path: Path, white: int, keeps_unit: bool) -> NDArray[Any]:
    """With all their bits: the stored numbers if `keeps_unit`, or else from 0 to 1."""
    content = path.read_bytes()
    if picture.format == "PPM":
        body, shape = content[picture.tile[0].offset :], (*picture.size[::-1], len(picture.mode))
        if picture.tile[0].codec_name == "ppm_plain":
            numbers = np.array(re.sub(rb"#.*", b"", body).split(), np.uint16)
        else:
            numbers = np.frombuffer(body, ">u2" if white > 255 else "u1", math.prod(shape))
        stored = numbers[: math.prod(shape)].reshape(shape)
    else:
        codecs = needed("imagecodecs", "torch", path)
        decoder = codecs.png_decode if picture.format == "PNG" else codecs.jpeg2k_decode
        stored = np.atleast_3d(decoder(content))
    if stored.shape[2] in (2, 4) and (stored[..., -1] == white).all():
        stored = stored[..., :-1]  # wholly opaque
    if keeps_unit:
        return stored
    return np.asarray((stored + np.float32(white // 2 + 1) * (stored.dtype.kind == "i")) / white)


def _least_size(settings: Images, orientation: int) -> tuple[int, int]:
    """The smallest width and height, before turning, at which a JPEG may be decoded."""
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


def _refuse_misreads(picture: Image.Image) -> None:
    """What Pillow would decode, without complaint, as another picture."""
    # A camera's MPO is one photograph with previews; other frames are data.
    if getattr(picture, "is_animated", False) and picture.format != "MPO":
        raise ValueError("it holds several frames")
    if picture.mode.startswith(("I", "F")):
        if picture.has_transparency_data:
            raise ValueError("it has a transparent value at high bit depth")
        if getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            raise ValueError("it stores white as zero at high bit depth")
