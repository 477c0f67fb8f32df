"""The card: everything a file says about itself."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from oneshotfl.common.limits import MOST_CLASSES
from oneshotfl.common.validation import Count, Delta, Digest, Epsilon, Name, Record, Share, Weight
from oneshotfl.formats.keys import PublicKeyText
from oneshotfl.formats.task import Task

FORMAT_VERSION = 3
LEAST_THRESHOLD = 1e-30

Kind = Literal["site", "model", "student"]
RowUse = Literal["adapt", "calibrate", "distill", "unlabelled"]
Classes = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MOST_CLASSES)]
EVIDENT_COUNT = 3.5
"""Noise alone takes a count this many deviations above zero once in 4,000 draws."""


class Site(Record):
    """Who wrote a site file, and how many rows of each of its classes went in."""

    name: Name | None
    revision: Count
    rows: tuple[Annotated[int, Field(strict=True, ge=0, le=2**53)], ...]
    """Of people. They have noise unless the file is exact, and a masked file has none."""
    origin: Annotated[str, Field(max_length=64)] | None = None
    """Equal in the files that one state folder writes for one task. It tells nothing of rows."""


class Source(Record):
    """A site file that went into a model."""

    name: Name | None
    revision: Count
    classes: Classes
    digest: Digest
    difference: Weight | None = None
    """From the other sites, on the classes that they share. 1 is the distance between classes."""

    @property
    def title(self) -> str:
        return self.name or f"unnamed-{self.digest[:8]}"


class NoPrivacy(Record):
    mechanism: Literal["none"] = "none"


class Sgd(Record):
    """Gradients are clipped to length one."""

    noise_multiplier: Weight
    sample_rate: Share
    steps: Count


Mu = Annotated[float, Field(gt=0)]


class Noisy(Record):
    noise: dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]] = Field(default_factory=dict)
    """The deviation of the Gaussian noise on each release, for a sensitivity of one."""
    shared_among: Count = 1
    """The terms hold for a masked total that has such noise from this many sites."""
    helpers: dict[Name, PublicKeyText] = Field(default_factory=dict)
    """Trusted to add the noise. The terms hold unless all of them collude with the receiver."""


class NoGuarantee(Noisy):
    """Noise that proves nothing: beside a network's plain weights, or from a known seed."""

    mechanism: Literal["noisy-statistics", "simulated"]


class Bounded(Noisy):
    unit: str

    @property
    def protected(self) -> str:
        """A "person", "group" or "row"; in a model, perhaps several."""
        return self.unit.removeprefix("one ").rpartition(", ")[0]

    def protecting(self, unit: str) -> Self:
        change = self.unit.rpartition(", ")[2]
        return self.model_validate(self.plain() | {"unit": f"one {unit}, {change}"})


class Protection(Bounded):
    """The lighter noise of format 2's `ridge` files, whose counts are exact."""

    mechanism: Literal["default-noise"] = "default-noise"
    mu: Mu
    epsilon: Weight
    delta: Delta
    unit: Literal[
        "one row, summed or left out",
        "one group, summed or left out",
        "one row or group, as each site chose, summed or left out",
    ] = "one row, summed or left out"
    """Its class's count is exact either way."""
    stops: Literal["rebuilding a row"] = "rebuilding a row"
    does_not_stop: Literal["membership inference: telling whether a known row was used"] = (
        "membership inference: telling whether a known row was used"
    )


class Guarantee(Bounded):
    """Differential privacy. A model's is the weakest of its sites', and lists no noise."""

    mechanism: Literal["gaussian", "dp-sgd"]
    epsilon: Epsilon
    delta: Delta
    mu: Mu | None = None
    unit: Literal[
        "one person, added or removed",
        "one row, added or removed",
        "one group, added or removed",
        "one row or group, as each site chose, added or removed",
    ] = "one row, added or removed"
    class_list: Literal["protected", "unprotected"] = "protected"
    """Up to format 2, names that the task did not list were sent as they were."""
    class_threshold: Weight | None = None
    """What a name's noisy count had to pass, where the task lists no classes."""
    sgd: Sgd | None = None


Terms = NoPrivacy | NoGuarantee | Protection | Guarantee
Privacy = Annotated[Terms, Field(discriminator="mechanism")]


def weakest(terms: Sequence[Terms]) -> Terms:
    """What holds for a row that went into any one of these."""
    if NoPrivacy() in terms:
        return NoPrivacy()
    if unproved := [one.mechanism for one in terms if isinstance(one, NoGuarantee)]:
        return NoGuarantee(mechanism=max(unproved))
    noisy = [one for one in terms if isinstance(one, Protection | Guarantee)]
    epsilon, delta = max(one.epsilon for one in noisy), max(one.delta for one in noisy)
    # Where no μ is stated, it follows from the noise.
    mu = max(one.mu or math.hypot(*(1 / own for own in one.noise.values())) for one in noisy)
    given = [one for one in noisy if isinstance(one, Guarantee)]
    units = {one.protected for one in noisy}
    if len(given) < len(noisy):
        units = {"group" if unit == "person" else unit for unit in units}
    is_mixed = len(units) > 1 and units != {"person", "group"}
    unit = "row or group, as each site chose" if is_mixed else max(units)
    if len(given) < len(noisy):
        return Protection(mu=mu, epsilon=epsilon, delta=delta).protecting(unit)
    mechanism = min(one.mechanism for one in given)
    return Guarantee(
        mechanism=mechanism,
        epsilon=epsilon,
        delta=delta,
        mu=mu if mu and mechanism == "gaussian" else None,
        class_list=max(one.class_list for one in given),
        helpers=_all_helpers(given),
    ).protecting(unit)


