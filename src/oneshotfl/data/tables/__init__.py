"""Tables and texts: from a sheet of cells to a `Dataset`. A table is held in memory."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import class_key, is_name
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import Groups
from oneshotfl.data.pictures.decoding import is_picture
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cell, Cells, Coded, Mask, cell_of, is_empty, text_of
from oneshotfl.data.tables.dates import moment_of
from oneshotfl.data.tables.decoding import NAME_ENCODING
from oneshotfl.data.tables.delimited import write_rows
from oneshotfl.data.tables.files import read_sheet
from oneshotfl.data.tables.findings import LEAST_LISTED, findings, warn_of_misfits
from oneshotfl.data.tables.identifiers import columns_for, groups_in, identifier_in, likely_columns
from oneshotfl.data.tables.outcomes import cut_labels
from oneshotfl.data.tables.preparation import prepared_batches
from oneshotfl.data.tables.sheet import (
    LABEL_NAMES,
    TOTALS_NOTE,
    Sheet,
    is_summary,
    rows_before_totals,
)
from oneshotfl.data.tables.site_map import map_of, mapped
from oneshotfl.data.tables.values import Values, present, read_values
from oneshotfl.formats.columns import Category, Column, Date, Table
from oneshotfl.formats.task import Task


def sheet_at(source: DataSource, path: Path, task: Task) -> Sheet:
    """The source's file. One parse serves every task whose columns it found."""
    columns = task.table.columns if task.table else {}
    label = source.label or (task.table.label if task.table else None)
    site = map_of(source)
    needed = [site.own_name(n) for n, of in columns.items() if not (of.optional or site.lacks(n))]
    sought = [*needed, *map(site.own_name, [label] if label else LABEL_NAMES)]
    sheet: Sheet | None = source.found.get("sheet")
    if sheet is None or not all(map(sheet.has, needed)):
        sheet = source.found["sheet"] = read_sheet(path, sought, source.spelling)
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
    return Sheet(name, task.table.texts, [Cells.of(map(cell_of, texts))], range(len(texts)))


def tidied(source: DataSource, sheet: Sheet, table: Table) -> Sheet:
    """In the task's terms, and without totals at a file's end, which only other rows can show."""
    if source.path is not None and len(sheet):
        rows = rows_before_totals(sheet.columns)
        if rows < len(sheet) and max(sheet.faults, default=0) < rows:
            columns = [cells[:rows] for cells in sheet.columns]
            sheet = replace(sheet, columns=columns, lines=sheet.lines[:rows])
    return mapped(source, sheet, table)


