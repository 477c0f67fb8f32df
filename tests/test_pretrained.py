import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from helpers import EXACT_SUMS, THREE_PICTURES, may_warn, rewrite, save_folders

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import open_data
from oneshotfl.encoders import load_encoder, pinned, weights
from oneshotfl.encoders.pretrained import pictures as pretrained
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task

CPU = torch.device("cpu")
TRANSFORMER = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "patch_size": 56,
}
STAGES = {"hidden_sizes": [8, 24], "depths": [1, 1]}
TINY = {
    "dinov2": ("Dinov2Model", TRANSFORMER),
    "vit": ("ViTForImageClassification", TRANSFORMER | {"intermediate_size": 8, "image_size": 112}),
    "resnet": ("ResNetForImageClassification", STAGES | {"embedding_size": 4}),
    "convnext": ("ConvNextModel", STAGES | {"num_stages": 2}),
}


def save_model(folder, kind="dinov2", seed=0):
    """A tiny model of random weights, saved as its makers' library saves any."""
    name, sizes = TINY[kind]
    torch.manual_seed(seed)
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**sizes)).eval()
    model.save_pretrained(folder)
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(scaling))
    return model


def first_fingerprint(folder, settings="preprocessor_config.json"):
    files = (Path(folder, name) for name in ("config.json", settings, "model.safetensors"))
    digests = "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return hashlib.sha256(digests.encode()).hexdigest()


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def few(data, rows=20):
    return data[0][:rows], data[1][:rows]


