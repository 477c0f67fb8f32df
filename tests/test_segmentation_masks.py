from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import noise
from PIL import Image
from tables import opened, saved

import oneshotfl
from oneshotfl import OneShotWarning
from oneshotfl.formats.task import Task

PHOTO = noise(1, 64)[0]
MASK = np.pad(np.full((16, 16), 255, np.uint8), 24)


def save(pixels, *names):
    for name in names:
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if ".nii" in name:
            nibabel.save(nibabel.Nifti1Image(np.dstack([pixels] * 3), np.eye(4)), path)
        else:
            Image.fromarray(pixels).save(path)


def ids(**options):
    return list(opened("data", Task(), **options).ids)


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("cat/1.jpg", "cat/1.png"),
        ("cat/1.png", "cat/1.bmp"),
        ("cat/1.png", "cat/1_Mask_2.png"),
        ("cat/1.jpg", "cat/masks/1.jpg"),
        ("cat/1.png", "ground_truth/cat/1.png"),
        ("cat/1_t1.nii.gz", "cat/1_seg.nii.gz"),
        ("cat/1.nii", "labelsTr/1.nii"),
    ],
)
def test_masks_are_left_out_with_a_warning_unless_they_are_to_be_kept(picture, mask):
    save(PHOTO, picture, "dog/1.png")
    save(MASK, mask)
    with pytest.warns(OneShotWarning, match=rf"left out 1 file .*masks \({mask}\).*masks=keep"):
        assert ids() == [picture, "dog/1.png"]
    assert mask in ids(read={"masks": "keep"})


@pytest.mark.parametrize(
    "files",
    [
        {"mask/1.png": PHOTO, "none/1.png": PHOTO},
        {"mask/1.png": MASK, "hat/1.png": MASK},
        {"cat/1.jpg": PHOTO, "cat/1.png": PHOTO},
        {"cat/1.jpg": PHOTO[:50], "cat/1.png": MASK},
        {"cat/1.jpg": PHOTO, "damask/1.png": MASK},
    ],
    ids=["faces", "drawings", "copies", "namesakes", "fabric"],
)
def test_a_name_or_a_look_alone_drops_no_picture(files):
    for name, pixels in files.items():
        save(pixels, name)
    assert ids() == sorted(files)


def test_what_is_only_named_like_the_masks_is_pointed_out():
    save(PHOTO, "cat/1.png", "cat/2_mask.png")
    save(MASK, "cat/1_mask.png")
    with pytest.warns(OneShotWarning, match="Kept, though named like masks: cat/2_mask.png"):
        assert ids() == ["cat/1.png", "cat/2_mask.png"]


def test_a_list_alone_says_which_files_are_pictures():
    save(PHOTO, "1.png")
    save(MASK, "1_mask.png")
    saved("file,label\n1.png,a\n1_mask.png,b\n", "data/labels.csv")
    assert ids() == ["1.png", "1_mask.png"]


def test_masks_that_are_to_be_kept_are_kept_by_the_sites_of_a_split():
    save(PHOTO, "cat/1.jpg", "dog/1.jpg")
    save(MASK, "cat/1.png")
    [site] = oneshotfl.split("data", "out", partition="iid", sites=1, read={"masks": "keep"})
    assert len(opened(site.path, Task())) == 3
