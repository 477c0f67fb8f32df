"""A table's cells under its header, wherever they came from."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from statistics import mode

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.limits import MOST_CELLS, MOST_COLUMNS, within
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cell, Uncomputed, is_empty, text_of, unescaped
from oneshotfl.data.tables.totals import LEFT_OUT, is_summary
from oneshotfl.formats.columns import column_key

LABEL_NAMES = ("label", "class")
TOP_ROWS = 100
"""The header is looked for among this many rows."""
_LEAST_NAMED_ROWS = 5

Row = tuple[int, Sequence[Cell]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    columns: list[list[Cell]]
    lines: Sequence[int]
    unit: str = "row"
    separator: str | None = None
    faults: dict[int, str] = field(default_factory=dict)
    """Rows whose cells cannot be matched to the header. They are held as blanks."""
    given_labels: list[str] | None = None
    factors: dict[int, float] = field(default_factory=dict)
    """By a column's place: what brings its numbers to the task's unit."""
    absent: frozenset[str] = frozenset()
    """The task's columns that the site is known to lack. They are held as blanks."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            places.setdefault(_key(name), []).append(place)
        return places

    def has(self, name: str) -> bool:
        return _key(name) in self._places

    def places(self, names: Sequence[str], remedy: str) -> list[int]:
        if missing := [name for name in names if not self.has(name)]:
            close = difflib.get_close_matches(missing[0], self.header, n=1)
            hint = f"Is '{close[0]}' meant to be '{missing[0]}'? " if close else ""
            raise OneShotError(
                self.name,
                f"has no column {listing(map(repr, missing))} "
                f"(its header is {listing(f'{name:.40}' for name in self.header)})",
                hint + remedy,
            )
        if twice := [name for name in names if len(self._places[_key(name)]) > 1]:
            one, other = (self.header[place] for place in self._places[_key(twice[0])][:2])
            alike = f" and '{other}', which count as one name" * (one != other)
            raise OneShotError(self.name, f"has two columns named '{one}'{alike}", "Rename one")
        places = [self._places[_key(name)][0] for name in names]
        for cells in (self.columns[place] for place in places):
            if Uncomputed in set(map(type, cells)):
                first = next(cell for cell in cells if isinstance(cell, Uncomputed))
                raise OneShotError(
                    self.name,
                    f"has a formula without a result, in {first.reference}: it was never computed",
                    "Open it in a spreadsheet program, recalculate all, and save it again",
                )
        return places

    def label_place(self, label: str | None) -> int:
        usual = [name for name in LABEL_NAMES if self.has(name)]
        if label is None and len(usual) != 1:
            raise OneShotError(
                self.name,
                f"does not say which column is the label (of {listing(self.header)})",
                "Name it with --label COLUMN",
            )
        parts = re.findall(r"[^,;+\[\]'\"\s][^,;+\[\]'\"]*", label or "")
        if label and not self.has(label) and len(parts) > 1 and all(map(self.has, parts)):
            raise OneShotError(
                "--label",
                f"names {len(parts)} columns, and a row has one label",
                "If they are one-hot, add a column that holds the name of the one that is set. If "
                "a row may have several, make a task for each",
            )
        return self.places([label or usual[0]], "Name the label's column with --label")[0]


def _key(name: str) -> str:
    """An earlier task may spell a name with Excel's escapes."""
    return column_key(unescaped(name))


def width_of(cells: Sequence[Cell]) -> int:
    """Up to the last cell that holds something."""
    return next((n for n in range(len(cells), 0, -1) if not is_empty(cells[n - 1])), 0)


def find_header(top: Sequence[Row], sought: Iterable[str]) -> tuple[int, int]:
    """Which of these rows is the header, and how many of the sought names it has.

    Without any of them, it is the first row that is about as full as the rest: titles are not.
    """
    keys = set(map(_key, sought))
    filled = [sum(not is_empty(cell) for cell in cells) for _, cells in top]
    usual = Counter(filled).most_common(1)[0][0]
    merits = [
        (len(keys & _keys_of(cells)), count > usual / 2, count >= usual - 1)
        for (_, cells), count in zip(top, filled, strict=True)
    ]
    best = merits.index(max(merits))
    return best, merits[best][0]


def _keys_of(cells: Sequence[Cell]) -> set[str]:
    return {column_key(text_of(cell)) for cell in cells} - {""}


