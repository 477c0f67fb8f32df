"""Excel workbooks, through openpyxl and, for `.xls`, xlrd."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_UNPACKED_BYTES, within
from oneshotfl.common.names import name_key
from oneshotfl.common.wording import listing
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cell, Uncomputed, cell_of, unescaped
from oneshotfl.data.tables.sheet import (
    TOP_ROWS,
    Grid,
    Row,
    Sheet,
    find_header,
    sheet_of_grid,
    width_of,
)

Merged = list[tuple[int, int, int]]
"""The column, first row and last row of each run of merged cells, all from 1."""
Pages = dict[str, Callable[[], Iterator[Row]]]

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ />]")
_COMPUTE_ON_OPENING = re.compile(rb"fullCalcOnLoad=.(?:1|true)")


def sheet_of_workbook(
    path: Path, sought: Sequence[str], spelling: Spelling, most_rows: int | None
) -> Sheet:
    with path.open("rb") as stream:
        pages = _new_pages(path, stream) if zipfile.is_zipfile(stream) else _old_pages(path)
        names = _candidates(path, pages, sought, spelling)
        if len(names) > 1 and most_rows is None:
            raise OneShotError(
                path,
                f"has several sheets that could be meant: {listing(names)}",
                f'Name one, as in --read "sheet={names[0]}"',
            )
        grid = Grid(name_of(path), islice(pages[names[0]](), most_rows))
        return sheet_of_grid(name_of(path), grid, sought, None, spelling)


def _candidates(path: Path, pages: Pages, sought: Sequence[str], spelling: Spelling) -> list[str]:
    if (wanted := spelling.sheet) is not None:
        if found := [name for name in pages if name_key(name) == name_key(wanted)]:
            return found
        raise OneShotError(path, f"has no sheet '{wanted}'", f"Choose from {listing(pages)}")
    matches = {}
    for name, page in pages.items():
        rows = (row for row in page() if width_of(row[1]))
        if top := list(islice(rows, TOP_ROWS)):
            matches[name] = find_header(top, sought)[1]
    if not matches:
        raise OneShotError(path, "is empty", "Save it again, with a header and rows")
    return [name for name, count in matches.items() if count == max(matches.values())]


def _new_pages(path: Path, stream: io.BufferedReader) -> Pages:
    openpyxl = needed("openpyxl", "tables", path)
    with zipfile.ZipFile(stream) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        within(unpacked, MOST_UNPACKED_BYTES, "bytes when unpacked", path, "Save it as CSV")
        settings = (archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml"))
        awaits_computing = any(map(_COMPUTE_ON_OPENING.search, settings))
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)

    @cache
    def uncomputed(title: str) -> set[str]:
        formulas = openpyxl.load_workbook(stream, read_only=True)[title]
        return set(_uncomputed(formulas, book[title], awaits_computing))

    def rows(page: Any) -> Iterator[Row]:
        # The streaming reader knows nothing of merged cells, and reads a missing result as blank.
        with page._get_source() as source:
            markup = source.read()
        ranges = (openpyxl.utils.range_boundaries(m.decode()) for m in _MERGED.findall(markup))
        lacking = uncomputed(page.title) if _FORMULA.search(markup) else set()

        def shown(cell: Any) -> Cell:
            if lacking and getattr(cell, "coordinate", None) in lacking:
                return Uncomputed(f"{page.title}!{cell.coordinate}")
            value = unescaped(cell.value) if isinstance(cell.value, str) else cell_of(cell.value)
            return _padded(value, getattr(cell, "number_format", None) or "")

        cells = (list(map(shown, row)) for row in _rows_of(page))
        merged = [(left, top, bottom) for left, top, _, bottom in ranges]
        return _filled_down(cells, merged)

    return {p.title: partial(rows, p) for p in book.worksheets if p.sheet_state == "visible"}


def _rows_of(page: Any) -> Any:
    page.reset_dimensions()  # some programs record a wrong size
    return page.iter_rows()


def _uncomputed(formulas: Any, results: Any, awaits_computing: bool) -> Iterator[str]:
    """Libraries that write formulas leave the result out, or put 0 there and ask for computing."""
    by_column = defaultdict(list)
    for written, saved in zip(_rows_of(formulas), _rows_of(results), strict=True):
        for formula, result in zip(written, saved, strict=True):
            if formula.data_type == "f":
                by_column[formula.column].append(result)
    for cells in by_column.values():
        are_placeholders = awaits_computing and not any(cell.value for cell in cells)
        for cell in cells:
            if are_placeholders or (cell.value is None and cell.data_type != "str"):
                yield cell.coordinate


def _padded(cell: Cell, number_format: str) -> Cell:
    """The number 7 in the format 000 is the code 007."""
    is_whole = isinstance(cell, int | float) and not isinstance(cell, bool) and cell % 1 == 0
    if is_whole and re.fullmatch("00+", number_format):
        return f"{cell:0{len(number_format)}.0f}"
    return cell


def _old_pages(path: Path) -> Pages:
    xlrd = needed("xlrd", "tables", path)
    book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())

    def shown(cell: Any) -> Cell:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return cell_of(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _padded(cell_of(cell.value), style.format_str if style else "")

    def rows(page: Any) -> Iterator[Row]:
        merged = [(left + 1, top + 1, bottom) for top, bottom, left, _ in page.merged_cells]
        return _filled_down(([shown(cell) for cell in row] for row in page.get_rows()), merged)

    return {page.name: partial(rows, page) for page in book.sheets() if not page.visibility}


def _filled_down(rows: Iterator[list[Cell]], merged: Merged) -> Iterator[Row]:
    """A merged cell's value holds for every row that it spans."""
    starting = defaultdict(list)
    for column, first, last in merged:
        starting[first].append((column, last))
    spans: list[tuple[int, int, Cell]] = []
    for number, cells in enumerate(rows, 1):
        spans = [span for span in spans if span[1] >= number]
        for column, _, value in spans if width_of(cells) else ():
            cells += [None] * (column - len(cells))
            cells[column - 1] = value
        spans += [
            (c, last, cells[c - 1]) for c, last in starting.pop(number, []) if c <= len(cells)
        ]
        yield number, cells
