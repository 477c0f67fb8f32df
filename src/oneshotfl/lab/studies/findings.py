"""What every kind of study starts from and ends with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.progress import working
from oneshotfl.data import Data
from oneshotfl.lab.federation import Design, Federation, Run
from oneshotfl.lab.jobs import Share
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.lab.summary import Spread
from oneshotfl.methods.interface import Choices
from oneshotfl.methods.voting.scores import WEIGHTED
from oneshotfl.report.blocks import Block, Section, Table

Row = dict[str, Any]


@dataclass(frozen=True)
class StudyData:
    """One data set of a study."""

    name: str
    train: Share
    test: Share
    outside: Data | None = None

    def first_classes(self, count: int) -> Share:
        """The training rows of the first classes, in the data set's own numbering."""
        labels = self.train.pool.dataset.labels
        if count > len(labels.classes):
            raise OneShotError(
                self.name, f"has fewer than {count} classes", "Lower the numbers in 'known'"
            )
        chosen = np.isin(labels.indices[self.train.rows], labels.listed[:count])
        return Share(self.train.pool, self.train.rows[chosen])


@dataclass
class Findings:
    records: list[Row] = field(default_factory=list)
    """One for each measurement."""
    blocks: list[Block] = field(default_factory=list)
    details: list[Section] = field(default_factory=list)


Experiment = Callable[[RunCache], Findings]
Plan = Callable[[Protocol, StudyData], Experiment]
"""Planning checks every setting; only the experiment that it returns trains anything."""


def each_run(federations: Sequence[Federation], cache: RunCache, data: StudyData) -> Iterator[Run]:
    cache.expect(job for federation in federations for job in federation.every_job)
    with working(f"Federations on {data.name}", len(federations)) as advance:
        for federation in federations:
            yield federation.run(cache)
            advance(1)


def single_sites(protocol: Protocol, data: StudyData) -> list[Federation]:
    """For each method, number of known classes and seed, one site that holds the first classes."""
    # Under the weighted rule, FedAdav's familiarity takes in its "unknown" output, as its authors'.
    choices = {"fedadav": Choices(rule=WEIGHTED)}
    return [
        Federation(
            Design(
                protocol.task(method, data.name),
                "iid",
                1,
                choices.get(method, Choices()),
                baselines=False,
            ),
            data.first_classes(known),
            data.test,
            seed,
        )
        for method, known, seed in product(protocol.methods, protocol.known, protocol.seeds)
    ]


def means(
    records: Sequence[Row], row: str, column: str, value: str
) -> dict[str, dict[str, Spread]]:
    """A value's mean over seeds, for each pair of two fields, in the order of first appearance."""
    grouped: dict[str, dict[str, list[float]]] = {}
    for record in records:
        if record[value] is not None:
            cells = grouped.setdefault(str(record[row]), {})
            cells.setdefault(str(record[column]), []).append(record[value])
    return {
        name: {key: Spread.of(v) for key, v in cells.items()} for name, cells in grouped.items()
    }


def comparison(
    title: str,
    corner: str,
    figures: dict[str, dict[str, Spread]],
    published: dict[str, dict[str, float]],
    *,
    scale: float = 100,
    digits: int = 1,
) -> Table:
    """Our means, with their spread over seeds and the published figure where there is one."""
    columns = list(dict.fromkeys(column for cells in figures.values() for column in cells))

    def cell(row: str, column: str) -> str:
        if (ours := figures[row].get(column)) is None:
            return "-"
        text = f"{scale * ours.mean:.{digits}f}"
        if ours.deviation is not None:
            text += f" ± {scale * ours.deviation:.{digits}f}"
        theirs = published.get(row, {}).get(column)
        return text if theirs is None else f"{text} ({theirs:.{digits}f})"

    rows = [(row, *(cell(row, column) for column in columns)) for row in figures]
    notes = {
        "±": "± is the standard deviation over seeds.",
        "(": "In brackets: the published figure, under the paper's full protocol.",
    }
    shown = "".join(text for row in rows for text in row[1:])
    note = " ".join(note for sign, note in notes.items() if sign in shown)
    return Table(title, (corner, *columns), rows, note)
