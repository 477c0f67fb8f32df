"""TIFF in its many layouts, HEIC, and JPEG drafts. Pictures are 32 x 32, so none is resized."""

import sys
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import prepared
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from oneshotfl import OneShotError
from oneshotfl.data.pictures.decoding import decode
from oneshotfl.formats.images import Images

SHARES = np.random.default_rng(0).random((32, 32, 4))
RGB, GREY, ALPHA = SHARES[..., :3], SHARES[..., :1], SHARES[..., 3:]
COLOURS = {
    "grey": (GREY, GREY, {"photometric": "minisblack"}),
    "white as zero": (1 - GREY, GREY, {"photometric": "miniswhite"}),
    "rgb": (RGB, RGB, {"photometric": "rgb"}),
    "rgba": (SHARES, RGB * ALPHA + 1 - ALPHA, {"photometric": "rgb", "extrasamples": [2]}),
    "premultiplied": (
        np.dstack([RGB * ALPHA, ALPHA]),
        RGB * ALPHA + 1 - ALPHA,
        {"photometric": "rgb", "extrasamples": [1]},
    ),
    "grey and alpha": (
        np.dstack([GREY, ALPHA]),
        GREY * ALPHA + 1 - ALPHA,
        {"photometric": "minisblack", "extrasamples": [2]},
    ),
    "cmyk": (SHARES, (1 - RGB) * (1 - ALPHA), {"photometric": "separated"}),
}
LAYOUTS = [
    {"byteorder": order, "planarconfig": planes, **packing}
    for order in "<>"
    for planes in ("contig", "separate")
    for packing in ({}, {"compression": "lzw", "tile": (16, 16)})
]
every_preparation = pytest.mark.parametrize("preparation", ["rgb32-v1", "rgb-v2"])


