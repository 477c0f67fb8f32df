"""A pretrained encoder against a plain transformers loop: speed, then accuracy.

It measures --fast on CIFAR-10 or, with --photographs, the default encoder on picture files.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from rows import load, of_each_class
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from timing import heading, race, show, timed

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.encoders import Running, load_encoder
from oneshotfl.formats.task import read_task


def speed(name: str, task: Path, x: np.ndarray, rounds: int) -> None:
    """Both prepare the pictures too. The copy in 8 bits is made beforehand, once a machine."""
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()

    def plain() -> None:
        with torch.inference_mode():
            for start in range(0, len(x), 16):
                model(**processor(list(x[start : start + 16]), return_tensors="pt"))

    def ours(fast: bool):
        settings, running = read_task(task), Running(cached=False, fast=fast)
        encode = load_encoder(settings, torch.device("cpu"), running=running).encode
        data = open_data(x, settings, labelled=False)
        return timed(lambda: [encode(batch) for _, batch in data.batches("Encoding")])

    seconds = race({"plain": timed(plain), "ours": ours(False), "--fast": ours(True)}, rounds)
    for contestant, taken in seconds.items():
        note, least = f"{1000 * taken / len(x):.1f} ms a picture", 2 * (contestant == "--fast")
        show(f"{contestant}: speed over plain", seconds["plain"] / taken, least=least, note=note)


def accuracy(task: Path, rows: int, test_rows: int) -> None:
    """One class a site, so a difference between fast and plain sites could pass for a class."""
    x, y = of_each_class(load("cifar10", "train"), slice(rows))
    test = of_each_class(load("cifar10", "test"), slice(test_rows))
    for sites, fast_sites in (("plain", ()), ("half fast", range(0, 10, 2)), ("fast", range(10))):
        files = [
            oneshotfl.train(
                (x[y == k], y[y == k]),
                task.with_name(str(k)),
                task=task,
                exact=True,
                fast=k in fast_sites,
            )
            for k in range(10)
        ]
        model = oneshotfl.combine(files, task.with_name("model"))
        for fast in (False, True):
            figure = 100 * oneshotfl.evaluate(model, test, fast=fast).accuracy
            show(f"accuracy: {sites} sites, {'fast' if fast else 'plain'} receiver", figure)


def photographs(name: str, folder: Path, rows: int, scratch: Path) -> None:
    """Both read the files, a class at a time in turn. Time is the process's own CPU time."""
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    for files in (sorted(one.iterdir())[:rows] for one in folder.iterdir() if one.is_dir()):
        (own := scratch / "pictures" / files[0].parent.name).mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copy(file, own / f"{number:05}{file.suffix}")
    task = read_task(oneshotfl.init(scratch / "pictures", scratch / "task.toml"))
    encode = load_encoder(task, torch.device("cpu"), running=Running(cached=False)).encode

    @torch.inference_mode()
    def plain(own: Path) -> Iterator[torch.Tensor]:
        files = sorted(own.iterdir())
        for start in range(0, len(files), 16):
            pictures = [Image.open(file).convert("RGB") for file in files[start : start + 16]]
            yield model(**processor(pictures, return_tensors="pt")).pooler_output

    def default(own: Path) -> Iterator[torch.Tensor]:
        return (encode(batch) for _, batch in open_data(own, task, labelled=False).batches(""))

    seconds, features, labels = {plain: 0.0, default: 0.0}, {plain: [], default: []}, []
    for own in sorted((scratch / "pictures").iterdir()):
        labels += [own.name for _ in own.iterdir()]
        for contestant in seconds:
            started = time.process_time()
            features[contestant] += contestant(own)
            seconds[contestant] += time.process_time() - started
    show("default: speed over plain", seconds[plain] / seconds[default], least=2)
    classifier = make_pipeline(Normalizer(), StandardScaler(), LogisticRegression(max_iter=1000))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=0)
    for contestant, parts in features.items():
        right = cross_val_score(classifier, torch.cat(parts).numpy(), labels, cv=folds).mean()
        note = f"{1000 * seconds[contestant] / len(labels):.0f} ms each of {len(labels)} pictures"
        show(f"{contestant.__name__}: accuracy of logistic regression", 100 * right, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the speed")
    parser.add_argument("--rows", type=int, default=100, help="a class; 0 leaves out the accuracy")
    parser.add_argument("--test-rows", type=int, default=200)
    parser.add_argument("--photographs", type=Path, help="a folder of class folders")
    given = parser.parse_args()
    heading(given.encoder)
    with tempfile.TemporaryDirectory() as scratch:
        if given.photographs:
            photographs(given.encoder, given.photographs, given.rows, Path(scratch))
        else:
            pictures = load("cifar10", "test")[0][:32]
            path = oneshotfl.init(pictures, Path(scratch, "task.toml"), encoder=given.encoder)
            if given.rounds:
                speed(given.encoder, path, pictures, given.rounds)
            if given.rows:
                accuracy(path, given.rows, given.test_rows)
