"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice, starmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_COLUMNS, within
from oneshotfl.common.names import guarded, unguarded
from oneshotfl.data.dataset import Indices
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cells, from_csv, unescaped
from oneshotfl.data.tables.sheet import (
    TOP_ROWS,
    Grid,
    Row,
    Sheet,
    find_header,
    sheet_of_grid,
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
_BLOCK = 2**15
_MOST_PACKED = 64
"""Bytes of a field, for its column to be held as one array of bytes."""
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], "<u8")
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'


def sheet_of_text(
    name: str, text: str, sought: Sequence[str], most_rows: int | None, spelling: Spelling
) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_LENGTH))
    top = text[:_TOP_LENGTH]
    first_line = found[0] if (found := _LINE.match(top)) else ""
    widest = max(map(first_line.count, _SEPARATORS))
    within(widest, MOST_COLUMNS, "columns or more", name, "Leave out those that are not needed")
    is_quoted = spelling.quotes is None
    separator = _separator(top, sought, is_quoted)
    if is_quoted and separator == "\t":
        is_quoted = not _has_bare_quotes(text)
    if separator == _SPACE:  # R puts a backslash before a quotation mark in a cell
        text = re.sub(r'\\"(?=[^\r\n]*")', '""', text)
    is_plain = most_rows is None and separator != _SPACE and (is_quoted or '"' not in text)
    if is_plain and (grid := _ByteGrid(text.encode(), ord(separator))).is_standard:
        return sheet_of_grid(name, grid, sought, separator, spelling)
    rows = islice(_rows(name, text, separator, strict=True, is_quoted=is_quoted), most_rows)
    return sheet_of_grid(name, Grid(name, rows), sought, separator, spelling)


class _ByteGrid(Grid):
    """A file that keeps to RFC 4180, divided by NumPy many times faster than by the csv module.

    It works through the file a block at a time, so that its arrays stay in the processor's cache.
    """

    def __init__(self, content: bytes, separator: int) -> None:
        self._content = content + (b"\n" * (not content.endswith(b"\n")) + bytes(_MOST_PACKED))
        self._codes = codes = np.frombuffer(self._content, np.uint8)
        self._has_quotes, self._has_returns = b'"' in content, b"\r" in content
        self.is_standard = not self._has_returns or content.count(b"\r") == content.count(b"\r\n")
        kind, is_open = np.min_scalar_type(len(codes)), False
        starts, are_last, newlines = [np.zeros(1, kind)], [], []
        for at in range(0, len(codes), 4 * _BLOCK):
            block = codes[at : at + 4 * _BLOCK]
            is_end = (is_newline := block == _NEWLINE) | (block == separator)
            if self._has_quotes:
                quotes = at + np.flatnonzero(is_quote := block == _QUOTE)
                is_inside = np.logical_xor.accumulate(is_quote) ^ is_open
                outside = codes[quotes + np.where(is_inside[quotes - at], -1, 1)]
                self.is_standard &= bool(np.isin(outside, [separator, *b'"\r\n\0']).all())
                is_end, is_open = is_end & ~is_inside, bool(is_inside[-1])
            ends = np.flatnonzero(is_end)
            starts.append((ends + (at + 1)).astype(kind))
            are_last.append(is_newline.take(ends))
            newlines.append(at + np.flatnonzero(is_newline))
        self.is_standard &= not is_open
        self._starts, lasts = np.concatenate(starts), np.flatnonzero(np.concatenate(are_last))
        self.lengths = np.diff(lasts, prepend=-1)
        self._firsts = lasts + 1 - self.lengths
        self.lines = np.searchsorted(np.concatenate(newlines), self._starts[self._firsts]) + 1

    def row(self, row: int) -> list[str]:
        return self._texts(*self._spans(np.array([row]), np.arange(self.lengths[row])))

    def columns(self, places: range, rows: Indices) -> list[Cells]:
        # The eight bytes from each position on, as one integer.
        words = np.ndarray(len(self._content) - 7, "<u8", self._content, strides=(1,))
        parts = defaultdict[int, NDArray[np.uint64]](
            lambda: np.zeros((len(places), len(rows)), "<u8")
        )
        longest, step = np.ones(len(places), np.int64), _BLOCK // (len(places) + 1) + 1
        for at in range(0, len(rows) * bool(places), step):
            starts, sizes = self._spans(rows[at : at + step], np.array(places))
            longest = np.maximum(longest, sizes.max(1))
            for offset in range(0, min(longest.max(), _MOST_PACKED), 8):
                own = np.flatnonzero(longest > offset) if offset else slice(None)
                packed = words[offset:][starts[own].ravel()].reshape(-1, starts.shape[1])
                packed &= _LOW_BYTES.take(sizes[own] - offset, mode="clip")
                parts[offset][own, at : at + step] = packed

        def column(own: int, size: int) -> Cells:
            if size > _MOST_PACKED:
                return Cells.of(self._texts(*self._spans(rows, np.array([places[own]]))))
            held = [parts[offset][own] for offset in range(0, size, 8)]
            packed = np.stack(held, 1).reshape(-1) if size > 8 else held[0]
            return Cells(packed.view(f"S{8 * len(held)}"))

        return list(starmap(column, enumerate(longest.tolist())))

    def _spans(self, rows: Indices, places: Indices) -> tuple[Indices, Indices]:
        """Places × rows: each field's start and size, without quotation marks around it."""
        is_held = places[:, None] < np.where(rows < 0, 0, self.lengths[rows])
        fields = places[:, None] + self._firsts[rows]
        starts = self._starts.take(fields, mode="clip").astype(np.int64)
        sizes = self._starts[1:].take(fields, mode="clip") - starts - 1
        if self._has_returns:
            sizes -= self._codes.take(starts + sizes - 1) == _RETURN
        if self._has_quotes:
            is_quoted = self._codes.take(starts) == _QUOTE
            starts, sizes = starts + is_quoted, sizes - 2 * is_quoted
        return (starts, sizes) if is_held.all() else (starts * is_held, sizes * is_held)

    def _texts(self, starts: Indices, sizes: Indices) -> list[str]:
        spans = zip(starts.ravel().tolist(), (starts + sizes).ravel().tolist(), strict=True)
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


def _separator(text: str, sought: Sequence[str], is_quoted: bool) -> str:
    """`csv.Sniffer` finds none where a title has a comma, and cannot tell a single column."""
    score = cache(lambda mark: _score(_top(text, mark, is_quoted), sought))
    scores = {m: score(m if m in text else _NO_SEPARATOR) for m in (*_SEPARATORS, _SPACE)}
    separator = max(_SEPARATORS, key=scores.__getitem__)
    matches, is_divided, fitting, _ = scores[_SPACE]
    if (matches, is_divided) > scores[separator][:2] and fitting > 0.5:
        return _SPACE
    return separator if scores[separator][1] else _NO_SEPARATOR


def _score(top: list[Row], sought: Sequence[str]) -> tuple[int, bool, float, int]:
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
