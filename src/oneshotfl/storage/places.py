"""Files behind fsspec URLs. Credentials come from the store's usual environment, and stay there."""

import copy
import os
import posixpath
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from oneshotfl.common.errors import OneShotError, without_secrets
from oneshotfl.common.extras import needed
from oneshotfl.storage.output import partial_name, replacing

_ATOMIC_STORES = ("s3://", "s3a://", "gs://", "gcs://", "abfs://", "az://", "memory://")
"""In these, an object appears only once all of it has arrived."""
_SILENT_SECONDS = 300
"""How long a web server may send nothing. A transfer as a whole has no limit."""
_BUSY, _RETRY_SECONDS = (429, 500, 502, 503, 504), (1, 2, 4, 8)


class ForbiddenError(OneShotError):
    """The store answered, but does not allow this. A drop box allows nothing but writing."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def without_scheme(location: str) -> str:
    """The path that a `file://` URL stands for. Anything else is returned as it is."""
    if not location.startswith(("file://", "local://")):
        return location
    import fsspec

    path = fsspec.core.strip_protocol(unquote(location.replace("://localhost/", ":///", 1)))
    return str(path) + "/" * location.endswith("/")


class Place:
    """A file or a folder, by URL or by path. Listings are never cached: others write there too."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = without_scheme(os.fspath(location))
        if not is_url(self.location):
            self._path = Path(self.location).absolute().as_posix()
            return
        import fsspec  # slow to import, and most commands are given only paths

        with self._reaching():
            if self._is_web:  # `url_to_fs` would split its query at a "::"
                self._store = fsspec.filesystem("http", **_web_options(self.location))
                self._path = self.location
                return
            # In a chain such as zip://rows.csv::https://host/data.zip, the last link is the store.
            url, last = self.location, self.location.rpartition("::")[2]
            if last.startswith("file://"):
                url = url.removesuffix(last) + unquote(last)
            scheme = last.partition("://")[0]
            options = {scheme: _web_options(last)} if scheme in ("http", "https") else {}
            self._store, self._path = fsspec.core.url_to_fs(
                url, skip_instance_cache=True, **options
            )

    @cached_property
    def _store(self) -> Any:
        import fsspec

        return fsspec.filesystem("file")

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

    def is_folder(self) -> bool:
        return not self._is_web and self.kind() == "directory"

    def kind(self) -> str | None:
        """`file`, `directory`, or None. A store that is down is an error, never "absent"."""
        with self._reaching(), suppress(FileNotFoundError):
            if self._is_web:  # fsspec's `info` reports every failure as an absent file
                _retried(lambda: self._store.cat_file(self._path, 0, 1, allow_redirects=False))
                return "file"
            self._store.invalidate_cache()
            return "directory" if self._store.info(self._path)["type"] == "directory" else "file"
        return None

    def files(self) -> dict[str, int]:
        """The names and sizes of the files directly in this folder."""
        with self._reaching():
            self._store.invalidate_cache()
            entries = _retried(lambda: self._store.ls(self._path, detail=True))
        return {
            PurePosixPath(e["name"]).name: e["size"] for e in entries if e["type"] != "directory"
        }

    def start(self, length: int) -> bytes:
        with self._reaching():
            return bytes(self._store.cat_file(self._path, start=0, end=length))

    def download(self, target: Path) -> None:
        with self._reaching():
            if not self.is_folder():
                target.parent.mkdir(parents=True, exist_ok=True)
                _retried(lambda: self._store.get_file(self._path, str(target)))
                return
            target.mkdir(parents=True, exist_ok=True)
            root = self._path.rstrip("/") + "/"
            for name in (path.removeprefix(root) for path in self._store.find(self._path)):
                # A bucket's keys may be anything, and none may lead out of the folder.
                is_inside = (target / name).resolve().is_relative_to(target.resolve())
                if is_inside and name[-1:] not in ("", "/"):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    self._store.get_file(root + name, str(target / name))

    def upload(self, file: Path) -> None:
        """Readers see the earlier file or the whole new one."""
        with self._reaching():
            if not is_url(self.location):
                with file.open("rb") as source, replacing(Path(self.location)) as target:
                    shutil.copyfileobj(source, target)
            elif self._is_web:
                # Azure's Put Blob requires the blob's type, and other stores ignore it.
                headers = {
                    "Content-Length": str(file.stat().st_size),
                    "x-ms-blob-type": "BlockBlob",
                }
                request = {
                    "headers": headers,
                    "skip_auto_headers": ["Content-Type"],  # a signature may cover its absence
                    "allow_redirects": False,  # a sign-in page would answer 200
                }
                _retried(
                    lambda: self._store.put_file(str(file), self._path, method="put", **request)
                )
            elif self.location.startswith(_ATOMIC_STORES):
                self._store.put_file(str(file), self._path)
            else:
                folder = self._path.rpartition("/")[0]
                partial = f"{folder}/{partial_name()}"
                self._store.makedirs(folder, exist_ok=True)
                try:
                    self._store.put_file(str(file), partial)
                    self._store.mv(partial, self._path)
                except BaseException:
                    with suppress(Exception):
                        self._store.rm_file(partial)
                    raise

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
            is_forbidden = isinstance(error, PermissionError) or _status(error) not in (0, *_BUSY)
            raise (ForbiddenError if is_forbidden else OneShotError)(
                str(self),
                f"cannot be reached ({reason:.300})",
                "Check the address, that the store is up, and the credentials in the environment"
                + " or that the link has not expired" * (self._is_web and "?" in self.location),
            ) from None


def _web_options(url: str) -> dict[str, Any]:
    from aiohttp import ClientTimeout

    return {
        # A signature covers the URL as it is spelled, so it must not be quoted anew.
        "encoded": "?" in url and " " not in url,
        "skip_instance_cache": True,
        "client_kwargs": {
            "trust_env": True,  # the proxy variables
            "timeout": ClientTimeout(sock_connect=30, sock_read=_SILENT_SECONDS),
            "raise_for_status": _refuse_redirect,
        },
    }


async def _refuse_redirect(response: Any) -> None:
    """aiohttp takes a redirect that it was told not to follow for a success."""
    if 300 <= response.status < 400:
        target = response.headers.get("Location", "").partition("?")[0]
        raise PermissionError(f"it redirects to {target}, perhaps to sign in")


def _retried(request: Callable[[], Any]) -> Any:
    """Repeat a web request while its server is busy. Other stores' clients do so themselves."""
    for seconds in _RETRY_SECONDS:
        try:
            return request()
        except Exception as error:
            if _status(error) not in _BUSY:
                raise
        time.sleep(seconds)
    return request()


def _status(error: Exception) -> int:
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else 0
