"""Shapley values of columns, estimated from random orders (Štrumbelj and Kononenko, 2014)."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.wording import counted
from oneshotfl.data import Dataset
from oneshotfl.data.tables.dates import days_of, moment_of
from oneshotfl.data.tables.preparation import prepare_table
from oneshotfl.explaining.interface import Explainer, Part, prepared_rows, sample
from oneshotfl.formats.columns import Category, Column, Date, Number, Table
from oneshotfl.scoring.model import Model

_WALKS = 32
_LEAST_BACKGROUND = 20
_LEVELS, _DATE_LEVELS = ("low", "typical", "high"), ("early", "typical", "late")


class _ShapleyExplainer(Explainer):
    """Each walk turns a background row into the explained one, a column at a time.

    So a row's effects add up to its log-odds, less the mean of those where the walks start.
    """

    typical: str
    """What stands in for a background, in words."""

    def __init__(
        self, model: Model, data: Dataset, background: Dataset, *, is_chosen: bool
    ) -> None:
        super().__init__(model, data)
        if is_chosen or len(background) >= _LEAST_BACKGROUND:
            starts = prepared_rows(sample(background, _WALKS))
            against = f"{counted(len(starts), 'row')} of {background.name}"
        else:
            starts, against = self._typical_rows(), f"{self.typical}, since the rows are few"
        self.method = f"A column's effect is its Shapley value, against {against}."
        self.starts = starts[np.arange(len(starts) * (_WALKS // len(starts))) % len(starts)]
        widths = self._widths()
        self.first_inputs = np.cumsum(widths) - widths
        # Each order is also walked backwards, which cancels much of the chance.
        orders = np.random.default_rng(0).random((_WALKS // 2, 1, len(widths))).argsort(2)
        turns = np.hstack([orders, len(widths) - 1 - orders]).reshape(_WALKS, -1)
        self.turns = turns[: len(self.starts)]
        """Walks × columns: the step at which each column takes the row's value."""
        by_input = self.turns.repeat(widths, 1)
        text = data.shape[0] - sum(widths)  # which is the row's own from the start
        self.input_turns = np.pad(by_input, ((0, 0), (0, text)), constant_values=-1)

    def effects(self, row: int, prepared: Prepared) -> tuple[list[Part], Floats]:
        walks, columns = self.turns.shape
        places = np.arange(walks * (columns + 1))

        def altered(part: slice) -> Prepared:
            walk, step = places[part] // (columns + 1), places[part] % (columns + 1)
            return np.where(self.input_turns[walk] < step[:, None], prepared, self.starts[walk])

        steps = np.diff(self.log_odds(len(places), altered).reshape(walks, columns + 1, -1), axis=1)
        effects = np.take_along_axis(steps, self.turns[:, :, None], 1).mean(0)
        return self._parts(row, self._levels(prepared)), effects

    def _levels(self, prepared: Prepared) -> list[int]:
        """For each column of numbers, its place in `_LEVELS`. Risk can rise at both ends."""
        usual = self.starts[:, self.first_inputs]
        excess = prepared[self.first_inputs] - usual.mean(0)
        is_far = abs(excess) > usual.std(0, ddof=1) / 2
        return [int(level) for level in 1 + np.sign(excess) * is_far]

    @abstractmethod
    def _widths(self) -> list[int]:
        """How many of a prepared row's inputs each column has."""

    @abstractmethod
    def _typical_rows(self) -> Prepared: ...

    @abstractmethod
    def _parts(self, row: int, levels: list[int]) -> list[Part]: ...


class ColumnExplainer(_ShapleyExplainer):
    typical = "the task's typical numbers and listed values"

    @property
    def _table(self) -> Table:
        assert self.model.card.task.table is not None
        return self.model.card.task.table

    def _widths(self) -> list[int]:
        return [column.width for column in self._table.structured.values()]

    def _typical_rows(self) -> Prepared:
        values = {name: _typical(column) for name, column in self._table.columns.items()}
        return prepare_table(values, self._table, slice(None))

    def _parts(self, row: int, levels: list[int]) -> list[Part]:
        assert self.data.values is not None
        return [
            Part("column", name, *_worded(self.data.values[name][row], column, level))
            for (name, column), level in zip(self._table.structured.items(), levels, strict=True)
        ]


class DimensionExplainer(_ShapleyExplainer):
    """An embedding's numbers, as columns named by their places. They are scaled, so not shown."""

    typical = "zero"

    def _widths(self) -> list[int]:
        return [1] * self.data.shape[0]

    def _typical_rows(self) -> Prepared:
        return np.zeros((1, *self.data.shape), np.float32)

    def _parts(self, row: int, levels: list[int]) -> list[Part]:
        return [Part("column", str(at), _LEVELS[n], _LEVELS[n]) for at, n in enumerate(levels)]


def _typical(column: Column) -> NDArray[Any]:
    if isinstance(column, Number | Date):
        return np.full(
            _WALKS, days_of(column.centre) if isinstance(column, Date) else column.centre
        )
    listed = column.values if isinstance(column, Category) else ()
    return np.resize(np.array(listed or [""], object), _WALKS)


def _worded(value: Any, column: Column, level: int) -> tuple[str, str]:
    """A value and its level."""
    if isinstance(column, Category):
        return (value or "blank",) * 2
    if math.isnan(value):
        return "blank", "blank"
    if isinstance(column, Date):
        moment = moment_of(value).isoformat(" ").removesuffix(" 00:00:00")
        return moment, _DATE_LEVELS[level]
    return f"{value:.10g}", _LEVELS[level]
