"""Reading a 12-megapixel JPEG, beside the decoder's draft mode alone.

python benchmarks/reading.py [--rounds 15]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from timing import heading, race, show

from oneshotfl.data import open_data
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task

SIZE = (4032, 3024)
SIDES = (32, 224)


def photograph(path: Path) -> Path:
    """A real scene with a sensor's grain, stored sideways as phones store it."""
    scene = Image.fromarray(load_sample_image("china.jpg")).resize(SIZE)
    grain = np.random.default_rng(0).integers(-4, 5, (*SIZE[::-1], 1), np.int16)
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90, exif=exif)
    return path


def draft(path: Path) -> None:
    """At an eighth of each side, which is the least that it gives."""
    with Image.open(path) as picture:
        picture.draft("RGB", (1, 1))
        picture.load()


def read(path: Path, settings: Images) -> torch.Tensor:
    return next(open_data(path, Task(images=settings), labelled=False).read(1, 0))


def processor_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(folder: Path, rounds: int) -> None:
    path = photograph(folder / "photograph.jpg")
    settings = {
        f"rgb-v2 at {side}": Images(preparation="rgb-v2", resolution=side) for side in SIDES
    }
    works = {name: partial(read, path, one) for name, one in settings.items()}
    works |= {"rgb32-v1": partial(read, path, Images()), "draft": partial(draft, path)}
    seconds = race({name: partial(processor_seconds, work) for name, work in works.items()}, rounds)
    least = max(seconds.pop("draft"), 1e-6)
    heading(f"A JPEG of {path.stat().st_size / 1e6:.1f} MB, whose draft takes {least:.3f} s")
    for name, taken in seconds.items():
        most = 2 * (name in settings)
        show(f"{name}, times the draft", taken / least, most=most, note=f"{taken:.3f} s")
    with Image.open(path) as picture:
        whole = np.rot90(picture, -1)[None].copy()
    for name, one in settings.items():
        gaps = 255 * abs(read(path, one) - read(whole, one))
        show(f"{name}, mean levels of 255 from the whole picture", gaps.mean().item())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), parser.parse_args().rounds)
