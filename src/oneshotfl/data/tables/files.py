"""A table's file, read by what it holds: suffixes are often wrong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath

from oneshotfl.common.errors import OneShotError, OneShotWarning, name_of, unreadable
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables import statistical
from oneshotfl.data.tables.decoding import PACKED, decoded
from oneshotfl.data.tables.delimited import sheet_of_text
from oneshotfl.data.tables.frames import PARQUET, parquet_parts, sheet_of_parquet
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.workbooks import sheet_of_workbook

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_PACKED = tuple(text + packed for text in _TEXT for packed in PACKED)
_SUFFIXES = {*_TEXT, ".xlsx", ".xlsm", ".xls", *PARQUET, *statistical.READERS}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_table(name: str) -> bool:
    return PurePath(name).suffix.lower() in _SUFFIXES or name.lower().endswith(_PACKED)


def read_sheet(
    path: Path, sought: Sequence[str], spelling: Spelling, *, most_rows: int | None = None
) -> Sheet:
    """The `sought` column names find the header. A folder must hold Parquet parts."""
    with refusing_damage(path):
        if path.is_dir():
            return sheet_of_parquet(path, parquet_parts(path), most_rows)
        with path.open("rb") as stream:
            start = stream.read(4)
        if start in _WORKBOOKS and not path.name.lower().endswith(_PACKED):
            return sheet_of_workbook(path, sought, spelling, most_rows)
        if start == b"PAR1":
            return sheet_of_parquet(path, [path], most_rows)
        if path.suffix.lower() in statistical.READERS:
            return statistical.sheet_of_package(path, spelling, most_rows)
        text, guessed = decoded(path, spelling)
        sheet = sheet_of_text(name_of(path), text, sought, most_rows, spelling)
        return replace(sheet, guessed_encoding=guessed)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OneShotError, OneShotWarning):
        raise
    except MemoryError:
        raise OneShotError(path, "does not fit in this machine's memory", "Divide it") from None
    except (FileNotFoundError, PermissionError) as error:
        raise unreadable(path, error) from None
    except Exception as error:  # the libraries raise many kinds of error on damaged files
        raise OneShotError(
            path,
            f"cannot be read as a table ({' '.join(str(error).split()):.200})",
            "Copy it again, or save it without a password, or as CSV",
        ) from None
