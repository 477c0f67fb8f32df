import errno
import json
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import (
    EXACT_SUMS,
    FAINT_CLASSES,
    MODEL_LACKS,
    SMALL,
    may_warn,
    python,
    rewrite,
)
from hypothesis import given
from hypothesis import strategies as st

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.formats.container import open_file, write_file

FIXTURES = Path(__file__).parent / "fixtures"


def refused(path, others, cause):
    """Both readers refuse the file by name, and nothing is written."""
    with pytest.raises(OneShotError, match=f"^{path}: .*{cause}"):
        oneshotfl.inspect(path)
    with pytest.raises(OneShotError, match=f"^{path}: .*{cause}"):
        oneshotfl.combine([*others, path], "model")
    assert [file.name for file in Path().iterdir()] == [path]


def test_a_file_is_plain_safetensors_with_one_sorted_card(federation, method):
    path = federation(method).files[0]
    with safetensors.safe_open(path, "numpy") as stream:
        (text,) = stream.metadata().values()
    card = json.loads(text)
    assert list(card) == sorted(card)
    assert card["version"] == version("oneshotfl")
    assert (card["format"], card["kind"], card["classes"]) == (3, "site", ["0", "1"])
    assert path.parent.name not in text.replace(f'"{method}"', "")


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_is_refused(federation, method, kept):
    first, *others = federation(method).files
    Path("cut").write_bytes(first.read_bytes()[:kept])
    refused("cut", others, "truncated")


def test_any_flipped_bit_is_refused(federation):
    content = federation("monoclass").files[2].read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")

    @given(st.integers(0, header) | st.integers(0, len(content) - 1), st.integers(0, 7))
    def check(position, bit):
        altered = bytearray(content)
        altered[position] ^= 1 << bit
        Path("altered").write_bytes(altered)
        with pytest.raises(OneShotError, match=r"^altered: "):
            oneshotfl.inspect("altered")

    check()


def set_value(value):
    return lambda card, tensors: tensors[min(tensors)].reshape(-1).__setitem__(0, value)


def replace_tensor(how):
    return lambda _, tensors: tensors.update({min(tensors): how(tensors[min(tensors)])})


@pytest.mark.parametrize(
    ("change", "fresh_digest", "cause"),
    [
        (set_value(0.123), False, "altered"),
        (lambda card, _: card.update(classes=["1", "0"]), False, "altered"),
        (lambda card, _: card["site"].update(rows=[9, 9]), False, "altered"),
        (lambda card, _: card.update(signature="x"), False, "altered"),
        (lambda card, _: card.update(format=4, novelty=1), True, "format version 4.*Upgrade"),
        (lambda card, _: card.update(family="other"), True, "unknown family"),
        (lambda card, _: card.update(classes=["a", "a"]), True, "one class twice"),
        (lambda card, _: card["site"].update(rows=[5]), True, "row count"),
        (lambda card, _: card["site"].update(rows=[5, -5]), True, "site.rows"),
        (lambda card, _: card.update(details={}), True, "is missing"),
        (set_value(np.nan), True, "NaN"),
        (replace_tensor(lambda tensor: tensor[1:]), True, "not what its card describes"),
        (replace_tensor(lambda tensor: tensor.astype(np.float64)), True, "not float32"),
        (lambda _, tensors: tensors.pop(min(tensors)), True, "not what its card describes"),
        (lambda _, t: t.update(extra=np.zeros(1, np.float32)), True, "'extra' is not what"),
    ],
)
def test_an_altered_or_newer_file_is_refused(federation, method, change, fresh_digest, cause):
    first, *others = federation(method, exact=method == "ridge").files
    refused(rewrite(first, "odd", change, fresh_digest=fresh_digest), others, cause)


@pytest.mark.parametrize(
    ("change", "fresh_digest", "cause"),
    [
        (replace_tensor(np.invert), False, "altered"),
        (lambda card, _: card["privacy"].update(mu=0.1), False, "altered"),
        (lambda card, _: card["details"]["steps"].update(gram=1), False, "altered"),
        (lambda card, _: card["details"]["steps"].pop("gram"), True, "does not describe"),
        (lambda card, _: card["details"].update(steps=None), True, "not what its card describes"),
        (lambda card, _: card["details"].update(counts=[5]), True, "row count"),
        (
            replace_tensor(lambda tensor: tensor.astype(np.float32)),
            True,
            "holds tensors that are not",
        ),
        (lambda _, tensors: tensors.pop(min(tensors)), True, "not what its card describes"),
    ],
)
def test_an_altered_compressed_file_is_refused(federation, change, fresh_digest, cause):
    first, *others = federation("ridge").files
    refused(rewrite(first, "odd", change, fresh_digest=fresh_digest), others, cause)


def test_foreign_files_are_refused():
    safetensors.numpy.save_file({"w": np.zeros(2, np.float32)}, "foreign")
    refused("foreign", [], "without a oneshotfl card")
    Path("foreign").write_text("id,label\n1,cat\n")
    refused("foreign", [], "not a oneshotfl file")


