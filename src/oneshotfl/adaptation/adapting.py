"""`adapt`: a site's own model, from the shared model's file and the site's rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from oneshotfl.adaptation.fitting import FOLDS, Rows, folds_of
from oneshotfl.adaptation.site_model import SharedModel, fitted_alone, fitted_among_held
from oneshotfl.adaptation.unlabelled import self_trained
from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import NoLabelsError, OneShotError, warn
from oneshotfl.common.names import absent, positions
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Data, Dataset, Grouping, sourced
from oneshotfl.data.source import DataSource
from oneshotfl.exchange.cohorts import survey, with_people
from oneshotfl.exchange.inspection import FileInfo, inspect
from oneshotfl.formats.container import write_file
from oneshotfl.methods.ridge.logistic import log_softmax
from oneshotfl.scoring.model import check_model_output
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_MOST_PEOPLE = 20_000


@dataclass(frozen=True)
class Figures:
    """Of one model on the site's held-out rows. Each person counts as one."""

    log_loss: float
    accuracy: float

    @classmethod
    def of(cls, logits: Floats, rows: Rows) -> Self:
        own = log_softmax(logits)[np.arange(len(logits)), rows.labels]
        is_right = logits.argmax(1) == rows.labels
        return cls(*(float(np.average(of, weights=rows.weights)) for of in (-own, is_right)))


@dataclass(frozen=True)
class Adaptation(FileInfo):
    """The adapted model's file, and what it gains. It can be passed wherever its path can."""

    own_rows: int
    """How many of the site's rows it was fitted to. With none, it is the shared model."""
    lacked: list[str]
    """The classes of which the site has no rows. They keep the shared model's probabilities."""
    alone: Figures | None = None
    """Of a logistic regression on the site's rows, with no noise and nothing from other sites."""
    shared: Figures | None = None
    adapted: Figures | None = None
    """Unlabelled rows give no figures."""


def adapt(
    model: PathLike,
    data: Data,
    output: PathLike,
    *,
    new_rows: bool = False,
    unlabelled: bool = False,
    device: str = "auto",
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
) -> Adaptation:
    """Fit a shared `ridge` model to a site's rows, and write the site's own model.

    Cross-validation by person chooses how far it moves, and gives the result's figures. They allow
    for the shared model having been trained on these rows, unless they are `new_rows`. No noise
    protects the rows in the new model.

    Rows that have no labels, or are taken as `unlabelled`, change the model only if they form clear
    clusters that it mistakes.
    """
    with Transfers() as transfers:
        model, data = transfers.input(model), transfers.input(data)
        path = check_model_output(transfers.output(output), model, data)
        shared = SharedModel(model, device)
        source, labelled = sourced(data, label, read, skip_unreadable, group=group), None
        try:
            labelled = None if unlabelled else _labelled(shared, source)
        except NoLabelsError as error:
            if source.label is not None:
                raise
            cause = f"{error.cause}, so its rows are taken as unlabelled"
            warn(f"{error.subject}: {cause}. If they do have labels: {error.remedy}.")
        if labelled is None:
            figures: dict[str, Any] = {}
            card, tensors = self_trained(shared, [shared.open(source, labelled=False)])
        else:
            rows, familiarity = _rows_of(shared, labelled, are_new=new_rows)
            if (people := round(rows.weights.sum())) < FOLDS:
                raise OneShotError(
                    labelled.name,
                    f"has {counted(people, 'person', 'people')} of the model's classes "
                    f"({listing(shared.card.classes)}), and adapting takes at least {FOLDS}",
                    "Give more labelled rows, or use the shared model as it is",
                )
            with working("Adapting", 1):
                fit, alone = fitted_among_held(rows), fitted_alone(rows)
            logits = {"alone": alone.held_out, "shared": rows.logits, "adapted": fit.held_out}
            figures = {name: Figures.of(own, rows) for name, own in logits.items()}
            card, tensors = shared.adapted(fit, "adapt", familiarity, rows.weights)
        write_file(path, card, tensors)
        done = card.details.get("adapted") or {"rows": 0, "held": range(len(card.classes))}
        lacked = [name for at, name in enumerate(card.classes) if at not in done["held"]]
        result = Adaptation(**vars(inspect(path)), own_rows=done["rows"], lacked=lacked, **figures)
        return transfers.done(result)


def fit_alone(model: PathLike, data: Data, output: Path, device: str = "auto") -> Path:
    """Write what the site would have without joining: `model` lends only its task and classes."""
    shared = SharedModel(model, device)
    rows, familiarity = _rows_of(shared, _labelled(shared, sourced(data)), are_new=True)
    write_file(output, *shared.adapted(fitted_alone(rows), "adapt", familiarity, rows.weights))
    return output


def _labelled(model: SharedModel, source: DataSource) -> Dataset:
    """The rows of the model's classes, with their people found as `train` finds them."""
    task, classes = model.card.task, model.card.classes
    data = model.open(source, labelled=True)
    is_grouped = source.group is not None or source.is_ungrouped
    data = with_people(data, survey(source, data, task), task, is_chosen=is_grouped)
    if max(positions(data.labels.classes, classes)) < 0:
        raise OneShotError(
            data.name,
            f"has none of the model's classes ({listing(classes)})",
            "Label its rows as the sites did",
        )
    if strays := absent(data.labels.classes, classes):
        warn(f"{data.name}: the model lacks {listing(strays)}, whose rows are left out.")
    data = data.under(classes)
    people = data.labels.people()
    is_used = np.isin(
        people, np.random.default_rng(0).permutation(np.unique(people))[:_MOST_PEOPLE]
    )
    return data if is_used.all() else data.at(np.flatnonzero(is_used))


def _rows_of(model: SharedModel, data: Dataset, *, are_new: bool) -> tuple[Rows, Floats]:
    """With their familiarity."""
    features, logits, familiarity = model.seen(data)
    labels, weights = data.labels.indices, data.labels.weights(np.arange(len(data)))
    if not are_new:
        logits = model.as_if_left_out(logits, labels, weights)
    folds = folds_of(data.labels.people(), labels)
    return Rows(features, logits, labels, weights, folds), familiarity
