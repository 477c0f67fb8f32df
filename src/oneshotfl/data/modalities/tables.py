"""Tables, and text, which is a table whose columns are all text."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.wording import counted
from oneshotfl.data.dataset import Dataset
from oneshotfl.data.modalities.interface import Modality
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables import from_sheet, sheet_at
from oneshotfl.data.tables.frames import parquet_parts
from oneshotfl.data.tables.preparation import prepared_batches, row_hashes
from oneshotfl.data.tables.scales import LEAST_PEOPLE, is_placeholder
from oneshotfl.data.text_files import from_text_folder
from oneshotfl.formats.columns import Category, Column, Date, Number, Table
from oneshotfl.formats.task import toml_value

_SECTION = """\
[table]
# The column that holds the class. A site that calls it something else passes --label.
{label}

[table.columns]
# Every site needs all of these, and its other columns are ignored. Delete a line to leave one out.
#   number, date  have a typical value and a typical spread (for dates, in days), over all classes
#   category      may list its values; others still work. Codes such as postcodes belong here.
#                 Letter case and leading zeros count only where two listed values differ by them
#   text          is read as words
# Each may have missing = [-99], the codes for a blank, and optional = true, if a site may lack it.
# Values outside a range are used, with a warning, and a model calls their rows unknown.
# A yes-or-no number has its two values as levels, and then counts the same however rare either is.
{columns}
{outcome}"""
_TO_FILL_IN = """\
# A line marked "fill in" holds a placeholder. Check its type, and give round figures from general
# knowledge, as in the lines below. A column of 0 and 1 can stay as it is.
#   { type = "number", centre = 60, scale = 15 }
#   { type = "number", centre = 1.5, scale = 1, levels = [1, 2] }
#   { type = "date", centre = 2022-01-01, scale = 365 }
#   { type = "category", values = ["east", "west"] }
#   { type = "text" }"""
_OUTCOME = """
[table.outcome]
# The label is a measurement, and its ranges are the classes. A value at a cut is in the upper one.
cuts = {cuts}
names = {names}
"""


@dataclass(frozen=True)
class Tables(Modality):
    table: Table

    name = "a table or text"
    default_encoder, exact_encoder = "table-v3", "table-v1"
    has_scales = True
    rows_can_coincide = True

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.table.width,)

    @property
    def pretrained_input(self) -> str | None:
        return "text" if self.table.texts else None

    @property
    def description(self) -> str:
        return "a table with text" if self.table.texts else "a table without text"

    def task_section(self, left_out: Mapping[str, str]) -> str:
        table = self.table
        lines = [f"{toml_value(name)} = {_entry(of)}" for name, of in table.columns.items()]
        if any(map(is_placeholder, table.columns.values())):
            lines.insert(0, _TO_FILL_IN)
        lines += [f"# {toml_value(name)} is left out: it {why}." for name, why in left_out.items()]
        label = f"label = {toml_value(table.label)}" if table.label else '# label = "class"'
        if table.preparation == "hashed-v2":
            label += '\n# Text is read by its words and its form.\npreparation = "hashed-v2"'
        outcome = table.outcome and _OUTCOME.format(
            cuts=toml_value(_plainest(table.outcome.cuts)), names=toml_value(table.outcome.classes)
        )
        return _SECTION.format(label=label, columns="\n".join(lines), outcome=outcome or "")

    def revealed(self) -> str:
        if self.table.label is None and not self.has_scales:
            return super().revealed()
        columns = self.table.columns.values()
        parts = []
        if scaled := sum(isinstance(c, Number | Date) and not is_placeholder(c) for c in columns):
            parts.append(f"a rounded centre and spread for {counted(scaled, 'column')}")
        if any(getattr(column, "range", None) for column in columns):
            parts.append("rounded ranges")
        if any(column.missing for column in columns):
            parts.append("codes for missing")
        if values := sum(len(column.values) for column in columns if isinstance(column, Category)):
            parts.append(counted(values, "category value"))
        figures = (
            f" It also holds: {'; '.join(parts)}. Init takes none of these from a sample's "
            f"extremes or, as far as it can tell people apart, from fewer than {LEAST_PEOPLE}."
        )
        encoder = ", and whether straight boundaries suit its classes"
        return (
            f"It holds the names and types of {counted(len(columns), 'column')}, and which others "
            f"are left out and why.{figures * bool(parts)} If it was made from a sample, it shows "
            "which columns are mostly blank, yes or no, or hardly vary"
            f"{encoder * bool(self.task.encoder and not self.table.texts)}. It holds no row or "
            "count, and no word from a column of the type text. Site files and models repeat its "
            f"settings without noise. {self.centre_words()}"
        ).strip()

    def disclosures(self) -> list[str]:
        words = ["The task's columns, with their scales and listed values, as in the task file."]
        if self.table.texts and self.task.fingerprint is None:
            words.append(
                "No words and no vocabulary, but hashing is not secrecy: someone who guesses a "
                "word can look for its trace."
            )
        return words

    def independent_like(self, data: Dataset) -> Dataset | None:
        """Each column is shuffled on its own, within each class."""
        if not (data.values and self.table.structured):
            return None
        rng, labels = np.random.default_rng(0), data.labels.indices
        by_class = np.argsort(np.argsort(labels, kind="stable"))
        values = {
            name: column[np.lexsort((rng.random(len(labels)), labels))][by_class]
            for name, column in data.values.items()
        }
        return replace(data, read=partial(prepared_batches, values, self.table), values=values)

    def row_keys(self, data: Dataset) -> list[bytes] | None:
        """Texts count as equal if they are prepared alike, so they need the rows' digests."""
        if self.table.texts or not data.values:
            return None
        keys: list[bytes] = row_hashes(data.values).view("V8").tolist()
        return keys

    def check_array(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
        raise OneShotError(
            name,
            "has no column names, and the task is for a table or text",
            "Give a table's file, a DataFrame or a list of texts",
        )

    def open_folder(self, source: DataSource, folder: Path, *, labelled: bool) -> Dataset:
        if parquet_parts(folder):
            sheet = sheet_at(source, folder, self.task)
            return from_sheet(source, sheet, self.task, labelled=labelled)
        return from_text_folder(source, folder, self.task, labelled=labelled)


class Texts(Tables):
    has_scales = False


def _entry(column: Column) -> str:
    entry = toml_value({field: _plainest(value) for field, value in column.model_dump().items()})
    return entry + "  # fill in" * is_placeholder(column)


def _plainest(value: object) -> object:
    """Whole numbers are written without a point."""
    if isinstance(value, tuple):
        return tuple(map(_plainest, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value