def from_sheet(source: DataSource, sheet: Sheet, task: Task, *, labelled: bool) -> Dataset:
    table, saved = task.table, sheet
    if table is None:
        cause = f"is a table, and the task or model is for {task.form}"
        remedy = "Give data of that form or, if it lists pictures, its folder"
        raise OneShotError(sheet.name, cause, remedy)
    if not len(sheet):
        raise OneShotError(sheet.name, "has a header, but no rows", "Give a table with rows")
    sheet = tidied(source, saved, table)
    values, faults = read_values(sheet, table.columns, source.spelling)
    is_used, label = np.ones(len(sheet), bool), source.label or table.label
    if labelled:
        names, codes, unlabelled = _labels_in(sheet, table, label, values, source)
        dropped = source.choice.dropped(filter(is_name, names), task, sheet.name)
        is_used = np.array([name not in dropped for name in names])[codes]
        is_used[[row for row, fault in unlabelled.items() if not fault and row not in faults]] = 0
        groups, ungrouped = groups_in(sheet, source, task, label)
        every = ungrouped | {row: fault for row, fault in unlabelled.items() if fault} | faults
        faults = {row: fault for row, fault in every.items() if is_used[row]}
        _refuse_wrong_encoding(sheet, map(class_key, task.classes), map(class_key, names))
    for name, column in table.columns.items():
        _refuse_wrong_encoding(sheet, getattr(column, "values", ()), values[name])
    # Subtotals would only be refused. But where most rows look like totals, they are data.
    totals = [row for row in sorted(faults) if is_summary([own[row] for own in saved.columns])]
    totals = totals if source.path and len(totals) < len(saved) / 2 else []
    is_used[totals] = False
    if places := [saved.place(row) for row in (*totals, *range(len(sheet), len(saved)))]:
        warn(f"{sheet.name}: {TOTALS_NOTE.format(listing(places, 3))}")
    causes = [faults[row] for row in sorted(faults) if is_used[row]]
    skipped = source.settle(sheet.name, causes, "row", int(is_used.sum()))
    is_used[list(faults)] = False
    if not len(kept := np.flatnonzero(is_used)):
        raise OneShotError(sheet.name, "is empty", "Give a table with rows")
    if not is_used.all():
        values = {name: column[kept] for name, column in values.items()}
    advice = warn_of_misfits(sheet, table, values, is_sample=source.is_sample)
    labels = None
    if labelled:
        labels = Labels.joined(names, codes[kept], task).grouped(groups and groups.at(kept))

    taken = [label] if label else LABEL_NAMES
    named_people = cache(partial(identifier_in, sheet, kept, taken, values))

    def write(chosen: Indices, own: Labels, path: Path) -> Path:
        path = path.with_name(f"{path.name}.csv")
        if table.columns:
            columns = {n: _spelled(values[n][chosen], of) for n, of in table.columns.items()}
            columns[table.label or "label"] = [own.classes[index] for index in own.indices]
            groups = columns_for(own.groups, (people := named_people()) and people.at(chosen))
            rows = zip(*columns.values(), *groups.values(), strict=True)
            write_rows(path, [*columns, *groups], rows)
        else:
            place = None if sheet.given_labels else sheet.label_place(label)
            _write_cells(path, saved, kept[chosen], place, own.groups)
        return path

    ids = range(len(sheet)) if is_used.all() else list(map(str, kept.tolist()))
    if source.id_column is not None:
        ids = sheet.column(source.id_column, "Name another with --id")[kept].texts()
    return Dataset(
        sheet.name,
        ids,
        partial(prepared_batches, values, table),
        write,
        labels,
        (table.width,),
        skipped,
        values=values,
        findings=lambda: [*findings(table, values, labels.indices if labels else None), *advice],
        column=lambda name: sheet.column(name)[kept].texts(),
        likely_groups=lambda: likely_columns(sheet, kept, [label or "label"], values),
        named_people=named_people,
    )


def _labels_in(
    sheet: Sheet, table: Table, label: str | None, values: Mapping[str, Values], source: DataSource
) -> tuple[list[str], Indices, dict[int, str]]:
    """The labels, each row's among them, and the rows that have none. An empty row has no fault.

    A label is text, whatever it resembles: NA and 007 are names.
    """
    place = None if sheet.given_labels else sheet.label_place(label)
    title, cells = "label" if place is None else sheet.header[place], sheet.labels(label)
    if place in sheet.places(list(table.columns), ""):
        raise OneShotError(
            sheet.name,
            f"its label, '{title}', is also one of the task's columns",
            "Name another with --label, or take that column out of the task",
        )
    faults: dict[int, str] = {}
    if table.outcome is not None:
        factor = 1 if place is None else sheet.factors.get(place, 1)
        alone = replace(sheet, header=[title], columns=[cells], factors={0: factor})
        cells, faults = cut_labels(alone, table.outcome, source.spelling)
    names, codes = list(map(text_of, cells.distinct[0])), cells.distinct[1]
    is_named = np.array(list(map(is_name, names)))[codes]
    if len(unnamed := np.flatnonzero(~is_named)):
        _refuse_divided_records(sheet, is_named, values)
        is_bare = np.all([own[unnamed].where(is_empty) for own in sheet.columns], 0).tolist()
        for row, is_nothing in zip(unnamed.tolist(), is_bare, strict=True):
            faults.setdefault(row, "" if is_nothing else f"{sheet.place(row)}: has no label")
    if place is not None and title in names:
        titled = np.flatnonzero(codes == names.index(title)).tolist()
        titled = [row for row in titled if not _is_data(row, table, values)]
        # As under a header of two rows. Where many rows say so, it is a class's name too.
        if len(titled) < LEAST_LISTED:
            faults |= {row: f"{sheet.place(row)}: is part of the header" for row in titled}
    return names, codes, faults


