"""Proposing a table's columns, their types and their scales, from one sample.

The task is shared without noise, so it takes nothing from fewer than `LEAST_PEOPLE` people.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import is_name, join_names, name_key
from oneshotfl.common.wording import listing
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.data.groups import Groups
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables import tidied
from oneshotfl.data.tables.blanks import lettered_codes, likely_codes, shown
from oneshotfl.data.tables.cells import Cells, text_of
from oneshotfl.data.tables.column_types import are_names, guessed, people_by_value
from oneshotfl.data.tables.findings import is_identifier, is_the_label
from oneshotfl.data.tables.identifiers import (
    groups_in,
    has_identifying_title,
    identifier_in,
    identifies_people,
)
from oneshotfl.data.tables.outcomes import MOST_STATUSES, follow_up_times
from oneshotfl.data.tables.scales import (
    ANY_NUMBER,
    LEAST_PEOPLE,
    MOST_LISTED,
    count_people,
    fitted_date,
    fitted_number,
    is_placeholder,
)
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, kept_apart, present, read_values, read_words
from oneshotfl.formats.columns import Category, Column, Date, Number, Outcome, Table, Text
from oneshotfl.formats.task import Task

_FOLLOW_UP = "is follow-up time, which is known only once the outcome is"
_MOST_LENGTH = 200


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
    named = {n: cells for n, cells in zip(sheet.header, sheet.columns, strict=True) if n != label}
    left_out = {"": "has no name"} if named.pop("", None) else {}
    if source.group_setting is not None:
        named.pop(sheet.header[sheet.group_place(source.group_setting, label)], None)
    if not len(sheet):  # only a number refuses what is not of its type
        sheet.places(list(named), "")
        lack = "has no rows to show the columns' types and scales, and each is taken for a number"
        columns = dict.fromkeys(named, ANY_NUMBER)
        return replace(without_rows(sheet.name, label, columns, {}, outcome), unfilled=lack)
    if label in sheet.labels(label)[:1000].texts() and sheet.lacks_header():
        raise sheet.refusal("has no header", "Add one")
    labels = _labels(sheet.labels(label))
    guesses = {n: guessed(n, cells, has_serials=sheet.has_serials) for n, cells in named.items()}
    drafts = {name: _with_twins(column, named[name]) for name, (column, _) in guesses.items()}
    values, _ = read_values(sheet, drafts, source.spelling)
    times = [] if label is None else _follow_up_times(sheet, label, values)
    for name, draft in drafts.items():
        if not present(values[name]).any():
            left_out[name] = "is blank in the sample"
        elif name in times:
            left_out[name] = _FOLLOW_UP
        elif all(str(value).startswith("[") for value in values[name][:20]):
            left_out[name] = "holds lists, which can be given as an array of embeddings"
        elif not isinstance(draft, Date) and is_identifier(name, values[name]):
            left_out[name] = "looks like an identifier"
        elif identifies_people(name, draft, values):
            left_out[name] = f"may identify people. If so, give --group {shlex.quote(name)}"
        elif is_the_label(values[name], labels.indices) and len(drafts) > 1:
            left_out[name] = "repeats the label"
    inputs = {name: values[name] for name in drafts if name not in left_out}
    people = _people(source, sheet, label, inputs)
    owners = people.indices if people else np.arange(len(sheet))
    fitted: dict[str, Column] = {}
    for name, own in inputs.items():
        draft, is_held = drafts[name], present(own)
        if own.dtype == object and are_names(named[name], own, owners):
            if len(inputs) > 1:
                left_out[name] = "looks like names or addresses"
                continue
            draft = Text()  # then names are what is classified, and a text lists none of them
        # One class's values say little of what is plausible for the others.
        column = _fitted(draft, own[is_held], owners[is_held], len(labels.classes) > 1)
        if words := draft.missing:
            holders = people_by_value(read_words(named[name], Category()), owners)
            words = tuple(word for word in words if holders[str(word)] >= LEAST_PEOPLE)
        changes = {"missing": column.missing + words, "optional": 2 * int(is_held.sum()) < len(own)}
        fitted[name] = column = column.model_copy(update=changes)
        if note := guesses[name][1]:
            warn(f"{sheet.name}: the column '{name}' {note}.")
        if column.missing and not isinstance(column, Category):
            warn(
                f"{sheet.name}: in the column '{name}', {listing(map(text_of, column.missing))} "
                "looks like a code for missing, and the task declares it so. If it is a real "
                "value, take it out there."
            )
    table = _table_of(sheet.name, label, fitted, left_out, outcome)
    classes = () if outcome else _classes(labels, owners)
    return Proposal(table, left_out, _unfilled(fitted, values, people), classes)


def without_rows(
    subject: str,
    label: str | None,
    columns: Mapping[str, Column],
    left_out: Mapping[str, str],
    outcome: Outcome | None,
) -> Proposal:
    """Less the columns whose titles show that they identify people or are follow-up time."""
    titles = [*columns, label or ""]
    numbers = [name for name, of in columns.items() if isinstance(of, Number) and not of.levels]
    times = follow_up_times(subject, label or "", [*numbers, label or ""], titles)
    personal = filter(has_identifying_title, columns)
    reasons = dict.fromkeys(personal, "may identify people") | dict.fromkeys(times, _FOLLOW_UP)
    reasons = dict(left_out) | reasons
    kept = {name: column for name, column in columns.items() if name not in reasons}
    return Proposal(_table_of(subject, label, kept, reasons, outcome), reasons, has_rows=False)


def _table_of(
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


def _labels(cells: Cells) -> Labels:
    """With classes that differ only by case kept apart, where both are common."""
    twins = (own for own in kept_apart(cells.counts()) if len(set(map(name_key, own))) < len(own))
    listed = Task.model_construct(classes=tuple(text for own in twins for text in own), aliases={})
    distinct, codes = cells.distinct
    return Labels.joined(list(map(text_of, distinct)), codes, listed)


def _classes(labels: Labels, owners: Indices) -> tuple[str, ...]:
    """Only a task that lists its classes can tell AA from aa, so then it does, if it may."""
    people = people_by_value(np.array(labels.classes, object)[labels.indices], owners)
    classes = tuple(filter(is_name, labels.classes))
    is_needed = len(join_names(classes)) < len(classes)
    common = tuple(name for name in classes if people[name] >= LEAST_PEOPLE)
    is_common = np.isin(labels.classes, common)[labels.indices]
    return common if is_needed and is_common.mean() > 0.9 else ()


def _with_twins(column: Column, cells: Cells) -> Column:
    """Spellings such as AA and aa are read apart only where the column lists them."""
    if not isinstance(column, Category):
        return column
    twins = (text for own in kept_apart(cells.counts()) for text in own)
    return Category(values=tuple(text for text in twins if len(text) < _MOST_LENGTH))


def _follow_up_times(sheet: Sheet, label: str, values: Mapping[str, Values]) -> list[str]:
    few = [n for n in [*values, label] if 1 < len(sheet.column(n).distinct[0]) <= MOST_STATUSES]
    numbers = [name for name, own in values.items() if own.dtype != object]
    return follow_up_times(sheet.name, label, (n for n in [*numbers, label] if n not in few), few)


def _fitted(draft: Column, held: Values, owners: Indices, has_classes: bool) -> Column:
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
        listed = (value for value, n in holders if n >= LEAST_PEOPLE and len(value) < _MOST_LENGTH)
        return Category(values=tuple(listed), missing=tuple(missing))
    spelled = tuple(shown(code, draft) for code in missing)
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
