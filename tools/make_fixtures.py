"""Write small files of the current format version, with their answers, for the tests to keep.

    python tools/make_fixtures.py

Run it for each new version or kind of file. It lists only the kinds that this version changed, and
a folder that exists is never written again.
"""

import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import oneshotfl
from oneshotfl.formats.card import FORMAT_VERSION
from oneshotfl.formats.keys import PrivateKey
from oneshotfl.storage.output import write_private

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
TABLE = FIXTURES / "table.csv"
DIGITS = load_digits()
X, Y = np.rint(DIGITS.images * 255 / 16).astype(np.uint8), DIGITS.target


def write_answers(folder: Path, x: np.ndarray | Path) -> None:
    answers = oneshotfl.predict(folder / "model.safetensors", x)
    expected = {
        "labels": answers.labels,
        "unknown": answers.unknown.tolist(),
        "confidence": [round(value, 4) for value in answers.confidence.tolist()],
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_model(folder: Path, new_rows: np.ndarray | Path) -> None:
    oneshotfl.combine(sorted(folder.glob("site*.safetensors")), folder / "model.safetensors")
    write_answers(folder, new_rows)


def write_table(folder: Path, classifier: str) -> None:
    """The table's rows are made up. They are repeated, to show through the noise."""
    rows = pd.read_csv(TABLE).drop(columns="note")
    if classifier == "quadratic":  # which is for measurements
        rows = rows[["size", "label"]]
    many = pd.concat([rows] * 10, ignore_index=True)
    with tempfile.TemporaryDirectory() as scratch:
        task = oneshotfl.init(many, Path(scratch, "task.toml"), encoder="table-v3", group="none")
        task.write_text(task.read_text("utf-8").replace('"linear"', f'"{classifier}"'), "utf-8")
        site = folder / "site.safetensors"
        oneshotfl.train(many, site, task=task, site="fixture", group="none")
    write_model(folder, TABLE)
    if classifier == "linear":
        model, counts = folder / "model.safetensors", folder / "noisy-counts.json"
        oneshotfl.evaluate(model, many, counts=counts, site="fixture", group="none")


def write_signed(folder: Path, *, is_masked: bool) -> None:
    """Three signed sites of one class each, of four that are listed. Their keys are not kept."""
    vectors = X.reshape(len(X), -1)[:, :32] / 255
    with tempfile.TemporaryDirectory() as scratch:
        keys = [oneshotfl.keygen(site, Path(scratch, f"{site}.key")) for site in "abc"]
        (roster := Path(scratch, "roster")).write_text("".join(k.public.read_text() for k in keys))
        masks = {"roster": roster, "run": "fixture", "colluding": 1} if is_masked else {}
        task = oneshotfl.init(vectors, Path(scratch, "task.toml"), classes=range(4), **masks)
        for label, (site, key) in enumerate(zip("abc", keys, strict=True)):
            own, path = np.flatnonzero(label == Y), folder / f"site-{site}.safetensors"
            oneshotfl.train((vectors[own], Y[own]), path, task=task, site=site, key=key.private)
    write_model(folder, vectors[-20:])


def write_helped(folder: Path) -> None:
    """Three sites that trust a helper. The bytes of its key are all 1, and the receiver's all 2."""
    vectors = X.reshape(len(X), -1)[:, :32] / 255
    with tempfile.TemporaryDirectory() as scratch:
        helper, receiver = Path(scratch, "helper.pub"), Path(scratch, "receiver.pub")
        for byte, path in enumerate((helper, receiver), 1):
            key = PrivateKey.from_bytes(bytes([byte] * 64))
            write_private(path.with_suffix(".key"), key.file_content())
            path.write_text(f'{path.stem} = "{key.public}"')
        parties = {"helper": helper, "receiver": receiver}
        task = oneshotfl.init(vectors, folder / "task.toml", classes=range(3), **parties)
        files = [folder / f"masked-{site}.safetensors" for site in "abc"]
        for label, (site, path) in enumerate(zip("abc", files, strict=True)):
            own = np.flatnonzero(label == Y)
            oneshotfl.train((vectors[own], Y[own]), path, task=task, site=site, trust=helper)
        request, release = folder / "request.json", folder / "release.safetensors"
        oneshotfl.release(
            oneshotfl.request(files, request), release, key=helper.with_suffix(".key")
        )
        shutil.copy(Path(scratch, "helper.key.used", "releases.sqlite"), folder)
        model = folder / "model.safetensors"
        oneshotfl.combine(files, model, release=release, key=receiver.with_suffix(".key"))
    write_answers(folder, vectors[-20:])


def write_method(folder: Path, **options: object) -> None:
    """Two sites of two digits each, as short embeddings."""
    vectors = X.reshape(len(X), -1)[:, :32] / 255
    for site, digits in {"a": (0, 1), "b": (1, 2)}.items():
        own, path = np.isin(Y, digits), folder / f"site-{site}.safetensors"
        oneshotfl.train((vectors[own], Y[own]), path, site=site, exact=True, **options)
    write_model(folder, vectors[-20:])


KINDS = {
    "table": partial(write_table, classifier="linear"),
    "quadratic": partial(write_table, classifier="quadratic"),
    "private": partial(write_signed, is_masked=False),
    "shared-noise": partial(write_signed, is_masked=True),
    "helper": write_helped,
    "weighted": partial(write_method, method="fedov", encoder="unit-v1", epochs=3),
    "custom": partial(write_method, method="fedncm"),
}

if __name__ == "__main__":
    for name, write in KINDS.items():
        if not (folder := FIXTURES / f"format-{FORMAT_VERSION}" / name).exists():
            folder.mkdir(parents=True)
            with (
                tempfile.TemporaryDirectory() as state,
                mock.patch.dict(os.environ, ONESHOTFL_STATE=state),
            ):
                write(folder)
