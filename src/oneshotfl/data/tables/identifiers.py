"""The columns that say whose each row is: the one that the user names, or one that seems to."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.wording import counted
from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import GIVEN, Groups
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cells, cell_of, factorized, is_missing, text_of
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, present
from oneshotfl.formats.columns import Column, Date, Text, column_key
from oneshotfl.formats.task import Task

_SUBJECT = (
    "patient(?:in|en)?|pat|pt|subject|subj|person|participante?|individual|donor|volunteer|"
    "respondent|paciente|paziente|pacjent|pacient|patiënt|proband|teilnehmer|sujet|sujeto"
)
_OTHERS = (
    "resident|child|infant|customer|client|user|member|student|pupil|employee|speaker|author|"
    "driver|player|animal"
)
"""People whom a row is about if their column holds codes. Alone, such a title may head a count."""
_ANYONE = (
    f"{_SUBJECT}|{_OTHERS}|doctor|physician|surgeon|nurse|clinician|operator|people|mother|owner"
)
_NUMBER = "(id|identifier|no|nr|nbr|num|number|nummer|n[uú]m[eé]ro|code|key)"
_CODE = f"({_NUMBER}|name|initials)"
_PERSONAL = (
    rf"(.* )?({_SUBJECT}) ?{_NUMBER}|{_NUMBER} ?(de |du |del |of )?({_SUBJECT})|u?subjid",
    r"pid|ptid|mrn|ssn|eid|nhs ?(no|number)|(medical record|hospital) (no|number)",
    rf"({_OTHERS}) ?{_NUMBER}",
    rf"({_SUBJECT}|{_OTHERS}|full) ?name|e ?mail( address)?",
)
"""Titles by which rows are grouped, in order of preference."""
_OF_ROWS = rf"id|(case|record|account|chart|study) ?{_NUMBER}"
"""These may number people, or only the rows."""
_IDENTIFYING = (
    rf"({_ANYONE}|case|record|account|chart) ?{_CODE}|(first|last|given|family|sur) ?name|id|"
    rf"(tele)?phone( number)?|{'|'.join(_PERSONAL)}"
)
"""Titles that stay out of a task, whoever they name."""
_OF_THINGS = (
    r".* id|(case|study|series|exam|lesion|slide|specimen|sample|part|piece|item|tile|lot|batch|"
    rf"serial|device|animal|family|household|session|recording|video|group) ?{_CODE}?"
)
_NOT_THE_SUBJECT = (
    r".*\b(doctor|dr|physician|surgeon|nurse|clinician|operator|provider|prov ?num|reader|rater|"
    r"annotator|technician|therapist|staff|teacher|interviewer|[a-z]*arzt|m[eé]dec?in|m[eé]dico|"
    r"ward|site|cent(er|re)|hospital|clinic|practice|unit|department|room|bed|station|school|"
    r"district|region|county|city|zip|post(al)?|plz|device|scanner|machine|batch|lot|plate|"
    r"product|drug|icd\d*|diagnosis|dx|procedure|date|day|week|month|year|time|fold|split|"
    r"type|kind|group|class|category)s?(id|code)?\b.*"
)
_DATE_OR_FRACTION = r"\d+[-/.]\d+[-/.]\d+([ t].*)?|(19|20)\d\d[01]\d[0-3]\d|-?\d*[.,]\d+"
_LEAST_TITLED, _LEAST_UNTITLED = 5, 10
"""People. Fewer values are rather kinds, as "inpatient" is under the title "patient"."""
_MOST_ROWS_EACH, _LEAST_TRAIT_VALUES = 20, 5


def is_titled(title: str, pattern: str) -> bool:
    """Whether the pattern matches the title's words, so that "patient id" matches PatientID."""
    words = re.sub("[_.#-]|(?<=[a-z])(?=[A-Z])", " ", title).lower().split()
    return re.fullmatch(pattern, " ".join(words)) is not None


