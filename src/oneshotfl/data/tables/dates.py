"""Dates as people write them, as days since 1970. A time counts as written, whatever its zone."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime, timedelta

from oneshotfl.data.tables.cells import Cell, text_of
from oneshotfl.data.tables.languages import with_english_month, without_ideographs
from oneshotfl.data.tables.numbers import ANY, Readings

_EPOCH = datetime(1970, 1, 1)
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})\.?(?:[T, ]+(\d.*))?")
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}-\d\d$", re.I)
_SERIAL = re.compile(r"[0-9]{5}([.,][0-9]+)?")
_SERIAL_OF_EPOCH = 25569
_MOST_LENGTH = 64


def days_of(moment: date) -> float:
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return (moment.replace(tzinfo=None) - _EPOCH) / timedelta(1)


def moment_of(days: float) -> datetime:
    return _EPOCH + timedelta(seconds=round(86400 * days))


def date_readings(cell: Cell, near: int, *, serials: bool = True) -> Readings:
    """A year of two digits is taken within fifty years of `near`.

    With `serials`, five digits count days as Excel does.
    """
    if isinstance(cell, datetime):
        return {ANY: days_of(cell)}
    text = text_of(cell).strip()
    if len(text) > _MOST_LENGTH:
        return {}
    if not text.isascii():
        text = without_ideographs(unicodedata.normalize("NFKC", text))
    if _SERIAL.fullmatch(text):
        return {ANY: float(text.replace(",", ".")) - _SERIAL_OF_EPOCH} if serials else {}
    text = re.sub(r"(?<=[ T]\d\d)\.(?=\d\d$)", ":", text)  # 10.30 is a time, not a fraction
    with suppress(ValueError):
        if not text.isdigit() or (len(text) == 8 and text[0] != "0"):
            return {ANY: days_of(datetime.fromisoformat(text))}
    if parts := _NUMERIC.fullmatch(text):
        return _by_order(parts, near)
    if _MONTH.search(text) and (readings := _by_words(text, near)):
        return readings
    return _by_words(english, near) if (english := with_english_month(text)) else {}


def _by_order(parts: re.Match[str], near: int) -> Readings:
    first, mark, second, third, time = parts.groups()
    if len(first) == 4:
        orders = {ANY: (first, second, third)}
    elif mark == "." and len(third) == 4:  # nobody writes the month first with points
        orders = {ANY: (third, second, first)}
    else:
        orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
        if mark != "/":
            orders["ymd"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in orders.items():
        if len(year) not in (2, 4):
            continue
        with suppress(ValueError, OverflowError):
            full = int(year) if len(year) == 4 else _near(int(year), near)
            moment = datetime(full, int(month), int(day))
            if time is not None:
                clock = _parsed(time, moment)
                if clock.date() != moment.date():
                    continue
                moment = clock
            readings[order] = days_of(moment)
    return readings


def _by_words(text: str, near: int) -> Readings:
    """Two defaults show whether the year and month were really there."""
    with suppress(ValueError, OverflowError):
        one, other = _parsed(text, datetime(2000, 1, 1)), _parsed(text, datetime(2004, 3, 1))
        if one == other:
            year = one.year if f"{one.year:04}" in text else _near(one.year % 100, near)
            return {ANY: days_of(one.replace(year=year))}
    return {}


def _parsed(text: str, default: datetime) -> datetime:
    from dateutil import parser  # most tables never need it

    return parser.parse(text, default=default, ignoretz=True)


def _near(two_digits: int, near: int) -> int:
    return near - 50 + (two_digits - near + 50) % 100
