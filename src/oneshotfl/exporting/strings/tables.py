"""From a table's strings to their part of its rows, as `read_words` and `prepare_table` do it."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np
from onnx import GraphProto

from oneshotfl.data.tables.blanks import blank_words
from oneshotfl.data.tables.cells import MISSING
from oneshotfl.data.tables.ngrams import hash_of
from oneshotfl.data.tables.preparation import TEXT_LENGTH
from oneshotfl.data.tables.values import aliases, exact_keys, read_words
from oneshotfl.exporting.strings.expressions import Array, constant, graph_of, loop, op
from oneshotfl.exporting.strings.hashing import SALT, hashes
from oneshotfl.exporting.strings.ngrams import hashed
from oneshotfl.exporting.strings.normal_forms import name_keys
from oneshotfl.exporting.strings.texts import STRANGE, Texts, read, replacements_by
from oneshotfl.exporting.strings.vectors import (
    arange,
    filled,
    joined,
    nonzero,
    put,
    total,
    translated,
    where,
)
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Table, Text


def table_reader(
    table: Table, tokenize: Callable[[Texts], list[Array]] | None = None
) -> GraphProto:
    """Its outputs are the flag for strange characters, then any categories, then any text."""
    categories = {name: c for name, c in table.structured.items() if isinstance(c, Category)}
    texts = {name: c for name in table.texts if isinstance(c := table.columns[name], Text)}
    groups = [list(names) for names in (categories, texts) if names]
    strings = [joined(*(Array(n).column() for n in names), axis=1).reshape(-1) for names in groups]
    cells = read(*strings)
    flags = [_has_strange(own, len(names)) for own, names in zip(cells, groups, strict=True)]
    outputs = [op("Or", flags[0], flags[-1])]
    if categories:
        outputs.append(_category_block(strings[0], cells[0], list(categories.values())))
    if texts:
        rows = _text_of_rows(cells[-1], list(texts.values()))
        marks = table.preparation == "hashed-v2"
        outputs += (
            tokenize(rows) if tokenize else [(hashed(rows, marks=marks) * TEXT_LENGTH).float32()]
        )
    return graph_of([*categories, *texts], outputs)


def _has_strange(cells: Texts, columns: int) -> Array:
    """For each row. Its cells follow one another, here and below."""
    counts = cells.rows.sum(cells.codes.equals(STRANGE)).reshape(cells.count // columns, columns)
    return op("ReduceSum", counts, [1], keepdims=0) > 0


def _category_block(strings: Array, cells: Texts, columns: Sequence[Category]) -> Array:
    starts = list(accumulate((column.width for column in columns), initial=0))
    places, exact, first_bits = dict[int, int](), dict[int, int](), []
    for number, (column, start) in enumerate(zip(columns, starts, strict=False)):
        own = {value: place for place, value in enumerate(column.values)} | {"": column.width - 1}
        own |= {key: own[value] for key, value in aliases(column).items()}
        places |= dict(zip(_salted(own, number), (start + n for n in own.values()), strict=True))
        exact |= dict.fromkeys(_salted(sorted(exact_keys(column)), number), 1)
        first_bits.append(start + len(column.values))

    keys, cell = _key_hashes(strings, cells, columns), arange(strings.size)
    numbers, row_starts = cell % len(columns), cell // len(columns) * starts[-1]
    if exact:  # as in `read_words`, such a cell stands only for itself
        bare = cells.stripped()
        as_written = hashes(bare.codes, bare.rows.starts, nonzero(bare.is_end))
        keys = where(translated(keys + numbers * SALT, exact, 0) > 0, as_written, keys)
    place = translated(keys + numbers * SALT, places, -1)
    count = strings.size // len(columns)
    block = put(filled(count * starts[-1], 0.0), (row_starts + place).only(place >= 0), 1.0)
    unlisted, bits = nonzero(place < 0), np.arange(UNLISTED_BITS)
    signs = (keys[unlisted].column() // 2**bits % 2 * 2 - 1).reals() / UNLISTED_BITS**0.5
    spots = (row_starts + constant(first_bits)[numbers])[unlisted].column() + bits
    return put(block, spots.reshape(-1), signs.reshape(-1)).reshape(count, starts[-1]).float32()


def _salted(keys: Iterable[str], column: int) -> list[int]:
    salted = np.array(list(map(hash_of, keys)), np.int64) + np.array([column]) * SALT
    return list(salted.tolist())


def _text_of_rows(cells: Texts, columns: Sequence[Text]) -> Texts:
    """A row's cells, with blanks emptied, on a line each."""
    is_blank, numbers = _is_missing(cells), arange(cells.count) % len(columns)
    for number, column in enumerate(columns):
        if blanks := blank_words(column):
            is_blank |= numbers.equals(number) & _category_keys(cells).is_among(blanks)
    cells = cells.emptied(is_blank)
    return cells.overwritten(cells.is_end & (numbers < len(columns) - 1)[cells.rows.owners], "\n")


def _key_hashes(strings: Array, cells: Texts, columns: Sequence[Category]) -> Array:
    """The usual spellings are looked up, which is far quicker. Others are worked out."""
    values = {*MISSING, *(value for one in columns for value in (*one.values, *aliases(one)))}
    usual = sorted(
        {spell(v) for v in values for spell in (str, str.upper, str.title, str.capitalize)}
    )
    keys = read_words(list(usual), Category())
    known = translated(strings, dict(zip(usual, map(hash_of, keys), strict=True)), -1)

    def work_out(_: Array, found: Array) -> tuple[bool, Array]:
        rest = Texts(cells.codes.only((found < 0)[cells.rows.owners]))
        rest = _category_keys(rest.emptied(_is_missing(rest)))
        own = hashes(rest.codes, rest.rows.starts, nonzero(rest.is_end))
        return False, put(found, nonzero(found < 0), own)

    return loop(work_out, [known], total((known < 0).ints()))[0]


def _is_missing(cells: Texts) -> Array:
    """As `is_missing`."""
    short = cells.stripped().cut(max(map(len, MISSING)) + 1)
    return short.replaced(replacements_by(str.lower)).is_among(MISSING)


def _category_keys(cells: Texts) -> Texts:
    """As `category_key`: a whole number loses its leading zeros, and an ending of .0 or ,00."""
    keys = name_keys(cells).squeezed()
    rows, is_point, is_zero = keys.rows, keys.is_in(".,"), keys.is_in("0")
    points = rows.so_far(is_point)
    is_body, is_ending = points.equals(0) & ~keys.is_end, (points > 0) & ~keys.is_end
    body, ending = rows.sum(is_body), rows.sum(is_ending)
    is_whole = (body > 0) & rows.all(keys.is_in("0123456789") | ~is_body)
    zeros = rows.sum(is_ending & is_zero)
    is_whole &= ending.equals(where(zeros > 0, zeros + 1, 0)) & (zeros <= 2)
    counts = (rows.so_far(~is_zero) > 0) | rows.places.equals(body[rows.owners] - 1)
    return keys.only(~is_whole[rows.owners] | (is_body & counts))
