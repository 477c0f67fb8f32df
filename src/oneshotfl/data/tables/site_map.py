"""A site's own column names, codes and units, and the task's that they stand for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import ambiguous_keys, positions
from oneshotfl.common.validation import Name, Record
from oneshotfl.common.wording import listing
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cell, Cells, Coded, text_of
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import kept_apart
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
    places = positions(site.columns, sheet.header, column_key)
    renamed = dict(zip(places, site.columns.values(), strict=True))
    header = [renamed.get(place, own) for place, own in enumerate(sheet.header)]
    sheet = replace(sheet, header=header)
    names = {column_key(own): new for own, new in site.columns.items()}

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
    blanks = [Cells(np.full(len(sheet), None)) for _ in added]
    return replace(
        sheet,
        header=[*sheet.header, *added],
        columns=[*columns, *blanks],
        factors=factors,
        absent=frozenset(filter(site.lacks, table.columns)),
    )


def _recoded(cells: Cells, meanings: Mapping[str, Cell]) -> Cells:
    """All at once, so that 1 may become 0 and 2 become 1. The exact spelling comes first."""
    # A map for Aa alone must leave AA as it is, where the column means two things by them.
    twins = (text for own in kept_apart(cells.counts()) for text in own)
    exact = ambiguous_keys([*meanings, *twins], _key)
    by_key = {_key(own): new for own, new in meanings.items() if _key(own) not in exact}

    def meant(cell: Cell, otherwise: Cell) -> Cell:
        return meanings.get(text_of(cell).strip(), by_key.get(_key(cell), otherwise))

    return Cells(cells.mapped(lambda c: meant(c, meant(c.code, c) if isinstance(c, Coded) else c)))


def _key(cell: Cell) -> str:
    return re.sub(r"^(-\d+)[.,]0{1,2}$", r"\1", category_key(text_of(cell)).replace("−", "-"))
