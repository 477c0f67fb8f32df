"""Picture models of many kinds and ONNX files, against their own libraries."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from helpers import EXACT_SUMS, may_warn
from skimage import data as photographs
from test_pretrained import CPU, STAGES, few, first_fingerprint, save_model

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common.extras import silenced
from oneshotfl.data import open_data
from oneshotfl.encoders import Running, load_encoder
from oneshotfl.formats.task import read_task

pytestmark = may_warn(EXACT_SUMS)
CAT = photographs.chelsea()
LAYERS = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"intermediate_size": 8, "patch_size": 16, "image_size": 64}
TOWERS = {"vision_config": VISION, "text_config": LAYERS | {"intermediate_size": 8}}
SQUARE, LARGER = {"height": 64, "width": 64}, {"height": 80, "width": 80}
CENTRE = {"size": {"shortest_edge": 73}, "crop_size": SQUARE}
KINDS = {
    "Siglip": (TOWERS, "Siglip", {"size": SQUARE}),
    "CLIP": (TOWERS, "CLIP", CENTRE),
    "Dinov2": (LAYERS | {"patch_size": 16}, "Bit", CENTRE),
    "DeiT": (VISION, "DeiT", {"size": LARGER, "crop_size": SQUARE}),
    "ResNet": (STAGES, "ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.8}),
    "Swin": ({"embed_dim": 8, "depths": [1], "num_heads": [2]}, "ViT", {"size": SQUARE}),
    # It takes blue, green and red.
    "MobileViT": ({"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, "MobileViT", CENTRE),
}


def features_of(pictures, running=None, **settings):
    task = read_task(oneshotfl.init(pictures, "task.toml", force=True, **settings))
    [(_, rows)] = open_data(pictures, task, labelled=False).batches("Reading")
    return load_encoder(task, CPU, running=running or Running()).encode(torch.from_numpy(rows))


def unit(values):
    return torch.nn.functional.normalize(values.detach().flatten(1))


def assert_alike(ours, reference, other):
    """Ours are far nearer to the reference than a slightly different picture's are."""
    assert (ours - unit(reference)).norm() < 0.2 * (unit(other) - unit(reference)).norm()


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_those_of_the_models_own_processor_and_summary(kind):
    sizes, processor_kind, settings = KINDS[kind]
    model_class = getattr(transformers, f"{kind}Model")
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**sizes))
    processor = getattr(transformers, f"{processor_kind}ImageProcessor")(**settings)
    pixels = processor([CAT, CAT[:, 40:].copy()], return_tensors="pt")
    for norm in model.modules():  # untrained, they would let the signal die out
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
    model.get_image_features(**pixels) if "vision_config" in sizes else model(**pixels)
    for part in (model.eval(), processor):
        part.save_pretrained("model")
    answer = getattr(model, "get_image_features", model)(**pixels)
    summary = answer.last_hidden_state[:, 0] if kind == "DeiT" else answer.pooler_output
    assert_alike(features_of([CAT], encoder="model"), *summary.split(1))


def test_clip_saved_with_its_whole_processor_gives_the_same_features():
    transformers.CLIPModel(transformers.CLIPConfig(**TOWERS)).save_pretrained("alone")
    shutil.copytree("alone", "joint")
    pictures = transformers.CLIPImageProcessor(**CENTRE, image_mean=[0.1, 0.5, 0.9])
    pictures.save_pretrained("alone")
    transformers.CLIPProcessor(pictures, transformers.CLIPTokenizer()).save_pretrained("joint")
    assert features_of([CAT], encoder="joint").equal(features_of([CAT], encoder="alone"))


def test_weights_in_shards_give_the_same_features():
    model = save_model("whole")
    model.save_pretrained("shards", max_shard_size="100KB")
    name = "preprocessor_config.json"
    Path("shards", name).write_bytes(Path("whole", name).read_bytes())
    assert not Path("shards/model.safetensors").exists()
    assert features_of([CAT], encoder="shards").equal(features_of([CAT], encoder="whole"))


