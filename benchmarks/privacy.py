"""μ measured from outside, with and without one person, against the μ that the file states.

The attacker knows the person and all other rows, and projects each file's numbers on what the
person should add to them. Fisher's discriminant weighs these clues, from other draws than those
that it scores. μ is the gap between the mean scores, over their deviation. A control sends the
person's repeats with group="none", and must be found over the bound.

Pictures are from MNIST, and the tables and embeddings from scikit-learn's breast cancer and digits.
Text needs --sms, the file of the UCI SMS Spam Collection (Almeida and Gómez Hidalgo).
"""

import argparse
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch
from rows import load
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA

import oneshotfl

Rows = pd.DataFrame | tuple[np.ndarray, np.ndarray]
Reader = Callable[[Any], list[float]]
"""From what a site sent to the clues about one person."""
OTHERS, FOLDS, Z_99 = 200, 10, 2.576


@dataclass(frozen=True)
class Site:
    others: Rows
    person: Rows
    """Unusual rows of one class. The first is also tried alone."""
    repeats: str
    classifier: str | None = None


class Measured(NamedTuple):
    case: str
    draws: int
    stated: float
    mu: float
    reach: float
    is_control: bool

    @property
    def is_over(self) -> bool:
        return self.mu - self.reach > self.stated


def pictures() -> Site:
    x, y = load("mnist", "test")
    frames = 255 - x[-1] + np.random.default_rng(0).normal(0, 3, (5, *x.shape[1:]))
    person = frames.clip(0, 255).astype(np.uint8), np.zeros(5, int)
    return Site((x[y < 2][:OTHERS], y[y < 2][:OTHERS]), person, "5 frames")


def table(x: np.ndarray, y: np.ndarray, classifier: str) -> Site:
    rng = np.random.default_rng(0)
    signs = rng.choice([-4, 4], x.shape[1]) + rng.normal(0, 0.3, (12, x.shape[1]))
    rows = pd.DataFrame(np.vstack([x, x.mean(0) + signs * x.std(0)])).add_prefix("measure_")
    rows["patient_id"] = [f"P{min(row, len(x)):05}" for row in range(len(rows))]
    rows["label"] = [*y, *[0] * 12]
    return Site(rows[: len(x)], rows[len(x) :], "12 visits under one id", classifier)


def cancer() -> Site:
    x, y = load_breast_cancer(return_X_y=True)
    return table(x[:OTHERS, :10], y[:OTHERS], "linear")


def ten_classes() -> Site:
    x, y = load_digits(return_X_y=True)
    return table(PCA(10, svd_solver="full").fit_transform(x)[:500], y[:500], "quadratic")


def text(sms: Path) -> Site:
    lines = sms.read_text("utf-8").split("\n")[:OTHERS]
    labels, texts = np.array([line.split("\t", 1) for line in lines]).T
    note = "Biopsy confirms pheochromocytoma, adrenalectomy booked for Quillon Abernathy"
    return Site((texts, labels), (np.array([note] * 12), np.array(["ham"] * 12)), "12 equal texts")


def embeddings() -> Site:
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 8, 64) + rng.normal(0, 0.1, (12, 64))
    return Site((x[y < 2][:OTHERS], y[y < 2][:OTHERS]), (frames, np.zeros(12, int)), "12 frames")


def joined(*parts: Rows) -> Rows:
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def first_of(rows: Rows) -> Rows:
    return rows[:1] if isinstance(rows, pd.DataFrame) else (rows[0][:1], rows[1][:1])


def parted(rows: Rows) -> tuple[Any, np.ndarray]:
    x, y = (rows.drop(columns="label"), rows.label) if isinstance(rows, pd.DataFrame) else rows
    return x, np.array(y, str)


class Sums:
    """The file that `train` writes."""

    def __init__(self, site: Site, folder: Path) -> None:
        self.others, self.path = site.others, folder / "sent"
        classes = np.unique(parted(site.others)[1]).tolist()
        self.task = oneshotfl.init(site.others, folder / "task.toml", classes=classes)
        if site.classifier:
            lines = self.task.read_text("utf-8").splitlines(keepends=True)
            kept = "".join(line for line in lines if not line.startswith("classifier"))
            self.task.write_text(f'classifier = "{site.classifier}"\n{kept}', "utf-8")

    def sent(self, rows: Rows, group: str | None) -> tuple[Any, float]:
        file = oneshotfl.train(rows, self.path, task=self.task, group=group)
        return oneshotfl.statistics(file), file.card["privacy"]["mu"]

    def reader(self, person: Rows) -> Reader:
        known = self.sent(self.others, None)[0]
        (x, y), (own, (name, *_)) = parted(self.others), parted(person)
        features, place = known.encode(own), known.classes.index(name)
        # A site may release its sums about the origin, or about each class's mean.
        views = torch.stack([features, features - known.encode(x)[y == name].mean(0)])
        return lambda sums: [
            float(sums.counts[place]),
            *(views.mean(1) @ sums.class_sums[place]).tolist(),
            *(views @ sums.gram * views).sum((1, 2)).tolist(),
        ]


