"""From checked site files to a model's file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from oneshotfl.adaptation.site_model import SharedModel
from oneshotfl.adaptation.unlabelled import self_trained
from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.limits import MOST_CLASSES, within
from oneshotfl.common.names import absent, join_names, listed_names, positions
from oneshotfl.common.wording import listing
from oneshotfl.data import Data
from oneshotfl.diagnostics.sites import compare_sites
from oneshotfl.encoders.weights import LOCAL
from oneshotfl.formats.card import Calibration, Card, weakest
from oneshotfl.formats.container import StoredFile
from oneshotfl.formats.migrations import agreed_preparation
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_for
from oneshotfl.methods.interface import Choices, Payload, in_fixed_order
from oneshotfl.receiver.finishing import CalibrationRows, drafted, write_calibrated
from oneshotfl.scoring.calibration import DEFAULT_REJECT, estimated


def write_model(
    sites: Sequence[StoredFile],
    path: Path,
    choices: Choices,
    classes: Iterable[str | int] | None = None,
    reject: float | None = None,
    calibrate: Data | None = None,
    device: str = "auto",
    *,
    compare: bool = False,
    unlabelled: Sequence[Data] = (),
) -> None:
    """With `compare`, the card says how far the sites differ, and confounding gets a warning."""
    family, names = family_for(sites[0]), _model_classes(sites, classes)
    used = family.select(sites, names, choices)
    task, rows = _shared_task(used), None
    if calibrate is not None:
        rows = CalibrationRows.of(calibrate, task, names, reject or DEFAULT_REJECT)
    if unlabelled and not family.sends_sums:
        remedy = "Leave it out; distill can train a student on such rows"
        raise OneShotError("--unlabelled", f"applies to ridge, not to {task.method}", remedy)
    payload = family.combine(used, names, choices)
    if rows is not None and choices.prevalence:
        rows.warn_if_unlike(choices.prevalence, task, names)
    sources = [site.as_source() for site in used]
    if compare:
        # A site whose teachers were not chosen may be the one that shares a class with the others.
        differences = compare_sites([*used, *(one for one in sites if one not in used)], names)
        sources = [
            source.model_copy(update={"difference": difference})
            for source, difference in zip(sources, differences, strict=False)
        ]
    card = Card(
        kind="model",
        family=family.name,
        task=task,
        classes=names,
        sources=tuple(sources),
        details=payload.details.plain(),
        privacy=weakest([site.card.privacy for site in used]),
        calibration=None if rows else _estimate(payload, reject),
    )
    if unlabelled:
        with drafted(card, payload) as draft:
            shared = SharedModel(draft, device)
            opened = [shared.open(data, labelled=False) for data in unlabelled]
            card, tensors = self_trained(shared, opened)
        payload = replace(payload, tensors=tensors)
    write_calibrated(path, card, payload, rows, device)


def _estimate(payload: Payload, reject: float | None) -> Calibration | None:
    if payload.familiar is not None:
        return estimated(payload.familiar, reject or DEFAULT_REJECT)
    if reject is not None:
        raise OneShotError(
            "--reject", "these files hold nothing to estimate a rate from", "Add --calibrate DATA"
        )
    return None


def _model_classes(
    files: Sequence[StoredFile], request: Iterable[str | int] | None
) -> tuple[str, ...]:
    offered = family_for(files[0]).offered(files)
    if request is None:
        within(len(offered), MOST_CLASSES, "classes", "the model", "Choose some with --classes")
        listed = join_names(
            (name for file in files for name in file.card.task.classes), files[0].card.task.classes
        )
        if len(offered) == 1 < len(listed):
            warn(
                f"The model has only one class, {offered[0]}, of the {len(listed)} that the task "
                "lists. It gives that label to every row, and can only flag rows as unknown."
            )
        return offered
    return requested(request, offered, files[0].card.task)


def requested(request: Iterable[str | int], offered: Sequence[str], task: Task) -> tuple[str, ...]:
    """In the order and the spelling in which they are offered."""
    wanted = join_names(task.class_names(listed_names(request)), task.classes)
    if not wanted or (missing := absent(wanted, offered)):
        raise OneShotError(
            "--classes",
            f"no site offers {listing(missing, 100)}" if wanted else "names no class",
            f"Choose from {listing(offered, 100)}, or add a file that has the class",
        )
    return tuple(offered[place] for place in sorted(positions(wanted, offered)))


def _shared_task(files: Sequence[StoredFile]) -> Task:
    """The sites' task, less the settings in which they are free to differ and do."""
    tasks = [file.card.task for file in in_fixed_order(files)]
    differing = {
        name: Task.model_fields[name].default
        for name in ("network", "epochs", "classes", "epsilon", "delta", "exact", "group")
        if any(getattr(task, name) != getattr(tasks[0], name) for task in tasks)
    }
    # A hub's name lets whoever opens the model fetch its encoder.
    encoder = next((task.encoder for task in tasks if task.encoder != LOCAL), LOCAL)
    preparation = agreed_preparation(tasks[0], tasks)
    images = next(task.images for task in tasks if task.images.preparation == preparation)
    if earlier := [name_of(file.path) for file in files if file.card.task.images != images]:
        warn(
            f"{listing(earlier, 3)}: made with the earlier preparation rgb32-v1, which scales "
            "DICOM in another way. If the pictures are DICOM, train those sites again."
        )
    return tasks[0].model_copy(update=differing | {"encoder": encoder, "images": images})