def _is_header(cells: Sequence[Cell], keys: list[str], place: str, name: str) -> bool:
    """As where files were joined."""
    if width_of(cells) != len(keys) or column_key(text_of(cells[len(keys) - 1])) not in keys:
        return False
    own = [column_key(text_of(cell)) for cell in cells[: len(keys)]]
    if own != keys and sorted(own) == sorted(keys):
        raise OneShotError(
            name, f"repeats its header in another order, at {place}", "Put the parts in one order"
        )
    return own == keys


def _has_row_names(name: str, width: int, body: Sequence[Sequence[Cell]], separator: str) -> bool:
    """R names every row, and leaves that column out of the header."""
    longer = [cells for cells in body if len(cells) == width + 1]
    names = [str(cells[0]) for cells in longer]
    # Rows that only end with a separator are as long.
    if len(longer) < 0.8 * len(body) or all(is_empty(cells[-1]) for cells in longer):
        return False
    if len(set(names)) < len(names) or not all(names):
        return False
    # A decimal comma in each row, without quotes, also makes one cell more.
    is_numbered = len(names) > 1 and names == [str(n + 1) for n in range(len(names))]
    if separator == "," and not is_numbered:
        if len(names) < _LEAST_NAMED_ROWS:
            return False
        warn(
            f"{name}: its rows have one cell more than its header, so their first cells "
            f"({listing(names, 2)}) are taken as row names, as R writes them."
        )
    return True


def gathered(
    name: str,
    rows: Iterable[Row],
    sought: Sequence[str],
    separator: str | None,
    spelling: Spelling,
    least_rows: int,
) -> Sheet:
    """Titles, empty rows and repeats of the header are passed over.

    With a `separator`, a row's length tells whether its cells are in their places.
    """
    held: Iterator[Row] = (row for row in rows if width_of(row[1]))
    top = list(islice(held, TOP_ROWS))
    if not top:
        raise OneShotError(name, "is empty", "Save it again, with a header and rows")
    start, _ = find_header(top, sought)
    names = top[start][1]
    header = [text_of(cell).strip() for cell in names[: width_of(names)]]
    within(len(header), MOST_COLUMNS, "columns", name, "Leave out those that are not needed")
    within(least_rows * len(header), MOST_CELLS, "cells or more", name, "Divide it")
    unit = "line" if separator else "row"
    if full := [str(n) for n, cells in top[:start] if sum(map(bool, cells)) >= max(3, len(header))]:
        warn(f"{name}: passed over what stands above the header ({unit} {listing(full, 3)}).")

    keys, body = list(map(column_key, header)), [cells for _, cells in top[start + 1 :]]
    is_named = spelling.rows == "named" or (
        separator is not None and _has_row_names(name, len(header), body, separator)
    )
    body = [cells[is_named:] for cells in body if len(cells) > is_named] or [names]
    # Some programs end every row with a separator. In one row alone, it means shifted cells.
    longest = max(len(names), mode(map(len, body)))
    widest = max(len(header), min(len(names), mode(map(width_of, body))))
    columns: list[list[Cell]] = [[] for _ in header]
    lines: list[int] = []
    faults = {}
    for line, cells in chain(top[start + 1 :], held):
        if _is_header(cells, keys, f"{unit} {line}", name):
            continue
        cells = cells[1:] if is_named else cells
        if separator and not (len(header) <= len(cells) <= longest and width_of(cells) <= widest):
            if len(cells) < len(header) and is_summary(cells):
                warn(f"{name}: {LEFT_OUT.format(f'line {line}')}")
                continue
            count = counted(len(cells), "cell") + " after its name" * is_named
            faults[len(lines)] = f"line {line}: has {count}, and the header has {len(header)}"
            if not lines and not is_named and len(cells) == len(header) + 1:
                faults[0] += ". If every row begins with its name, give --read rows=named"
            cells = ()
        for column, cell in zip(columns, chain(cells, [None] * len(header)), strict=False):
            column.append(cell)
        lines.append(line)
        within(len(lines) * len(header), MOST_CELLS, "cells or more", name, "Divide it")
    if not lines:
        raise OneShotError(name, "has a header, but no rows", "Give a table with rows")
    return Sheet(name, header, columns, lines, unit, separator, faults)
