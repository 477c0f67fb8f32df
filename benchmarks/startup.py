"""Whole commands on a table of 500 rows, nearly all start-up, beside another checkout's.

python benchmarks/startup.py OTHER_CHECKOUT/src
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import heading, race, show, timed

COMMANDS = (
    "init rows.csv --classes 0,1 -o task.toml --force",
    "train rows.csv --task task.toml -o site",
    "combine site -o model",
    "predict model rows.csv",
    "evaluate model rows.csv",
)


def run(command: str, source: Path, folder: Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "oneshotfl", *command.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(source), "ONESHOTFL_STATE": str(folder / "state")},
        capture_output=True,
        check=True,
    )


def main(other: Path, rounds: int = 5) -> None:
    sources = {"ours": Path(__file__).resolve().parents[1] / "src", "other": other.resolve()}
    x = np.random.default_rng(0).normal(size=(500, 4))
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in sources}
        for folder in folders.values():
            folder.mkdir()
            rows = np.c_[x, x.sum(1) > 0]
            np.savetxt(folder / "rows.csv", rows, "%.3g", ",", header="a,b,c,d,label", comments="")
        heading("Time, as a share of the other checkout's")
        for command in COMMANDS:
            works = {n: timed(partial(run, command, sources[n], folders[n])) for n in sources}
            ours, theirs = race(works, rounds).values()
            note = f"{ours:.2f} s against {theirs:.2f} s"
            show(command.split()[0], ours / theirs, most=0.25, note=note)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
