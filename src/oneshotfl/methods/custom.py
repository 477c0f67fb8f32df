"""The family of the methods that `register_method` adds: any arrays, through real files.

A model holds every site's arrays. The method's `combine` makes a scorer from them whenever the
model is opened, so that no file holds code.
"""

import math
import re
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from oneshotfl.common.arrays import Array, Prepared
from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.common.extras import need_torch
from oneshotfl.common.names import join_names, positions
from oneshotfl.common.validation import Name, Record
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.store import RowStore
from oneshotfl.encoders import Running, load_encoder
from oneshotfl.formats.card import Card, Classes
from oneshotfl.formats.container import Shapes, StoredFile, Tensors, renamed
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    Choices,
    Description,
    Family,
    Payload,
    Public,
    Scorer,
    Scores,
    SiteOptions,
)
from oneshotfl.methods.plugins import REGISTERED, Method, ScoreRows, SiteRows, Upload
from oneshotfl.privacy.accountant import Released
from oneshotfl.storage.output import PathLike

_SCHEDULE = Schedule(epochs=8, batch_size=64, learning_rate=0.005, decay="cosine")
_NETWORK_SETTINGS = ("network", "epochs", "recipe")
_PREFIX = "array."

Size = Annotated[int, Field(strict=True, ge=0, le=2**53)]


class Sent(Record):
    """A site's arrays, and the classes that `fit` numbered its rows by."""

    shapes: dict[Name, tuple[Size, ...]]
    classes: Classes
    counts: tuple[Size, ...]
    network: Name | None

    def stored_shapes(self, prefix: str) -> Shapes:
        """A file has no tensor without axes, so a single number is stored as a list of one."""
        return {prefix + name: shape or (1,) for name, shape in self.shapes.items()}


class Gathered(Record):
    """`sites` follows the order of the card's `sources`."""

    sites: Annotated[tuple[Sent, ...], Field(min_length=1)]


class Custom(Family):
    name = "custom"
    can_be_private = False

    def __init__(self, method: str | None = None) -> None:
        trains_network = method in REGISTERED and REGISTERED[method].network
        self.ignored_settings = (
            "groups",
            "classifier",
            "preset",
            *_NETWORK_SETTINGS * (not trains_network),
        )

    def complete(self, task: Task) -> Task:
        if not self.trains_networks:
            encoder = task.encoder or modality_of(task).default_encoder
            return task.model_copy(update={"encoder": encoder})
        need_torch(f"the method {task.method}")
        from oneshotfl.methods.tuning import with_network

        task = with_network(task, "lenet", ["default"]).model_copy(update={"preset": None})
        self.schedule(task, rows=1)
        return task

    def schedule(self, task: Task, rows: int) -> Schedule | None:
        if task.network is None:
            return None
        from oneshotfl.methods.tuning import tuned

        return tuned(_SCHEDULE, task, rows, (), ())

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        task, choices = super().plan(task, choices, classes)
        if task.network and not task.classes:
            task = task.model_copy(update={"classes": tuple(classes)})
        return task, choices

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        labels = data.labels.of_rows(np.arange(len(data)))
        classes = _numbered_classes(task, labels.classes)
        y = np.array(positions(labels.classes, classes), np.int64)[labels.indices]
        schedule, x = self.schedule(task, len(data)), _inputs(data, task, options)
        site = SiteRows(x, y, classes, task, schedule, options.rng, options.device)
        started = time.perf_counter()
        with _running(task, "fit"):
            arrays = _method(task, "--method").fit(site)
            if not hasattr(arrays, "items"):
                raise TypeError(f"it gave a {type(arrays).__name__}, not a dict of arrays")
            for name, values in arrays.items():
                if not re.fullmatch(r"[\w.+-]+", str(name)):
                    raise ValueError(f"'{name}' is not a name of letters, digits and . + - _")
                stored = np.asarray(values).astype(np.float32, casting="same_kind")
                options.accountant.release_weights({f"{_PREFIX}{name}": stored})
        options.accountant.release_exact("rows", np.bincount(y, minlength=len(classes)))
        if schedule and (seconds := options.monitor.epoch_seconds) is not None:
            seconds += [(time.perf_counter() - started) / schedule.epochs] * schedule.epochs

    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        details = Sent(
            shapes={name.removeprefix(_PREFIX): a.shape for name, a in released.weights.items()},
            classes=_numbered_classes(task, released.classes),
            counts=tuple(released.values["rows"].tolist()),
            network=task.network,
        )
        return Payload(details, released.weights)

    def can_rename(self, before: Card, after: Card) -> bool:
        """The arrays may have a part for each class, and those cannot be joined here."""
        classes = before.details["classes"]
        return len(join_names(after.task.class_names(classes), after.task.classes)) == len(classes)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        task, sites = files[0].card.task, []
        choices.refuse_all(str(task.method))
        tensors: Tensors = {}
        for index, file in enumerate(files):
            sent = file.details(Sent)
            names = tuple(file.card.task.class_names(sent.classes))  # as --map has them
            sites.append(sent.model_copy(update={"classes": names}))
            tensors |= renamed(file.tensors(), _PREFIX, _site_prefix(index))
        _combined(task, sites, tensors, files[0].path)  # so that a fault shows before it is written
        return Payload(Gathered(sites=tuple(sites)), tensors)

    def shapes(self, file: StoredFile) -> Shapes:
        if file.card.privacy.mechanism != "none":
            raise file.refusal("claims a protection that its method does not have")
        if file.card.kind == "site":
            sites = {_PREFIX: file.details(Sent)}
        else:
            sites = {_site_prefix(n): one for n, one in enumerate(file.details(Gathered).sites)}
        numbered = [name for site in sites.values() for name in site.classes]
        if min(positions(file.card.classes, numbered)) < 0 or any(
            not len(site.counts) == len(site.classes) == len(set(site.classes))
            for site in sites.values()
        ):
            raise file.refusal("its arrays do not match its classes")
        return {k: v for at, site in sites.items() for k, v in site.stored_shapes(at).items()}

    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        return CustomScorer(model, device, running)

    def describe(self, file: StoredFile) -> Description:
        method, numbers = file.card.task.method, sum(map(math.prod, file.shapes.values()))
        if file.card.kind == "site":
            arrays = listing(file.details(Sent).shapes)
            holds = f"{counted(numbers, 'number')} that the method {method} made: {arrays}."
        else:
            sites = counted(len(file.card.sources), "site")
            holds = f"The arrays of {sites}, whole, which the method {method} combines."
        discloses = (
            "Whatever that method took from the rows, with no noise and no privacy guarantee. "
            "Guard it like the rows themselves."
        )
        return Description([holds], [discloses])


