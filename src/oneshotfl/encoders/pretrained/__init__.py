"""Running a pretrained model of pictures or sentences as the encoder of a task's rows."""

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.common.devices import OnDevice, choose_device
from oneshotfl.encoders.pictures import tiled
from oneshotfl.encoders.pretrained.pictures import PretrainedEncoder
from oneshotfl.encoders.pretrained.row_cache import RowCache
from oneshotfl.encoders.pretrained.sentences import SentenceEncoder
from oneshotfl.encoders.registry import ENCODERS, Encoder, Running
from oneshotfl.encoders.tables import TableEncoder
from oneshotfl.encoders.weights import Weights
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task


def loaded(
    weights: Weights, images: Images, device: str = "cpu"
) -> PretrainedEncoder | SentenceEncoder:
    if weights.reads_text:
        return SentenceEncoder(weights, device)
    return PretrainedEncoder(weights, images, device)


def pretrained_encoder(weights: Weights, task: Task, name: str, running: Running) -> Encoder:
    model, device = loaded(weights, task.images, name), choose_device(name)
    if is_fast := running.fast and device.type == "cpu" and not weights.is_onnx:
        model.use_int8(weights)
    encode = RowCache(model, model.variant + "-int8" * is_fast) if running.cached else model
    if task.table is not None:
        features = ENCODERS["table-v1"].features(task)
        both = TableEncoder(task.table, features, OnDevice(encode, device))
        return Encoder(model.features + both.share * bool(both.boundary), weights.fingerprint, both)

    def with_mirror(images: Tensor) -> Tensor:
        both = encode(torch.cat([images, images.flip(-1)]))
        return functional.normalize(both.unflatten(0, (2, -1)).sum(0), dim=1)

    whole = tiled(with_mirror if task.images.mirror else encode, task.images)
    return Encoder(model.features, weights.fingerprint, OnDevice(whole, device))
