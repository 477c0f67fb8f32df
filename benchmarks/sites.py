"""Sites that differ: accuracy on the classes that a site lacked, and what unlabelled rows mend.

Each site is a folder of class folders, or an .npz of embeddings x and labels y. Of its rows, 40%
can be trained on, 30% are unlabelled and 30% are test rows. Each seed draws those parts again, and
the classes that each site holds. The unlabelled and test rows come in several mixes of classes.
"""

import argparse
import math
import os
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.encoders import load_encoder
from oneshotfl.methods import settle_task

MIXES = {
    "even": lambda classes: np.ones(classes),
    "ten to one": lambda classes: np.geomspace(1, 0.1, classes),
    "only two": lambda classes: np.r_[1, 1, np.zeros(classes - 2)],
}


def encoded(site: Path, encoder: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if site.is_file():
        return np.load(site)["x"], np.load(site)["y"]
    task, _ = settle_task(oneshotfl.init(site, folder / "task.toml", encoder=encoder, force=True))
    encode, data = load_encoder(task, "cpu").encode, open_data(site, task, labelled=True)
    x = np.concatenate([encode(rows) for _, rows in data.batches("Encoding rows", 32)])
    return x, np.array(data.labels.classes)[data.labels.indices]


def trial(sites, trainers, hold, exact, rng, folder):
    """A record for each site, mix of classes and kind of test row."""
    os.environ["ONESHOTFL_STATE"] = tempfile.mkdtemp(dir=folder)
    classes = rng.permutation(np.unique(sites[0][1])).tolist()
    task = oneshotfl.init(sites[0], folder / "task.toml", classes=classes, exact=exact, force=True)
    step, consent = (
        math.ceil(len(classes) / trainers),
        {"exact": exact, "allow_small_classes": exact},
    )
    holdings = [
        np.roll(classes, -step * at)[:hold] if at < trainers else [] for at in range(len(sites))
    ]
    parts, files = [np.digitize(rng.random(len(y)), [0.4, 0.7]) for _, y in sites], []
    for at, (x, y) in enumerate(sites[:trainers]):
        own = (parts[at] == 0) & np.isin(y, holdings[at])
        files.append(
            oneshotfl.train((x[own], y[own]), folder / f"{at}", task=task, site=f"{at}", **consent)
        )
    shared = oneshotfl.combine(files, folder / "shared")
    for (at, (x, y)), mix in product(enumerate(sites), MIXES):
        share = dict(zip(rng.permutation(classes), MIXES[mix](len(classes)), strict=True))
        shares, test = np.array([share[name] for name in y]), parts[at] == 2
        given = parts[at] == 1 if at < trainers else ~test
        if (given := given & (rng.random(len(y)) < shares)).sum() < 20:
            continue
        adapted = oneshotfl.adapt(shared, x[given], folder / "adapted", unlabelled=True)
        right = {
            name: np.array(oneshotfl.predict(model, x[test]).labels) == y[test]
            for name, model in {"shared": shared, "adapted": adapted}.items()
        }
        is_held = np.isin(y[test], holdings[at])
        for rows, chosen in {"all": True, "held": is_held, "lacked": ~is_held}.items():
            if (weights := shares[test] * chosen).any() and (rows == "all" or mix == "even"):
                found = {
                    name: 100 * np.average(own, weights=weights) for name, own in right.items()
                }
                yield {"mix": mix, "classes": rows, "changed": 100 * bool(adapted.own_rows)} | found


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--new", type=Path, nargs="+", default=[], help="sites that do not train")
    parser.add_argument("--hold", type=int, help="classes at each site; by default, all")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--seeds", type=int, default=5)
    arguments, records = parser.parse_args(words), []
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        sites = [encoded(s, arguments.encoder, Path(name)) for s in arguments.sites + arguments.new]
        for exact, seed in product((False, True), range(arguments.seeds)):
            rng, trainers = np.random.default_rng(seed), len(arguments.sites)
            found = trial(sites, trainers, arguments.hold, exact, rng, Path(name))
            records += [{"sums": "exact" if exact else "default", **record} for record in found]
    every = pd.DataFrame(records).eval("gain = adapted - shared")
    cells = every.groupby(["sums", "mix", "classes"], sort=False)
    print(cells.mean().assign(least_gain=cells.gain.min(), runs=cells.size()).round(1).to_string())


if __name__ == "__main__":
    main()
