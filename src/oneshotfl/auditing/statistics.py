"""The sums in a site's file and the encoder that made them, open to any attack."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.devices import choose_device
from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.data import Data, open_data
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import Encoder, load_encoder
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.images import SHAPE
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_for, open_checked
from oneshotfl.methods.ridge.sums import totals_of, unpack
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers


@dataclass(frozen=True, eq=False)
class Statistics:
    """For d features and K classes. Tensors are float32, on the CPU."""

    gram: Tensor
    """d × d: Σ φφᵀ, with whatever noise and compression the file has."""
    class_sums: Tensor
    """K × d: Σ φ over each class's rows."""
    counts: Tensor
    classes: list[str]
    noise: dict[str, float]
    """The deviation on `class_sums`, on `counts` and on the diagonal of `gram`, where they have
    any. Off the diagonal it is 1/√2 of that."""
    task: Task = field(repr=False)
    encoder: Encoder = field(repr=False)
    device: torch.device = field(repr=False)

    def encode(self, rows: Data) -> Tensor:
        """N × d features of whatever `predict` takes.

        A built-in picture encoder also takes an N × 3 × 32 × 32 tensor of floats in [0, 1]. If that
        requires gradients, they pass, and the features come back on the tensor's device.
        """
        if isinstance(rows, Tensor) and self._is_prepared(rows):
            features: Tensor = self.encoder.encode(rows.to(self.device, torch.float32))
            return features.to(rows.device)
        batches = open_data(rows, self.task, labelled=False).batches("Encoding rows", 256)
        return torch.cat([torch.from_numpy(self.encoder.encode(x)) for _, x in batches])

    def _is_prepared(self, rows: Tensor) -> bool:
        is_built_in = modality_of(self.task).is_spatial and self.task.fingerprint is None
        if not (is_built_in and rows.is_floating_point() and rows.shape[1:] == SHAPE and len(rows)):
            return False
        # A search may stray outside [0, 1]; other values are on the task's scale, or a mistake.
        return rows.requires_grad or bool(rows.min() >= 0 and rows.max() <= 1)


def noise_edge(statistics: Statistics) -> float:
    """How far the eigenvalues of the noise on `gram` reach, by Wigner's semicircle law."""
    return statistics.noise.get("gram", 0) * math.sqrt(2 * len(statistics.gram))


def statistics_of(file: StoredFile, device: torch.device) -> Statistics:
    encoder = load_encoder(file.card.task, str(device), name_of(file.path))
    totals = totals_of(file, file.tensors())
    if totals.class_sums.shape[1] != encoder.features:
        raise file.refusal("its sums do not fit its encoder")
    return Statistics(
        gram=torch.from_numpy(unpack(totals.triangle, encoder.features, np.float32)),
        class_sums=torch.tensor(totals.class_sums, dtype=torch.float32),
        counts=torch.tensor(totals.counts, dtype=torch.float32),
        classes=list(file.card.classes),
        noise=dict(totals.noise),
        task=file.card.task,
        encoder=encoder,
        device=device,
    )


def statistics(file: PathLike, *, device: str = "cpu") -> Statistics:
    """The sums in a `ridge` site's file, and its encoder: all that an attack on the file can use.

    `device` is where `encode` works. The sums are always on the CPU.
    """
    with Transfers() as transfers:
        file = transfers.input(file)
        stored = open_site_file(file)
        if not family_for(stored).sends_sums:
            raise OneShotError(
                file,
                f"holds networks of the method {stored.card.task.method}, not sums",
                "Give a file of the method ridge",
            )
        return transfers.done(statistics_of(stored, choose_device(device)))


def open_site_file(path: PathLike) -> StoredFile:
    file, _ = open_checked(path)
    if file.card.kind != "site":
        raise OneShotError(path, f"is a {file.card.kind}", "Give the file that train wrote")
    if file.card.is_masked:
        raise OneShotError(
            path,
            "is masked, so it shows nothing by itself",
            "For the most that the total can show, train by a copy of the task without [secure] "
            "or [helpers], and audit that file. Never send it",
        )
    return file
