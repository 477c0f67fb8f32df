"""TIFF in its many layouts, HEIC, and JPEG drafts. Pictures are 32 x 32, so none is resized."""

import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import prepared, python
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import oneshotfl.data.pictures.tiff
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


def test_a_tiff_asks_for_the_extra_only_if_its_compression_needs_it():
    Path(tiff(RGB, photometric="rgb", compression="zlib")).rename("b.tif")
    tiff(RGB, photometric="rgb", compression="lzw")
    program = (
        "import sys, pathlib, runpy; sys.modules['imagecodecs'] = None\n"
        "decode = runpy.run_path(sys.argv[1])['decode']\n"  # its package would import PyTorch
        "for name in 'b.tif', 'a.tif': print(decode(pathlib.Path(name), False)[0].shape)"
    )
    ran = python("-c", program, oneshotfl.data.pictures.tiff.__file__)
    assert (ran.stdout.strip(), "Install the extra [tiff]" in ran.stderr) == ("(32, 32, 3)", True)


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
