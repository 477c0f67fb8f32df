"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_COLUMNS, within
from oneshotfl.common.names import guarded, unguarded
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import unescaped
from oneshotfl.data.tables.sheet import (
    TOP_ROWS,
    Row,
    Sheet,
    find_header,
    gathered,
    width_of,
)
from oneshotfl.storage.output import write_text

_SEPARATORS = (",", ";", "\t", "|")
_SPACE = " "
"""R's own separator. It is also in most texts, so it is taken only where no other will do."""
_NO_SEPARATOR = "\x1f"
_MOST_CELL_LENGTH = 2**24
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_TOP_LENGTH = 2**22


def sheet_of_text(
    name: str, text: str, sought: Sequence[str], most_rows: int | None, spelling: Spelling
) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_LENGTH))
    first_line = text[:_TOP_LENGTH].partition("\n")[0].partition("\r")[0]
    widest = max(map(first_line.count, _SEPARATORS))
    within(widest, MOST_COLUMNS, "columns or more", name, "Leave out those that are not needed")
    is_quoted = spelling.quotes is None
    tops = {mark: _top(text[:_TOP_LENGTH], mark, is_quoted) for mark in (*_SEPARATORS, _SPACE)}
    separator = _separator(tops, sought)
    if is_quoted and separator == "\t":
        is_quoted = not _has_bare_quotes(text)
    if separator == _SPACE:  # R puts a backslash before a quotation mark in a cell
        text = re.sub(r'\\"(?=[^\r\n]*")', '""', text)
    rows = _rows(name, text, separator, strict=True, is_quoted=is_quoted)
    least_rows = 0 if '"' in text else text.count("\n") - TOP_ROWS
    return gathered(name, islice(rows, most_rows), sought, separator, spelling, least_rows)


def write_rows(
    path: Path, header: Sequence[str], rows: Iterable[Iterable[str]], separator: str = ","
) -> None:
    """Cells that this module reads back as they were, and that no spreadsheet runs."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator if separator in _SEPARATORS else ",")
    writer.writerows(map(guarded, row) for row in chain([header], rows))
    write_text(path, text.getvalue())


def _top(text: str, separator: str, is_quoted: bool) -> list[Row]:
    top: list[Row] = []
    with suppress(OneShotError):
        rows = _rows("", text, separator, strict=False, is_quoted=is_quoted)
        top += islice((row for row in rows if width_of(row[1])), TOP_ROWS)
    return top


def _separator(tops: dict[str, list[Row]], sought: Sequence[str]) -> str:
    """`csv.Sniffer` finds none where a title has a comma, and cannot tell a single column."""
    merits = {mark: _merit(top, sought) for mark, top in tops.items()}
    separator = max(_SEPARATORS, key=merits.__getitem__)
    matches, is_divided, fitting, _ = merits[_SPACE]
    if (matches, is_divided) > merits[separator][:2] and fitting > 0.5:
        return _SPACE
    return separator if merits[separator][1] else _NO_SEPARATOR


def _merit(top: list[Row], sought: Sequence[str]) -> tuple[int, bool, float, int]:
    """Sought names in the header, whether it is divided at all, and how well the rows fit it."""
    if not top:
        return 0, False, 0, 0
    start, matches = find_header(top, sought)
    width = len(top[start][1])
    lengths = Counter(len(cells) for _, cells in top)
    fitting = max(lengths[width], lengths[width + 1])  # R's rows begin with their names
    return matches, width > 1, fitting / len(top), width


def _has_bare_quotes(text: str) -> bool:
    """Many programs write TSV without quoting, so a quotation mark in it may be just that."""
    if '"' not in text:
        return False
    try:
        quoted = sum(1 for _, cells in _rows("", text, "\t", strict=True, is_quoted=True) if cells)
    except OneShotError:
        return True
    tabs = [line[0].count("\t") for line in _LINE.finditer(text) if line[0].strip("\r\n")]
    return len(tabs) != quoted and len(set(tabs)) == 1


def _rows(name: str, text: str, separator: str, *, strict: bool, is_quoted: bool) -> Iterator[Row]:
    reader = csv.reader(
        (found[0] for found in _LINE.finditer(text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line, has_escapes = 1, "_x00" in text
    try:
        for cells in reader:
            if has_escapes:  # left by a program that copied a workbook's cells
                cells = list(map(unescaped, cells))
            yield line, [unguarded(cell) if cell[:1] == "'" else cell for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise OneShotError(
            name,
            f"has a quotation that does not end with its cell, at line {line} ({error})",
            "Mend that line or, if the file was cut short, copy it again",
        ) from None
