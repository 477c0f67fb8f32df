"""Large pictures get DINOv2 where no encoder is named, and small ones need no download."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXACT_SUMS, FAINT_CLASSES, SMALL, may_warn, save_folders, write_task
from PIL import Image
from skimage import data as photographs

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import Joined, sourced
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import weights
from oneshotfl.encoders.weights import DINOV2, DINOV2_FINGERPRINT
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods import family_of, settle_task
from oneshotfl.methods.encoder_choice import wants_photo_encoder

BUILT_IN = modality_of(Task()).default_encoder


def blank(side, rows=3):
    return np.zeros((rows, side, side, 3), np.uint8)


def views(name, rows, first=0):
    """Overlapping parts of one photograph, and their label."""
    whole = getattr(photographs, name)()[::2, ::2]
    steps = range(4 * first, 4 * (first + rows), 4)
    return np.stack([whole[at : at + 100, at : at + 130] for at in steps]), [name] * rows


def wants(data, **settings):
    task = Task(**settings)
    return wants_photo_encoder(task, family_of(task.method), sourced(data))


def in_list(x):
    save_folders("pictures", x, "aaa")
    save_folders("pictures/unlisted", blank(200 - x.shape[1], 9), "a" * 9)
    Path("pictures/list.csv").write_text("file,label\na/0.png,a\na/1.png,a\na/2.png,b\n")
    return "pictures/list.csv"


FORMS = {
    "array": lambda x: (x, [0, 1, 1]),
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "grey": lambda x: x[..., 0],
    "pillow": lambda x: [Image.fromarray(one) for one in x],
    "dataset": lambda x: torch.utils.data.TensorDataset(torch.tensor(x).permute(0, 3, 1, 2)),
    "npz": lambda x: np.savez("x.npz", x=x) or "x.npz",
    "npy": lambda x: np.save("x.npy", x) or "x.npy",
    "folder": lambda x: save_folders("pictures", x, "abc"),
    "list": in_list,
    "joined": lambda x: Joined((x, x)),
}


@pytest.fixture
def dinov2():
    try:
        return weights.by_fingerprint(DINOV2, DINOV2_FINGERPRINT, "--encoder")
    except OneShotError as error:
        if "could not be fetched" not in error.cause:  # a wrong pin must fail
            raise
        pytest.skip(f"Hugging Face cannot be reached: {error.cause}")


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("side", [64, 65])
def test_the_size_is_found_in_every_form_of_data(form, side):
    assert wants(FORMS[form](blank(side))) == (side > 64)


def test_the_typical_picture_decides_after_any_crop():
    small, large = blank(40)[0], blank(200)[0]
    assert wants([small, large, large])
    assert not wants([large, small, small])
    assert not wants(np.zeros((2, 40, 400), np.uint8))
    assert not wants(blank(200), images=Images(preparation="rgb-v2", crop=(0, 0, 0.3, 1)))


def test_an_unreadable_picture_is_left_to_the_reader():
    folder = save_folders("pictures", blank(100), "aaa")
    (folder / "a" / "0.png").write_bytes(b"damaged")
    assert wants(folder)
    with pytest.raises(OneShotError, match="holds no pictures"):
        oneshotfl.init(Path("empty").mkdir() or "empty", "task.toml")


def test_what_does_not_ask_for_the_default_needs_no_download(monkeypatch):
    go_offline(monkeypatch)
    for x, options, encoder in (
        (blank(64), {}, BUILT_IN),
        (blank(100), {"tiles": 1}, BUILT_IN),
        (blank(100), {"tiles": 3}, BUILT_IN),
        (blank(100), {"encoder": SMALL}, SMALL),
        (blank(100), {"method": "fedov"}, None),
    ):
        task = oneshotfl.init(x[:2], "task.toml", force=True, **options)
        assert read_task(task).encoder == encoder
        # Nor does a site whose own pictures are larger than the sample's.
        assert settle_task(task, sourced(blank(200)))[0].encoder == encoder


@pytest.mark.parametrize("command", ["init", "check", "train"])
def test_offline_one_message_gives_both_ways_on(command, monkeypatch, cli):
    go_offline(monkeypatch)
    folder = save_folders("pictures", *views("chelsea", 6))
    code, printed, message = cli(command, folder, *["-o", "out"] * (command != "check"))
    assert (code, printed, Path("out").exists()) == (2, "", False)
    message = " ".join(message.split())
    assert message.count(DINOV2) == 1
    assert "oneshotfl encoder FOLDER" in message
    assert f"--encoder {BUILT_IN}" in message


def test_without_the_extra_one_message_gives_both_ways_on(monkeypatch):
    go_offline(monkeypatch)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(OneShotError, match=rf"extra \[pretrained\].*--encoder {BUILT_IN}"):
        oneshotfl.train(views("chelsea", 6), "site")


def test_the_built_in_encoder_departs_from_a_task_that_names_none():
    task = write_task("classes = [0, 1]")
    with pytest.warns(OneShotWarning, match=f"follow it use {DINOV2} at 154 pixels"):
        settle_task(task, sourced(blank(100)), encoder=BUILT_IN)


@pytest.mark.slow
def test_a_registered_folder_serves_offline(dinov2, monkeypatch):
    go_offline(monkeypatch)
    oneshotfl.encoder(dinov2.folder)
    assert settle_task(None, sourced(blank(100)))[0].fingerprint == DINOV2_FINGERPRINT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sides"),
    [
        ({}, (154, 176)),
        ({"crop": (0, 0, 0.9, 1)}, (154, None)),
        ({"resolution": 224}, (224, None)),
        ({"encoder": DINOV2}, (224, 256)),
    ],
)
def test_a_new_task_states_the_encoder_and_its_sizes(dinov2, options, sides):
    task = read_task(oneshotfl.init(blank(100, 1), "task.toml", **options))
    assert (task.encoder, task.fingerprint) == (DINOV2, DINOV2_FINGERPRINT)
    assert (task.images.resolution, task.images.shorter_side, task.images.tiles) == (*sides, None)


@pytest.mark.slow
@may_warn(EXACT_SUMS, FAINT_CLASSES)
def test_sites_with_and_without_a_task_combine(dinov2):
    made = oneshotfl.init(blank(100, 1), "made.toml")
    cat, cup, rocket = (views(name, 5) for name in ("chelsea", "coffee", "rocket"))
    sites = [
        oneshotfl.train(save_folders("cats", *cat), "a", exact=True),
        oneshotfl.train(cup, "b", task=made, exact=True),
        oneshotfl.train(rocket, "c", task=write_task('method = "ridge"'), exact=True),
    ]
    model = oneshotfl.combine(sites, "model")
    assert model.card["task"]["fingerprint"] == DINOV2_FINGERPRINT
    new = np.concatenate([views(name, 2, 5)[0] for name in model.classes])
    assert oneshotfl.predict(model, new).labels == np.repeat(model.classes, 2).tolist()
    for noise in ({}, {"epsilon": 8}):
        settings = settle_task(None, sourced(cat), **noise)[0].agreed_settings()
        assert settings == settle_task(made)[0].agreed_settings()

    teacher, student = oneshotfl.distill(model, new[:2], "student", epochs=1).comparison
    encoder = (dinov2.folder / "model.safetensors").stat().st_size
    assert 0 < teacher.bytes - model.bytes - encoder < 10_000
    assert student.bytes == Path("student").stat().st_size


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_a_simulation_gets_the_default_too(dinov2):
    def both(rows, first):
        cat, cup = views("chelsea", rows, first), views("coffee", rows, first)
        return np.concatenate([cat[0], cup[0]]), cat[1] + cup[1]

    options = {"partition": "iid", "sites": 2, "exact": True, "allow_small_classes": True}
    result = oneshotfl.simulate(both(5, 0), both(1, 8), **options)
    assert DINOV2 in str(result.to_dict())
