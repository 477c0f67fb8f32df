"""Proposing a table's columns, their types and their scales, from one sample.

The task is shared without noise, so it takes nothing from fewer than `LEAST_PEOPLE` people.
"""

import datetime
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import name_key
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables import label_texts, tidied
from oneshotfl.data.tables.blanks import lettered_codes, likely_codes, shown
from oneshotfl.data.tables.cells import Cell, Coded, is_no_quantity, text_of
from oneshotfl.data.tables.dates import date_readings
from oneshotfl.data.tables.findings import (
    LEAST_LISTED,
    LEAST_PEOPLE,
    MOST_LISTED,
    is_identifier,
    is_the_label,
    present,
)
from oneshotfl.data.tables.grouping import groups_in
from oneshotfl.data.tables.identifiers import identifier_in
from oneshotfl.data.tables.numbers import is_limit, number_readings
from oneshotfl.data.tables.people import identifies_people
from oneshotfl.data.tables.proper_names import are_names, people_by_value
from oneshotfl.data.tables.scales import (
    ANY_NUMBER,
    count_people,
    fitted_date,
    fitted_number,
    is_placeholder,
)
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, read_values
from oneshotfl.formats.columns import Category, Column, Date, Outcome, Table, Text
from oneshotfl.formats.task import Task

_MOST_TRIED = 2000
_CLEAR_SHARE = 0.8
_MOST_BANDS = 6
_WITH_UNIT = re.compile(r"[$€£¥<>~] ?-?[\d.,]+|-?[\d.,]+ ?[^\d\s.,-]{1,5}")


@dataclass(frozen=True)
class Proposal:
    table: Table
    left_out: dict[str, str]
    """Each column that is not used, with the reason."""
    unfilled: str | None = None
    """Which placeholders the user should replace, and why they are there."""
    classes: tuple[str, ...] = ()
    has_rows: bool = True


def propose(source: DataSource, sheet: Sheet, outcome: Outcome | None = None) -> Proposal:
    sheet = tidied(source, sheet, Table(columns={}))
    label = None if sheet.given_labels else sheet.header[sheet.label_place(source.label)]
    keys = [name_key(text) for text in label_texts(sheet, label)]
    labels = np.unique(np.array(keys, object), return_inverse=True)[1]
    named = {n: cells for n, cells in zip(sheet.header, sheet.columns, strict=True) if n != label}
    left_out = {"": "has no name"} if named.pop("", None) else {}
    named.pop(group_column(source, sheet), None)
    drafts = {name: _draft(sheet.name, name, cells) for name, cells in named.items()}
    values, _ = read_values(sheet, drafts, source.spelling)
    for name, draft in drafts.items():
        if not present(values[name]).any():
            left_out[name] = "is blank in the sample"
        elif all(str(value).startswith("[") for value in values[name][:20]):
            left_out[name] = "holds lists, which can be given as an array of embeddings"
        elif not isinstance(draft, Date) and is_identifier(name, values[name]):
            left_out[name] = "looks like an identifier"
        elif identifies_people(name, draft, values):
            left_out[name] = f"may identify people. If so, give --group {shlex.quote(name)}"
        elif is_the_label(values[name], labels) and len(drafts) > 1:
            left_out[name] = "repeats the label"
    inputs = {name: values[name] for name in drafts if name not in left_out}
    people = _people(source, sheet, label, inputs)
    owners = people.indices if people else np.arange(len(sheet))
    columns = {}
    for name, own in inputs.items():
        draft, is_held = drafts[name], present(own)
        if own.dtype == object and are_names(named[name], own, owners):
            if len(inputs) > 1:
                left_out[name] = "looks like names or addresses"
                continue
            draft = Text()  # then names are what is classified, and a text lists none of them
        # One class's values say little of what is plausible for the others.
        column = _fitted(sheet.name, name, draft, own[is_held], owners[is_held], bool(labels.any()))
        columns[name] = column.model_copy(update={"optional": 2 * int(is_held.sum()) < len(own)})
    table = table_of(sheet.name, label, columns, left_out, outcome)
    return Proposal(table, left_out, _unfilled(columns, values, people))


def group_column(source: DataSource, sheet: Sheet) -> str:
    """Its name in the header, or a blank."""
    if source.group_setting is None:
        return ""
    return sheet.header[sheet.places([source.group_setting], "Name another with --group")[0]]


