"""DataFrames of pandas and Polars, Arrow tables, and Parquet files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_UNPACKED_BYTES, within
from oneshotfl.data.folders import walk
from oneshotfl.data.tables.cells import Cells, cell_of, text_of
from oneshotfl.data.tables.sheet import Sheet, check_size

PARQUET = (".parquet", ".pq")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "shape")


def sheet_of_frame(frame: Any, name: str = "the table") -> Sheet:
    check_size(frame.shape[0], frame.shape[1], name)
    if hasattr(frame, "iloc"):
        if any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        header, columns = list(frame.columns), [part for _, part in frame.items()]
    elif hasattr(frame, "column_names"):
        header, columns = frame.column_names, frame.columns
    else:
        header, columns = frame.columns, frame.get_columns()
    titles = [text_of(cell_of(title)).strip() for title in header]
    return Sheet(name, titles, list(map(_cells_of, columns)), range(frame.shape[0]))


def _cells_of(column: Any) -> Cells:
    kind = column.dtype if hasattr(column, "dtype") else column.type
    number = re.fullmatch(r"(u?int)\d+|float\d*|double", str(kind).lower())
    # Whole numbers with blanks would become floats, which round long identifiers.
    if number and (array := np.asarray(column)).dtype.kind in ("iu" if number[1] else "f"):
        return Cells(array)
    if hasattr(column, "iloc"):
        return Cells.of(map(cell_of, column.astype(object).where(column.notna(), None).tolist()))
    if getattr(kind, "unit", None) == "ns":  # Arrow refuses to round to Python's times unasked
        arrow, name = needed("pyarrow", "tables", "the table"), str(kind).partition("[")[0]
        zone = [kind.tz] if name == "timestamp" else []
        column = column.cast(getattr(arrow, name)("us", *zone), safe=False)
    values = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    return Cells.of(map(cell_of, values))


def parquet_parts(folder: Path) -> list[Path]:
    """The parts of one table, as Spark, Dask and Arrow write it; or none if it holds other files.

    Those programs begin the names of their own notes with an underscore.
    """
    parts = []
    for name in (name for name in walk(folder) if not re.search("(^|/)_", name)):
        if not name.lower().endswith(PARQUET):
            return []
        parts.append(folder / name)
    return parts


def sheet_of_parquet(path: Path, parts: Sequence[Path], most_rows: int | None) -> Sheet:
    """A folder such as ward=east gives its parts a column."""
    arrow, parquet = (needed(module, "tables", path) for module in ("pyarrow", "pyarrow.parquet"))
    tables, rows, unpacked = list[Any](), 0, 0
    for part in parts:
        # In nanoseconds, Spark's times before 1677 and after 2262 would wrap around.
        with parquet.ParquetFile(part, coerce_int96_timestamp_unit="us") as file:
            facts = file.metadata
            check_size(rows := rows + facts.num_rows, facts.num_columns, name_of(path))
            unpacked += sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            within(unpacked, 4 * MOST_UNPACKED_BYTES, "bytes when unpacked", path, "Divide it")
            if most_rows and facts.num_rows:
                return sheet_of_frame(next(file.iter_batches(most_rows)), name_of(path))
            table = file.read()
        for step in part.relative_to(path).parent.parts:
            key, sign, value = step.partition("=")
            if sign and unquote(key) not in table.column_names:
                text = arrow.scalar(None if value == _NO_KEY else unquote(value), "string")
                table = table.append_column(unquote(key), arrow.repeat(text, len(table)))
        if tables and (odd := set(table.column_names) ^ set(tables[0].column_names)):
            cause = f"holds different tables: only one of its parts {parts[0].name} and {part.name}"
            raise OneShotError(path, f"{cause} has the column '{min(odd)}'", "Give one table")
        tables.append(table)
    return sheet_of_frame(arrow.concat_tables(tables, promote_options="permissive"), name_of(path))
