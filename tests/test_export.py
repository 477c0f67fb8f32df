"""An exported model answers in ONNX Runtime as `predict` does.

Tracing takes seconds, so each model here is made to cover as much as it can.
"""

import contextlib
import functools
import gc
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tokenizers
from helpers import DROWNED, EXACT_SUMS, SMALL, may_warn, noise, python, rewrite, write_task
from test_pretrained import few
from test_privacy import vectors
from test_sentences import bert, save_sentence_model  # noqa: F401
from test_table_flow import texts
from torch import nn

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.exporting.inputs.arrays import VectorInputs
from oneshotfl.methods import stored_networks
from oneshotfl.methods.voting.scores import SCORES

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True, scope="module")
def _quicker_tracing():
    """Each export would list the operators again, and its garbage collections walk every import."""
    import oneshotfl.exporting.tracing  # noqa: F401

    gc.collect()
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oneshotfl.exporting.trial._MOST_TIMED_SECONDS", 0)
        with contextlib.suppress(ImportError, AttributeError):  # it is private to PyTorch
            from torch.onnx._internal._lazy_import import onnxscript_apis as apis

            patch.setattr(apis, "get_torchlib_ops", functools.cache(apis.get_torchlib_ops))
        yield


def run(feed, path="model.onnx"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(["probabilities", "unknown"], feed)


def coloured(x):
    return np.repeat(x[..., None], 3, 3)


def check_same(model, data, feed=None):
    oneshotfl.export(model, "model.onnx")
    return check_answers(model, data, feed)


def check_answers(model, data, feed=None, path="model.onnx"):
    expected = oneshotfl.predict(model, data)
    probabilities, unknown = run(feed or {"image": data}, path)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=3e-3)
    assert unknown.tolist() == expected.unknown.tolist()
    return expected


@pytest.mark.slow
@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("encoder", ["layers-v2", "patches-centred-v1"])
def test_ridge_on_each_kind_of_encoder(digits, encoder):
    """`exported` and the stored models cover the other encoders, without mirroring."""
    task = oneshotfl.init(digits.x[:1], "task.toml", encoder=encoder, mirror=True, exact=True)
    x, y = digits.train(0, 1, 2)
    model = oneshotfl.combine(
        oneshotfl.train((x[:90], y[:90]), "site", task=task, exact=True), "model"
    )
    assert len(set(check_same(model, coloured(digits.x[-40:])).unknown)) == 2


@pytest.fixture(scope="module")
def exported(federation, tmp_path_factory):
    """A `ridge` model, and its export by a command in a process of its own."""
    model, path = federation("ridge").model, tmp_path_factory.mktemp("exported") / "model.onnx"
    return model, path, python("-m", "oneshotfl", "export", model, "-o", path)


@pytest.mark.slow
def test_the_exporter_says_nothing_and_leaves_no_paths_in_the_file(exported):
    _, path, command = exported
    assert (command.returncode, command.stderr) == (0, "")
    assert "torch" not in command.stdout.lower()
    assert b"oneshotfl/" not in path.read_bytes().replace(b"\\", b"/")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 32, 32), (3, 5, 200), (2, 301, 47), (70, 28, 28)])
def test_any_size_and_any_batch(exported, shape):
    x = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    check_answers(exported[0], x, path=exported[1])


@pytest.mark.slow
def test_known_and_unknown_digits(exported, digits):
    x = coloured(np.concatenate([digits.x[-40:], noise(8)]))
    assert len(set(check_answers(exported[0], x, path=exported[1]).unknown)) == 2


@pytest.mark.slow
def test_voting_by_every_score(digits):
    """One site is gated by each, which `combine` alone would never do."""
    recipe = 'rotation_check = 0\nscore = "authors"\nvote = "top"\npixel_scale = "cifar10"'
    task = write_task(f'method = "fedadav"\nepochs = 2\n[recipe]\n{recipe}')
    gates = [name for name in SCORES if name != "weighted"]  # which gates nothing
    files = [
        oneshotfl.train(few(digits.train(n, n + 1), 100), f"{n}", site=f"{n}", task=task)
        for n in range(len(gates))
    ]
    members = [
        oneshotfl.combine(files, "one", score=score).card["details"]["members"][place]
        for place, score in enumerate(gates)
    ]
    assert [member["score"] for member in members] == gates
    rewrite(
        "one", "model", lambda card, _: card["details"].update(members=members), fresh_digest=True
    )
    check_same("model", coloured(digits.x[-200:]))


@pytest.mark.slow
def test_voting_by_every_choice(federation, digits):
    options = {"rule": "confidence", "normalise": True, "classes": [1, 2, 3]}
    rows = digits.train(1, 2, 3)
    model = oneshotfl.combine(federation("fedadav").files, "model", calibrate=rows, **options)
    assert model.card["calibration"]["reliability"]
    check_same(model, coloured(digits.x[-40:]))


