"""Labels that are not plain classes: measurements, follow-up times, blanks and lists."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import TRUTHS, class_key, name_key
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Dataset, Labels
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.blanks import are_plain_codes, likely_codes, shown
from oneshotfl.data.tables.cells import Cells, is_missing, is_no_answer, number_readings, text_of
from oneshotfl.data.tables.identifiers import is_titled
from oneshotfl.data.tables.scales import ANY_NUMBER
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import kept_apart, present, read_values
from oneshotfl.formats.columns import Number, Outcome
from oneshotfl.formats.task import Task

_LEAST_FRACTIONS, _LEAST_WHOLE = 6, 12
"""Distinct numbers, for a label to look measured."""
_LEAST_ROWS = 20
_PATTERN = re.compile(r"[\[(]([01](\.0*)?[,; ]*){2,}[\])]|[01]([,;| ]+[01])+")
_UNIT = "time|days?|weeks?|months?|mos|years?|yrs?|duration"
_ENDPOINT = (
    "fu|follow ?up|surv(ival)?|os|[prde]fs|dss|[dp]fi|cens(or(ed|ing)?)?|event|death|relapse|"
    "recur(rence)?|progression"
)
_BARE_TIME = "[a-z]? ?time|days|weeks|months|years|duration|t"
_FOLLOW_UP = (
    rf"(overall )?({_ENDPOINT}) ?({_UNIT})( ({_UNIT}))?|({_UNIT}) ((to|until|of) )?(last )?"
    rf"({_ENDPOINT})|follow ?up|survival|lenfol|tte"
)
_STATUS = (
    rf"((vital|{_ENDPOINT}) ?)?(stat(us)?|event|ind(icator)?)|fstat|{_ENDPOINT}|dead|died|deceased|"
    "relapsed|delta"
)
MOST_STATUSES = 4
"""Values of a column that says how a follow-up ended."""


def cut_labels(alone: Sheet, outcome: Outcome, spelling: Spelling) -> tuple[Cells, dict[int, str]]:
    """Each row's range, and the rows that cannot be read. The sheet holds the label alone."""
    (title,), (cells,) = alone.header, alone.columns
    classes = {name_key(one): one for one in outcome.classes}
    column = Number(centre=0, scale=1, missing=outcome.missing)
    is_named = cells.where(lambda cell: name_key(text_of(cell)) in classes)  # a name will do too
    measured = Cells(np.where(is_named, np.zeros_like(cells.array), cells.array))
    values, faults = read_values(replace(alone, columns=[measured]), {title: column}, spelling)
    figures = np.where(is_named, np.nan, values[title])
    if codes := likely_codes(figures[present(figures)], column):
        spelled = ", ".join(shown(code, column) for code in codes)
        warn(
            f"{alone.name}: its label has {spelled}, which looks like a code for missing. If it "
            f"is, add missing = [{spelled}] to [table.outcome]."
        )
    is_below = cells.where(lambda cell: bool(re.match(r"\s*<(?!=)", str(cell))))
    figures[is_below] = np.nextafter(figures[is_below], -np.inf)
    places = np.where(present(figures), np.searchsorted(outcome.cuts, figures, "right"), -1)
    names = np.array([*outcome.classes, ""], object)[places]
    names[is_named] = cells[is_named].mapped(lambda cell: classes[name_key(text_of(cell))])
    return Cells(names), faults


def follow_up_times(
    subject: str, label: str, numbers: Iterable[str], with_few_values: Sequence[str]
) -> list[str]:
    """The `numbers` that say how long each person was followed for the label.

    Such a time is refused as the label, where one of the other columns says who was censored.
    """
    statuses = [name for name in with_few_values if is_titled(name, _STATUS)]
    times = [
        name
        for name in numbers
        if is_titled(name, _FOLLOW_UP)
        or (is_titled(name, _BARE_TIME) and label in (name, *statuses))
    ]
    if label in times and (others := [name for name in statuses if name != label]):
        raise OneShotError(
            subject,
            f"its label, '{label}', is a follow-up time, and '{others[0]}' says who was censored. "
            "Their event may have come at any later time, so ranges of it would count them as "
            "events and overstate the risk",
            "Add a column that says whether the event came within a fixed time, leave out those "
            f"who were censored before then, and take that as the label. If '{others[0]}' means "
            "something else, rename it",
        )
    return [name for name in times if name != label] if label in with_few_values else []


