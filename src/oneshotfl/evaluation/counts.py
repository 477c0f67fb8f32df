"""An evaluation as counts alone, which a site can send back and the receiver can add up.

Noisy numbers are sent as they are, negative ones too, so that they add up without bias.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, name_of, unreadable
from oneshotfl.common.names import absent, join_names, positions
from oneshotfl.common.validation import Digest, Name, Record
from oneshotfl.evaluation.probabilities import BANDS, ProbabilitySums, band_of, row_losses
from oneshotfl.evaluation.scored_rows import ScoredRows
from oneshotfl.formats.card import Classes, Guarantee
from oneshotfl.formats.container import ASK_AGAIN
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.storage.output import PathLike, write_text

OTHERS = "(other classes)"
"""Stands for those that neither the model nor its task names."""
JOINED = 5
"""Bands that are sent as one, since each has noise of its own."""
MOST_LOSS = np.array([5.0, 2.0])
"""The most that a row adds to the log-loss, and to the Brier score."""
_SHARES = {"rows": 2, "confusion": 8, "unknown": 2, "losses": 3, "expected": 1, "bands": 6}

Number = Annotated[float, Field(strict=True, ge=-1e9, le=1e9)]
Numbers = tuple[Number, ...]
Tally = Annotated[int, Field(strict=True, ge=0, le=2**40)]
Millionths = Annotated[int, Field(strict=True, ge=0, le=2**62)]
Bands = Annotated[tuple[Tally, ...], Field(min_length=BANDS, max_length=BANDS)]


class ProbabilityCounts(Record):
    """`ProbabilitySums` in whole numbers."""

    log_loss: tuple[Millionths, Millionths]
    brier: tuple[Millionths, Millionths]
    expected: tuple[Millionths, ...]
    bands: tuple[tuple[Bands, Bands], ...]

    @classmethod
    def of(cls, sums: ProbabilitySums) -> Self:
        (log_loss, brier), expected = (
            np.rint(values * 1e6).astype(np.int64).tolist()
            for values in (sums.losses, sums.expected)
        )
        return cls(log_loss=log_loss, brier=brier, expected=expected, bands=sums.bands.tolist())

    def sums(self) -> ProbabilitySums:
        losses = np.array([self.log_loss, self.brier]) / 1e6
        return ProbabilitySums(losses, np.array(self.expected) / 1e6, np.array(self.bands))


class CountsFile(Record):
    ADDED: ClassVar[tuple[str, ...]] = ("left_out",)
    """Fields that are written only where used, so that an earlier release can read the rest."""

    kind: Literal["counts"] = "counts"
    model: Digest
    site: Name | None
    classes: Classes
    """The model's: the columns of `confusion`."""
    positive: Name | None = None
    """The class with the model's only threshold."""
    left_out: Literal[True] | None = None
    """Whether the model was made without the site of this name."""

    @model_validator(mode="after")
    def _has_its_positive(self) -> Self:
        if self.positive not in (None, *self.classes):
            raise ValueError("its positive class is not one of the model's")
        return self

    def plain(self) -> dict[str, Any]:
        return {k: v for k, v in super().plain().items() if v is not None or k not in self.ADDED}

    @property
    def title(self) -> str:
        return self.site or f"unnamed-{self.digest[:8]}"

    @property
    def digest(self) -> str:
        return _digest(self.plain())

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(self.plain() | {"digest": self.digest}) + "\n")


