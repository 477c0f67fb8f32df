"""A private file of counts: what it holds, and its release at a site.

The noisy numbers are sent as they are, negative ones too, so that they add up without bias.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from oneshotfl.common.arrays import Floats
from oneshotfl.common.names import absent, join_names, positions
from oneshotfl.data.dataset import Labels
from oneshotfl.evaluation.counts import CountsFile
from oneshotfl.evaluation.figures import Tallies
from oneshotfl.evaluation.probability_figures import row_losses
from oneshotfl.evaluation.ranking import BANDS, band_of
from oneshotfl.formats.card import Classes, Guarantee
from oneshotfl.privacy.accountant import Accountant, Released

OTHERS = "(other classes)"
"""Stands for those that neither the model nor its task names."""
JOINED = 5
"""Bands that are sent as one, since each has noise of its own."""
MOST_LOSS = np.array([5.0, 2.0])
"""The most that a row adds to the log-loss, and to the Brier score."""
_SHARES = {"rows": 2, "confusion": 8, "unknown": 2, "losses": 3, "expected": 1, "bands": 6}

Number = Annotated[float, Field(strict=True, ge=-1e9, le=1e9)]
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
        sent = {name: getattr(self, name) for name in _SHARES}
        return {name: np.array(own) for name, own in sent.items() if own is not None}

    @model_validator(mode="after")
    def _has_its_shapes(self) -> Self:
        true, classes = len(join_names(self.true_classes)), len(self.classes)
        shapes = [(true,), (true, classes), (true,), (2,), (classes,)]
        shapes.append((classes, 2, BANDS // JOINED))
        expected = list(zip(_SHARES, shapes, strict=True))
        try:
            found = [(name, own.shape) for name, own in self.arrays.items()]
        except ValueError:  # rows of unequal length
            found = []
        if found not in (expected, expected[:3]) or true != len(self.true_classes):
            raise ValueError("its counts do not fit its classes")
        if dict(found).keys() != self.privacy.noise.keys():
            raise ValueError("it does not state the noise on each of its counts")
        return self


def true_classes(classes: Sequence[str], listed: Sequence[str]) -> tuple[str, ...]:
    """Public names alone. `OTHERS` is last, even if a model has a class of that name."""
    return (*absent(join_names([*classes, *listed]), [OTHERS]), OTHERS)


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
        bands = np.zeros((len(classes), 2, BANDS // JOINED))
        for place, column in enumerate(given.T):
            np.add.at(bands[place], (1 * (places != place), band_of(column) // JOINED), weights)
        losses = (row_losses(given, places).T / MOST_LOSS).clip(max=1)
        exact |= {"losses": weights @ losses, "expected": weights @ given, "bands": bands}
    whole = sum(_SHARES[name] for name in exact)
    for name, values in exact.items():
        accountant.release(name, values, _SHARES[name] / whole, sensitivity(name, len(classes)))


def file_fields(released: Released) -> dict[str, Any]:
    return {name: values.round(2).tolist() for name, values in released.values.items()}


def sensitivity(name: str, classes: int) -> float:
    """A person's weights total one. They add to both losses, and to a band of each class."""
    return math.sqrt({"losses": 2, "bands": classes}.get(name, 1))
