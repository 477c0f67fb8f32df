"""A table's cells under its header, and how they are told from titles and totals around them."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from oneshotfl.common.errors import NoLabelsError, OneShotError, warn
from oneshotfl.common.limits import MOST_CELLS, MOST_COLUMNS, within
from oneshotfl.common.names import name_key, positions
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Indices
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import (
    Cell,
    Cells,
    Uncomputed,
    is_empty,
    is_no_quantity,
    number_readings,
    text_of,
    unescaped,
)
from oneshotfl.data.tables.decoding import NAME_ENCODING
from oneshotfl.formats.columns import column_key

LABEL_NAMES = ("label", "class")
TOP_ROWS = 100
"""The header is looked for among this many rows."""
_LEAST_NAMED_ROWS = 5

Row = tuple[int, Sequence[Cell]]
"""A line's number, and its cells."""
TOTALS_NOTE = "left out {}, which sums up other rows."
_TOTAL = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|mean|average|avg|median|count)( \(.*\))?"
    r"|(gesamt)?summe|gesamt(ergebnis)?|insgesamt|mittelwert|somme|moyenne|total g[eé]n[eé]ral"
    r"|total[et]|totaal|suma|soma|summa|razem|celkem|toplam|yhteensä|итого|всего|σ"
    r"|[合総总總小][計计]|平均|합계|총계"
)
_MOST_AT_THE_END = 4
_LEAST_SUMMED = 5


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    columns: list[Cells]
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
    guessed_encoding: str | None = None
    has_serials: bool = True
    """Whether a number may be a date as Excel counts them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", list(map(Cells.of, self.columns)))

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

    def column(self, name: str, remedy: str = "Name one of those") -> Cells:
        return self.columns[self.places([name], remedy)[0]]

    def places(
        self, names: Sequence[str], remedy: str, if_absent: type[OneShotError] = OneShotError
    ) -> list[int]:
        """The exact spelling comes first, as for all names."""
        alike = sorted({place for name in names for place in self._places.get(_key(name), ())})
        titles = [self.header[place] for place in alike]
        found, uses = positions(names, titles, _key), Counter(titles)
        for name, at in zip(names, found, strict=True):
            twins = [self.header[place] for place in self._places.get(_key(name), ())]
            if len(twins) > 1 and (at < 0 or uses[titles[at]] > 1):
                both = " and ".join(map(repr, dict.fromkeys(twins) if at < 0 else [titles[at]]))
                raise self.refusal(f"has two columns named {both}", f"Leave only one '{name}'")
        if missing := [name for name, at in zip(names, found, strict=True) if at < 0]:
            close = difflib.get_close_matches(missing[0], self.header, n=1)
            if self.guessed_encoding and not missing[0].isascii():
                remedy = f"It was read as {self.guessed_encoding}. {NAME_ENCODING}"
            elif close:
                remedy = f"Is '{close[0]}' meant to be '{missing[0]}'? {remedy}"
            header = listing(f"{name:.40}" for name in self.header)
            cause = f"has no column {listing(map(repr, missing))} (its header is {header})"
            raise self.refusal(cause, remedy, if_absent)
        typed = (own for at in found if (own := self.columns[alike[at]]).array.dtype == object)
        for cell in (c for own in typed for c in own.distinct[0] if isinstance(c, Uncomputed)):
            raise OneShotError(
                self.name,
                f"has a formula without a result, in {cell.reference}: it was never computed",
                "Open it in a spreadsheet program, recalculate all, and save it again",
            )
        return [alike[at] for at in found]

    def label_place(self, label: str | None) -> int:
        usual = [name for name in LABEL_NAMES if self.has(name)]
        if label is None and len(usual) != 1:
            cause = f"does not say which column is the label (of {listing(self.header)})"
            raise self.refusal(cause, "Name it with --label COLUMN", NoLabelsError)
        parts = re.findall(r"[^,;+\[\]'\"\s][^,;+\[\]'\"]*", label or "")
        if label and not self.has(label) and len(parts) > 1 and all(map(self.has, parts)):
            raise OneShotError(
                "--label",
                f"names {len(parts)} columns, and a row has one label",
                "If they are one-hot, add a column that holds the name of the one that is set. If "
                "a row may have several, make a task for each",
            )
        return self.places(
            [label or usual[0]], "Name the label's column with --label", NoLabelsError
        )[0]

    def group_place(self, group: str, label: str | None) -> int:
        place = self.places([group], "Name the column of groups with --group")[0]
        if self.given_labels is None and place == self.label_place(label):
            cause = f"its label, '{group}', cannot be the group too"
            raise OneShotError(self.name, cause, "Name another column")
        return place

    def labels(self, label: str | None) -> Cells:
        given = self.given_labels
        return self.columns[self.label_place(label)] if given is None else Cells.of(given)

    def lacks_header(self) -> bool:
        """Whether half of the titles are like the cells below: numbers, or values that recur."""
        numbers = [min(number_readings(title).values(), default=None) for title in self.header]
        rising = [number for number in numbers if number is not None]
        if len(rising) > 2 and all(one < other for one, other in pairwise(rising)):
            return False  # titles such as years, wavelengths or 0, 1, 2
        alike = sum(
            number is not None or title in cells[:1000].texts()
            for title, number, cells in zip(self.header, numbers, self.columns, strict=True)
        )
        return 0 < len(self.header) <= 2 * alike

    def refusal(
        self, cause: str, remedy: str, kind: type[OneShotError] = OneShotError
    ) -> OneShotError:
        """For a fault of the header, unless there is no header at all."""
        if self.lacks_header():
            first = listing((f"{name:.40}" for name in self.header), 4)
            cause = f"seems to have no header, since its first row ({first}) is like the others"
            return OneShotError(self.name, cause, "Add a first line that names the columns")
        return kind(self.name, cause, remedy)


def _key(name: str) -> str:
    """An earlier task may spell a name with Excel's escapes."""
    return column_key(unescaped(name))


