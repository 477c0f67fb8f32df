"""A batch of texts as one vector of code points, and what `str` does to each character."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from oneshotfl.exporting.strings.expressions import Array, constant, op
from oneshotfl.exporting.strings.vectors import (
    Paged,
    Runs,
    any_in_row,
    filled,
    following,
    is_one_of,
    joined,
    nonzero,
    previous,
    put,
    repeated,
    translated,
    where,
)

STRANGE, END = 0x10FFFF, 0x110000
"""A character outside the alphabet, and the code that follows each text. So does any higher."""
_BLOCKS = (range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200))
_PADDING = "none"


@cache
def alphabet() -> dict[str, int]:
    """ONNX can tell a character's code only from a list, at ten bytes each.

    So the empty planes and the two private ones, which are four fifths of all, are left out.
    """
    return {chr(code): code for block in _BLOCKS for code in block}


def codes_of(text: str) -> list[int]:
    return list(map(ord, text))


def table_of(values: Mapping[str, int]) -> Paged:
    """By code point. Every other has 0."""
    table = np.zeros(END + 1, np.int32)
    table[codes_of("".join(values))] = list(values.values())
    return Paged(table)


@cache
def property_of(function: Callable[[str], Any]) -> Paged:
    return table_of({one: value for one in alphabet() if (value := function(one))})


class Replacements:
    """Of single characters, each by any number. Entries count from 1."""

    def __init__(self, changes: Mapping[str, str]) -> None:
        self.entries = table_of({old: n for n, old in enumerate(changes, 1) if len(old) == 1})
        lengths = np.array([1, *map(len, changes.values())], np.int32)
        self.lengths = constant(lengths)
        self.starts = constant(np.int32(lengths.cumsum() - lengths))
        self.codes = constant(np.array([0, *codes_of("".join(changes.values()))], np.int32))


@cache
def replacements_by(function: Callable[[str], str]) -> Replacements:
    return Replacements({one: new for one in alphabet() if (new := function(one)) != one})


@dataclass(frozen=True, eq=False)
class Texts:
    codes: Array

    @property
    def is_end(self) -> Array:
        return self.codes >= END

    @property
    def rows(self) -> Runs:
        """Each text, with its `END`."""
        return Runs(previous(self.is_end, True))

    @property
    def count(self) -> Array:
        return self.rows.starts.size

    @property
    def lengths(self) -> Array:
        return self.rows.lengths - 1

    def has(self, test: Callable[[str], Any]) -> Array:
        return property_of(test)[self.codes] > 0

    def is_in(self, characters: str) -> Array:
        return is_one_of(self.codes, codes_of(characters))

    def only(self, mask: Array) -> "Texts":
        return Texts(self.codes.only(mask | self.is_end))

    def emptied(self, rows: Array) -> "Texts":
        return self.only(~rows[self.rows.owners])

    def cut(self, length: int) -> "Texts":
        return self.only(self.rows.places < length)

    def overwritten(self, mask: Array, character: str) -> "Texts":
        return Texts(where(mask, ord(character), self.codes))

    def inserted(self, mask: Array, codes: list[int]) -> "Texts":
        """With `codes` before each marked place."""
        counts = mask.ints() * len(codes)
        owners, turns = repeated(counts + 1)
        added = constant([*codes, 0])[turns]
        return Texts(where(turns < counts[owners], added, self.codes[owners]))

    def replaced(self, by: Replacements, entries: Array | None = None) -> "Texts":
        entries = by.entries[self.codes] if entries is None else entries
        owners, turns = repeated(by.lengths[entries].ints())
        new = by.codes[by.starts[entries].ints()[owners] + turns].ints()
        return Texts(where(entries[owners] > 0, new, self.codes[owners]))

    def prefixed(self, prefix: str) -> "Texts":
        """Empty texts stay so."""
        return self.inserted(self.rows.is_start & ~self.is_end, codes_of(prefix))

    def lowered(self) -> "Texts":
        """As `str.lower`, whose only rule beyond single characters is for a word's last sigma."""
        counts = ~self.has(_is_case_ignorable)
        rest = self.only(counts)
        is_cased = rest.has(_is_cased)
        is_final = rest.is_in("Σ") & previous(is_cased, False) & ~following(is_cased, False)
        codes = put(self.codes, nonzero(counts).only(is_final), ord("ς"))
        return Texts(codes).replaced(replacements_by(str.lower))

    def stripped(
        self, is_space: Callable[[str], bool] = str.isspace, left: bool = True, right: bool = True
    ) -> "Texts":
        rows, is_solid = self.rows, ~(self.has(is_space) | self.is_end)
        seen, solid = rows.so_far(is_solid), rows.sum(is_solid)[rows.owners]
        return self.only(is_solid | ~((seen.equals(0) & left) | (seen.equals(solid) & right)))

    def squeezed(self) -> "Texts":
        """As `" ".join(text.split())`."""
        is_space = (texts := self.stripped()).has(str.isspace)
        return texts.overwritten(is_space, " ").only(~(is_space & previous(is_space, False)))

    def padded(self, width: Array, padding: int) -> Array:
        """A matrix with a row for each text. None may be longer than `width`."""
        places = (self.rows.owners * width + self.rows.places).only(~self.is_end)
        matrix = put(filled(self.count * width, padding), places, self.codes.only(~self.is_end))
        return matrix.reshape(self.count, width)

    def is_among(self, words: Collection[str]) -> Array:
        width = max(map(len, words)) + 1
        wanted = [codes_of(word) + [END] * (width - len(word)) for word in sorted(words)]
        starts = op("Unsqueeze", self.cut(width).padded(constant(width), END), [1])
        return any_in_row(~any_in_row(~starts.equals(wanted)))


def _is_cased(character: str) -> bool:
    return f"{character}Σ".lower().endswith("ς")


def _is_case_ignorable(character: str) -> bool:
    return _is_cased(f"a{character}") and not _is_cased(character)


def read(*groups: Array) -> list[Texts]:
    """From vectors of strings. They are read together, so that the alphabet is stored once."""
    split = [
        op("Tokenizer", group, mark=0, mincharnum=1, pad_value=_PADDING, separators=[""])
        for group in groups
    ]
    characters = joined(*(one.reshape(-1) for one in split))
    codes = translated(characters, alphabet() | {_PADDING: -1}, STRANGE)
    texts, start = [], constant([0])
    for group, matrix in zip(groups, split, strict=True):
        own = op("Slice", codes, start, start + matrix.size)
        own = own.reshape(group.size, matrix.size // op("Max", group.size, 1))
        ended = joined(own, filled(group.size, END).column(), axis=1).reshape(-1)
        texts.append(Texts(ended.only(ended >= 0)))
        start += matrix.size
    return texts
