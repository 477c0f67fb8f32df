"""What every kind of study shares: its data, its federations, and its table of means."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from oneshotfl.common.progress import working
from oneshotfl.data import Data
from oneshotfl.lab.federation import Design, Federation, Split
from oneshotfl.lab.jobs import Share
from oneshotfl.lab.running import RunCache
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.lab.summary import Spread
from oneshotfl.report.blocks import Block, Section, Table

Row = dict[str, Any]


@dataclass(frozen=True)
class StudyData:
    """One data set of a study."""

    name: str
    train: Share
    test: Share
    outside: Data | None = None


class Experiment:
    """A study on one data set. Building it checks every setting; nothing is trained until `run`."""

    title: ClassVar[str] = "Accuracy (%)"
    corner: ClassVar[str] = "Method"
    axes: ClassVar[tuple[str, str, str]]
    """The fields of the records that give its table's rows, columns and values."""
    scale: ClassVar[int] = 100
    digits: ClassVar[int] = 1

    def __init__(self, protocol: Protocol, data: StudyData) -> None:
        self.protocol, self.data = protocol, data
        self.variants: dict[Federation, str] = {}
        """Each federation, with its name in the table."""
        self.records: list[Row] = []
        self.details: list[Section] = []
        self.plan()

    def plan(self) -> None:
        """Calls `add` for each design."""
        raise NotImplementedError

    def measure(self, federation: Federation, variant: str, cache: RunCache) -> None:
        """Adds to `records` and `details`."""
        raise NotImplementedError

    def add(self, variant: str, design: Design, train: Share | None = None) -> None:
        for seed in self.protocol.seeds_of(str(design.task.method)):
            split = Split(train or self.data.train, self.data.test, seed)
            self.variants[Federation(design, split)] = variant

    def run(self, cache: RunCache) -> None:
        cache.train_on_cluster(job for federation in self.variants for job in federation.jobs)
        with working(f"Federations on {self.data.name}", len(self.variants)) as advance:
            for federation, variant in self.variants.items():
                self.measure(federation, variant, cache)
                advance(1)

    def blocks(self) -> list[Block]:
        """Our means, with their spread over seeds and the published figure where there is one."""
        figures = means(self.records, *self.axes)
        published = self.protocol.published.get(self.data.name, {})
        columns = list(dict.fromkeys(column for cells in figures.values() for column in cells))

        def cell(row: str, column: str) -> str:
            if (ours := figures[row].get(column)) is None:
                return "-"
            text = f"{self.scale * ours.mean:.{self.digits}f}"
            if ours.deviation is not None:
                text += f" ± {self.scale * ours.deviation:.{self.digits}f}"
            theirs = published.get(row, {}).get(column)
            return text if theirs is None else f"{text} ({theirs:.{self.digits}f})"

        rows = [(row, *(cell(row, column) for column in columns)) for row in figures]
        notes = {
            "±": "± is the standard deviation over seeds.",
            "(": "In brackets: the published figure, under the paper's full protocol.",
        }
        shown = "".join(text for row in rows for text in row[1:])
        note = " ".join(note for sign, note in notes.items() if sign in shown)
        return [Table(self.title, (self.corner, *columns), rows, note)]


def means(
    records: Iterable[Row], row: str, column: str, value: str
) -> dict[str, dict[str, Spread]]:
    """A value's mean over seeds, for each pair of two fields, in the order of first appearance."""
    grouped: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if record[value] is not None:
            grouped[str(record[row])][str(record[column])].append(record[value])
    return {
        name: {key: Spread.of(v) for key, v in cells.items()} for name, cells in grouped.items()
    }
