"""The graph that reads strings gives the very rows that `predict` prepares. Nothing is traced."""

import functools
import unicodedata

import numpy as np
import pytest

from oneshotfl.data.tables.preparation import prepare_table
from oneshotfl.data.tables.values import read_words
from oneshotfl.encoders.pretrained.onnx_file import session_of
from oneshotfl.exporting.inputs.tables import WORDS
from oneshotfl.exporting.strings.expressions import serialised
from oneshotfl.exporting.strings.tables import table_reader
from oneshotfl.exporting.strings.texts import alphabet
from oneshotfl.formats.columns import Category, Table, Text

AWKWARD = [
    *WORDS,
    *["", " ", "NA", " n/A\u2003", "ＮＡ", "nulls", "\\N", "?", "\0", "a\0b", "\x1c\x85", "none"],
    *["İZMİR", "i\u0307zmir", "izmir", "STRASSE", "STRAẞE", "new   york", "NEW\u00a0YORK\r\n"],
    *["7", "007", "7.0", "7,00", "7.000", "7.", ".0", "7.0.0", "7.01", "70", "00", "0.0", "７"],
    *["-99", "Not  Asked", "a\rb", "a_x000D_b", "ǅungla ǄUNGLA", "A1b Ⅷ ⓐ Ⓐ", "x² ²³ ٣٣ ½"],
    *["a\u0302\u0323", "a\u0323\u0302\u0301", "\u0301a", "ᾼ\u0301", "\u1112\u1161\u11ab", "ﷺ"],
    *["\u0cc6\u0cc2\u0cd5", "One Two Three Four", "123456 _ __", "🫨\ue000𠀀\U000e0067"],
    *["x" * 127, "x" * 128, "x" * 129, "y" * 256, "𐐀" * 90, "so so so so", "Σ ΑΣ ΑΣ.Α Α'Σ"],
]


def running(graph):
    session = session_of(serialised(graph))
    return lambda **cells: session.run(None, {n: np.array(x, object) for n, x in cells.items()})


@functools.cache
def characters_by_kind():
    kinds = {}
    for one in alphabet():
        kinds.setdefault(unicodedata.category(one), []).append(one)
        if unicodedata.decomposition(one):
            kinds.setdefault("parts", []).append(unicodedata.normalize("NFD", one))
        if unicodedata.combining(one):
            kinds.setdefault("marks", []).append(one)
    return kinds


def jumbles(count, extra=()):
    """Characters of every category, and many that compose, among pieces of ordinary text."""
    rng, kinds = np.random.default_rng(0), characters_by_kind()
    common = [kinds["parts"], kinds["marks"], [*WORDS, *extra], "aZ07., ", " "]
    pools = [*kinds.values(), *common * 8]
    drawn = (rng.integers(len(pools), size=rng.integers(12)) for _ in range(count))
    return ["".join(pools[n][rng.integers(len(pools[n]))] for n in row) for row in drawn]


def check_rows(run, table, **cells):
    values = {name: read_words(cells[name], column) for name, column in table.columns.items()}
    is_strange, *blocks = run(**cells)
    expected = prepare_table(values, table, slice(None))
    np.testing.assert_allclose(np.concatenate(blocks, 1), expected, atol=1e-5)
    assert not is_strange.any()


@pytest.fixture(scope="module")
def mixed():
    listed = ["İzmir", "Straße", "New York", "7", "0", "na", "-99", "a_x000D_b", "ậ", "한"]
    columns = {
        "city": Category(values=listed, missing=[-99, "not asked"]),
        "free": Category(),
        "title": Text(missing=["not asked", 7]),
        "words": Text(),
    }
    table = Table(columns=columns, preparation="hashed-v2")
    return running(table_reader(table)), table


def test_categories_and_text_in_any_spelling(mixed):
    cells = AWKWARD + jumbles(600)
    check_rows(*mixed, city=cells, free=cells[::-1], title=cells, words=cells[::-1])


@pytest.mark.parametrize("cell", ["", " ", "?", "!", "a", "İzmir", "unlisted"])
def test_a_row_alone_with_nothing_or_little_to_hash(mixed, cell):
    check_rows(*mixed, city=[cell], free=[cell], title=[""], words=[cell])


def test_only_the_start_of_a_very_long_text_is_read(mixed):
    long = " " * 99_990 + "one two three four"
    check_rows(*mixed, city=["7", ""], free=["", ""], title=["", "A"], words=[long, "b"])


def test_a_character_that_onnx_cannot_tell_flags_its_row(mixed):
    cells = ["a", "\U000f0001", "a"]
    flags = mixed[0](city=cells, free=["a"] * 3, title=["a"] * 3, words=np.roll(cells, 1))[0]
    assert flags.tolist() == [False, True, True]


def test_values_that_the_task_keeps_apart_stay_apart():
    columns = {"a": Category(values=["AA", "Aa", "aa", "058", "0058", "x"]), "b": Category()}
    table, cells = Table(columns=columns), ["AA", " Aa\t", "aa", "aA", "058", "0058", "58", "X", ""]
    check_rows(running(table_reader(table)), table, a=cells, b=cells)


def test_text_of_the_first_release_has_no_marks():
    table = Table(columns={"text": Text()}, preparation="hashed-v1")
    check_rows(running(table_reader(table)), table, text=AWKWARD)