def table_of(
    subject: str,
    label: str | None,
    columns: Mapping[str, Column],
    left_out: Mapping[str, str],
    outcome: Outcome | None,
) -> Table:
    if not columns:
        reasons = [f"'{name}' {reason}" for name, reason in left_out.items()]
        raise OneShotError(subject, "has no column to learn from", "Add some", reasons)
    plain = {name: column.plain() for name, column in columns.items()}
    settings = {"label": label, "columns": plain, "outcome": outcome}
    return Table.checked(settings, subject, "Rename or drop columns")


def _people(
    source: DataSource, sheet: Sheet, label: str | None, inputs: Mapping[str, Values]
) -> Groups | None:
    """Whose each row is, as a site will find it; or None where each is a person of its own."""
    if source.is_ungrouped:
        return None
    if source.group is not None:
        return groups_in(sheet, source, Task(), label)[0]
    people = identifier_in(sheet, np.arange(len(sheet)), [label or "label"], inputs)
    return people if people and len(people) < len(sheet) else None


def _draft(table: str, name: str, cells: list[Cell]) -> Column:
    """A few stray cells do not make numbers into categories: they are refused on reading."""
    held = [cell for cell in cells if not is_no_quantity(cell)]
    tried = held[:: math.ceil(len(held) / _MOST_TRIED) or 1]
    texts, enough = [text_of(cell).strip() for cell in tried], _CLEAR_SHARE * len(tried)
    is_code = any(re.fullmatch(r"0\d+|true|false", text, re.I) for text in texts)
    is_code |= bool(tried) and all(isinstance(cell, Coded) for cell in tried)
    # Among a few values, >3 is the name of a band, and no laboratory's limit.
    is_code |= any(map(is_limit, tried)) and len(set(texts)) <= _MOST_BANDS
    if not is_code and sum(bool(number_readings(cell)) for cell in tried) > enough:
        return ANY_NUMBER
    today = datetime.date.today()
    if sum(bool(date_readings(cell, today.year - 45, serials=False)) for cell in tried) > enough:
        return Date(centre=today.replace(today.year - 45, 1, 1), scale=1)
    is_varied = len(set(texts)) > max(LEAST_LISTED, len(texts) / 4)
    marked = [text for text in texts if _WITH_UNIT.fullmatch(text)]
    numeric = len(marked) + sum(bool(number_readings(text)) for text in texts)
    if marked and len(set(texts)) > LEAST_LISTED and numeric > enough:
        warn(
            f"{table}: the column '{name}' has units or signs, as in '{marked[0]}', so it is not "
            "read as numbers. If it should be, take them out and run init again."
        )
    is_wordy = 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)
    return Text() if is_varied and is_wordy else Category()


def _fitted(
    table: str, name: str, draft: Column, held: Values, owners: Indices, has_classes: bool
) -> Column:
    if isinstance(draft, Text):
        return draft
    codes: list[Any] = (
        lettered_codes(held) if isinstance(draft, Category) else likely_codes(held, draft)
    )
    missing = [code for code in codes if count_people(owners[held == code]) >= LEAST_PEOPLE]
    is_value = ~np.isin(held, codes)
    held, owners = held[is_value], owners[is_value]
    if isinstance(draft, Category):
        holders = people_by_value(held, owners).most_common(MOST_LISTED)
        listed = tuple(value for value, n in holders if n >= LEAST_PEOPLE and len(value) < 200)
        return Category(values=listed, missing=tuple(missing))
    if spelled := tuple(shown(code, draft) for code in missing):
        warn(
            f"{table}: in the column '{name}', {listing(spelled)} looks like a code for "
            "missing, and the task declares it so. If it is a real value, take it out there."
        )
    if isinstance(draft, Date):
        return fitted_date(held, owners).model_copy(update={"missing": spelled})
    column = fitted_number(held, owners, with_range=has_classes)
    return column.model_copy(update={"missing": tuple(map(float, spelled))})


def _unfilled(
    columns: Mapping[str, Column], values: Mapping[str, Values], people: Groups | None
) -> str | None:
    """The placeholder suits a rare flag as it is. Only the user is told which those are."""
    names = [
        repr(name)
        for name, column in columns.items()
        if is_placeholder(column) and not set(values[name][present(values[name])]) <= {0, 1}
    ]
    by = f", counted by '{people.setting}' (--group changes that)," if people else ""
    cause = f"fewer than {LEAST_PEOPLE} people{by} would decide the figures or values"
    return f"{cause} of {listing(names)}" if names else None
