"""Columns that would mislead a model."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.names import lookalikes
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.dataset import Indices
from oneshotfl.data.tables.blanks import are_plain_codes
from oneshotfl.data.tables.cells import factorized
from oneshotfl.data.tables.preparation import in_scales
from oneshotfl.data.tables.values import Values, present
from oneshotfl.formats.columns import Category, Date, Number, Table, Text

_IDENTIFIER = re.compile(
    r"(^|\W)(id|uuid|guid|mrn|key|index|no|nr|number|phone)\W*$|^id\W|^unnamed\W|^#$"
)
LEAST_ROWS = 10
LEAST_LISTED = 5
"""Fewer rows than this, or fewer values, may be slips."""
LEAST_PEOPLE, MOST_LISTED = 20, 100
"""A task takes nothing from fewer people, and lists so many values of a column at most."""
MOST_COMPARED = 1000
"""Values of a category, in a search for slips."""
_VERY_FAR = 50
"""In scales."""
_MOST_TRIED = 5000
"""Rows enough to show what a column is like."""


def is_identifier(name: str, values: Values) -> bool:
    """Whole numbers or codes that tell rows apart and say nothing else."""
    first = values[:_MOST_TRIED][present(values[:_MOST_TRIED])]
    if len(set(first.tolist())) < LEAST_ROWS or (first.dtype != object and (first % 1).any()):
        return False
    held: NDArray[Any] = values[present(values)]
    distinct = len(set(held.tolist()) if held.dtype == object else np.unique_counts(held).values)
    if _IDENTIFIER.search(re.sub("_|(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        return 3 * distinct >= len(held)
    if held.dtype == object:
        return distinct >= 0.9 * len(held) and all(map(_is_code, held))
    is_dense = np.ptp(held) < 2 * len(held)
    return distinct == len(held) >= 2 * LEAST_ROWS and bool(is_dense or (np.diff(held) > 0).all())


def _is_code(text: str) -> bool:
    return bool(
        re.fullmatch(r"[!-~]+", text.strip()) and re.search(r"[\d@]", text)
    ) and not re.fullmatch(r"\d+([/:]\d+)+", text)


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
        if isinstance(column, Category) and column.values:
            if unlisted := _unlisted(own[tried], column):
                yield (
                    f"The column '{name}' has values that the task does not list, which are used "
                    f"all the same: {listing((f'{value:.40}' for value in unlisted), 5)}."
                )
        elif isinstance(column, Number | Date) and column.range is None:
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


def _unlisted(held: NDArray[Any], column: Category) -> list[str]:
    """Those that `init` would have listed, or that are nearly a listed one. Rare ones are usual."""
    counts, listed = Counter(filter(None, held.tolist())), set(column.values)
    others = [value for value in counts if value not in listed]
    if not 0 < len(others) < len(counts):
        return []
    pairs = lookalikes([*column.values[:MOST_COMPARED], *others[:MOST_LISTED]])
    found = {value for pair in pairs if listed & set(pair) for value in pair}
    if len(listed) < MOST_LISTED:
        found |= {
            value for value in others if counts[value] >= max(LEAST_PEOPLE, counts.total() / 10)
        }
    return sorted(found - listed)
