import json
import struct
import subprocess
import sys
import warnings
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch
from PIL import Image

import oneshotfl
from oneshotfl.data import open_data
from oneshotfl.formats import container
from oneshotfl.formats.task import Task
from oneshotfl.methods.ridge import compression, sums

SMALL = "patches-small-v1"

# A warning of ours fails a test, unless `pytest.warns` or `may_warn` names it.
EXACT_SUMS = "Its sums are exact|With fewer rows .* than features|The sums of .* are exact"
SMALL_CLASSES = "exposes the rows of its smallest classes"
DROWNED = "Noise is large beside the sums"
FAINT_CLASSES = f"{DROWNED}|The model leaves out|left out .* since a|model has only one class"
OWN_ROWS = "own rows went into it"
ONE_CLASS_TEACHER = "The site has one class, or one group"
MODEL_LACKS = "the model lacks"
NO_ROTATION = "Rotation applies only to pictures"
THREE_PICTURES = "is read as three grey pictures"
SHORT_EMBEDDINGS = "numbers are read as embeddings"
SKIPPED = r"skipped \d+ of its"
OTHER_FILES = "of a type that is not read"
MIDDLE_SLICE = "read by its middle slice alone"
UNLISTED_PICTURES = "pictures? that .* does not list"


def may_warn(*messages):
    """A mark for tests that rightly give these warnings. Each is a pattern without a colon."""
    return pytest.mark.filterwarnings(f"ignore:{_any_of(messages)}:oneshotfl.OneShotWarning")


@contextmanager
def allowing(*messages):
    """As `may_warn`, for a fixture that tests share."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _any_of(messages), oneshotfl.OneShotWarning)
        yield


def told(function, *arguments, **options):
    """The warnings that a call gives, but for advice."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", oneshotfl.OneShotWarning)
        function(*arguments, **options)
    return [str(one.message) for one in caught if one.category is oneshotfl.OneShotWarning]


def _any_of(messages):
    return f".*({'|'.join(messages)})"


def save_folders(folder, x, y):
    for row, (picture, label) in enumerate(zip(x, y, strict=True)):
        path = Path(folder, str(label), f"{row}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return Path(folder)


def write_png(path, side, bits, rows):
    """Square RGB that Pillow cannot write: of 16 bits, or with no rows behind its size."""

    def chunk(kind, content):
        checksum = struct.pack(">I", zlib.crc32(kind + content))
        return struct.pack(">I", len(content)) + kind + content + checksum

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, bits, 2, 0, 0, 0))
    chunks = header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_task(text, name="task.toml"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def python(*arguments, **options):
    """Runs Python in a process of its own."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def rewrite(source, target, change, *, fresh_digest):
    """A copy of a file whose card and tensors went through `change`."""
    with safetensors.safe_open(source, "numpy") as stream:
        card = json.loads(stream.metadata()["card"])
    tensors = safetensors.numpy.load_file(source)
    change(card, tensors)
    if fresh_digest:
        digested = {k: v for k, v in card.items() if k not in ("digest", "signature")}
        card["digest"] = container._digest(container._canonical(digested), tensors)
    safetensors.numpy.save_file(tensors, target, {"card": container._canonical(card)})
    return target


def rewrite_sums(source, target, change):
    """As `rewrite`, for a `ridge` site. `change` sees plain sums, even of a compressed file."""
    file = container.open_file(source)
    totals = sums.totals_of(file, file.tensors())

    def change_plain(card, tensors):
        plain = {"gram": totals.triangle.copy(), "class_sums": totals.class_sums.copy()}
        change(card, plain)
        if card["details"]["steps"]:
            plain, card["details"]["steps"] = compression.compressed(plain, sums.noise_of(file))
        tensors.update(plain)

    return rewrite(source, target, change_plain, fresh_digest=True)


def constant_site(name, classes, probabilities, *, method="fedov", bar=0.0):
    """A site whose network answers `probabilities` to every picture, and whose scores are `bar`."""

    def change(card, tensors):
        for key, tensor in tensors.items():
            tensor[...] = bar if key.startswith("table.") else 0
        tensors["network.head.bias"][:] = np.log(probabilities)

    data = noise(len(classes)), classes
    trained = oneshotfl.train(data, name, site=name, method=method, epochs=1, exact=True)
    return rewrite(trained.path, name, change, fresh_digest=True)


def noise(rows, side=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (rows, side, side), np.uint8)


def pictures(dataset):
    return torch.from_numpy(np.concatenate([rows for _, rows in dataset.batches("Reading")]))


def prepared(path, preparation="rgb-v2", **settings):
    """One file's picture, as H × W × 3."""
    task = Task(images={"preparation": preparation, **settings})
    return pictures(open_data(path, task, labelled=False))[0].permute(1, 2, 0).numpy()
