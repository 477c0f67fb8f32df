"""Lists of files, DICOM, unreadable files and PyTorch datasets."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from helpers import (
    EXACT_SUMS,
    OTHER_FILES,
    SKIPPED,
    SMALL,
    SMALL_CLASSES,
    UNLISTED_PICTURES,
    may_warn,
    noise,
    pictures,
    save_folders,
)
from PIL import Image
from tables import contents, opened, saved
from torch.utils import data as torch_data

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task

X, Y = noise(4), ["cat", "007", "cat", "NA"]
PLAIN = Task()


@pytest.fixture
def flat():
    save_folders("data", X, ["images"] * 4)
    return contents((X, Y), PLAIN)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("file,label", "images/{0}.png,{1}"),
        ("Diagnosis;Image", "{1};.\\images\\{0}.PNG"),
        ("id,class,age", "{0},{1},50"),
        ("", "{0}.png,{1}"),
    ],
)
def test_a_list_of_files_gives_the_labels(flat, header, line):
    saved("\n".join([header, *map(line.format, range(4), Y)]), "data/labels.csv")
    assert contents("data", PLAIN) == flat
    if "png" in line.lower():
        assert contents("data/labels.csv", PLAIN) == flat


@may_warn(SKIPPED, UNLISTED_PICTURES)
def test_faults_in_a_list_are_given_together(flat):
    rows = "file,label\n0.png,cat\n9.png,cat\n1.png,\n2.png,cat\n2.png,dog\n"
    saved(rows, "data/labels.csv")
    with (
        pytest.raises(OneShotError) as refusal,
        pytest.warns(OneShotWarning, match="not list: .*3"),
    ):
        opened("data", PLAIN)
    assert refusal.value.details == (
        "line 3: '9.png' was not found",
        "line 4: '1.png' has no label",
        "line 6: '2.png' is listed before, with another label",
    )
    assert list(opened("data", PLAIN, skip_unreadable=True).ids) == ["images/0.png"]


def test_a_workbooks_list_is_found_beside_a_sheet_of_notes(flat):
    with pd.ExcelWriter("data/labels.xlsx") as book:
        pd.DataFrame({"About": ["Taken in May"]}).to_excel(book, sheet_name="Read me", index=False)
        pd.DataFrame({"file": range(4), "label": Y}).to_excel(book, index=False)
    assert contents("data", PLAIN) == flat


def test_a_list_of_several_columns_needs_its_label_named(flat):
    saved("file,age,finding\n" + "".join(f"{n}.png,1,{y}\n" for n, y in enumerate(Y)), "data/a.csv")
    with pytest.raises(OneShotError, match="--label"):
        opened("data", PLAIN)
    assert contents("data", PLAIN, label="Finding") == flat
    [site] = oneshotfl.split("data", "out", partition="iid", sites=1, label="finding")
    assert contents(site.path, PLAIN) == flat


@may_warn(OTHER_FILES)
def test_predictions_left_in_a_folder_are_not_taken_for_labels(federation):
    save_folders("data", X, Y)
    for _ in range(2):
        oneshotfl.predict(federation("ridge").model, "data", "data/out.csv")
    assert opened("data", PLAIN).labels.classes == ("007", "cat", "NA")


def test_no_output_replaces_a_file_among_the_data(federation, flat):
    saved("file,label\n", "data/labels.csv")
    with pytest.raises(OneShotError, match="never replaced"):
        oneshotfl.predict(federation("ridge").model, "data", "data/labels.csv")


def test_unreadable_files_are_listed_together_and_skipped_only_by_choice(cli, digits):
    save_folders("data", *(part[:30] for part in digits.train(0, 1)))
    Path("data/0/empty.png").touch()
    Path("data/1/cut\x1b.jpg").write_text("not a picture")
    Path("data/lost").mkdir()
    Image.new("RGBA", (9, 9)).save("data/lost/clear.png")
    command = ["train", "data", "-o", "site", "--encoder", SMALL, "--exact"]
    code, _, messages = cli(*command)
    assert code == 2
    assert [line.split()[0] for line in messages.splitlines()] == [
        "error:",
        *("0/empty.png", "1/cut\\x1b.jpg", "lost/clear.png"),
    ]
    code, out, messages = cli(*command, "--skip-unreadable")
    assert (code, "30 rows, with 2 classes" in out) == (0, True)
    assert "skipped 3 of its 33 files" in messages


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_picture_with_broken_exif_is_read_as_stored(name, exif):
    Image.fromarray(X[0]).save(name, exif=exif)
    Image.fromarray(X[0]).save(f"plain-{name}")
    broken, plain = (pictures(opened(one, PLAIN, False)) for one in (name, f"plain-{name}"))
    torch.testing.assert_close(broken, plain)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_undone_once(name, orientation):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(X[0]).convert("RGB").save(name, exif=exif)
    with Image.open(name) as picture:
        upright = np.asarray(ImageOps.exif_transpose(picture))
    assert torch.equal(*(pictures(opened(one, PLAIN, False)) for one in (name, upright[None])))


def scan(name, value, dtype=np.uint16, shape=(8, 8), kind="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(np.full(shape, value, dtype), kind, bits)
    file.update(tags)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(name, enforce_file_format=True)
    return name


CT = {"Modality": "CT", "RescaleSlope": 2, "RescaleIntercept": -1024}


@pytest.mark.parametrize(
    ("options", "bounds", "expected"),
    [
        ({"value": 819}, None, 0.2),
        ({"value": 819, "kind": "MONOCHROME1"}, None, 0.8),
        ({"value": -1229, "dtype": np.int16}, None, 0.2),
        ({"value": 819, "WindowCenter": 800, "WindowWidth": 50}, None, 0.2),
        ({"value": 512, **CT}, None, 4096 / 8191),
        ({"value": 512, **CT}, (-1000, 3000), 0.25),
        ({"value": 0, "PixelPaddingValue": 0, **CT}, (-1000, 3000), 0),
        ({"value": 51, "dtype": np.uint8, "shape": (8, 8, 3), "kind": "RGB", "bits": 8}, None, 0.2),
    ],
)
def test_dicom_is_scaled_by_one_rule(options, bounds, expected):
    read = pictures(
        opened(scan("a.dcm", **options), Task(images=Images(pixel_range=bounds)), False)
    )
    torch.testing.assert_close(read, torch.full_like(read, expected))


@pytest.mark.parametrize("skip", [False, True])
def test_scans_are_neither_blamed_nor_skipped_for_a_missing_package(flat, monkeypatch, skip):
    scan("data/lung/a.dcm", 1)
    scan("data/lung/b.dcm", 2)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(OneShotError, match=r'^\S+a.dcm: needs .* pip install ".\[dicom\]"\.$'):
        oneshotfl.check("data", encoder=SMALL, skip_unreadable=skip)


def test_dicom_is_never_clipped_by_the_first_preparation():
    with pytest.raises(OneShotError, match="from 7166 to 7166, outside"):
        pictures(opened(scan("a.dcm", 4095, **CT), PLAIN, False))


@may_warn(SMALL_CLASSES, EXACT_SUMS)
def test_dicom_without_a_suffix_is_found_and_its_tags_stay_behind():
    for name in ("IM0001", "1.2.840.1", "c.DCM", "DICOMDIR"):
        scan(f"data/lung/{name}", len(name), PatientName="Doe^Jane")
    file = oneshotfl.train("data", "site", encoder=SMALL, exact=True, allow_small_classes=True)
    assert file.rows == {"lung": 3}
    assert b"Jane" not in file.path.read_bytes()


class Photos(torch_data.Dataset):
    classes = ("cat", "007", "NA")

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return Image.fromarray(X[index]), self.classes.index(Y[index])


class Stream(torch_data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def test_pytorch_datasets_read_as_arrays_do():
    expected = contents((X, Y), PLAIN)
    for dataset in (Photos(), Stream(), torch_data.Subset(Photos(), range(4))):
        assert contents(dataset, PLAIN) == expected
    tensors = torch.from_numpy(X)[:, None], torch.tensor([5, 3, 5, 9])
    assert contents(torch_data.TensorDataset(*tensors), PLAIN) == (expected[0], list("5359"))


def test_a_loader_and_normalised_pixels_are_refused():
    with pytest.raises(OneShotError, match=r"Give its \.dataset"):
        opened(torch_data.DataLoader(Photos()), PLAIN)
    with pytest.raises(OneShotError, match="item 0: has float32 pixels from -"):
        pictures(opened(torch_data.TensorDataset(torch.randn(2, 3, 8, 8)), PLAIN, False))


def test_row_numbers_are_not_taken_for_the_pictures_names(flat):
    rows = "".join(f"{3 - n},{n},{y}\n" for n, y in enumerate(Y))
    saved(f"row,image_id,label\n{rows}", "data/labels.csv")
    assert contents("data", PLAIN) == flat
    saved(f"row,key,label\n{rows}", "data/labels.csv")
    with pytest.raises(OneShotError, match=r"several columns: row, key.*--read files="):
        opened("data", PLAIN)
    assert contents("data", PLAIN, read={"files": "key"}) == flat


@may_warn(OTHER_FILES)
def test_a_list_over_batches_of_folders_is_used_or_pointed_out():
    save_folders("data", X, "aabb")
    rows = "".join(f"C:\\old\\{'aabb'[n]}\\{n}.png,{y}\n" for n, y in enumerate(Y))
    saved(f"file,defect\n{rows}", "data/list.csv")
    with pytest.warns(OneShotWarning, match="folders are taken as the classes.*give --label"):
        assert opened("data", PLAIN).labels.classes == ("a", "b")
    assert contents("data", PLAIN, label="defect")[1] == Y


def test_joined_datasets_keep_their_own_class_names():
    other = Photos()
    other.classes = ("NA", "cat", "007")
    assert contents(Photos() + other, PLAIN)[1] == Y + Y


def test_a_list_of_pillow_images_is_decoded_and_a_list_of_paths_is_not_text():
    images = [Image.fromarray(x).convert("RGB").quantize() for x in X]
    assert contents((images, Y), PLAIN) == contents((X, Y), PLAIN)
    with pytest.raises(OneShotError, match="names of picture files"):
        oneshotfl.train(([f"{n}.png" for n in range(4)], Y), "site")


def test_neither_a_scan_nor_a_table_is_replaced_by_an_output(federation):
    with pytest.raises(OneShotError, match="never replaced"):
        oneshotfl.predict(federation("ridge").model, X, scan("IM0001", 1))
    with pytest.raises(OneShotError, match="never replaced"):
        oneshotfl.combine(federation("ridge").files, saved("a,b\n"))