def unsupported_labels(data: Dataset, task: Task) -> Iterator[str]:
    labels, table = data.labels, task.table
    if table and table.label and not table.outcome and len(labels.classes) <= MOST_STATUSES:
        numbers = [n for n, of in table.columns.items() if isinstance(of, Number) and not of.levels]
        for name in follow_up_times(data.name, table.label, numbers, [table.label]):
            yield (
                f"The column '{name}' looks like follow-up time, which is known only once the "
                "outcome is. Take it out of the task."
            )
    spellings = Counter(() if labels.spelled is None else labels.spelled.tolist())
    for twins in kept_apart(spellings.items())[:1]:
        if len(set(map(name_key, twins))) == 1:
            yield (
                f"The labels {listing(map(repr, twins), 4)} are read as one class. If they mean "
                "different things, list all the classes in the task, with init --classes."
            )
    # A task that lists its classes, or cuts them, has said what it means.
    if task.classes or (table and table.outcome):
        return
    if blanks := _blanks_among(labels):
        rows = counted(sum(map(labels.rows_by_class().__getitem__, blanks)), "row")
        yield (
            f"The label has {listing(blanks, 5)} in {rows}. That looks like a missing label, and "
            "is read as a class. If it is missing, delete those rows or train with "
            f'--without "{",".join(blanks[:5])}".'
        )
    if _is_measured(labels, is_table=task.table is not None):
        remedy = "Cut it into named ranges with init --cuts" if task.table else "Give classes"
        yield (
            f"The label looks like a measurement, and each of its {len(labels.classes):,} values "
            f"({listing(labels.classes, 3)}) is taken as a class. {remedy} or, if these are "
            "classes, list them in the task."
        )
    elif all(map(_PATTERN.fullmatch, labels.classes)):
        yield (
            f"The label looks like a list of one-hot columns, as in '{labels.classes[0]:.60}', and "
            "each pattern is taken as a class. Give each row the name of its class or, if it may "
            "have several, make a task for each."
        )
    elif joined := _joined(labels.classes):
        yield (
            f"Some rows have several labels, as in '{joined[0]:.60}', and each combination is "
            "taken as a class of its own. Keep one label for each row, or make a task for each "
            "label, with yes and no as its classes."
        )
    elif others := _other_hot_columns(labels, data.values or {}):
        yield (
            f"The label and {listing(map(repr, others))} look like one-hot columns of one outcome, "
            "so these give the label away. Add a column that names the one that is set, and take "
            "that as the label and these out of the task."
        )


def _blanks_among(labels: Labels) -> list[str]:
    """Words for no answer; and, among numbers, a customary code or a few rows of any other word."""
    rows = labels.rows_by_class()
    numbers = {name: min(ways.values()) for name in rows if (ways := number_readings(name))}
    words = [name for name in rows if name not in numbers]
    found = {name for name in words if is_missing(name) or is_no_answer(name)}
    if len(numbers) > 1 and 2 * sum(rows[name] for name in words) < len(labels.indices):
        found |= {name for name in words if len(name) > 1 and not re.search(r"\d", name)}
    values = np.repeat(list(numbers.values()), [rows[name] for name in numbers])
    codes = likely_codes(values, ANY_NUMBER)
    for name, value in numbers.items():
        is_lone = len(numbers) == 1 < len(words) and abs(value) >= 9
        if value in codes or (is_lone and are_plain_codes(np.array([value]), ANY_NUMBER)):
            found.add(name)
    # Beside -1, the classes 0 and 1 may be a scale of three.
    return [name for name in rows if name in found and numbers.get(name) != -1]


def _is_measured(labels: Labels, *, is_table: bool) -> bool:
    """Whole numbers may number classes. Those begin at 0 or 1, and neighbours are not alike."""
    numbered = {
        min(ways.values()): rows
        for name, rows in labels.rows_by_class().items()
        if (ways := number_readings(name)) and not re.match(r"0\d", name)
    }
    if len(numbered) < max(_LEAST_FRACTIONS, 0.8 * len(labels.classes)):
        return False
    values, counts = np.array(sorted(numbered.items())).T
    if (values % 1).any():
        return True
    if not is_table or len(values) < _LEAST_WHOLE:
        return False
    offsets = counts - counts.mean()
    is_uneven = counts.std() > counts.mean() / 3
    is_smooth = is_uneven and offsets[1:] @ offsets[:-1] > 0.4 * offsets @ offsets
    is_dense = np.ptp(values) < 1.2 * len(values)
    return bool(is_smooth or np.median(counts) < 4 or (is_dense and values[0] not in (0, 1)))


def _joined(classes: Sequence[str]) -> list[str]:
    """Names made of parts that other classes have too, one of them alone."""
    parts = {
        name: {name_key(p.strip("[](){}'\" ")) for p in re.split(r"[|;,+/&]| and ", name)}
        for name in classes
    }
    uses = Counter(part for own in parts.values() for part in own)
    alone = {part for own in parts.values() if len(own) == 1 for part in own}
    return [
        name
        for name, own in parts.items()
        if len(own) > 1
        and "" not in own
        and (
            (own & alone and all(uses[part] > 1 for part in own))
            or ("|" in name and any(uses[part] > 1 for part in own))
        )
    ]


def _other_hot_columns(labels: Labels, values: Mapping[str, NDArray[Any]]) -> list[str]:
    """Columns of 0 and 1 such that in each row just one is set, of them and the label."""
    truths = [TRUTHS.get(class_key(name)) for name in labels.classes]
    if len(truths) != 2 or None in truths or len(labels.indices) < _LEAST_ROWS:
        return []
    is_set = np.array(truths, bool)[labels.indices]
    found: list[str] = []
    for name, column in values.items():
        meanings = {value: TRUTHS.get(text_of(value)) for value in set(column[:200].tolist())}
        if None not in meanings.values():
            own = np.isin(column, [value for value, truth in meanings.items() if truth])
            if own.any() and not (own & is_set).any():
                is_set, found = is_set | own, [*found, name]
    return found if len(found) > 1 and is_set.all() else []
