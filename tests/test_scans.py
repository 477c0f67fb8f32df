"""DICOM's scales and compressions, and volumes. Slices are 32 x 32, so none is resized."""

import itertools
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import MIDDLE_SLICE, OTHER_FILES, SMALL, may_warn, prepared, told, write_task
from numpy.testing import assert_allclose
from pydicom import uid
from test_own_pictures import scan

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.encoders.pretrained.own_preparation import OwnPreparation
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import read_task

BODY = np.random.default_rng(0).integers(0, 1000, (32, 32, 32))
"""Its axes lead to the patient's head, back and left."""
SLICE = BODY[16]
UNIT = {"pixel_range": (0, 1000)}


def dicom(values, dtype=np.uint16, bits=12, name="a.dcm", **tags):
    return scan(name, values, dtype, values.shape, bits=bits, **tags)


def grey(path, preparation="rgb-v2", **settings):
    return prepared(path, preparation, **settings)[..., 0]


def times_told(note, **options):
    options |= {"encoder": SMALL, "exact": True, "allow_small_classes": True}
    return sum(note in message for message in told(oneshotfl.train, "data", "site", **options))


def close(found, expected):
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("modality", ["MR", "DX", "PT", "OT"])
def test_a_scan_reads_the_same_however_it_is_stored(modality):
    usual = grey(dicom(SLICE, Modality=modality))
    assert_allclose(usual, SLICE / 1000, atol=0.01)
    for values, options in [
        (SLICE, {"bits": 16}),
        (SLICE * 64, {"bits": 16}),
        (SLICE - 2000, {"dtype": np.int16}),
        (4095 - SLICE, {"kind": "MONOCHROME1"}),
        (1000 - SLICE, {"RescaleSlope": -1, "RescaleIntercept": 1000}),
    ]:
        close(grey(dicom(values, Modality=modality, **options)), usual)


def test_a_stray_bright_pixel_dims_no_mr_picture_but_is_the_finding_in_pet():
    spotted = np.where(np.arange(1024).reshape(32, 32), SLICE, 4000)
    assert_allclose(grey(dicom(spotted, Modality="MR"))[1:], SLICE[1:] / 1000, atol=0.01)
    assert_allclose(grey(dicom(spotted, Modality="PT")), spotted / 4000, atol=0.001)


def test_padding_and_a_blank_scan_are_black():
    padded = np.vstack([SLICE[:16], np.full((16, 32), 4095)])
    found = grey(dicom(padded, Modality="DX", PixelPaddingValue=4095))
    assert_allclose(found, padded % 4095 / 1000, atol=0.01)
    assert not grey(dicom(np.full((32, 32), 7), Modality="MR")).any()


def test_ultrasound_reads_the_same_in_grey_and_in_colour():
    shown = SLICE // 10
    close(grey(dicom(shown, np.uint8, 8, Modality="US")), shown / 255)
    close(grey(dicom(np.dstack([shown] * 3), np.uint8, 8, kind="RGB", Modality="US")), shown / 255)


@pytest.mark.parametrize("window", [None, (-160, 240), (-2000, 4000)])
@pytest.mark.parametrize(("outside", "is_declared"), [(-2000, True), (4000, True), (-3024, False)])
def test_ct_is_seen_through_one_window_and_its_padding_is_air(outside, is_declared, window):
    units = np.vstack([np.full((8, 32), -1000), 3 * SLICE[8:] - 1000])
    stored = np.vstack([np.full((8, 32), outside), units[8:] + 1024])
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "Modality": "CT"}
    file = pydicom.dcmread(dicom(stored, np.int16, 16, **tags))
    if is_declared:
        file.add_new("PixelPaddingValue", "SS", outside)
    file.save_as("a.dcm")
    black, white = window or (-1000, 1000)
    expected = ((units - black) / (white - black)).clip(0, 1)
    close(grey("a.dcm", pixel_range=window), expected)


@pytest.mark.parametrize(
    ("task", "preparation"),
    [(None, "rgb-v2"), ("classes = [0, 1]", "rgb-v2"), ("[images]", "rgb32-v1")],
)
def test_scans_get_todays_scaling_unless_the_task_states_another(task, preparation):
    for number in range(4):
        dicom(BODY[number], name=f"data/{number % 2}/{number}.dcm")
    file = oneshotfl.train(
        "data", "site", task=task and write_task(task), method="msp", epochs=1, exact=True
    )
    assert file.card["task"]["images"]["preparation"] == preparation


