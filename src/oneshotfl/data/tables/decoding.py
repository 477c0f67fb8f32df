"""From a file's bytes to text."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

import chardet

from oneshotfl.common.errors import OneShotError, unreadable, warn
from oneshotfl.common.limits import MOST_UNPACKED_BYTES, within
from oneshotfl.common.names import name_key
from oneshotfl.data.source import Spelling

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY = (
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 850, 932, 949)),
    *("gb18030", "big5", "mac-roman"),
)
_NAME_IT = "Save it as UTF-8, or name its encoding, as in --read encoding=cp1251"


def decoded(path: Path, spelling: Spelling) -> str:
    try:
        within(path.stat().st_size, 4 * MOST_UNPACKED_BYTES, "bytes", path, "Divide it")
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    return text_in(content, path, spelling)


def text_in(content: bytes, path: Path, spelling: Spelling, known: Iterable[str] = ()) -> str:
    """`known` holds names that the text is likely to contain."""
    encoding = spelling.encoding or "utf-8"
    if content.startswith(_MARKS):
        encoding = _detected(content[:4], path)
    elif spelling.encoding is None:
        encoding = _detected(content, path, known)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise OneShotError("--read", f"there is no encoding '{encoding}'", _NAME_IT) from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise OneShotError(path, f"is not {encoding} text at line {line}", _NAME_IT) from None
    if "\0" in text:
        raise OneShotError(path, "holds zero bytes, so it is damaged or is not text", _NAME_IT)
    return text.replace("\ufeff", "").removesuffix("\x1a")


def _detected(content: bytes, path: Path, known: Iterable[str] = ()) -> str:
    """The detector is offered one legacy encoding. Among several, on a table that is mostly
    ASCII, it makes "crème" into "crčme"."""
    named = _with_names(content, known)
    page = named or "cp1252"
    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=[*_UNICODE, page],
        no_match_encoding=page,
        compat_names=False,
    )
    encoding = found["encoding"] or "utf-8"
    if encoding in _UNICODE or content.isascii():
        return encoding
    _check_legacy(content, path, is_named=named is not None)
    return page  # the detector may name a variant of it


def _with_names(content: bytes, known: Iterable[str]) -> str | None:
    """The legacy encoding in which most of the task's own names appear."""
    names, found = {name_key(name) for name in known if not name.isascii()}, {}
    for encoding in _LEGACY if names else ():
        text = name_key(content[:1_000_000].decode(encoding, "replace"))
        found[encoding] = sum(name in text for name in names)
    return max(found, key=found.__getitem__) if any(found.values()) else None


def _check_legacy(content: bytes, path: Path, *, is_named: bool) -> None:
    """Almost any bytes decode in a legacy encoding, so a wrong one would be a silent misread."""
    as_utf8 = content.decode(errors="surrogateescape")
    stray = [found.start() for found in re.finditer("[\udc80-\udcff]", as_utf8)]
    if stray and 2 * len(stray) <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        line = as_utf8.count("\n", 0, stray[0]) + 1
        raise OneShotError(path, f"is not utf-8 text at line {line}", _NAME_IT)
    if is_named:
        return
    if re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]", content):
        raise OneShotError(path, "is neither UTF-8 nor Western European text", _NAME_IT)
    sample = re.search(rb"[\w ]{0,12}[\x80-\xff][\w\x80-\xff]{0,12}", content)
    assert sample is not None
    warn(
        f"{path}: is not UTF-8, and was read as Windows-1252. If '{sample[0].decode('cp1252')}' "
        "looks wrong, name the encoding, as in --read encoding=cp1250."
    )
