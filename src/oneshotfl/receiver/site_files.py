"""Opening the sites' files, choosing among them, and checking that they belong together."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.names import name_key
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.formats.container import StoredFile, tensors_digest
from oneshotfl.formats.migrations import agreed_preparation
from oneshotfl.formats.task import Task, read_roster
from oneshotfl.methods import family_for, open_checked
from oneshotfl.methods.ridge.plausibility import check_plausible
from oneshotfl.receiver.trust import check_masked_set, check_signers, refuse_masked
from oneshotfl.storage.output import PathLike


def open_site_file(path: PathLike) -> StoredFile:
    file, _ = open_checked(path)
    if file.card.kind != "site":
        raise OneShotError(
            path, f"is a {file.card.kind}, not a site's file", "Give only files written by train"
        )
    return file


def open_sites(
    paths: Sequence[PathLike],
    without: Sequence[str] = (),
    newest: bool = False,
    roster: PathLike | None = None,
) -> list[StoredFile]:
    """The files that are to count, in the order given: all whole, none twice, and in agreement."""
    files, faults = [], list[OneShotError]()
    tasks: dict[str, Task] = {}
    for path in paths:
        with _noting(faults):
            file = open_site_file(path)
            # A task is most of a card, so all files of one task share a single copy.
            task = tasks.setdefault(file.card.task.model_dump_json(), file.card.task)
            files.append(replace(file, card=file.card.model_copy(update={"task": task})))
    if faults:  # the others are checked too, so that one message names all that are bad
        leaving = set(map(name_key, without))
        staying = [file for file in files if _site_key(file) not in leaving]
        _check_files(_newest(staying) if newest else staying, faults)
    files = withdrawn(files, without)
    if roster is not None:
        signers = read_roster(roster)
        for file in files:
            with _noting(faults):
                check_signers([file], signers)
        _refuse(faults)
    if newest:
        files = _newest(files)
    _check_files(files, [])
    check_masked_set(files)
    return files


def _site_key(file: StoredFile) -> str:
    return name_key(file.as_source().title)


def withdrawn(files: list[StoredFile], without: Sequence[str]) -> list[StoredFile]:
    if without and any(file.card.task.secure for file in files):
        refuse_masked(files, "--without")
    leaving = {name_key(name): name for name in without}
    titles = {_site_key(file): file.as_source().title for file in files}
    if strays := [name for key, name in leaving.items() if key not in titles]:
        raise OneShotError(
            "--without",
            f"no file is from the site {listing(strays)}",
            f"Choose from {listing(titles.values(), 100)}",
        )
    if len(leaving) == len(titles):
        raise OneShotError("--without", "leaves no site", "Keep at least one")
    return [file for file in files if _site_key(file) not in leaving]


def _newest(files: list[StoredFile]) -> list[StoredFile]:
    """Two files of one revision both stay, to be refused: neither is the newer."""
    latest: dict[str, int] = {}
    for file in files:
        latest[_site_key(file)] = max(file.site.revision, latest.get(_site_key(file), 0))
    return [file for file in files if file.site.revision == latest[_site_key(file)]]


@contextmanager
def _noting(faults: list[OneShotError]) -> Iterator[None]:
    try:
        yield
    except OneShotError as error:
        faults.append(error)


def _refuse(faults: Sequence[OneShotError]) -> None:
    """With the first fault, and a line for each other."""
    if len(faults) > 1:
        first, others = faults[0], [line for fault in faults[1:] for line in fault.lines()]
        more = f"{counted(len(faults) - 1, 'more file')} cannot be used:"
        raise type(first)(first.subject, first.cause, first.remedy, [*first.details, more, *others])
    if faults:
        raise faults[0]


def _check_files(files: Sequence[StoredFile], earlier: Sequence[OneShotError]) -> None:
    """Every file is whole, none is counted twice, and all agree."""
    by_content: dict[str, StoredFile] = {}
    by_site: dict[str, StoredFile] = {}
    faults, sound = list(earlier), []
    with working("Checking files", len(files)) as advance:
        for file in files:
            with _noting(faults):
                tensors = file.tensors()
                if family_for(file).sends_sums:
                    check_plausible(file, tensors)
                twin = by_content.setdefault(tensors_digest(tensors), file)
                if twin is not file:
                    raise OneShotError(
                        file.path, f"is a duplicate of {twin.path}", "Give only one of the two"
                    )
                if file.site.name is not None:
                    _refuse_second_file(file, by_site.setdefault(name_key(file.site.name), file))
                sound.append(file)
            advance(1)
    _refuse([*faults, *_disagreements(sound)])
    _warn_of_one_origin(files)


def _warn_of_one_origin(files: Sequence[StoredFile]) -> None:
    """One machine may play several sites. Names say that it does; without them, nothing can."""
    origins = Counter(file.site.origin for file in files)
    suspects = {file.site.origin for file in files if file.site.name is None} - {None}
    if alike := [
        name_of(file.path)
        for file in files
        if file.site.origin in suspects and origins[file.site.origin] > 1
    ]:
        warn(
            f"{listing(alike, 3)} were written on one machine, and may be from the same site. Its "
            "people would then count twice, at a larger ε. Give one file for each site, and have "
            "sites name themselves with --site."
        )


def _refuse_second_file(file: StoredFile, first: StoredFile) -> None:
    if first is not file:
        raise OneShotError(
            file.path,
            f"is revision {file.site.revision} from the site '{file.site.name}', which also sent "
            f"{first.path} (revision {first.site.revision})",
            "Give one file for each site, or take the highest revisions with --newest",
        )


def _disagreements(files: Sequence[StoredFile]) -> list[OneShotError]:
    """Each file that differs from the most common setting, with the option that mends it."""
    faults: dict[Path, OneShotError] = {}
    tasks = [file.card.task for file in files]
    # One set of weights may go by several names, and one name may have had several.
    names = {task.fingerprint: task.encoder for task in tasks}
    by_task = {id(task): task.agreed_settings() for task in tasks}
    settings = [by_task[id(task)] for task in tasks]
    for task, setting in zip(tasks, settings, strict=True):
        setting["images.preparation"] = agreed_preparation(task, tasks)
        if task.fingerprint is not None:
            setting["--encoder"] = f"{names[task.fingerprint]} (weights {task.fingerprint:.12})"
    for option in dict.fromkeys(option for setting in settings for option in setting):
        values = [_shown(setting.get(option)) for setting in settings]
        usual = statistics.mode(values)
        for file, value in zip(files, values, strict=True):
            if value != usual and file.path not in faults:
                mend = f"{option} {usual}" if option.startswith("--") else "the same --task file"
                theirs = tasks[values.index(usual)]
                if option == "--encoder" and theirs.encoder is None:
                    mend = f"--network {theirs.network} and no encoder"
                elif option == "--encoder" and theirs.fingerprint:
                    mend = f'a task that has encoder = "{theirs.encoder}" and '
                    mend += f'fingerprint = "{theirs.fingerprint}"'
                faults[file.path] = OneShotError(
                    file.path,
                    f"was trained with {option} {value:.300}, but "
                    f"{files[values.index(usual)].path} with {option} {usual:.300}",
                    f"Train it again with {mend}, or leave it out",
                )
    return list(faults.values()) or [
        file.refusal(f"its card puts {file.card.task.method} in the wrong family")
        for file in files
        if file.card.family != files[0].card.family
    ]


def _shown(value: object) -> str:
    if value is None or value == {}:
        return "unset"
    return (
        value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    )
