"""A small table with every type of column, and ways to save and read it."""

import csv
import datetime
import io
from pathlib import Path

import numpy as np
from helpers import pictures

import oneshotfl
from oneshotfl.data import open_data, sourced
from oneshotfl.formats.task import Task

HEADER = ["weight", "colour", "seen", "note", "kind"]
ROWS = [
    [1250.5, "red", datetime.date(2021, 3, 4), 'a café, by the "sea"', "007"],
    [0.25, "light blue", datetime.date(2020, 12, 25), "two\nlines", "NA"],
    [-3.0, None, None, None, "crème"],
    [None, "red", datetime.date(1999, 1, 2), "plain", "007"],
]
COLUMNS = {
    "weight": {"type": "number", "centre": 100, "scale": 50},
    "colour": {"type": "category", "values": ["red", "light blue"]},
    "seen": {"type": "date", "centre": "2015-01-01", "scale": 1000},
    "note": {"type": "text"},
}
TASK = Task(table={"label": "kind", "columns": COLUMNS})


def text_of(rows=ROWS, header=HEADER, spell=str, **dialect):
    text = io.StringIO()
    cells = (["" if cell is None else spell(cell) for cell in row] for row in rows)
    csv.writer(text, **dialect).writerows([header, *cells])
    return text.getvalue()


def saved(text, name="table.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def opened(data, task=TASK, labelled=True, **options):
    return open_data(sourced(data, **options), task, labelled=labelled)


def contents(data, task=TASK, **options):
    dataset = opened(data, task, **options)
    labels = [dataset.labels.classes[index] for index in dataset.labels.indices]
    return pictures(dataset).tolist(), labels


def rings(rows=240, seed=0):
    """Three classes that no line separates, as a DataFrame."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    kind, angle = np.arange(rows) % 3, rng.uniform(0, 2 * np.pi, rows)
    radius = 1 + 2 * kind + rng.normal(0, 0.15, rows)
    return pd.DataFrame(
        {
            "east": (500 + 100 * radius * np.cos(angle)).round(1),
            "north": (radius * np.sin(angle)).round(2),
            "shift": rng.choice(["day", "night"], rows),
            "label": np.array(["inner", "middle", "outer"])[kind],
        }
    )


def clinic(rows, seed=0):
    """A fifth are sick, and the classes overlap. Only `marker` and `smokes` raise the risk."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    marker, smokes = rng.normal(size=rows), rng.random(rows) < 0.3
    is_sick = 2 * marker + 1.5 * smokes + rng.logistic(size=rows) > 2.8
    return pd.DataFrame(
        {
            "age": rng.uniform(20, 90, rows).round(1),
            "marker": (50 + 10 * marker).round(2),
            "smokes": np.where(smokes, "daily", "never"),
            "ward": rng.choice(["east", "west", "north"], rows),
            "label": np.where(is_sick, "sick", "healthy"),
        }
    )


def clinic_model(folder):
    """Its one site's file lies beside it, as `site`."""
    rows = clinic(2000)
    task = oneshotfl.init(rows, folder / "task.toml")
    return oneshotfl.combine(
        oneshotfl.train(rows, folder / "site", task=task), folder / "model"
    ).path


def patients(rows=240, seed=0):
    """Measurements as a ward might keep them, and two classes."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    marker = rng.lognormal(0.6, 0.9, rows).round(2)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 91, rows),
            "height": rng.normal(170, 9, rows).round(),
            "marker": marker,
            "smokes": rng.integers(0, 2, rows),
            "ward": rng.choice(["east", "west"], rows),
            "label": np.where(marker * rng.lognormal(0, 0.3, rows) > 2, "ill", "well"),
        }
    )
