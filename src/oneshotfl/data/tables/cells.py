"""A cell, which is text or a typed value, the number that it may hold, and a column of cells.

Python is slow for each cell, so a column does its work in NumPy or once for each distinct cell.
"""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, overload
from unicodedata import normalize

import numpy as np
from numpy.typing import DTypeLike, NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import unguarded
from oneshotfl.data.dataset import Indices

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Coded:
    """A value with the label that a statistics package shows for it."""

    code: str | int | float
    label: str

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Uncomputed:
    """A workbook's formula without a result. Only a column that is used is refused for it."""

    reference: str

    def __str__(self) -> str:
        return f"={self.reference}"


Cell = str | bool | int | float | datetime.datetime | Coded | Uncomputed | None

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"])
LETTERED = frozenset(f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz")
"""Stata's and SAS's kinds of missing value."""
_NO_QUANTITY = MISSING | LETTERED | {"none", "-", "--", "–", "—", "."}
_NO_ANSWER = re.compile(
    r"unk(nown)?|nask|asku|navu?|ni|msk|missing|refused|declined|don.?t know|no (data|answer)|not "
    r"(known|done|asked|available|applicable|recorded|measured|tested|reported|stated|specified)"
)
"""HL7's null flavours, and the same in plain words."""
_MOST_DIGITS, _BLOCK = 19, 2**14
_POWERS = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])
_FEW = 32
"""Comparing with so many values is quicker than searching among them."""
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")

Readings = dict[str, float]
"""What a cell means under each convention that fits it. Under `ANY`, what it means under all."""

ANY = "any"
_CONVENTIONS = {
    name: re.compile(
        rf"(?P<whole>[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}'’ ][0-9]{{3}})+))"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>(?:[eE][+-]?[0-9]+)?)(?P<percent> ?%)?"
    )
    for name, mark, grouping in (("point", ".", ","), ("comma", ",", "."))
}
_LIMIT = re.compile(r"\s*(?:[<>＜＞]=?|[≤≥≦≧⩽⩾])")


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
    if isinstance(value, np.datetime64):  # in nanoseconds, its item is an integer
        return cell_of(value.astype("datetime64[us]").item())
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


def unescaped(text: str) -> str:
    """Excel stores a control character, such as a line's end, as _x000D_."""
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "_x00" in text else text


def is_empty(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str | Coded) and str(cell).strip().lower() in MISSING)


def is_no_answer(cell: Cell) -> bool:
    return isinstance(cell, str) and _NO_ANSWER.fullmatch(cell.strip().lower()) is not None


def is_no_quantity(cell: Cell) -> bool:
    """In a category, "none" and "unknown" are answers. Among numbers and dates they are blanks."""
    is_sign = isinstance(cell, str) and cell.strip().lower() in _NO_QUANTITY
    return cell is None or is_sign or is_no_answer(cell)


def is_limit(cell: Cell) -> bool:
    """As a laboratory writes what lies beyond its reach: <0.5."""
    return isinstance(cell, str) and _LIMIT.match(cell) is not None


def number_readings(cell: Cell) -> Readings:
    """A number as people write it. A limit is read as the number after its sign."""
    if isinstance(cell, Coded):
        return number_readings(cell.code)
    if not isinstance(cell, str):
        return {ANY: float(cell)} if isinstance(cell, int | float) and abs(cell) < 1e300 else {}
    text = (cell[sign.end() :] if (sign := _LIMIT.match(cell)) else cell).strip()
    if not text.isascii():  # NFKC would make 10² into 102
        plain = (c if c.isdigit() and not c.isdecimal() else normalize("NFKC", c) for c in text)
        text = re.sub("[−–]", "-", "".join(plain))
    if text.lower() in ("true", "false"):
        return {ANY: float(text.lower() == "true")}
    readings = {}
    for name, pattern in _CONVENTIONS.items():
        if (parts := pattern.fullmatch(text)) and (parts["whole"].strip("+-") or parts["fraction"]):
            whole = re.sub("[^0-9+-]", "", parts["whole"])
            value = float(f"{whole}.{parts['fraction'] or ''}{parts['exponent']}")
            if math.isfinite(value):
                readings[name] = value / 100 if parts["percent"] else value
    is_same = len(readings) == 2 and readings["point"] == readings["comma"]
    return {ANY: readings["point"]} if is_same else readings


