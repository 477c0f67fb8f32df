"""Finding a site whose column is far from the others', from the class sums alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import join_names, positions
from oneshotfl.diagnostics import most_by_chance
from oneshotfl.encoders.columns import COLUMNS, Layout, Role
from oneshotfl.formats.columns import Category, Number
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods import family_for
from oneshotfl.methods.interface import in_fixed_order
from oneshotfl.methods.ridge.sums import totals_of

_FALSE_ALARMS = 0.0005
_EVIDENT = 3.5
_LEAST_ROWS = 5
_MOST_ODD_SITES = 3
_VALUE_SPREAD, _SHARE_SPREAD = 1.5, 0.5
_FAR_IN_A_CLASS, _FAR_IN_ALL = 0.7, 3
"""In asinh of scales. Sites that hold different classes may well lie several scales apart."""
_FAR_IN_RADII = 0.8
"""No mean lies further out than the radius to which rows are clipped."""
_MORE_BLANK, _MORE_UNLISTED = 0.5, 0.3


@dataclass(frozen=True)
class _Tally:
    """One site's sums for K classes and M columns."""

    places: list[int]
    """Of its classes among all sites'."""
    parts: Floats
    """4 × K × M: the column's sum, the count, and the variance of each."""

    @classmethod
    def of(cls, places: list[int], *parts: Floats | float) -> "_Tally":
        return cls(places, np.stack(np.broadcast_arrays(*parts)))

    def of_all_rows(self) -> "_Tally":
        return _Tally([0], self.parts.sum(1, keepdims=True))


def odd_columns(files: Sequence[StoredFile]) -> Iterator[str]:
    """Masks hide each site's sums, and random features mix the columns."""
    card, files = files[0].card, in_fixed_order(files)
    has_columns = family_for(files[0]).sends_sums and card.task.encoder == COLUMNS
    if len(files) < 2 or card.is_masked or not (has_columns and card.task.table):
        return
    if (layout := Layout.of(table := card.task.table)).is_hashed or not table.structured:
        return
    names, columns = list(table.structured), list(table.structured.values())
    classes = join_names(name for file in files for name in file.card.classes)
    step = layout.step / (2**0.5 if table.texts else 1)
    totals = [totals_of(file, file.tensors()) for file in files]

    def tallies(*roles: Role) -> list[_Tally]:
        """Zero for a column that has no such feature."""
        places = layout.places(*roles)
        choice = np.zeros((layout.width, len(columns)))
        choice[places, layout.columns[places]] = 1 / step
        return [
            _Tally.of(
                positions(file.card.classes, classes),
                own.class_sums[:, : layout.width] @ choice,
                own.counts[:, None],
                (own.noise.get("class_sums", 0) / step) ** 2,
                own.noise.get("counts", 0) ** 2,
            )
            for file, own in zip(files, totals, strict=True)
        ]

    values = tallies("measure", "flag")
    overall, blanks, unlisted = (
        [tally.of_all_rows() for tally in own]
        for own in (values, tallies("blank"), tallies("unlisted"))
    )
    is_category = np.array([isinstance(column, Category) for column in columns])
    has_values = np.array([len(getattr(column, "values", ())) > 1 for column in columns])
    is_number = np.array([isinstance(column, Number) for column in columns])
    is_needed = np.array([not column.optional for column in columns])
    far = "values far {} those of {}. Check its unit and its codes"
    signs = (
        (blanks, is_needed, _MORE_BLANK, "far more blanks than {1}. Check that none were lost"),
        (
            unlisted,
            has_values,
            _MORE_UNLISTED,
            "fewer of the task's values than {1}. Check its codes",
        ),
        (values, is_number, _FAR_IN_A_CLASS, far),
        (overall, ~is_category, min(_FAR_IN_ALL, _FAR_IN_RADII / layout.step), far),
    )
    is_told = np.zeros(len(columns), bool)
    for own, applies, limit, words in signs:
        for site, column, gap in _odd(own, applies & ~is_told, limit, is_share=words != far):
            is_told[column] = True
            others = str(files[1 - site].path) if len(files) == 2 else "the other sites"
            sign = words.format("above" if gap > 0 else "below", others)
            yield (
                f"{files[site].path}: its column '{names[column]}' has {sign}. A site can map its "
                "own to the task's with --read map=FILE."
            )


def _odd(
    tallies: list[_Tally], applies: NDArray[np.bool_], limit: float, *, is_share: bool
) -> Iterator[tuple[int, int, float]]:
    """The oddest site of each column first, so that it cannot make the others look odd."""
    is_counted = np.tile(applies, (len(tallies), 1))
    for _ in range(min(_MOST_ODD_SITES, len(tallies) - 1)):
        total = np.zeros((4, max(max(tally.places) for tally in tallies) + 1, len(applies)))
        for tally, counted in zip(tallies, is_counted, strict=True):
            np.add.at(total.swapaxes(0, 1), tally.places, (tally.parts * counted).swapaxes(0, 1))
        spread = _SHARE_SPREAD if is_share else _VALUE_SPREAD
        gaps, errors = np.stack(
            [_gap(one.parts, total[:, one.places] - one.parts, spread) for one in tallies], 1
        )
        sizes = gaps if is_share else np.abs(gaps)
        chance = most_by_chance(errors**2, 1, _FALSE_ALARMS) ** 0.5
        is_odd = is_counted & (sizes > limit) & (sizes - chance > limit / 3)
        if not is_odd.any():
            return
        oddest = np.where(is_odd, sizes / errors, 0).round(6).argmax(0)
        for column in np.flatnonzero(is_odd.any(0)).tolist():
            site = int(oddest[column])
            is_counted[site, column] = False
            yield site, column, float(gaps[site, column])


def _gap(own: Floats, others: Floats, spread: float) -> Floats:
    """Between a site's mean and the others', over the classes that both hold; and its error."""
    sums, rows, sum_noise, count_noise = np.stack([own, others], 1)
    is_clear = (rows >= _LEAST_ROWS) & (rows > _EVIDENT * np.sqrt(np.abs(count_noise)))
    rows = rows.clip(min=1)
    means = sums / rows
    variances = spread**2 / rows + np.abs(sum_noise + means**2 * count_noise) / rows**2
    weights = is_clear.all(0) / variances.sum(0)
    whole = weights.sum(0).clip(min=1e-12)
    return np.stack([((means[0] - means[1]) * weights).sum(0) / whole, whole**-0.5])
