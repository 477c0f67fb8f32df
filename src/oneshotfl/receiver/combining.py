"""Combining site files into one self-contained model."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from oneshotfl.data import Data, sourced
from oneshotfl.devices import choose_device
from oneshotfl.encoders.weights import LOCAL
from oneshotfl.errors import OneShotError
from oneshotfl.files.card import Calibration, Card, Site
from oneshotfl.files.container import StoredFile, write_file
from oneshotfl.files.output import PathLike
from oneshotfl.inspection import FileInfo, inspect
from oneshotfl.limits import MOST_CLASSES, within
from oneshotfl.methods import FAMILIES
from oneshotfl.methods.interface import Choices, Payload, in_fixed_order
from oneshotfl.names import absent, join_names, positions
from oneshotfl.receiver.calibration import DEFAULT_REJECT, checked_rate, estimated
from oneshotfl.receiver.finishing import CalibrationRows, write_calibrated
from oneshotfl.receiver.model import check_model_output
from oneshotfl.receiver.renaming import Names, renamed, warn_of_lookalikes
from oneshotfl.receiver.site_files import listed, open_site_file, open_sites
from oneshotfl.task import Task
from oneshotfl.wording import listing


def combine(
    files: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    classes: Iterable[str | int] | None = None,
    without: str | Iterable[str] = (),
    newest: bool = False,
    reject: float | None = None,
    calibrate: Data | None = None,
    score: str | None = None,
    rule: str | None = None,
    normalise: bool = False,
    teachers: str | None = None,
    priors: str | None = None,
    device: str = "auto",
    mapping: Names | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> FileInfo:
    """Check the sites' files and write one model of all their classes, or of `classes`.

    `without` names sites to leave out, and `newest` takes each site's highest revision. `reject` is
    the share of known rows to call unknown (0.05): estimated from the files or, with `calibrate`,
    measured on labelled rows that no site trained on. `rule` and `normalise` apply to voting
    methods, `teachers` to `monoclass`, `score` to both, and `priors` to `ridge`. The order of files
    matters only where `monoclass` takes the first teacher on offer. `mapping` gives classes new
    names, and so joins those that sites spelled differently.
    """
    paths, reject = listed(files, "combine"), checked_rate(reject)
    path = check_model_output(output, *paths, calibrate)
    choose_device(device)
    choices = Choices(score, rule, normalise, teachers, priors)
    sites = renamed(open_sites(paths, without, newest), mapping)
    rows = None if calibrate is None else sourced(calibrate, label, read, skip_unreadable)
    write_model(sites, path, choices, classes, reject, rows, device)
    written = inspect(path)
    warn_of_lookalikes(sites, written.classes)
    return written


def write_model(
    sites: Sequence[StoredFile],
    path: Path,
    choices: Choices,
    classes: Iterable[str | int] | None = None,
    reject: float | None = None,
    calibrate: Data | None = None,
    device: str = "auto",
) -> None:
    family, names = FAMILIES[sites[0].card.family], _model_classes(sites, classes)
    used = family.select(sites, names, choices)
    task, rows = _shared_task(used), None
    if calibrate is not None:
        rows = CalibrationRows.of(calibrate, task, names, reject or DEFAULT_REJECT)
    payload = family.combine(used, names, choices)
    card = Card(
        kind="model",
        family=family.name,
        task=task,
        classes=names,
        sources=tuple(site.as_source() for site in used),
        details=payload.details.plain(),
        calibration=None if rows else _estimate(payload, reject),
    )
    write_calibrated(path, card, payload, rows, device)


def _estimate(payload: Payload, reject: float | None) -> Calibration | None:
    if payload.familiar is not None:
        return estimated(payload.familiar, reject or DEFAULT_REJECT)
    if reject is not None:
        raise OneShotError(
            "--reject", "these files hold nothing to estimate a rate from", "Add --calibrate DATA"
        )
    return None


def fold(files: Sequence[PathLike], output: Path, name: str) -> bool:
    """Write one site file that stands for several. False if their family cannot do that."""
    sites = [open_site_file(file) for file in files]
    classes = _model_classes(sites, None)
    payload = FAMILIES[sites[0].card.family].fold(sites, classes)
    if payload is None:
        return False
    rows = np.zeros(len(classes), np.int64)
    for file in sites:
        rows[positions(file.card.classes, classes)] += file.site.rows
    site = Site(name=name, revision=1, rows=tuple(rows.tolist()))
    write_file(
        output, sites[0].card.model_copy(update={"classes": classes, "site": site}), payload.tensors
    )
    return True


def _model_classes(
    files: Sequence[StoredFile], request: Iterable[str | int] | None
) -> tuple[str, ...]:
    offered = join_names(name for file in files for name in file.card.classes)
    if request is None:
        within(len(offered), MOST_CLASSES, "classes", "the model", "Choose some with --classes")
        return offered
    if isinstance(request, str):  # as a CSV row, so that a name with a comma can be quoted
        request = [name for row in csv.reader(request.splitlines()) for name in row]
    asked = [str(name) for name in request]
    wanted = join_names(files[0].card.task.class_names(name for name in asked if name.strip()))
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
        for name in ("network", "epochs", "classes")
        if any(getattr(task, name) != getattr(tasks[0], name) for task in tasks)
    }
    # A hub's name lets whoever opens the model fetch its encoder.
    encoder = next((task.encoder for task in tasks if task.encoder != LOCAL), LOCAL)
    return tasks[0].model_copy(update=differing | {"encoder": encoder})
