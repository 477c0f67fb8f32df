"""Code reads and writes local files only. A public function passes its paths through here first."""

import dataclasses
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from oneshotfl.common.errors import OneShotError, without_secrets
from oneshotfl.common.folders import cache_folder, has_lasting_cache
from oneshotfl.common.progress import working
from oneshotfl.storage.guards import check_not_input
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.places import ForbiddenError, Place, is_url, without_scheme

Given = TypeVar("Given")


class Copy(type(Path())):  # type: ignore[misc]
    """The path of a local copy, or of something beside or inside one. `f"{path}"` gives its URL."""

    origins: ClassVar[dict[Path, Place]] = {}
    """By the folder that each copy has to itself."""

    def __format__(self, specification: str) -> str:
        for folder in (self, *self.parents):
            if place := self.origins.get(folder):
                name, _, inside = self.relative_to(folder).as_posix().partition("/")
                url = str(place.parent if name == "." else place.sibling(name)).rstrip("/")
                return format(url + f"/{inside}" * bool(inside), specification)
        return format(str(self), specification)


def fetch_neighbours(path: Path) -> None:
    """For a file that names others. If it is a copy, the rest of its folder is fetched too."""
    place = Copy.origins.get(path.parent)
    if place is not None and list(path.parent.iterdir()) == [path]:
        with working(f"Downloading {place.parent.name}", 1):
            place.parent.download(path.parent)


class Transfers(ExitStack):
    """One call's downloads and uploads. Name its inputs, then its outputs, and end with `done`.

    Whatever is no URL, such as an array or None, comes back as it was given.
    """

    def __init__(self) -> None:
        super().__init__()
        self._archives: list[str] = []
        self._fetched: dict[str, Path] = {}
        self._outgoing: list[_Outgoing] = []

    def input(self, given: Given) -> Given:
        location = _location(given)
        if not is_url(location):
            return cast(Given, location)
        # As in zip://rows.csv::data.zip, whose archive is an input too.
        if "::" in without_secrets(location):
            self._archives.append(without_scheme(location.rpartition("::")[2]))
        return cast(Given, self.fetched(Place(location)))

    def fetched(self, place: Place) -> Path:
        if not is_url(place.location):
            return Path(place.location)
        if place.key not in self._fetched:
            # Windows cannot delete a file that the traceback of an error still holds open.
            scratch = tempfile.TemporaryDirectory(prefix="oneshotfl-", ignore_cleanup_errors=True)
            folder = self.enter_context(scratch)
            self._fetched[place.key] = self._copy_of(place, Path(folder))
            with working(f"Downloading {place.name}", 1):
                place.download(self._fetched[place.key])
        return self._fetched[place.key]

    def files(self, given: PathLike | Iterable[PathLike], command: str) -> list[PathLike]:
        """One or several, and a URL may end in a pattern. A folder is a hub, and is left there."""
        each = [given] if isinstance(given, str | os.PathLike) else given
        found = [match for one in each for match in map(_location, _matching(one))]
        if not found:
            raise OneShotError(command, "no files were given", "Give at least one")
        return [one if is_url(one) and Place(one).is_folder() else self.input(one) for one in found]

    def local(self, given: Given, option: str) -> Given:
        if is_url(location := _location(given)):
            raise OneShotError(option, "must be on this machine", "Give a path, not a URL")
        return cast(Given, location)

    def output(
        self, given: Given, companions: Sequence[str] = (), is_folder: bool = False
    ) -> Given:
        """`companions` are the suffixes of files that are written next to it."""
        location = _location(given)
        if not is_url(location):
            if location:
                check_not_input(location, *self._archives)
            return cast(Given, location)
        place = Place(location)
        if location.endswith("/") and not is_folder:
            raise OneShotError(str(place), "is a folder", "Give the name of a file to write")
        if place.key in self._fetched or location in self._archives:
            raise OneShotError(str(place), "is also an input", "Give another output path")
        # In the cache, where a checkpoint can wait for the next call.
        folder = cache_folder() / "outgoing" / hashlib.sha256(place.key.encode()).hexdigest()[:24]
        outgoing = _Outgoing(place, self._copy_of(place, folder), companions)
        self._outgoing.append(outgoing)
        self.callback(outgoing.clear)
        return cast(Given, outgoing.path)

    def done(self, result: Given) -> Given:
        """Uploads the outputs. The copies are about to go, so the result gets their URLs."""
        for outgoing in self._outgoing:
            outgoing.send()
        return cast(Given, _with_urls(result)) if self._outgoing or self._fetched else result

    def _copy_of(self, place: Place, folder: Path) -> Path:
        Copy.origins[folder] = place
        self.callback(Copy.origins.pop, folder, None)
        return cast(Path, Copy(folder, place.name))


class _Outgoing:
    """An output on its way to a store."""

    def __init__(self, place: Place, path: Path, companions: Sequence[str]) -> None:
        self.place, self.path, self._folder = place, path, Path(path.parent)
        self.clear()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # What is there is fetched, so that what may not be replaced is refused as on a disk.
        for own in (path, *map(path.with_suffix, companions)):
            with suppress(ForbiddenError):  # a drop box, or a link that is signed only for PUT
                if (there := place.sibling(own.name)).kind() is not None:
                    there.download(own)
        self._earlier = self._files()

    def send(self) -> None:
        for path, stamp in self._files().items():
            if self._earlier.get(path) == stamp:
                continue
            try:
                with working(f"Uploading {path.name}", 1):
                    self.place.sibling(path.relative_to(self._folder).as_posix()).upload(path)
            except OneShotError as error:
                lasting = self._folder.parent if has_lasting_cache() else None
                kept = Path(tempfile.mkdtemp(prefix="unsent-", dir=lasting))
                shutil.copytree(self._folder, kept, dirs_exist_ok=True)
                remedy = f"{error.remedy}. The output is kept as {kept / self.path.name}"
                raise OneShotError(error.subject, error.cause, remedy) from None

    def clear(self) -> None:
        """All but a checkpoint."""
        with suppress(OSError):
            for entry in self._folder.iterdir():
                if entry.is_file():
                    entry.unlink()
                elif entry.suffix != ".checkpoint":
                    shutil.rmtree(entry)
            self._folder.rmdir()

    def _files(self) -> dict[Path, tuple[int, int]]:
        """Each with its inode and time, which show whether it has been written since."""
        files = (path for path in self._folder.rglob("*") if path.is_file())
        kept = (path for path in files if path.parent.suffix != ".checkpoint")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in kept}


def _with_urls(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_with_urls, result))
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        urls = {name: f"{one}" for name, one in vars(result).items() if isinstance(one, Copy)}
        return dataclasses.replace(result, **urls) if urls else result
    return f"{result}" if isinstance(result, Copy) else result


def _location(given: Any) -> Any:
    """A result whose file is in a store stands for that URL, and a file:// URL for its path."""
    given = given.path if is_url(getattr(given, "path", None)) else given
    return without_scheme(given) if isinstance(given, str) else given


def _matching(location: Any) -> list[Any]:
    """A pattern that matches nothing stays, to be refused as a missing file."""
    if not (is_url(location) and "*" in without_secrets(location).rpartition("/")[2]):
        return [location]
    start, _, pattern = location.rpartition("/")
    folder = Place(start)
    names = sorted(name for name in folder.files() if fnmatchcase(name, pattern))
    return [(folder / name).location for name in names] or [location]
