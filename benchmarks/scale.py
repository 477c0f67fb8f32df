"""Ten times the rows and ten times the sites: how time grows, and the peak memory. Linux only."""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from copies import copies_of
from timing import colour_noise, heading, show, timed

import oneshotfl

Work = Callable[[], object]
LINEAR = 12  # ten, and a fifth more for a noisy machine
FLAT = 1.2


def grow(name: str, works: Sequence[Work], most_gib: float = 2, *, is_flat: bool = False) -> None:
    """The small and the large piece of work, each in a new process so that its peak is its own.

    Work that `is_flat` should need constant memory. It has one thread, and is timed by processor.
    """
    measured = []
    for work in works:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            measured.append(pool.apply(_seconds_and_peak, (work, is_flat)))
    (small, _), (large, _) = measured
    show(f"{name}, times as long", large / small, most=LINEAR, note=f"{small:.1f} s, {large:.1f} s")
    peaks = [peak for _, peak in measured]
    show(f"{name}, peak GiB", max(peaks), most=most_gib, note="{:.2f}, {:.2f}".format(*peaks))
    if is_flat:
        note = "{:.0f} MiB, {:.0f} MiB".format(*(1024 * peak for peak in peaks))
        show(f"{name}, times the memory", peaks[1] / peaks[0], most=FLAT, note=note)


def _seconds_and_peak(work: Work, by_processor: bool) -> tuple[float, float]:
    started, seconds = time.process_time(), timed(work)()
    seconds = time.process_time() - started if by_processor else seconds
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


def more_masked_sites(sites: int, folder: Path, features: int) -> None:
    """Every site really trains, on ten embeddings, and trusts a helper."""
    heading(f"{sites // 10:,} and {sites:,} sites with a helper, {features:,} features")
    helper, receiver = (oneshotfl.keygen(name, folder / name) for name in ("helper", "receiver"))
    rows = np.random.default_rng(0).normal(size=(sites, 10, features))
    parties = {"helper": helper.public, "receiver": receiver.public}
    task = oneshotfl.init(rows[0], folder / "task.toml", classes=[0, 1], **parties)
    batches = {}
    with warnings.catch_warnings(action="ignore", category=oneshotfl.OneShotWarning):
        for size, count in (("small", sites // 10), ("large", sites)):
            batches[size] = [folder / f"{size}-{number}" for number in range(count)]
            for own, path in zip(rows, batches[size], strict=False):
                with mock.patch.dict(os.environ, ONESHOTFL_STATE=f"{path}.state"):
                    oneshotfl.train((own, [0, 1] * 5), path, task=task, trust=helper.public)

    def works(size: str) -> dict[str, Work]:
        files, request, release = batches[size], folder / f"{size}.json", folder / size
        unmasking = {"release": release, "key": receiver.private}
        return {
            "request": partial(oneshotfl.request, files, request),
            "release": partial(oneshotfl.release, request, release, key=helper.private),
            "combine": partial(oneshotfl.combine, files, folder / "model", **unmasking),
        }

    with mock.patch.dict(os.environ, ONESHOTFL_STATE=str(folder / "state")):
        for name, small in works("small").items():
            grow(name, [small, works("large")[name]], is_flat=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="0 leaves this part out")
    parser.add_argument("--sites", type=int, default=1000, help="0 leaves this part out")
    parser.add_argument("--encoder", default="layers-v1", help="1,000 of its files take 16 GB")
    parser.add_argument("--masked", type=int, default=1000, help="sites with a helper, or 0")
    parser.add_argument("--features", type=int, default=512, help="of their embeddings")
    options = parser.parse_args()
    if options.masked:
        with tempfile.TemporaryDirectory() as scratch:
            more_masked_sites(options.masked, Path(scratch), options.features)
    for measure, count in ((more_rows, options.rows), (more_sites, options.sites)):
        if count:
            with tempfile.TemporaryDirectory() as scratch:
                measure(count, Path(scratch), options.encoder)
