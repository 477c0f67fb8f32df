"""Signs that a column is not what the task takes it for, which every command warns of."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.names import lookalikes
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.tables.blanks import are_plain_codes, lettered_codes, likely_codes, shown
from oneshotfl.data.tables.cells import Cells, factorized, text_of
from oneshotfl.data.tables.findings import LEAST_ROWS, MOST_COMPARED
from oneshotfl.data.tables.numbers import is_limit
from oneshotfl.data.tables.preparation import bounds_of, in_scales
from oneshotfl.data.tables.scales import is_placeholder
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import Values, exact_keys, kept_apart, present
from oneshotfl.formats.columns import Category, Date, Number, Table, category_key

_FAR = 4
"""In scales, for a column's median."""
_FAR_SMALLER = 40
"""One class's values may well be a tenth of all classes'."""
_FEW_VALUES, _MOST_TRIED = 12, 5000
_BY_MAP = "with --read map=FILE"


def misfits(
    sheet: Sheet, table: Table, values: Mapping[str, Values], *, is_sample: bool
) -> Iterator[str]:
    for name, column in (table.structured | table.columns).items():
        own, cells, found = values[name], sheet.column(name), list[str]()
        if not present(own[:1]).any() and not present(own).any():
            if len(own) >= LEAST_ROWS and not (column.optional or name in sheet.absent):
                found.append(
                    "is blank in every row, which a model can take for a class. If it was lost in "
                    f"an export, mend that; if this site lacks it, declare it absent {_BY_MAP}"
                )
        elif isinstance(column, Category):
            distinct, codes = factorized(own)
            counts = Counter(dict(zip(distinct, np.bincount(codes).tolist(), strict=True)))
            del counts[""]
            found += [*_of_spellings(cells, column), *_of_category(counts, column)]
        elif isinstance(column, Number | Date):
            found += [*_of_limits(cells), *_of_quantity(own[present(own)], column, is_sample)]
        yield from (f"The column '{name}' {words}." for words in found)


def _of_spellings(cells: Cells, column: Category) -> Iterator[str]:
    exact = exact_keys(column) if (twins := kept_apart(cells.counts())) else ()
    if joined := [own for own in twins if category_key(own[0]) not in exact]:
        yield (
            f"has {listing(map(repr, joined[0]), 4)}, which are read as one value. If they mean "
            "different things, list each of them among the column's values in the task"
        )


def _of_category(counts: Counter[str], column: Category) -> Iterator[str]:
    listed = set(column.values)
    if codes := [code for code in lettered_codes(counts) if code not in listed]:
        rows = sum(map(counts.pop, codes))
        yield _as_codes(", ".join(f'"{code}"' for code in codes), rows, "a value")
    own, rows = set(counts), counts.total()
    if slips := _slips(own - listed, column.values):
        yield (
            f"has {listing(slips, 3)}, read as unlisted. If it means the task's value, mend it, or "
            f"map it {_BY_MAP}"
        )
    if rows < LEAST_ROWS or not listed or listed <= own:
        return
    both = f"it has {listing(sorted(own), 3)}, and the task {listing(column.values, 3)}"
    remedy = f"If it is coded differently here, map its values {_BY_MAP}"
    unlisted = sum(counts[value] for value in own - listed)
    if not own & listed:
        yield f"has none of the task's values: {both}. {remedy}"
    elif len(own) <= len(listed) <= _FEW_VALUES and unlisted >= max(2 * len(own), rows / 10, 5):
        yield f"has only some of the task's values: {both}. {remedy}"


def _slips(unlisted: set[str], listed: Sequence[str]) -> list[str]:
    spelled = {value.rstrip(".,;:"): value for value in sorted(unlisted)[:MOST_COMPARED]}
    known = set(listed)
    pairs = [(value, value) for value in listed if value in spelled]
    pairs += lookalikes([*listed[:MOST_COMPARED], *spelled]) if spelled else []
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


def _of_limits(cells: Cells) -> Iterator[str]:
    if len(limits := cells[cells.where(is_limit)]):
        examples = listing((text_of(one).strip() for one in limits.distinct[0]), 2)
        yield (
            f"has {counted(len(limits), 'limit')}, such as {examples}. Each is read as the "
            "number after its sign"
        )


def _of_quantity(held: NDArray[Any], column: Number | Date, is_sample: bool) -> Iterator[str]:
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
    if bounds is not None and is_outside.sum() > len(held) / 20 and _are_recoded(held, bounds):
        yield (
            f"has the values {listing(shown(one, column) for one in np.unique(held))}, and the "
            f"task's range is {_span(bounds, column)}. If it is coded differently here, map its "
            f"values {_BY_MAP}"
        )
    elif unit := _of_unit(held[:: len(held) // _MOST_TRIED + 1], column):
        if not (is_sample and is_placeholder(column)):  # `init` names them all in one warning
            yield unit
    elif bounds is not None and is_outside.any():
        yield (
            f"has {counted(int(is_outside.sum()), 'value')} outside the task's plausible range, "
            f"{_span(bounds, column)}, such as {shown(held[is_outside][0], column)}. Look for a "
            "slip, another unit or a code for missing"
        )


def _are_recoded(held: NDArray[Any], bounds: tuple[float, float]) -> bool:
    is_small = bounds[1] - bounds[0] < _FEW_VALUES and np.abs(held).max() < _FEW_VALUES
    return bool(is_small and not (held % 1).any())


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


def _span(bounds: tuple[float, float], column: Number | Date) -> str:
    return " to ".join(shown(bound, column) for bound in bounds)
