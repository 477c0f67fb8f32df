"""What a site's network sees: prepared rows, or a frozen encoder's features of them."""

from collections.abc import Sequence

import numpy as np
import torch

from oneshotfl.common.devices import OnDevice, choose_device
from oneshotfl.common.errors import name_of
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.store import RowStore
from oneshotfl.encoders import USUAL, Encode, Running, load_encoder
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import SiteOptions
from oneshotfl.networks import Architecture
from oneshotfl.networks.training.destruction import Operation, destroy
from oneshotfl.networks.training.loop import DeviceRows
from oneshotfl.networks.training.outliers import TableOutliers, scrambled
from oneshotfl.networks.training.private import PrivateSgd
from oneshotfl.privacy.accountant import Accountant


def stored_inputs(
    data: Dataset, task: Task, options: SiteOptions, views: Sequence[Encode] = ()
) -> DeviceRows:
    """Every row, prepared and encoded once for the many passes of training.

    With an encoder, each of `views` changes the pictures, and the result is encoded too: a row is
    then (1 + views) × features.
    """
    device = choose_device(options.device)
    if task.encoder is None:
        return DeviceRows(data.stored(), device)
    encoding = options.encoding(task)
    width = encoding.encoder.features
    shape = (1 + len(views), width) if views else (width,)
    features = RowStore((len(data), *shape))
    for rows, encoded in encoding.batches(data, views=[OnDevice(view, device) for view in views]):
        features.put(rows, np.stack(encoded, 1).reshape(-1, *shape))
    return DeviceRows(features, device)


def private_sgd(
    task: Task, schedule: Schedule, accountant: Accountant, trainings: int = 1
) -> PrivateSgd | None:
    if task.epsilon is None:
        return None
    batches = schedule.batches(accountant.released.people)
    terms = accountant.plan_sgd(1 / batches, trainings * schedule.epochs * batches)
    return PrivateSgd(terms, accountant.secret)


def destroyer(task: Task) -> Operation:
    """What makes an example of "unknown" out of what the network sees."""
    if task.encoder is not None or task.form == "pictures":
        return destroy
    return TableOutliers(task.table) if task.table else scrambled


def input_width(task: Task) -> int | None:
    """None where the network sees pictures."""
    if task.encoder is None:
        return modality_of(task).row_width
    return load_encoder(task).features


def input_maker(
    model: StoredFile,
    architectures: list[Architecture],
    device: torch.device,
    running: Running = USUAL,
) -> Encode:
    """From prepared rows to what the model's networks take."""
    task = model.card.task
    encoder = (
        load_encoder(task, str(device), name_of(model.path), running) if task.encoder else None
    )
    width = encoder.features if encoder else modality_of(task).row_width
    if {built.inputs for built in architectures} != {width}:
        raise model.refusal("its networks do not fit its encoder")
    return encoder.encode if encoder else lambda images: images
