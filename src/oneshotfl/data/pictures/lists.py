"""A table that names picture files, and gives each its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import is_name, name_key
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.data.folders import walk
from oneshotfl.data.groups import Groups, is_pattern
from oneshotfl.data.pictures.decoding import is_picture, is_picture_file, stem_of
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cells, is_missing, text_of
from oneshotfl.data.tables.delimited import write_rows
from oneshotfl.data.tables.files import is_table, read_sheet
from oneshotfl.data.tables.identifiers import columns_for, identifier_in, likely_columns
from oneshotfl.data.tables.sheet import LABEL_NAMES, Sheet
from oneshotfl.formats.columns import category_key, column_key
from oneshotfl.storage.transfers import fetch_neighbours

_FILES = re.compile("file|image|img|path|picture|photo|scan", re.I)
_PREDICTIONS = ["id", "label", "confidence", "unknown"]


@dataclass(frozen=True)
class NamingTable:
    """A table in which one column names pictures."""

    path: Path
    sheet: Sheet
    column: int
    matches: list[set[str]]
    """For each row, the pictures that its cell could mean."""
    label_title: str = ""

    def cells_of(self, files: Sequence[str], name: str) -> list[str]:
        """Another column, for each of these pictures."""
        cells = self.sheet.column(name)
        return [text_of(cells[row]) for row in self._rows(files)]

    def people_of(self, files: Sequence[str]) -> Groups | None:
        # A last row of blanks stands for the pictures that are not listed.
        columns = [Cells.of([*cells, None]) for cells in self.sheet.columns]
        taken = [self.sheet.header[self.column], self.label_title]
        return identifier_in(replace(self.sheet, columns=columns), self._rows(files), taken, {})

    def likely_groups(self) -> list[Groups]:
        taken = [self.sheet.header[self.column], self.label_title]
        return likely_columns(self.sheet, np.arange(len(self.sheet)), taken, {})

    def _rows(self, files: Sequence[str]) -> Indices:
        """The row that names each of these unambiguously, or else -1."""
        rows = {min(found): row for row, found in enumerate(self.matches) if len(found) == 1}
        return np.array([rows.get(file, -1) for file in files], np.int64)


@dataclass(frozen=True)
class PictureList:
    table: NamingTable
    files: list[str]
    labels: list[str] | None
    groups: list[str] | None
    faults: list[str]
    faulty: set[str]
    """Pictures that are listed, but with a fault."""


def list_in(
    source: DataSource, folder: Path, pictures: Sequence[str], others: Sequence[str]
) -> tuple[PictureList | None, NamingTable | None]:
    """The folder's table that labels its pictures, or else one that only names them."""
    finder, found, unlabelled = _Finder(pictures), [], None
    has_class_folders = len({name.partition("/")[0] for name in pictures if "/" in name}) > 1
    for name in (name for name in others if "/" not in name and is_table(name)):
        try:
            sheet = _sheet(source, folder / name)
        except OneShotError:
            if has_class_folders and source.label is None:
                continue
            raise
        if sheet.header == _PREDICTIONS or not (table := finder.read(folder / name, sheet, source)):
            continue
        is_unlabelled = source.label is None and not any(map(sheet.has, LABEL_NAMES))
        if has_class_folders and is_unlabelled and not _has_only_groups(sheet, source):
            warn(
                f"{folder}: its folders are taken as the classes, although {name} lists the "
                f"pictures. To take a column of that ({listing(sheet.header)}), give --label."
            )
            unlabelled = table
        else:
            found.append(table)
    if len(found) > 1:
        cause = f"has several lists of its pictures ({listing(one.path.name for one in found)})"
        raise OneShotError(folder, cause, "Give one as the data")
    return (_resolved(source, found[0], labelled=True), None) if found else (None, unlabelled)


def _group_place(sheet: Sheet, source: DataSource) -> int | None:
    """None where no groups are asked for, or the file names are to give them."""
    if source.usual_group and sheet.has(source.usual_group):
        (place,) = sheet.places([source.usual_group], "Rename one")
        return None if any(map(is_missing, sheet.columns[place])) else place
    if (group := source.group_setting) is None or (is_pattern(group) and not sheet.has(group)):
        return None
    return sheet.places([group], "Name the column of groups with --group")[0]


def _has_only_groups(sheet: Sheet, source: DataSource) -> bool:
    """Whether its only other column holds the groups. The folders are then the classes."""
    return len(sheet.header) == 2 and sheet.has(source.group_setting or source.usual_group or "\0")


def _label_place(sheet: Sheet, source: DataSource, files: int, groups: int | None) -> int:
    others = [place for place in range(len(sheet.header)) if place not in (files, groups)]
    is_alone = len(others) == 1 and source.label is None
    if (place := others[0] if is_alone else sheet.label_place(source.label)) == groups:
        raise OneShotError(
            sheet.name, f"its label, '{source.group}', cannot be the group too", "Name another"
        )
    return place


def names_pictures(source: DataSource, path: Path) -> bool:
    """Whether the source's file is a list of pictures, by its first rows."""
    if "names pictures" not in source.found:
        named = (
            [is_picture_file(path.parent / text_of(cell)[:255]) for cell in column]
            for column in _sheet(source, path, most_rows=20).columns
        )
        source.found["names pictures"] = any(2 * sum(column) > len(column) for column in named)
    return bool(source.found["names pictures"])


