"""Texts in `.txt` files, one row a file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from oneshotfl.common.errors import OneShotError, name_of
from oneshotfl.data import folders
from oneshotfl.data.dataset import Dataset, Indices, Labels
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables import from_sheet, sheet_of_texts
from oneshotfl.data.tables.decoding import decoded
from oneshotfl.data.tables.files import refusing_damage
from oneshotfl.formats.task import Task


def is_text(name: str) -> bool:
    return name.lower().endswith(".txt")


def from_text_folder(source: DataSource, folder: Path, task: Task, *, labelled: bool) -> Dataset:
    source.refuse_columns(name_of(folder))
    files = list(folders.walk(folder))
    names = list(filter(is_text, files))
    if not names:
        raise OneShotError(
            folder,
            "holds no .txt files, and the task is for a table or text",
            "Give a table's file, or a folder with one folder of texts per class",
        )
    labels = folders.folder_labels(folder, names, task) if labelled else None
    folders.warn_of_others(folder, [name for name in files if not is_text(name)], "text")
    names, labels, faults = folders.chosen_files(source, name_of(folder), names, labels, task)
    texts, total = {}, len(names) + len(faults)
    for name in names:
        try:
            with refusing_damage(folder / name):
                texts[name] = decoded(folder / name, source.spelling)[0]
        except OneShotError as error:
            faults.append(f"{name} {error.cause}. {error.remedy}")
    skipped = source.settle(name_of(folder), faults, "file", total)
    ids, kept = list(texts), np.flatnonzero([name in texts for name in names])

    def write(rows: Indices, _: Labels, target: Path) -> Path:
        chosen = [ids[row] for row in rows]
        folders.copy_files(folder, chosen, [target / name for name in chosen])
        return target

    sheet = sheet_of_texts(name_of(folder), list(texts.values()), task)
    return replace(
        from_sheet(source, sheet, task, labelled=False),
        ids=ids,
        write=write,
        known_labels=labels and labels.of_rows(kept),
        skipped=skipped,
        findings=partial(folders.empty_classes, folder, ids),
    )
