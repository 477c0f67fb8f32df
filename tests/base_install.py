"""Runs the everyday commands on a table, texts and embeddings, in the current folder.

It needs only the base install. CI runs it there, and `test_cli.py` runs it beside the extras.
"""

import csv
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from oneshotfl.cli import main

ROWS = 300
random = np.random.default_rng(0)


def run(line, status=0):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main(line.split())
        except SystemExit as ended:
            code = ended.code
    assert code == status, f"{line}: {err.getvalue()}"
    return out.getvalue() + err.getvalue()


def save_csv(name, ill, **columns):
    with Path(f"{name}.csv").open("w", newline="") as stream:
        rows = zip(np.where(ill, "yes", "no"), *columns.values(), strict=True)
        csv.writer(stream).writerows([("outcome", *columns), *rows])
    return f"{name}.csv"


def table(name, ill):
    marker = np.round(random.normal(4 * ill), 3)
    return save_csv(name, ill, marker=marker, ward=random.choice(["east", "west"], ROWS))


def text(name, ill):
    words = ["the", "patient", "was", "seen", "today", "at", "home", "with", "a", "nurse"]
    notes = [" ".join([*random.choice(words, 9), "fever" if one else "rested"]) for one in ill]
    return save_csv(name, ill, note=notes)


def embeddings(name, ill):
    x = random.normal(size=(ROWS, 40)) + np.outer(2 * ill - 1, np.ones(40))
    np.savez(name, x=x, y=np.where(ill, "yes", "no"))
    return f"{name}.npz"


for save in (table, text, embeddings):
    kind = save.__name__
    north, south, test = (save(f"{kind}-{part}", random.random(ROWS) < 0.5) for part in "nst")
    task, model = f"--task {kind}.toml", f"{kind}.model"
    run(f"init {north} --classes no,yes -o {kind}.toml" + " --label outcome" * (".csv" in north))
    run(f"check {north} {task}")
    for data in (north, south):
        run(f"train {data} {task} --site {data} -o {data}.site")
    run(f"inspect {north}.site")
    run(f"combine {north}.site {south}.site -o {model}")
    assert len(run(f"predict {model} {test}").splitlines()) > ROWS
    run(f"evaluate {model} {test} --site t --counts {kind}.json --report {kind}.html")
    run(f"merge {kind}.json")
    run(f"simulate --train {north} --train {south} {task}")
    if kind != "embeddings":  # whose numbers have no meaning to show
        run(f"explain {model} {test} --rows 3")

assert {"torch", "pandas", "pyarrow"}.isdisjoint(sys.modules)
if find_spec("torch") is None:
    np.savez("pictures", x=random.integers(0, 256, (40, 8, 8), np.uint8), y=[0, 1] * 20)
    for line in (
        "train pictures.npz -o site",
        "train embeddings-n.npz --method fedov -o site",
        "distill table.model table-t.csv -o student",
        "study",
    ):
        (message,) = run(line, status=2).splitlines()
        assert "[torch]" in message
    assert "All five combined" in run("demo")
