"""Reading and writing the safetensors container. A file from outside is never trusted."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, as_path, name_of, unreadable
from oneshotfl.common.limits import MOST_CARD_BYTES, within
from oneshotfl.common.validation import Record
from oneshotfl.formats.card import FORMAT_VERSION, Card, Signature, Site, Source
from oneshotfl.formats.keys import PrivateKey, PublicKey
from oneshotfl.formats.migrations import migrated
from oneshotfl.storage.guards import existing
from oneshotfl.storage.output import PathLike, write_bytes

Array = NDArray[Any]
Tensors = dict[str, Array]
Shapes = dict[str, tuple[int, ...]]
Details = TypeVar("Details", bound=Record)

ASK_AGAIN = "Ask for the file again, or write it again"
MASKED, DEFLATED = "masked.", "deflated."
"""Tensors with these prefixes are uint64 and bytes. All others are float32."""
_TYPE_NAMES = {"<u8": "U64", "u1": "U8", "<f4": "F32"}
SEALED_START = b"oneshotfl sealed 1\n"
_NOT_OURS = "Give a file written by oneshotfl train, combine or distill"
_OUTSIDE_DIGEST = ("digest", "signature")
_FIRST_READ = 2**13
_BYTES_PER_OPENING = 2**27


@dataclass(frozen=True)
class StoredFile:
    """A file whose card has been checked. Its tensors stay on disk until asked for."""

    path: Path
    card: Card
    digest: str
    shapes: Shapes
    digested_card: str
    signer: str | None = None
    """The public key whose signature of `digest` has been verified."""

    @property
    def site(self) -> Site:
        assert self.card.site is not None, "only site files have a site"
        return self.card.site

    def as_source(self) -> Source:
        return Source(
            name=self.site.name,
            revision=self.site.revision,
            classes=self.card.held,
            digest=self.digest,
        )

    def details(self, record: type[Details]) -> Details:
        return record.checked(self.card.details, name_of(self.path), ASK_AGAIN)

    def expect_shapes(self, expected: Shapes) -> None:
        for name in sorted(expected.keys() | self.shapes.keys()):
            if expected.get(name) != self.shapes.get(name):
                raise self.refusal(f"its tensor '{name}' is not what its card describes")

    def tensors(self) -> Tensors:
        """Every tensor, once the digest matches and all values are finite."""
        return dict(self._checked_tensors())

    def verify(self) -> None:
        """The checks of `tensors`, with one tensor in memory at a time."""
        for _ in self._checked_tensors():
            pass

    def reader(self) -> Callable[[Iterable[str]], Tensors]:
        """Verify the file, and give a function that reads named tensors for as long as it stays."""
        verified = _identity(self.path)
        self.verify()

        def read(names: Iterable[str]) -> Tensors:
            try:
                return dict(self._read(names))
            finally:
                if _identity(self.path) != verified:
                    raise OneShotError(self.path, "changed while in use", "Run the command again")

        return read

    def _checked_tensors(self) -> Iterator[tuple[str, Array]]:
        """The checks come after the last tensor, so none may be used before then."""
        digest, not_finite = hashlib.sha256(self.digested_card.encode()), None
        for name, tensor in self._read(sorted(self.shapes)):
            _add_to_digest(digest, name, tensor)
            not_finite = not_finite or _first_not_finite({name: tensor})
            yield name, tensor
        if digest.hexdigest() != self.digest:
            raise self.refusal("was altered or damaged after it was written (its digest is wrong)")
        if not_finite is not None:
            raise self.refusal(f"its tensor '{not_finite}' holds NaN or infinity")

    def _read(self, names: Iterable[str]) -> Iterator[tuple[str, Array]]:
        """An open file is mapped, and what was read of it counts as memory; so it is reopened."""
        waiting = deque(names)
        while waiting:
            with _opened(self.path) as stream:
                taken = 0
                while waiting and taken < _BYTES_PER_OPENING:
                    tensor = stream.get_tensor(name := waiting.popleft())
                    taken += tensor.nbytes
                    yield name, tensor

    def refusal(self, cause: str) -> OneShotError:
        return OneShotError(self.path, cause, ASK_AGAIN)


def write_file(
    path: Path, card: Card, tensors: Mapping[str, NDArray[Any]], key: PrivateKey | None = None
) -> None:
    # safetensors saves a non-contiguous array scrambled, without an error.
    stored = {name: np.ascontiguousarray(value, _type_of(name)) for name, value in tensors.items()}
    if (name := _first_not_finite(stored)) is not None:
        raise OneShotError(
            path,
            f"was not written, since training left NaN or infinity in '{name}'",
            "Lower the recipe's learning_rate",
        )
    fields = card.plain() | {"version": version("oneshotfl")}
    digest = _digest(_canonical(fields), stored)
    signature = key and Signature(key=str(key.public), value=key.sign(digest)).plain()
    fields |= {"digest": digest, "signature": signature}
    content = safetensors.numpy.save(stored, metadata={"card": _canonical(fields)})
    header = int.from_bytes(content[:8], "little")
    within(header, MOST_CARD_BYTES, "bytes in its header", path, "Use fewer sites or classes")
    write_bytes(path, content)


def open_file(location: PathLike) -> StoredFile:
    """Read and check the header alone."""
    path = as_path(location)
    with _opened(path) as stream:
        metadata = stream.metadata() or {}
        slices = {name: stream.get_slice(name) for name in stream.keys()}  # noqa: SIM118
        shapes = {name: tuple(part.get_shape()) for name, part in slices.items()}
        dtypes = {name: part.get_dtype() for name, part in slices.items()}
    return _checked_header(path, metadata, shapes, dtypes)


def open_header(name: str, start: Callable[[int], bytes], size: int) -> StoredFile:
    """For a file that is not here: `start` gives its first bytes. Its tensors cannot be read."""
    path, first = Path(name), start(_FIRST_READ)
    end = _header_end(path, first)
    try:
        entries = json.loads((first if end <= len(first) else start(end))[8:end])
        metadata = dict(entries.pop("__metadata__", {}))
        shapes = {key: tuple(map(int, entry["shape"])) for key, entry in entries.items()}
        dtypes = {key: entry["dtype"] for key, entry in entries.items()}
        if size != end + max((e["data_offsets"][1] for e in entries.values()), default=0):
            raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise OneShotError(path, "is truncated or damaged", ASK_AGAIN) from None
    return _checked_header(path, metadata, shapes, dtypes)


def _header_end(path: Path, start: bytes) -> int:
    """Where the header ends, by a file's first bytes: eight for its length, and then JSON."""
    if start.startswith(SEALED_START):
        raise OneShotError(path, "is encrypted", "Run: oneshotfl decrypt FILE --key KEY -o OUT")
    if start[8:9] not in (b"{", b""):
        raise OneShotError(path, "is not a oneshotfl file", _NOT_OURS)
    length = int.from_bytes(start[:8], "little")
    within(length, MOST_CARD_BYTES, "bytes in its header", path, ASK_AGAIN)
    return 8 + length


