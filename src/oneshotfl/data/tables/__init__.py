"""Tables and texts: from a sheet of cells to a `Dataset`. A table is held in memory."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import is_name
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import Groups
from oneshotfl.data.pictures.decoding import is_picture
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cell, Coded, cell_of, is_empty, text_of
from oneshotfl.data.tables.dates import moment_of
from oneshotfl.data.tables.delimited import write_rows
from oneshotfl.data.tables.files import read_sheet
from oneshotfl.data.tables.findings import LEAST_LISTED, findings
from oneshotfl.data.tables.grouping import groups_in
from oneshotfl.data.tables.identifiers import columns_for, identifier_in
from oneshotfl.data.tables.misfits import misfits
from oneshotfl.data.tables.outcomes import cut_labels
from oneshotfl.data.tables.people import likely_columns
from oneshotfl.data.tables.preparation import prepare_table
from oneshotfl.data.tables.sheet import LABEL_NAMES, Sheet
from oneshotfl.data.tables.site_map import map_of, mapped
from oneshotfl.data.tables.totals import LEFT_OUT, is_summary, rows_before_totals
from oneshotfl.data.tables.values import Values, read_values
from oneshotfl.formats.columns import Category, Date, Number, Table, column_key
from oneshotfl.formats.task import Task


def sheet_at(source: DataSource, path: Path, task: Task) -> Sheet:
    """The source's file. One parse serves every task whose columns it found."""
    columns = task.table.columns if task.table else {}
    label = source.label or (task.table.label if task.table else None)
    site = map_of(source)
    needed = [site.own_name(n) for n, of in columns.items() if not (of.optional or site.lacks(n))]
    sought = [*needed, *map(site.own_name, [label] if label else LABEL_NAMES)]
    values = [value for column in columns.values() for value in getattr(column, "values", ())]
    # Such names can tell the encoding, which an earlier parse may have had to guess.
    key = ("sheet", *(name for name in task.classes if not name.isascii()))
    sheet: Sheet | None = source.found.get(key)
    if sheet is None or not all(map(sheet.has, needed)):
        sheet = read_sheet(path, sought, source.spelling, known=[*values, *task.classes])
        source.found[key] = sheet
    return sheet


def sheet_of_texts(name: str, texts: Sequence[Any], task: Task) -> Sheet:
    columns = task.table.columns if task.table else {}
    if task.table is None or len(columns) != 1 or not task.table.texts:
        wanted = f"a table with the columns {listing(columns)}" if columns else task.form
        raise OneShotError(
            name, f"is one column of text, and the task is for {wanted}", "Give data of that form"
        )
    if all(is_picture(text_of(cell_of(text))) for text in texts[:20]):
        raise OneShotError(name, "are names of picture files", "Give their folder, or the pictures")
    return Sheet(name, task.table.texts, [list(map(cell_of, texts))], range(len(texts)))


def label_texts(sheet: Sheet, label: str | None) -> list[str]:
    """A label is text, whatever it resembles: NA and 007 are names."""
    return sheet.given_labels or [text_of(c) for c in sheet.columns[sheet.label_place(label)]]


def tidied(source: DataSource, sheet: Sheet, table: Table) -> Sheet:
    """In the task's terms, and without totals at a file's end, which only other rows can show."""
    if source.path is not None:
        rows = rows_before_totals(sheet.columns)
        if rows < len(sheet) and max(sheet.faults, default=0) < rows:
            columns = [cells[:rows] for cells in sheet.columns]
            sheet = replace(sheet, columns=columns, lines=sheet.lines[:rows])
    return mapped(source, sheet, table)


def from_sheet(source: DataSource, sheet: Sheet, task: Task, *, labelled: bool) -> Dataset:
    table, saved = _table_of(task, sheet), sheet
    sheet = tidied(source, saved, table)
    values, faults = read_values(sheet, table.columns, source.spelling)
    rows, label, names = list(range(len(sheet))), source.label or table.label, None
    groups = None
    if labelled:
        _refuse_label_as_input(sheet, table, label)
        names = label_texts(sheet, label)
        if table.outcome is not None:
            names, unmeasured = cut_labels(sheet, label, table.outcome, source.spelling)
            faults = unmeasured | faults
        unnamed = [row for row in rows if not is_name(names[row]) and row not in faults]
        empty = {row for row in unnamed if all(is_empty(cells[row]) for cells in sheet.columns)}
        faults |= {row: f"{sheet.place(row)}: has no label" for row in unnamed if row not in empty}
        if sheet.given_labels is None:
            title = sheet.header[sheet.label_place(label)]
            titled = [r for r in rows if names[r] == title and not _is_data(r, table, values)]
            # As under a header of two rows. Where many rows say so, it is a class's name too.
            if len(titled) < LEAST_LISTED:
                faults |= {row: f"{sheet.place(row)}: is part of the header" for row in titled}
        dropped = source.choice.dropped(filter(is_name, names), task, sheet.name)
        rows = [row for row in rows if row not in empty and names[row] not in dropped]
        groups, ungrouped = groups_in(sheet, source, task, label)
        faults = {row: fault for row in rows if (fault := faults.get(row) or ungrouped.get(row))}
    totals = _totals_among(faults, saved) if source.path else set()
    rows = [row for row in rows if row not in totals]
    faults = {row: fault for row, fault in faults.items() if row not in totals}
    if places := [saved.place(row) for row in (*sorted(totals), *range(len(sheet), len(saved)))]:
        warn(f"{sheet.name}: {LEFT_OUT.format(listing(places, 3))}")
    skipped = source.settle(sheet.name, [faults[row] for row in sorted(faults)], "row", len(rows))
    kept = np.array([row for row in rows if row not in faults], np.int64)
    if not len(kept):
        raise OneShotError(sheet.name, "is empty", "Give a table with rows")
    values = {name: column[kept] for name, column in values.items()}
    for misfit in misfits(sheet, table, values, is_sample=source.is_sample):
        warn(f"{sheet.name}: {misfit}")
    labels = None
    if names is not None:
        distinct, indices = np.unique(np.array(names, object)[kept], return_inverse=True)
        labels = Labels.joined(distinct.tolist(), indices, task).grouped(groups and groups.at(kept))

    taken = [label] if label else LABEL_NAMES
    named_people = cache(partial(identifier_in, sheet, kept, taken, values))

    def read(size: int, first: int) -> Iterator[Prepared]:
        for start in range(first, len(kept), size):
            yield prepare_table(values, table, slice(start, start + size))

    def write(chosen: Indices, own: Labels, path: Path) -> Path:
        path = path.with_name(f"{path.name}.csv")
        if table.columns:
            groups = columns_for(own.groups, (people := named_people()) and people.at(chosen))
            _write_values(path, table, {n: of[chosen] for n, of in values.items()}, own, groups)
        else:
            _write_cells(path, saved, kept[chosen], _own_label(saved, sheet, label), own.groups)
        return path

    return Dataset(
        sheet.name,
        _ids(sheet, source.id_column, kept),
        read,
        write,
        labels,
        (table.width,),
        skipped,
        values=values,
        findings=lambda: list(findings(table, values, labels.indices if labels else None)),
        column=lambda name: _texts(sheet, name, kept, "Name one of those"),
        likely_groups=lambda: likely_columns(sheet, kept, [label or "label"], values),
        named_people=named_people,
    )