def _is_data(row: int, table: Table, values: Mapping[str, Values]) -> bool:
    """Whether it has a number, a date or a listed value."""
    return any(
        values[name][row] in of.values if isinstance(of, Category) else ~np.isnan(values[name][row])
        for name, of in table.structured.items()
    )


def _refuse_divided_records(sheet: Sheet, is_named: Mask, values: Mapping[str, Values]) -> None:
    """Leaving out the rows that have no label would then lose whole columns."""
    held = {name: present(own) for name, own in values.items()}
    lost = [n for n, own in held.items() if own.sum() >= LEAST_LISTED and not own[is_named].any()]
    if lost and is_named.any():
        raise OneShotError(
            sheet.name,
            "spreads each record over several rows, as REDCap exports repeating forms: only rows "
            f"without a label have a value for {listing(map(repr, lost), 4)}",
            "Join each record's rows into one or, to keep every visit, repeat the record's label "
            "and other values on each of its rows",
        )


def _refuse_wrong_encoding(sheet: Sheet, listed: Iterable[str], held: Iterable[Any]) -> None:
    """A wrong guess shows as a name that differs from the task's just where it is not ASCII."""
    if not (wanted := sheet.guessed_encoding and {name for name in listed if not name.isascii()}):
        return
    own = {name for name in held if not name.isascii()}
    skeleton = partial(re.sub, r"[^!-~]", "")
    lacking = {skeleton(name): name for name in sorted(wanted - own)}
    for name in sorted(own - wanted):
        if (skeleton(name) and skeleton(name) in lacking) or not own & wanted:
            meant = lacking.get(skeleton(name), min(wanted))
            cause = f"read as {sheet.guessed_encoding}, it has '{name:.40}' where the task has"
            raise OneShotError(sheet.name, f"{cause} '{meant:.40}'", NAME_ENCODING)


def _spelled(values: Values, column: Column) -> list[str]:
    """In spellings that have one meaning, since a few rows may not tell their convention."""
    if isinstance(column, Date):
        return ["" if math.isnan(days) else moment_of(days).isoformat() for days in values.tolist()]
    return ["" if value != value else str(value) for value in values.tolist()]


def _write_cells(
    path: Path, sheet: Sheet, rows: Indices, label: int | None, groups: Groups | None
) -> None:
    """As they were saved. `label` is the place of the labels, unless they were given apart."""
    header, texts = list(sheet.header), [_as_saved(cells, rows) for cells in sheet.columns]
    if label is None:
        header, texts = [*header, "label"], [*texts, sheet.labels(None).mapped(text_of)[rows]]
    else:  # a label keeps the name that it has here
        texts[label] = sheet.columns[label].mapped(text_of)[rows]
    if groups and not groups.is_inferred and not sheet.has(groups.setting):
        header, texts = [*header, groups.setting], [*texts, groups.names[groups.indices]]
    write_rows(path, header, zip(*texts, strict=True), sheet.separator or ",")


def _as_saved(cells: Cells, rows: Indices) -> NDArray[np.object_]:
    """Where only some numbers have a label, they are measurements, and all stay numbers."""
    has_numbers = any(type(cell) in (int, float) for cell in cells.distinct[0])

    def in_full(cell: Cell) -> str:  # `text_of` shortens a number that float32 can hold
        text = text_of(cell := cell.code if has_numbers and isinstance(cell, Coded) else cell)
        return repr(cell) if isinstance(cell, float) and float(text) != cell else text

    return cells[rows].mapped(in_full)
