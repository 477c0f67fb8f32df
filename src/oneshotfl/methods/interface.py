"""What every family of methods offers: fit at a site, combine at the receiver, score."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from oneshotfl.common.arrays import Array, Floats
from oneshotfl.common.cluster import Cluster
from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.limits import MOST_ROWS
from oneshotfl.common.names import join_names, natural_order, overlap
from oneshotfl.common.validation import Record
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.encoders import USUAL, Encode, Running
from oneshotfl.encoders.batches import Encoding
from oneshotfl.formats.card import Card
from oneshotfl.formats.container import Shapes, StoredFile, Tensors
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.privacy.accountant import Accountant, Released
from oneshotfl.storage.checkpoints import UNMONITORED, Monitor

DROWNED = 0.5
"""The length of the noise on a class's mean, from which sites and the receiver are warned."""
EVIDENT = 4
"""A network is taught a listed class whose noisy count is this many deviations above zero."""


@dataclass(frozen=True)
class Payload:
    """A family's part of a file."""

    details: Record
    tensors: Mapping[str, NDArray[Any]]
    familiar: NDArray[Any] | None = None
    """For a model: the percentiles of familiarity that its classes' rows are expected to have."""


@dataclass(frozen=True)
class SiteOptions:
    rng: Generator
    device: str
    accountant: Accountant
    """It has already released the classes and their counts."""
    outside: Dataset | None = None
    """Rows of none of the classes."""
    cluster: Cluster | None = None
    monitor: Monitor = UNMONITORED
    running: Running = USUAL

    def encoding(self, task: Task) -> Encoding:
        return Encoding(task, self.device, self.cluster, self.running)

    def schedule_rows(self, data: Dataset, task: Task) -> int:
        """The size of site to train for. DP-SGD may know only the noisy one."""
        if task.exact:
            self.accountant.release_exact("rows", len(data))
        return self.accountant.released.people if task.epsilon else max(1, len(data))


def stated_rows(task: Task, released: Released) -> int:
    """For the schedule on a card. Where the size is secret, that is a large site's."""
    if task.exact:
        return int(released.values["rows"])
    return released.people if task.epsilon else MOST_ROWS


@dataclass(frozen=True)
class Public:
    """The site's options that shape its file. None comes from its rows."""

    mask: Callable[[Mapping[str, NDArray[Any]]], Tensors] | None = None
    has_outside: bool = False


@dataclass(frozen=True)
class Choices:
    """What the receiver may choose at `combine`; each is named after its option."""

    score: str | None = None
    rule: str | None = None
    normalise: bool = False
    teachers: str | None = None
    priors: str | None = None
    cap: int | None = None
    prevalence: Mapping[Any, float] | None = None

    def refuse_all(self, method: str, but: Collection[str] = ()) -> None:
        for choice in fields(self):
            if choice.name not in but and getattr(self, choice.name) != choice.default:
                takers = _TAKERS.get(choice.name, "voting methods")
                raise OneShotError(
                    f"--{choice.name}", f"applies to {takers}, not to {method}", "Leave it out"
                )


_TAKERS = {
    "score": "voting methods and monoclass",
    "teachers": "monoclass",
    "priors": "ridge",
    "cap": "ridge",
    "prevalence": "ridge",
}


@dataclass(frozen=True)
class EnsembleMember:
    """A part of a model that can claim a row: a site, or one of its teachers."""

    site: str
    classes: tuple[str, ...]


@dataclass(frozen=True)
class Scores:
    """A model's answer for N rows, its K classes and its V members."""

    probabilities: Array
    """N × K, float64, summing to one. The largest entry is the label."""
    familiarity: Array
    """N. Higher is more like the known classes; the scale is the model's own."""
    unknown: Array
    targets: Mapping[str, Array] = field(default_factory=dict)
    """N × K values that a student regresses in place of `probabilities`, by `--targets` name."""
    claims: Array | None = None
    """N × V: which members claimed the row. None where members do not judge for themselves."""
    votes: Array | None = None
    """N × K, in a vote: Σ uᵢ fᵢ."""
    weights: Array | None = None
    """N × V, in a vote: each site's familiarity uᵢ."""
    positions: Array | None = None
    """Of the rows among the scorer's `anchors`, where it has any."""

    def converted(self, convert: Callable[[Array], Array]) -> "Scores":
        arrays = {name: one for name, one in vars(self).items() if hasattr(one, "shape")}
        targets = {name: convert(one) for name, one in self.targets.items()}
        return Scores(**{name: convert(one) for name, one in arrays.items()}, targets=targets)


