"""How many rows `audit` rebuilds from a small site's file, with exact sums and by default.

The site holds the first rows of its data, and up to 300 of the others are the control. --data holds
the UCI heart disease and SMS Spam files, laid out as federations.py describes.
"""

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from rows import load

import oneshotfl

HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label"
SIZES = {"heart": (10, 20, 100), "sms": (100, 1000), "cifar10": (40,), "mnist": (40,)}


def rows_of(name, folder):
    if name == "heart":
        file = folder / "heart" / "processed.cleveland.data"
        rows = pd.read_csv(file, names=HEART.split(), na_values="?")
        kinds = {c: rows[c].map("type {:.0f}".format, "ignore") for c in ("cp", "restecg", "thal")}
        return rows.assign(label=rows.label > 0, **kinds)
    if name == "sms":
        lines = (folder / "sms" / "SMSSpamCollection").read_text("utf-8").strip().split("\n")
        return pd.DataFrame([line.split("\t", 1) for line in lines], columns=["label", "text"])
    return load(name, "test")[0]


def audited(rows, size, encoder, exact):
    used, unused = rows[:size], rows[size : size + 300]
    if isinstance(rows, np.ndarray):
        rows, used, unused = ((x, np.zeros(len(x), int)) for x in (rows[:9], used, unused))
    classes = [0] if isinstance(rows, tuple) else sorted(set(rows.label))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONESHOTFL_STATE"] = scratch
        task = oneshotfl.init(rows, Path(scratch, "task.toml"), classes=classes, encoder=encoder)
        options = {"exact": True, "allow_small_classes": True} if exact else {}
        file = oneshotfl.train(used, Path(scratch, "site"), task=task, **options)
        return oneshotfl.audit(file, used, unused)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--encoder")
    given = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
    print("| Data | Rows | File | Rebuilt | Membership AUC | Seconds |\n|---|--:|---|--:|--:|--:|")
    for name in given.names:
        for size in given.rows or SIZES[name]:
            for title, exact in (("exact", True), ("default", False)):
                start = time.process_time()
                found = audited(rows_of(name, given.data), size, given.encoder, exact)
                figures = f"{found.rebuilt} | {found.auc:.2f} | {time.process_time() - start:.0f}"
                print(f"| {name} | {size} | {title} | {figures} |", flush=True)
