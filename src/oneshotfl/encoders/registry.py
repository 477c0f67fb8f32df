"""Every encoder that a task can name. A new one is a line in `ENCODERS`.

An id never changes meaning, since sums made with an encoder must add up for ever.
"""

from collections.abc import Callable
from dataclasses import dataclass

from oneshotfl.common.arrays import Array, unit_length
from oneshotfl.common.extras import need_torch
from oneshotfl.encoders import columns
from oneshotfl.encoders.linear_tables import LinearTableEncoder, feature_count
from oneshotfl.encoders.tables import TableEncoder
from oneshotfl.formats.columns import Table
from oneshotfl.formats.task import Form, Task

LAYERS_SHA256 = "4e09defa2d20492e08a54328e0439ea920e021cbd2fd25e7d14cd8af3c055130"
PATCHES_SHA256 = "51b8ad5301e989901459b2888447066401a28bbaeee323e59a0fad72366081de"
_PER_FILTER = 18

Encode = Callable[[Array], Array]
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
    load: Callable[[Task, str], Encode]
    digest: str | None = None
    """Of its constants. Without any, its id is its fingerprint."""


def _pictures(kind: str, size: str | int, features: int) -> BuiltIn:
    def load(task: Task, device: str) -> Encode:
        need_torch("pictures")
        from oneshotfl.encoders.pictures import built_in_encoder

        return built_in_encoder(kind, size, task.images, device)

    digest = LAYERS_SHA256 if kind == "layers" else PATCHES_SHA256
    return BuiltIn("pictures", lambda _: features, load, digest)


def _linear_table(waves: int) -> BuiltIn:
    return BuiltIn(
        "table",
        lambda task: feature_count(_table(task), waves),
        lambda task, _: LinearTableEncoder(_table(task), waves),
    )


def _random_table(features: int) -> BuiltIn:
    return BuiltIn(
        "table",
        lambda _: features,
        lambda task, _: TableEncoder(_table(task), features),
    )


ENCODERS = {
    "layers-v2": _pictures("layers", "whitened", 2000),
    columns.COLUMNS: BuiltIn(
        "table",
        lambda task: columns.feature_count(_table(task)),
        lambda task, _: columns.ColumnEncoder(_table(task)),
    ),
    "layers-v1": _pictures("layers", "full", 7000),
    "layers-small-v1": _pictures("layers", "small", 1000),
    "patches-v1": _pictures("patches", 256, 256 * _PER_FILTER),
    "patches-small-v1": _pictures("patches", 48, 48 * _PER_FILTER),
    "patches-centred-v1": _pictures("centred patches", 48, 48 * _PER_FILTER),
    "table-v2": _linear_table(waves=256),
    "table-linear-v1": _linear_table(waves=0),
    "table-v1": _random_table(4096),
    "table-small-v1": _random_table(1024),
    "unit-v1": BuiltIn("embeddings", lambda task: task.embeddings or 0, lambda *_: unit_length),
}


_RETIRED = ("patches", "layers-small", "table-v2", "table-linear", "table-small")
"""Prefixes of ids that stored files may name, though others do better on the scoreboard."""


def ids_for(form: Form) -> list[str]:
    """Those on offer."""
    return [n for n, one in ENCODERS.items() if one.form == form and not n.startswith(_RETIRED)]


def _table(task: Task) -> Table:
    assert task.table is not None
    return task.table
