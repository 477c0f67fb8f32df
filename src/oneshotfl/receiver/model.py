"""A model or student, opened for scoring."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.devices import choose_device
from oneshotfl.errors import OneShotError
from oneshotfl.files.container import open_file
from oneshotfl.files.output import PathLike, check_binary_output
from oneshotfl.methods import open_checked
from oneshotfl.methods.interface import Scores
from oneshotfl.receiver.calibration import applied


def check_model_output(output: PathLike, *inputs: object) -> Path:
    """A site's file may be the only copy, and `combine -o inbox/*` names one as the output."""
    path = check_binary_output(output, *inputs)
    try:
        kind = open_file(path).card.kind
    except OneShotError:
        return path
    if kind == "site":
        raise OneShotError(
            path, "is a site's file, which is never replaced by a model", "Give another output path"
        )
    return path


class Model:
    def __init__(self, path: PathLike, device: str) -> None:
        self.file, self.predictor = open_checked(path)
        self.card = self.file.card
        if self.card.kind == "site":
            raise OneShotError(
                path,
                "is a site's file, not a model",
                "Make a model first: oneshotfl combine FILE... -o model.safetensors",
            )
        self.device = choose_device(device)
        self._scorer = self.predictor.scorer(self.file, self.device)

    def open(self, data: Data, *, labelled: bool) -> Dataset:
        """Data prepared as the sites prepared theirs."""
        return open_data(data, self.card.task, labelled=labelled)

    def scored(self, data: Dataset) -> Iterator[tuple[slice, Scores]]:
        """Each batch's rows and scores, on the CPU."""
        for rows, images in data.batches("Scoring rows", 256):
            yield rows, self.score(images)

    def score(self, images: Tensor) -> Scores:
        with torch.no_grad():
            scores = self._scorer(images.to(self.device))
        if not scores.probabilities.isfinite().all():
            raise self.file.refusal("its weights give scores that are not numbers")
        return applied(scores.on_cpu(), self.card.calibration)
