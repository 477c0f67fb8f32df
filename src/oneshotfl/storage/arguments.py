"""Letting a function that reads and writes local files take URLs for them."""

import dataclasses
import functools
import hashlib
import inspect
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from oneshotfl.cache import cache_folder
from oneshotfl.errors import OneShotError
from oneshotfl.progress import working
from oneshotfl.storage import Place, is_url

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_INPUTS = {
    *("data", "train", "test", "calibrate", "validate", "outside", "unused"),
    *("file", "files", "model", "task", "roster", "to", "study"),
}
_OUTPUTS = {"output", "report", "csv", "counts", "card"}
_LOCAL_ONLY = {"key", "encoder", "source", "data_dir"}


class Copies:
    """Local copies of files in stores, and the way back from their paths to the URLs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._urls: dict[str, str] = {}

    def of(self, place: Place, folder: Path | None = None) -> Path:
        """Where its copy is. One URL has one copy, so an output is known for an input."""
        for known, url in self._urls.items():
            if f"{place}/".startswith(f"{url}/"):
                return Path(known + str(place).removeprefix(url))
        path = (folder or self._folder / str(len(self._urls))) / place.name
        self._urls[str(path)] = str(place).rstrip("/")
        return path

    def fetched(self, place: Place) -> Path:
        if not is_url(place.location):
            return Path(place.location)
        if not (path := self.of(place)).exists():
            with working(f"Downloading {place.name}", 1):
                place.download(path)
        return path

    def named(self, text: str) -> str:
        for path, url in self._urls.items():
            text = text.replace(path, url).replace(str(Path(path).parent), url.rpartition("/")[0])
        return text

    def in_result(self, result: Any) -> Any:
        if isinstance(result, str | Path):
            return named if (named := self.named(str(result))) != str(result) else result
        if isinstance(result, list):
            return list(map(self.in_result, result))
        if isinstance(result, dict):
            return {key: self.in_result(value) for key, value in result.items()}
        if dataclasses.is_dataclass(result) and not isinstance(result, type):
            return dataclasses.replace(result, **self.in_result(vars(result)))
        return result


@contextmanager
def local_copies() -> Iterator[Copies]:
    """Within it, errors and warnings name the URLs and not the copies."""
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        copies, caught = Copies(Path(folder)), []
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield copies
        except OneShotError as error:
            subject, cause, remedy = map(copies.named, (error.subject, error.cause, error.remedy))
            raise type(error)(subject, cause, remedy, error.details) from None
        finally:
            for one in caught:
                warnings.warn(copies.named(str(one.message)), one.category, stacklevel=3)


def takes_urls(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Arguments are known by their names. A folder among `files` is a hub, and is left as it is."""

    @functools.wraps(function)
    def with_urls(*given: Arguments.args, **options: Arguments.kwargs) -> Result:
        call = inspect.signature(function).bind(*given, **options)
        values = call.arguments
        for name in _INPUTS & values.keys():
            if name in ("files", "model") and isinstance(values[name], Iterator):
                values[name] = list(values[name])
            values[name] = _plain(values[name])
        for name in _LOCAL_ONLY & values.keys():
            if is_url(values[name]):
                raise OneShotError(f"--{name}", "must be on this machine", "Give a path, not a URL")
        remote = [
            name for name in values if name in _INPUTS | _OUTPUTS and _has_url(name, values[name])
        ]
        if not remote:
            return function(*call.args, **call.kwargs)
        with local_copies() as copies:
            for name in (name for name in remote if name in _INPUTS):
                values[name] = _fetched(copies, name, values[name])
            outputs = {
                name: _Output(Place(values[name]), copies) for name in remote if name in _OUTPUTS
            }
            values |= {name: output.path for name, output in outputs.items()}
            result = cast(Result, copies.in_result(function(*call.args, **call.kwargs)))
        for output in outputs.values():
            output.send()
        return result

    return with_urls


def _plain(value: Any) -> Any:
    """A result whose file is in a store stands for that URL."""
    if isinstance(value, list) and value and hasattr(value[0], "__fspath__"):
        return list(map(_plain, value))
    return value.path if is_url(getattr(value, "path", None)) else value


def _has_url(name: str, value: Any) -> bool:
    is_list = name in ("files", "model") and isinstance(value, list | tuple)
    return any(map(is_url, value)) if is_list else is_url(value)


def _fetched(copies: Copies, name: str, value: Any) -> Any:
    if name != "files" and is_url(value):
        return copies.fetched(Place(value))
    found: list[Any] = []
    for one in [value] if is_url(value) else value:
        if not is_url(one) or Place(one).kind() == "directory":
            found.append(one)
        elif "*" in (pattern := one.rpartition("/")[2]):
            folder = Place(one.rpartition("/")[0])
            matches = sorted(entry for entry in folder.files() if fnmatchcase(entry, pattern))
            found += [copies.fetched(folder / entry) for entry in matches or [pattern]]
        else:
            found.append(copies.fetched(Place(one)))
    return found


class _Output:
    """It is written in the cache, where a checkpoint or a failed upload can be found again."""

    def __init__(self, place: Place, copies: Copies) -> None:
        self._place = place
        self._folder = (
            cache_folder() / "outgoing" / hashlib.sha256(str(place).encode()).hexdigest()[:24]
        )
        self.path, kind = copies.of(place, self._folder), place.kind()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if kind is not None:  # so that what may not be replaced is refused, as on a disk
            place.download(self.path)
        self._earlier = self._written()

    def _written(self) -> dict[Path, tuple[int, int]]:
        """The output and, for an export, the card beside it."""
        paths = (
            [*self.path.rglob("*")]
            if self.path.is_dir()
            else [self.path, self.path.with_suffix(".md")]
        )
        return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in paths if p.is_file()}

    def send(self) -> None:
        is_folder = self.path.is_dir()
        for path, stamp in self._written().items():
            if not is_folder and self._earlier.get(path) == stamp:
                continue
            place = (
                self._place / path.relative_to(self.path).as_posix()
                if is_folder
                else self._place.beside(path.name)
            )
            try:
                with working(f"Uploading {path.name}", 1):
                    place.upload(path)
            except OneShotError as error:
                kept = f"{error.remedy}. The output is kept as {self.path}"
                raise OneShotError(error.subject, error.cause, kept) from None
        shutil.rmtree(self._folder, ignore_errors=True)
