import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, pictures, save_folders
from PIL import Image

from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import open_data
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task

GREY = noise(1, 20)[0]


def read(path, labelled=False):
    return open_data(path, Task(), labelled=labelled)


def test_folders_and_arrays_give_the_same_rows_in_natural_order():
    x = noise(12)
    data = read(save_folders("data", x, ["2"] * 11 + ["10"]), labelled=True)
    assert list(data.ids) == [f"2/{row}.png" for row in range(11)] + ["10/11.png"]
    assert (data.labels.classes, data.labels.counts()) == (("2", "10"), (11, 1))
    torch.testing.assert_close(pictures(data), pictures(read(x)))


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("rgb.PNG", Image.fromarray(GREY).convert("RGB")),
        ("rgba.png", Image.fromarray(GREY).convert("RGBA")),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray((GREY / 255).astype(np.float32))),
        ("plain.bmp", Image.fromarray(GREY)),
    ],
)
def test_colour_modes_give_the_same_picture(name, picture):
    picture.save(name)
    torch.testing.assert_close(pictures(read(name)), pictures(read(GREY[None])))


def test_transparency_shows_white():
    Image.new("RGBA", (9, 9), (0, 0, 0, 51)).save("faint.png")
    torch.testing.assert_close(pictures(read("faint.png")), torch.full((1, 3, 32, 32), 0.8))


def test_a_photograph_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save("photo.png", exif=exif)
    torch.testing.assert_close(pictures(read("photo.png")), pictures(read(GREY[None])))


def test_hidden_files_and_empty_folders_are_passed_over_and_other_files_are_reported():
    folder = save_folders("data", noise(2), ["cat", "cat"])
    save_folders(folder, noise(2), [".ipynb_checkpoints", "__MACOSX"])
    (folder / "empty").mkdir()
    (folder / "cat" / "._0.png").write_text("resource fork")
    (folder / "cat" / "phone.mov").write_text("unsupported")
    with pytest.warns(OneShotWarning, match="left out 1 file.*cat/phone.mov"):
        assert read(folder, labelled=True).labels.counts() == (2,)


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_linked_folders_are_followed_but_not_in_a_circle():
    save_folders("store", noise(2), ["cat", "cat"])
    Path("data").mkdir()
    Path("data/cat").symlink_to(Path("store/cat").resolve())
    Path("store/cat/again").symlink_to(Path("data").resolve())
    assert list(read("data", labelled=True).ids) == ["cat/0.png", "cat/1.png"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["cat", "."], "outside any class folder"),
        (["train/cat", "test/cat"], "holds splits"),
        (["train/cat", "test", "pred"], "holds splits"),
        (["train/cat", "train/dog"], "holds splits"),
        ([], "no such file"),
    ],
)
def test_a_wrong_layout_is_refused(labels, cause):
    with pytest.raises(OneShotError, match=f"^data: .*{cause}"):
        read(save_folders("data", noise(len(labels)), labels), labelled=True)


def test_a_folder_one_level_too_high_is_pointed_out():
    with pytest.warns(OneShotWarning, match="first level of folders .photos"):
        read(save_folders("data", noise(2), ["photos/cat", "photos/dog"]), labelled=True)


def test_a_broken_picture_is_named():
    folder = save_folders("data", noise(2, 40), ["cat", "cat"])
    broken = folder / "cat" / "1.png"
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(OneShotError, match=r"1\.png: cannot be read"):
        pictures(read(folder))


def test_a_stack_of_frames_is_not_taken_for_its_first():
    Image.fromarray(GREY).save("stack.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    with pytest.raises(OneShotError, match="several frames"):
        pictures(read("stack.tif"))


def test_a_train_can_be_a_class():
    assert read(
        save_folders("data", noise(2), ["bus", "train"]), labelled=True
    ).labels.counts() == (1, 1)


def test_a_pixel_range_is_never_applied_to_pixels_of_another_depth():
    Image.fromarray(GREY).save("shallow.png")
    with pytest.raises(OneShotError, match="has 8-bit pixels"):
        pictures(
            open_data("shallow.png", Task(images=Images(pixel_range=(0, 4095))), labelled=False)
        )


def test_a_deep_picture_that_pillow_would_misread_is_refused():
    Image.fromarray(GREY.astype(np.uint16)).save("a.png", transparency=0)
    with pytest.raises(OneShotError, match="transparent"):
        pictures(read("a.png"))