def from_csv(field: bytes) -> str:
    """A field in UTF-8, without its outer quotation marks."""
    return unguarded(unescaped(field.decode().lstrip(" ").replace('""', '"')))


def factorized(values: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """The distinct values, and each value's place among them. Numbers come in rising order."""
    if values.dtype != object:  # several times quicker than NumPy's own inverse
        distinct = np.unique(values, return_counts=True)[0]
        if values.dtype.kind == "f" or len(distinct) > _FEW:
            return distinct, np.searchsorted(distinct, values)
        return distinct, (values > distinct[:, None]).sum(0, np.uint8).astype(np.int64)
    # A column's equal words are mostly one object, so only one of each address need be compared.
    firsts, codes = _first_rows(np.frombuffer(values.tobytes(), np.intp))
    places: dict[Any, int] = {}
    own = [places.setdefault(value, len(places)) for value in values[firsts].tolist()]
    return np.fromiter(places, object, len(places)), np.array(own, np.int64)[codes]


def _first_rows(keys: NDArray[Any]) -> tuple[Indices, Indices]:
    """The row in which each distinct key first appears, in order, and each row's place there."""
    distinct, codes = factorized(keys)
    firsts = np.full(len(distinct), len(keys))
    np.minimum.at(firsts, codes, np.arange(len(keys)))
    return np.sort(firsts), firsts.argsort().argsort()[codes]


class Cells(Sequence[Cell]):
    """The array holds cells, numbers, or a CSV file's fields as bytes in multiples of eight."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        readers: dict[str, Callable[[Any], Cell]] = {"S": from_csv, "f": cell_of}
        self._cell: Callable[[Any], Cell] = readers.get(array.dtype.kind, lambda cell: cell)

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Cells":
        return cells if isinstance(cells, Cells) else cls(np.fromiter(cells, object))

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Cell]:
        return map(self._cell, self.array.tolist())

    @overload
    def __getitem__(self, rows: int) -> Cell: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any]) -> "Cells": ...
    def __getitem__(self, rows: int | slice | NDArray[Any]) -> "Cell | Cells":
        if not isinstance(rows, slice | np.ndarray):
            return self._cell(self.array.item(rows))
        is_whole = isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all()
        return self if is_whole else Cells(np.ascontiguousarray(self.array[rows]))

    @cached_property
    def distinct(self) -> tuple[list[Cell], Indices]:
        """The distinct cells in the order in which they first appear, and each row's among them."""
        keys = self.array
        if keys.dtype.kind == "S":  # integers sort far faster than strings
            keys, *others = keys.view(np.uint64).reshape(-1, keys.itemsize // 8).T
            for part in others:
                keys = factorized(keys)[1] * len(self) + factorized(part)[1]
        elif keys.dtype == object and bool in set(map(type, keys.tolist())):  # True equals 1
            keys = np.fromiter(zip(map(type, self), self, strict=True), object, len(self))
        firsts, codes = _first_rows(keys)
        return list(self[firsts]), codes

    def counts(self) -> Iterator[tuple[Cell, int]]:
        cells, codes = self.distinct
        return zip(cells, np.bincount(codes).tolist(), strict=True)

    def mapped(self, function: Callable[[Cell], Any], dtype: DTypeLike = object) -> NDArray[Any]:
        cells, codes = self.distinct
        return np.fromiter(map(function, cells), dtype, len(cells))[codes]

    def texts(self) -> list[str]:
        texts: list[str] = self.mapped(text_of).tolist()
        return texts

    def where(self, test: Callable[[Cell], bool]) -> Mask:
        """For a test that no number passes."""
        found = self.is_other.copy()
        found[self.is_other] = self.others.mapped(test, bool)
        return found

    @cached_property
    def is_other(self) -> Mask:
        """Whether each cell is other than a plain number."""
        return np.asarray(np.isnan(self.plain_numbers[0]) & np.isnan(self.plain_numbers[1]))

    @cached_property
    def others(self) -> "Cells":
        return self[self.is_other]

    @cached_property
    def plain_numbers(self) -> tuple[Floats, Floats]:
        """As read with a decimal point and with a decimal comma, or NaN.

        This is `number_readings` for up to 19 digits, with perhaps a minus sign and one mark.
        """
        if self.array.dtype.kind == "S":
            both = np.empty((2, len(self)))
            for at in range(0, len(self), _BLOCK):
                both[:, at : at + _BLOCK] = _plain_numbers(self.array[at : at + _BLOCK])
            return both[0], both[1]
        is_typed = self.array.dtype != object
        values = self.array.astype(float) if is_typed else np.full(len(self), np.nan)
        values[np.abs(values) >= 1e300] = np.nan
        return values, values


def _plain_numbers(fields: NDArray[np.bytes_]) -> tuple[Floats, Floats]:
    # Characters × rows, so that each step below is one pass over adjacent bytes.
    text = np.ascontiguousarray(fields.view(np.uint8).reshape(-1, fields.itemsize).T)
    if (text[0] > ord("9")).all():  # words
        return (np.full(len(fields), np.nan),) * 2
    text = text[: max(2, np.count_nonzero(text.any(1)))]
    digits = text - np.uint8(ord("0"))
    is_digit, is_point, is_comma = digits < 10, text == ord("."), text == ord(",")
    is_mark, is_negative = is_point | is_comma, text[0] == ord("-")
    kinds = text > 0, is_digit, is_mark
    length, count, marks = (one.view(np.uint8).sum(0, np.uint8) for one in kinds)
    is_plain = (count + marks + is_negative == length) & (marks <= 1)
    is_plain &= (count > 0) & (count <= _MOST_DIGITS)
    whole, decimals = np.zeros(len(fields), np.uint64), np.zeros(len(fields), np.uint8)
    is_after = np.zeros(len(fields), bool)
    for place in range((length * is_plain).max()):
        whole *= is_digit[place] * np.uint8(9) + np.uint8(1)
        whole += digits[place] * is_digit[place]
        is_after |= is_mark[place]
        decimals += is_after & is_digit[place]
    value = _quotient(whole * is_plain, _POWERS.take(decimals, mode="clip"))
    value *= 1 - 2 * is_negative.view(np.int8)
    value[~is_plain] = np.nan
    # The mark may instead divide thousands, as in 1,234 but not in 0,234 or 1234,567.
    is_leading = text[0] * ~is_negative + text[1] * is_negative != ord("0")
    is_grouped = (decimals == 3) & (count > 3) & (count <= 6) & is_leading
    other = np.rint(value * np.array([np.nan, 1, 1000]).take((marks == 0) + 2 * is_grouped))
    if not (has_comma := is_comma.any(0)).any():
        return value, other
    return np.where(has_comma, other, value), np.where(has_comma, value, other)


def _quotient(whole: NDArray[np.uint64], power: Floats) -> Floats:
    """Rounded as `float` rounds the text, though a whole number over 2⁵³ is no float itself."""
    rounded = whole.astype(float)
    quotient = rounded / power
    if whole.max() <= 2**53:
        return np.asarray(quotient)
    # Dekker's (1971) halves multiply exactly, which gives the division's remainder.
    left, right = ((2**27 + 1) * x - ((2**27 + 1) * x - x) for x in (quotient, power))
    rest = rounded - left * right - left * (power - right) - (quotient - left) * right
    rest -= (quotient - left) * (power - right)
    lost = (whole - rounded.astype(np.uint64)).astype(np.int64)
    return np.asarray(quotient + (rest + lost) / power)