@pytest.mark.parametrize(
    ("turn", "stored"),
    [
        ((1, 0, 0, 0, 1, 0), SLICE),
        ((-1, 0, 0, 0, -1, 0), SLICE[::-1, ::-1]),  # a patient who lies face down
        ((0, 0.99, 0.1, 1, 0, 0), SLICE.T),
        ((1, 0, 0, 0, 0, 1), SLICE[::-1]),  # coronal, with the head at the bottom
        ((0,) * 6, SLICE),
    ],
)
def test_a_single_slice_is_turned_as_radiologists_see_it(turn, stored):
    file = dicom(stored, Modality="MR", ImageOrientationPatient=list(turn))
    close(grey(file, **UNIT), SLICE / 1000)
    close(grey(file, "rgb32-v1", **UNIT), stored / 1000)


@pytest.mark.parametrize("is_implicit", [False, True])
@pytest.mark.parametrize("name", ["b.dcm", "IM0001"])
def test_a_file_with_no_meta_header_is_found_and_read(name, is_implicit):
    file = pydicom.dcmread(dicom(SLICE, Modality="MR"))
    pydicom.dcmwrite(name, pydicom.Dataset(dict(file.items())), implicit_vr=is_implicit)
    assert b"DICM" not in Path(name).read_bytes()
    close(grey(name), grey("a.dcm"))


@pytest.mark.parametrize(
    ("tags", "shift"),
    [
        ({"RescaleSlope": "", "RescaleIntercept": ""}, 0),
        ({"RescaleSlope": "", "RescaleIntercept": -1000}, -1000),
        ({"RescaleIntercept": -1000}, -1000),
    ],
)
def test_an_empty_slope_is_one(tags, shift):
    close(grey(dicom(SLICE, Modality="CT", **tags)), (SLICE + shift + 1000) / 2000)


def lossless_jpeg(frame, bits):
    space = "RGB" if frame.ndim == 3 else None
    options = {"colorspace": space, "outcolorspace": space, "bitspersample": bits}
    return imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1, **options)


ENCODERS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLSLossless: lambda frame, _: imagecodecs.jpegls_encode(frame),
    uid.JPEG2000Lossless: lambda frame, bits: imagecodecs.jpeg2k_encode(
        frame, codecformat="j2k", reversible=True, bitspersample=bits, mct=False
    ),
}


def compressed(name, syntax, keep=slice(None)):
    file = pydicom.dcmread(name)
    frame, bits = file.pixel_array, file.BitsStored
    if frame.dtype.kind == "i" and syntax != uid.JPEG2000Lossless:  # JPEG knows no sign
        frame = frame.view(np.uint16) & (2**bits - 1)
    file.PixelData = pydicom.encaps.encapsulate([bytes(ENCODERS[syntax](frame, bits))[keep]])
    file["PixelData"].VR, file.file_meta.TransferSyntaxUID = "OB", syntax
    file.save_as("b.dcm")
    return "b.dcm"


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_pixels_read_as_plain_ones(syntax):
    for values, options in [
        (SLICE, {}),
        (SLICE - 500, {"dtype": np.int16}),
        (SLICE - 500, {"dtype": np.int16, "bits": 16}),
        (BODY[..., :3] // 4, {"dtype": np.uint8, "bits": 8, "kind": "RGB"}),
        (BODY[..., :3] * 64, {"bits": 16, "kind": "RGB"}),
    ]:
        plain = dicom(values, **options)
        close(prepared(compressed(plain, syntax), "rgb32-v1"), prepared(plain, "rgb32-v1"))


def test_a_compressed_frame_is_never_filled_in():
    with pytest.raises(OneShotError, match="cut short"):
        prepared(compressed(dicom(SLICE), uid.JPEGLosslessSV1, slice(600)))


def item(**tags):
    found = pydicom.Dataset()
    found.update(tags)
    return [found]


def enhanced(frames, positions, turn=(1, 0, 0, 0, 1, 0), modality="MR"):
    """Every frame has an intercept of its own."""
    own = []
    for number, position in enumerate(positions):
        own += item(
            PlanePositionSequence=item(ImagePositionPatient=list(position)),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-number),
        )
    return dicom(
        frames + np.arange(len(frames))[:, None, None],
        Modality=modality,
        PerFrameFunctionalGroupsSequence=own,
        SharedFunctionalGroupsSequence=item(
            PlaneOrientationSequence=item(ImageOrientationPatient=list(turn))
        ),
    )


def nifti(body=BODY, name="a.nii.gz", spacing=(1, 1, 1), turn=((0, 1), (1, 1), (2, 1))):
    """NIfTI's own axes lead to the right, the front and the head."""
    values = body.T[::-1, ::-1].astype(np.float32)
    file = nibabel.Nifti1Image(values, np.diag([*spacing, 1.0]))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(file.as_reoriented(np.array(turn)), name)
    return name


VIEWS = {"axial": SLICE, "coronal": BODY[::-1, 16], "sagittal": BODY[::-1, :, 16]}


