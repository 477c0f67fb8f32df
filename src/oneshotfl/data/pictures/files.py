"""Pictures in files: in class folders, listed with their labels in a table, or one alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError, name_of, warn
from oneshotfl.common.extras import MissingExtraError
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import folders
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.groups import Groups, likely_patterns
from oneshotfl.data.pictures.decoding import decode, is_dicom, is_picture_file
from oneshotfl.data.pictures.dicom import patient_of
from oneshotfl.data.pictures.lists import NamingTable, PictureList, list_in, write_list
from oneshotfl.data.pictures.preparation import prepare
from oneshotfl.data.pictures.segmentations import without_masks
from oneshotfl.data.source import SKIP, DataSource
from oneshotfl.data.tables.identifiers import tells_people
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task


def from_folder(source: DataSource, folder: Path, task: Task, *, labelled: bool) -> Dataset:
    is_picture = {name: is_picture_file(folder / name) for name in folders.walk(folder)}
    ids = [name for name, is_one in is_picture.items() if is_one]
    others = [name for name, is_one in is_picture.items() if not is_one]
    if not ids:
        raise OneShotError(folder, "holds no pictures (PNG, JPEG, TIFF, DICOM...)", folders.LAYOUT)
    listed, table = list_in(source, folder, ids, others) if labelled else (None, None)
    if listed is not None:
        title = listed.table.path.name
        folders.warn_of_others(folder, [name for name in others if name != title], "a picture")
        if unlisted := sorted(set(ids) - set(listed.files) - listed.faulty):
            count = counted(len(unlisted), "picture")
            warn(f"{folder}: left out {count} that {title} does not list: {listing(unlisted, 5)}.")
        return from_list(source, listed, task)
    source.refuse_columns(name_of(folder))
    ids = without_masks(source, folder, ids)
    labels = folders.folder_labels(folder, ids, task) if labelled else None
    folders.warn_of_others(folder, others, "a picture")
    chosen = folders.chosen_files(source, name_of(folder), ids, labels, task)
    found = _Files(source, name_of(folder), folder, task.images).dataset(*chosen)
    # A copy is read without the option, and without the table.
    if table or source.spelling.masks == "keep":
        found = _with_list(found, table)
    return replace(found, findings=partial(folders.empty_classes, folder, ids))


def from_list(source: DataSource, listed: PictureList, task: Task) -> Dataset:
    labels, table, name = None, listed.table, name_of(listed.table.path)
    if listed.labels is not None:
        names, indices = np.unique(np.array(listed.labels, object), return_inverse=True)
        labels = Labels.joined(names.tolist(), indices, task)
        if listed.groups is not None:
            labels = labels.grouped(Groups.of(str(source.group or task.group), listed.groups))
    ids, labels, faults = folders.chosen_files(source, name, listed.files, labels, task)
    files = _Files(source, name, table.path.parent, task.images)
    found = files.dataset(ids, labels, [*listed.faults, *faults])
    return replace(
        _with_list(found, table),
        column=partial(table.cells_of, list(map(str, found.ids))),
        likely_groups=lambda: table.likely_groups() or found.likely_groups(),
    )


def _with_list(found: Dataset, table: NamingTable | None) -> Dataset:
    """With the table's identifiers, and with a list in every copy."""
    listed = cache(lambda: table.people_of(list(map(str, found.ids))) if table else None)

    def named_people() -> Groups | None:
        own = listed()
        return own if own and tells_people(own) else found.named_people() or own

    def write(rows: Indices, own: Labels, target: Path) -> Path:
        found.write(rows, own, target)
        files = [str(found.ids[row]) for row in rows]
        write_list(target, files, own, (whole := listed()) and whole.at(rows))
        return target

    return replace(found, write=write, named_people=named_people)


def from_picture(source: DataSource, path: Path, task: Task) -> Dataset:
    source.refuse_columns(name_of(path))
    return _Files(source, name_of(path), path.parent, task.images).dataset([path.name], None)


class _Files:
    def __init__(self, source: DataSource, name: str, folder: Path, settings: Images) -> None:
        self.source, self.name, self.folder, self.settings = source, name, folder, settings
        self.warned: set[str] = source.found.setdefault("warned", set())

    def dataset(
        self, ids: Sequence[str], labels: Labels | None, faults: Sequence[str] = ()
    ) -> Dataset:
        """To skip a file, it must be known beforehand; so every file is then decoded twice."""
        total = len(ids) + len(faults)
        broken = self._broken(ids) if faults or self.source.skip_unreadable else {}
        faults = [*faults, *_lines(broken)]
        skipped = self.source.settle(self.name, faults, "file", total)
        kept = np.array([row for row, name in enumerate(ids) if name not in broken])
        names = [ids[row] for row in kept]

        def write(rows: Indices, _: Labels, target: Path) -> Path:
            chosen = [names[row] for row in rows]
            folders.copy_files(self.folder, chosen, [target / name for name in chosen])
            return target

        return Dataset(
            self.name,
            names,
            partial(self._batches, names),
            write,
            labels.of_rows(kept) if labels and broken else labels,
            shape=(3, self.settings.side, self.settings.side),
            skipped=skipped,
            content_digest=partial(folders.content_digest, self.folder, names),
            likely_groups=partial(likely_patterns, names, len(labels.classes) if labels else 0),
            named_people=cache(partial(self._patients, names)),
        )

    def _patients(self, ids: Sequence[str]) -> Groups | None:
        paths = (self.folder / name for name in ids)
        patients = [patient_of(path) if is_dicom(path) else "" for path in paths]
        people = Groups.of_identifiers("PatientID", patients)
        return people if any(people.names) else None

    def _prepared(self, name: str) -> Prepared:
        path, notes = self.folder / name, set[str]()
        picture = prepare(decode(path, self.settings, notes)[None], self.settings, name_of(path))
        for note in sorted(notes - self.warned):
            self.warned.add(note)
            warn(f"{self.name}: {note}")
        return picture

    def _batches(self, ids: Sequence[str], size: int, first: int) -> Iterator[Prepared]:
        size = self.settings.rows_at_once(size)
        for start in range(first, len(ids), size):
            try:
                batch = np.concatenate([self._prepared(name) for name in ids[start : start + size]])
            except OneShotError as error:
                if len(broken := self._broken(ids[start:])) > 1:
                    refusing = replace(self.source, skip_unreadable=False)
                    refusing.settle(self.name, _lines(broken), "file", len(ids))
                way_on = f", {SKIP.format('it')}" * (len(ids) > 1)
                raise OneShotError(error.subject, error.cause, error.remedy + way_on) from None
            yield batch

    def _broken(self, ids: Sequence[str]) -> dict[str, OneShotError]:
        broken = {}
        with working("Trying every picture", len(ids)) as advance:
            for name in ids:
                try:
                    self._prepared(name)
                except MissingExtraError:
                    raise
                except OneShotError as error:
                    broken[name] = error.with_traceback(None)
                advance(1)
        return broken


def _lines(broken: dict[str, OneShotError]) -> list[str]:
    """Each remedy is given once."""
    first_with = {error.remedy: name for name, error in reversed(broken.items())}
    return [
        f"{name} {error.cause}" + f". {error.remedy}" * (first_with[error.remedy] == name)
        for name, error in broken.items()
    ]
