"""A site's own column names, codes and units, and the task's that they stand for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.validation import Name, Record
from oneshotfl.common.wording import listing
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cell, Coded, text_of
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.columns import Number, Table, category_key, column_key
from oneshotfl.formats.task import read_toml
from oneshotfl.storage.places import Place
from oneshotfl.storage.transfers import Transfers


class SiteMap(Record):
    """Outside `columns`, a column may go by either of its names."""

    absent: tuple[Name, ...] = ()
    columns: dict[Name, Name] = Field(default_factory=dict)
    """The site's name, then the task's."""
    values: dict[Name, dict[str, bool | int | float | str]] = Field(default_factory=dict)
    factors: dict[Name, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)

    def own_name(self, name: str) -> str:
        names = (own for own, new in self.columns.items() if column_key(new) == column_key(name))
        return next(names, name)

    def lacks(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.absent)


def map_of(source: DataSource) -> SiteMap:
    if (path := source.spelling.map) is None:
        return SiteMap()
    if "map" not in source.found:
        with Transfers() as transfers:
            settings = read_toml(transfers.fetched(Place(path)))
        remedy = "Give only absent, [columns], [values.COLUMN] and [factors], with keys in quotes"
        source.found["map"] = SiteMap.checked(settings, path, remedy)
    found: SiteMap = source.found["map"]
    return found


def mapped(source: DataSource, sheet: Sheet, table: Table) -> Sheet:
    """In the task's terms. Columns keep their places, and those that are lacking come last."""
    site = map_of(source)
    names = {column_key(own): new for own, new in site.columns.items()}
    sheet = replace(sheet, header=[names.get(column_key(own), own) for own in sheet.header])

    def place(name: str) -> int | None:
        name = name if sheet.has(name) else names.get(column_key(name), name)
        if sheet.has(name):
            return sheet.places([name], "")[0]
        # Rows to predict have no label, and the site may lack an optional column.
        if column_key(name) in map(column_key, [table.label or "", *table.columns]):
            return None
        raise OneShotError(
            str(source.spelling.map),
            f"names the column '{name}', which {sheet.name} lacks",
            f"Choose from {listing(sheet.header)}",
        )

    columns = list(sheet.columns)
    for name, meanings in site.values.items():
        if (at := place(name)) is not None:
            columns[at] = _recoded(columns[at], meanings)
    factors = {at: by for name, by in site.factors.items() if (at := place(name)) is not None}
    for name, column in table.columns.items() if factors else ():
        if not isinstance(column, Number) and place(name) in factors:
            cause = f"has a factor for '{name}', which is not a number in the task"
            raise OneShotError(str(source.spelling.map), cause, "Map its values instead")
    lacking = [name for name in table.columns if not sheet.has(name)]
    if optional := [n for n in lacking if table.columns[n].optional and not site.lacks(n)]:
        warn(
            f"{sheet.name}: lacks the optional {listing(map(repr, optional))}, so that is read as "
            "blank. If it is there under another name, give that with --read map=FILE."
        )
    added = [name for name in lacking if name in optional or site.lacks(name)]
    blanks: list[list[Cell]] = [[None] * len(sheet) for _ in added]
    return replace(
        sheet,
        header=[*sheet.header, *added],
        columns=[*columns, *blanks],
        factors=factors,
        absent=frozenset(filter(site.lacks, table.columns)),
    )


def _recoded(cells: list[Cell], meanings: Mapping[str, Cell]) -> list[Cell]:
    """All at once, so that 1 may become 0 and 2 become 1."""
    by_key = {_key(own): new for own, new in meanings.items()}

    def meant(cell: Cell) -> Cell:
        coded = by_key.get(_key(cell.code), cell) if isinstance(cell, Coded) else cell
        return by_key.get(_key(cell), coded)

    return list(map(meant, cells))


def _key(cell: Cell) -> str:
    return re.sub(r"^(-\d+)[.,]0{1,2}$", r"\1", category_key(text_of(cell)).replace("−", "-"))
