"""Accuracy against ε for ten one-class ridge sites, each adding its own noise."""

import argparse
import json
import statistics
import tempfile
import warnings
from pathlib import Path

from rows import load, of_each_class, train_sites

import oneshotfl
from oneshotfl.privacy.ledger import rehearsal

EPSILONS = (0.1, 0.3, 0.6, 1.0, 3.0, 8.0)
CASES = {
    "MNIST": ("mnist", "patches-centred-v1", None, None),
    "CIFAR-10, DINOv2": ("cifar10", "facebook/dinov2-small", 1000, 200),
}
"""The data, the encoder, and the training and test rows of each class."""


def accuracy(train: tuple, test: tuple, encoder: str, epsilon: float | None) -> float:
    with tempfile.TemporaryDirectory() as scratch, rehearsal():
        folder = Path(scratch)
        options = {"encoder": encoder, "epsilon": epsilon, "classes": range(10)}
        task = oneshotfl.init(train[0][:1], folder / "task.toml", **options)
        model = oneshotfl.combine(train_sites(train, folder, task=task), folder / "model")
        return oneshotfl.evaluate(model, test).accuracy


def plot(results: dict[str, dict[str, list[float]]], path: str) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    for case, runs in results.items():
        means = [100 * statistics.mean(runs[str(epsilon)]) for epsilon in EPSILONS]
        [line] = axes.plot(EPSILONS, means, "o-", label=case)
        axes.axhline(100 * runs["None"][0], color=line.get_color(), linestyle=":")
    axes.set(xscale="log", xlabel="ε (dotted: no noise)", ylabel="test accuracy (%)")
    axes.set_xticks(EPSILONS, [f"{epsilon:g}" for epsilon in EPSILONS])
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON file, from which a rerun goes on")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--plot", help="an SVG file to write; needs matplotlib")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    for case, (name, encoder, *counts) in CASES.items():
        parts = zip(("train", "test"), counts, strict=True)
        train, test = (of_each_class(load(name, part), slice(rows)) for part, rows in parts)
        for epsilon in (*EPSILONS, None):
            runs = results.setdefault(case, {}).setdefault(str(epsilon), [])
            while len(runs) < (arguments.runs if epsilon else 1):
                runs.append(accuracy(train, test, encoder, epsilon))
                arguments.results.write_text(json.dumps(results))
            print(f"{case:18} ε = {epsilon!s:5}", *(f"{run:.2%}" for run in runs), flush=True)
    if arguments.plot:
        plot(results, arguments.plot)
