"""What a report is made of. Blocks hold plain text and numbers; the template escapes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1
    """How many of the first columns are text, set to the left."""
    is_narrow: bool = False
    """Whether it leaves room for another block beside it."""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    interval: Sequence[float] | None = None
    is_main: bool = True


@dataclass(frozen=True)
class Bars:
    """Fractions, each with its interval."""

    title: str
    bars: Sequence[Bar]
    note: str = ""


@dataclass(frozen=True)
class Effects:
    """Named amounts on any scale, as bars from zero."""

    title: str
    bars: Sequence[tuple[str, float]]
    note: str = ""
    is_signed: bool = True
    least_scale: float = 0
    """What a full bar stands for, so that blocks can share a scale."""

    @property
    def scale(self) -> float:
        return max([self.least_scale, *(abs(value) for _, value in self.bars)]) or 1


@dataclass(frozen=True)
class Ratio:
    """An odds ratio and its interval, as logarithms."""

    label: str
    value: float
    low: float
    high: float

    @property
    def text(self) -> str:
        logs = np.clip([self.value, self.low, self.high], -700, 700)
        return "{:.3g} ({:.3g} to {:.3g})".format(*np.exp(logs))


@dataclass(frozen=True)
class Forest:
    """Ratios on a logarithmic axis about one. An interval that runs off it has an open end."""

    title: str
    ratios: Sequence[Ratio]
    note: str = ""

    @property
    def reach(self) -> int:
        """The ratio at the axis's right end."""
        most = max(max(-one.low, one.high) for one in self.ratios)
        return next((ratio for ratio in (2, 5, 10, 20) if math.log(ratio) >= most), 50)

    def at(self, log: float) -> float:
        """In percent of the axis."""
        return round(50 + 50 * min(1, max(-1, log / math.log(self.reach))), 2)


@dataclass(frozen=True)
class Cell:
    text: str
    shade: float
    """From 0 to 1."""
    is_fault: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    corner: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[tuple[float, float]]
    is_faint: bool = False
    is_curve: bool = False
    """A line whose points are not marked, however few."""
    intervals: Sequence[tuple[float, float]] = ()
    """Of each point's y."""


@dataclass(frozen=True)
class Plot:
    """Lines with axes or, without axis titles, a scatter whose coordinates mean nothing.

    An axis whose title ends in "(%)" stays between 0 and 100.
    """

    title: str
    series: Sequence[Series]
    x_title: str = ""
    y_title: str = ""
    note: str = ""
    is_whole: bool = False
    """Whether both axes run all the way from 0 to 100."""


@dataclass(frozen=True, eq=False)
class Pair:
    """Each side is text, or an H × W × 3 picture."""

    caption: str
    left: str | NDArray[np.uint8]
    right: str | NDArray[np.uint8]


@dataclass(frozen=True)
class Pairs:
    """Rows of data, each beside another to compare it with."""

    title: str
    sides: tuple[str, str]
    pairs: Sequence[Pair]
    note: str = ""


Block = Table | Bars | Effects | Forest | Grid | Plot | Pairs


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    note: str = ""
    is_folded: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    lead: str
    sections: Sequence[Section]
    facts: dict[str, str] = field(default_factory=dict)
    """How the figures were obtained."""


WIDTH, HEIGHT = 520, 320
LEFT, RIGHT, TOP, BOTTOM = 56, 504, 12, 272


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def axes(plot: Plot) -> tuple[Axis, Axis]:
    points = [point for series in plot.series for point in series.points] or [(0.0, 0.0)]
    xs, ys = zip(*points, *[(0, 0), (100, 100)] * plot.is_whole, strict=True)
    ys += tuple(bound for series in plot.series for pair in series.intervals for bound in pair)
    return Axis(_ticks(xs, plot.x_title), LEFT, RIGHT), Axis(_ticks(ys, plot.y_title), BOTTOM, TOP)


def _ticks(values: Sequence[float], title: str) -> list[float]:
    ticks = round_ticks(values)
    return [tick for tick in ticks if 0 <= tick <= 100] if title.endswith("(%)") else ticks


def round_ticks(values: Sequence[float]) -> list[float]:
    """About six round numbers that enclose the values."""
    low, high = min(values), max(values)
    if math.isclose(low, high, abs_tol=1e-9):
        low, high = low - 1, high + 1
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 6)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(index * step, 12) for index in range(first, last + 1)]
