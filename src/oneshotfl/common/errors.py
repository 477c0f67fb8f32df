"""The one error and the one warning that users are meant to read."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oneshotfl.common.wording import listing

_SECRET_NAME = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING")


def without_secrets(text: str) -> str:
    """Less what a URL carries before its host and after its path, and the environment's secrets."""
    if "://" in text:
        text = re.sub(r"(?<=://)[^\s/]*@", "", text)
        text = re.sub(r"(://[^\s?]*)\?\S*[^\s'\".,:)]", r"\1", text)
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return text


def as_path(location: str | os.PathLike[str]) -> Path:
    """`Path(location)`, but a copy of a file in a store keeps the name that it is shown by."""
    return location if isinstance(location, Path) else Path(location)


def name_of(location: str | os.PathLike[str]) -> str:
    """As messages and results show it."""
    return f"{location}" if isinstance(location, Path) else os.fspath(location)


class OneShotError(Exception):
    """Bad input. The message names the file or option, the cause and the remedy.

    Where several files or rows are at fault, `details` has a line for each.
    """

    def __init__(
        self, subject: str | os.PathLike[str], cause: str, remedy: str, details: Sequence[str] = ()
    ) -> None:
        subject, cause, remedy = map(without_secrets, (name_of(subject), cause, remedy))
        super().__init__(subject, cause, remedy, tuple(details))
        self.details = tuple(details)
        self.subject = subject
        self.cause = cause
        self.remedy = remedy

    def lines(self) -> list[str]:
        return [f"{self.subject}: {self.cause}. {self.remedy}.", *(f"  {d}" for d in self.details)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


class SmallClassError(OneShotError):
    """The file would expose the rows of a tiny class, and the user has not allowed that."""


class NoLabelsError(OneShotError):
    """The data has no labels at all, as against faulty ones."""


class OneShotWarning(UserWarning):
    """The work goes on, but the user should know this before relying on the result."""


class Advice(OneShotWarning):
    """The rows were read rightly, but a model may learn little from them, or do badly on them."""


def warn(message: str, kind: type[OneShotWarning] = OneShotWarning) -> None:
    warnings.warn(without_secrets(message), kind, stacklevel=2)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Joins warnings of the form "FILE: what: details" that differ only in files and numbers."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True, action="always", category=OneShotWarning) as seen:
            caught = seen
            yield
    finally:
        alike: list[tuple[str, list[str], warnings.WarningMessage]] = []
        for text, one in {f"{one.message}": one for one in caught}.items():
            subject, *rest = text.split(": ")
            wording = re.sub(r" \d[\d.,]*", "", rest[0]) if rest else text
            same = (own for words, own, _ in alike if words == wording and subject not in own)
            if (subjects := next(same, None)) is None:
                alike.append((wording, subjects := [], one))
            subjects.append(subject)
        for _, (_, *others), first in alike:
            more = f" The same goes for {listing(others, 5)}." * bool(others)
            warnings.warn(f"{first.message}{more}", first.category, stacklevel=3)


def unreadable(path: str | os.PathLike[str], error: OSError) -> OneShotError:
    """The refusal for a path that the operating system would not let us read."""
    if isinstance(error, FileNotFoundError):
        return OneShotError(path, "no such file or folder", "Check the path")
    return OneShotError(
        path, f"cannot be read ({error.strerror or error})", "Check the path and its permissions"
    )
