"""One cell: text from a CSV file, or a typed value from a workbook or a DataFrame."""

import datetime
import math
from decimal import Decimal

import numpy as np

Cell = str | bool | int | float | datetime.datetime | None

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"])
_NO_QUANTITY = MISSING | {"none", "-", "--", "–", "—", "."}


def cell_of(value: object) -> Cell:
    """Any other type becomes its text, which a column of numbers or dates then refuses."""
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, datetime.datetime):
        return datetime.datetime(*value.timetuple()[:6], value.microsecond)
    if isinstance(value, datetime.date):
        return datetime.datetime.combine(value, datetime.time())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return cell_of(value.item()) if getattr(value, "shape", None) == () else str(value)  # type: ignore[attr-defined]


def text_of(cell: Cell) -> str:
    """As a spreadsheet shows it: the number 7.0 is "7"."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, float) and abs(cell) < 1e38 and float(np.float32(cell)) == cell:
        return str(np.float32(cell))  # 1.1, not the 1.100000023841858 that it was widened to
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)


def is_empty(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in MISSING)


def is_no_quantity(cell: Cell) -> bool:
    """In a category, "none" and "-" may be answers. Among numbers and dates they are blanks."""
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _NO_QUANTITY)
