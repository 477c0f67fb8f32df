"""What joining does for one site, on the test rows that stand for it."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oneshotfl.common.names import absent
from oneshotfl.evaluation.figures import Evaluation


@dataclass(frozen=True)
class SiteFigures:
    """Accuracies on the site's own test rows or, where it has none apart, on all."""

    name: str
    test_rows: int
    alone: float | None
    joined: float
    held: float | None
    """Joined, on the classes that the site trained on."""
    lacked: float | None
    """Joined, on the model's other classes."""
    lacked_rows: int
    left_out: float | None
    """Of the model of all the other sites."""

    @classmethod
    def of(
        cls,
        name: str,
        classes: Sequence[str],
        joined: Evaluation,
        alone: float | None = None,
        left_out: float | None = None,
    ) -> "SiteFigures":
        known = [name for name, own in joined.per_class.items() if own.known]
        lacked = absent(known, classes)
        held_accuracy, _ = _on_classes(joined, absent(known, lacked))
        figures = held_accuracy, *_on_classes(joined, lacked), left_out
        return cls(name, joined.rows, alone, joined.accuracy, *figures)

    @classmethod
    def mean_of(cls, seeds: Sequence["SiteFigures"]) -> "SiteFigures":
        return cls(
            name=seeds[0].name,
            test_rows=round(statistics.fmean(one.test_rows for one in seeds)),
            alone=_mean(one.alone for one in seeds),
            joined=statistics.fmean(one.joined for one in seeds),
            held=_mean(one.held for one in seeds),
            lacked=_mean(one.lacked for one in seeds),
            lacked_rows=round(statistics.fmean(one.lacked_rows for one in seeds)),
            left_out=_mean(one.left_out for one in seeds),
        )


def _on_classes(figures: Evaluation, names: Sequence[str]) -> tuple[float | None, int]:
    chosen = [figures.per_class[name] for name in names]
    rows = sum(own.rows for own in chosen)
    return sum(own.recall * own.rows for own in chosen) / rows if rows else None, rows


def _mean(values: Iterable[float | None]) -> float | None:
    given = [value for value in values if value is not None]
    return statistics.fmean(given) if given else None
