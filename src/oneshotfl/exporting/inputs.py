"""From a graph's inputs to prepared rows: the twin of `data`'s preparation."""

from dataclasses import dataclass

import numpy as np

from oneshotfl.columns import Category, Date, Number, Table
from oneshotfl.data.preparation import SIDE
from oneshotfl.data.tables.cells import MISSING
from oneshotfl.data.tables.dates import days_of
from oneshotfl.data.tables.preparation import PERIODS, PHASE_LENGTH
from oneshotfl.exporting.graph import Graph, Value, joined
from oneshotfl.task import Images, Task

COLUMN_TYPES = {"number": np.float64, "date": np.float64, "category": object}


@dataclass(frozen=True)
class Prepared:
    rows: Value
    is_strange: Value | None = None
    """N × 1: the row is not finite, or has an unlisted category, which ONNX cannot hash."""


def prepared(graph: Graph, task: Task) -> Prepared:
    if task.table is not None:
        return _table(graph, task.table)
    if task.embeddings is not None:
        vectors = graph.input("embedding", np.float32, task.embeddings).to(np.float64)
        lengths = (vectors * vectors).reduce("Sum", 1).op("Sqrt")
        rows = (vectors / lengths.op("Max", 1e-300) * task.embeddings**0.5).to(np.float32)
        return Prepared(rows, (lengths < np.inf).op("Not"))
    return Prepared(_pictures(graph, task.images))


def pixel_type(settings: Images) -> type[np.number]:
    black, white = settings.pixel_range or (0, 255)
    return np.uint8 if black >= 0 and 1 < white <= 255 else np.float32


def _pictures(graph: Graph, settings: Images) -> Value:
    black, white = settings.pixel_range or (0, 255)
    pixels = graph.input("image", pixel_type(settings), "height", "width", 3)
    values = (pixels.transpose(0, 3, 1, 2).to(np.float32) - black) / (white - black)
    count = values.op("Shape", dtype=np.int64, end=2)
    sizes = joined([count, graph.integers([SIDE, SIDE])], 0)
    resized = values.op("Resize", None, None, sizes, mode="linear", antialias=1, exclude_outside=1)
    return resized.op("Clip", 0, 1)


def _table(graph: Graph, table: Table) -> Prepared:
    blocks, strange = [], None
    for name, column in table.structured.items():
        cells = graph.input(name, COLUMN_TYPES[column.type])
        if isinstance(column, Category):
            codes = _codes(cells, column)
            patterns = np.eye(column.width)[[*range(len(column.values)), -1, -1]]
            patterns[-1] = 0
            blocks.append(graph.constant(patterns, np.float32).take(codes, 0))
            is_new = codes.reshape(-1, 1).to(np.float32) >= len(column.values) + 1
            strange = is_new if strange is None else strange.op("Or", is_new)
        else:
            blocks += _quantity(cells.reshape(-1, 1), column)
    return Prepared(joined(blocks, 1), strange)


def _codes(cells: Value, column: Category) -> Value:
    """Places among the listed values, then one for a blank and one for any other."""
    codes: dict[str, int] = {}
    for code, values in enumerate([*([value] for value in column.values), sorted(MISSING)]):
        for value in values:
            spellings = [
                value,
                value.replace("ss", "ß"),
                value.upper(),
                value.title(),
                value.capitalize(),
            ]
            spellings += [f"{value}.0", *map(value.zfill, range(9))] if value.isdigit() else []
            codes = dict.fromkeys((s.encode().lower().decode() for s in spellings), code) | codes
    # The one locale that every machine has knows only ASCII's cases.
    return cells.op("StringNormalizer", case_change_action="LOWER", locale="C").op(
        "LabelEncoder",
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=len(column.values) + 1,
    )


def _quantity(values: Value, column: Number | Date) -> list[Value]:
    is_blank = values.op("IsNaN", dtype=bool)
    is_given = is_blank.op("Not")
    centre = days_of(column.centre) if isinstance(column, Date) else column.centre
    scaled = ((values - centre) / column.scale).op("Clip", -1e30, 1e30).to(np.float32)
    parts = [is_given.where(scaled.op("Asinh"), 0), is_blank.to(np.float32)]
    if isinstance(column, Date):
        angles = ((values / PERIODS).op("Mod", 1, fmod=1) * (2 * np.pi)).to(np.float32)
        parts += [is_given.where(angles.op(wave) * PHASE_LENGTH, 0) for wave in ("Cos", "Sin")]
    return parts