def check_size(rows: int, columns: int, name: str) -> None:
    within(columns, MOST_COLUMNS, "columns", name, "Leave out those that are not needed")
    within(rows * columns, MOST_CELLS, "cells or more", name, "Divide it")
    if not columns:
        raise OneShotError(name, "is empty", "Save it again, with a header and rows")


class Grid:
    """A file's rows, which may differ in length, before its header is known."""

    def __init__(self, name: str, rows: Iterable[Row]) -> None:
        self._rows: list[Sequence[Cell]] = []
        lines, size = [], 0
        for line, cells in (row for row in rows if width_of(row[1])):
            within(size := size + len(cells), MOST_CELLS, "cells or more", name, "Divide it")
            self._rows.append(cells)
            lines.append(line)
        self.lines: Indices = np.array(lines, np.int64)
        self.lengths: Indices = np.array(list(map(len, self._rows)), np.int64)

    def row(self, row: int) -> Sequence[Cell]:
        return self._rows[row]

    def columns(self, places: range, rows: Indices) -> list[Cells]:
        """Blank for the row -1, and for a row that is too short."""
        held = [self._rows[row] if row >= 0 else () for row in rows.tolist()]
        return [Cells.of(own[at] if at < len(own) else None for own in held) for at in places]


def width_of(cells: Sequence[Cell]) -> int:
    """Up to the last cell that holds something."""
    return next((n for n in range(len(cells), 0, -1) if not is_empty(cells[n - 1])), 0)


def find_header(top: Sequence[Row], sought: Iterable[str]) -> tuple[int, int]:
    """Which of these rows is the header, and how many of the sought names it has.

    Without any of them, it is the first row that is about as full as the rest: titles are not.
    """
    keys = set(map(_key, sought)) - {""}
    filled = [sum(not is_empty(cell) for cell in cells) for _, cells in top]
    usual = _commonest(filled)
    scores = []
    for (_, cells), count in zip(top, filled, strict=True):
        matches = len(keys.intersection(map(column_key, map(text_of, cells)))) if keys else 0
        scores.append((matches, count > usual / 2, count >= usual - 1))
        if scores[-1] == (len(keys), True, True):  # no later row could do better
            break
    best = scores.index(max(scores))
    return best, scores[best][0]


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