@pytest.mark.parametrize("plane", VIEWS)
def test_a_volume_is_seen_one_way_however_it_lies_in_its_file(plane):
    settings = {"slices": "middle", "plane": plane, **UNIT}
    for axes, signs in zip(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3), strict=False
    ):
        file = nifti(name="a.nii", turn=list(zip(axes, signs, strict=True)))
        close(grey(file, **settings), VIEWS[plane] / 1000)
    order = np.random.default_rng(0).permutation(32)
    axial = enhanced(BODY[order], [(0, 0, int(n)) for n in order])
    close(grey(axial, **settings), VIEWS[plane] / 1000)
    sideways = BODY.transpose(2, 0, 1)[:, ::-1]
    sagittal = enhanced(sideways, [(n, 0, 0) for n in range(32)], (0, 1, 0, 0, 0, -1))
    close(grey(sagittal, **settings), VIEWS[plane] / 1000)


@pytest.mark.parametrize(
    ("slices", "resolution", "expected"),
    [
        ("max", 32, BODY.max(0)),
        ("mean", 32, BODY.mean(0)),
        (4, 64, np.block([[BODY[4], BODY[12]], [BODY[20], BODY[28]]])),
    ],
)
def test_each_choice_of_slices(slices, resolution, expected):
    for file in (nifti(), dicom(BODY)):
        close(grey(file, slices=slices, resolution=resolution, **UNIT), expected / 1000)


def test_a_slice_reads_the_same_alone_and_in_either_kind_of_volume():
    alone = grey(dicom(SLICE, Modality="MR"))
    close(grey(nifti(), slices="middle"), alone)
    close(grey(nifti(BODY[16:17]), plane="coronal", slices=4), alone)
    ct = enhanced(BODY, [(0, 0, 0)] * 32, modality="CT")  # a film of one place
    close(grey(ct, slices="middle"), (SLICE + 1000) / 2000)


def test_thick_slices_keep_their_true_shape_where_the_shape_is_kept():
    body = np.broadcast_to(np.arange(32) * 10, (8, 32, 32))
    settings = {"slices": "middle", "plane": "coronal", "shorter_side": 32, **UNIT}
    close(grey(nifti(body, spacing=(1, 1, 4)), **settings), body[0] / 1000)


@may_warn(MIDDLE_SLICE)
def test_volumes_that_would_be_misread_are_refused():
    def refused(file, cause, **settings):
        with pytest.raises(OneShotError, match=cause):
            prepared(file, **settings)

    refused(enhanced(BODY[:4], [(0, 0, n // 2) for n in range(4)]), "several volumes")
    refused(dicom(BODY), "no coronal slice", plane="coronal")
    refused(dicom(BODY, Modality="SEG"), "is a segmentation")
    refused(dicom(BODY, NumberOfFrames=300_000), "voxels, and the limit")
    refused(nifti(BODY - 1024), "seems to be CT.*--pixel-range -1000 1000")
    close(grey("a.nii.gz", pixel_range=(-1000, 1000)), (SLICE - 24).clip(0) / 2000)
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 4, 4, 2), np.uint8), np.eye(4)), "b.nii")
    refused("b.nii", "holds 2 volumes")


@may_warn(OTHER_FILES)
def test_a_task_states_the_slices_or_a_site_is_told_once(cli):
    for number in range(4):
        nifti(BODY + number, f"data/v{number}.nii.gz")
    Path("data/labels.csv").write_text("file,label\nv0,a\nv1,a\nv2,b\nv3,b\n")
    assert times_told(MIDDLE_SLICE) == 1
    choice = "--slices", 4, "--plane", "coronal", "--encoder", SMALL
    assert cli("init", "data", "-o", "task.toml", *choice)[0] == 0
    images = read_task("task.toml").images
    assert (images.slices, images.plane) == (4, "coronal")
    assert times_told(MIDDLE_SLICE, task="task.toml") == 0
    other = oneshotfl.init("data", "other.toml", slices="max", plane="coronal", encoder=SMALL)
    options = {"site": "other", "encoder": SMALL, "exact": True, "allow_small_classes": True}
    told(oneshotfl.train, "data", "other", task=other, **options)
    with pytest.raises(OneShotError, match="slices"):
        oneshotfl.combine(["site", "other"], "model")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"slices": 5}, "square number"), ({"slices": 4, "crop": (0, 0, 1, 0.5)}, "crop")],
)
def test_slices_that_make_no_grid_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Images(preparation="rgb-v2", **settings)


@pytest.mark.parametrize("resized", [(256, 256), (256, 320)])
def test_an_encoders_centre_crop_spares_a_square_of_slices(resized):
    own = OwnPreparation(np.eye(3, 4), resized=resized)
    images = own.applied_to(Images(preparation="rgb-v2", slices=9))
    assert (images.crop, images.shorter_side, images.slices) == (None, None, 9)