@pytest.mark.slow
@may_warn("has nothing to learn")
def test_one_class_voters_keep_the_label_that_breaks_their_tie(digits, monkeypatch):
    monkeypatch.setattr(stored_networks, "MOST_RESIDENT_BYTES", 0)  # as in a very large model
    files = [oneshotfl.train(digits.train(n), f"{n}", method="mls", epochs=1) for n in range(3)]
    x = coloured(digits.x[-40:])
    expected = check_same(oneshotfl.combine(files, "model", rule="confidence"), x)
    assert [str(label) for label in run({"image": x})[0].argmax(1)] == expected.labels


@pytest.mark.slow
@pytest.mark.parametrize("name", ["voting", "heads", "compact", "layers", "hierarchy"])
def test_stored_models_and_students(digits, name):
    check_same(FIXTURES / "format-1" / name / "model.safetensors", coloured(digits.x[-20:]))


@pytest.mark.slow
@pytest.mark.parametrize("network", ["resnet18", "own"])
def test_students_by_squared_error_on_any_network(digits, network):
    oneshotfl.register_network(
        "own",
        lambda: nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.GroupNorm(2, 4), nn.GELU(), nn.Flatten()),
    )
    model = FIXTURES / "format-1" / "monoclass" / "model.safetensors"
    student = oneshotfl.distill(model, digits.x[:16], "student", network=network, epochs=1)
    check_same(student, coloured(digits.x[-5:]))


@pytest.mark.slow
@may_warn(DROWNED)
def test_a_student_that_looks_at_both_sides_of_deep_pictures():
    task = write_task(f'encoder = "{SMALL}"\n[images]\nmirror = true\npixel_range = [-1000, 3000]')
    x = noise(40).astype(np.float32) * 10 - 500
    model = oneshotfl.combine(oneshotfl.train((x, np.arange(40) % 2), "site", task=task), "model")
    check_same(oneshotfl.distill(model, x, "student", network="lenet", epochs=1), coloured(x))


