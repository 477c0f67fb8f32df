"""The whole flow on scikit-learn's handwritten digits, which need no download."""

import tempfile
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from oneshotfl.common.errors import OneShotError, OneShotWarning, as_path
from oneshotfl.common.progress import working
from oneshotfl.evaluation.evaluating import evaluate
from oneshotfl.receiver.combining import combine
from oneshotfl.receiver.prediction import predict
from oneshotfl.site.task_file import init
from oneshotfl.site.training import train
from oneshotfl.storage.guards import check_folder
from oneshotfl.storage.output import PathLike, holds_files, write_arrays
from oneshotfl.storage.transfers import Transfers

_SITES = {"north": (0, 1), "east": (2, 3), "south": (4, 5), "west": (6, 7), "island": (8, 9)}
_MARKER = "demo-task.toml"


@dataclass(frozen=True)
class DemoModel:
    name: str
    classes: list[str]
    bytes: int
    """The size of a site's file, or of the model."""
    accuracy: float
    """On test rows of all ten digits."""
    true_unknown_rate: float | None
    """How often digits that it lacks are flagged unknown."""


@dataclass(frozen=True)
class Demo:
    sites: list[DemoModel]
    combined: DemoModel
    student: DemoModel | None
    """None without PyTorch."""
    test_rows: int
    folder: Path | None


def demo(output: PathLike | None = None) -> Demo:
    """Five sites hold two digits each. `output` is a folder in which to keep every file."""
    with Transfers() as transfers:
        output = transfers.output(output, is_folder=True)
        if output is None:
            with tempfile.TemporaryDirectory() as scratch:
                return transfers.done(_run(Path(scratch), kept=False))
        folder = check_folder(as_path(output))
        if holds_files(folder) and not (folder / _MARKER).exists():
            raise OneShotError(folder, "already holds other files", "Give a new or empty folder")
        return transfers.done(_run(folder, kept=True))


def _run(folder: Path, kept: bool) -> Demo:
    digits = load_digits()
    has_torch = find_spec("torch") is not None
    # Picture encoders need PyTorch. These digits are so small that their pixels serve as features.
    x = np.rint(digits.images * 255 / 16).astype(np.uint8) if has_torch else digits.data
    y = digits.target
    at_sites, rest = train_test_split(
        np.arange(len(y)), train_size=0.55, stratify=y, random_state=0
    )
    unlabelled, tested = train_test_split(rest, test_size=0.4, stratify=y[rest], random_state=0)
    task = init(x[at_sites], folder / _MARKER, classes=range(10), force=True)
    test = _save(folder / "test.npz", x=x[tested], y=y[tested])

    def measured(name: str, model: PathLike, size: int) -> DemoModel:
        figures = evaluate(model, test)
        return DemoModel(name, figures.classes, size, figures.accuracy, figures.true_unknown_rate)

    files, alone = [], []
    with warnings.catch_warnings(), working("Running the demo", len(_SITES) + 1) as advance:
        warnings.simplefilter("ignore", OneShotWarning)  # public digits have nothing to expose
        for name, classes in _SITES.items():
            rows = at_sites[np.isin(y[at_sites], classes)]
            data = _save(folder / "data" / f"{name}.npz", x=x[rows], y=y[rows])
            file = train(data, folder / "sites" / f"{name}.safetensors", task=task, site=name)
            files.append(file)
            own_model = combine([file], folder / "alone" / f"{name}.safetensors")
            alone.append(measured(name, own_model, file.bytes))
            advance(1)
        model = combine(files, folder / "model.safetensors")
        predict(model, test, folder / "predictions.csv")
        student = None
        if has_torch:
            from oneshotfl.receiver.distillation import distill

            pictures = _save(folder / "unlabelled.npz", x=x[unlabelled])
            file = distill(
                model, pictures, folder / "student.safetensors", network="lenet", epochs=60
            )
            student = measured("student", file, file.bytes)
        advance(1)
    return Demo(
        sites=alone,
        combined=measured("combined", model, model.bytes),
        student=student,
        test_rows=len(tested),
        folder=folder if kept else None,
    )


def _save(path: Path, **arrays: Any) -> Path:
    write_arrays(path, **arrays)
    return path
