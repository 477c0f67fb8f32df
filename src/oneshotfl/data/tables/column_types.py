"""Guessing a column's type from a sample. A guess that could lose something is said aloud."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.common.wording import listing
from oneshotfl.data.tables.cells import Cell, Cells, Coded, is_no_answer, is_no_quantity, text_of
from oneshotfl.data.tables.dates import date_readings, days_of, moment_of
from oneshotfl.data.tables.findings import LEAST_LISTED
from oneshotfl.data.tables.numbers import ANY, is_limit, number_readings
from oneshotfl.data.tables.people import plain_title
from oneshotfl.data.tables.scales import ANY_NUMBER, LEAST_PEOPLE
from oneshotfl.formats.columns import Category, Column, Date, Text, category_key

_MOST_TRIED = 2000
_CLEAR_SHARE = 0.8
_MOST_BANDS, _MOST_LEVELS = 6, 25
_LEAST_REPEATS = 3
_WITH_UNIT = re.compile(r"[$€£¥<>~] ?-?[\d.,]+|-?[\d.,]+ ?[^\d\s.,-]{1,5}")
_CODE_TITLE = re.compile(r"(.* )?(id|code|zip|(zip|post) ?code|plz|icd ?\d*|cpt|loinc|snomed|drg)")
_DATE_TITLE = re.compile(r"date|\b(datum|fecha|dob|dt|born|visit|seen|admitted|discharged)\b|dat$")
_OTHERWISE = "If that is wrong, change its type in the task"


class Guess(NamedTuple):
    column: Column
    """Without figures or values. Its `missing` holds the words that stand among its numbers."""
    note: str | None = None


def guessed(title: str, cells: Cells, *, has_serials: bool) -> Guess:
    """A few stray cells do not make numbers into categories: they are refused on reading."""
    held = cells[~cells.where(is_no_quantity)]
    tried = list(held[:: math.ceil(len(held) / _MOST_TRIED) or 1])
    texts = [text_of(cell).strip() for cell in tried]
    words = _repeated_words(held)
    note: str | None = None
    rest = [cell for cell in tried if category_key(text_of(cell)) not in words]
    unanswered = set(map(category_key, cells[cells.where(is_no_answer)].texts()))
    blanks = {"missing": tuple(sorted({*words, *unanswered}))}
    dated = Date(centre=datetime.date(datetime.date.today().year - 45, 1, 1), scale=1)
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
            return Guess(Category(), note if len(set(numbers)) > _MOST_BANDS else None)
        if span := _as_dates(title, rest, has_serials):
            return Guess(dated.model_copy(update=blanks), f"holds dates, {span}. {_OTHERWISE}")
        if _are_codes(title, numbers):
            return Guess(
                Category(), f"holds codes, not quantities, so it is a category. {_OTHERWISE}"
            )
        return Guess(ANY_NUMBER.model_copy(update=blanks))
    dates = sum(bool(date_readings(cell, dated.centre.year, serials=False)) for cell in rest)
    if dates > _CLEAR_SHARE * len(rest) and len(words) <= _MOST_BANDS:
        return Guess(dated.model_copy(update=blanks))
    marked = [text for text in texts if _WITH_UNIT.fullmatch(text)]
    is_numeric = len(marked) + len(numbers) > _CLEAR_SHARE * len(tried)
    if marked and is_numeric and len(set(texts)) > LEAST_LISTED:
        note = (
            f"has units or signs, as in '{marked[0]}', so it is not read as numbers. If it should "
            "be, take them out and run init again"
        )
    is_varied = len(set(texts)) > max(LEAST_LISTED, len(texts) / 4)
    is_wordy = 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)
    return Guess(Text() if is_varied and is_wordy else Category(), note)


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
    example, title = text_of(cells[0]).strip(), plain_title(title)
    is_titled, (low, high) = _DATE_TITLE.search(title), np.quantile(days, [0.05, 0.95])
    may_be_old = re.fullmatch(r"\d{8}", example) or re.search(r"birth|born|\bdob\b", title)
    first = days_of(datetime.date(1900 if may_be_old else 1980 if is_titled else 1995, 1, 1))
    is_varied = len({day % 10 for day in days}) > LEAST_LISTED  # sums of money are often round
    if first <= low and high <= days_of(datetime.date.today()) + 366 and (is_titled or is_varied):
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
    if _CODE_TITLE.fullmatch(plain_title(title)):
        return len(values) > 2
    is_common = (counts >= LEAST_LISTED) & (values > 0)
    is_long = is_common & (values >= 1000) & (values % 50 != 0) & (values % 50 != 49)
    if 2 * counts[is_long].sum() <= counts[values > 0].sum() or is_long.sum() < 2:
        return False
    gaps, is_year = np.diff(values[is_common]), (values >= 1700) & (values <= 2100)
    is_uneven = len(gaps) == 1 or gaps.max() > 8 * np.median(gaps)
    has_series = (gaps < values[is_common][1:] / 100).any()
    return bool(is_uneven and has_series and gaps.mean() > 5 and not is_year[is_long].all())