def stored(shares, dtype):
    if np.dtype(dtype).kind == "f":
        return shares.astype(dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.rint(least + shares * (most - least)).astype(dtype)


def tiff(pixels, planarconfig="contig", **options):
    if pixels.shape[2] == 1:
        pixels, planarconfig = pixels[..., 0], None
    elif planarconfig == "separate":
        pixels = np.moveaxis(pixels, 2, 0)
    tifffile.imwrite("a.tif", pixels, planarconfig=planarconfig, **options)
    return "a.tif"


def assert_shows(found, expected, within=0.01, case=""):
    assert_allclose(found, np.broadcast_to(expected, found.shape), atol=within, err_msg=str(case))


@every_preparation
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("colours", COLOURS)
def test_every_layout_of_a_tiff_shows_the_same(colours, dtype, preparation):
    shares, expected, options = COLOURS[colours]
    within = 1e-4 if preparation == "rgb-v2" and dtype != "u1" else 0.01
    for layout in LAYOUTS:
        file = tiff(stored(shares, dtype), **options, **layout)
        assert_shows(prepared(file, preparation), expected, within, layout)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u4"])
def test_a_tiffs_numbers_keep_their_sign(dtype):
    bounds = np.iinfo(dtype).min, np.iinfo(dtype).max
    for layout in LAYOUTS:
        file = tiff(stored(GREY, dtype), **layout)
        assert_shows(prepared(file, "rgb32-v1", pixel_range=bounds), GREY, case=layout)


def test_only_the_second_preparation_changes_a_tiff_that_was_read_before():
    deep = stored(RGB, "u2")
    assert_shows(prepared(tiff(deep, photometric="rgb"), "rgb32-v1"), (deep >> 8) / 255, 1e-6)
    assert_shows(prepared("a.tif", "rgb32-v1", pixel_range=(0, 65535)), RGB, 1e-4)


@every_preparation
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("is_marked", [False, True])
def test_a_thumbnail_is_passed_over(is_marked, is_first, preparation):
    pages = [(stored(RGB, "u1"), 0), (stored(RGB[::4, ::4], "u1"), int(is_marked))]
    with tifffile.TiffWriter("a.tif") as file:
        for pixels, kind in pages[:: -1 if is_first else 1]:
            file.write(pixels, subfiletype=kind)
    assert_shows(prepared("a.tif", preparation), RGB)


def test_a_tiff_that_pillow_cannot_read_is_turned_upright_too():
    file = tiff(np.rot90(RGB), photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert_shows(prepared(file), RGB)


def test_bands_are_not_taken_for_colours():
    with pytest.raises(OneShotError, match="4 bands"):
        prepared(tiff(stored(SHARES, "u2"), photometric="minisblack"))


def test_a_tiff_that_is_cut_short_is_refused():
    file = Path(tiff(stored(RGB, "u2"), "separate", photometric="rgb"))
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(OneShotError, match="cannot be read"):
        prepared(file)


@every_preparation
@pytest.mark.parametrize("is_imagej", [False, True])
def test_a_stack_behind_one_header_is_not_taken_for_its_first_frame(is_imagej, preparation):
    stack = stored(np.stack([GREY[..., 0]] * 5), "u2")
    tifffile.imwrite("a.tif", stack[0], imagej=is_imagej)
    assert_shows(prepared("a.tif", preparation), GREY, 1e-4)
    tifffile.imwrite("a.tif", stack, imagej=is_imagej, truncate=True)
    with pytest.raises(OneShotError, match="several frames"):
        prepared("a.tif", preparation)


def netpbm(numbers, white=4095, is_plain=False):
    kind = {1: 5, 3: 6}[numbers.shape[2]] - 3 * is_plain
    plain = ("# a comment\n" + " ".join(map(str, numbers.flat))).encode()
    binary = numbers.astype(">u2" if white > 255 else "u1").tobytes()
    return f"P{kind} 32 32 {white}\n".encode() + (plain if is_plain else binary)


def jpeg_2000(numbers, **options):
    return imagecodecs.jpeg2k_encode(numbers, reversible=True, bitspersample=12, **options)


TWELVE_BITS = {
    "a.png": imagecodecs.png_encode,
    "a.pnm": netpbm,
    "plain.pnm": partial(netpbm, is_plain=True),
    "a.jp2": jpeg_2000,
    "a.j2k": partial(jpeg_2000, codecformat="j2k"),
}


@pytest.mark.parametrize("shares", [GREY, RGB], ids=["grey", "rgb"])
@pytest.mark.parametrize("name", TWELVE_BITS)
def test_twelve_bits_are_all_read_and_a_range_applies_to_the_stored_numbers(name, shares):
    numbers = np.rint(shares * 4095).astype(np.uint16)
    Path(name).write_bytes(TWELVE_BITS[name](numbers))
    for preparation in ("rgb32-v1", "rgb-v2"):
        assert_shows(prepared(name, preparation, pixel_range=(0, 4095)), numbers / 4095, 1e-6)
    white = 65535 if name == "a.png" else 4095  # a PNG does not say that it uses only 12 bits
    assert_shows(prepared(name), numbers / white, 3e-4)


def test_a_range_applies_to_signed_shallow_and_opaque_numbers_too():
    numbers = np.rint(GREY * 100).astype(np.int16)
    opaque = np.dstack([numbers, np.full((32, 32), 65535)]).astype(np.uint16)
    for name, content, black in [
        ("a.jp2", jpeg_2000(numbers - 50), -50),
        ("a.pgm", netpbm(numbers, 100), 0),
        ("a.png", imagecodecs.png_encode(opaque), 0),
    ]:
        Path(name).write_bytes(content)
        assert_shows(prepared(name, pixel_range=(black, black + 100)), numbers / 100, 1e-6, name)


def test_the_first_preparation_keeps_8_bits_of_a_deep_colour_png():
    Path("a.png").write_bytes(imagecodecs.png_encode(deep := stored(RGB, "u2")))
    assert_shows(prepared("a.png", "rgb32-v1"), (deep >> 8) / 255, 1e-6)


@pytest.mark.parametrize("name", ["a.HEIC", "misnamed.jpg"])
def test_a_phones_heic_is_read_upright(name, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    file = pillow_heif.from_pillow(Image.fromarray(np.rot90(stored(RGB, "u1"))))
    file.save(name, quality=-1, chroma=444, exif=exif.tobytes())
    assert_shows(prepared(name, "rgb32-v1"), RGB, 0.02)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(OneShotError, match=r"extra \[heic\]"):
        prepared(name)


@pytest.fixture(scope="module")
def photograph(tmp_path_factory):
    """Stored sideways. Upright, it is 1,200 wide and 2,400 high."""
    path, exif = tmp_path_factory.mktemp("photograph") / "a.jpg", Image.Exif()
    exif[274] = 6
    Image.fromarray(stored(RGB, "u1")).resize((2400, 1200)).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        ({}, 300),
        ({"resolution": 256}, 600),
        ({"shorter_side": 512}, 1200),
        ({"crop": (0, 0, 1, 0.5)}, 300),
        ({"crop": (0, 0, 0.5, 1)}, 600),
    ],
)
def test_a_jpeg_is_decoded_no_larger_than_the_task_needs(photograph, settings, width):
    shape = decode(photograph, Images(preparation="rgb-v2", **settings)).shape
    assert shape == (2 * width, width, 3)


def test_a_draft_is_near_the_whole_picture_which_the_first_preparation_keeps(photograph):
    with Image.open(photograph) as picture:
        whole = prepared(np.rot90(picture, -1)[None].copy())
    assert_array_equal(prepared(photograph, "rgb32-v1"), whole)
    assert_shows(prepared(photograph), whole)
