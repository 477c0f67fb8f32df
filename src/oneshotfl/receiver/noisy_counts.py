"""A private file of counts: its release at a site, and its total at the receiver.

The noisy numbers are sent as they are, negative ones too, so that they add up without bias. Only
their total is made into tables that real rows could have given.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from oneshotfl.common.names import join_names, positions
from oneshotfl.data.dataset import Labels
from oneshotfl.formats.card import Classes, Guarantee
from oneshotfl.privacy.accountant import Accountant, Released
from oneshotfl.receiver.counts import Counts, CountsFile, ProbabilityCounts
from oneshotfl.receiver.figures import Floats, Tallies
from oneshotfl.receiver.group_intervals import Effects
from oneshotfl.receiver.probability_figures import ProbabilitySums, row_losses
from oneshotfl.receiver.ranking import BANDS, band_of

OTHERS = "(other classes)"
"""Stands for those that neither the model nor its task names."""
_JOINED = 5
"""Bands that are sent as one, since each has noise of its own."""
_MOST_LOSS = np.array([5.0, 2.0])
"""The most that a row adds to the log-loss, and to the Brier score."""
_SHARES = {"rows": 2, "confusion": 8, "unknown": 2, "losses": 3, "expected": 1, "bands": 6}
_EVIDENT = 3

Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Numbers = tuple[Number, ...]


class NoisyCounts(CountsFile):
    """Each person counts as one, however many rows they have."""

    format: Literal[3] = 3
    true_classes: Classes
    privacy: Guarantee
    rows: Numbers
    confusion: tuple[Numbers, ...]
    unknown: Numbers
    losses: Numbers | None = None
    expected: Numbers | None = None
    bands: tuple[tuple[Numbers, Numbers], ...] | None = None

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: np.array(own) for name in _SHARES if (own := getattr(self, name))}

    @model_validator(mode="after")
    def _has_its_shapes(self) -> Self:
        true, classes = len(join_names(self.true_classes)), len(self.classes)
        shapes = [(true,), (true, classes), (true,), (2,), (classes,)]
        shapes.append((classes, 2, BANDS // _JOINED))
        found = {name: own.shape for name, own in self.arrays.items()}
        fits = list(found.values()) in (shapes, shapes[:3]) and true == len(self.true_classes)
        if not fits or found.keys() != self.privacy.noise.keys():
            raise ValueError("its counts do not fit its classes")
        return self


def true_classes(classes: Sequence[str], listed: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*join_names([*classes, *listed]), OTHERS]))


def release_counts(
    accountant: Accountant,
    names: Sequence[str],
    classes: Sequence[str],
    labels: Labels,
    guesses: Tallies,
    is_flagged: NDArray[np.bool_],
    probabilities: NDArray[Any] | None,
) -> None:
    truth = np.array(positions(labels.classes, names))[labels.indices] % len(names)
    weights = labels.weights(np.arange(len(truth)))
    confusion = np.zeros((len(names), len(classes)))
    np.add.at(confusion, (truth, guesses), weights)
    unknown = np.bincount(truth, weights * is_flagged, len(names))
    exact = {"rows": confusion.sum(1), "confusion": confusion, "unknown": unknown}
    if probabilities is not None:
        places = np.array(positions(names, classes))[truth]
        places, weights, given = (own[places >= 0] for own in (places, weights, probabilities))
        given = np.nan_to_num(given.astype(float)).clip(0, 1)
        given /= given.sum(1, keepdims=True).clip(min=1)
        bands = np.zeros((len(classes), 2, BANDS // _JOINED))
        for place, column in enumerate(given.T):
            np.add.at(bands[place], (1 * (places != place), band_of(column) // _JOINED), weights)
        losses = (row_losses(given, places).T / _MOST_LOSS).clip(max=1)
        exact |= {"losses": weights @ losses, "expected": weights @ given, "bands": bands}
    whole = sum(_SHARES[name] for name in exact)
    for name, values in exact.items():
        accountant.release(name, values, _SHARES[name] / whole, _sensitivity(name, len(classes)))


def file_fields(released: Released) -> dict[str, Any]:
    return {name: values.round(2).tolist() for name, values in released.values.items()}


def _sensitivity(name: str, classes: int) -> float:
    return math.sqrt({"losses": 2, "bands": classes}.get(name, 1))


@dataclass(frozen=True)
class NoisyTotal:
    counts: Counts
    """The nearest that real rows could have given."""
    variances: dict[str, float]
    """Of the noise on one number of each release."""

    @classmethod
    def of(cls, files: Sequence[NoisyCounts]) -> Self:
        first, classes = files[0], len(files[0].classes)
        every = [file.arrays for file in files]
        shared = [name for name in _SHARES if all(name in own for own in every)]
        total = {name: np.sum([own[name] for own in every], 0) for name in shared}
        variances = {
            name: _sensitivity(name, classes) ** 2 * sum(f.privacy.noise[name] ** 2 for f in files)
            for name in shared
        }
        # A class's rows are known twice: by their own count, and as the sum of its cells.
        precisions = 1 / variances["rows"], 1 / (classes * variances["confusion"])
        rows = np.average([total["rows"], total["confusion"].sum(1)], 0, precisions)
        cells = total["confusion"] + (rows - total["confusion"].sum(1))[:, None] / classes
        kept = np.flatnonzero((rows > _EVIDENT / math.sqrt(sum(precisions))) | (rows == rows.max()))
        names = [first.true_classes[place] for place in kept]
        rows, places = rows[kept].round().clip(min=1), np.array(positions(names, first.classes))
        confusion = list(map(_confusion_row, cells[kept], rows, places))
        own = np.bincount(places[places >= 0], rows[places >= 0], classes).astype(float)
        counts = Counts(
            model=first.model,
            site=first.site,
            classes=first.classes,
            positive=first.positive,
            true_classes=names,
            confusion=confusion,
            unknown=total["unknown"][kept].round().clip(0, rows).astype(int).tolist(),
            probabilities=_probabilities(total, own, variances) if "bands" in total else None,
        )
        return cls(counts, variances)


def noise_effects(
    variances: dict[str, float], names: Sequence[str], classes: Sequence[str], confusion: Tallies
) -> Effects:
    """A figure's variance with the noise, over its variance from sampling alone."""
    places = np.array(positions(names, classes))
    right, rows = confusion[np.arange(len(names)), places] * (places >= 0), confusion.sum(1)
    cell = variances["confusion"] + variances["rows"] / len(classes)

    def effect(figure: str, name: str | None) -> float:
        if figure in ("log_loss", "brier"):  # their sums of squares allow for the noise
            return 1
        at = positions([name or ""], names)[0]
        own = np.s_[:] if figure == "accuracy" or at < 0 else [at]
        hits, count = right[own].sum() + 1, rows[own].sum() + 2
        if figure.endswith("auc"):
            return 1 + variances["bands"] * (BANDS / _JOINED) / 2 / float(rows[own].min())
        cells = len(rows[own]) if figure in ("accuracy", "recall", "sensitivity") else len(names)
        return float(1 + cells * cell / (hits * (1 - hits / count)))

    return effect


