"""Guessing what a column holds, from a sample. A guess that could lose something is reported."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.cells import (
    ANY,
    Cell,
    Cells,
    Coded,
    is_limit,
    is_no_answer,
    is_no_quantity,
    number_readings,
    text_of,
)
from oneshotfl.data.tables.dates import date_readings, days_of, moment_of
from oneshotfl.data.tables.findings import LEAST_LISTED
from oneshotfl.data.tables.identifiers import is_titled
from oneshotfl.data.tables.scales import ANY_NUMBER, LEAST_PEOPLE
from oneshotfl.data.tables.values import Values, present
from oneshotfl.formats.columns import Category, Column, Date, Text, category_key

_MOST_TRIED = 2000
_CLEAR_SHARE = 0.8
_MOST_BANDS, _MOST_LEVELS = 6, 25
_LEAST_REPEATS = 3
_WITH_UNIT = re.compile(r"[$€£¥<>~] ?-?[\d.,]+|-?[\d.,]+ ?[^\d\s.,-]{1,5}")
_CODE_TITLE = r"(.* )?(id|code|zip|(zip|post) ?code|plz|icd ?\d*|cpt|loinc|snomed|drg)"
_DATE_TITLE = r".*(date|\b(datum|fecha|dob|dt|born|visit|seen|admitted|discharged)\b|dat$).*"
_OTHERWISE = "If that is wrong, change its type in the task"
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s,;\u3040-\u9fff]+")
"""Chinese and Japanese have no spaces, so each character counts as a word."""
_MAIL = re.compile(r"[^\s@]+@[^\s@]+")
_LEAST_VALUES, _LEAST_FULL_NAMES = 10, 30
_MANY_VALUES = 60
"""More than a country has states, or an ordinary category has levels."""
_NAME_WORDS, _NAME_LENGTH, _ADDRESS_WORDS = 5, 40, 12


def guessed(title: str, cells: Cells, *, has_serials: bool) -> tuple[Column, str | None]:
    """A column without figures or values, and any note. Words among numbers are its `missing`.

    A few stray cells do not make numbers into categories: they are refused on reading.
    """
    held = cells[~cells.where(is_no_quantity)]
    tried = list(held[:: math.ceil(len(held) / _MOST_TRIED) or 1])
    texts = [text_of(cell).strip() for cell in tried]
    words = _repeated_words(held)
    note: str | None = None
    rest = [cell for cell in tried if category_key(text_of(cell)) not in words]
    unanswered = set(map(category_key, cells[cells.where(is_no_answer)].texts()))
    blanks = {"missing": tuple(sorted({*words, *unanswered}))}
    centre = datetime.date(datetime.date.today().year - 45, 1, 1)  # for years of two digits
    dated = Date(centre=centre, scale=1).model_copy(update=blanks)
    is_code = any(re.fullmatch(r"0\d+|true|false", text, re.I) for text in texts)
    is_code |= bool(tried) and all(isinstance(cell, Coded) for cell in tried)
    # Among a few values, >3 is the name of a band, and no laboratory's limit.
    is_code |= any(map(is_limit, tried)) and len(set(texts)) <= _MOST_BANDS
    numbers = np.array([min(ways.values()) for ways in map(number_readings, rest) if ways])
    if not is_code and len(numbers) > _CLEAR_SHARE * len(rest):
        if words and not _words_are_blanks(words, numbers, len(held)):
            note = (
                f"has words among its numbers ({listing(words, 3)}), so it is a category. If they "
                "stand for blanks, make it a number in the task, and list them as missing"
            )
            return Category(), note if len(set(numbers)) > _MOST_BANDS else None
        if span := _as_dates(title, rest, has_serials):
            return dated, f"holds dates, {span}. {_OTHERWISE}"
        if _are_codes(title, numbers):
            return Category(), f"holds codes, not quantities, so it is a category. {_OTHERWISE}"
        return ANY_NUMBER.model_copy(update=blanks), None
    dates = sum(bool(date_readings(cell, dated.centre.year, serials=False)) for cell in rest)
    if dates > _CLEAR_SHARE * len(rest) and len(words) <= _MOST_BANDS:
        return dated, None
    marked = [text for text in texts if _WITH_UNIT.fullmatch(text)]
    is_numeric = len(marked) + len(numbers) > _CLEAR_SHARE * len(tried)
    if marked and is_numeric and len(set(texts)) > LEAST_LISTED:
        note = (
            f"has units or signs, as in '{marked[0]}', so it is not read as numbers. If it should "
            "be, take them out and run init again"
        )
    is_varied = len(set(texts)) > max(LEAST_LISTED, len(texts) / 4)
    is_wordy = 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)
    return Text() if is_varied and is_wordy else Category(), note


def _repeated_words(cells: Cells) -> dict[str, int]:
    counts = Counter[str]()
    for cell, rows in cells.others.counts():
        if isinstance(cell, str) and not re.search(r"\d", cell):
            counts[category_key(cell)] += rows
    return {word: rows for word, rows in counts.items() if rows >= _LEAST_REPEATS}


def _words_are_blanks(words: dict[str, int], numbers: Floats, rows: int) -> bool:
    """A few words among measurements are. Beside a few whole numbers, as X is, they are levels."""
    is_measured = len(set(numbers)) > (_MOST_BANDS if (numbers % 1).any() else _MOST_LEVELS)
    # A task may not name a rare word, so its rows will be refused, and they must be few.
    unnamed = sum(count for count in words.values() if count < LEAST_PEOPLE)
    return is_measured and len(words) <= _MOST_BANDS and unnamed < (1 - _CLEAR_SHARE) * rows


def _as_dates(title: str, cells: Sequence[Cell], has_serials: bool) -> str | None:
    """An example, if the numbers are like 20240131 or are Excel's serials.

    Small serials may instead be SAS's or R's counts of days, so they pass only as birthdays.
    """
    days = []
    for cell in cells:
        if ANY not in (readings := date_readings(cell, 2000, serials=has_serials)):
            return None
        days.append(readings[ANY])
    example = text_of(cells[0]).strip()
    is_named, (low, high) = is_titled(title, _DATE_TITLE), np.quantile(days, [0.05, 0.95])
    may_be_old = re.fullmatch(r"\d{8}", example) or is_titled(title, r".*(birth|born|\bdob\b).*")
    first = days_of(datetime.date(1900 if may_be_old else 1980 if is_named else 1995, 1, 1))
    is_varied = len({day % 10 for day in days}) > LEAST_LISTED  # sums of money are often round
    if first <= low and high <= days_of(datetime.date.today()) + 366 and (is_named or is_varied):
        return f"written as in {example} for {moment_of(days[0]).date()}"
    return None


def _are_codes(title: str, numbers: Floats) -> bool:
    """Whole numbers that repeat, and that are titled as codes or lie as no quantity would.

    The common values of a quantity are round, or have neighbours at a steady distance. Codes are
    long, and come in series, between which lie wide gaps.
    """
    values, counts = np.unique(numbers, return_counts=True)
    if (values % 1).any() or 3 * len(values) > len(numbers):
        return False
    if is_titled(title, _CODE_TITLE):
        return len(values) > 2
    is_common = (counts >= LEAST_LISTED) & (values > 0)
    is_long = is_common & (values >= 1000) & (values % 50 != 0) & (values % 50 != 49)
    if 2 * counts[is_long].sum() <= counts[values > 0].sum() or is_long.sum() < 2:
        return False
    gaps, is_year = np.diff(values[is_common]), (values >= 1700) & (values <= 2100)
    is_uneven = len(gaps) == 1 or gaps.max() > 8 * np.median(gaps)
    has_series = (gaps < values[is_common][1:] / 100).any()
    return bool(is_uneven and has_series and gaps.mean() > 5 and not is_year[is_long].all())


def people_by_value(held: Values, owners: Indices) -> Counter[str]:
    pairs = dict.fromkeys(zip(held.tolist(), owners.tolist(), strict=True))
    return Counter(value for value, _ in pairs)


def are_names(cells: Sequence[Cell], values: Values, owners: Indices) -> bool:
    """Or addresses, in any language. `cells` still have their capitals, which `values` lack.

    Names have a long tail of rare values, unlike a category, and are short and capitalised.
    """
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
    if capitals < _CLEAR_SHARE:  # single words in small letters, of which a task could list few
        is_mostly_rare = 2 * holders[holders < LEAST_PEOPLE].sum() > holders.sum()
        return bool(
            (lengths == 1).mean() > _CLEAR_SHARE and is_mostly_rare and _has_long_tail(holders)
        )
    # A full name may fill many rows, where nothing else shows that they are one person's.
    are_full = len(holders) >= _LEAST_FULL_NAMES and (lengths > 1).mean() > 0.95
    return bool(are_full or _has_long_tail(holders))


def _has_long_tail(holders: Indices) -> bool:
    """From how many people have each value, in rising order."""
    once, twice = (np.count_nonzero(holders == count) for count in (1, 2))
    # Chao's estimate of how many values there are, with those that the sample missed.
    values = len(holders) + once * (once - 1) / (2 * (twice + 1))
    is_nearly_unique = len(holders) >= _CLEAR_SHARE * holders.sum()
    # A few levels that nearly all have make a category, however many slips there are beside them.
    is_spread = holders[-_LEAST_VALUES:].sum() < _CLEAR_SHARE * holders.sum()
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