def _checked_header(
    path: Path, metadata: Mapping[str, str], shapes: Shapes, dtypes: Mapping[str, str]
) -> StoredFile:
    if "release" in metadata:
        raise OneShotError(path, "is a helper's release", "Give it to combine as --release")
    if "card" not in metadata:
        raise OneShotError(path, "is a safetensors file without a oneshotfl card", _NOT_OURS)
    if (fields := _intact_card(path, metadata)) is None:
        raise OneShotError(path, "its card was altered or damaged", ASK_AGAIN)
    if any(dtype != _TYPE_NAMES[_type_of(name)] for name, dtype in dtypes.items()):
        raise OneShotError(
            path, "holds tensors that are not float32, or the type that their name gives", ASK_AGAIN
        )
    digested = {name: value for name, value in fields.items() if name not in _OUTSIDE_DIGEST}
    card = Card.checked(digested, name_of(path), f"{ASK_AGAIN}; if it is newer, upgrade oneshotfl")
    digest = fields["digest"]
    signer = _signer(path, digest, fields["signature"])
    return StoredFile(path, migrated(card), digest, shapes, _canonical(digested), signer)


def _intact_card(path: Path, metadata: Mapping[str, str]) -> dict[str, Any] | None:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        fields = json.loads(metadata["card"])
        if (found := fields["format"]) > FORMAT_VERSION:
            cause = f"has format version {found}, and this oneshotfl reads up to {FORMAT_VERSION}"
            raise OneShotError(path, cause, "Upgrade oneshotfl")
        is_whole = "signature" in fields and re.fullmatch("[0-9a-f]{64}", fields["digest"])
        # Only the canonical spelling is accepted, so no text can hide from the digest.
        if found >= 1 and is_whole and {"card": _canonical(fields)} == metadata:
            return dict(fields)
    return None


def _signer(path: Path, digest: str, signature: Any) -> str | None:
    if signature is None:
        return None
    with suppress(OneShotError):
        signed = Signature.checked(signature, name_of(path), ASK_AGAIN)
        if signed.plain() == signature and PublicKey.parse(signed.key).has_signed(
            digest, signed.value
        ):
            return signed.key
    raise OneShotError(path, "was altered after it was signed (its signature is wrong)", ASK_AGAIN)


def _type_of(name: str) -> str:
    return "<u8" if name.startswith(MASKED) else "u1" if name.startswith(DEFLATED) else "<f4"


def tensors_digest(tensors: Tensors) -> str:
    """Tells whether two files hold the same numbers, whatever their cards say."""
    return _digest("", tensors)


def renamed(tensors: Tensors, prefix: str, new_prefix: str) -> Tensors:
    """The tensors under one prefix, moved to another."""
    return {
        new_prefix + name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with existing(path, _NOT_OURS).open("rb") as stream:
            _header_end(path, stream.read(len(SEALED_START)))
        with safetensors.safe_open(path, framework="numpy") as stream:
            yield stream
    except OSError as error:
        raise unreadable(path, error) from None
    except safetensors.SafetensorError as error:
        raise OneShotError(path, f"is truncated or damaged ({error})", ASK_AGAIN) from None


def _canonical(fields: Mapping[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _digest(card: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(card.encode())
    for name, tensor in sorted(tensors.items()):
        _add_to_digest(digest, name, tensor)
    return digest.hexdigest()


def _add_to_digest(digest: "hashlib._Hash", name: str, tensor: Array) -> None:
    digest.update(f"\n{json.dumps([name, tensor.shape])}\n".encode())
    digest.update(tensor.astype(_type_of(name), copy=False).reshape(-1).data)


def _identity(path: Path) -> tuple[int, ...]:
    status = existing(path, _NOT_OURS).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _first_not_finite(tensors: Tensors) -> str | None:
    return next((name for name, value in tensors.items() if not np.isfinite(value).all()), None)
