"""From a file's bytes to text.

Detectors guess badly on files that are mostly ASCII, so only evidence decides: a byte order mark,
valid UTF-8, or names from the task that appear in one encoding.
"""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from oneshotfl.data.source import Spelling
from oneshotfl.errors import OneShotError, unreadable, warn
from oneshotfl.limits import MOST_UNPACKED_BYTES, within
from oneshotfl.names import name_key

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_LEGACY = (
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 850, 932, 949)),
    *("gb18030", "big5", "mac-roman"),
)
_NAME_IT = "Save it as UTF-8, or name its encoding, as in --read encoding=cp1251"


def decoded(path: Path, spelling: Spelling, known: Iterable[str] = ()) -> str:
    """`known` holds names that the text is likely to contain."""
    try:
        within(path.stat().st_size, 4 * MOST_UNPACKED_BYTES, "bytes", path, "Divide it")
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    encoding = _marked(content) or spelling.encoding
    encoding = encoding or (_unmarked(content, path, known) if spelling.infer else "utf-8")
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


def _marked(content: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)


def _unmarked(content: bytes, path: Path, known: Iterable[str]) -> str:
    even, odd = (content[start:2000:2].count(0) for start in (0, 1))
    if 8 * max(even, odd) > len(content[:2000]) and 4 * min(even, odd) < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if content.isascii():
        return "utf-8"
    as_utf8 = content.decode(errors="surrogateescape")
    stray = len(re.findall("[\udc80-\udcff]", as_utf8))
    if 2 * stray <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return "utf-8"  # if it is damaged in places, decoding says where
    return _by_names(content, known) or _western(content, path)


def _by_names(content: bytes, known: Iterable[str]) -> str | None:
    names, found = {name_key(name) for name in known if not name.isascii()}, {}
    for encoding in _LEGACY if names else ():
        with suppress(UnicodeDecodeError):
            text = name_key(content.decode(encoding)[:1_000_000])
            found[encoding] = sum(name in text for name in names)
    return max(found, key=found.__getitem__) if any(found.values()) else None


def _western(content: bytes, path: Path) -> str:
    if re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]", content):
        raise OneShotError(path, "is neither UTF-8 nor Western European text", _NAME_IT)
    sample = re.search(rb"[\w ]{0,12}[\x80-\xff][\w\x80-\xff]{0,12}", content)
    assert sample is not None
    warn(
        f"{path}: is not UTF-8, and was read as Windows-1252. If '{sample[0].decode('cp1252')}' "
        "looks wrong, name the encoding, as in --read encoding=cp1250."
    )
    return "cp1252"
