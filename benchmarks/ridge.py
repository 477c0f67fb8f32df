"""`ridge` at a site against the matrix-multiply rate, and how far decoding hides behind it."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from timing import colour_noise, heading, race, show, timed

from oneshotfl.data import Data, dataset, open_data
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.batches import Encoding
from oneshotfl.encoders.pictures import patches
from oneshotfl.formats.task import Task
from oneshotfl.methods.ridge.accumulation import summed
from oneshotfl.storage.checkpoints import Stage

ROWS, SIDE, PHOTO = 4096, 2048, (160, 120)
CPU = torch.device("cpu")
TASK = Task(encoder="patches-v1")
FEATURES = ENCODERS["patches-v1"].features(TASK)
# Only the arithmetic that any design needs: the filters, and one triangle of the products.
_FILTERS = FEATURES // (2 * (patches.BLOCKS - 1) ** 2)
_FILTERING = 2 * patches.POSITIONS**2 * 3 * patches.PATCH**2 * _FILTERS
FLOPS_PER_ROW = _FILTERING + FEATURES * (FEATURES + 1)


def sums(data: Data) -> None:
    opened = open_data(data, Task(), labelled=True)
    summed(opened, Encoding(TASK, CPU, None), Stage(None))


def rate() -> None:
    data, square = (colour_noise(ROWS), [0] * ROWS), torch.randn(SIDE, SIDE)
    product = timed(lambda: [square @ square for _ in range(8)])
    seconds = race({"ours": timed(lambda: sums(data)), "product": product}, 5)
    ours, peak = ROWS * FLOPS_PER_ROW / seconds["ours"], 16 * SIDE**3 / seconds["product"]
    note = f"{ours / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {ROWS / seconds['ours']:,.0f} rows/s"
    show("share of the matrix-multiply rate", ours / peak, least=0.7, note=note)


def overlap(folder: Path) -> None:
    (folder / "class").mkdir()
    for row, pixels in enumerate(colour_noise(ROWS)):
        photo = Image.fromarray(np.ascontiguousarray(pixels)).resize(PHOTO)
        photo.save(folder / "class" / f"{row}.jpg")

    def in_turn() -> None:
        with mock.patch.object(dataset, "_read_ahead", lambda batches: batches):
            sums(folder)

    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        seconds = race({"ahead": timed(lambda: sums(folder)), "in turn": timed(in_turn)}, 3)
        note = f"{seconds['ahead']:.1f} s against {seconds['in turn']:.1f} s"
        name = f"JPEGs read ahead, share of time in turn, {threads} computing"
        show(name, seconds["ahead"] / seconds["in turn"], note=note)


if __name__ == "__main__":
    heading(f"Encoding and summing {ROWS:,} rows")
    rate()
    with tempfile.TemporaryDirectory() as scratch:
        overlap(Path(scratch))
