"""Frozen encoders: built in and named by an id, or pretrained and pinned by a fingerprint.

Neither ever changes meaning, since sums made with an encoder must add up for ever.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.encoders import layers, patches, weights
from oneshotfl.encoders.pretrained import PretrainedEncoder, kind_of
from oneshotfl.encoders.row_cache import RowCache
from oneshotfl.errors import OneShotError
from oneshotfl.task import Task
from oneshotfl.validation import one_of

DEFAULT_ENCODER = "layers-v1"

Encode = Callable[[Tensor], Tensor]
"""Maps prepared pictures to vectors of at most unit length."""


@dataclass(frozen=True)
class BuiltIn:
    features: int
    fingerprint: str
    load: Callable[[bool, torch.device], Encode]
    """Takes the task's mirror setting and the device."""


@dataclass(frozen=True)
class Encoder:
    features: int
    fingerprint: str
    encode: Encode


def _patch_encoder(filters: int) -> BuiltIn:
    return BuiltIn(
        filters * patches.FEATURES_PER_FILTER,
        patches.BANK_SHA256,
        partial(patches.PatchEncoder, filters),
    )


ENCODERS = {
    "layers-v1": BuiltIn(7000, layers.CONSTANTS_SHA256, partial(layers.LayerEncoder, "full")),
    "layers-small-v1": BuiltIn(
        1000, layers.CONSTANTS_SHA256, partial(layers.LayerEncoder, "small")
    ),
    "patches-v1": _patch_encoder(256),
    "patches-small-v1": _patch_encoder(48),
}


def built_in(name: str | None, subject: str) -> BuiltIn:
    try:
        return ENCODERS[one_of(name or "", ENCODERS, "encoder", subject)]
    except OneShotError as error:
        remedy = f"{error.remedy}, or give a Hugging Face name or a model's folder"
        raise OneShotError(subject, error.cause, remedy) from None


def preparation_for(fingerprint: str | None) -> str:
    return "rgb32-v1" if fingerprint is None else "rgb224-v1"


def pinned(task: Task) -> Task:
    """The task with its encoder checked, and the fingerprint and preparation that go with it."""
    name, fingerprint = task.encoder, task.fingerprint
    if name is not None and name not in ENCODERS:
        found = find_weights(name, fingerprint)
        name, fingerprint = found.name, found.fingerprint
    elif fingerprint is not None:
        raise OneShotError(
            "--encoder",
            f"the task has a pretrained encoder's fingerprint, but names {name or 'no encoder'}",
            "Name that encoder, or take the fingerprint out of the task",
        )
    images = task.images.model_copy(update={"preparation": preparation_for(fingerprint)})
    return task.model_copy(update={"encoder": name, "fingerprint": fingerprint, "images": images})


def find_weights(name: str, fingerprint: str | None = None) -> weights.Weights:
    """The weights that a user names by a folder or by a Hugging Face name."""
    if Path(name).is_dir() and not (fingerprint and name == weights.LOCAL):
        found = weights.from_folder(Path(name))
        if fingerprint not in (None, found.fingerprint):
            raise OneShotError(
                name,
                f"has the fingerprint {found.fingerprint[:12]}, not the task's {fingerprint:.12}",
                "Get the very files that the task was made with",
            )
        kind_of(found)
        weights.remember(found)
        return found
    if fingerprint is not None and (name == weights.LOCAL or weights.is_hub_name(name)):
        return weights.by_fingerprint(name, fingerprint, "--encoder")
    if Path(name).exists() or not (weights.is_hub_name(name) or Path(name).name == name):
        raise OneShotError(name, "is not a folder", "Give the folder that holds the model's files")
    if not weights.is_hub_name(name):
        built_in(name, "--encoder")
        raise OneShotError(name, "is built in", "Give a Hugging Face name or a model's folder")
    found = weights.from_hub(name)
    kind_of(found)
    return found


def load_encoder(task: Task, device: torch.device, subject: str = "--encoder") -> Encoder:
    """The encoder of a pinned task, which may come from someone else's file."""
    if task.fingerprint is None:
        chosen = built_in(task.encoder, subject)
        return Encoder(chosen.features, chosen.fingerprint, chosen.load(task.images.mirror, device))
    found = weights.by_fingerprint(task.encoder or "", task.fingerprint, subject)
    model = PretrainedEncoder(found, device)
    encode: Encode = RowCache(model, found.fingerprint)
    if task.images.mirror:
        encode = partial(_with_mirror_image, encode)
    return Encoder(model.features, found.fingerprint, encode)


def _with_mirror_image(encode: Encode, images: Tensor) -> Tensor:
    return functional.normalize(encode(images) + encode(images.flip(-1)), dim=1)
