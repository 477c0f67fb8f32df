"""A pretrained encoder on CIFAR, with one class a site. A rerun finds the rows already encoded."""

import argparse
import tempfile
import warnings
from pathlib import Path

from rows import load, of_each_class, train_sites

import oneshotfl

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("encoder")
    parser.add_argument("methods", nargs="+", help="exact or default for ridge, or another method")
    for option in ("--rows", "--test-rows"):
        parser.add_argument(option, type=int, help="the first so many of each class")
    parser.add_argument("--validate", action="store_true", help="test on the rows after --rows")
    for option in ("--resolution", "--stages"):
        parser.add_argument(option, type=int)
    for option in ("--mirror", "--fast"):
        parser.add_argument(option, action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)

    train = of_each_class(every := load(given.data, "train"), slice(given.rows))
    if given.validate:
        test = of_each_class(every, slice(given.rows, None))
    else:
        test = load(given.data, "test")
    test = of_each_class(test, slice(given.test_rows))
    shared = {name: getattr(given, name) for name in ("encoder", "resolution", "stages", "mirror")}
    for method in given.methods:
        with tempfile.TemporaryDirectory() as scratch:
            folder, kind = Path(scratch), "ridge" if method in ("exact", "default") else method
            task = oneshotfl.init(train[0][:1], folder / "task.toml", method=kind, **shared)
            files = train_sites(
                train, folder, task=task, exact=method != "default", fast=given.fast
            )
            model = oneshotfl.combine(files, folder / "model")
            figures = oneshotfl.evaluate(model, test, fast=given.fast)
        low, high = figures.accuracy_interval
        print(
            f"{given.data} {method:10} {figures.accuracy:.2%} ({low:.1%} to {high:.1%}), "
            f"ECE {figures.calibration_error:.3f}, {files[0].bytes / 1e6:.2f} MB a site",
            flush=True,
        )
