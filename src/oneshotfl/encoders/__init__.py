"""Frozen encoders by id. An id never changes meaning: sums made with it must add up for ever."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from oneshotfl.encoders import patches
from oneshotfl.validation import one_of

DEFAULT_ENCODER = "patches-v1"

Encode = Callable[[Tensor], Tensor]
"""Maps N × 3 × 32 × 32 pictures to N × `features` vectors of at most unit length."""


@dataclass(frozen=True)
class Encoder:
    features: int
    fingerprint: str
    load: Callable[[bool, torch.device], Encode]
    """Takes the task's mirror setting and the device."""


def _patch_encoder(filters: int) -> Encoder:
    return Encoder(
        filters * patches.FEATURES_PER_FILTER,
        patches.BANK_SHA256,
        partial(patches.PatchEncoder, filters),
    )


ENCODERS = {"patches-v1": _patch_encoder(256), "patches-small-v1": _patch_encoder(48)}


def encoder_of(name: str | None, subject: str = "--encoder") -> Encoder:
    return ENCODERS[one_of(name or DEFAULT_ENCODER, ENCODERS, "encoder", subject)]
