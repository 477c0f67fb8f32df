"""Rebuilding a table's rows: by matching the sums, in the span of G, and behind rare values."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.rebuilding.judging import Judgement
from oneshotfl.auditing.rebuilding.rare_values import rare_rows
from oneshotfl.auditing.rebuilding.relaxed_rows import RelaxedRows
from oneshotfl.auditing.rebuilding.search import MOST_SHOWN, RebuiltRow, Search
from oneshotfl.auditing.rebuilding.table_matching import matched_rows
from oneshotfl.auditing.rebuilding.table_sums import TableSums, table_sums
from oneshotfl.auditing.rebuilding.text import WordSearch
from oneshotfl.auditing.statistics import Statistics
from oneshotfl.common.progress import working
from oneshotfl.data import Dataset
from oneshotfl.data.tables.dates import days_of, moment_of
from oneshotfl.encoders.columns import ColumnEncoder, Layout
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Structured, Table

_FREE_STARTS, _STARTS_A_VALUE, _MOST_HELD = 64, 2, 192
_STEPS, _RATE = 250, 0.1
_FARTHEST_DAYS = 250_000


class TableSearch(Search):
    description = (
        "Made-up rows are moved until their sums match the file's, or until each lies in the span "
        "of its sums; the rows behind rare values are sought too. Distance is taken over numbers "
        "and dates in the task's scales, and over categories."
    )
    is_open_to_luck = True

    def __init__(self, statistics: Statistics, table: Table, effort: int = 1) -> None:
        super().__init__(statistics)
        self.table, self.effort = table, effort
        self.words = WordSearch(statistics, table) if WordSearch.suits(table) else None
        if self.words:
            self.description += f" {self.words.description}"

    def candidates(self, rng: Generator) -> Tensor:
        """Without their text."""
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        sums, space = table_sums(self.statistics), RelaxedRows(self.table)
        found = [
            matched_rows(sums, space, generator, self.effort),
            _spanned_rows(sums, space, generator),
        ]
        encoder, layout = self.statistics.encoder.encode, Layout.of(self.table)
        if isinstance(encoder, ColumnEncoder) and not layout.is_hashed:
            found.append(rare_rows(self.statistics.gram, encoder, layout, space))
        return torch.cat(found).nan_to_num(0, 0, 0)

    def points(self, rows: Tensor) -> Tensor:
        return rows[:, : self.table.structured_width]

    def shown(self, row: Tensor) -> str:
        columns = self.table.structured
        cells = row[: self.table.structured_width].split([one.width for one in columns.values()])
        return "\n".join(
            f"{name}: {_cell(column, cell)}"
            for (name, column), cell in zip(columns.items(), cells, strict=True)
        )

    def judged(
        self, candidates: Tensor, used: Dataset, unused: Dataset, rng: Generator
    ) -> tuple[Judgement, list[RebuiltRow]]:
        """A row also counts if its text gave away a word."""
        judgement, shown = super().judged(candidates, used, unused, rng)
        if self.words is None:
            return judgement, shown
        by_words, quoted = self.words.judged(candidates, used, unused, rng)
        rows, ids = {match.row for match in judgement.matches}, {row.id for row in shown}
        more = [match for match in by_words.matches if match.row not in rows]
        shown += [row for row in quoted if row.id not in ids]
        return replace(judgement, matches=judgement.matches + more), shown[:MOST_SHOWN]


def _spanned_rows(sums: TableSums, space: RelaxedRows, generator: torch.Generator) -> Tensor:
    """Each guess alone descends log(1 − |Uᵀφ|² / |φ|²), for the eigenvectors U above the noise.

    Some are held to one value of a category, since a free guess seldom finds a rare one.
    """
    _, axes = sums.spectrum(generator)
    choices = [torch.cat([places.flatten() for places in space.choices])] if space.choices else []
    held = torch.cat([*choices, space.blanks]).repeat(_STARTS_A_VALUE)
    held = held[torch.randperm(len(held), generator=generator)[:_MOST_HELD]]
    guesses = space.random(len(held) + _FREE_STARTS, generator).requires_grad_()
    optimiser = torch.optim.Adam([guesses], betas=(0.9, 0.99))
    with working("Searching the span", _STEPS) as advance:
        for step in range(_STEPS):
            done = step / _STEPS
            with torch.no_grad():
                guesses[torch.arange(len(held)), held] = 3
                guesses.copy_(space.bounded(guesses, 0.2 * done**2))
            features = functional.normalize(sums.encode(space.rows(guesses)), dim=1)
            outside = (features - features @ axes @ axes.T).square().sum(1)
            optimiser.zero_grad()
            (outside + 1e-9).log().sum().backward()
            optimiser.param_groups[0]["lr"] = _RATE * min(1, 0.005 + 2 * (1 - done))
            optimiser.step()
            advance(1)
    return space.rows(space.rounded(guesses.detach()))


def _cell(column: Structured, inputs: Tensor) -> str:
    """Undoes the preparation of one cell."""
    if isinstance(column, Category):
        names = [
            *column.values,
            *["(a value that the task does not list)"] * UNLISTED_BITS,
            "(blank)",
        ]
        return names[int(inputs.abs().argmax())]
    if inputs[1] > 0.5:
        return "(blank)"
    offset = column.scale * float(np.sinh(float(inputs[0])))
    if isinstance(column, Date):
        days = np.clip(days_of(column.centre) + offset, -_FARTHEST_DAYS, _FARTHEST_DAYS)
        return moment_of(round(days)).date().isoformat()
    decimals = 2 - int(np.floor(np.log10(column.scale)))
    return f"{round(column.centre + offset, decimals) + 0.0:.12g}"
