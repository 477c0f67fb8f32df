"""What `combine` and `evaluate --train` say of the scoreboard's tables with real sites.

No site is at fault, so each warning of a reversed outcome, confounding or overlap is false. Then
each of the four largest sites has its outcome reversed in turn, to see whether it is named.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from federations import FEDERATIONS, Rows, Split

import oneshotfl

FALSE_ALARMS = {"reversed": "other way round", "confounded": "confounded", "overlap": "too high"}


def said(function, *arguments, **options) -> list[str]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **options)
    return [str(one.message) for one in caught]


def checked(split: Split, folder: Path) -> Counter[str]:
    os.environ["ONESHOTFL_STATE"] = str(folder / "state")  # a new key draws new noise
    task = oneshotfl.init(tuple(split.train), folder / "task.toml", classes=split.classes)

    def trained(site: str, rows: Rows, name: str) -> Path:
        return oneshotfl.train(tuple(rows), folder / name, task=task, site=site).path

    sites, model = split.sites, folder / "model"
    files = {site: trained(site, rows, f"site {site}") for site, rows in sites.items()}
    messages = said(oneshotfl.combine, files.values(), model)
    messages += said(oneshotfl.evaluate, model, tuple(split.test), train=tuple(split.train))
    counts = Counter(
        {name: sum(words in m for m in messages) for name, words in FALSE_ALARMS.items()}
    )
    for site in sorted(sites, key=lambda site: -len(sites[site].y))[:4]:
        x, y = sites[site]
        turned = trained(site, Rows(x, np.where(y == "yes", "no", "yes")), "turned")
        messages = said(oneshotfl.contributions, (files | {site: turned}).values())
        named = [m.partition(": ")[0] for m in messages if FALSE_ALARMS["reversed"] in m]
        counts.update(tried=1, named=str(turned) in named, misnamed=bool({*named} - {str(turned)}))
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder that federations.py describes")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
    for name, federation in FEDERATIONS.items():
        if federation.kind == "sites":
            total: Counter[str] = Counter()
            for seed in range(arguments.seeds):
                with tempfile.TemporaryDirectory() as scratch:
                    total.update(checked(federation.split(arguments.data, seed), Path(scratch)))
            print(f"{name:15}", ", ".join(f"{key} {count}" for key, count in total.items()))
