"""A model's answers on labelled rows, and the figures of any part of them.

Rows that come in groups tell less than as many independent rows. A figure's design effect (Kish,
1965) is its variance with groups as the units, over its variance with rows as the units.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import positions
from oneshotfl.data.dataset import Dataset, Labels
from oneshotfl.data.store import probability_store
from oneshotfl.evaluation.figures import Figures, Flags, Tallies, count_figures, widened
from oneshotfl.evaluation.probabilities import (
    ProbabilitySums,
    Ranking,
    log_odds_of,
    probability_figures,
    row_losses,
)
from oneshotfl.methods.interface import Scores
from oneshotfl.scoring.model import Model

_CLASSES_PER_PASS = 32


@dataclass(frozen=True, eq=False)
class ScoredRows:
    classes: tuple[str, ...]
    """The model's."""
    labels: Labels
    guesses: Tallies
    is_flagged: Flags
    probabilities: NDArray[np.float32]
    """They are on disk if they are many."""

    @classmethod
    def of(
        cls, model: Model, data: Dataset, watch: Callable[[slice, Scores], None] = lambda *_: None
    ) -> "ScoredRows":
        guesses, is_flagged = np.empty(len(data), np.int64), np.empty(len(data), bool)
        store = probability_store(len(data), len(model.card.classes))
        for rows, scores in model.scored(data):
            guesses[rows], is_flagged[rows] = model.answers(scores)[0], scores.unknown
            store.put(rows, scores.probabilities)
            watch(rows, scores)
        return cls(model.card.classes, data.labels, guesses, is_flagged, store.array())

    def at(self, rows: Tallies) -> "ScoredRows":
        arrays = self.guesses[rows], self.is_flagged[rows], self.probabilities[rows]
        return ScoredRows(self.classes, self.labels.of_rows(rows), *arrays)

    @cached_property
    def truths(self) -> Tallies:
        """Each row's class among the model's, or -1."""
        return np.array(positions(self.labels.classes, self.classes))[self.labels.indices]

    @cached_property
    def is_known(self) -> Flags:
        return self.truths >= 0

    @cached_property
    def is_right(self) -> Flags:
        return np.equal(self.guesses, self.truths)

    @cached_property
    def losses(self) -> Floats:
        """As `row_losses` gives them, for the rows of the model's classes."""
        return row_losses(self.probabilities, self.truths)[:, self.is_known]

    def counts(self) -> tuple[Tallies, Tallies]:
        """The confusion matrix, and each true class's rows that were flagged unknown."""
        names, indices = self.labels.classes, self.labels.indices
        confusion = np.zeros((len(names), len(self.classes)), np.int64)
        np.add.at(confusion, (indices, self.guesses), 1)
        return confusion, np.bincount(indices[self.is_flagged], minlength=len(names))

    def sums(self) -> ProbabilitySums:
        return ProbabilitySums(*self._totals(), np.array([one.bands() for one in self._rankings()]))

    def figures(self, positive: str | None) -> Figures:
        scored = probability_figures(self.classes, self._rankings(), *self._totals(), positive)
        figures = count_figures(self.classes, self.labels.classes, *self.counts(), positive, scored)
        if self.labels.groups is None:
            return figures
        effect = cache(self.design_effect)
        return figures.with_intervals(
            lambda name, of, value, bounds: widened(name, value, bounds, effect(name, of))
        )

    def _totals(self) -> tuple[Floats, Floats]:
        expected = self.probabilities.sum(0, float, where=self.is_known[:, None])
        return np.stack([self.losses.sum(1), np.square(self.losses).sum(1)], 1), expected

    def _rankings(self) -> Iterator[Ranking]:
        """A few classes at a time, since each pass may read a whole file."""
        truths = self.truths[self.is_known]
        for start in range(0, len(self.classes), _CLASSES_PER_PASS):
            columns = self.probabilities[self.is_known, start : start + _CLASSES_PER_PASS].T
            yield from (Ranking.of(own, truths == at) for at, own in enumerate(columns, start))

    def design_effect(self, figure: str, name: str | None = None) -> float:
        """Of one figure, about the class `name` or about all of them."""
        people, known = self.labels.people(), self.is_known
        if figure == "accuracy":
            return design_effect(people, self.is_right)
        if figure in ("log_loss", "brier"):
            return design_effect(people[known], self.losses[int(figure == "brier")])
        if name is None:
            names = (self.classes[place] for place in np.unique(self.truths[known]))
            return float(np.mean([self.design_effect(figure, name) for name in names]))
        (place,), (own,) = positions([name], self.classes), positions([name], self.labels.classes)
        is_own, is_called = self.labels.indices == own, self.guesses == place
        if figure.endswith("auc") or figure.startswith("calibration"):
            influence = _influence(figure, self.probabilities[known, place], is_own[known])
            return design_effect(people[known], influence)
        among = {"specificity": ~is_own, "ppv": is_called, "npv": ~is_called}.get(figure, is_own)
        return design_effect(people[among], (is_own == is_called)[among])


def design_effect(groups: Tallies, values: NDArray[Any]) -> float:
    """Of the mean of `values`. If they are all equal, a group's rows are taken to agree always."""
    sizes, errors = np.bincount(groups), values - values.mean()
    count = np.count_nonzero(sizes)
    if count == 1 or (squares := float(errors @ errors)) < 1e-24:
        return float(sizes @ sizes / sizes.sum())
    between = float(np.square(np.bincount(groups, errors)).sum()) * count / (count - 1)
    return max(1.0, between / squares * (len(groups) - 1) / len(groups))


def _influence(figure: str, probabilities: NDArray[np.float32], is_own: Flags) -> Floats:
    """How far each row moves the figure, up to a factor."""
    if figure.startswith("calibration"):
        log_odds = log_odds_of(probabilities)
        leverage = log_odds - log_odds.mean() if figure == "calibration_slope" else 1
        return np.asarray((is_own - probabilities.astype(float)) * leverage)
    # For an area, it is the share of the other side that the row outranks (Obuchowski, 1997).
    influence = np.zeros(len(probabilities))
    for side, sign in ((is_own, 1), (~is_own, -1)):
        others = np.sort(probabilities[~side])
        below = sum(np.searchsorted(others, probabilities[side], end) for end in ("left", "right"))
        influence[side] = sign * (below - np.mean(below)) / (len(others) * side.sum())
    return influence
