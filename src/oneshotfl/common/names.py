"""How the names of classes and sites are compared, ordered and shown."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.limits import MOST_NAME_LENGTH

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?([0-9]+)(?:\.0+)?")
TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
"""By `class_key`."""
_FORMULA = re.compile(r"'*\s*[=+@-]")
_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def is_name(text: str) -> bool:
    """Neither blank nor endless, and free of the surrogates that stand for undecoded bytes."""
    return 0 < len(text.strip()) <= MOST_NAME_LENGTH and not re.search("[\ud800-\udfff]", text)


def name_key(name: str) -> str:
    """What two spellings of one name share: Unicode-normalised, trimmed, case-folded."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def class_key(name: str) -> str:
    """As `name_key`, and +1 and 1.0 are 1, since programs write one number in all these ways."""
    whole = _WHOLE_NUMBER.fullmatch(key := name_key(name))
    return "".join(whole.groups("")) if whole else key


def ambiguous_keys(names: Iterable[str], key: Callable[[str], str] = class_key) -> set[str]:
    """The keys that several of these names share, so that only an exact spelling can match."""
    return {own for own, count in Counter(map(key, set(names))).items() if count > 1}


def natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sort key that puts "2" before "10"."""
    parts = re.split(r"([0-9]+)", name_key(name))
    # Length then digits orders numbers of any size without converting them.
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if index % 2 else part
        for index, part in enumerate(parts)
    ], name


def join_names(names: Iterable[str], apart: Iterable[str] = ()) -> tuple[str, ...]:
    """One spelling for each distinct name, in natural order, whatever order they came in.

    `apart` is a list of classes, such as the task's. If it has both AA and aa, so may the result.
    """
    exact, spellings = ambiguous_keys(apart), dict[tuple[str, str], str]()
    for name in sorted({name.strip() for name in names}, key=lambda one: (one[:1] == "+", one)):
        key = class_key(name)
        spellings.setdefault((key, name if key in exact else ""), name)
    return tuple(sorted(spellings.values(), key=natural_order))


def listed_names(names: Iterable[str | int]) -> list[str]:
    """One string is read as a CSV row, so that a name with a comma can be quoted."""
    if isinstance(names, str):
        names = [name for row in csv.reader(names.splitlines()) for name in row]
    return [str(name) for name in names if str(name).strip()]


def positions(
    names: Iterable[str], among: Sequence[str], key: Callable[[str], str] = class_key
) -> list[int]:
    """Where each name stands in `among`, or -1.

    The exact spelling comes first. Another will do only where neither list holds two spellings.
    """
    names = [name.strip() for name in names]
    exact = {name.strip(): position for position, name in enumerate(among)}
    ambiguous = ambiguous_keys(names, key) | ambiguous_keys(exact, key)
    folded = {own: at for name, at in exact.items() if (own := key(name)) not in ambiguous}
    return [exact[name] if name in exact else folded.get(key(name), -1) for name in names]


def respelled(names: Sequence[str], among: Sequence[str]) -> list[str]:
    """Each name as `among` spells it, where that has it. No name's spelling depends on another's.

    Where `among` is only yes and no, in whatever words, TRUE, Yes and 1 are one name.
    """
    known = {class_key(name): name for name in among}
    truths = {TRUTHS.get(key): name for key, name in known.items()}
    if None not in truths and len(truths) == len(among):
        known = {word: truths[truth] for word, truth in TRUTHS.items() if truth in truths}
    ambiguous = ambiguous_keys(among)
    keys = map(class_key, names)
    return [n if k in ambiguous else known.get(k, n) for n, k in zip(names, keys, strict=True)]


def absent(names: Sequence[str], among: Sequence[str]) -> list[str]:
    """The names that `among` lacks."""
    return [name for name, at in zip(names, positions(names, among), strict=True) if at < 0]


def overlap(names: Iterable[str], others: Sequence[str]) -> bool:
    return any(at >= 0 for at in positions(names, others))


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control codes are shown as escapes."""
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in ("Cc", "Cs") or character in _BIDI_CONTROLS
        else character
        for character in text
    )


def spreadsheet_text(text: str) -> str:
    return guarded(printable(text))


def guarded(text: str) -> str:
    """A CSV cell that no spreadsheet runs as a formula. Plain numbers stay as they are."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def check_site_name(site: str | None) -> None:
    if site is not None and not (isinstance(site, str) and is_name(site)):
        raise OneShotError(
            "--site", "the name is blank, garbled or not text", "Give a name, or leave --site out"
        )


_SLIP_LENGTHS = range(6, 61)
"""Shorter names often differ by one letter and mean it: house and mouse."""


def lookalikes(names: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in accents, separators, padding zeros, a plural or one letter."""
    alike = defaultdict(list)
    for name in names:
        for shape in set(_shapes(name)):
            alike[shape].append(name)
    return sorted({pair for group in alike.values() for pair in pairwise(group)})


def _shapes(name: str) -> Iterator[tuple[str, ...]]:
    letters = unicodedata.normalize("NFD", name_key(name))
    plain = re.sub("[\u0300-\u036f]", "", letters)
    plain = re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$", "", plain)
    joined = re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d_])", "", plain)
    yield (re.sub(r"(?<=\w{3})s$", "", joined),)
    if len(joined) in _SLIP_LENGTHS:
        # Grade A and grade B are two things, as are type 1 and type 2.
        marks = re.findall(r"\d+|\b[^\W\d]{1,3}\b|[^\w\s.-]|-$", plain.replace("_", " "))
        # A leading "a" negates, as in typical and atypical.
        for place in range(joined.startswith("a"), len(joined) + 1):
            yield (joined[:place] + joined[place + 1 :], "", *marks)
