"""`fedadav --exact` on MNIST with one digit a site, against the paper's 200 plain epochs.

The baseline is 200 times one plain epoch, which is timed beside each site's training.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import plain
from timing import heading, show, timed

import oneshotfl

PUBLISHED_ACCURACY, PUBLISHED_EPOCHS = 70.9, 200
AS_PUBLISHED = {"method": "fedadav", "device": "cpu", "exact": True, "group": False}


def measure(data_dir: str | None, seed: int, folder: Path) -> None:
    training, test = oneshotfl.dataset("mnist", data_dir)
    oneshotfl.split(training, folder / "sites", partition="classes:1", sites=10, seed=seed)
    files, ours, epoch = [], 0.0, 0.0
    for data in sorted((folder / "sites").iterdir()):
        files.append(file := folder / f"{data.stem}.safetensors")
        ours += timed(partial(oneshotfl.train, data, file, seed=seed, **AS_PUBLISHED))()
        rows = sum(oneshotfl.inspect(file).rows.values())
        epoch += timed(partial(plain.epoch, plain.lenet(11), rows, plain.COPIES["fedadav"], 5))()
    ours += timed(partial(oneshotfl.combine, files, folder / "model"))()

    figures = oneshotfl.evaluate(folder / "model", test, device="cpu")
    note = f"{figures.unknown_rate:.1%} flagged unknown"
    show("test accuracy (%)", 100 * figures.accuracy, least=PUBLISHED_ACCURACY, note=note)
    note = f"{ours:.0f} s against {PUBLISHED_EPOCHS} × {epoch:.1f} s"
    show("times less time", PUBLISHED_EPOCHS * epoch / ours, least=20, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="your own copy of MNIST")
    parser.add_argument("--seed", type=int, default=0)
    heading("Ten sites, from their data to the combined model")
    with tempfile.TemporaryDirectory() as scratch:
        measure(**vars(parser.parse_args()), folder=Path(scratch))
