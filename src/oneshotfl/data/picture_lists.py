"""A table that names picture files, and gives each its label."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from oneshotfl.columns import column_key
from oneshotfl.data.dataset import Labels
from oneshotfl.data.folders import walk
from oneshotfl.data.pictures import is_picture, is_picture_file
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import text_of
from oneshotfl.data.tables.delimited import write_rows
from oneshotfl.data.tables.files import is_table, read_sheet
from oneshotfl.data.tables.sheet import LABEL_NAMES, Sheet
from oneshotfl.errors import OneShotError
from oneshotfl.names import is_name, name_key
from oneshotfl.wording import listing

_PREDICTIONS = ["id", "label", "confidence", "unknown"]


@dataclass(frozen=True)
class PictureList:
    path: Path
    files: list[str]
    labels: list[str] | None
    faults: list[str]
    faulty: set[str]
    """Pictures that are listed, but with a fault."""


def list_in(
    source: DataSource, folder: Path, pictures: Sequence[str], others: Sequence[str]
) -> PictureList | None:
    """The table at the top of a folder that labels its pictures, if there is one."""
    finder, found = _Finder(pictures), {}
    has_class_folders = len({name.partition("/")[0] for name in pictures if "/" in name}) > 1
    for name in (name for name in others if "/" not in name and is_table(name)):
        try:
            sheet = _sheet(source, folder / name)
        except OneShotError:
            if has_class_folders and source.label is None:
                continue
            raise
        is_labelled = source.label is not None or any(map(sheet.has, LABEL_NAMES))
        if sheet.header == _PREDICTIONS or (has_class_folders and not is_labelled):
            continue
        if (column := finder.column_in(sheet)) is not None:
            found[name] = sheet, column
    if len(found) > 1:
        raise OneShotError(
            folder, f"has several lists of its pictures ({listing(found)})", "Give one as the data"
        )
    for name, (sheet, column) in found.items():
        return _resolved(source, folder / name, sheet, column, finder, labelled=True)
    return None


def names_pictures(source: DataSource, path: Path) -> bool:
    columns = _sheet(source, path, most_rows=100).columns
    return any(2 * sum(is_picture(text_of(cell)) for cell in of) > len(of) for of in columns)


def list_at(source: DataSource, path: Path, *, labelled: bool) -> PictureList:
    sheet, folder = _sheet(source, path), path.parent
    finder = _Finder([name for name in walk(folder) if is_picture_file(folder / name)])
    if (column := finder.column_in(sheet)) is None:
        raise OneShotError(
            path,
            "names no picture in its own folder or below it",
            "Put the list beside its pictures, and give their paths from there",
        )
    return _resolved(source, path, sheet, column, finder, labelled=labelled)


def write_list(folder: Path, files: Sequence[str], labels: Labels) -> None:
    rows = zip(files, (labels.classes[index] for index in labels.indices), strict=True)
    write_rows(folder / "labels.csv", ("file", "label"), rows)


def _sheet(source: DataSource, path: Path, most_rows: int | None = None) -> Sheet:
    sought = [source.label] if source.label else []
    sheet = read_sheet(path, sought, source.spelling, most_rows=most_rows)
    if len(sheet.header) == 2 and any(map(is_picture, sheet.header)):  # it has no header
        return replace(
            sheet,
            header=["file" if is_picture(name) else "label" for name in sheet.header],
            columns=[[top, *rest] for top, rest in zip(sheet.header, sheet.columns, strict=True)],
            lines=[1, *sheet.lines],
        )
    return sheet


class _Finder:
    """Pictures by their path, by the end of it, or by either without the suffix."""

    def __init__(self, pictures: Sequence[str]) -> None:
        self._exact, self._loose = set(pictures), defaultdict(set)
        for name in pictures:
            parts = name_key(name).split("/")
            for start in range(len(parts)):
                end = "/".join(parts[start:])
                for key in (end, end.removesuffix(PurePosixPath(end).suffix)):
                    self._loose[key].add(name)

    def find(self, written: str) -> set[str]:
        path = written.strip().replace("\\", "/").removeprefix("./")
        return {path} if path in self._exact else self._loose.get(name_key(path), set())

    def column_in(self, sheet: Sheet) -> int | None:
        """The column that names the most pictures."""
        named = [
            len({min(found) for cell in set(cells) if (found := self.find(text_of(cell)))})
            * (column_key(name) not in LABEL_NAMES)
            for name, cells in zip(sheet.header, sheet.columns, strict=True)
        ]
        # A column of row numbers can name 1.png and 2.png too; whole names come first.
        order = [
            (count > 0 and is_picture(text_of(cells[0])), count)
            for count, cells in zip(named, sheet.columns, strict=True)
        ]
        return order.index(max(order)) if any(named) else None


def _resolved(
    source: DataSource, path: Path, sheet: Sheet, column: int, finder: _Finder, *, labelled: bool
) -> PictureList:
    names = [""] * len(sheet)
    if labelled:
        is_pair = len(sheet.header) == 2 and source.label is None
        place = 1 - column if is_pair else sheet.label_place(source.label)
        names = [text_of(cell) for cell in sheet.columns[place]]
    labels: dict[str, str] = {}
    faults, faulty = list(sheet.faults.values()), set()
    for row, (cell, label) in enumerate(zip(sheet.columns[column], names, strict=True)):
        found, fault = finder.find(text_of(cell)), None
        if row in sheet.faults:
            continue
        if len(found) != 1:
            fault = f"could be any of {listing(sorted(found), 3)}" if found else "was not found"
        elif labelled and not is_name(label):
            fault = "has no label"
        elif name_key(labels.setdefault(min(found), label)) != name_key(label):
            fault = "is listed before, with another label"
        if fault:
            faults.append(f"{sheet.place(row)}: '{text_of(cell):.200}' {fault}")
            faulty |= found
    kept = {name: label for name, label in labels.items() if name not in faulty}
    return PictureList(path, list(kept), list(kept.values()) if labelled else None, faults, faulty)
