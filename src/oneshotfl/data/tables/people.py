"""Columns that name a person or a part, and so must stay out of a task."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.tables.cells import factorized, is_missing
from oneshotfl.data.tables.grouping import groups_of
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, present
from oneshotfl.formats.columns import Category, Column, Date, Text, column_key

SUBJECT = (
    "patient(?:in|en)?|pat|pt|subject|subj|person|participante?|individual|donor|volunteer|"
    "respondent|paciente|paziente|pacjent|pacient|patiënt|proband|teilnehmer|sujet|sujeto"
)
OTHERS = (
    "resident|child|infant|customer|client|user|member|student|pupil|employee|speaker|author|"
    "driver|player|animal"
)
"""People whom a row is about if their column holds codes. Alone, such a title may head a count."""
_STAFF = "doctor|physician|surgeon|nurse|clinician|operator"
_PERSON = f"{SUBJECT}|{OTHERS}|{_STAFF}|people|mother|owner"
CODE = "id|identifier|no|nr|nbr|num|number|nummer|n[uú]m[eé]ro|code|key|name|initials"
_CERTAIN = re.compile(
    rf"({_PERSON}|case|record|account|chart) ?({CODE})|(first|last|full|given|family|sur) ?name|"
    r"id|pid|usubjid|mrn|ssn|nhs ?(no|number)|e ?mail( address)?|(tele)?phone( number)?"
)
_LIKELY = re.compile(rf"(.* )?({_PERSON})|name|who")
"""A few values under such a title are kinds of people, as in "inpatient"."""
_THING = re.compile(
    r".* id|(case|study|series|exam|lesion|slide|specimen|sample|part|piece|item|tile|lot|batch|"
    rf"serial|device|animal|family|household|session|recording|video|group) ?({CODE})?"
)
_LEAST_PEOPLE, _LEAST_UNTITLED = 5, 10
_LEAST_TRAIT_VALUES = 5


def plain_title(name: str) -> str:
    return " ".join(re.sub("[_.#-]|(?<=[a-z])(?=[A-Z])", " ", name).lower().split())


def _has_personal_title(name: str, distinct: int) -> bool:
    title = plain_title(name)
    return bool(
        _CERTAIN.fullmatch(title) or (distinct >= _LEAST_PEOPLE and _LIKELY.fullmatch(title))
    )


def identifies_people(name: str, column: Column, values: Mapping[str, Values]) -> bool:
    """By its title or, in any language, by its rows: a person's age and height stay the same."""
    own = values[name]
    held = own[present(own)]
    if isinstance(column, Date) or (held.dtype != object and (held % 1).any()):
        return False
    if isinstance(column, Text) and np.median([len(text.split()) for text in held[:200]]) > 3:
        return False  # the subject of a letter
    names, owners = factorized(held)
    people = len(names)
    if _has_personal_title(name, people):
        return True
    if not isinstance(column, Category | Text) or not _LEAST_UNTITLED <= people <= len(held) / 2:
        return False
    others = (of[present(own)] for other, of in values.items() if other != name)
    return sum(_is_trait(of, owners, people) for of in others) >= 2


def likely_columns(
    sheet: Sheet, rows: Indices, labels: Sequence[str], values: Mapping[str, Values]
) -> list[Groups]:
    """Columns whose values repeat as a patient's or a part's would. `values` are the inputs."""
    found, taken = [], set(map(column_key, labels))
    numbers = {column_key(name): of for name, of in values.items() if of.dtype != object}
    for name, column in zip(sheet.header, sheet.columns, strict=True):
        if column_key(name) in {*taken, *numbers, ""}:
            continue
        cells = column if len(rows) == len(column) else column[rows]
        if len(cells.distinct[0]) < _LEAST_PEOPLE or 2 * cells.where(is_missing).sum() > len(rows):
            continue
        groups = groups_of(name, cells)
        # An input with a few values is a category, though its title may end in "id".
        least = _LEAST_UNTITLED if name in values else _LEAST_PEOPLE
        if not least <= (count := len(groups)) <= 0.9 * len(rows):
            continue
        is_titled = _has_personal_title(name, count) or _THING.fullmatch(plain_title(name))
        if is_titled or (_LEAST_UNTITLED <= count <= len(rows) / 2 and has_traits(groups, values)):
            found.append(groups)
    return found


def has_traits(people: Groups, inputs: Mapping[str, Values]) -> bool:
    return sum(_is_trait(of, people.indices, len(people)) for of in inputs.values()) >= 2


def _is_trait(values: Values, owners: Indices, people: int) -> bool:
    """Whether a number differs between owners, and hardly ever within one."""
    if values.dtype == object:
        return False
    known = present(values)
    levels, most = np.unique(values[known]), 1.1 * people
    if 2 * known.sum() <= len(values) or not _LEAST_TRAIT_VALUES <= len(levels) <= most:
        return False
    pairs = owners[known] * len(levels) + np.searchsorted(levels, values[known])
    return len(np.unique(pairs)) <= most
