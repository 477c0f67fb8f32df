"""What `adapt` gains, on rows that took no part in any training.

    python benchmarks/adaptation.py data/
    python benchmarks/adaptation.py data/ --only mnist-100 clinc --draws 1

On the tables with real sites, each site of 100 rows or more is compared with its own logistic
regression from baselines.py. Elsewhere, the training rows are dealt out again to four sites, each
of which lacks some classes. federations.py says what the data folder holds.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from baselines import logistic, losses, table_columns
from federations import FEDERATIONS, Rows, Split
from scoreboard import LARGE_SITE, as_data, federate

import oneshotfl


def scored(
    model: Path, rows: object, test: Rows, classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-loss, and whether its label is right."""
    found = oneshotfl.predict(model, rows)
    shares = pd.DataFrame(found.probabilities, columns=found.classes)
    shares = shares.reindex(columns=classes, fill_value=0).to_numpy()
    return losses(shares, np.searchsorted(classes, test.y)), np.array(found.labels) == test.y


def real_sites(name: str, split: Split, draw: int, scratch: Path) -> Iterator[dict]:
    """Log-losses in all, so that draws add up. `said` ones are those that `adapt` reported."""
    model = federate(FEDERATIONS[name], split, draw, scratch)[1].with_name("model.safetensors")
    x, test_x = table_columns(split)
    y, test_y = (np.searchsorted(split.classes, rows.y) for rows in (split.train, split.test))
    for site, size in Counter([*split.train_sites, *split.test_sites]).items():
        if size < LARGE_SITE:
            continue
        own, tested = split.train_sites == site, split.test_sites == site
        mine = oneshotfl.adapt(model, tuple(split.train.take(own)), scratch / "mine")
        test = split.test.take(tested)
        alone = logistic(x[own], y[own], test_x[tested], len(split.classes))
        record = {"table": name, "site": site, "rows": len(test.y)}
        record["alone"] = losses(alone, test_y[tested]).sum()
        for kind, file in {"shared": model, "adapted": mine}.items():
            record[kind] = scored(file, test.x, test, split.classes)[0].sum()
            record[f"{kind}, said"] = getattr(mine, kind).log_loss * len(test.y)
        yield record


def dealt_sites(name: str, split: Split, draw: int, scratch: Path) -> Iterator[dict]:
    """Each class is at two of four sites."""
    federation, labels = FEDERATIONS[name], np.searchsorted(split.classes, split.train.y)
    sites = (labels + np.random.default_rng(draw).integers(2, size=len(labels))) % 4
    split = replace(split, train_sites=sites.astype(str))
    model = federate(federation, split, draw, scratch)[1].with_name("model.safetensors")
    test = as_data(split.test, federation.kind, scratch, labelled=False)
    shared = scored(model, test, split.test, split.classes)[1]
    for rows in split.sites.values():
        mine = oneshotfl.adapt(model, as_data(rows, federation.kind, scratch), scratch / "mine")
        adapted = scored(mine, test, split.test, split.classes)[1]
        is_held = np.isin(split.test.y, rows.y)
        yield {
            "data": name,
            "held, shared": shared[is_held].mean(),
            "held, adapted": adapted[is_held].mean(),
            "held, shared, said": mine.shared.accuracy,
            "held, adapted, said": mine.adapted.accuracy,
            "lacked, shared": shared[~is_held].mean(),
            "lacked, adapted": adapted[~is_held].mean(),
        }


def show_real(records: list[dict]) -> None:
    by_site = pd.DataFrame(records).groupby(["table", "site"], sort=False).sum()
    by_table = by_site.groupby("table", sort=False).sum()
    table = by_table.drop(columns="rows").div(by_table.rows, axis=0).round(3)
    table["sites"] = by_site.groupby("table").size()
    for kind in ("shared", "adapted"):
        table[f"{kind} wins"] = (by_site[kind] < by_site.alone).groupby("table").sum()
    print(table.to_string(), table.iloc[:, -3:].sum().to_string(), sep="\n")


def main(words: list[str] | None = None) -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("data", type=Path)
    with_sites = [name for name, one in FEDERATIONS.items() if one.kind == "sites"]
    parser.add_argument(
        "--only", nargs="+", choices=FEDERATIONS, default=with_sites, metavar="NAME"
    )
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args(words)
    real, dealt = [], []
    for name in arguments.only:
        records, run = (real, real_sites) if name in with_sites else (dealt, dealt_sites)
        for draw in range(arguments.draws):
            with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
                records += run(
                    name, FEDERATIONS[name].split(arguments.data, draw), draw, Path(scratch)
                )
    if real:
        show_real(real)
    if dealt:
        print((100 * pd.DataFrame(dealt).groupby("data").mean()).round(1).to_string())


if __name__ == "__main__":
    main()
