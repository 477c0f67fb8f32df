"""Dates as people write them, as days since 1970. A time counts as written, whatever its zone."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache

from oneshotfl.data.tables.cells import ANY, Cell, Readings, text_of

_EPOCH = datetime(1970, 1, 1)
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})\.?(?:[T, ]+(\d.*))?")
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}-\d\d$", re.I)
_SERIAL = re.compile(r"[0-9]{5}([.,][0-9]+)?")
_SERIAL_OF_EPOCH = 25569
_MOST_LENGTH = 64
_ERAS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018, "民國": 1911}
"""The year before each one's first."""
_IDEOGRAPHIC = re.compile(
    rf"(?:(?P<era>{'|'.join(_ERAS)}) ?(?P<count>元|\d{{1,3}})|(?P<year>\d{{4}})) ?[年년] ?"
    r"(?P<month>\d\d?) ?[月월] ?(?:(?P<day>\d\d?) ?[日号일])?"
    r" ?(?:\(\w\)|(?:星期|周)\w|\w曜日|\w요일)? ?(?P<time>.*)"
)
_CLOCK = re.compile(r"(\d\d?) ?[時时点點시] ?(?:(\d\d?) ?[分분] ?)?(?:(\d\d?) ?[秒초])?")
_HALVES = {"午前": "AM", "上午": "AM", "오전": "AM", "午後": "PM", "下午": "PM", "오후": "PM"}
_NAMED = re.compile(
    r"(?:[^\W\d]+(?:-feira)?\.?,? )?(?P<day>\d\d?)(?:\.|er|o)?[ /-]?(?:de )?"
    r"(?P<month>[^\W\d]{3,})\.?[ /-]?(?:de )?(?P<year>\d{4}|\d\d)"
    r"(?: ?[грr]\.?)?,?(?P<time> \d\d?:.*)?"
)
_LANGUAGES = "bg cs da de el es fi fr id it nb nl pl pt ro ru sk sv tr uk"
_ENGLISH = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"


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
        text = _without_ideographs(unicodedata.normalize("NFKC", text))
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
    return _by_words(english, near) if (english := _with_english_month(text)) else {}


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


def _without_ideographs(text: str) -> str:
    """2022年6月10日 and 2022년 6월 10일 become 2022/6/10. Any other text stays."""
    if not (parts := _IDEOGRAPHIC.fullmatch(text)):
        return text
    year = parts["year"] or _ERAS[parts["era"]] + int(parts["count"].replace("元", "1"))
    time = _CLOCK.sub(lambda clock: ":".join(clock.groups("00")), parts["time"])
    if half := _HALVES.get(time[:2]):
        time = f"{time[2:].strip()} {half}"
    return f"{year}/{parts['month']}/{parts['day'] or 1} {time}".strip()


def _with_english_month(text: str) -> str | None:
    """10. Juni 2022 and 10 de junio de 2022 become 10 Jun 2022."""
    if (parts := _NAMED.fullmatch(text)) and (month := _months().get(parts["month"].casefold())):
        return f"{parts['day']} {month} {parts['year']}{parts['time'] or ''}"
    return None


@cache
def _months() -> dict[str, str]:
    """Every name that stands for one month, whatever the language."""
    from babel import Locale  # most tables never need it

    meanings = defaultdict(set, {"mrz": {3}})  # German Excel's, which Unicode's data lack
    for language in _LANGUAGES.split():
        for widths in Locale(language).months.values():
            for month, name in [*widths["wide"].items(), *widths["abbreviated"].items()]:
                meanings[name.casefold().rstrip(".")].add(month)
    english = _ENGLISH.split()
    return {name: english[min(months) - 1] for name, months in meanings.items() if len(months) == 1}
