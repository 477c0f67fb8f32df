"""DataFrames of pandas and Polars, Arrow tables, and Parquet files."""

from pathlib import Path
from typing import Any

from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_CELLS, MOST_COLUMNS, MOST_UNPACKED_BYTES, within
from oneshotfl.data.tables.cells import cell_of, text_of
from oneshotfl.data.tables.sheet import Sheet


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "shape")


def sheet_of_frame(frame: Any, name: str = "the table") -> Sheet:
    check_size(frame.shape[0], frame.shape[1], name)
    if hasattr(frame, "iloc"):
        if any(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        header = list(frame.columns)
        columns = [part.astype(object).where(part.notna(), None) for _, part in frame.items()]
    elif hasattr(frame, "column_names"):
        header, columns = frame.column_names, list(map(_values_of, frame.columns))
    else:
        header, columns = frame.columns, [part.to_list() for part in frame.get_columns()]
    return Sheet(
        name,
        [text_of(cell_of(title)).strip() for title in header],
        [list(map(cell_of, column)) for column in columns],
        range(frame.shape[0]),
    )


def _values_of(column: Any) -> Any:
    """Python's times stop at microseconds, and Arrow refuses to round to them unasked."""
    if getattr(column.type, "unit", None) == "ns":
        arrow, name = needed("pyarrow", "tables", "the table"), str(column.type).partition("[")[0]
        zone = [column.type.tz] if name == "timestamp" else []
        column = column.cast(getattr(arrow, name)("us", *zone), safe=False)
    return column.to_pylist()


def sheet_of_parquet(path: Path, most_rows: int | None) -> Sheet:
    parquet = needed("pyarrow.parquet", "tables", path)
    # In nanoseconds, Spark's times before 1677 and after 2262 would wrap around.
    with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        facts = file.metadata
        check_size(facts.num_rows, facts.num_columns, name_of(path))
        unpacked = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        within(unpacked, 4 * MOST_UNPACKED_BYTES, "bytes when unpacked", path, "Divide it")
        table = next(file.iter_batches(most_rows)) if most_rows else file.read()
    return sheet_of_frame(table, name_of(path))


def check_size(rows: int, columns: int, name: str) -> None:
    within(columns, MOST_COLUMNS, "columns", name, "Leave out those that are not needed")
    within(rows * columns, MOST_CELLS, "cells", name, "Divide it")
    if not rows or not columns:
        raise OneShotError(name, "is empty", "Give a table with rows")
