"""A table, with one input for each column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.data.tables.blanks import blank_figures, shown
from oneshotfl.data.tables.cells import text_of
from oneshotfl.data.tables.dates import days_of
from oneshotfl.data.tables.preparation import PERIODS, PHASE_LENGTH, prepare_table
from oneshotfl.data.tables.values import read_words
from oneshotfl.exporting.inputs.interface import Example, Inputs, Prepared, Probe
from oneshotfl.formats.columns import TEXT_BUCKETS, Category, Column, Date, Number, Table, Text

if TYPE_CHECKING:
    from onnx import GraphProto


class TableInputs(Inputs):
    """All columns of a kind are prepared at once, so that a wide table gives no longer a graph."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.table = table
        self.columns = table.structured | {name: table.columns[name] for name in table.texts}
        self.categories = {name: c for name, c in self.columns.items() if isinstance(c, Category)}
        self.quantities = {n: c for n, c in self.columns.items() if isinstance(c, Number | Date)}
        self.examples = {name: torch.zeros(2, dtype=torch.float64) for name in self.quantities}

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def reader(self) -> "GraphProto | None":
        from oneshotfl.exporting.strings.tables import table_reader

        return table_reader(self.table) if self.categories or self.table.texts else None

    def read_examples(self) -> list[Example]:
        widths = [sum(c.width for c in self.categories.values())] * bool(self.categories)
        blocks = [torch.zeros(2, n) for n in widths + [TEXT_BUCKETS] * bool(self.table.texts)]
        return list(map(Example, [torch.zeros(2, dtype=torch.bool), *blocks])) if blocks else []

    def forward(self, *inputs: Tensor) -> Prepared:
        quantities, read = inputs[: len(self.quantities)], inputs[len(self.quantities) :]
        blocks = list(read[1:])
        if quantities:
            values = torch.stack(quantities, 1)
            blocks.insert(0, _of_quantities(values, list(self.quantities.values())))
        text = [blocks.pop()] if self.table.texts else []
        structured = [torch.cat(blocks, 1).index_select(1, self._in_task_order())] if blocks else []
        return torch.cat(structured + text, 1), read[0] if read else None

    def described(self) -> list[tuple[str, str, str]]:
        return [(name, *_described(column)) for name, column in self.columns.items()]

    def made_up(self, rng: np.random.Generator) -> Iterator[Probe]:
        yield self._of({name: made_up_cells(of, rng) for name, of in self.columns.items()})

    def probe(self, data: Dataset, rows: slice, prepared: NDArray[np.float32]) -> Probe:
        assert data.values is not None
        return self._of({name: column[rows] for name, column in data.values.items()})

    def _of(self, feed: Mapping[str, NDArray[Any]]) -> Probe:
        values = {
            name: read_words(feed[name], of) if isinstance(of, Category | Text) else feed[name]
            for name, of in self.columns.items()
        }
        return dict(feed), prepare_table(values, self.table, slice(None))

    def _in_task_order(self) -> Tensor:
        """A number has a date's width in its block, and uses only the start of it."""
        widths = dict.fromkeys(self.quantities, 2 + 2 * len(PERIODS))
        widths |= {name: column.width for name, column in self.categories.items()}
        starts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
        columns = self.table.structured.items()
        return torch.tensor([starts[name] + n for name, of in columns for n in range(of.width)])


def _of_quantities(values: Tensor, columns: Sequence[Number | Date]) -> Tensor:
    centres = [days_of(one.centre) if isinstance(one, Date) else one.centre for one in columns]
    centre, scale, periods = (
        torch.tensor(numbers, dtype=torch.float64)
        for numbers in ([[x] for x in centres], [[one.scale] for one in columns], PERIODS.tolist())
    )
    values = values[:, :, None]
    is_blank = values.isnan()
    if most := max(map(len, codes := list(map(blank_figures, columns)))):
        padded = [[*own, *[math.nan] * (most - len(own))] for own in codes]
        is_code = values == torch.tensor(padded, dtype=torch.float64)
        is_blank = is_blank | is_code.any(2, keepdim=True)
    scaled = ((values - centre) / scale).clamp(-1e30, 1e30).float().asinh()
    angles = ((values / periods).fmod(1) * (2 * math.pi)).float()
    waves = PHASE_LENGTH * torch.cat([angles.cos(), angles.sin()], 2)
    parts = [scaled.masked_fill(is_blank, 0), is_blank.float(), waves.masked_fill(is_blank, 0)]
    return torch.cat(parts, 2).flatten(1)


def _described(column: Column) -> tuple[str, str]:
    if isinstance(column, Category | Text):
        holds = "any text"
        if isinstance(column, Category):
            holds = ", ".join([*column.values, "any other value" if column.values else "any value"])
        blanks = ", ".join(["empty", *map(text_of, column.missing)])
        return "string, N", f"{holds}. For a blank: {blanks}"
    holds = "days since 1970-01-01" if isinstance(column, Date) else "a number"
    codes = dict.fromkeys(shown(code, column) for code in blank_figures(column))
    outside = (
        f". Outside {' to '.join(map(str, column.range))} sets unknown" if column.range else ""
    )
    return "float64, N", f"{holds}, or for a blank {', '.join(['NaN', *codes])}{outside}"


_ROWS = 64
_PLAIN = "Please call us before noon about the delivery, which has not arrived."
_AWKWARD = (
    "İzmir Straße ΟΔΟΣ cafe\u0301 Łódź ﬁne Ｗｉｄｅ 東京都 한국어 हिन्दी مَرْحَبًا "
    "don't FREE £1,500.50 08712300220 B2B a_b (x) 👍🏽 \u00a0 \t \n \u200d"
)
WORDS = (*_PLAIN.split(" "), *_AWKWARD.split(" "))


def made_up_cells(column: Column, rng: np.random.Generator) -> NDArray[Any]:
    if isinstance(column, Text):
        return np.array([_PLAIN, *made_up_texts(WORDS, _ROWS - 1, rng)], object)
    if isinstance(column, Category):
        listed = column.values or WORDS
        others = ["", "N/A", "007.0", *map(text_of, column.missing), *WORDS[-24:]]
        cells = _drawn(listed, _ROWS // 2, rng) + _drawn(others, _ROWS // 4, rng)
        cells += [f" {value.upper()}" for value in _drawn(listed, _ROWS // 4, rng)]
        return np.array(cells, object)
    centre = days_of(column.centre) if isinstance(column, Date) else column.centre
    return np.where(rng.random(_ROWS) < 0.05, np.nan, rng.normal(centre, column.scale, _ROWS))


def made_up_texts(words: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
    return [" ".join(_drawn(words, int(length), rng)) for length in rng.integers(20, size=count)]


def _drawn(options: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
    return [options[place] for place in rng.integers(len(options), size=count)]