def _all_helpers(terms: Sequence[Guarantee]) -> dict[str, str]:
    """Batches may have different helpers of one name, and none may go unlisted."""
    helpers: dict[str, str] = {}
    for name, key in sorted({pair for one in terms for pair in one.helpers.items()}):
        helpers[f"{name:.900} ({len(helpers) + 1})" if name in helpers else name] = key
    return helpers


class Signature(Record):
    """Over the digest, and so over the card and the tensors."""

    key: PublicKeyText
    value: str


class Calibration(Record):
    """Laid over a model's own scores, whatever its family."""

    reject: Annotated[float, Field(gt=0, lt=1)]
    """The share of the known classes' rows that is meant to fall below `bar`, and be unknown."""
    bar: float
    familiarity: Annotated[tuple[float, ...], Field(min_length=101, max_length=101)]
    """Its percentiles among the known classes' rows."""
    rows: Count | None = None
    """How many labelled rows this was measured on. None marks an estimate."""
    sharpness: Annotated[float, Field(gt=0, le=1e4)] = 1
    reliability: Annotated[tuple[tuple[Share, Share], ...], Field(max_length=100)] = ()
    """Pairs of the top probability after sharpening, and the confidence to give for it."""

    @field_validator("familiarity", "reliability")
    @classmethod
    def _rises(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if list(values) != sorted(values):
            raise ValueError("its values must rise")
        return values


class Threshold(Record):
    """The probability from which a class is the label."""

    probability: Annotated[float, Field(ge=LEAST_THRESHOLD, lt=1)]
    sensitivity: Annotated[float, Field(gt=0, lt=1)] | None = None
    """What it was set to reach, if it was measured."""
    rows: Count | None = None
    """How many rows of the class it was measured on."""


class Card(Record):
    """`details` belongs to the family: its recipe, networks and thresholds."""

    format: int = FORMAT_VERSION
    version: Annotated[str, Field(max_length=100)] | None = None
    """Of the release that wrote it. The first, 0.1.0, did not say."""
    kind: Kind
    family: str
    task: Task
    classes: Classes
    site: Site | None = None
    sources: tuple[Source, ...] = ()
    details: dict[str, Any]
    calibration: Calibration | None = None
    thresholds: dict[str, Threshold] = Field(default_factory=dict)
    privacy: Privacy = NoPrivacy()
    unprotected_rows: tuple[RowUse, ...] = ()
    """How the receiver's own rows went into a model. They have no noise, whatever `privacy` is."""

    @property
    def guarantee(self) -> Guarantee | None:
        return self.privacy if isinstance(self.privacy, Guarantee) else None

    @property
    def noise(self) -> dict[str, float]:
        return {} if isinstance(self.privacy, NoPrivacy) else self.privacy.noise

    @property
    def has_noisy_counts(self) -> bool:
        return "counts" in self.noise

    @property
    def lists_all(self) -> bool:
        """Whether a site's file has sums for every class of its task, with or without rows."""
        return self.family == "ridge" and self.has_noisy_counts and bool(self.task.classes)

    @property
    def held(self) -> tuple[str, ...]:
        """A site's classes. Of such a list, those that show through the noise, or the likeliest."""
        if not (self.lists_all and self.site and (rows := self.site.rows)):
            return self.classes
        least = min(max(rows), int(EVIDENT_COUNT * self.noise["counts"]) + 1)
        return tuple(name for name, count in zip(self.classes, rows, strict=True) if count >= least)

    @property
    def is_simulated(self) -> bool:
        return self.privacy.mechanism == "simulated"

    @property
    def unit(self) -> str:
        """What a site's file counts."""
        return "row" if self.task.group is None else "group"

    def with_rows(self, *uses: RowUse) -> Self:
        """Marked as holding the receiver's own rows."""
        marks = tuple(sorted({*self.unprotected_rows, *uses}))
        return self.model_copy(update={"unprotected_rows": marks})

    @property
    def is_masked(self) -> bool:
        return self.kind == "site" and self.task.is_masked

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("its card lists one class twice")
        is_site = self.kind == "site"
        if is_site != (self.site is not None) or is_site == bool(self.sources):
            raise ValueError(f"its card names the wrong origin for a {self.kind} file")
        if self.site is not None and len(self.site.rows) != len(self.classes) * (
            not self.is_masked
        ):
            raise ValueError("its card does not give one row count for each class")
        if self.site is not None and 0 in self.site.rows and not self.has_noisy_counts:
            raise ValueError("its card lists a class that has no rows")
        if self.thresholds and (is_site or not self.thresholds.keys() <= set(self.classes)):
            raise ValueError("its card has a threshold that is not for one of a model's classes")
        return self
