"""Write small files of the current format version, with their answers, for the tests to keep.

    python tools/make_fixtures.py

Run it for each new version or kind of file. A folder that exists is never written again.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import oneshotfl
from oneshotfl.files.card import FORMAT_VERSION

REMEDIES = """method = "monoclass"
epochs = 5
groups = { even = [4, 8] }
recipe = { warped_weight = 1, teachers = "average", score = "hierarchy" }
"""
OPTIONS = {
    "ridge": {"encoder": "patches-small-v1"},
    "voting": {"method": "fedadav", "network": "small", "epochs": 20},
    "monoclass": {"method": "monoclass", "epochs": 5},
    "hierarchy": {},
    "layers": {"encoder": "layers-small-v1"},
    "heads": {"method": "fedov", "encoder": "patches-small-v1", "epochs": 5},
}
STUDENTS = {"student": "lenet", "compact": "compact"}
MODEL_ONLY = ("layers", "heads")  # their sites' files are large, and like the others'


def write_answers(folder: Path, x: np.ndarray) -> None:
    answers = oneshotfl.predict(folder / "model.safetensors", x)
    expected = {
        "labels": answers.labels,
        "unknown": answers.unknown.tolist(),
        "confidence": [round(value, 4) for value in answers.confidence.tolist()],
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    root = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    digits = load_digits()
    x, y = np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target
    rows = np.flatnonzero(np.isin(y[:1200], (4, 8)))
    for name in [*OPTIONS, *STUDENTS]:
        if (folder := root / name).exists():
            continue
        folder.mkdir(parents=True)
        model, task = folder / "model.safetensors", None
        if name in STUDENTS:
            teacher = root / "ridge" / "model.safetensors"
            oneshotfl.distill(teacher, x[:1200], model, network=STUDENTS[name], epochs=5)
        else:
            if name == "hierarchy":
                (task := folder / "task.toml").write_text(REMEDIES)
            site = folder / "site.safetensors"
            oneshotfl.train((x[rows], y[rows]), site, task=task, site="fixture", **OPTIONS[name])
            calibration = (x[1200:], y[1200:]) if name in MODEL_ONLY else None
            oneshotfl.combine(site, model, calibrate=calibration)
            if name in MODEL_ONLY:
                site.unlink()
        write_answers(folder, x[-20:])
    if not (counts := root / "ridge" / "counts.json").exists():
        model = root / "ridge" / "model.safetensors"
        oneshotfl.evaluate(model, (x[-20:], y[-20:]), counts=counts, site="fixture")