def list_at(source: DataSource, path: Path, *, labelled: bool) -> PictureList:
    if source.id_column is not None:
        raise OneShotError("--id", "does not apply to pictures, whose id is a path", "Leave it out")
    fetch_neighbours(path)
    sheet, folder = _sheet(source, path), path.parent
    finder = _Finder([name for name in walk(folder) if is_picture_file(folder / name)])
    if (table := finder.read(path, sheet, source)) is None:
        raise OneShotError(
            path,
            "names no picture in its own folder or below it",
            "Put the list beside its pictures, and give their paths from there",
        )
    return _resolved(source, table, labelled=labelled)


def write_list(folder: Path, files: Sequence[str], labels: Labels, people: Groups | None) -> None:
    columns = {"file": files, "label": [labels.classes[index] for index in labels.indices]}
    columns |= columns_for(labels.groups, people)
    write_rows(folder / "labels.csv", list(columns), zip(*columns.values(), strict=True))


def _sheet(source: DataSource, path: Path, most_rows: int | None = None) -> Sheet:
    sought = [source.label] if source.label else LABEL_NAMES
    sheet = read_sheet(path, sought, source.spelling, most_rows=most_rows)
    if len(sheet.header) == 2 and any(map(is_picture, sheet.header)):  # it has no header
        return replace(
            sheet,
            header=["file" if is_picture(name) else "label" for name in sheet.header],
            columns=[
                Cells.of([top, *rest])
                for top, rest in zip(sheet.header, sheet.columns, strict=True)
            ],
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
                for key in (end, end.removesuffix(PurePosixPath(end).suffix), stem_of(end)):
                    self._loose[key].add(name)

    def find(self, written: str) -> set[str]:
        path = written.strip().replace("\\", "/").removeprefix("./")
        if path in self._exact:
            return {path}
        # An absolute path may be from another machine; its longest known end names the picture.
        parts = name_key(path).split("/")
        starts = range(len(parts) if re.match("/|[a-zA-Z]:/", path) else 1)
        ends = ("/".join(parts[start:]) for start in starts)
        return next((self._loose[end] for end in ends if end in self._loose), set())

    def read(self, path: Path, sheet: Sheet, source: DataSource) -> NamingTable | None:
        if (column := self._column_in(sheet, source)) is None:
            return None
        matches = [self.find(text_of(cell)) for cell in sheet.columns[column]]
        return NamingTable(path, sheet, column, matches)

    def _column_in(self, sheet: Sheet, source: DataSource) -> int | None:
        """The column that names the pictures. Row numbers can name 1.png and 2.png too."""
        if source.spelling.files is not None:
            return sheet.places([source.spelling.files], "Name another with --read files=")[0]
        taken = [
            name for name in (source.label, source.group_setting or source.usual_group) if name
        ]
        named = [
            len({min(found) for cell in set(cells) if (found := self.find(text_of(cell)))})
            * (column_key(name) not in (*LABEL_NAMES, *map(column_key, taken)))
            for name, cells in zip(sheet.header, sheet.columns, strict=True)
        ]
        places = [place for place, count in enumerate(named) if 2 * count > max(named)]
        whole = [place for place in places if is_picture(text_of(sheet.columns[place][0]))]
        places = whole or places
        places = [place for place in places if _FILES.match(sheet.header[place])] or places
        if len(places) > 1:
            raise OneShotError(
                sheet.name,
                f"names pictures in several columns: {listing(sheet.header[p] for p in places)}",
                "Choose one with --read files=COLUMN",
            )
        return places[0] if places else None


def _resolved(source: DataSource, table: NamingTable, *, labelled: bool) -> PictureList:
    sheet, group_place = table.sheet, _group_place(table.sheet, source)
    title, row_labels = source.label or "label", [""] * len(sheet)
    if labelled and source.label is None and _has_only_groups(sheet, source):
        paths = (min(found, default="") for found in table.matches)
        row_labels = [path.partition("/")[0] if "/" in path else "" for path in paths]
    elif labelled:
        place = _label_place(sheet, source, table.column, group_place)
        title, row_labels = sheet.header[place], list(map(text_of, sheet.columns[place]))
    is_grouped = group_place is not None
    row_groups = [""] * len(sheet) if group_place is None else sheet.columns[group_place]
    labels: dict[str, str] = {}
    groups: dict[str, str] = {}
    faults, faulty = list(sheet.faults.values()), set()
    rows = zip(table.matches, row_labels, map(text_of, row_groups), strict=True)
    for row, (found, label, group) in enumerate(rows):
        if row in sheet.faults:
            continue
        if len(found) != 1:
            fault = f"could be any of {listing(sorted(found), 3)}" if found else "was not found"
        elif labelled and not is_name(label):
            fault = "has no label"
        elif name_key(labels.setdefault(min(found), label)) != name_key(label):
            fault = "is listed before, with another label"
        elif is_grouped and is_missing(group):
            fault = "has no group"
        elif groups.setdefault(min(found), key := category_key(group)) != key:
            fault = "is listed before, in another group"
        else:
            continue
        written = text_of(sheet.columns[table.column][row])
        faults.append(f"{sheet.place(row)}: '{written:.200}' {fault}")
        faulty |= found
    files = [name for name in labels if name not in faulty]
    own_labels = [labels[name] for name in files] if labelled else None
    own_groups = [groups[name] for name in files] if is_grouped else None
    table = replace(table, label_title=title)
    return PictureList(table, files, own_labels, own_groups, faults, faulty)