def sheet_of_grid(
    name: str, grid: Grid, sought: Sequence[str], separator: str | None, spelling: Spelling
) -> Sheet:
    """Titles, empty rows and repeats of the header are passed over.

    With a `separator`, a row's length tells whether its cells are in their places.
    """
    held = ((row, cells) for row in range(len(grid.lines)) if width_of(cells := grid.row(row)))
    top = list(islice(held, TOP_ROWS))
    check_size(0, len(top), name)
    start, _ = find_header(top, sought)
    first, names = top[start]
    header = [text_of(cell).strip() for cell in names[: width_of(names)]]
    rows, unit = np.arange(first + 1, len(grid.lines)), "line" if separator else "row"
    above = [row for row, cells in top[:start] if sum(map(bool, cells)) >= max(3, len(header))]
    if above:
        shown = listing(map(str, grid.lines[above]), 3)
        warn(f"{name}: passed over what stands above the header ({unit} {shown}).")

    keys, body = list(map(column_key, header)), [cells for _, cells in top[start + 1 :]]
    is_named = spelling.rows == "named" or (
        separator is not None and _has_row_names(name, len(header), body, separator)
    )
    body = [cells[is_named:] for cells in body if len(cells) > is_named] or [names]
    # Some programs end every row with a separator. In one row alone, it means shifted cells.
    longest = max(len(names), _commonest(map(len, body)))
    widest = max(len(header), min(len(names), _commonest(map(width_of, body))))
    check_size(len(rows), longest, name)
    own_places = range(is_named, is_named + len(header))
    columns = grid.columns(own_places, rows)

    # Only a row that may be empty, a header or out of shape needs a look of its own.
    is_odd = grid.lengths[rows] != longest + is_named
    is_odd |= columns[-1].where(is_empty) & columns[0].where(is_empty)
    is_odd |= columns[-1].where(lambda cell: column_key(text_of(cell)) in keys)
    is_odd |= np.isin(columns[-1].plain_numbers[0], [*number_readings(keys[-1]).values()])
    for extra in grid.columns(range(is_named + widest, is_named + longest), rows):
        is_odd |= ~extra.where(is_empty)
    is_kept, faults = np.ones(len(rows), bool), {}
    for at in np.flatnonzero(is_odd).tolist():
        cells, line = grid.row(rows[at]), f"{unit} {grid.lines[rows[at]]}"
        if not width_of(cells) or _is_header(cells, keys, line, name):
            is_kept[at] = False
            continue
        cells = cells[is_named:]
        if not separator or (len(header) <= len(cells) <= longest and width_of(cells) <= widest):
            continue
        if len(cells) < len(header) and is_summary(cells):
            warn(f"{name}: {TOTALS_NOTE.format(line)}")
            is_kept[at] = False
            continue
        count = counted(len(cells), "cell") + " after its name" * is_named
        faults[at] = f"{line}: has {count}, and the header has {len(header)}"
        if at == is_kept.argmax() and not is_named and len(cells) == len(header) + 1:
            faults[at] += ". If every row begins with its name, give --read rows=named"
    lines, places = grid.lines[rows[is_kept]].tolist(), np.cumsum(is_kept) - 1
    if faults:
        rows[list(faults)] = -1
        columns = grid.columns(own_places, rows)
    faults = {int(places[at]): fault for at, fault in faults.items()}
    return Sheet(name, header, [own[is_kept] for own in columns], lines, unit, separator, faults)


def _commonest(counts: Iterable[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def is_summary(cells: Sequence[Cell]) -> bool:
    """By the row alone: its one word is such as Total, and the rest are numbers or blank."""
    words = [cell for cell in cells if not _is_figure(cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(name_key(text_of(words[0])).rstrip(".: ")))


def rows_before_totals(columns: Sequence[Sequence[Cell]]) -> int:
    """How many rows are left once those of totals are taken off the end."""
    rows = first = len(columns[0])
    while first > max(2, rows - _MOST_AT_THE_END) and is_summary([c[first - 1] for c in columns]):
        first -= 1
    tried = range(first, rows) if first < rows else range(max(_LEAST_SUMMED, rows - 1), rows)
    return next((row for row in tried if _sums_up(columns, row)), rows)


def _sums_up(columns: Sequence[Sequence[Cell]], row: int) -> bool:
    """Total is also a kind of surgery and a brand of fuel, so the word alone is not enough."""
    cells = [column[row] for column in columns]
    filled = [column for column in columns if not is_no_quantity(column[row])]
    leaves_out = (
        is_no_quantity(column[row]) and not any(map(is_no_quantity, column[:row]))
        for column in columns
    )
    if not is_summary(cells):
        are_figures = bool(filled) and all(map(_is_figure, cells))
        return are_figures and any(leaves_out) and all(_is_sum(column, row) for column in filled)
    (worded,) = (column for column in columns if not _is_figure(column[row]))
    if worded[row] in worded[:row]:
        return False
    is_among_figures = _is_figure(worded[0]) and all(map(_is_figure, worded[:row]))
    return is_among_figures or any(leaves_out) or any(_is_sum(column, row) for column in filled)


def _is_figure(cell: Cell) -> bool:
    return is_no_quantity(cell) or isinstance(cell, Uncomputed) or bool(number_readings(cell))


def _is_sum(column: Sequence[Cell], row: int) -> bool:
    """Of several numbers above it, under either convention, and but for rounding."""
    if not (totals := number_readings(column[row])):
        return isinstance(column[row], Uncomputed)
    readings = [ways for ways in map(number_readings, column[:row]) if ways]
    for convention in ("point", "comma"):
        total, *parts = (ways.get(convention, max(ways.values())) for ways in (totals, *readings))
        is_of_several = sum(map(bool, parts)) > 2 and min(parts) >= 0
        if is_of_several and math.isclose(sum(parts), total, rel_tol=2e-3):
            return True
    return False
