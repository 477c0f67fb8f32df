"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_COLUMNS, within
from oneshotfl.common.names import guarded, unguarded
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cells, Indices, from_csv, unescaped
from oneshotfl.data.tables.sheet import (
    TOP_ROWS,
    Row,
    RowGrid,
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
_MOST_PACKED = 64
"""Bytes of a field, for its column to be held as one array of bytes."""
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], "<u8")
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'


def sheet_of_text(
    name: str, text: str, sought: Sequence[str], most_rows: int | None, spelling: Spelling
) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_LENGTH))
    top = text[:_TOP_LENGTH]
    first_line = top.partition("\n")[0].partition("\r")[0]
    widest = max(map(first_line.count, _SEPARATORS))
    within(widest, MOST_COLUMNS, "columns or more", name, "Leave out those that are not needed")
    is_quoted = spelling.quotes is None
    tops = {mark: _top(top, mark, is_quoted) for mark in (*_SEPARATORS, _SPACE)}
    separator = _separator(tops, sought)
    if is_quoted and separator == "\t":
        is_quoted = not _has_bare_quotes(text)
    if separator == _SPACE:  # R puts a backslash before a quotation mark in a cell
        text = re.sub(r'\\"(?=[^\r\n]*")', '""', text)
    is_plain = most_rows is None and separator != _SPACE and (is_quoted or '"' not in text)
    if is_plain and (grid := _ByteGrid.of(text.encode(), ord(separator))):
        return gathered(name, grid, sought, separator, spelling)
    rows = islice(_rows(name, text, separator, strict=True, is_quoted=is_quoted), most_rows)
    return gathered(name, RowGrid(name, rows), sought, separator, spelling)


class _ByteGrid:
    """A file that keeps to RFC 4180, divided by NumPy in a tenth of the csv module's time."""

    def __init__(self, content: bytes, ends: Indices, newlines: Indices) -> None:
        self._content, self._codes = content, np.frombuffer(content, np.uint8)
        self._bounds = np.append(-1, ends)
        lasts = np.flatnonzero(self._codes[ends] == _NEWLINE)
        self._firsts = np.append(0, lasts[:-1] + 1)
        self.lengths = lasts + 1 - self._firsts
        self.lines = np.searchsorted(newlines, self._bounds[self._firsts], "right") + 1

    @classmethod
    def of(cls, content: bytes, separator: int) -> "_ByteGrid | None":
        """None where a quotation mark or a carriage return stands where the standard has none."""
        if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
            return None
        content += b"\n" * (not content.endswith(b"\n")) + bytes(_MOST_PACKED)
        codes = np.frombuffer(content, np.uint8)
        is_end = codes == _NEWLINE
        newlines = np.flatnonzero(is_end)
        is_end |= codes == separator
        if b'"' in content:
            quotes = np.flatnonzero(is_quote := codes == _QUOTE)
            beside = np.append(codes[quotes[::2] - 1], codes[quotes[1::2] + 1])
            if len(quotes) % 2 or not np.isin(beside, [separator, *b'"\r\n\0']).all():
                return None
            is_end &= ~np.logical_xor.accumulate(is_quote)
        return cls(content, np.flatnonzero(is_end), newlines)

    def row(self, row: int) -> list[str]:
        return self._texts(*self._spans(self._firsts[row] + np.arange(self.lengths[row])))

    def column(self, place: int, rows: Indices) -> Cells:
        is_held = (place < self.lengths.take(rows)) & (rows >= 0)
        starts, sizes = self._spans((self._firsts.take(rows) + place) * is_held)
        sizes *= is_held
        if (longest := sizes.max(initial=1)) > _MOST_PACKED:
            return Cells.of(self._texts(starts, sizes))
        # The eight bytes from each position on, as one integer.
        words = np.ndarray(len(self._content) - 7, "<u8", self._content, strides=(1,))
        parts = [
            words[starts + offset] & _LOW_BYTES.take(sizes - offset, mode="clip")
            for offset in range(0, longest, 8)
        ]
        return Cells(np.stack(parts, 1).view(f"S{8 * len(parts)}").reshape(-1))

    def _spans(self, fields: Indices) -> tuple[Indices, Indices]:
        """Each field's start and size, without a space before it or quotation marks around it."""
        starts, ends = self._bounds.take(fields) + 1, self._bounds[1:].take(fields)
        first = self._codes.take(starts)
        is_quoted = first == _QUOTE
        ends -= self._codes.take(ends - 1) == _RETURN
        starts += is_quoted | (first == ord(" "))
        return starts, ends - is_quoted - starts

    def _texts(self, starts: Indices, sizes: Indices) -> list[str]:
        spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return [from_csv(self._content[start:end]) for start, end in spans]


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