def _confusion_row(cells: Floats, rows: float, place: int) -> list[int]:
    """The right answers keep their count, which clearing the noise from the rest would lower."""
    if place < 0 or len(cells) == 1:
        return _with_total(cells, rows)
    right = int(np.clip(round(cells[place]), 0, rows))
    wrong = _with_total(np.delete(cells, place), rows - right)
    return [*wrong[:place], right, *wrong[place:]]


def _probabilities(
    total: dict[str, Floats], own: Floats, variances: dict[str, float]
) -> ProbabilityCounts:
    bands, rows = np.zeros((len(own), 2, BANDS), np.int64), own.sum()
    for place, (noisy, count) in enumerate(zip(total["bands"], own, strict=True)):
        sides = map(_with_total, noisy, (count, rows - count))
        bands[place, :, _JOINED // 2 :: _JOINED] = list(sides)
    sums = total["losses"].clip(0, rows) * _MOST_LOSS
    # No row's square is above its loss times the most, so this errs towards wide intervals.
    squares = sums * _MOST_LOSS + variances["losses"] * _MOST_LOSS**2
    expected = total["expected"].clip(min=0)
    return ProbabilityCounts.of(ProbabilitySums(np.stack([sums, squares], 1), expected, bands))


def _with_total(noisy: Floats, total: float) -> list[int]:
    """The nearest counts that have this total and are not negative (Duchi et al., 2008)."""
    falling = np.sort(noisy)[::-1]
    level = ((falling.cumsum() - total) / np.arange(1, len(noisy) + 1)).max()
    running = (noisy - level).clip(min=0).cumsum().round()
    return list(np.diff(running, prepend=0).astype(int).tolist())
