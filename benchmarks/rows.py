"""Rows of a public data set, and a federation of one class a site."""

from pathlib import Path

import numpy as np

import oneshotfl

Rows = tuple[np.ndarray, np.ndarray]


def load(name: str, part: str) -> Rows:
    with np.load(getattr(oneshotfl.dataset(name), part)) as stored:
        return stored["x"], stored["y"]


def of_each_class(rows: Rows, part: slice, classes: range | None = None) -> Rows:
    """The same stretch of every class's rows, in the data set's order."""
    x, y = rows
    by_class = [np.flatnonzero(y == label)[part] for label in classes or np.unique(y)]
    chosen = np.sort(np.concatenate(by_class))
    return x[chosen], y[chosen]


def train_sites(rows: Rows, folder: Path, **options: object) -> list[oneshotfl.FileInfo]:
    """One file for each class. Files that the folder already has are kept."""
    x, y = rows
    files = []
    for label in np.unique(y):
        path = folder / f"{label}.safetensors"
        if not path.exists():
            oneshotfl.train((x[y == label], y[y == label]), path, site=str(label), **options)
        files.append(oneshotfl.inspect(path))
    return files
