"""The TIFF files that Pillow refuses, misreads, or reads with fewer bits than they have."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from oneshotfl.common.limits import MOST_PIXELS, MOST_UNPACKED_BYTES, within
from oneshotfl.formats.images import Images

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SMALLER = "Save it smaller, or cut it into tiles"
_BITS, _COMPRESSION, _PHOTOMETRIC, _SAMPLES, _PLANES, _FORMAT = 258, 259, 262, 277, 284, 339
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_COLOURS = {_WHITE_IS_ZERO: 1, _GREY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3}
_PREMULTIPLIED, _ALPHA = 1, 2
_JPEG = (6, 7, 33007, 34892)
_MOST_PAGES = 64

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its faults come as our errors


def check_single(path: Path) -> None:
    """ImageJ and other microscopy software may write a whole stack behind one page's header."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        frames = (file.imagej_metadata or {}).get("images", 1)
        if frames > 1 or ((page.is_shaped or page.is_stk) and file.series[0].is_truncated):
            raise ValueError("it holds several frames")


def suits_pillow(picture: Any, settings: Images) -> bool:
    """Pillow reads whatever it reads rightly, since the first preparations are defined by it."""
    tags = picture.tag_v2
    bits, is_packed = max(tags.get(_BITS, (1,))), tags.get(_COMPRESSION, 1) != 1
    samples, kind = tags.get(_SAMPLES, 1), tags.get(_PHOTOMETRIC)
    is_unsigned = tags.get(_FORMAT, (1,))[0] == 1
    is_planar = samples > 1 and tags.get(_PLANES) == 2
    is_misread = (
        (is_planar and bits > 8 and not is_packed)
        or (is_planar and picture.mode == "LA")
        or (bits > 8 and not is_unsigned and is_packed and tags.prefix == b"MM")  # swapped twice
        or bits == (32 if is_unsigned else 8)  # given the wrong sign
        or (kind == _YCBCR and samples > 1 and not is_packed)
    )
    is_cut = bits > 8 and not picture.mode.startswith(("I", "F"))
    if settings.is_rgb_v2:
        return not (is_misread or is_cut or bits == 12 or (samples > 1 and picture.mode == "L"))
    return not (is_misread or (is_cut and settings.pixel_range))


def decode(path: Path, exact: bool) -> tuple[NDArray[Any], int]:
    """H × W × C pixels and their EXIF orientation. If `exact`, they are the numbers stored."""
    with tifffile.TiffFile(path) as file:
        page = _main_page(file)
        pixels = max(page.imagelength * page.imagewidth, page.tilelength * page.tilewidth)
        within(pixels, MOST_PIXELS, "pixels", path, SMALLER)
        size = pixels * page.samplesperpixel * page.tiledepth * page.dtype.itemsize
        within(size, MOST_UNPACKED_BYTES, "bytes when unpacked", path, SMALLER)
        if not all(page.databytecounts) and not page.is_tiled:  # only tiles may be left empty
            raise ValueError("some of its rows are missing")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        stored = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        return _as_grey_or_rgb(stored, page, exact), int(page.tags.valueof("Orientation", 1))


def _main_page(file: Any) -> Any:
    """The page that is no thumbnail. Not all thumbnails are marked as such."""
    pages = [page for page in file.pages[:_MOST_PAGES] if not page.is_mask]
    main = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    full = [
        page
        for page in pages
        if not page.is_reduced
        and (2 * page.imagelength > main.imagelength or 2 * page.imagewidth > main.imagewidth)
    ]
    if len(full) > 1 or main.imagedepth > 1 or len(file.pages) > _MOST_PAGES:
        raise ValueError("it holds several frames")
    if main.subifds and main.is_reduced:
        raise ValueError("it is a camera's raw file")
    return main


def _as_grey_or_rgb(stored: NDArray[Any], page: Any, exact: bool) -> NDArray[Any]:
    """With any opacity as a last channel."""
    kind, extras = page.photometric, tuple(page.extrasamples)
    if kind not in _COLOURS or stored.dtype.kind not in "buif":
        raise ValueError(f"its {stored.dtype} colours are {getattr(kind, 'name', kind)}")
    count = _COLOURS[kind]
    has_alpha = extras[:1] in ((_PREMULTIPLIED,), (_ALPHA,))
    if count == 1 and stored.shape[2] > 1 + has_alpha:
        raise ValueError(f"it has {stored.shape[2]} bands, and does not say that they are colours")
    full = 1 if stored.dtype.kind == "f" else 2 ** int(np.max(page.bitspersample)) - 1
    has_alpha = has_alpha and bool((stored[..., count] != full).any())
    values = stored[..., : count + has_alpha]
    if kind == _YCBCR and (page.compression not in _JPEG or page.planarconfig == 2):
        size = page.imagewidth, page.imagelength
        if full != 255:
            raise ValueError("its colours are YCbCr of more than 8 bits")
        return np.asarray(Image.frombytes("YCbCr", size, values[..., :3].tobytes()).convert("RGB"))
    is_plain = kind in (_GREY, _RGB, _YCBCR) and not (has_alpha and extras[0] == _PREMULTIPLIED)
    if is_plain and (exact or stored.dtype.kind in "if" or full in (255, 65535)):
        return values
    if exact or stored.dtype.kind == "i":
        raise ValueError("its numbers are not levels of light, to which pixel_range would apply")
    shares = values.astype(np.float32) / np.float32(full)
    colours, alpha = shares[..., :count], shares[..., count:]
    if has_alpha and extras[0] == _PREMULTIPLIED:
        colours = np.minimum(colours / np.maximum(alpha, 1e-6), 1)
    if kind == _PALETTE:
        colours = page.colormap.T[stored[..., 0].astype(np.intp)] / np.float32(65535)
    elif kind == _WHITE_IS_ZERO:
        colours = 1 - colours
    elif kind == _CMYK:
        colours = (1 - colours[..., :3]) * (1 - colours[..., 3:])
    return np.dstack([colours, alpha])
