"""A table that has a header and no rows, which the readers of data refuse."""

import csv
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from oneshotfl.common.extras import needed
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import cell_of, text_of
from oneshotfl.data.tables.decoding import text_in
from oneshotfl.data.tables.frames import is_frame
from oneshotfl.data.tables.sheet import TOP_ROWS, Sheet

_MOST_BYTES = 2**22


def header_alone(source: DataSource) -> Sheet | None:
    """None for any other data. A title above the header has one cell, and is passed over."""
    frame, path = source.content, source.path
    if path is None:
        is_bare = is_frame(frame) and not frame.shape[0]
        rows = [getattr(frame, "column_names", frame.columns)] if is_bare else []
    else:
        try:
            rows = list(_top_rows(source, path)) if path.stat().st_size < _MOST_BYTES else []
        except Exception:  # the reader of data has already said what is wrong with it
            return None
    texts = ([text_of(cell_of(cell)).strip() for cell in row] for row in rows)
    *titles, header = [list(filter(None, row)) for row in texts if any(row)] or [[]]
    if len(header) < 2 or any(len(title) > 1 for title in titles):
        return None
    return Sheet(str(path or "the table"), header, [[] for _ in header], range(0))


def _top_rows(source: DataSource, path: Path) -> Iterable[Sequence[object]]:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        with path.open("rb") as stream:
            book = needed("openpyxl", "tables", path).load_workbook(stream, read_only=True)
            pages = [book[source.spelling.sheet]] if source.spelling.sheet else book.worksheets
            return [row for page in pages for row in islice(page.values, TOP_ROWS)]
    if path.suffix.lower() not in (".csv", ".tsv", ".tab", ".txt"):
        return []
    text = text_in(path.read_bytes(), path, source.spelling, [])
    separator = max(",;\t|", key=text.count)
    return csv.reader(text.splitlines(keepends=True), delimiter=separator, skipinitialspace=True)
