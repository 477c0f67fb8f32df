"""What is pointed out about a table's columns.

Every command warns of misfits: signs that a column is not what the task takes it for. `check` and
`train` add `findings`: columns that would mislead a model.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.errors import warn
from oneshotfl.common.names import lookalikes
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.blanks import are_plain_codes, lettered_codes, likely_codes, shown
from oneshotfl.data.tables.cells import Cells, factorized, is_limit, text_of
from oneshotfl.data.tables.preparation import bounds_of, in_scales
from oneshotfl.data.tables.scales import LEAST_PEOPLE, MOST_LISTED, is_placeholder
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, exact_keys, kept_apart, present
from oneshotfl.formats.columns import Category, Date, Number, Table, Text, category_key

_IDENTIFIER = re.compile(
    r"(^|\W)(id|uuid|guid|mrn|key|index|no|nr|number|phone)\W*$|^id\W|^unnamed\W|^#$"
)
_CODE = re.compile(r"(?!\d+([/:]\d+)+\Z)\s*(?=\S*[\d@])[!-~]+\s*")
"""One word with a digit or an @, but no ratio or time, such as 120/80."""
LEAST_ROWS = 10
LEAST_LISTED = 5
"""Fewer rows than this, or fewer values, may be slips."""
_FAR, _VERY_FAR = 4, 50
"""In scales: for a column's median, and for one value."""
_FAR_SMALLER = 40
"""One class's values may well be a tenth of all classes'."""
_FEW_VALUES, _MOST_COMPARED = 12, 1000
_BY_MAP = "with --read map=FILE"
_NOT_LISTED = "which the task does not list. It is used all the same, but is better listed"
_MOST_TRIED = 3000
"""Rows enough to show what a column is like."""


