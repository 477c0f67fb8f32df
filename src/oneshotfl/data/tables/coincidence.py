"""Whether a table's equal rows could be different people who happen to agree."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.cells import factorized
from oneshotfl.data.tables.values import Values
from oneshotfl.formats.columns import Table

_CHANCE, _MOST_EXPECTED = 1e-3, 0.05
_EARLIER = 8
"""A column may depend on any of so many columns before it."""
_LEAST_WORDS, _MOST_EQUAL_TEXTS = 5, 100
"""A shorter or a commoner text is a stock phrase, and tells no more than a category."""


def beyond_chance(values: Mapping[str, Values], sizes: Indices, table: Table) -> NDArray[np.bool_]:
    """For each distinct row, which stands `sizes` times, whether its repeats are one person's.

    A row's chance is a product over its columns. Each factor is the share of distinct rows with
    that value, or their share among those that agree with it so far, or in one earlier column,
    whichever is largest. So columns that go together count once.
    """
    count = len(sizes)
    codes = {name: factorized(column)[1] for name, column in values.items()}
    shares = {name: np.bincount(own)[own] / count for name, own in codes.items()}
    expected, is_usual = np.full(count, float(count)), np.ones(count, bool)
    most = np.minimum(_CHANCE ** (1 / np.maximum(sizes - 1, 1)), _MOST_EXPECTED)
    so_far, earlier = np.zeros(count, np.int64), list[Indices]()
    # Columns that repeat each other are equally varied, so this order brings them together.
    for name in sorted(codes, key=lambda name: np.log(shares[name]).sum()):
        own, column = codes[name], values[name]
        rows = np.bincount(own, sizes)[own]
        is_usual &= (2 * rows > sizes.sum()) & (shares[name] * count > 1.5)
        share = shares[name]
        if name in table.texts:
            is_asked = (sizes > 1) & (rows <= _MOST_EQUAL_TEXTS) & (share * count < 1.5)
            share = np.minimum(share, _chance_of_words(column, is_asked))
        given = [
            (_agreeing(other * (own.max() + 1) + own) - 1 + share) / _agreeing(other)
            for other in (so_far, *earlier[-_EARLIER:])
        ]
        is_blank = column == "" if column.dtype == object else np.isnan(column)
        expected *= np.where(is_blank, 1, np.max([share, *given], 0))
        so_far, earlier = factorized(so_far * (own.max() + 1) + own)[1], [*earlier, own]
        if ((expected < most) & ~is_usual)[sizes > 1].all():
            break
    # The row of nothing but usual values, such as "no" throughout, is that of all who are well.
    return (sizes > 1) & (expected < most) & ~is_usual


def _agreeing(codes: Indices) -> Indices:
    """For each row, how many have its code."""
    codes = factorized(codes)[1] if codes.max() > 8 * len(codes) else codes
    return np.bincount(codes)[codes]


def _chance_of_words(texts: Values, is_asked: NDArray[np.bool_]) -> NDArray[np.float64]:
    """That another text has all of a text's words."""
    words = [set(re.findall(r"\w+", text.lower())) for text in texts.tolist()]
    holders = Counter(word for own in words for word in own)
    chances = np.ones(len(texts))
    for row in np.flatnonzero(is_asked).tolist():
        if len(words[row]) >= _LEAST_WORDS:
            chances[row] = np.prod([holders[word] / len(texts) for word in sorted(words[row])])
    return chances
