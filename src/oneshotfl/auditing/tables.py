"""Rebuilding a table's numbers, categories and dates: by moment matching, and by rare values."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from oneshotfl.auditing.judging import Findings, judge
from oneshotfl.auditing.statistics import Statistics, noise_edge
from oneshotfl.common.progress import working
from oneshotfl.data import Dataset
from oneshotfl.data.tables.dates import days_of, moment_of
from oneshotfl.data.tables.preparation import PHASE_LENGTH, in_scales
from oneshotfl.encoders.columns import ColumnEncoder, Layout
from oneshotfl.formats.columns import UNLISTED_BITS, Category, Date, Structured, Table

_METHOD = (
    "A made-up site is moved until its sums match the file's, and the row behind any rare blank "
    "or unlisted value is read off. Distance is taken over numbers and dates in the task's scales, "
    "and over categories."
)
_STEPS, _RATE, _JITTER = 400, 0.1, 0.03
_FIRST_RIDGE, _LAST_RIDGE = 3.0, 0.03
_MOST_ROWS, _MOST_FEATURES = 1000, 512
_RESTART_BUDGET = 20_000
"""Rows × features of all the made-up sites together. Small problems need, and get, many starts."""
_FARTHEST, _FARTHEST_DAYS, _BIT = 8.0, 250_000, UNLISTED_BITS**-0.5


def rebuild_table(
    statistics: Statistics, used: Dataset, unused: Dataset, effort: int, rng: Generator
) -> Findings:
    table = statistics.task.table
    assert table is not None
    random = torch.Generator().manual_seed(int(rng.integers(2**63)))
    found = [_matched_rows(statistics, table, effort, random), _rare_rows(statistics, table)]
    return judge(
        _METHOD,
        torch.cat(found).nan_to_num(0, 0, 0),
        used,
        unused,
        rng,
        points=lambda rows: rows[:, : table.structured_width],
        shown=partial(_shown, table),
        has_few_values=True,
    )


class _RelaxedRows:
    """Prepared rows as continuous unknowns, so that gradient descent can choose categories too.

    A column's indicators, of a blank and of each listed value, add up to one at most. Its other
    inputs, such as a number or an unlisted value's hash, get the share that is left.
    """

    def __init__(self, table: Table) -> None:
        bounds: list[tuple[float, float]] = []
        is_indicator: list[bool] = []
        for column in table.structured.values():
            if isinstance(column, Category):
                listed = len(column.values)
                bounds += [(0, 1)] * listed + [(-_BIT, _BIT)] * UNLISTED_BITS + [(0, 1)]
                is_indicator += [True] * listed + [False] * UNLISTED_BITS + [True]
                continue
            low, high, phases = -_FARTHEST, _FARTHEST, column.width - 2
            if not isinstance(column, Date) and column.levels:
                low, high = np.arcsinh(in_scales(np.array(column.levels), column)).tolist()
            bounds += [(low, high), (0, 1)] + [(-PHASE_LENGTH, PHASE_LENGTH)] * phases
            is_indicator += [False, True] + [False] * phases
        self._low, self._high = torch.tensor(bounds, dtype=torch.float32).T
        self._is_indicator = torch.tensor(is_indicator)
        widths = torch.tensor([column.width for column in table.structured.values()])
        self._columns = torch.repeat_interleave(widths)
        self._members = functional.one_hot(self._columns).float() * self._is_indicator[:, None]

    def random(self, count: int, random: torch.Generator) -> Tensor:
        noise = torch.randn(count, len(self._columns), generator=random)
        return self.bounded(torch.where(self._is_indicator, 0.1 * noise.abs(), 0.5 * noise))

    def bounded(self, guesses: Tensor) -> Tensor:
        guesses = guesses.clamp(self._low, self._high)
        return guesses / torch.where(self._is_indicator, self._totals(guesses).clamp(min=1), 1)

    def rows(self, guesses: Tensor) -> Tensor:
        totals = self._totals(guesses)
        shares = torch.where(self._is_indicator, 1 / totals.clamp(min=1), (1 - totals).clamp(min=0))
        return guesses * shares

    def with_whole_hashes(self, rows: Tensor) -> Tensor:
        """Categories share their hashes' features, so a row that is read off has only the signs."""
        is_hash = (self._low == -_BIT) & (self._high == _BIT)
        return self.rows(self.bounded(torch.where(is_hash, _BIT * rows.sign(), rows)))

    def _totals(self, guesses: Tensor) -> Tensor:
        return (guesses @ self._members)[:, self._columns]


