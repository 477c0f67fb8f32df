"""Combining site files into one self-contained model."""

import csv
import json
import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from oneshotfl.errors import OneShotError
from oneshotfl.files.card import Card, Site
from oneshotfl.files.container import StoredFile, tensors_digest, write_file
from oneshotfl.files.output import PathLike
from oneshotfl.inspection import FileInfo, inspect
from oneshotfl.methods import FAMILIES, open_checked
from oneshotfl.methods.interface import Choices, in_fixed_order
from oneshotfl.names import absent, join_names, name_key, positions
from oneshotfl.progress import working
from oneshotfl.receiver.model import check_model_output
from oneshotfl.task import Task
from oneshotfl.wording import listing


def combine(
    files: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    classes: Iterable[str | int] | None = None,
    score: str | None = None,
    rule: str | None = None,
    normalise: bool = False,
) -> FileInfo:
    """Check the sites' files and write one model of all their classes, or of `classes`.

    For `monoclass`, each class takes the teacher of the first file that offers it; otherwise the
    order of files does not matter. `score`, `rule` and `normalise` apply to voting methods.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise OneShotError("combine", "no files were given", "Give the sites' files")
    path = check_model_output(output, *paths)
    sites = [_open_site_file(site) for site in paths]
    _check_files(sites)
    family = FAMILIES[sites[0].card.family]
    names = _model_classes(sites, classes)
    used = family.select(sites, names)
    payload = family.combine(used, names, Choices(score, rule, normalise))
    card = Card(
        kind="model",
        family=family.name,
        task=_shared_task(used),
        classes=names,
        sources=tuple(site.as_source() for site in used),
        details=payload.details.plain(),
    )
    write_file(path, card, payload.tensors)
    return inspect(path)


def fold(files: Sequence[PathLike], output: Path, name: str) -> bool:
    """Write one site file that stands for several. False if their family cannot do that."""
    sites = [_open_site_file(file) for file in files]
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


def _open_site_file(path: PathLike) -> StoredFile:
    if os.path.isdir(path):  # noqa: PTH112
        raise OneShotError(path, "is a folder", "List the files in it, as in FOLDER/*.safetensors")
    file, _ = open_checked(path)
    if file.card.kind != "site":
        raise OneShotError(
            path, f"is a {file.card.kind}, not a site's file", "Give only files written by train"
        )
    return file


def _check_files(files: Sequence[StoredFile]) -> None:
    """Every file is whole, none is counted twice, and all agree."""
    by_content: dict[str, StoredFile] = {}
    by_site: dict[str, StoredFile] = {}
    with working("Checking files", len(files)) as advance:
        for file in files:
            twin = by_content.setdefault(tensors_digest(file.tensors()), file)
            if twin is not file:
                raise OneShotError(
                    file.path, f"is a duplicate of {twin.path}", "Give only one of the two"
                )
            if file.site.name is not None:
                _refuse_second_file(file, by_site.setdefault(name_key(file.site.name), file))
            advance(1)
    _refuse_disagreement(files)


def _refuse_second_file(file: StoredFile, first: StoredFile) -> None:
    if first is not file:
        raise OneShotError(
            file.path,
            f"is revision {file.site.revision} from the site '{file.site.name}', which also sent "
            f"{first.path} (revision {first.site.revision})",
            "Give one file for each site",
        )


def _refuse_disagreement(files: Sequence[StoredFile]) -> None:
    """Name a file that differs from the most common setting, and the option that mends it."""
    settings = [file.card.task.agreed_settings() for file in files]
    for option in settings[0]:
        values = [_shown(setting[option]) for setting in settings]
        usual = statistics.mode(values)
        for file, value in zip(files, values, strict=True):
            if value != usual:
                mend = f"{option} {usual}" if option.startswith("--") else "the same --task file"
                raise OneShotError(
                    file.path,
                    f"was trained with {option} {value}, but "
                    f"{files[values.index(usual)].path} with {option} {usual}",
                    f"Train it again with {mend}, or leave it out",
                )
    for file in files:
        if file.card.family != files[0].card.family:
            raise file.refusal(f"its card puts {file.card.task.method} in the wrong family")


def _shown(value: object) -> str:
    if value is None or value == {}:
        return "unset"
    return (
        value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    )


def _model_classes(
    files: Sequence[StoredFile], request: Iterable[str | int] | None
) -> tuple[str, ...]:
    offered = join_names(name for file in files for name in file.card.classes)
    if request is None:
        return offered
    if isinstance(request, str):  # as a CSV row, so that a name with a comma can be quoted
        request = [name for row in csv.reader(request.splitlines()) for name in row]
    asked = [str(name) for name in request]
    wanted = join_names(files[0].card.task.class_name(name) for name in asked if name.strip())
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
    return tasks[0].model_copy(update=differing)