class Counts(CountsFile):
    """Exact ones."""

    ADDED = ("positive", "probabilities", "design_effect", "left_out")

    format: Literal[1, 2] = 2
    true_classes: Classes
    confusion: tuple[tuple[Tally, ...], ...]
    unknown: tuple[Tally, ...]
    """For each true class, the rows flagged unknown."""
    probabilities: ProbabilityCounts | None = None
    design_effect: Annotated[float, Field(ge=1, le=2**40)] | None = None
    """Where the rows were in groups: how many of them tell as much as one independent row."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if not len(self.confusion) == len(self.unknown) == len(self.true_classes):
            raise ValueError("it does not have one row of counts for each class")
        for row, flagged in zip(self.confusion, self.unknown, strict=True):
            if len(row) != len(self.classes) or sum(row) < max(1, flagged):
                raise ValueError("its counts do not add up")
        if len(set(self.true_classes)) != len(self.unknown):
            raise ValueError("it lists one class twice")
        if (held := self.probabilities) is not None:
            places = positions(self.classes, self.true_classes)
            own = [sum(self.confusion[at]) if at >= 0 else 0 for at in places]
            known, banded = sum(own), [tuple(map(sum, pair)) for pair in held.bands]
            if banded != [(n, known - n) for n in own] or len(held.expected) != len(own):
                raise ValueError("its counts of probabilities do not add up")
        return self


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
        true, classes = len(join_names(self.true_classes, self.classes)), len(self.classes)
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


def exact_fields(rows: ScoredRows, *, labels_only: bool) -> dict[str, Any]:
    (confusion, unknown), names, effect = rows.counts(), rows.labels.classes, None
    if rows.labels.groups is not None:  # large enough for the accuracy and for each recall
        recalls = (rows.design_effect("recall", name) for name in names)
        effect = round(max(rows.design_effect("accuracy"), *recalls), 2)
    return {
        "true_classes": names,
        "confusion": confusion.tolist(),
        "unknown": unknown.tolist(),
        "probabilities": None if labels_only else ProbabilityCounts.of(rows.sums()),
        "design_effect": effect,
    }


def true_classes(classes: Sequence[str], listed: Sequence[str]) -> tuple[str, ...]:
    """Public names alone. `OTHERS` is last, even if a model has a class of that name."""
    return (*absent(join_names([*classes, *listed], classes), [OTHERS]), OTHERS)


def noisy_fields(
    rows: ScoredRows, accountant: Accountant, names: Sequence[str], *, labels_only: bool = False
) -> dict[str, Any]:
    """`names` are from `true_classes`, and the groups of `rows` are people."""
    classes, labels = rows.classes, rows.labels
    truth = np.array(positions(labels.classes, names))[labels.indices] % len(names)
    weights = labels.weights(np.arange(len(truth)))
    confusion = np.zeros((len(names), len(classes)))
    np.add.at(confusion, (truth, rows.guesses), weights)
    unknown = np.bincount(truth, weights * rows.is_flagged, len(names))
    exact = {"rows": confusion.sum(1), "confusion": confusion, "unknown": unknown}
    if not labels_only:
        places = np.array(positions(names, classes))[truth]
        places, weights, given = (own[places >= 0] for own in (places, weights, rows.probabilities))
        given = np.nan_to_num(given.astype(float)).clip(0, 1)
        given /= given.sum(1, keepdims=True).clip(min=1)
        bands = np.zeros((len(classes), 2, BANDS // JOINED))
        for place, column in enumerate(given.T):
            np.add.at(bands[place], (1 * (places != place), band_of(column) // JOINED), weights)
        losses = (row_losses(given, places).T / MOST_LOSS).clip(max=1)
        exact |= {"losses": weights @ losses, "expected": weights @ given, "bands": bands}
    whole, fields = sum(_SHARES[name] for name in exact), {"true_classes": list(names)}
    for name, values in exact.items():
        bound = sensitivity(name, len(classes))
        fields[name] = (
            accountant.release(name, values, _SHARES[name] / whole, bound).round(2).tolist()
        )
    return fields


def sensitivity(name: str, classes: int) -> float:
    """A person's weights total one. They add to both losses, and to a band of each class."""
    return math.sqrt({"losses": 2, "bands": classes}.get(name, 1))


def read_counts(path: PathLike) -> Counts | NoisyCounts:
    try:
        fields = json.loads(Path(path).read_bytes())
        is_counts = fields["kind"] == "counts"
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        is_counts = False
    if not is_counts:
        raise OneShotError(
            path, "is not a whole file of counts", "Give files written by evaluate --counts"
        )
    digest = fields.pop("digest", None)
    record = NoisyCounts if fields.get("format") == 3 else Counts
    counts = record.checked(
        fields, name_of(path), f"{ASK_AGAIN}; if it is newer, upgrade oneshotfl"
    )
    if digest != _digest(fields):
        raise OneShotError(path, "was altered or damaged after it was written", ASK_AGAIN)
    return counts


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