def given_groups(setting: str, values: ArrayLike, rows: int, name: str) -> Groups:
    array = np.asarray(values, object)
    if array.shape not in ((rows,), (rows, 1)):
        raise OneShotError(
            name,
            f"has {counted(rows, 'row')}, but its groups have shape {array.shape}",
            "Give one group for each row",
        )
    cells = Cells.of(map(cell_of, array.reshape(-1)))
    if blank := int(cells.where(is_missing).sum()):
        raise OneShotError(
            name, f"has {counted(blank, 'row')} without a group", "Name each row's group"
        )
    return _groups_of(setting, cells)


def _groups_of(setting: str, cells: Cells) -> Groups:
    distinct, codes = cells.distinct
    groups = Groups.of(setting, map(text_of, distinct))
    return replace(groups, indices=groups.indices[codes])


def groups_in(
    sheet: Sheet, source: DataSource, task: Task, label: str | None
) -> tuple[Groups | None, dict[int, str]]:
    """With a fault for each row that has none. A model's column is used where it is whole."""
    if source.group is not None and source.group_setting is None:
        return given_groups(GIVEN, source.group, len(sheet), sheet.name), {}
    name = source.group_setting or task.group
    if name is None or not (source.group or sheet.has(name)):
        return None, {}
    cells = sheet.columns[sheet.group_place(name, label)]
    blank = np.flatnonzero(cells.where(is_missing)).tolist()
    if blank and source.group is None:
        return None, {}
    return _groups_of(name, cells), {row: f"{sheet.place(row)}: has no group" for row in blank}


def identifier_among(
    titles: Iterable[str], cells: Callable[[str], Sequence[str]], inputs: Mapping[str, Values]
) -> Groups | None:
    """`titles` are those of the columns that are neither the label nor the task's `inputs`."""
    titles = list(titles)
    people = cache(lambda title: Groups.of_identifiers(title, cells(title)))
    for pattern, title in product(_PERSONAL, titles):
        # A "site patient id" is the patient's, but a "doctor person id" is not.
        is_anothers = is_titled(title, ".*person.*") and is_titled(title, _NOT_THE_SUBJECT)
        if is_titled(title, pattern) and not is_anothers:
            return people(title)
    for title in titles:
        if is_titled(title, _SUBJECT) and _are_individuals(people(title), inputs):
            return people(title)
    of_rows = [people(title) for title in titles if is_titled(title, _OF_ROWS)]
    if found := next(filter(tells_people, of_rows), None):
        return found
    others = (people(title) for title in titles if not is_titled(title, _NOT_THE_SUBJECT))
    # A person's visits may have a code too, and are more than the people.
    shown = min((own for own in others if _repeat_as_people(own, inputs)), key=len, default=None)
    return shown or next(iter(of_rows), None)


def identifier_in(
    sheet: Sheet, rows: Indices, taken: Collection[str], inputs: Mapping[str, Values]
) -> Groups | None:
    keys = {"", *map(column_key, (*taken, *inputs))}
    columns = dict(zip(sheet.header, sheet.columns, strict=True))
    titles = [title for title in columns if column_key(title) not in keys]
    return identifier_among(titles, lambda title: columns[title][rows].texts(), inputs)


def tells_people(named: Groups) -> bool:
    """Rather than numbering the rows, as an `id` that never repeats may do."""
    return len(named) < len(named.indices) or not is_titled(named.setting, _OF_ROWS)


def is_personal(title: str) -> bool:
    return is_titled(title, "|".join(_PERSONAL))


def columns_for(groups: Groups | None, people: Groups | None) -> dict[str, list[str]]:
    """What a copy of some rows must hold to keep their groups and their identifiers."""
    columns = {}
    if people is not None:
        # A few rows may not show what the whole column did, so the title must.
        is_told = is_personal(people.setting) or is_titled(people.setting, _OF_ROWS)
        columns[people.setting if is_told else "person_id"] = people.by_row()
    if groups is not None and not groups.is_inferred:
        columns[groups.setting] = groups.by_row()
    return columns


def has_identifying_title(title: str, distinct: int = 0) -> bool:
    is_many = distinct >= _LEAST_TITLED and is_titled(title, rf"(.* )?({_ANYONE})|name|who")
    return is_many or is_titled(title, _IDENTIFYING)


