"""Telling names and addresses by what a column holds, whatever its title and language.

They have a long tail of rare values, which a category lacks, and are short and capitalised, which
free text is not.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.cells import Cell, text_of
from oneshotfl.data.tables.scales import LEAST_PEOPLE
from oneshotfl.data.tables.values import Values, present

_WORD = re.compile(r"[\u3040-\u9fff]|[^\s,;\u3040-\u9fff]+")
"""Chinese and Japanese have no spaces, so each character counts as a word."""
_MAIL = re.compile(r"[^\s@]+@[^\s@]+")
_MOST_TRIED = 2000
_LEAST_VALUES, _LEAST_FULL_NAMES = 10, 30
_MANY_VALUES = 60
"""More than a country has states, or an ordinary category has levels."""
_NAME_WORDS, _NAME_LENGTH, _ADDRESS_WORDS = 5, 40, 12
_MOST = 0.8


def people_by_value(held: Values, owners: Indices) -> Counter[str]:
    pairs = dict.fromkeys(zip(held.tolist(), owners.tolist(), strict=True))
    return Counter(value for value, _ in pairs)


def are_names(cells: Sequence[Cell], values: Values, owners: Indices) -> bool:
    """Or addresses. `cells` still have their capitals, and `values` join their spellings."""
    rows = np.flatnonzero(present(values))
    holders = np.sort(list(people_by_value(values[rows], owners[rows]).values()))
    if len(holders) < _LEAST_VALUES:
        return False
    spellings = {values[row]: text_of(cells[row]).strip() for row in rows.tolist()}
    texts = list(spellings.values())[:_MOST_TRIED]
    words = [_WORD.findall(text) for text in texts]
    lengths = np.array(list(map(len, words)))
    capitals = _capitalised([word for own in words for word in own])
    if np.mean([bool(_MAIL.fullmatch(text)) for text in texts]) > 0.5:
        return True
    if np.mean([bool(re.search(r"\d", text)) for text in texts]) > 0.5:
        return 2 * len(holders) >= holders.sum() and _are_addresses(words)
    if np.quantile(lengths, 0.9) > _NAME_WORDS or np.median(list(map(len, texts))) > _NAME_LENGTH:
        return False
    if capitals < _MOST:  # single words in small letters, of which a task could list few
        is_mostly_rare = 2 * holders[holders < LEAST_PEOPLE].sum() > holders.sum()
        return bool((lengths == 1).mean() > _MOST and is_mostly_rare and _has_long_tail(holders))
    # A full name may fill many rows, where nothing else shows that they are one person's.
    are_full = len(holders) >= _LEAST_FULL_NAMES and (lengths > 1).mean() > 0.95
    return bool(are_full or _has_long_tail(holders))


def _has_long_tail(holders: Indices) -> bool:
    """From how many people have each value, in rising order."""
    once, twice = (np.count_nonzero(holders == count) for count in (1, 2))
    # Chao's estimate of how many values there are, with those that the sample missed.
    values = len(holders) + once * (once - 1) / (2 * (twice + 1))
    is_nearly_unique = len(holders) >= _MOST * holders.sum()
    # A few levels that nearly all have make a category, however many slips there are beside them.
    is_spread = holders[-_LEAST_VALUES:].sum() < _MOST * holders.sum()
    is_rare = np.median(holders) < LEAST_PEOPLE
    return bool(is_nearly_unique or (values >= _MANY_VALUES and is_spread and is_rare))


def _are_addresses(words: list[list[str]]) -> bool:
    """Or telephone numbers. One word with a digit is rather a code."""
    lengths = np.array(list(map(len, words)))
    every = [word for own in words for word in own]
    if np.median(lengths) == 1:
        return False
    # Short words, as in "rue de la Paix", are small in an address too.
    long = [word for word in every if len(word) > 3 and word[0].isalpha()]
    return bool(np.quantile(lengths, 0.9) <= _ADDRESS_WORDS and _capitalised(long or every) > 0.6)


def _capitalised(words: list[str]) -> float:
    """The share that begin with no small letter, which holds too in scripts that have none."""
    return sum(not word[0].islower() for word in words) / max(len(words), 1)
