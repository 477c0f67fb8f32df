"""The column that says whose each row is: by its title if one tells, or else by its cells."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from oneshotfl.data.dataset import Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.tables.people import CODE, OTHERS, SUBJECT, has_traits, plain_title
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values
from oneshotfl.formats.columns import column_key

_NUMBER = rf"(?!name|initials)({CODE})"
_PERSONAL = [
    re.compile(title)
    for title in (
        rf"(.* )?({SUBJECT}) ?{_NUMBER}|{_NUMBER} ?(de |du |del |of )?({SUBJECT})|u?subjid",
        r"pid|ptid|mrn|ssn|eid|nhs ?(no|number)|(medical record|hospital) (no|number)",
        rf"({OTHERS}) ?{_NUMBER}",
        rf"({SUBJECT}|{OTHERS}|full) ?name|e ?mail( address)?",
    )
]
"""In order of preference."""
_BARE = re.compile(SUBJECT)
"""Such a column may instead hold kinds, as in "inpatient"."""
_OF_ROWS = re.compile(rf"id|(case|record|account|chart|study) ?{_NUMBER}")
"""These may number people, or only the rows."""
_NOT_THE_SUBJECT = re.compile(
    r"\b(doctor|dr|physician|surgeon|nurse|clinician|operator|provider|prov ?num|reader|rater|"
    r"annotator|technician|therapist|staff|teacher|interviewer|[a-z]*arzt|m[eé]dec?in|m[eé]dico|"
    r"ward|site|cent(er|re)|hospital|clinic|practice|unit|department|room|bed|station|school|"
    r"district|region|county|city|zip|post(al)?|plz|device|scanner|machine|batch|lot|plate|"
    r"product|drug|icd\d*|diagnosis|dx|procedure|date|day|week|month|year|time|fold|split|"
    r"type|kind|group|class|category)s?(id|code)?\b"
)
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+([ t].*)?|(19|20)\d\d[01]\d[0-3]\d")
_LEAST_PEOPLE, _MOST_ROWS_EACH = 10, 20


def identifier_among(
    titles: Iterable[str], cells: Callable[[str], Sequence[str]], inputs: Mapping[str, Values]
) -> Groups | None:
    """`titles` are those of the columns that are neither the label nor the task's `inputs`."""
    plain = {title: plain_title(title) for title in titles}
    people = cache(lambda title: Groups.of_identifiers(title, cells(title)))
    for personal in _PERSONAL:
        for title in plain:
            if personal.fullmatch(plain[title]) and not _is_anothers(plain[title]):
                return people(title)
    bare = (people(title) for title in plain if _BARE.fullmatch(plain[title]))
    if found := next((own for own in bare if _are_no_kinds(own, inputs)), None):
        return found
    of_rows = [people(title) for title in plain if _OF_ROWS.fullmatch(plain[title])]
    if found := next(filter(_repeats, of_rows), None):
        return found
    others = (people(title) for title in plain if not _NOT_THE_SUBJECT.search(plain[title]))
    # A person's visits may have a code too, and are more than the people.
    shown = min((own for own in others if _shows_people(own, inputs)), key=len, default=None)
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
    return _repeats(named) or not _OF_ROWS.fullmatch(plain_title(named.setting))


def is_personal(title: str) -> bool:
    return any(personal.fullmatch(plain_title(title)) for personal in _PERSONAL)


def columns_for(groups: Groups | None, people: Groups | None) -> dict[str, list[str]]:
    """What a copy of some rows must hold to keep their groups and their identifiers."""
    columns = {}
    if people is not None:
        # A few rows may not show what the whole column did, so the title must.
        is_told = is_personal(people.setting) or _OF_ROWS.fullmatch(plain_title(people.setting))
        columns[people.setting if is_told else "person_id"] = people.by_row()
    if groups is not None and not groups.is_inferred:
        columns[groups.setting] = groups.by_row()
    return columns


def _is_anothers(title: str) -> bool:
    """As in "doctor person id". A "site patient id" is the patient's."""
    return "person" in title and bool(_NOT_THE_SUBJECT.search(title))


def _repeats(people: Groups) -> bool:
    return len(people) < len(people.indices)


def _are_no_kinds(people: Groups, inputs: Mapping[str, Values]) -> bool:
    names = [name for name in people.names.tolist() if name]
    if 2 * sum(bool(re.search(r"\d", name)) for name in names) > len(names):
        return not set(names) <= {"0", "1", "2"} or has_traits(people, inputs)
    if not names or np.median([len(name.split()) for name in names]) > 3:
        return False  # the subject of a letter
    is_many = len(names) >= max(_LEAST_PEOPLE, len(people.indices) / 100)
    return (is_many and plain_title(people.setting) != "subject") or has_traits(people, inputs)


def _shows_people(people: Groups, inputs: Mapping[str, Values]) -> bool:
    """By numbers that stay the same within each, or by codes that repeat a few times each."""
    names, rows = [name for name in people.names.tolist() if name], len(people.indices)
    if len(names) < _LEAST_PEOPLE or len(people) > rows / 1.5:
        return False
    if any(_DATE.fullmatch(name) or re.fullmatch(r"-?\d*[.,]\d+", name) for name in names[:20]):
        return False
    if len(people) <= rows / 2 and has_traits(people, inputs):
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