def test_a_non_contiguous_array_survives(federation):
    turned = np.arange(6, dtype=np.float32).reshape(2, 3).T
    write_file(Path("file"), open_file(federation("ridge").model).card, {"turned": turned})
    np.testing.assert_array_equal(open_file("file").tensors()["turned"], turned)


def test_a_full_disk_leaves_the_earlier_file(federation, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = Path(shutil.copy(federation("ridge", exact=True).model, "model")).read_bytes()
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OneShotError, match=r"^model: .*No space"):
        oneshotfl.combine(federation("ridge").files, "model")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"model": earlier}


def test_a_killed_write_leaves_the_earlier_file(federation):
    shutil.copy(federation("ridge").model, "model")
    killed = python(
        "-c",
        "import os, pathlib\n"
        "from oneshotfl.storage.output import replacing\n"
        "with replacing(pathlib.Path('model')) as stream:\n"
        "    stream.write(b'half'); stream.flush(); os.kill(os.getpid(), 9)",
    )
    assert abs(killed.returncode) == 9
    assert Path("model").read_bytes() == federation("ridge").model.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_a_file_is_as_readable_as_any_other(federation):
    Path("ordinary").touch()
    assert federation("ridge").model.stat().st_mode == Path("ordinary").stat().st_mode


def test_an_output_never_replaces_an_input(federation, digits):
    x, y = digits.train(0)
    np.savez("data.npz", x=x, y=y)
    site = shutil.copy(federation("ridge").files[0], "site")
    model = shutil.copy(federation("ridge").model, "model")
    for attempt in (
        lambda: oneshotfl.train("data.npz", "./data.npz", encoder=SMALL),
        lambda: oneshotfl.combine([site], site),
        lambda: oneshotfl.predict(model, "data.npz", model),
        lambda: oneshotfl.distill(model, "data.npz", model),
    ):
        with pytest.raises(OneShotError, match=r"is also an input|is never replaced"):
            attempt()


@pytest.mark.parametrize("output", [".", "new/", "plain/below"])
def test_a_hopeless_output_is_refused_before_the_data_is_read(output):
    Path("plain").touch()
    with pytest.raises(OneShotError, match="folder"):
        oneshotfl.train("absent.npz", output)


@may_warn(EXACT_SUMS, FAINT_CLASSES)
@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_stored_files_of_every_format_still_give_their_answers(folder, digits):
    expected = json.loads((folder / "expected.json").read_text())
    stored = oneshotfl.inspect(folder / "model.safetensors")
    rows = FIXTURES / "table.csv" if stored.card["task"]["table"] else digits.x[-20:]
    if width := stored.card["task"]["embeddings"]:
        rows = rows.reshape(20, -1)[:, :width] / 255
    predictions = oneshotfl.predict(stored, rows)
    assert predictions.labels == expected["labels"]
    assert predictions.unknown.tolist() == expected["unknown"]
    np.testing.assert_allclose(predictions.confidence, expected["confidence"], atol=2e-3)
    if sites := sorted(folder.glob("site*.safetensors")):
        # The estimator may change, so a new model is held to the true labels, not the old answers.
        anew = oneshotfl.predict(oneshotfl.combine(sites, "model"), rows)
        is_table = stored.card["task"]["table"]
        true = pd.read_csv(rows)["label"].to_numpy() if is_table else digits.y[-20:].astype(str)
        assert (true == anew.labels).sum() >= (true == expected["labels"]).sum()


def test_stored_noisy_counts_still_merge():
    folder = FIXTURES / "format-3" / "table"
    exact = oneshotfl.evaluate(folder / "model.safetensors", FIXTURES / "table.csv")
    merged = oneshotfl.merge(folder / "noisy-counts.json")
    assert merged.accuracy == pytest.approx(exact.accuracy, abs=0.03)


@may_warn(MODEL_LACKS)
@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("format-*/*/counts.json")), ids=lambda path: path.name
)
def test_stored_counts_still_merge(file, digits):
    figures = oneshotfl.evaluate(
        file.parent / "model.safetensors", (digits.x[-20:], digits.y[-20:])
    )
    assert oneshotfl.merge(file).per_class == figures.per_class


def test_a_table_or_a_page_never_replaces_a_site_file_or_a_model(federation, digits):
    model, data = federation("ridge").model, digits.test(0)
    for source in (model, federation("ridge").files[0]):
        kept = shutil.copy(source, "kept")
        for output in ("report", "csv", "counts"):
            with pytest.raises(OneShotError, match=r"^kept: is a site's file or a model"):
                oneshotfl.evaluate(model, data, **{output: kept})
        with pytest.raises(OneShotError, match=r"^kept: is a site's file or a model"):
            oneshotfl.predict(model, data, kept)
        assert Path(kept).read_bytes() == source.read_bytes()


def test_a_forgotten_output_name_destroys_nothing(federation, digits):
    first, *others = (Path(shutil.copy(file, ".")) for file in federation("ridge").files)
    np.savez("other.npz", x=digits.x)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(OneShotError, match="is a site's file, which is never replaced"):
        oneshotfl.combine(others, first)
    with pytest.raises(OneShotError, match="never replaced"):
        oneshotfl.train(digits.train(0), "other.npz", encoder=SMALL)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