def _is_data(row: int, table: Table, values: Mapping[str, Values]) -> bool:
    """Whether it has a number, a date or a listed value."""
    return any(
        values[name][row] in of.values if isinstance(of, Category) else ~np.isnan(values[name][row])
        for name, of in table.structured.items()
    )


def _totals_among(faulty: Iterable[int], sheet: Sheet) -> set[int]:
    """Such as subtotals, which would only be refused. Where most rows look so, they are data."""
    totals = {row for row in faulty if is_summary([cells[row] for cells in sheet.columns])}
    return totals if len(totals) < len(sheet) / 2 else set()


def _own_label(saved: Sheet, sheet: Sheet, label: str | None) -> str | None:
    return None if sheet.given_labels else saved.header[sheet.label_place(label)]


def _table_of(task: Task, sheet: Sheet) -> Table:
    if task.table is None:
        raise OneShotError(
            sheet.name,
            f"is a table, and the task or model is for {task.form}",
            "Give data of that form or, if it lists pictures, its folder",
        )
    return task.table


def _refuse_label_as_input(sheet: Sheet, table: Table, label: str | None) -> None:
    if sheet.given_labels is None:
        name = sheet.header[sheet.label_place(label)]
        if column_key(name) in map(column_key, table.columns):
            raise OneShotError(
                sheet.name,
                f"its label, '{name}', is also one of the task's columns",
                "Name another with --label, or take that column out of the task",
            )


def _ids(sheet: Sheet, column: str | None, kept: Indices) -> Sequence[str] | range:
    if column is not None:
        return _texts(sheet, column, kept, "Name another with --id")
    return range(len(sheet)) if len(kept) == len(sheet) else [str(row) for row in kept]


def _texts(sheet: Sheet, column: str, rows: Indices, remedy: str) -> list[str]:
    cells = sheet.columns[sheet.places([column], remedy)[0]]
    return [text_of(cells[row]) for row in rows]


def _write_values(
    path: Path,
    table: Table,
    values: Mapping[str, Values],
    labels: Labels,
    groups: dict[str, list[str]],
) -> None:
    """In spellings that have one meaning, since a few rows may not tell their convention."""

    def spelled(value: Any, column: object) -> str:
        if not isinstance(column, Number | Date):
            return str(value)
        if math.isnan(value):
            return ""
        return repr(value) if isinstance(column, Number) else moment_of(value).isoformat()

    columns = [
        [spelled(v, of) for v in values[name].tolist()] for name, of in table.columns.items()
    ]
    names = [labels.classes[index] for index in labels.indices]
    header = [*table.columns, table.label or "label"]
    write_rows(path, [*header, *groups], zip(*columns, names, *groups.values(), strict=True))


def _in_full(cell: Cell) -> str:
    """`text_of` shortens a number that float32 can hold."""
    text = text_of(cell)
    return repr(cell) if isinstance(cell, float) and float(text) != cell else text


def _has_bare_codes(cells: list[Cell]) -> bool:
    """Then it holds measurements, of which only a few have a label."""
    kinds = set(map(type, cells))
    return Coded in kinds and not kinds.isdisjoint((int, float))


def _as_code(cell: Cell) -> str:
    return _in_full(cell.code if isinstance(cell, Coded) else cell)


def _write_cells(
    path: Path, sheet: Sheet, rows: Indices, label: str | None, groups: Groups | None
) -> None:
    header, columns = sheet.header, sheet.columns
    if sheet.given_labels:
        header, columns = [*header, "label"], [*columns, list(sheet.given_labels)]
    # A label keeps the name that it has here.
    spellings = [_as_code if _has_bare_codes(cells) else _in_full for cells in columns]
    spellings[-1 if sheet.given_labels else sheet.label_place(label)] = text_of
    pairs = list(zip(spellings, columns, strict=True))
    cells = ([spell(column[row]) for spell, column in pairs] for row in rows.tolist())
    if groups and not groups.is_inferred and not sheet.has(groups.setting):
        header = [*header, groups.setting]
        cells = ([*row, name] for row, name in zip(cells, groups.by_row(), strict=True))
    write_rows(path, header, cells, sheet.separator or ",")
