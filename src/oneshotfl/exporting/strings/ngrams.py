"""Text as hashed n-grams and marks of its form, as `data.tables.ngrams` makes them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data.tables import ngrams
from oneshotfl.exporting.strings.expressions import Array, constant, op
from oneshotfl.exporting.strings.hashing import SALT, hashes
from oneshotfl.exporting.strings.normal_forms import name_keys
from oneshotfl.exporting.strings.texts import Texts, alphabet, table_of
from oneshotfl.exporting.strings.vectors import (
    Paged,
    Runs,
    arange,
    filled,
    following,
    is_first,
    joined,
    nonzero,
    previous,
    put,
    repeated,
    sums,
    where,
)
from oneshotfl.formats.columns import TEXT_BUCKETS


@dataclass(frozen=True, eq=False)
class _Words:
    letters: Texts
    """Of all words, with nothing between them."""
    runs: Runs
    rows: Array
    """Of each word."""


def hashed(texts: Texts, *, marks: bool) -> Array:
    texts = texts.cut(ngrams.MOST_CHARACTERS)
    words = _words_in(name_keys(texts))
    rows, keys, weights = _grams(words)
    signed = weights * (keys % 2 * 2 - 1).reals()
    block = _unit(_added_up(texts.count, TEXT_BUCKETS, rows, keys // 2 % TEXT_BUCKETS, signed))
    if marks:
        has_words = sums(texts.count, words.rows, 1) > 0
        block = _unit(block + _marks(texts) * has_words.reals().column())
    return block


def _added_up(height: Array, width: int, rows: Array, columns: Any, values: Any) -> Array:
    """A matrix, with each value added at its row and column."""
    places = (rows * width + columns).reshape(-1)
    return sums(height * width, places, values, 0.0).reshape(height, width)


def _unit(block: Array) -> Array:
    return block / op("Max", op("Sqrt", op("ReduceSum", block * block, [1])), 1e-12)


def _words_in(texts: Texts) -> _Words:
    is_letter = texts.has(str.isalnum) | texts.is_in("_")
    stretches = Runs.joining(is_letter)
    is_kept = ~(texts.has(str.isspace) | texts.is_end)
    runs = Runs((stretches.places % ngrams.LONGEST_WORD).equals(0).only(is_kept))
    rows = texts.rows.owners.only(is_kept)[runs.starts]
    return _Words(Texts(texts.codes.only(is_kept)), runs, rows)


def _grams(words: _Words) -> tuple[Array, Array, Array]:
    """Each one's row, hash and weight. All are spans of " one two" or of "<one><two>"."""
    codes, runs, rows = words.letters.codes, words.runs, words.rows
    count, lengths, letter = rows.size, runs.lengths, arange(codes.size)
    spaced = put(filled(codes.size + count, ord(" ")), letter + runs.owners + 1, codes)
    spaces = runs.starts + arange(count)
    ends = spaces + lengths + 1
    paired = nonzero(rows.equals(following(rows, -1)))

    opens = runs.starts + arange(count) * 2
    marked = put(filled(codes.size + count * 2, ord(">")), opens, ord("<"))
    marked = put(marked, letter + runs.owners * 2 + 1, codes)
    sizes = np.array(ngrams.PIECE_LENGTHS)
    is_used = runs.any(codes >= 128).column() | np.isin(sizes, ngrams.ASCII_PIECE_LENGTHS)
    counts = op("Max", lengths.column() + (3 - sizes), 0) * is_used.ints()
    kinds, shifts = repeated(counts.reshape(-1))
    owners = kinds // len(sizes)
    pieces = spaced.size + opens[owners] + shifts

    keys = hashes(
        joined(spaced, marked),
        joined(spaces, spaces[paired] + 1, pieces),
        joined(ends, ends[paired + 1], pieces + constant(sizes)[kinds % len(sizes)]),
    )
    # A word or a pair counts once in its row.
    is_new = is_first(keys[arange(count)] + rows * SALT).reals()
    is_new_pair = is_first(keys[arange(paired.size) + count] + rows[paired] * SALT).reals()
    shares = op("ReduceSum", counts, [1], keepdims=0).reals() ** ngrams.PIECE_POWER
    weights = joined(
        is_new * ngrams.WORD_WEIGHT,
        is_new_pair * ngrams.PAIR_WEIGHT,
        (is_new * shares * ngrams.WORD_WEIGHT)[owners],
    )
    return joined(rows, rows[paired], rows[owners]), keys, weights


def _marks(texts: Texts) -> Array:
    words = _words_in(texts)
    letters, runs = words.letters, words.runs

    def in_row(of_words: Array) -> Array:
        return sums(texts.count, words.rows, of_words.ints())

    is_big, is_upper, is_small = map(letters.has, (str.istitle, str.isupper, str.islower))
    follows_cased = previous(is_big | is_small, False) & ~runs.is_start
    is_misplaced = (is_big & follows_cased) | (is_small & ~follows_cased)
    titles = in_row(runs.any(is_big) & ~runs.any(is_misplaced))
    is_capitals = runs.any(is_upper) & ~runs.any(is_small | (is_big & ~is_upper))
    is_alnum, is_alpha, is_number = (
        runs.all(letters.has(test)) for test in (str.isalnum, str.isalpha, str.isdigit)
    )
    is_digit = texts.has(str.isdecimal)
    digits = Runs.joining(is_digit).so_far(is_digit)
    powers = 2 ** np.arange(ngrams.MOST_CHARACTERS.bit_length())
    bits = op("ReduceSum", (texts.stripped().lengths.column() >= powers).ints(), [1], keepdims=0)

    found = {f"length {count}": bits.equals(count) for count in range(len(powers) + 1)}
    found |= {f"digits {n + 1}": texts.rows.any(digits > n) for n in range(ngrams.MOST_DIGITS)}
    found |= {f"titles {count}": titles >= count for count in ngrams.TITLE_COUNTS}
    found["capitals"] = in_row(is_capitals & (runs.lengths > 1)) > 0
    found["letters and digits"] = in_row(is_alnum & ~(is_alpha | is_number)) > 0

    kinds, signs, marks_of_kinds = _signs()
    kind = where(runs.lengths.equals(1), kinds[letters.codes[runs.starts]], 0)
    held = _added_up(texts.count, len(marks_of_kinds), words.rows, kind, 1.0)
    has_sign = op("MatMul", held, marks_of_kinds) > 0.0
    present = joined(*(one.column() for one in found.values()), has_sign, axis=1).reals()
    buckets, weights = ngrams.spread_marks([*found, *signs])
    rows = arange(texts.count).column()
    return _added_up(texts.count, TEXT_BUCKETS, rows, buckets, (present * weights).reshape(-1))


@cache
def _signs() -> tuple[Paged, list[str], NDArray[np.float64]]:
    """Each character's kind, the marks that signs can have, and which kinds have which."""
    kinds: dict[frozenset[str], int] = {frozenset(): 0}
    numbers = {
        one: kinds.setdefault(frozenset(ngrams.sign_marks(one)), len(kinds))
        for one in alphabet()
        if not one.isalnum()
    }
    marks = sorted(frozenset[str]().union(*kinds))
    return table_of(numbers), marks, np.array([[m in kind for m in marks] for kind in kinds], float)