@pytest.fixture
def folder():
    save_model("secret-folder")
    return "secret-folder"


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that goes through a pretrained model."""
    sizes, real = [], pretrained.PretrainedEncoder.forward

    def counting(self, images):
        sizes.append(len(images) * bool(images.any()))  # a black picture tries the model out
        return real(self, images)

    monkeypatch.setattr(pretrained.PretrainedEncoder, "forward", counting)
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize("kind", TINY)
def test_a_first_fingerprint_computes_what_it_did(kind):
    model, images = save_model("model", kind).base_model, torch.rand(5, 3, 224, 224)
    pixels = (images - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) / torch.tensor(
        [0.2, 0.3, 0.4]
    ).view(3, 1, 1)
    with torch.no_grad():
        if kind == "vit":
            expected = model(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        else:
            expected = model(pixels).pooler_output.flatten(1)
    task = pinned(Task(encoder="model", fingerprint=first_fingerprint("model")))
    encoder = load_encoder(task, CPU)
    assert (encoder.features, task.images) == (24, Images(preparation="rgb224-v1"))
    assert pinned(Task(encoder="model")).fingerprint != task.fingerprint
    torch.testing.assert_close(
        encoder.encode(images), expected / expected.norm(dim=1, keepdim=True)
    )


def test_large_pictures_keep_their_detail(folder):
    stripes = np.tile(np.array([0, 255], np.uint8), (1, 224, 112))
    task = pinned(Task(encoder=folder, images=Images(preparation="rgb-v2", resolution=224)))
    for data in (stripes, save_folders("pictures", stripes, ["a"])):
        [(_, images)] = open_data(data, task, labelled=False).batches("Reading")
        assert images[0, 0, 0, :4].tolist() == [0, 1, 0, 1]


@may_warn(EXACT_SUMS)
def test_the_fingerprint_is_in_the_task_and_every_file_and_the_path_is_in_none(folder, digits):
    fingerprint = oneshotfl.encoder(folder).fingerprint
    task = oneshotfl.init(digits.x[:2], "task.toml", encoder=folder)
    sites = [oneshotfl.train(few(digits.train(n)), f"{n}", task=task, exact=True) for n in (0, 1)]
    model = oneshotfl.combine(sites, "model")
    for file in (task, *sites, model):
        content = Path(file).read_bytes()
        assert fingerprint.encode() in content
        assert b"secret" not in content
    assert oneshotfl.evaluate(model, few(digits.train(0, 1))).accuracy > 0.9


@may_warn(EXACT_SUMS)
def test_another_machine_combines_without_the_weights_and_is_told_how_to_predict(
    folder, digits, monkeypatch, cli
):
    site = oneshotfl.train(few(digits.train(0, 1)), "site", encoder=folder, exact=True)
    Path(folder).rename("elsewhere")
    monkeypatch.setenv("ONESHOTFL_CACHE", "other-machine")
    model = oneshotfl.combine(site, "model")
    with pytest.raises(OneShotError, match=r"^model: needs the encoder.*oneshotfl encoder FOLDER"):
        oneshotfl.predict(model, digits.x[:2])
    assert "24 features" in cli("encoder", "elsewhere")[1]
    assert oneshotfl.evaluate(model, few(digits.train(0, 1))).accuracy >= 0.9


def test_other_weights_are_refused_at_every_step(folder, digits):
    task = oneshotfl.init(digits.x[:2], "task.toml", encoder=folder)
    shutil.copytree(folder, "copy")
    site = oneshotfl.train(few(digits.train(0)), "site", task=task, encoder="copy")
    save_model("other", seed=1)
    with pytest.raises(OneShotError, match=r"^other: has the fingerprint \w+, not the task's"):
        oneshotfl.train(few(digits.train(1)), "odd", task=task, encoder="other")
    odd = oneshotfl.train(few(digits.train(1)), "odd", encoder="other")
    with pytest.raises(OneShotError, match=r"^odd: was trained with --encoder local .weights"):
        oneshotfl.combine([site, odd], "model")
    model = oneshotfl.combine(site, "model")
    save_model("copy", seed=2)
    with pytest.raises(OneShotError, match="needs the encoder whose weights"):
        oneshotfl.predict(model, digits.x[:2])


def test_a_name_in_a_file_is_never_opened_as_a_path(folder, digits, monkeypatch):
    site = oneshotfl.train(few(digits.train(0)), "site", encoder=folder)
    model = oneshotfl.combine(site, "model")
    rewrite(model, "forged", lambda card, _: card["task"].update(encoder=folder), fresh_digest=True)
    monkeypatch.setenv("ONESHOTFL_CACHE", "other-machine")
    with pytest.raises(OneShotError, match="this machine does not have them"):
        oneshotfl.predict("forged", digits.x[:2])


def test_a_card_whose_pictures_do_not_suit_its_encoder_is_refused(federation, method, digits):
    def enlarge(card, _):
        card["task"]["images"]["preparation"] = "rgb224-v1"

    forged = rewrite(federation(method).model, "forged", enlarge, fresh_digest=True)
    with pytest.raises(OneShotError, match=r"^forged: its card prepares rows"):
        oneshotfl.predict(forged, digits.x[:2])


def test_a_models_own_code_is_never_run(folder, digits):
    Path(folder, "own.py").write_text("open('ran', 'w').close()\nclass Own: ...\n")
    own_code = {"AutoModel": "own.Own", "AutoConfig": "own.Own"}
    edit_config(folder, auto_map=own_code, attn_implementation="no-such-kernel")
    assert oneshotfl.encoder(folder).features == 24
    edit_config(folder, model_type="own")
    with pytest.raises(OneShotError, match=r"config\.json: .*own code is never run"):
        oneshotfl.train(few(digits.train(0)), "site", encoder=folder)
    assert not Path("ran").exists()


def drop_the_layers(folder):
    edit_config(folder, num_hidden_layers=0, out_features=["stem"], out_indices=[0])


def drop_a_tensor(folder):
    path = Path(folder, "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    del tensors["layernorm.weight"]
    safetensors.torch.save_file(tensors, path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (drop_a_tensor, "no weights for layernorm.weight"),
        (lambda f: edit_config(f, hidden_size=48), "cannot be loaded"),
        (drop_the_layers, "has weights that its config does not use"),
        (lambda f: Path(f, "config.json").write_text("{"), "cannot be loaded"),
        (lambda f: Path(f, "preprocessor_config.json").write_text("["), "cannot be loaded"),
        (lambda f: Path(f, "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda f: Path(f, "model.safetensors").rename(f"{f}/model.bin"), "no model.safetensors"),
    ],
)
def test_a_damaged_model_is_refused(folder, damage, cause):
    damage(folder)
    with pytest.raises(OneShotError, match=f"^{folder}.*{cause}"):
        oneshotfl.encoder(folder)


@pytest.mark.parametrize("path", ["./missing", "/no/such/folder", "secret-folder/config.json"])
def test_a_path_that_is_no_folder_is_not_taken_for_a_hub_name(folder, path):
    with pytest.raises(OneShotError, match=r"is not a folder|does not exist"):
        oneshotfl.encoder(path)


def test_no_picture_is_encoded_twice(folder, digits, encoded):
    x, y = digits.train(0)
    first = oneshotfl.train((x[:20], y[:20]), "first", encoder=folder)
    again = oneshotfl.train((x[:20], y[:20]), "again", encoder=folder)
    assert (sum(encoded), again.digest) == (20, first.digest)
    oneshotfl.predict(oneshotfl.combine(first, "model"), x[10:25])
    assert sum(encoded) == 25


def test_a_damaged_cache_costs_time_and_never_the_result(folder, digits, encoded):
    data = few(digits.train(0))
    expected = oneshotfl.train(data, "site", encoder=folder).digest
    [path] = Path("cache/encoded").iterdir()
    assert path.parent.stat().st_mode & 0o077 == 0
    database = sqlite3.connect(path)
    with database:
        database.execute("UPDATE rows SET row = zeroblob(length(row))")
    database.close()
    assert oneshotfl.train(data, "site", encoder=folder).digest == expected
    path.write_bytes(b"not a database" * 100)
    with pytest.warns(OneShotWarning, match="encoded rows are not kept"):
        assert oneshotfl.train(data, "site", encoder=folder).digest == expected
    assert sum(encoded) == 60


def test_the_cache_can_be_turned_off(folder, digits, monkeypatch):
    monkeypatch.setenv("ONESHOTFL_ROW_CACHE", "0")
    oneshotfl.train(few(digits.train(0)), "site", encoder=folder)
    assert not Path("cache/encoded").exists()


@pytest.mark.slow
@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("method", ["ridge", "monoclass"])
def test_the_student_of_a_pretrained_model_needs_no_encoder(folder, digits, method, monkeypatch):
    options = {"method": method, "encoder": folder, "exact": method == "ridge"}
    site = oneshotfl.train(few(digits.train(0, 1), 40), "site", **options)
    model, x = oneshotfl.combine(site, "model"), digits.train(0, 1)[0][:60]
    student = oneshotfl.distill(model, x, "student", network="lenet", epochs=15)
    taught = oneshotfl.predict(model, x).probabilities[:, 0]
    shutil.rmtree(folder)
    assert np.corrcoef(taught, oneshotfl.predict(student, x).probabilities[:, 0])[0, 1] > 0.7


@pytest.mark.slow
@may_warn(EXACT_SUMS, THREE_PICTURES)
def test_a_hub_model_is_fetched_by_name_and_pinned(digits):
    try:
        fetched = weights.from_hub("facebook/dinov2-small")
    except OneShotError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error.cause}")
    site = oneshotfl.train(
        few(digits.train(0, 1), 10), "site", encoder="facebook/dinov2-small", exact=True
    )
    assert site.card["task"]["encoder"] == "facebook/dinov2-small"
    assert site.card["details"]["features"] == 384
    # The same weights from a folder combine with it, and the model keeps the name.
    local = oneshotfl.train(
        few(digits.train(2), 5), "local", encoder=str(fetched.folder), exact=True
    )
    model = oneshotfl.combine([local, site], "model")
    assert model.card["task"]["encoder"] == "facebook/dinov2-small"
    assert oneshotfl.predict(model, digits.x[:3]).labels == ["0", "1", "2"]
