"""What a site's network sees: prepared rows, or a frozen encoder's features of them."""

from collections.abc import Sequence

import torch

from oneshotfl.data import Dataset
from oneshotfl.data.destruction import Operation, destroy
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.store import RowStore
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import SiteOptions
from oneshotfl.models.encoders import USUAL, Encode, Running, load_encoder
from oneshotfl.models.networks import Architecture


def stored_inputs(
    data: Dataset, task: Task, options: SiteOptions, views: Sequence[Encode] = ()
) -> RowStore:
    """Every row, prepared and encoded once for the many passes of training.

    With an encoder, each of `views` changes the pictures, and the result is encoded too: a row is
    then (1 + views) × features.
    """
    if task.encoder is None:
        return data.stored(options.device)
    encoding = options.encoding(task)
    width = encoding.encoder.features
    shape = (1 + len(views), width) if views else (width,)
    features = RowStore((len(data), *shape), options.device)
    for rows, encoded in encoding.batches(data, views=views):
        features.put(rows, torch.stack(encoded, 1).view(-1, *shape).cpu())
    return features


def destroyer(task: Task) -> Operation:
    """What makes an example of "unknown" out of what the network sees."""
    return modality_of(task).outliers() if task.encoder is None else destroy


def input_width(task: Task) -> int | None:
    """None where the network sees pictures."""
    if task.encoder is None:
        return modality_of(task).row_width
    return load_encoder(task, torch.device("cpu")).features


def input_maker(
    model: StoredFile,
    architectures: list[Architecture],
    device: torch.device,
    running: Running = USUAL,
) -> Encode:
    """From prepared rows to what the model's networks take."""
    task = model.card.task
    encoder = load_encoder(task, device, str(model.path), running) if task.encoder else None
    width = encoder.features if encoder else modality_of(task).row_width
    if {built.inputs for built in architectures} != {width}:
        raise model.refusal("its networks do not fit its encoder")
    return encoder.encode if encoder else lambda images: images