@dataclass(frozen=True)
class Anchors:
    """The classes' means, in a space where a row's squared distance from the centre is about 1."""

    means: Floats
    errors: Floats
    """The squared length that sampling and noise add to each."""
    reach: float
    """The largest shift of any site's own rows."""


class Scorer(ABC):
    """From prepared rows to scores. `predict` gives it NumPy arrays, and `export` traces tensors.

    So it may not branch on values, or on the number of rows: use `shape[0]`, since `len` fixes it.
    """

    anchors: Anchors | None = None
    encode: Encode | None = None

    @abstractmethod
    def __call__(self, rows: Array) -> Scores: ...

    def matrices(self) -> list[NDArray[Any]]:
        """Learned ones, with one row an output, which `export --int8` may round."""
        return []


@dataclass(frozen=True)
class Description:
    """Plain sentences about a file."""

    holds: list[str]
    discloses: list[str]
    warnings: list[str] = field(default_factory=list)


class Predictor(ABC):
    """Whatever can stand behind a model file."""

    name: str

    @abstractmethod
    def shapes(self, file: StoredFile) -> Shapes:
        """Check the card's details, and return the tensors that the file must hold."""

    @abstractmethod
    def describe(self, file: StoredFile) -> Description: ...

    @abstractmethod
    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        """`running` applies to a pretrained encoder."""

    def members(self, model: StoredFile) -> list[EnsembleMember]:
        return [EnsembleMember(source.title, source.classes) for source in model.card.sources]


class Family(Predictor):
    """A predictor that sites build together."""

    ignored_settings: tuple[str, ...]
    """The settings of a task that mean nothing to this family."""
    takes_outside = False
    sends_sums = False
    can_be_private = True
    counts_share = 1 / 3
    """Of μ², for the class counts. As much again goes to any names that the task does not list."""

    @property
    def trains_networks(self) -> bool:
        return "network" not in self.ignored_settings

    @abstractmethod
    def complete(self, task: Task) -> Task:
        """Check the task's settings, and fill in this family's defaults."""

    @abstractmethod
    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        """Read the rows, and hand all that is to leave the site to `options.accountant`."""

    @abstractmethod
    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        """The site's file. This never sees the rows, so no field can go round the accountant."""

    @abstractmethod
    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload: ...

    def select(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> list[StoredFile]:
        """The files that go into a model of these classes, in the order to combine them."""
        return in_fixed_order([file for file in files if overlap(file.card.classes, classes)])

    def schedule(self, task: Task, rows: int) -> Schedule | None:
        """For a site of this size, where the family trains networks."""
        return None

    def usable(self, files: Sequence[StoredFile]) -> Sequence[StoredFile]:
        """A network that saw nothing but noise would only mislead the others."""
        faint = [f for f in files if max(f.site.rows) <= EVIDENT * f.card.noise.get("counts", 0)]
        faint = [file for file in faint if file.card.task.classes]
        if len(faint) in (0, len(files)):
            return files
        warn(
            f"The model leaves out {listing(name_of(file.path) for file in faint)}, where no class "
            "has enough rows to show through the noise. The method ridge can use such small sites."
        )
        return [file for file in files if file not in faint]

    def offered(self, files: Sequence[StoredFile]) -> tuple[str, ...]:
        return join_names(
            (name for file in files for name in file.card.classes), files[0].card.task.classes
        )

    def can_rename(self, before: Card, after: Card) -> bool:
        """Whether a site's file stays right under other class names, of which some may be equal."""
        return True

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        """Check the choices before any training, and find the run that can serve them.

        Methods that differ only at the receiver get the same task, and so share their files. Sites
        are told all of the federation's `classes` only if their recipe needs the list.
        """
        choices.refuse_all(task.method or self.name)
        return task, choices


def in_fixed_order(files: Sequence[StoredFile]) -> list[StoredFile]:
    """An order that does not depend on how the files were listed, so neither does the model."""
    return sorted(files, key=lambda file: (natural_order(file.site.name or ""), file.digest))


def training_time(card: Card, schedule: Schedule) -> str:
    is_stated = card.task.epsilon or card.task.epochs or not card.noise
    return counted(schedule.epochs, "epoch") + ", or more at a small site" * (not is_stated)


def network_disclosure(card: Card) -> str:
    if card.guarantee is not None:
        return "Network weights, and so what is typical of each class."
    return (
        "Network weights, which have no privacy guarantee and can memorise rows. Someone who holds "
        "the file may be able to tell whether a row was used, or rebuild likenesses of the classes."
    )
