"""Every encoder that a task can name. A new one is a line in `ENCODERS`.

An id never changes meaning, since sums made with an encoder must add up for ever.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from oneshotfl.formats.columns import Table
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Form, Task
from oneshotfl.models.encoders import columns, layers, patches, weights
from oneshotfl.models.encoders.linear_tables import LinearTableEncoder, feature_count
from oneshotfl.models.encoders.model_files import reads_text
from oneshotfl.models.encoders.pretrained import PretrainedEncoder
from oneshotfl.models.encoders.sentences import SentenceEncoder
from oneshotfl.models.encoders.tables import TableEncoder
from oneshotfl.models.encoders.tiles import tiled

Encode = Callable[[Tensor], Tensor]
"""Maps prepared rows to vectors of at most unit length."""


@dataclass(frozen=True)
class Encoder:
    features: int
    fingerprint: str
    encode: Encode


@dataclass(frozen=True)
class Running:
    """How this machine runs a pretrained encoder. Neither setting changes what a file means."""

    cached: bool = True
    """Keeps the rows that it has encoded."""
    fast: bool = False
    """In 8-bit arithmetic."""


USUAL = Running()


@dataclass(frozen=True)
class BuiltIn:
    form: Form
    features: Callable[[Task], int]
    load: Callable[[Task, torch.device], Encode]
    digest: str | None = None
    """Of its constants. Without any, its id is its fingerprint."""


def _layers(size: str, features: int) -> BuiltIn:
    return BuiltIn(
        "pictures",
        lambda _: features,
        lambda task, device: layers.LayerEncoder(size, task.images.mirror, device),
        layers.CONSTANTS_SHA256,
    )


def _patches(filters: int, kind: type[patches.PatchEncoder] = patches.PatchEncoder) -> BuiltIn:
    return BuiltIn(
        "pictures",
        lambda _: filters * patches.FEATURES_PER_FILTER,
        lambda task, device: kind(filters, task.images.mirror, device),
        patches.BANK_SHA256,
    )


def _linear_table(waves: int) -> BuiltIn:
    return BuiltIn(
        "table",
        lambda task: feature_count(_table(task), waves),
        lambda task, device: LinearTableEncoder(_table(task), waves, device),
    )


def _random_table(features: int) -> BuiltIn:
    return BuiltIn(
        "table",
        lambda _: features,
        lambda task, device: TableEncoder(_table(task), features, device),
    )


ENCODERS = {
    "layers-v2": _layers("whitened", sum(layers.WHITENED.values())),
    columns.COLUMNS: BuiltIn(
        "table",
        lambda task: columns.feature_count(_table(task)),
        lambda task, device: columns.ColumnEncoder(_table(task), device),
    ),
    "layers-v1": _layers("full", 7000),
    "layers-small-v1": _layers("small", 1000),
    "patches-v1": _patches(256),
    "patches-small-v1": _patches(48),
    "patches-centred-v1": _patches(48, patches.CentredPatchEncoder),
    "table-v2": _linear_table(waves=256),
    "table-linear-v1": _linear_table(waves=0),
    "table-v1": _random_table(4096),
    "table-small-v1": _random_table(1024),
    "unit-v1": BuiltIn(
        "embeddings",
        lambda task: task.embeddings or 0,
        lambda *_: partial(functional.normalize, dim=1),
    ),
}


_RETIRED = ("patches", "layers-small", "table-v2", "table-linear", "table-small")
"""Stored files and tasks may name these, but others do better on the scoreboard."""


def ids_for(form: Form) -> list[str]:
    """Those on offer."""
    return [n for n, one in ENCODERS.items() if one.form == form and not n.startswith(_RETIRED)]


@dataclass(frozen=True)
class Pretrained:
    """A kind of pretrained model. A task names one by its weights, and not by an id."""

    takes: str
    """As a modality's `pretrained_input` says it."""
    model: Callable[[weights.Weights, torch.device, Images], PretrainedEncoder | SentenceEncoder]
    adapted: Callable[[Encoder, Task, torch.device], Encoder]
    """From the bare model to an encoder of the task's rows."""


def pretrained_kind(found: weights.Weights) -> Pretrained:
    if reads_text(found.path):
        return Pretrained("text", lambda *given: SentenceEncoder(*given[:2]), _with_other_columns)
    return Pretrained("pictures", PretrainedEncoder, _with_tiles_and_mirror)


def _with_other_columns(bare: Encoder, task: Task, device: torch.device) -> Encoder:
    both = TableEncoder(_table(task), ENCODERS["table-v1"].features(task), device, bare.encode)
    return replace(bare, features=bare.features + both.share * bool(both.boundary), encode=both)


def _with_tiles_and_mirror(bare: Encoder, task: Task, _: torch.device) -> Encoder:
    def both_ways(images: Tensor) -> Tensor:
        both = bare.encode(torch.cat([images, images.flip(-1)]))
        return functional.normalize(both.unflatten(0, (2, -1)).sum(0), dim=1)

    return replace(
        bare, encode=tiled(both_ways if task.images.mirror else bare.encode, task.images)
    )


def _table(task: Task) -> Table:
    assert task.table is not None
    return task.table
