"""Write small files of the current format version, with their answers, for the tests to keep.

    python tools/make_fixtures.py

Run it once for each new version. Earlier versions' folders are never written again.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import oneshotfl
from oneshotfl.files.card import FORMAT_VERSION

OPTIONS = {
    "ridge": {"encoder": "patches-small-v1"},
    "voting": {"method": "fedadav", "network": "small", "epochs": 20},
    "monoclass": {"method": "monoclass", "epochs": 5},
}

if __name__ == "__main__":
    root = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    root.mkdir(parents=True)
    digits = load_digits()
    x, y = np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target
    rows = np.flatnonzero(np.isin(y[:1200], (4, 8)))
    for name, options in OPTIONS.items():
        site = oneshotfl.train(
            (x[rows], y[rows]), root / name / "site.safetensors", site="fixture", **options
        )
        oneshotfl.combine(site, root / name / "model.safetensors")
    oneshotfl.distill(
        root / "ridge" / "model.safetensors", x[:1200], root / "student" / "model.safetensors"
    )
    for folder in root.iterdir():
        answers = oneshotfl.predict(folder / "model.safetensors", x[-20:])
        expected = {
            "labels": answers.labels,
            "unknown": answers.unknown.tolist(),
            "confidence": [round(value, 4) for value in answers.confidence.tolist()],
        }
        (folder / "expected.json").write_text(json.dumps(expected) + "\n")
