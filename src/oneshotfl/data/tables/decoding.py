"""From a file's bytes to text: unpacked within the limits, and then decoded."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.limits import MOST_CELLS, MOST_UNPACKED_BYTES, within
from oneshotfl.data.source import Spelling

PACKED = (".gz", ".bz2", ".xz", ".zip")
NAME_ENCODING = "Save it as UTF-8, or name its encoding, as in --read encoding=cp1250"
_OFFERED = "utf-8 utf-16 utf-16-le utf-16-be utf-32 cp1251 cp1252 cp1253 cp1254"
"""Any other Windows code page spoils Western tables that are mostly ASCII.

Offered the Central European one, the detector makes £5 into Ł5. Offered an East Asian one, it
makes the öß of a German header into an ideograph.
"""
_CHUNK = 2**22


def decoded(path: Path, spelling: Spelling) -> tuple[str, str | None]:
    """The text and, if its encoding had to be guessed, that encoding."""
    content = _unpacked(path)
    encoding = spelling.encoding or _encoding_of(content)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise OneShotError("--read", f"there is no encoding '{encoding}'", NAME_ENCODING) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise OneShotError(path, f"is not {encoding} text at line {line}", NAME_ENCODING) from None
    if "\0" in text:
        raise OneShotError(path, "holds zero bytes, so it is damaged or is not text", NAME_ENCODING)
    is_guessed = spelling.encoding is None and not encoding.startswith("utf")
    if is_guessed and (sample := re.search(r"[\w ]{0,12}[^\0-\x7f]\w{0,12}", text)):
        warn(
            f"{path}: is not UTF-8, and was read as {encoding.replace('cp', 'Windows-')}. If "
            f"'{sample[0]}' looks wrong, name the encoding, as in --read encoding=cp1250."
        )
    return text.replace("\ufeff", "").removesuffix("\x1a"), encoding if is_guessed else None


def _encoding_of(content: bytes) -> str:
    with suppress(UnicodeError):
        if b"\0" not in content and (content.isascii() or content.decode()):
            return "utf-8"
    import chardet  # it is slow to load, and most files are UTF-8

    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_OFFERED.split(), compat_names=False
    )
    return found["encoding"] or "utf-8"


@contextmanager
def _only_member(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if n[-1] != "/" and not n.startswith("__MACOSX/")]
        if len(names) != 1:
            raise OneShotError(path, f"holds {len(names):,} files", "Unpack it, and give one")
        with archive.open(names[0]) as stream:
            yield stream


_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"PK\x03\x04": _only_member,
}


def _unpacked(path: Path) -> bytes:
    """What may be too large is first measured, not held."""
    with path.open("rb") as stream:
        start = stream.read(10)
    unpack = next((how for mark, how in _UNPACKERS.items() if re.match(mark, start)), None)
    size = path.stat().st_size
    within(size, 4 * MOST_UNPACKED_BYTES, "bytes", path, "Divide it")
    if unpack is None and size <= MOST_CELLS:
        return path.read_bytes()
    with unpack(path) if unpack else path.open("rb") as stream:
        _measure(stream, path, MOST_UNPACKED_BYTES if unpack else size)
        stream.seek(0)
        return bytes(stream.read())


def _measure(stream: io.BufferedIOBase, path: Path, most_bytes: int) -> None:
    """Outside quotations, each separator and each line's end closes a cell."""
    size, is_quoted = 0, False
    counts: Counter[str] = Counter()
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        within(size, most_bytes, "bytes or more when unpacked", path, "Unpack it, or divide it")
        marks = [mark for mark in ",;\t| \r\n" if mark.encode() in chunk]
        codes = np.frombuffer(chunk, np.uint8)
        if is_quoted or b'"' in chunk:
            is_inside = np.logical_xor.accumulate(codes == ord('"')) ^ is_quoted
            codes, is_quoted = codes * ~is_inside, bool(is_inside[-1])
        counts.update({mark: int(np.count_nonzero(codes == ord(mark))) for mark in marks})
        separators = max(counts[mark] for mark in ",;\t|") or counts[" "]
        cells = separators + max(counts["\r"], counts["\n"])
        within(cells, MOST_CELLS, "cells or more", path, "Divide it")
