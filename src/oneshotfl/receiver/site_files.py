"""Opening the sites' files, choosing among them, and checking that they belong together."""

import json
import os
import statistics
from collections.abc import Iterable, Sequence

from oneshotfl.errors import OneShotError, warn
from oneshotfl.files.container import StoredFile, tensors_digest
from oneshotfl.files.output import PathLike
from oneshotfl.methods import FAMILIES, open_checked
from oneshotfl.names import name_key
from oneshotfl.progress import working
from oneshotfl.receiver.trust import check_masked_set, check_signers, refuse_masked
from oneshotfl.task import read_roster
from oneshotfl.wording import listing


def listed(files: PathLike | Iterable[PathLike], command: str) -> list[PathLike]:
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise OneShotError(command, "no files were given", "Give at least one")
    return paths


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
    files = withdrawn([open_site_file(path) for path in paths], without)
    if roster is not None:
        check_signers(files, read_roster(roster))
    if newest:
        files = _newest(files)
    _check_files(files)
    check_masked_set(files)
    return files


def _site_key(file: StoredFile) -> str:
    return name_key(file.as_source().title)


def withdrawn(files: list[StoredFile], without: Sequence[str]) -> list[StoredFile]:
    if without:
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


def _check_files(files: Sequence[StoredFile]) -> None:
    """Every file is whole, none is counted twice, and all agree."""
    by_content: dict[str, StoredFile] = {}
    by_site: dict[str, StoredFile] = {}
    with working("Checking files", len(files)) as advance:
        for file in files:
            tensors = file.tensors()
            FAMILIES[file.card.family].check_received(file, tensors)
            twin = by_content.setdefault(tensors_digest(tensors), file)
            if twin is not file:
                raise OneShotError(
                    file.path, f"is a duplicate of {twin.path}", "Give only one of the two"
                )
            if file.site.name is not None:
                _refuse_second_file(file, by_site.setdefault(name_key(file.site.name), file))
            advance(1)
    _refuse_disagreement(files)
    if len(unnamed := [str(f.path) for f in files if f.card.guarantee and not f.site.name]) > 1:
        warn(
            f"{listing(unnamed, 3)} are private and unnamed, so noise would hide it if two "
            "came from "
            "one site. Its rows would then count twice, at twice the ε."
        )


def _refuse_second_file(file: StoredFile, first: StoredFile) -> None:
    if first is not file:
        raise OneShotError(
            file.path,
            f"is revision {file.site.revision} from the site '{file.site.name}', which also sent "
            f"{first.path} (revision {first.site.revision})",
            "Give one file for each site, or take the highest revisions with --newest",
        )


def _refuse_disagreement(files: Sequence[StoredFile]) -> None:
    """Name a file that differs from the most common setting, and the option that mends it."""
    tasks = [file.card.task for file in files]
    # One set of weights may go by several names, and one name may have had several.
    names = {task.fingerprint: task.encoder for task in tasks}
    settings = [task.agreed_settings() for task in tasks]
    for task, setting in zip(tasks, settings, strict=True):
        if task.fingerprint is not None:
            setting["--encoder"] = f"{names[task.fingerprint]} (weights {task.fingerprint:.12})"
    for option in dict.fromkeys(option for setting in settings for option in setting):
        values = [_shown(setting.get(option)) for setting in settings]
        usual = statistics.mode(values)
        for file, value in zip(files, values, strict=True):
            if value != usual:
                mend = f"{option} {usual}" if option.startswith("--") else "the same --task file"
                raise OneShotError(
                    file.path,
                    f"was trained with {option} {value:.300}, but "
                    f"{files[values.index(usual)].path} with {option} {usual:.300}",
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