def identifies_people(name: str, column: Column, values: Mapping[str, Values]) -> bool:
    """Whether `init` should leave this column out: by its title or, in any language, its rows."""
    is_held = present(values[name])
    held = values[name][is_held]
    if isinstance(column, Date) or (held.dtype != object and (held % 1).any()):
        return False
    if isinstance(column, Text) and _are_sentences(held[:200]):
        return False
    people = Groups(name, *factorized(held))
    others = (own[is_held] for other, own in values.items() if other != name)
    is_repeated = held.dtype == object and _LEAST_UNTITLED <= len(people) <= len(held) / 2
    return has_identifying_title(name, len(people)) or (is_repeated and _has_traits(people, others))


def likely_columns(
    sheet: Sheet, rows: Indices, labels: Sequence[str], values: Mapping[str, Values]
) -> list[Groups]:
    """Columns whose values repeat as a patient's or a part's would. `values` are the inputs."""
    numbers = [name for name, own in values.items() if own.dtype != object]
    found, taken = [], {"", *map(column_key, (*labels, *numbers))}
    for name, column in zip(sheet.header, sheet.columns, strict=True):
        if column_key(name) in taken:
            continue
        cells = column if len(rows) == len(column) else column[rows]
        # An input with a few values is a category, though its title may end in "id".
        least = _LEAST_UNTITLED if name in values else _LEAST_TITLED
        if len(cells.distinct[0]) < least or 2 * cells.where(is_missing).sum() > len(rows):
            continue
        count = len(groups := _groups_of(name, cells))
        if has_identifying_title(name, count) or is_titled(name, _OF_THINGS):
            if least <= count <= 0.9 * len(rows):
                found.append(groups)
        elif _LEAST_UNTITLED <= count <= len(rows) / 2 and _has_traits(groups, values.values()):
            found.append(groups)
    return found


def _are_sentences(texts: Iterable[str]) -> bool:
    """As under "subject" in a table of letters."""
    return bool(np.median([len(text.split()) for text in texts]) > 3)


def _are_individuals(people: Groups, inputs: Mapping[str, Values]) -> bool:
    """Under a bare title such as "patient", which may instead head kinds such as "inpatient"."""
    names = [name for name in people.names.tolist() if name]
    if 2 * sum(bool(re.search(r"\d", name)) for name in names) > len(names):
        return not set(names) <= {"0", "1", "2"} or _has_traits(people, inputs.values())
    if not names or _are_sentences(names):
        return False
    is_many = len(names) >= max(_LEAST_UNTITLED, len(people.indices) / 100)
    is_many &= not is_titled(people.setting, "subject")
    return is_many or _has_traits(people, inputs.values())


def _repeat_as_people(people: Groups, inputs: Mapping[str, Values]) -> bool:
    """By numbers that stay the same within each, or by codes that repeat a few times each."""
    names, rows = [name for name in people.names.tolist() if name], len(people.indices)
    if len(names) < _LEAST_UNTITLED or len(people) > rows / 1.5:
        return False
    if any(re.fullmatch(_DATE_OR_FRACTION, name) for name in names[:20]):
        return False
    if len(people) <= rows / 2 and _has_traits(people, inputs.values()):
        return True
    # One prefix and a number, as in K-0042; or a code too long to be a postcode or a diagnosis.
    forms = Counter(
        found[1] if (found := re.fullmatch(r"([^\W\d]+[-_ ]?)\d{2,}", name)) else len(name)
        for name in names
        if re.fullmatch(r"[\w-]*\d[\w-]*", name)
    )
    form, count = forms.most_common(1)[0] if forms else (0, 0)
    is_code = count >= 0.9 * len(names) and (isinstance(form, str) or form >= 6)
    return is_code and rows <= _MOST_ROWS_EACH * len(people)


def _has_traits(people: Groups, columns: Iterable[Values]) -> bool:
    """Whether two numbers, such as age and height, differ between people but hardly within one."""
    traits, most = 0, 1.1 * len(people)
    for values in (values for values in columns if values.dtype != object):
        levels = np.unique(values[known := present(values)])
        if 2 * known.sum() > len(values) and _LEAST_TRAIT_VALUES <= len(levels) <= most:
            pairs = people.indices[known] * len(levels) + np.searchsorted(levels, values[known])
            traits += len(np.unique(pairs)) <= most
    return traits >= 2