def test_stages_add_the_quarters_of_earlier_maps():
    model, picture = save_model("model", "resnet").base_model, CAT[:64, :64]
    pixels = (torch.tensor(picture) / 255 - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor(
        [0.2, 0.3, 0.4]
    )
    answer = model(pixels.permute(2, 0, 1)[None], output_hidden_states=True)
    quarters = torch.nn.functional.adaptive_avg_pool2d(answer.hidden_states[-2], 2)
    features_of([picture], encoder="model", resolution=64)  # which the cache must not give back
    torch.testing.assert_close(
        features_of([picture], encoder="model", resolution=64, stages=1),
        unit(torch.cat([unit(answer.pooler_output), unit(quarters)], 1)),
    )
    for encoder, cause in (("model", "has 2 stages"), (None, "only a pretrained")):
        with pytest.raises(OneShotError, match=f"^--stages: .*{cause}"):
            features_of([picture], encoder=encoder, stages=3)


def test_a_site_may_name_the_folder_of_a_task_with_a_first_fingerprint(digits):
    save_model("model")
    Path("task.toml").write_text(f'encoder = "local"\nfingerprint = "{first_fingerprint("model")}"')
    oneshotfl.encoder("model")
    for options in ({}, {"encoder": "model"}):
        site = oneshotfl.train(few(digits.train(0)), "site", task="task.toml", **options)
        assert site.card["task"]["images"]["preparation"] == "rgb224-v1"


def save_onnx(path, layers, shape=(1, 3, 48, 48), dtype=None):
    Path(path).parent.mkdir(exist_ok=True)
    with silenced():
        torch.onnx.export(layers.eval(), (torch.zeros(shape, dtype=dtype),), path)
    return path


def convolutions(channels=3):
    torch.manual_seed(0)
    first, second = torch.nn.Conv2d(channels, 16, 5, 2), torch.nn.Conv2d(16, 32, 3, 2)
    return torch.nn.Sequential(first, torch.nn.GELU(), second, torch.nn.ReLU())


def test_an_onnx_file_follows_timms_settings_and_pins_the_weights_beside_it():
    path, mean = save_onnx("timm/model.onnx", layers := convolutions()), [0.2, 0.4, 0.6]
    timm = {"input_size": [3, 48, 48], "crop_pct": 0.75, "mean": mean, "std": [0.1] * 3}
    Path("timm/config.json").write_text(json.dumps({"pretrained_cfg": timm}))
    processor = transformers.BitImageProcessor(
        size={"shortest_edge": 64}, crop_size=48, image_mean=mean, image_std=[0.1] * 3
    )
    pixels = processor([CAT, CAT[:, 40:].copy()], return_tensors="pt").pixel_values
    assert_alike(features_of([CAT], encoder=path), *layers(pixels).mean((2, 3)).split(1))
    with pytest.raises(OneShotError, match=r"^timm: .*Give the file itself, timm.model\.onnx"):
        oneshotfl.encoder("timm")
    with pytest.raises(OneShotError, match=r"^--resolution: .*only a resolution of 48"):
        features_of([CAT], encoder=path, resolution=512)
    before, beside = oneshotfl.encoder(path).fingerprint, Path("timm/model.onnx.data")
    beside.write_bytes(bytes(4) + beside.read_bytes()[4:])
    assert oneshotfl.encoder(path).fingerprint != before
    Path(path).unlink()
    with pytest.raises(OneShotError, match=r"timm model.*Export it to ONNX"):
        oneshotfl.encoder("timm")


def test_a_crop_added_by_hand_cannot_keep_the_centre_crop_unnoticed():
    save_model("model")
    task = oneshotfl.init([CAT], "task.toml", encoder="model")
    task.write_text(task.read_text().replace("[images]", "[images]\ncrop = [0, 0, 0.5, 1]"))
    with pytest.raises(OneShotError, match="in 'images', 'shorter_side' cuts off the edges"):
        read_task(task)


def test_a_bare_grey_onnx_file_gets_values_from_0_to_1_and_says_so():
    path = save_onnx("grey.onnx", layers := convolutions(1), (2, 1, 48, 48))
    with pytest.warns(OneShotWarning, match="is given RGB from 0 to 1"):
        found = features_of([CAT[:48, :48]], encoder=path)
    expected = layers(torch.tensor(CAT[:48, :48].mean(2) / 255).float()[None, None]).mean((2, 3))
    torch.testing.assert_close(found, unit(expected))


class FromBytes(torch.nn.Sequential):
    def forward(self, pixels):
        return super().forward(pixels.permute(0, 3, 1, 2) / 255).mean((2, 3))


def test_an_onnx_file_of_bytes_gets_0_to_255_under_a_new_fingerprint():
    layers, pixels = FromBytes(*convolutions()), torch.tensor(CAT[None, :48, :48])
    path = save_onnx("bytes.onnx", layers, pixels.shape, torch.uint8)
    torch.testing.assert_close(features_of(pixels, encoder=path), unit(layers(pixels)))
    parts = "".join(
        hashlib.sha256(Path(n).read_bytes()).hexdigest() for n in (path, f"{path}.data")
    )
    first = hashlib.sha256(parts.encode()).hexdigest()
    stored = hashlib.sha256(f"{first}own preparation".encode()).hexdigest()
    task = read_task("task.toml").model_copy(update={"fingerprint": stored})
    found = load_encoder(task).encode(pixels.permute(0, 3, 1, 2) / 255)
    torch.testing.assert_close(found, unit(layers(pixels // 255)))


def test_a_file_that_is_no_encoder_is_refused():
    Path("cut.onnx").write_bytes(b"not a graph")
    table = save_onnx("table.onnx", torch.nn.Linear(3, 3), (1, 3))
    for path, cause in (("cut.onnx", "cannot be loaded"), (table, "not one batch of pictures")):
        with pytest.raises(OneShotError, match=f"^{path}: .*{cause}"):
            oneshotfl.encoder(path)


@pytest.mark.slow
@may_warn(".* is given RGB")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("dinov2", {}), ("resnet", {"tiles": 2, "resolution": 64, "stages": 1}), ("onnx", {})],
)
def test_an_export_takes_raw_pictures_and_agrees_with_predict(kind, settings, digits):
    encoder = "secret/model.onnx" if kind == "onnx" else "secret"
    save_onnx(encoder, convolutions()) if kind == "onnx" else save_model(encoder, kind)
    data = few(digits.train(0, 1), 30)
    task = oneshotfl.init(data, "task.toml", encoder=encoder, mirror=True, **settings)
    model = oneshotfl.combine(oneshotfl.train(data, "site", task=task, exact=True), "model")
    path = oneshotfl.export(model, "model.onnx", test=data).path
    assert b"secret" not in path.read_bytes()
    session, x = onnxruntime.InferenceSession(path), data[0][:6].repeat(5, 1).repeat(7, 2)
    for pictures in (x, x.repeat(11, 1)):
        found = session.run(None, {"image": pictures[..., None].repeat(3, 3)})[0]
        np.testing.assert_allclose(
            found, oneshotfl.predict(model, pictures).probabilities, atol=0.01
        )
    if kind == "dinov2":
        assert oneshotfl.export(model, "small.onnx", int8=True).bytes < 0.6 * path.stat().st_size
    else:
        oneshotfl.explain(model, x[:1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_fast_features_are_near_the_plain_ones_and_the_files_combine(kind, digits):
    save_model("model", kind)
    pictures, options = (
        [CAT[n : n + 99, n:] for n in range(0, 200, 25)],
        {"encoder": "model"},
    )
    plain, fast = (features_of(pictures, Running(fast=on), **options) for on in (False, True))
    assert 0 < (fast - plain).norm() < 0.3 * (plain - plain.mean(0)).norm()
    assert fast.norm(dim=1).max() < 1 + 1e-6
    assert features_of(pictures[:1], Running(cached=False, fast=True), **options).equal(fast[:1])
    x, y = digits.train(0, 1)
    sites = [
        oneshotfl.train(
            few((x[30 * n :], y[30 * n :]), 30), f"{n}", task="task.toml", exact=True, fast=bool(n)
        )
        for n in (0, 1)
    ]
    model = oneshotfl.combine(sites, "joined")
    assert oneshotfl.evaluate(model, (x[:30], y[:30]), fast=True).accuracy >= 0.9
    if kind == "dinov2":
        design = {"partition": "iid", "sites": 1, "task": "task.toml", "exact": True}
        for on in (False, True):
            run = {"output": "runs", "baselines": False, "fast": on}
            oneshotfl.simulate((x[:20], y[:20]), (x[20:30], y[20:30]), **design, **run)
        assert len({path.read_bytes() for path in Path("runs").rglob("sites/*")}) == 2


def test_fast_is_refused_without_a_pretrained_encoder(digits):
    with pytest.raises(OneShotError, match=r"^--fast: applies only to a pretrained"):
        oneshotfl.train(digits.train(0), "site", fast=True)