@pytest.mark.slow
@may_warn(DROWNED)
@pytest.mark.parametrize(
    "options",
    [{"encoder": name} for name in ("table-small-v1", "table-v2", "table-v3")]
    + [{"method": "fedov", "epochs": 3}],
)
def test_a_table_takes_its_columns_by_name(options):
    frame = pd.read_csv(FIXTURES / "table.csv", parse_dates=["seen"])
    if options.get("encoder") != "table-v2":
        frame = frame.drop(columns="note")
    frame.loc[0, "seen"] = None
    frame["size"] += 1.7e9
    frame["place"] = frame["place"].replace({"north": "macOS Straße", "south": "İzmir"})
    task = oneshotfl.init(frame, "task.toml", **options)
    site = oneshotfl.train(frame, "site", task=task, exact="method" in options)
    model = oneshotfl.combine(site, "model")
    feed = {
        "size": frame["size"].to_numpy(),
        **{n: frame[n].fillna("").to_numpy(object) for n in ("place", "note") if n in frame},
        "seen": ((frame["seen"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(),
    }
    assert oneshotfl.export(model, "model.onnx", test=frame[:38]).agreement == 1
    check_answers(model, frame, feed)  # the last two places are not listed
    inputs = onnxruntime.InferenceSession("model.onnx").get_inputs()
    assert [one.name for one in inputs] == ["place", "seen", "size", *["note"] * ("note" in frame)]


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_text_alone_is_one_input_of_strings():
    lines, labels = texts()
    site = oneshotfl.train((lines, labels), "site", encoder="table-small-v1", exact=True)
    model = oneshotfl.combine(site, "model")
    result = oneshotfl.export(model, "model.onnx", int8=True, test=(lines, labels))
    assert result.accuracy == result.model_accuracy > 0.9
    probabilities, unknown = run({"text": np.array([lines[0], f"{lines[0]} \U000f0001"])})
    assert probabilities.argmax(1).tolist() == [sorted(set(labels)).index(labels[0])] * 2
    assert unknown.tolist() == [False, True]


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_a_sentence_encoder_takes_raw_text_beside_other_columns(bert):  # noqa: F811
    save_sentence_model(
        bert[1], pooling={"pooling_mode_mean_tokens": True, "include_prompt": False}
    )
    lines, labels = texts(60)
    lines[:4] = ["", "NA", "  soup,\tİzmir  [UNK]", "wet " * 400 + "soup loan " * 900]
    frame = pd.DataFrame({"words": lines, "size": np.arange(60) % 7.0, "label": labels})
    task = oneshotfl.init(frame, "task.toml", encoder="own", exact=True)
    model = oneshotfl.combine(oneshotfl.train(frame, "site", task=task, exact=True), "model")
    assert oneshotfl.export(model, "model.onnx", test=frame).agreement == 1
    feed = {"words": np.array(lines, object), "size": frame["size"].to_numpy()}
    check_answers(model, frame, feed)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("cause", ["has the pre-tokenizer Digits", "gives other tokens in ONNX"])
def test_a_tokenizer_without_a_true_twin_is_not_exported(bert, cause, monkeypatch):  # noqa: F811
    if "Digits" in cause:
        bert[1].pre_tokenizer = tokenizers.pre_tokenizers.Digits()
        bert[1].save("bert/tokenizer.json")
    else:
        monkeypatch.setattr("oneshotfl.exporting.strings.tokenizing.split", lambda x, _: x)
    model = oneshotfl.combine(oneshotfl.train(texts(), "site", encoder="bert", exact=True), "m")
    with pytest.raises(OneShotError, match=f"^m: .*tokenizer {cause}.*distill"):
        oneshotfl.export(model, "model.onnx")


@pytest.mark.slow
def test_it_runs_without_pytorch_and_has_its_classes(exported):
    script = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
ends = [(end.name, end.shape) for end in session.get_inputs() + session.get_outputs()]
assert ends == [
    ("image", ["N", "height", "width", 3]), ("probabilities", ["N", 5]), ("unknown", ["N"])
]
assert set(session.get_modelmeta().custom_metadata_map) == {"classes", "digest"}
outputs = session.run(None, {"image": numpy.zeros((2, 9, 9, 3), "uint8")})
assert "torch" not in sys.modules
assert [(o.shape, o.dtype) for o in outputs] == [((2, 5), "float32"), ((2,), bool)]
print(session.get_modelmeta().custom_metadata_map["classes"])
"""
    assert json.loads(python("-c", script, exported[1]).stdout) == list("01234")


@pytest.mark.slow
def test_int8_is_a_quarter_of_the_size_and_both_exports_are_measured(digits):
    model, (x, y) = FIXTURES / "format-1" / "student" / "model.safetensors", digits.test(0, 4, 8)
    whole, small = (
        oneshotfl.export(model, f"{n}.onnx", int8=n, test=(x, y)) for n in (False, True)
    )
    expected = check_answers(model, coloured(x), path="False.onnx")
    assert small.bytes == Path("True.onnx").stat().st_size < 0.3 * whole.bytes
    assert whole.accuracy == (np.array(expected.labels, int) == y).mean()
    probabilities, unknown = run({"image": coloured(x)}, "True.onnx")
    labels, card = np.array([4, 8])[probabilities.argmax(1)], Path("True.md").read_text("utf-8")
    assert small.accuracy == pytest.approx((labels == y).mean(), abs=0.01)
    assert small.agreement > 0.98
    assert f"{small.accuracy:.2%}" in card
    for whose, flagged in {"": unknown, "model_": np.array(expected.unknown)}.items():
        for name, rows in (("false_unknown_rate", y > 0), ("true_unknown_rate", y == 0)):
            rate = small.to_dict()[whose + name]
            assert rate == pytest.approx(flagged[rows].mean(), abs=0.01)
            assert f"{rate:.2%}" in card


def test_embeddings_and_a_card_that_keeps_names_as_text_and_never_replaces_other_notes():
    x, y = vectors()
    site = oneshotfl.train((x, np.array(["<img src=x>", "a|[b](http://c)"])[y]), "site")
    model, x = oneshotfl.combine(site, "model"), vectors(30, 3, 1)[0]
    check_same(model, x, {"embedding": x.astype(np.float32)})
    assert run({"embedding": np.full((1, 40), np.nan, np.float32)})[1].tolist() == [True]
    # Its own earlier files may be replaced.
    card = oneshotfl.export(model, "model.onnx").card.read_text(encoding="utf-8")
    assert r"\<img src=x\>" in card
    assert r"a\|\[b\](http\://c)" in card
    Path("README.md").write_text("mine")
    with pytest.raises(OneShotError, match=r"^README\.md: .*never replaced"):
        oneshotfl.export(model, "README.onnx")


def test_an_export_that_differs_from_predict_is_not_written(monkeypatch):
    monkeypatch.setattr(VectorInputs, "forward", lambda _, vectors: (-vectors, None))
    model = oneshotfl.combine(oneshotfl.train(vectors(), "site"), "combined")
    with pytest.raises(OneShotError, match="differs from predict"):
        oneshotfl.export(model, "model.onnx")
    assert list(Path().glob("model*")) == []


def test_a_network_that_cannot_be_traced_is_refused_quietly(digits, capfd):
    class Branching(nn.Conv2d):
        def forward(self, images):
            return super().forward(images if images.sum() > 0 else -images).flatten(1)

    oneshotfl.register_network("branching", lambda: Branching(3, 4, 32))
    site = oneshotfl.train(digits.train(0), "site", method="fedov", network="branching", epochs=1)
    model = oneshotfl.combine(site, "model")
    capfd.readouterr()
    with pytest.raises(OneShotError, match=r"cannot be traced.*built-in network"):
        oneshotfl.export(model, "model.onnx")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_teachers_that_all_say_other_very_firmly_still_give_probabilities(digits):
    def lowered(_, tensors):
        for name in ("teacher0.head.bias", "teacher1.head.bias"):
            tensors[name][1] += 60

    stored = FIXTURES / "format-1" / "monoclass" / "model.safetensors"
    assert check_same(
        rewrite(stored, "model", lowered, fresh_digest=True), coloured(digits.x[:9])
    ).unknown.all()


def test_a_sites_file_is_refused(federation):
    with pytest.raises(OneShotError, match="not a model"):
        oneshotfl.export(federation("ridge").files[0], "model.onnx")
