"""Sites that differ: accuracy on the classes that a site lacked, and what unlabelled rows mend.

Of each class at each site, 40% of the rows can be trained on, 30% are unlabelled, and 30% are test
rows. Each seed draws the first two parts again, and the classes that each site holds.
"""

import argparse
import math
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.encoders import load_encoder
from oneshotfl.methods import settle_task

MIXES = {
    "even": lambda classes: np.ones(classes),
    "ten to one": lambda classes: np.geomspace(1, 0.1, classes),
    "one common": lambda classes: np.r_[1, np.full(classes - 1, 0.1)],
    "only two": lambda classes: np.r_[1, 1, np.zeros(classes - 2)],
}


def encoded(folder: Path, task: Path) -> tuple[np.ndarray, np.ndarray]:
    settings, _ = settle_task(task)
    encode = load_encoder(settings, torch.device("cpu")).encode
    data = open_data(folder, settings, labelled=True)
    x = torch.cat([encode(rows) for _, rows in data.batches("Encoding rows", 32)])
    return x.numpy(), np.array(data.labels.classes)[data.labels.indices]


def divided(data, rng, share):
    """`share` of each class, which may be a dict by class, and the rest."""
    x, y = data
    first = np.zeros(len(y), bool)
    for name in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == name))
        first[rows[: round(len(rows) * (share[name] if isinstance(share, dict) else share))]] = True
    return (x[first], y[first]), (x[~first], y[~first])


def dealt(parts, rng):
    x, y = map(np.concatenate, zip(*parts, strict=True))
    return [(x[rows], y[rows]) for rows in np.array_split(rng.permutation(len(y)), len(parts))]


def warned(word, function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments)
    return result, any(word in str(warning.message) for warning in caught)


def trial(parts, trainers, hold, exact, rng, folder):
    """A record for each mix of classes and each site that is tested."""
    classes = rng.permutation(np.unique(np.concatenate([y for (_, y), _ in parts])))
    step, files, sources = math.ceil(len(classes) / trainers), [], []
    for place, (own, test) in enumerate(parts):
        held = np.roll(classes, -step * place)[:hold] if place < trainers else []
        (x, y), unlabelled = divided(own, rng, 4 / 7 if place < trainers else 0)
        if place < trainers:
            rows, path = np.isin(y, held), folder / f"{place}.safetensors"
            options = {"site": str(place), "exact": exact, "allow_small_classes": True}
            files.append(oneshotfl.train((x[rows], y[rows]), path, **options))
        sources.append((unlabelled, test, held))
    plain, confounded = warned("confounded", oneshotfl.combine, files, folder / "plain")

    def adapted(rows):
        enough = [x for x in rows if len(x) >= 20]
        return oneshotfl.combine(files, folder / "adapted", unlabelled=enough)

    def is_right(model, test):
        return np.array(oneshotfl.predict(model, test[0]).labels) == test[1]

    for mix, shares_of in MIXES.items():
        shares = [
            dict(zip(rng.permutation(classes), shares_of(len(classes)), strict=True))
            for _ in sources
        ]
        given = [divided(one[0], rng, own)[0][0] for one, own in zip(sources, shares, strict=True)]
        together = adapted(given)
        answers = [is_right(together, test) for _, test, _ in sources]
        for place, (_, test, held) in enumerate(sources):
            unlike = warned("unlike every site", oneshotfl.predict, plain, test[0])[1]
            weights, is_held = np.array([shares[place][y] for y in test[1]]), np.isin(test[1], held)
            right = {
                "plain": is_right(plain, test),
                "adapted": answers[place],
                "by itself": is_right(adapted([given[place]]), test),
            }
            for rows, chosen in {"all": True, "held": is_held, "lacked": ~is_held}.items():
                if (own := weights * chosen).any() and (rows == "all" or mix == "even"):
                    yield {
                        "mix": mix,
                        "tested": f"{rows} classes" if place < trainers else "new site",
                        **{name: 100 * own @ is_one / own.sum() for name, is_one in right.items()},
                        "confounded": 100 * confounded,
                        "unlike": 100 * unlike,
                    }


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=Path, nargs="+", help="a folder of class folders each")
    parser.add_argument("--new", type=Path, nargs="+", default=[], help="sites that do not train")
    parser.add_argument("--hold", type=int, help="classes at each site; by default, all")
    parser.add_argument("--dealt", action="store_true", help="deal all rows out again: no shift")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args(words)
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    records = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        oneshotfl.init(arguments.sites[0], folder / "task.toml", encoder=arguments.encoder)
        data = [encoded(site, folder / "task.toml") for site in arguments.sites + arguments.new]
        parts = [divided(rows, np.random.default_rng(0), 0.7) for rows in data]
        if arguments.dealt:
            sides = (dealt(side, np.random.default_rng(0)) for side in zip(*parts, strict=True))
            parts = list(zip(*sides, strict=True))
        for exact in (False, True):
            for seed in range(arguments.seeds):
                rng, sums = np.random.default_rng(seed), "exact" if exact else "default"
                found = trial(parts, len(arguments.sites), arguments.hold, exact, rng, folder)
                records += [{"sums": sums, "seed": seed, **record} for record in found]
    keys = ["sums", "mix", "tested"]
    by_seed = pd.DataFrame(records).groupby([*keys, "seed"], sort=False).mean()
    table = by_seed.groupby(keys, sort=False).mean()
    table["least gain"] = (by_seed["adapted"] - by_seed["plain"]).groupby(keys).min()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
