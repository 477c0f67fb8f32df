"""A task's crop, resolution and tiles."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import EXACT_SUMS, SMALL, may_warn, rewrite, save_folders, write_task

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import open_data
from oneshotfl.encoders import load_encoder
from oneshotfl.formats.task import read_task

pytestmark = may_warn(EXACT_SUMS)


def scratched(rows, seed):
    """Half of the plates have a small patch of fine lines, which shrinking turns into grey."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(116, 141, (rows, 96, 96), np.uint8), np.arange(rows) % 2
    for plate in x[1::2]:
        top, left = 3 * rng.integers(0, 28, 2)
        plate[top : top + 12, left : left + 12] = np.tile([116, 152, 116], 4)
    return x, y


def model_of(data, **settings):
    task = oneshotfl.init(data, "task.toml", encoder=SMALL, force=True, **settings)
    return oneshotfl.combine(oneshotfl.train(data, "site", task=task, exact=True), "model")


def test_tiles_keep_a_defect_that_shrinking_loses():
    train, test = scratched(40, 0), scratched(40, 1)
    shrunk, tiled = (oneshotfl.evaluate(model_of(train, tiles=n), test).accuracy for n in (1, 3))
    assert shrunk < 0.8
    assert tiled > 0.95


@pytest.mark.parametrize(
    ("pooling", "pool"), [("max", torch.amax), ("mean", torch.mean), ("rms", torch.linalg.norm)]
)
def test_features_are_those_of_the_tiles_pooled(pooling, pool):
    x, images = scratched(2, 0), torch.rand(2, 3, 64, 64)
    tiled, plain = (
        load_encoder(read_task(oneshotfl.init(x, name, encoder=SMALL, **of)), torch.device("cpu"))
        for name, of in (("a.toml", {"tiles": 2, "pooling": pooling}), ("b.toml", {}))
    )
    parts = [plain.encode(tile) for half in images.chunk(2, 2) for tile in half.chunk(2, 3)]
    expected = torch.nn.functional.normalize(pool(torch.stack(parts), dim=0))
    torch.testing.assert_close(tiled.encode(images), expected)


def test_a_crop_keeps_its_part_in_arrays_and_in_files(cli):
    x = np.random.default_rng(0).integers(0, 256, (1, 128, 64), np.uint8)
    folder = save_folders("pictures", x, ["a"])
    assert cli("init", folder, "--crop", 0.5, 0.25, 1, 0.5, "-o", "task.toml")[0] == 0
    for data in (x, folder):
        [(_, rows)] = open_data(data, read_task("task.toml"), labelled=False).batches("Reading")
        np.testing.assert_allclose(rows[0, 0] * 255, x[0, 32:64, 32:], atol=1e-3)


def test_a_resolution_and_its_tiles_are_one_task():
    x = scratched(2, 0)
    one = oneshotfl.init(x, "a.toml", encoder=SMALL, tiles=3)
    other = oneshotfl.init(x, "b.toml", encoder=SMALL, resolution=96)
    assert one.read_text() == other.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": 100}, "^--resolution: .*Give a resolution of 96"),
        ({"resolution": 128, "tiles": 2}, "^--resolution: .*Give a resolution of 64"),
        ({"resolution": 4096}, "^--resolution: "),
        ({"tiles": 2, "method": "fedov"}, "^--tiles: .*Add --encoder"),
        ({"tiles": 0}, "^--tiles: "),
        ({"pooling": "mean"}, "^--pooling: applies only to tiles"),
        ({"crop": (0.5, 0, 0.5, 1)}, "^--crop: .*LEFT TOP RIGHT BOTTOM"),
        ({"crop": (0, 0, 640, 480)}, "^--crop: .*from 0 to 1"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    encoder = None if "method" in settings else SMALL
    with pytest.raises(OneShotError, match=message):
        oneshotfl.init(scratched(2, 0), "task.toml", encoder=encoder, **settings)
    assert not Path("task.toml").exists()


def test_sites_must_agree_on_tiles_and_a_card_on_its_resolution():
    task = oneshotfl.init(scratched(2, 0), "task.toml", encoder=SMALL, tiles=2)
    sites = [
        oneshotfl.train(scratched(10, 0), "a", task=task, exact=True),
        oneshotfl.train(scratched(10, 1), "b", encoder=SMALL, exact=True),
    ]
    with pytest.raises(OneShotError, match=r"^b: was trained with images.resolution unset"):
        oneshotfl.combine(sites, "model")
    rewrite("a", "c", lambda card, _: card["task"]["images"].update(tiles=4), fresh_digest=True)
    with pytest.raises(OneShotError, match=r"^c: its card prepares rows"):
        oneshotfl.inspect("c")


def test_a_site_with_the_first_preparation_joins_those_with_a_plain_task(digits):
    task = oneshotfl.init(digits.x[:2], "task.toml", encoder=SMALL)
    sites = [
        oneshotfl.train(
            digits.train(0),
            "a",
            task=write_task(f'encoder = "{SMALL}"\n[images]', "first.toml"),
            exact=True,
        ),
        oneshotfl.train(digits.train(1), "b", task=task, exact=True),
    ]
    with pytest.warns(OneShotWarning, match="^a: made with the earlier preparation"):
        model = oneshotfl.combine(sites, "model")
    assert model.card["task"]["images"]["preparation"] == "rgb-v2"


@pytest.mark.slow
def test_an_export_clips_to_the_tasks_window_before_it_resizes():
    x, y = scratched(20, 0)
    model = model_of((x.astype(np.float32), y), pixel_range=(-160, 240))
    session = onnxruntime.InferenceSession(oneshotfl.export(model, "model.onnx").path)
    scans = np.where(x[:4] > 135, -1000, x[:4].astype(np.float32))
    found = session.run(None, {"image": scans[..., None].repeat(3, 3)})[0]
    expected = oneshotfl.predict(model, scans.clip(-160, 240)).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.slow
def test_a_tiled_model_is_explained_distilled_and_exported():
    (x, _), model = scratched(4, 1), model_of(scratched(40, 0), tiles=2, crop=(0.1, 0, 1, 0.9))
    oneshotfl.explain(model, x[:1])
    student = oneshotfl.distill(model, scratched(20, 2)[0], "student", network="lenet", epochs=1)
    assert student.card["task"]["images"]["crop"] == [0.1, 0, 1, 0.9]
    assert "tiles" not in student.card["task"]["images"]
    session = onnxruntime.InferenceSession(oneshotfl.export(model, "model.onnx").path)
    found = session.run(None, {"image": x[:, :71, :, None].repeat(3, 3)})[0]
    np.testing.assert_allclose(found, oneshotfl.predict(model, x[:, :71]).probabilities, atol=1e-3)
