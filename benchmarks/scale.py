"""Ten times the rows and ten times the sites: how time grows, and the peak memory. Linux only."""

import argparse
import multiprocessing
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from copies import copies_of
from timing import colour_noise, heading, show, timed

import oneshotfl

Work = Callable[[], object]
LINEAR = 12  # ten, and a fifth more for a noisy machine


def grow(name: str, works: Sequence[Work], most_gib: float = 2) -> None:
    """The small and the large piece of work, each in a new process so that its peak is its own."""
    measured = []
    for work in works:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            measured.append(pool.apply(_seconds_and_peak, (work,)))
    (small, _), (large, _) = measured
    show(f"{name}, times as long", large / small, most=LINEAR, note=f"{small:.1f} s, {large:.1f} s")
    peaks = [peak for _, peak in measured]
    show(f"{name}, peak GiB", max(peaks), most=most_gib, note="{:.2f}, {:.2f}".format(*peaks))


def _seconds_and_peak(work: Work) -> tuple[float, float]:
    seconds = timed(work)()
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return seconds, int(peak[0]) / 2**20


def one_class_site(method: str, folder: Path, encoder: str) -> oneshotfl.FileInfo:
    task = folder / "task.toml"
    settings = {
        "ridge": f'encoder = "{encoder}"',
        "fedadav": "epochs = 1\n[recipe]\nrotation_check = 0",
    }
    task.write_text(f'method = "{method}"\n' + settings.get(method, "epochs = 1"))
    options = {"task": task, "device": "cpu", "exact": True}  # noise may hide a class of eight
    return oneshotfl.train((colour_noise(8), [0] * 8), folder / method, **options)


def more_rows(rows: int, folder: Path, encoder: str) -> None:
    heading(f"{rows // 10:,} and {rows:,} rows")
    data = [folder / "small.npz", folder / "large.npz"]
    for path, count in zip(data, (rows // 10, rows), strict=True):
        np.savez(path, x=colour_noise(count), y=np.arange(count) % 10)

    def training(**options: object) -> list[Work]:
        return [partial(oneshotfl.train, d, folder / "site", device="cpu", **options) for d in data]

    def predicting(model: oneshotfl.FileInfo) -> list[Work]:
        labels = folder / "labels.csv"
        return [partial(oneshotfl.predict, model.path, d, labels, device="cpu") for d in data]

    grow("ridge train", training(encoder=encoder, exact=True))
    grow("ridge predict", predicting(oneshotfl.combine(folder / "site", folder / "model")))
    grow("msp train, one epoch", training(method="msp", epochs=1, exact=True))
    for method in ("fedov", "monoclass"):
        sites = copies_of(one_class_site(method, folder, encoder), 2, folder)
        model = oneshotfl.combine(sites, folder / "model")
        grow(f"{method} predict, two sites", predicting(model))
    student = oneshotfl.distill(model, colour_noise(8), folder / "student", epochs=1, device="cpu")
    grow("student predict", predicting(student))


def more_sites(sites: int, folder: Path, encoder: str) -> None:
    heading(f"{sites // 10:,} and {sites:,} sites")
    models, pictures = [folder / "small", folder / "large"], colour_noise(64)
    for method in ("ridge", "fedadav"):
        files = copies_of(one_class_site(method, folder, encoder), sites, folder)
        pairs = zip((files[: sites // 10], files), models, strict=True)
        grow(f"{method} combine", [partial(oneshotfl.combine, *pair) for pair in pairs])
    works = [partial(oneshotfl.predict, model, pictures, device="cpu") for model in models]
    grow(f"fedadav predict, {len(pictures)} rows", works)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="0 leaves this part out")
    parser.add_argument("--sites", type=int, default=1000, help="0 leaves this part out")
    parser.add_argument("--encoder", default="layers-v1", help="1,000 of its files take 16 GB")
    options = parser.parse_args()
    for measure, count in ((more_rows, options.rows), (more_sites, options.sites)):
        if count:
            with tempfile.TemporaryDirectory() as scratch:
                measure(count, Path(scratch), options.encoder)