def is_identifier(name: str, values: Values) -> bool:
    """Whole numbers or codes that tell rows apart and say nothing else."""
    first = values[:_MOST_TRIED][present(values[:_MOST_TRIED])]
    if (first.dtype != object and (first % 1).any()) or len(set(first.tolist())) < LEAST_ROWS:
        return False
    held: NDArray[Any] = values[present(values)]
    distinct = len(set(held.tolist()) if held.dtype == object else np.unique_counts(held).values)
    if _IDENTIFIER.search(re.sub("_|(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        return 3 * distinct >= len(held)
    if held.dtype == object:
        return distinct >= 0.9 * len(held) and all(map(_CODE.fullmatch, held))
    is_dense = np.ptp(held) < 2 * len(held)
    return distinct == len(held) >= 2 * LEAST_ROWS and bool(is_dense or (np.diff(held) > 0).all())


def is_the_label(values: Values, labels: Indices) -> bool:
    """One value for each class, and one class for each value."""
    codes = factorized(values)[1]
    counts = len(set(zip(codes.tolist(), labels.tolist(), strict=True))), len(set(labels.tolist()))
    return 1 < counts[0] == counts[1] == codes.max() + 1 <= len(labels) / 3


def _gives_the_label(values: Values, labels: Indices) -> bool:
    """Whether this column alone tells every row's class."""
    classes = np.count_nonzero(np.bincount(labels))
    if classes < 2 or len(labels) < LEAST_ROWS * classes:
        return False
    distinct, codes = factorized(values)
    if len(np.unique(codes * (labels.max() + 1) + labels)) > len(distinct):
        return False
    is_in_runs = values.dtype != object and np.count_nonzero(np.diff(labels[codes.argsort()]))
    return len(distinct) <= len(labels) / 5 or is_in_runs == classes - 1


def findings(table: Table, values: Mapping[str, Values], labels: Indices | None) -> Iterator[str]:
    for name, column in table.columns.items():
        own = values[name]
        tried = slice(None, None, len(own) // _MOST_TRIED + 1)
        if not isinstance(column, Date) and is_identifier(name, own):
            yield f"The column '{name}' looks like an identifier. Take it out of the task."
        elif not (labels is None or isinstance(column, Text)) and (
            _gives_the_label(own[tried], labels[tried])
        ):
            yield f"The column '{name}' alone gives the label. Is it known before the label is?"
        if isinstance(column, Number | Date) and column.range is None:
            distances = np.abs(in_scales(held := own[present(own)], column))
            far = len(strays := held[distances > _VERY_FAR])
            if not 0 < 2 * far < len(held):
                continue
            # A long tail leads out to its values, and a plain code is named by every command.
            is_tail = np.count_nonzero(distances > _VERY_FAR / 5) > far or len(np.unique(held)) < 3
            if not (is_tail or are_plain_codes(strays, column)):
                yield (
                    f"The column '{name}' has {counted(far, 'value')} far outside the task's scale "
                    f"(over {_VERY_FAR} scales from the centre). Is that a slip?"
                )


def warn_of_misfits(
    sheet: Sheet, table: Table, values: Mapping[str, Values], *, is_sample: bool
) -> list[str]:
    """Returns those that are no misreads, and so belong among the findings."""
    harmless = []
    for name, column in (table.structured | table.columns).items():
        own, cells, found = values[name], sheet.column(name), list[str]()
        if not (present(own[:1]).any() or present(own).any()):  # the first row mostly settles it
            if len(own) >= LEAST_ROWS and not (column.optional or name in sheet.absent):
                found.append(
                    "is blank in every row, which a model can take for a class. If it was lost in "
                    f"an export, mend that; if this site lacks it, declare it absent {_BY_MAP}"
                )
        elif isinstance(column, Category):
            distinct, codes = factorized(own)
            counts = Counter(dict(zip(distinct, np.bincount(codes).tolist(), strict=True)))
            del counts[""]
            found += _of_category(cells, counts, column)
        elif isinstance(column, Number | Date):
            found += _of_quantity(cells, own[present(own)], column, is_sample)
        for words in found:
            if words.endswith(_NOT_LISTED):
                harmless.append(f"The column '{name}' {words}.")
            else:
                warn(f"{sheet.name}: The column '{name}' {words}.")
    return harmless


def _of_category(cells: Cells, counts: Counter[str], column: Category) -> Iterator[str]:
    exact = exact_keys(column) if (twins := kept_apart(cells.counts())) else ()
    if joined := [own for own in twins if category_key(own[0]) not in exact]:
        yield (
            f"has {listing(map(repr, joined[0]), 4)}, which are read as one value. If they mean "
            "different things, list each of them among the column's values in the task"
        )
    listed = set(column.values)
    if codes := [code for code in lettered_codes(counts) if code not in listed]:
        rows = sum(map(counts.pop, codes))
        yield _as_codes(", ".join(f'"{code}"' for code in codes), rows, "a value")
    own, rows = set(counts), counts.total()
    unlisted = {value: counts[value] for value in sorted(own - listed)}
    remedy = f"If it is coded differently here, map its values {_BY_MAP}"
    both = f"it has {listing(sorted(own), 3)}, and the task {listing(column.values, 3)}"
    lacks_some = rows >= LEAST_ROWS and not listed <= own
    are_many_unlisted = sum(unlisted.values()) >= max(2 * len(own), rows / 10, 5)
    # Those that `init` would have listed. Rare ones are usual, and so are more than it lists.
    common = [repr(value) for value, n in unlisted.items() if n >= max(LEAST_PEOPLE, rows / 10)]
    common = common if 0 < len(listed) < MOST_LISTED else []
    if lacks_some and not own & listed:
        yield f"has none of the task's values: {both}. {remedy}"
    elif slips := _slips(list(unlisted), column.values):
        yield (
            f"has {listing(slips, 3)}, read as unlisted. If it means the task's value, mend it or "
            f"map it {_BY_MAP}. If not, add it to the task"
        )
    elif lacks_some and are_many_unlisted and len(own) <= len(listed) <= _FEW_VALUES:
        yield f"has only some of the task's values: {both}. {remedy}"
    elif common:
        yield f"has {listing(common, 5)}, {_NOT_LISTED}"


def _slips(unlisted: Sequence[str], listed: Sequence[str]) -> list[str]:
    spelled = {value.rstrip(".,;:"): value for value in unlisted[:_MOST_COMPARED]}
    known = set(listed)
    pairs = [(value, value) for value in listed if value in spelled]
    pairs += lookalikes([*listed[:_MOST_COMPARED], *spelled]) if spelled else []
    return [
        f"'{spelled[own]}' (for '{meant}'?)"
        for meant, own in dict.fromkeys(pairs)
        if meant in known and own in spelled
    ]


def _as_codes(spelled: str, rows: int, reading: str) -> str:
    return (
        f"has {spelled} in {counted(rows, 'row')}, which looks like a code for missing and is read "
        f"as {reading}. To read it as blank, give the column missing = [{spelled}] in every site's "
        f'task, or map it to "" {_BY_MAP}'
    )


def _of_quantity(
    cells: Cells, held: NDArray[Any], column: Number | Date, is_sample: bool
) -> Iterator[str]:
    if len(limits := cells[cells.where(is_limit)]):
        examples = listing((text_of(one).strip() for one in limits.distinct[0]), 2)
        yield (
            f"has {counted(len(limits), 'limit')}, such as {examples}. Each is read as the "
            "number after its sign"
        )
    bounds = bounds_of(column)
    is_outside = np.zeros(len(held), bool) if bounds is None else held.clip(*bounds) != held
    strays = held[np.abs(in_scales(held, column)) > _FAR if bounds is None else is_outside]
    codes = likely_codes(held, column)
    if not codes and len(strays) and are_plain_codes(strays, column):
        codes = np.unique(strays).tolist()
    if codes:
        is_code, spelled = np.isin(held, codes), ", ".join(shown(one, column) for one in codes)
        yield _as_codes(spelled, int(is_code.sum()), "a measurement")
        held, is_outside = held[~is_code], is_outside[~is_code]
    span = " to ".join(shown(bound, column) for bound in bounds or ())
    is_narrow = bounds is not None and bounds[1] - bounds[0] < _FEW_VALUES
    is_recoded = is_narrow and is_outside.sum() > len(held) / 20 and not (held % 1).any()
    if is_recoded and np.abs(held).max() < _FEW_VALUES:
        yield (
            f"has the values {listing(shown(one, column) for one in np.unique(held))}, and the "
            f"task's range is {span}. If it is coded differently here, map its "
            f"values {_BY_MAP}"
        )
    elif unit := _of_unit(held[:: len(held) // _MOST_TRIED + 1], column):
        if not (is_sample and is_placeholder(column)):  # `init` names them all in one warning
            yield unit
    elif is_outside.any():
        yield (
            f"has {counted(int(is_outside.sum()), 'value')} outside the task's plausible range, "
            f"{span}, such as {shown(held[is_outside][0], column)}. Look for a "
            "slip, another unit or a code for missing"
        )


def _of_unit(held: NDArray[Any], column: Number | Date) -> str | None:
    """A smaller unit may leave the median near: zero is often a scale or two from the centre."""
    if len(held) < LEAST_ROWS:
        return None
    sizes, ratio, cause = np.abs(held[held != 0]), 1.0, "Check its unit"
    if isinstance(column, Number) and len(sizes) >= LEAST_ROWS and np.ptp(sizes):
        ratio = float(np.quantile(sizes, 0.85)) / (abs(column.centre) + column.scale)
    if (power := round(math.log10(max(min(ratio, 1e30), 1e-30)))) != 0:
        way = f"about {10 ** abs(power):,} times {'larger' if power > 0 else 'smaller'}"
        cause = f"Its values are {way} than the task's, so check its unit"
    cause += f", which a factor converts {_BY_MAP}" * isinstance(column, Number)
    if is_placeholder(column):
        cause = (
            "The task has only a placeholder for it, so fill in a centre and a scale for all sites"
        )
    if (distance := abs(np.median(in_scales(held, column)))) > _FAR:
        return (
            f"lies far outside the task's scale: its median is {distance:,.0f} scales from the "
            f"centre, {column.centre}. {cause}"
        )
    return f"lies far below the task's scale. {cause}" if ratio < 1 / _FAR_SMALLER else None
