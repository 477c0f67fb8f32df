"""Whether test rows repeat training rows, which makes every figure too good."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.data.dataset import Dataset, Indices
from oneshotfl.data.groups import Groups
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.near_copies import Sketches, copied_share, digests_and_sketches
from oneshotfl.data.tables.cells import is_missing
from oneshotfl.formats.task import Task

_TOLERATED_EQUAL = 0.01  # public data sets have a few duplicates
_TOLERATED_NEAR, _LEAST_NEAR = 0.05, 5
_OVER_CHANCE = 3
_MOST_CORRELATION_EFFECT = 200
"""How many times more often real rows may match than shuffled ones. Real tables reach about 30."""
_LEAST_PEOPLE = 20
"""A column of fewer values more likely names wards or machines."""


@dataclass(frozen=True)
class RowPrints:
    """What it takes to know labelled rows again, from one pass over them."""

    data: Dataset
    rows: Indices
    """Those of `data` that the rest is about."""
    digests: list[bytes]
    sketches: Sketches
    by_chance: Callable[[], "RowPrints | None"]
    """As `Modality.independent_like`."""

    @classmethod
    def of(cls, data: Dataset, task: Task) -> "RowPrints":
        modality = modality_of(task)

        def by_chance() -> RowPrints | None:
            return None if (rows := modality.independent_like(data)) is None else cls.of(rows, task)

        digests, sketches = digests_and_sketches(data, modality)
        return cls(data, np.arange(len(data)), digests, sketches, cache(by_chance))

    @classmethod
    def joined(cls, parts: Sequence["RowPrints"], data: Dataset) -> "RowPrints":
        def by_chance() -> RowPrints | None:
            found = [one for part in parts if (one := part.by_chance())]
            return cls.joined(found, data) if len(found) == len(parts) else None

        digests = [digest for part in parts for digest in part.digests]
        sketches = Sketches.joined([part.sketches for part in parts], data.labels)
        data = replace(data, likely_groups=parts[0].data.likely_groups)
        return cls(data, np.arange(len(data)), digests, sketches, cache(by_chance))

    def at(self, rows: Indices) -> "RowPrints":
        """`rows` rise."""
        if len(rows) == len(self.digests):
            return self
        return RowPrints(
            self.data,
            self.rows[rows],
            [self.digests[row] for row in rows.tolist()],
            self.sketches.at(rows),
            lambda: (chance := self.by_chance()) and chance.at(rows),
        )

    def groups(self, column: str | None = None) -> Groups | None:
        """Those that are named, or else those in `column`."""
        groups = Groups.of(column, self.data.cells(column)) if column else self.data.labels.groups
        return groups and groups.at(self.rows)


def warn_of_overlap(test: RowPrints, train: RowPrints) -> None:
    """Gives at most one warning, for the surest sign of overlap."""
    name, rows, own, trained = test.data.name, len(test.rows), test.groups(), train.groups()
    chance = _chance_of_equal_rows(train)
    if own and trained and (shared := int(own.among(trained).sum())):
        warn(
            f"{name}: {shared:,} of its {rows:,} rows repeat a group that is also in the training "
            "data, so accuracy will be too high. Put each group wholly on one side."
        )
    elif (equal := _equal_beyond_chance(test, train, chance)) > _TOLERATED_EQUAL * rows:
        warn(
            f"{name}: {equal:,} of its {rows:,} rows are also in the training data, so accuracy "
            "will be too high. Test on rows that repeat none."
        )
    elif chance < _TOLERATED_EQUAL and (near := _near_beyond_chance(test, train)):
        warn(
            f"{name}: about {near:.0%} of its rows repeat a training row as near-duplicates, so "
            "accuracy will be too high. Divide the data by patient or part, not by row."
        )
    elif not (own and trained):
        for groups in train.data.likely_groups()[:2]:
            if len(groups) >= _LEAST_PEOPLE and (shared := _shared(groups.setting, test, train)):
                warn(
                    f"{name}: {shared:,} of its {rows:,} rows repeat a value of "
                    f"'{groups.setting}' from the training data. If that names a patient or part, "
                    "accuracy will be too high. Put each wholly on one side."
                )


def _shared(column: str, test: RowPrints, train: RowPrints) -> int:
    with suppress(OneShotError):  # the test rows need not have the column
        if (own := test.groups(column)) and (trained := train.groups(column)):
            is_named = np.array([not is_missing(name) for name in own.names])[own.indices]
            return int((own.among(trained) & is_named).sum())
    return 0


def _near_beyond_chance(test: RowPrints, train: RowPrints) -> float:
    least = max(_TOLERATED_NEAR, _LEAST_NEAR / len(test.digests))
    if (near := copied_share(test.sketches, train.sketches)) <= least:
        return 0
    expected = copied_share(chance.sketches, train.sketches) if (chance := test.by_chance()) else 0
    return near if near > least + _OVER_CHANCE * expected else 0


def _chance_of_equal_rows(train: RowPrints) -> float:
    """That a new person's row equals a training row, as happens where columns are coarse.

    It is about the share of training rows that equal another (Good, 1953). But if rows of shuffled
    columns match far more seldom still, the columns are fine, and those rows are one person's.
    """
    if (shuffled := train.by_chance()) is None:
        return 0
    known = Counter(train.digests)
    repeated = sum(count for count in known.values() if count > 1)
    matched = sum(digest in known for digest in shuffled.digests)
    is_coarse = repeated < _MOST_CORRELATION_EFFECT * matched
    return (max(repeated, matched) if is_coarse else matched) / len(train.digests)


def _equal_beyond_chance(test: RowPrints, train: RowPrints, chance: float) -> int:
    """About how many test rows are training rows, and not other people's with equal values."""
    known, rows = Counter(train.digests), len(test.digests)
    if known == Counter(test.digests):
        return rows
    equal, expected = sum(digest in known for digest in test.digests), chance * rows
    # Some sites' rows are less varied than others', so the odds of a match must be far higher.
    usual_odds = (expected + 0.2) / (rows - expected + 0.5)
    is_beyond = equal / (rows - equal + 0.5) > _OVER_CHANCE**2 * usual_odds
    return round((equal - expected) / (1 - chance)) if is_beyond else 0
