"""FedAdav's votes on the same site files: accuracy, and the known pictures flagged as unknown.

A partition divides MNIST's first 4,000 training rows among ten sites. `angles` has a site for each
of 2, 3, 4 and 7, whose sevens lie at any angle. A folder of class folders gives each class a site
of 65 pictures, whose file has the default noise.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from rows import Rows, load

import oneshotfl
from oneshotfl.data.dataset import Labels
from oneshotfl.formats.task import Task
from oneshotfl.lab.partitions import partition_rows

TRAINING_ROWS, TEST_ROWS = 4000, 2000
VOTES = {
    "default": {},
    "tpr:0.8": {"rule": "tpr:0.8"},
    "normalised": {"rule": "tpr:0.8", "normalise": True},
    "confidence": {"rule": "confidence"},
    "both": {"rule": "confidence", "normalise": True},
}
Federation = tuple[dict[str, Rows], Rows]


def partitioned(partition: str, train: Rows, test: Rows) -> Federation:
    x, y = train
    shares = partition_rows(Labels.joined(list("0123456789"), y, Task()), partition, 10, seed=0)
    return {f"site-{n}": (x[rows], y[rows]) for n, rows in enumerate(shares)}, test


def at_any_angle(train: Rows, test: Rows) -> Federation:
    def turned(x: np.ndarray, y: np.ndarray, seed: int) -> Rows:
        angles = np.random.default_rng(seed).uniform(0, 360, (y == 7).sum())
        pairs = zip(map(Image.fromarray, x[y == 7]), angles, strict=True)
        x[y == 7] = [picture.rotate(angle, Image.BILINEAR) for picture, angle in pairs]
        return x, y

    (x, y), (test_x, test_y) = turned(*train, seed=0), turned(*test, seed=1)
    held = np.isin(test_y, digits := (2, 3, 4, 7))
    return {f"site-{d}": (x[y == d], y[y == d]) for d in digits}, (test_x[held], test_y[held])


def photographs(folder: Path) -> Federation:
    def read(files: list[Path]) -> Rows:
        x = [Image.open(file).convert("RGB").resize((32, 32)) for file in files]
        return np.stack(x), np.array([file.parent.name for file in files])

    by_class = {own.name: sorted(own.glob("*.jpg")) for own in sorted(folder.glob("*/"))}
    for files in by_class.values():
        np.random.default_rng(0).shuffle(files)
    test = [file for files in by_class.values() for file in files[65:125]]
    return {name: read(files[:65]) for name, files in by_class.items()}, read(test)


def figures(name: str, folder: Path, epochs: int | None) -> Iterator[str]:
    if has_noise := Path(name).is_dir():
        sites, test = photographs(Path(name))
    else:
        train = tuple(part[:TRAINING_ROWS] for part in load("mnist", "train"))
        test = tuple(part[:TEST_ROWS] for part in load("mnist", "test"))
        sites, test = (
            at_any_angle(train, test) if name == "angles" else partitioned(name, train, test)
        )
    files = [folder / f"{site}.safetensors" for site in sites]
    for file, (site, rows) in zip(files, sites.items(), strict=True):
        if not file.exists():
            oneshotfl.train(
                rows, file, site=site, method="fedadav", epochs=epochs, exact=not has_noise
            )
    kept = sum(oneshotfl.inspect(file).card["details"]["rotation_kept"] for file in files)
    yield f"{Path(name).name}: {kept} of {len(files)} sites kept rotation"
    for vote, options in VOTES.items():
        found = oneshotfl.evaluate(oneshotfl.combine(files, folder / "model", **options), test)
        yield f"  {vote:12} accuracy {found.accuracy:.1%}  flagged {found.false_unknown_rate:.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the sites' files")
    parser.add_argument("federations", nargs="+", help="a partition, angles, or a folder")
    parser.add_argument("--epochs", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore", oneshotfl.OneShotWarning)
    for federation in given.federations:
        kept_in = given.folder / f"{Path(federation).name}-{given.epochs or 'default'}".replace(
            ":", ""
        )
        for line in figures(federation, kept_in, given.epochs):
            print(line, flush=True)