class CustomScorer(Scorer):
    def __init__(self, model: StoredFile, device: str, running: Running) -> None:
        self.task = task = model.card.task
        sites = model.details(Gathered).sites
        self.score, classes = _combined(task, sites, model.tensors(), model.path)
        self.width, self.requested = len(classes), positions(model.card.classes, classes)
        if task.encoder is not None:
            self.encode = load_encoder(task, device, name_of(model.path), running).encode

    def __call__(self, rows: Array) -> Scores:
        if not isinstance(rows, np.ndarray):
            raise TypeError(f"the method {self.task.method} scores in its own Python code")
        x = self.encode(rows) if self.encode else rows
        with _running(self.task, "scorer"):
            answer = self.score(x)
            given, familiarity = answer if isinstance(answer, tuple) else (answer, None)
            every = np.asarray(given, np.float64)
            if every.shape != (len(x), self.width):
                raise ValueError(f"it gave the shape {every.shape}, not {len(x), self.width}")
            if not (np.isfinite(every) & (every >= 0)).all():
                raise ValueError("it gave probabilities that are negative or not numbers")
            own = every[:, self.requested] + 1e-300
            familiarity = np.asarray(own.max(1) if familiarity is None else familiarity, np.float64)
            if familiarity.shape != (len(x),) or not np.isfinite(familiarity).all():
                raise ValueError("its familiarity is not one number for each row")
        return Scores(own / own.sum(1, keepdims=True), familiarity, np.zeros(len(x), bool))


def _method(task: Task, subject: PathLike) -> Method:
    if task.method not in REGISTERED:
        raise OneShotError(
            subject,
            f"needs the method {task.method}, which is not built in",
            "Load the code that registers it, with --plugin FILE.py",
        )
    return REGISTERED[task.method]


def _numbered_classes(task: Task, own: Sequence[str]) -> tuple[str, ...]:
    """Networks get an output for every listed class, as they have in the literature."""
    return join_names(task.classes if task.network and task.classes else own, task.classes)


def _inputs(data: Dataset, task: Task, options: SiteOptions) -> Prepared:
    if task.encoder is None:
        return data.stored().array()
    encoding = options.encoding(task)
    features = RowStore((len(data), encoding.encoder.features))
    for rows, (encoded,) in encoding.batches(data):
        features.put(rows, encoded)
    return features.array()


def _site_prefix(index: int) -> str:
    return f"site{index}."


def _combined(
    task: Task, sites: Sequence[Sent], tensors: Tensors, subject: PathLike
) -> tuple[ScoreRows, tuple[str, ...]]:
    """The method's scorer, and the classes of its columns."""
    method = _method(task, subject)
    if method.network:
        need_torch(subject)
    classes = join_names((name for site in sites for name in site.classes), task.classes)
    uploads = [
        Upload(
            {n: tensors[_site_prefix(index) + n].reshape(s).copy() for n, s in site.shapes.items()},
            np.array(positions(site.classes, classes), np.int64),
            np.array(site.counts, np.int64),
            task.model_copy(update={"network": site.network}),
        )
        for index, site in enumerate(sites)
    ]
    with _running(task, "combine"):
        if not callable(score := method.combine(uploads, len(classes))):
            raise TypeError(f"it gave a {type(score).__name__}, not a function of rows")
    return score, classes


@contextmanager
def _running(task: Task, part: str) -> Iterator[None]:
    """A failure in the method's own code becomes one message, which says where it was."""
    try:
        yield
    except OneShotError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        raise OneShotError(
            f"the method {task.method}",
            f"its {part} failed{place} ({type(error).__name__}: {error!s:.300})",
            "Correct its code, and use the same code at every site and at the receiver",
        ) from error
