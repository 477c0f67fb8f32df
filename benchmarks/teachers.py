"""An epoch of a site's monoclass teachers trained together, against training them one by one."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import plain
from timing import colour_noise, epoch_seconds, heading, race, show, timed

from oneshotfl.methods.monoclass import teachers as teacher_training

ROWS = 1280


def measure(classes: int, folder: Path) -> None:
    data = colour_noise(ROWS), np.arange(ROWS) % classes
    task = folder / "task.toml"  # the published teachers, with the plain loop's batches
    task.write_text('method = "monoclass"\npreset = "paper"\n[recipe]\nbatch_size = 64')

    def together() -> float:
        return sum(epoch_seconds(data, folder / "site", task=task, epochs=1, device="cpu"))

    def ours_alone() -> float:
        with mock.patch.object(teacher_training, "_LARGEST_STACK", 1):
            return together()

    teachers = [plain.small(2) for _ in range(classes)]
    one_by_one = timed(lambda: [plain.epoch(teacher, ROWS) for teacher in teachers])
    seconds = race({"together": together, "plain": one_by_one, "alone": ours_alone}, 5)
    ours, name = seconds["together"], f"{classes} teachers, times as fast as"
    note = f"{ours:.2f} s against {seconds['plain']:.2f} s"
    show(f"{name} plain ones in turn", seconds["plain"] / ours, least=2, note=note)
    show(f"{name} our own in turn", seconds["alone"] / ours)


if __name__ == "__main__":
    heading(f"Monoclass teachers, an epoch of {ROWS:,} rows")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (10, 5, 2):
            measure(count, Path(scratch))
