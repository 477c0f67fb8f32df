"""An evaluation as counts alone, which a site can send back and the receiver can add up."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from oneshotfl.common.names import join_names, positions
from oneshotfl.common.validation import Digest, Name, Record
from oneshotfl.evaluation.probability_figures import ProbabilitySums
from oneshotfl.evaluation.ranking import BANDS
from oneshotfl.formats.card import Classes
from oneshotfl.storage.output import write_text

Tally = Annotated[int, Field(strict=True, ge=0, le=2**40)]
Millionths = Annotated[int, Field(strict=True, ge=0, le=2**62)]
Bands = Annotated[tuple[Tally, ...], Field(min_length=BANDS, max_length=BANDS)]
_SINCE_FORMAT_2 = ("positive", "probabilities", "design_effect")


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
    kind: Literal["counts"] = "counts"
    model: Digest
    site: Name | None
    classes: Classes
    """The model's: the columns of `confusion`."""
    positive: Name | None = None
    """The class with the model's only threshold."""

    @model_validator(mode="after")
    def _has_its_positive(self) -> Self:
        if self.positive not in (None, *self.classes):
            raise ValueError("its positive class is not one of the model's")
        return self

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.plain(), sort_keys=True).encode()).hexdigest()

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(self.plain() | {"digest": self.digest}) + "\n")


class Counts(CountsFile):
    """Exact ones."""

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
        if not len(self.confusion) == len(self.unknown) == len(join_names(self.true_classes)):
            raise ValueError("it does not have one row of counts for each class")
        for row, flagged in zip(self.confusion, self.unknown, strict=True):
            if len(row) != len(self.classes) or sum(row) < max(1, flagged):
                raise ValueError("its counts do not add up")
        if len(self.true_classes) != len(self.unknown):
            raise ValueError("it lists one class twice")
        if (held := self.probabilities) is not None:
            places = positions(self.classes, self.true_classes)
            own = [sum(self.confusion[at]) if at >= 0 else 0 for at in places]
            known, banded = sum(own), [tuple(map(sum, pair)) for pair in held.bands]
            if banded != [(n, known - n) for n in own] or len(held.expected) != len(own):
                raise ValueError("its counts of probabilities do not add up")
        return self

    def plain(self) -> dict[str, Any]:
        """Without the fields that it does not use, so that a digest of format 1 still holds."""
        fields = super().plain()
        return {k: v for k, v in fields.items() if v is not None or k not in _SINCE_FORMAT_2}
