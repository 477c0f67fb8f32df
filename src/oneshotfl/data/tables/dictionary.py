"""A table's columns from a data dictionary, so that a task needs no rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.wording import listing
from oneshotfl.data.source import DataSource, Spelling
from oneshotfl.data.tables.cells import Cells, is_empty, is_missing, text_of
from oneshotfl.data.tables.dates import moment_of
from oneshotfl.data.tables.files import is_table, read_sheet
from oneshotfl.data.tables.frames import is_frame, sheet_of_frame
from oneshotfl.data.tables.proposal import Proposal, without_rows
from oneshotfl.data.tables.scales import ANY_DATE, ANY_NUMBER, is_placeholder, rounded
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.data.tables.values import read_values
from oneshotfl.formats.columns import Category, Column, Date, Number, Outcome, Text, column_key

# As `column_key` spells them, best first. The long ones are REDCap's.
_FIELDS = {
    "name": "variable/fieldname variablename columnname fieldname variable column field name",
    "type": "type datatype fieldtype variabletype columntype kind",
    "values": "values allowedvalues permittedvalues levels categories choices codes coding "
    "choices,calculations,orsliderlabels",
    "range": "range",
    "min": "min minimum lowest textvalidationmin",
    "max": "max maximum highest textvalidationmax",
    "centre": "centre center median mean typical",
    "scale": "scale spread sd std standarddeviation",
    "missing": "missing missingvalues missingcodes",
    "optional": "optional",
    "identifier": "identifier identifier?",
    "validation": "textvalidationtypeorshowslidernumber",
}
_TYPES = {
    "number": "number numeric num integer int float double decimal real continuous calc slider",
    "date": "date datetime timestamp",
    "category": "category categorical factor nominal ordinal enum radio dropdown",
    "flag": "flag binary boolean bool logical yesno yes/no truefalse",
    "text": "text freetext notes string str character char varchar",
    "identifier": "identifier id email phone zipcode",
    "unused": "unused ignore descriptive file sql time",
}
_TYPE_OF = {word: kind for kind, words in _TYPES.items() for word in words.split()}
_FLAG = Number(centre=0.5, scale=1, levels=(0, 1), range=(0, 1))
_RANGE = re.compile(r"(-?[\d.,]+) ?[-–] ?(-?[\d.,]+)|(\S+?) ?(?: to |\.\.|–) ?(\S+)")
_YES = ("y", "yes", "true", "1", "x")


class _Entry(defaultdict[str, str]):
    """One row of a dictionary: its fields, of which any may be blank."""

    def __init__(self, sheet: Sheet, row: int, fields: Mapping[str, str]) -> None:
        super().__init__(str, fields)
        self.sheet = replace(sheet, lines=[sheet.lines[row]])
        self.subject = f"{sheet.name}, {sheet.place(row)}"

    @property
    def kind(self) -> str | None:
        """None where the dictionary does not say."""
        if self["identifier"].lower() in _YES:
            return "identifier"
        # What follows the word, as in int64, varchar(20) or date_ymd, is about storage.
        kind = _TYPE_OF.get(column_key(re.split(r"[_(\d]", self["type"])[0]))
        if self["type"] and kind is None:
            cause = f"'{self['name']}' has the unknown type '{self['type']:.60}'"
            raise OneShotError(self.subject, cause, f"Choose from {listing(_TYPES)}")
        if kind in (None, "text", "flag") and self["values"]:
            return "number" if kind is None and _RANGE.fullmatch(self["values"]) else "category"
        return kind

    def figure(self, field: str, like: Number | Date, spelling: Spelling) -> float:
        cell = replace(self.sheet, header=[field], columns=[Cells.of([self[field]])])
        figure = float(read_values(cell, {field: like}, spelling)[0][field][0])
        if np.isnan(figure):
            cause = f"the {field} of '{self['name']}', '{self[field]:.60}', is not a {like.type}"
            raise OneShotError(self.subject, cause, "Mend it, or leave it blank")
        return figure


def from_dictionary(source: DataSource, outcome: Outcome | None) -> Proposal:
    if source.path is not None and is_table(source.path.name):
        sheet = read_sheet(source.path, [], source.spelling)
    elif is_frame(source.content):
        sheet = sheet_of_frame(source.content)
    else:
        raise OneShotError("--dictionary", "applies only to a table", "Give a CSV or Excel file")
    if sheet.faults:
        remedy = "Put a cell that holds a comma in quotation marks"
        faults = list(sheet.faults.values())
        raise OneShotError(sheet.name, "has rows that cannot be read", remedy, faults)
    subject, entries = sheet.name, list(_entries(sheet))
    names = [entry["name"] for entry in entries]
    header = Sheet(subject, names, [Cells.of([]) for _ in names], range(0))
    header.places(names, "")  # refuses a name that is there twice
    label = entries[header.label_place(source.label)]
    group = source.group_setting and names[header.group_place(source.group_setting, source.label)]
    others = [entry for entry in entries if entry["name"] not in (label["name"], group)]
    reasons = {"unused": "has a type that is not used", "identifier": "may identify people"}
    left_out = {entry["name"]: reasons[entry.kind] for entry in others if entry.kind in reasons}
    columns = {e["name"]: _column(e, source.spelling) for e in others if e.kind not in reasons}
    proposal = without_rows(subject, label["name"], columns, left_out, outcome)
    unfilled = [repr(name) for name, of in proposal.table.columns.items() if is_placeholder(of)]
    lack = f"gives no figures or values for {listing(unfilled)}" if unfilled else None
    classes = _listed(label["values"]) if label.kind == "category" and outcome is None else ()
    return replace(proposal, unfilled=lack, classes=classes)


def _entries(sheet: Sheet) -> Iterator[_Entry]:
    titles = {field: next(filter(sheet.has, of.split()), "") for field, of in _FIELDS.items()}
    cells = {f: sheet.column(title) for f, title in titles.items() if title}
    if "name" not in cells or len(cells) < 2:
        raise OneShotError(
            sheet.name,
            f"is not a data dictionary (its header is {listing(sheet.header)})",
            "Give it the columns name and type, and a row for each column of the data",
        )
    for row in range(len(sheet)):
        fields = {f: text_of(of[row]).strip() for f, of in cells.items() if not is_missing(of[row])}
        if not is_empty(name := cells["name"][row]):
            fields["name"] = text_of(name).strip()  # Na is sodium here, and no blank
            own = _from_redcap(fields, is_first=row == 0) if "validation" in cells else [fields]
            yield from (_Entry(sheet, row, one) for one in own)


def _from_redcap(fields: dict[str, str], *, is_first: bool) -> list[dict[str, str]]:
    """The columns that a field has in an export of raw data."""
    kind = fields.get("type", "")
    if is_first:  # it names the record
        return [fields | {"type": "identifier"}]
    if kind == "checkbox":
        codes = (code.lower().replace("-", "_") for code in _listed(fields.get("values", "")))
        flag = fields | {"type": "flag", "values": ""}
        return [flag | {"name": f"{fields['name']}___{code}"} for code in codes]
    if kind == "text":  # without a validation it may hold anything, and often holds numbers
        validation = re.split(r"[_\d]", fields.get("validation", ""))[0]
        kind = validation if validation in _TYPE_OF else ""
    if kind in ("calc", "slider"):
        fields = fields | {"values": ""}
    if kind == "slider":
        fields = {"min": "0", "max": "100"} | fields
    # A date's limit may move, and then it is no figure.
    return [{f: v for f, v in fields.items() if v not in ("today", "now")} | {"type": kind}]


def _column(entry: _Entry, spelling: Spelling) -> Column:
    like: Column
    if entry.kind == "category":
        like, settings = Category(), {"values": _listed(entry["values"])}
    elif entry.kind in ("text", "flag"):
        like, settings = Text() if entry.kind == "text" else _FLAG, {}
    else:
        like = ANY_DATE if entry.kind == "date" else ANY_NUMBER
        settings = _figures(entry, like, spelling)
    declared = {"missing": _listed(entry["missing"]), "optional": entry["optional"].lower() in _YES}
    return like.checked(like.plain() | settings | declared, entry.subject, "Mend that row")


def _figures(entry: _Entry, like: Number | Date, spelling: Spelling) -> dict[str, Any]:
    """A range stands in for a centre and a scale: it is taken to span four scales."""
    if span := _RANGE.fullmatch(entry["range"] or entry["values"]):
        entry["min"], entry["max"] = filter(None, span.groups())
    kinds = {"min": like, "max": like, "centre": like, "scale": ANY_NUMBER}
    given = {
        field: entry.figure(field, of, spelling) for field, of in kinds.items() if entry[field]
    }

    def spelled(figure: float) -> object:
        return moment_of(figure).date() if isinstance(like, Date) else float(f"{figure:.12g}")

    settings: dict[str, Any] = {}
    if "min" in given and "max" in given:
        low, high = given["min"], given["max"]
        given = {"centre": (low + high) / 2, "scale": rounded(abs(high - low) / 4) or 1} | given
        settings["range"] = spelled(low), spelled(high)
        if (low, high) in ((0, 1), (1, 2)) and entry["type"].lower().startswith("int"):
            given["scale"], settings["levels"] = 1, (low, high)
    if ("centre" in given) != ("scale" in given):
        cause = f"'{entry['name']}' has only one of a centre and a scale"
        raise OneShotError(entry.subject, cause, "Give both, or a min and a max")
    if "centre" in given:
        settings |= {"centre": spelled(given["centre"]), "scale": given["scale"]}
    return settings


def _listed(text: str) -> tuple[str, ...]:
    """From "east; west". Of "1=male; 2=female" or "1, Male | 2, Female", rows hold the codes."""
    separator = next((mark for mark in "|\n;" if mark in text), ",")
    items = [item.strip() for item in text.split(separator) if item.strip()]
    for pattern in (r"([^=<>]+?) *=.+", r"(-?\w+) *[,:] .+", r"(-?\d+) *[,:].*[^\W\d].*"):
        codes = [found[1] for item in items if (found := re.fullmatch(pattern, item, re.S))]
        if len(set(codes)) == len(items):
            return tuple(codes)
    return tuple(items)
