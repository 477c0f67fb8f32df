"""A table's file, read by what it holds: suffixes are often wrong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from oneshotfl.common.errors import OneShotError, OneShotWarning, name_of, unreadable
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables import packing, statistical
from oneshotfl.data.tables.decoding import text_in
from oneshotfl.data.tables.delimited import sheet_of_text
from oneshotfl.data.tables.frames import sheet_of_parquet
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.workbooks import sheet_of_workbook

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_PACKED = tuple(text + packed for text in _TEXT for packed in packing.SUFFIXES)
_SUFFIXES = {*_TEXT, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq", *statistical.READERS}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_table(name: str) -> bool:
    return PurePath(name).suffix.lower() in _SUFFIXES or name.lower().endswith(_PACKED)


def read_sheet(
    path: Path,
    sought: Sequence[str],
    spelling: Spelling,
    *,
    known: Sequence[str] = (),
    most_rows: int | None = None,
) -> Sheet:
    """The `sought` column names find the header; they and `known` values find the encoding."""
    try:
        with path.open("rb") as stream:
            start = stream.read(10)
    except OSError as error:
        raise unreadable(path, error) from None
    with _refusing_damage(path):
        if start.startswith(_WORKBOOKS) and not path.name.lower().endswith(_PACKED):
            return sheet_of_workbook(path, sought, spelling, most_rows)
        if start.startswith(b"PAR1"):
            return sheet_of_parquet(path, most_rows)
        if path.suffix.lower() in statistical.READERS:
            return statistical.sheet_of_package(path, spelling, most_rows)
        text = text_in(packing.unpacked(path, start), path, spelling, [*sought, *known])
        return sheet_of_text(name_of(path), text, sought, most_rows, spelling)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OneShotError, OneShotWarning):
        raise
    except MemoryError:
        raise OneShotError(path, "does not fit in this machine's memory", "Divide it") from None
    except Exception as error:  # the libraries raise many kinds of error on damaged files
        raise OneShotError(
            path,
            f"cannot be read as a table ({' '.join(str(error).split()):.200})",
            "Copy it again, or save it without a password, or as CSV",
        ) from None