class Counts(Sums):
    """The file that `evaluate --counts` writes."""

    def __init__(self, site: Site, folder: Path) -> None:
        super().__init__(site, folder)
        trained = oneshotfl.train(site.others, folder / "site", task=self.task)
        self.evaluate = partial(
            oneshotfl.evaluate, oneshotfl.combine(trained, folder / "model"), counts=self.path
        )

    def sent(self, rows: Rows, group: str | None) -> tuple[Any, float]:
        self.evaluate(rows, group=group)
        file = json.loads(self.path.read_text("utf-8"))
        return file, file["privacy"]["mu"]

    def reader(self, person: Rows) -> Reader:
        self.evaluate(person, exact=True)
        own = json.loads(self.path.read_text("utf-8"))
        place, sums = own["classes"].index(own["true_classes"][0]), own["probabilities"]
        bands = np.reshape(sums["bands"], (-1, 5)).sum(1)
        return lambda file: [
            file["rows"][place],
            file["unknown"][place],
            *file["losses"],
            np.dot(file["confusion"][place], own["confusion"][0]),
            np.dot(file["expected"], sums["expected"]) / 1e6,
            np.vdot(file["bands"], bands),
        ]


def separation(without: np.ndarray, within: np.ndarray) -> tuple[float, float]:
    """From draws × clues on each side: μ, and the reach of its 99% interval."""
    clues = np.stack([without, within]) / without.std(0)
    folds, scores = np.arange(len(without)) % FOLDS, np.empty(clues.shape[:2])
    for fold in range(FOLDS):
        rest = clues[:, folds != fold]
        means, spread = rest.mean(1), np.mean([np.cov(side.T) for side in rest], 0)
        weights = np.linalg.pinv(spread, 1e-6) @ (means[1] - means[0])
        weights /= np.sqrt(weights @ spread @ weights)
        scores[:, folds == fold] = (clues[:, folds == fold] - means.mean(0)) @ weights
    mu = (scores[1] - scores[0]).mean() / np.sqrt(scores.var(1, ddof=1).mean())
    return float(mu), float(Z_99 * np.sqrt((2 + mu**2 / 4) / len(without)))


def measured(site: Site, release: type[Sums], draws: int) -> Iterator[Measured]:
    def drawn(rows: Rows, readers: Sequence[Reader], count: int, group: str | None = None):
        clues = []
        for _ in range(count):
            with tempfile.TemporaryDirectory() as state:  # a new secret, and so new noise
                os.environ["ONESHOTFL_STATE"] = state
                sent, stated = file.sent(rows, group)
            clues.append([read(sent) for read in readers])
        return np.swapaxes(clues, 0, 1), stated

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, ONESHOTFL_STATE=scratch),
        warnings.catch_warnings(action="ignore", category=oneshotfl.OneShotWarning),
    ):
        file = release(site, Path(scratch))
        people = {"one unusual row": first_of(site.person), site.repeats: site.person}
        readers = [file.reader(person) for person in people.values()]
        absent = drawn(site.others, readers, draws)[0]
        for (case, person), read, without in zip(people.items(), readers, absent, strict=True):
            (within,), stated = drawn(joined(site.others, person), [read], draws)
            yield Measured(case, draws, stated, *separation(without, within), False)
        count = max(FOLDS, draws // 10)
        ((without,), _), ((within,), stated) = (
            drawn(rows, readers[1:], count, "none")
            for rows in (site.others, joined(site.others, site.person))
        )
        yield Measured('control: group="none"', count, stated, *separation(without, within), True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="by default, all")
    parser.add_argument("--sms", type=Path, default=Path("SMSSpamCollection"))
    parser.add_argument("--draws", type=int, default=200, help="with the person, and without")
    parser.add_argument("--wide-draws", type=int, default=40, help="for pictures and text")
    given = parser.parse_args()
    kinds = {
        "table": (cancer, Sums, given.draws),
        "quadratic": (ten_classes, Sums, given.draws),
        "embeddings": (embeddings, Sums, given.draws),
        "counts": (cancer, Counts, given.draws),
        "pictures": (pictures, Sums, given.wide_draws),
        "text": (partial(text, given.sms), Sums, given.wide_draws),
    }
    chosen = given.kinds or list(kinds)
    if set(chosen) - set(kinds) or min(given.draws, given.wide_draws) < FOLDS:
        parser.error(f"choose from {', '.join(kinds)}, with at least {FOLDS} draws")
    if "text" in chosen and not given.sms.is_file():
        parser.error("text needs --sms FILE")

    print("| Data | Person | Draws | Stated μ | Measured μ | 99% interval | Verdict |")
    print("|---|---|--:|--:|--:|---|---|")
    faults = 0
    for kind in chosen:
        site, release, draws = kinds[kind]
        for one in measured(site(), release, draws):
            faults += (is_fault := one.is_over != one.is_control)
            print(
                f"| {kind} | {one.case} | {one.draws} | {one.stated:.2f} | {one.mu:.2f} | "
                f"{one.mu - one.reach:.2f} to {one.mu + one.reach:.2f} | "
                f"{'over' if one.is_over else 'within'}{': FAULT' * is_fault} |",
                flush=True,
            )
    sys.exit(bool(faults))
