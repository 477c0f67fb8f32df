"""Reading a JPEG beside the decoder's draft mode, a long table beside pandas, and a long category.

python benchmarks/reading.py [photograph] [table] [category] [--rounds 7]
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from threadpoolctl import threadpool_limits
from timing import heading, race, show

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task, toml_value

SIZE = (4032, 3024)
SIDES = (32, 224)
ROWS = 200_000
LISTED = (6_000, 60_000)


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


def measure_photograph(folder: Path, rounds: int) -> None:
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


def trained(table: Path, task: Path) -> None:
    """As a site's first training, so that no earlier round's record of budgets is searched."""
    os.environ["ONESHOTFL_STATE"] = tempfile.mkdtemp(dir=table.parent)
    oneshotfl.train(table, table.with_suffix(".safetensors"), task=task)


def measure_table(folder: Path, rounds: int) -> None:
    """Sixteen numbers, four categories and the label."""
    rng, path = np.random.default_rng(0), folder / "table.csv"
    wards = ["east", "west", "north", "south", "centre"]
    for name, decimals in (("0 to 4 decimals", [0, 1, 2, 3, 4]), ("all 17 digits", [20])):
        numbers = (rng.normal(50, 10, ROWS).round(decimals[n % len(decimals)]) for n in range(16))
        frame = pd.DataFrame({f"number {n}": values for n, values in enumerate(numbers)})
        frame = frame.assign(**{f"category {n}": rng.choice(wards, ROWS) for n in range(4)})
        frame["label"] = rng.choice(["ill", "well"], ROWS)
        frame.to_csv(path, index=False)
        task = oneshotfl.init(frame[:2000], folder / "task.toml", force=True)
        works = {"train": partial(trained, path, task), "pandas": partial(pd.read_csv, path)}
        seconds = race({n: partial(processor_seconds, work) for n, work in works.items()}, rounds)
        heading(f"A CSV file of {ROWS:,} rows and 21 columns, with {name}")
        ratio = seconds["train"] / max(seconds["pandas"], 1e-6)
        show("train, times pandas.read_csv", ratio, most=8, note=f"{seconds['train']:.2f} s")


def measure_category(folder: Path, rounds: int) -> None:
    works, peaks = {}, []
    for count in LISTED:
        codes = [f"code {n}" for n in range(count)]
        column = {"type": "category", "values": codes}
        task, table = folder / f"{count}.toml", folder / f"{count}.csv"
        task.write_text(f"[table.columns]\ncode = {toml_value(column)}\n")
        rows = {"code": np.random.default_rng(0).choice(codes, 60), "label": ["ill", "well"] * 30}
        pd.DataFrame(rows).to_csv(table, index=False)
        works[count] = partial(processor_seconds, partial(trained, table, task))
    few, many = race(works, rounds).values()
    for work in works.values():
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    heading(
        f"Training on 60 rows of a category with {LISTED[1]:,} listed values, and {LISTED[0]:,}"
    )
    most = 1.2 * LISTED[1] / LISTED[0]
    show("time, as a ratio", many / max(few, 1e-6), most=most, note=f"{many:.2f} and {few:.2f} s")
    note = f"{peaks[1]:.0f} and {peaks[0]:.0f} MB"
    show("peak of allocated memory, as a ratio", peaks[1] / peaks[0], most=most, note=note)


PARTS = {"photograph": measure_photograph, "table": measure_table, "category": measure_category}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        for part in arguments.parts:
            PARTS[part](Path(scratch), arguments.rounds)