def _matched_rows(
    statistics: Statistics, table: Table, effort: int, random: torch.Generator
) -> Tensor:
    """Descend |ΦᵀΦ − G|² + |YᵀΦ − S|² for several made-up sites Φ, and give the best one's rows.

    Features are whitened by (G + λ)^-½ with λ falling, so that the weak directions that tell rows
    apart come to count as much as the strong ones that they share.
    """
    space, counts = _RelaxedRows(table), statistics.counts.round().clamp(min=0)
    if not 0 < (rows := int(counts.sum())) <= _MOST_ROWS:
        return space.rows(space.random(1, random))  # the judge needs a candidate
    labels = torch.eye(len(counts)).repeat_interleave(counts.long(), 0)

    def encode(guesses: Tensor) -> Tensor:
        features: Tensor = statistics.encoder.encode(space.rows(guesses).to(statistics.device))
        return features.cpu() * (0.5**0.5 if table.texts else 1)  # text has half of the length

    width = encode(torch.zeros(1, table.structured_width)).shape[1]
    sites = effort * max(1, _RESTART_BUDGET // (rows * width))
    guesses = space.random(sites * rows, random).requires_grad_()
    kept = slice(0, width, max(1, width // _MOST_FEATURES))  # some fix the rows as well as all do
    values, axes = (
        part.float() for part in torch.linalg.eigh(statistics.gram[kept, kept].double())
    )
    class_sums = statistics.class_sums[:, kept] @ axes
    optimiser = torch.optim.Adam([guesses], betas=(0.9, 0.99))
    with working("Matching the sums", _STEPS) as advance, torch.enable_grad():
        for step in range(_STEPS):
            done = step / _STEPS
            ridge = _FIRST_RIDGE * (_LAST_RIDGE / _FIRST_RIDGE) ** done + noise_edge(statistics)
            scales = (values.clamp(min=0) + ridge).rsqrt()
            white = (encode(guesses)[:, kept] @ axes * scales).unflatten(0, (sites, rows))
            gram_errors = (white.mT @ white - torch.diag(values * scales**2)).square().sum((1, 2))
            class_errors = (labels.T @ white - class_sums * scales).square().sum(2)
            losses = gram_errors + (class_errors / (counts + ridge)).sum(1)
            optimiser.zero_grad()
            losses.sum().backward()
            optimiser.param_groups[0]["lr"] = _RATE * min(1, 0.01 + (1 - done) / 0.3)
            optimiser.step()
            # Early jitter shakes guesses out of poor minima.
            jitter = _JITTER * max(0, 1 - done / 0.7) * torch.randn(guesses.shape, generator=random)
            guesses.data = space.bounded(guesses.data + jitter)
            advance(1)
    return space.rows(guesses.detach().split(rows)[int(losses.argmin())])


def _rare_rows(statistics: Statistics, table: Table) -> Tensor:
    """With linear features, an indicator's line of G adds up only the rows that have that value.

    So where one row has a blank or an unlisted value, the line is that row, at a site of any size.
    """
    encoder, layout = statistics.encoder.encode, Layout.of(table)
    if not isinstance(encoder, ColumnEncoder) or layout.is_hashed:
        return torch.empty(0, table.structured_width)
    linear, constant = (torch.tensor(x).double() for x in (encoder.linear, encoder.constant))
    places = torch.from_numpy(layout.places("blank", "unlisted"))
    lines = statistics.gram[places, : layout.width].double()
    # The indicator's own entry tells how far its row was clipped.
    features = lines * layout.step / lines.gather(1, places[:, None]).clamp(min=1e-12)
    rows = ((features - constant) @ torch.linalg.pinv(linear)).float()
    return _RelaxedRows(table).with_whole_hashes(rows)


def _shown(table: Table, row: Tensor) -> str:
    columns = table.structured
    cells = row[: table.structured_width].split([one.width for one in columns.values()])
    pairs = zip(columns.items(), cells, strict=True)
    return "\n".join(f"{name}: {_cell(column, cell)}" for (name, column), cell in pairs)


def _cell(column: Structured, inputs: Tensor) -> str:
    """Undoes the preparation of one cell."""
    if isinstance(column, Category):
        unlisted = ["(a value that the task does not list)"] * UNLISTED_BITS
        return [*column.values, *unlisted, "(blank)"][int(inputs.abs().argmax())]
    if inputs[1] > 0.5:
        return "(blank)"
    offset = column.scale * float(np.sinh(float(inputs[0])))
    if isinstance(column, Date):
        days = np.clip(days_of(column.centre) + offset, -_FARTHEST_DAYS, _FARTHEST_DAYS)
        return moment_of(round(days)).date().isoformat()
    decimals = 2 - int(np.floor(np.log10(column.scale)))
    return f"{round(column.centre + offset, decimals) + 0.0:.12g}"
