"""The files of SPSS, Stata and SAS, through pyreadstat, which blanks their missing values."""

from pathlib import Path
from typing import Any

from oneshotfl.common.errors import name_of
from oneshotfl.common.extras import needed
from oneshotfl.common.limits import MOST_CELLS
from oneshotfl.data.source import Spelling
from oneshotfl.data.tables.cells import Cell, Coded, cell_of
from oneshotfl.data.tables.frames import check_size
from oneshotfl.data.tables.sheet import Sheet

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def sheet_of_package(path: Path, spelling: Spelling, most_rows: int | None) -> Sheet:
    library = needed("pyreadstat", "tables", path)
    read = getattr(library, READERS[path.suffix.lower()])
    options = {"output_format": "dict"}
    if spelling.encoding:
        options["encoding"] = spelling.encoding
    _, facts = read(str(path), metadataonly=True, **options)
    width = facts.number_columns
    check_size(facts.number_rows or _estimated_rows(path, facts), width, name_of(path))
    data, facts = read(str(path), row_limit=most_rows or MOST_CELLS // width + 1, **options)
    check_size(rows := len(data[facts.column_names[0]]), width, name_of(path))
    labels = facts.value_labels
    if catalogue := _catalogue_of(path):
        labels = library.read_sas7bcat(str(catalogue), **options)[1].value_labels
    columns = [
        _labelled(cells, labels.get(facts.variable_to_label.get(name), {}))
        for name, cells in data.items()
    ]
    return Sheet(name_of(path), list(data), columns, range(1, rows + 1))


def _estimated_rows(path: Path, facts: Any) -> int:
    """A transport file does not count its rows, but they are all of one length."""
    length = sum(facts.variable_storage_width.values()) if path.suffix.lower() == ".xpt" else 0
    return max(1, path.stat().st_size // length) if length else 1


def _catalogue_of(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next(filter(Path.is_file, beside), None) if path.suffix.lower() == ".sas7bdat" else None


def _labelled(values: Any, labels: dict[Any, str]) -> list[Cell]:
    coded: dict[Cell, Cell] = {code: Coded(code, label) for code, label in labels.items() if label}
    return [coded.get(cell, cell) for cell in map(cell_of, values)]
