"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from oneshotfl.data.tables.sheet import TOP_ROWS, Row, Sheet, find_header, gathered, width_of
from oneshotfl.errors import OneShotError
from oneshotfl.files.output import write_text
from oneshotfl.limits import MOST_COLUMNS, within
from oneshotfl.names import guarded, unguarded

_SEPARATORS = (",", ";", "\t", "|")
_NO_SEPARATOR = "\x1f"
_MOST_CELL_LENGTH = 2**24
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_TOP_LENGTH = 2**22


def sheet_of_text(
    name: str, text: str, sought: Sequence[str], most_rows: int | None, *, infer: bool
) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_LENGTH))
    first_line = text[:_TOP_LENGTH].partition("\n")[0].partition("\r")[0]
    widest = max(map(first_line.count, _SEPARATORS))
    within(widest, MOST_COLUMNS, "columns or more", name, "Leave out those that are not needed")
    merits = {mark: _merit(text[:_TOP_LENGTH], mark, sought) for mark in _SEPARATORS}
    separator = max(merits, key=merits.__getitem__)
    if not merits[separator][1]:  # one column, in which a comma is only a comma
        separator = _NO_SEPARATOR
    is_quoted = separator != "\t" or not infer or not _has_bare_quotes(text)
    rows = _rows(name, text, separator, strict=True, is_quoted=is_quoted)
    return gathered(name, islice(rows, most_rows), sought, separator, infer=infer)


def write_rows(
    path: Path, header: Sequence[str], rows: Iterable[Iterable[str]], separator: str = ","
) -> None:
    """Cells that this module reads back as they were, and that no spreadsheet runs."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator if separator in _SEPARATORS else ",")
    writer.writerows(map(guarded, row) for row in chain([header], rows))
    write_text(path, text.getvalue())


def _merit(text: str, separator: str, sought: Sequence[str]) -> tuple[int, bool, float, int]:
    """Sought names in the header, whether it is divided at all, and how well the rows fit it."""
    top: list[Row] = []
    with suppress(OneShotError):
        rows = _rows("", text, separator, strict=False, is_quoted=True)
        top += islice((row for row in rows if width_of(row[1])), TOP_ROWS)
    if not top:
        return 0, False, 0, 0
    start, matches = find_header(top, sought)
    width = len(top[start][1])
    fitting = Counter(len(cells) for _, cells in top)[width]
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
        (line[0] for line in _LINE.finditer(text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, [unguarded(cell) if cell[:1] == "'" else cell for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise OneShotError(
            name,
            f"has a quotation that does not end with its cell, at line {line} ({error})",
            "Mend that line or, if the file was cut short, copy it again",
        ) from None
