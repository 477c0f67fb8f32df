"""Files behind fsspec URLs. Credentials come from the store's usual environment, and stay there."""

import copy
import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from oneshotfl.common.errors import OneShotError, without_secrets
from oneshotfl.common.extras import needed
from oneshotfl.storage.partials import ABANDONED_SECONDS, PATTERN, partial_in, partial_name

_WHOLE_OR_NOTHING = {"s3", "gs", "gcs", "abfs", "az", "memory"}
"""Stores in which an object appears only once all of it has arrived."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def without_scheme(location: str) -> str:
    """A `file://` URL is a path, and must meet the guards as one."""
    if not location.startswith(("file://", "local://")):
        return location
    import fsspec

    return str(fsspec.core.strip_protocol(location)) + "/" * location.endswith("/")


class Place:
    """A file or a folder, by URL or by path. Listings are never cached: others write there too."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        import fsspec  # slow to import, and most commands are given only paths

        self.location = without_scheme(os.fspath(location))
        with self._reaching():
            if self._is_web:
                # A signature covers the URL as it is spelled, so it must not be quoted anew.
                is_quoted = "?" in self.location and " " not in self.location
                self._store = fsspec.filesystem("http", encoded=is_quoted, skip_instance_cache=True)
                self._path = self.location
            elif is_url(self.location):
                self._store, self._path = fsspec.core.url_to_fs(
                    self.location, skip_instance_cache=True
                )
            else:
                self._store = fsspec.filesystem("file")
                self._path = Path(self.location).absolute().as_posix()

    def __str__(self) -> str:
        return without_secrets(self.location)

    @property
    def _is_web(self) -> bool:
        return self.location.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        path = unquote(urlsplit(self._path).path).replace("\\", "/") if self._is_web else self._path
        return PurePosixPath(posixpath.normpath(f"/{path}")).name or "data"

    @property
    def key(self) -> str:
        """The same however the URL is spelled."""
        chain = self.location.partition("::")[2]
        return f"{type(self._store).__name__} {chain} {posixpath.normpath(self._path)}/"

    def __truediv__(self, name: str) -> "Place":
        child = copy.copy(self)
        start, mark, query = (
            self.location.partition("?") if is_url(self.location) else (self.location, "", "")
        )
        child.location = f"{start.rstrip('/')}/{name}{mark}{query}"
        child._path = f"{self._path.rstrip('/')}/{name}"
        return child

    @property
    def parent(self) -> "Place":
        other = copy.copy(self)
        path = self._path.partition("?")[0] if self._is_web else self._path
        other.location, other._path = str(self).rpartition("/")[0], path.rpartition("/")[0]
        return other

    def sibling(self, name: str) -> "Place":
        return self if name == self.name else self.parent / name

    def kind(self) -> str | None:
        """`file`, `directory`, or None. A store that is down is an error, never "absent"."""
        with self._reaching(), suppress(FileNotFoundError):
            self._store.invalidate_cache()
            return "directory" if self._store.info(self._path)["type"] == "directory" else "file"
        return None

    def files(self) -> dict[str, int]:
        """The names and sizes of the files directly in this folder."""
        with self._reaching():
            self._store.invalidate_cache()
            entries = self._store.ls(self._path, detail=True)
        return {
            PurePosixPath(e["name"]).name: e["size"] for e in entries if e["type"] != "directory"
        }

    def start(self, length: int) -> bytes:
        with self._reaching():
            return bytes(self._store.cat_file(self._path, start=0, end=length))

    def download(self, target: Path) -> None:
        with self._reaching():
            if self.kind() != "directory":
                target.parent.mkdir(parents=True, exist_ok=True)
                self._store.get_file(self._path, str(target))
                return
            target.mkdir(parents=True, exist_ok=True)
            root = self._path.rstrip("/") + "/"
            names = [name.removeprefix(root) for name in self._store.find(self._path)]
            # A bucket's keys may be anything, and none may lead out of the folder.
            names = [
                n
                for n in names
                if n[-1:] not in "/" and (target / n).resolve().is_relative_to(target.resolve())
            ]
            for name in names:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                self._store.get_file(root + name, str(target / name))

    def upload(self, file: Path) -> None:
        """Readers see the earlier file or the whole new one."""
        protocols: Any = self._store.protocol
        with self._reaching():
            if not is_url(self.location):
                target = Path(self._path)
                target.parent.mkdir(parents=True, exist_ok=True)
                with partial_in(target.parent) as held:
                    self._store.put_file(str(file), str(held))
                    held.replace(target)
                return
            if self._is_web:  # stores want the length, and a signature may cover any content type
                headers = {"Content-Length": str(file.stat().st_size)}
                request = {"headers": headers, "skip_auto_headers": ["Content-Type"]}
                self._store.put_file(str(file), self._path, method="put", **request)
                return
            if _WHOLE_OR_NOTHING & {*([protocols] if isinstance(protocols, str) else protocols)}:
                self._store.put_file(str(file), self._path)
                return
            folder = self._path.rpartition("/")[0]
            partial = f"{folder}/{partial_name()}"
            self._store.makedirs(folder, exist_ok=True)
            self._clear_abandoned(folder)
            try:
                self._store.put_file(str(file), partial)
                self._store.mv(partial, self._path)
            except BaseException:
                with suppress(Exception):
                    self._store.rm_file(partial)
                raise

    def _clear_abandoned(self, folder: str) -> None:
        """A store has no locks, so only age shows that an upload was killed."""
        with suppress(Exception):  # not every store can tell an age
            for path in self._store.ls(folder, detail=False):
                if PurePosixPath(path).match(PATTERN) and (
                    time.time() - self._store.modified(path).timestamp() > ABANDONED_SECONDS
                ):
                    self._store.rm_file(path)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OneShotError:
            raise
        except FileNotFoundError:
            raise OneShotError(str(self), "no such file or folder", "Check the path") from None
        except ImportError as error:
            if "s3://" in self.location:
                needed("s3fs", "s3", str(self))
            raise OneShotError(
                str(self), f"needs its store's fsspec package ({error})", "Install that"
            ) from None
        except Exception as error:  # stores and their transports share no base class
            reason = without_secrets(" ".join(str(error).split()) or type(error).__name__)
            raise OneShotError(
                str(self),
                f"cannot be reached ({reason:.300})",
                "Check the address, that the store is up, and the credentials in the environment"
                + " or that the link has not expired" * (self._is_web and "?" in self.location),
            ) from None
