"""A table's part of the task: its columns, their types and their scales."""

import datetime
import re
import unicodedata
from bisect import bisect_right
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_serializer, model_validator

from oneshotfl.common.limits import MOST_CLASSES, MOST_COLUMNS, MOST_INPUTS, MOST_TEXT_BYTES
from oneshotfl.common.names import ambiguous_keys, join_names, name_key
from oneshotfl.common.validation import Name, Record

TEXT_BUCKETS = 4096
UNLISTED_BITS = 16
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:[.,]0{1,2})?")
_MOST_CODES = 100

Figure = Annotated[float, Field(strict=True)]
Scale = Annotated[float, Field(gt=0, strict=True)]
Codes = Annotated[tuple[Figure | Name, ...], Field(max_length=_MOST_CODES)]


def column_key(name: str) -> str:
    """Letter case, spaces and underscores do not tell two columns apart."""
    return "".join(name_key(name).replace("_", " ").split())


def category_key(value: str) -> str:
    """Nor do they tell values apart, and 7, 07 and 7.0 are one value: programs change these."""
    key = " ".join(name_key(value).split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def cased_key(value: str) -> str:
    """As `category_key`, but it keeps case and leading zeros, which may tell values apart."""
    key = " ".join(unicodedata.normalize("NFKC", value).split())
    return re.split("[.,]", key)[0] if _WHOLE_NUMBER.fullmatch(key) else key


class _Declared(Record):
    """What a task may declare of any column."""

    missing: Codes = ()
    """Numbers, dates and words that stand for a blank."""
    optional: StrictBool = False
    """Whether a site may lack the column, or have nothing in it."""

    @field_validator("missing", mode="before")
    @classmethod
    def _dates_are_codes(cls, codes: Any) -> Any:
        is_list = isinstance(codes, list | tuple)
        return [str(c) if isinstance(c, datetime.date) else c for c in codes] if is_list else codes

    @field_validator("range", "levels", check_fields=False)
    @classmethod
    def _rises(cls, bounds: Any) -> Any:
        if bounds is not None and bounds[0] > bounds[1]:
            raise ValueError("give the least plausible value, then the greatest")
        return bounds

    @model_serializer(mode="wrap")
    def _only_what_is_declared(self, dump: Any) -> Any:
        """Masks are derived from these settings, so an earlier task must gain no entry."""
        settings = dump(self)
        declared = {
            key: settings.pop(key, None) for key in ("levels", "range", "missing", "optional")
        }
        return settings | {key: value for key, value in declared.items() if value}


class Number(_Declared):
    width: ClassVar[int] = 2
    type: Literal["number"] = "number"
    centre: Figure
    scale: Scale
    range: tuple[Figure, Figure] | None = None
    """Of plausible values. Others are used as they are, but pointed out and called unknown."""
    levels: tuple[Figure, Figure] | None = None
    """Of a yes-or-no column: its two values."""

    @model_validator(mode="after")
    def _has_two_levels(self) -> Self:
        if self.levels and not 1e-6 < (self.levels[1] - self.levels[0]) / self.scale < 1e6:
            raise ValueError("its levels must differ by about its scale")
        return self


class Date(_Declared):
    width: ClassVar[int] = 8
    type: Literal["date"] = "date"
    centre: datetime.date
    scale: Scale
    """In days."""
    range: tuple[datetime.date, datetime.date] | None = None


class Category(_Declared):
    type: Literal["category"] = "category"
    values: tuple[Name, ...] = ()

    @field_validator("values", mode="before")
    @classmethod
    def _integers_are_values(cls, values: Any) -> Any:
        is_list = isinstance(values, list | tuple)
        return [str(v) if isinstance(v, int) else v for v in values] if is_list else values

    @field_validator("values")
    @classmethod
    def _in_one_order(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        """Each by its key, unless the list holds two spellings of it, such as AA and Aa."""
        keys = {value: category_key(value) for value in values}
        is_shared = len(set(keys.values())) < len(keys)
        twins = ambiguous_keys(map(cased_key, values), category_key) if is_shared else ()
        return tuple(sorted({value if key in twins else key for value, key in keys.items()}))

    @property
    def width(self) -> int:
        return len(self.values) + UNLISTED_BITS + 1


class Text(_Declared):
    type: Literal["text"] = "text"


Structured = Number | Date | Category
Column = Annotated[Structured | Text, Field(discriminator="type")]


class Outcome(Record):
    """Makes classes of a measured label. A value at a cut is in the range above it."""

    cuts: Annotated[tuple[Figure, ...], Field(min_length=1, max_length=MOST_CLASSES - 1)]
    names: tuple[Name, ...] = ()
    missing: Codes = ()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError("its cuts must rise")
        if {len(self.classes), len(join_names(self.classes))} != {len(self.cuts) + 1}:
            raise ValueError(f"it needs {len(self.cuts) + 1} different names, one for each range")
        if any(re.fullmatch(r"[-+\d.,]+", name) for name in self.names):
            raise ValueError("a name that is a number could not be told from a measurement")
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        cuts = [f"{cut:.15g}" for cut in self.cuts]
        between = (f"{low} to under {high}" for low, high in pairwise(cuts))
        return self.names or (f"under {cuts[0]}", *between, f"{cuts[-1]} or more")

    def class_of(self, value: float) -> str:
        return self.classes[bisect_right(self.cuts, value)]


class Table(Record):
    """A prepared row holds the structured columns by name, then one block for all text."""

    label: Name | None = None
    columns: Annotated[dict[Name, Column], Field(max_length=MOST_COLUMNS)]
    preparation: Literal["hashed-v1", "hashed-v2", "letters-v1"] = "hashed-v1"
    """A pretrained encoder takes the text itself. `hashed-v2` adds marks of a text's form."""
    outcome: Outcome | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.label in self.columns:
            raise ValueError(f"its label, '{self.label}', is also among its columns")
        if self.width > MOST_INPUTS:
            raise ValueError(f"its columns and values need more than {MOST_INPUTS:,} inputs")
        return self

    @property
    def structured(self) -> dict[str, Structured]:
        ordered = ((name, self.columns[name]) for name in sorted(self.columns, key=_in_order))
        return {name: column for name, column in ordered if not isinstance(column, Text)}

    @property
    def texts(self) -> list[str]:
        return sorted((n for n, c in self.columns.items() if isinstance(c, Text)), key=_in_order)

    @property
    def structured_width(self) -> int:
        return sum(column.width for column in self.structured.values())

    @property
    def width(self) -> int:
        text = MOST_TEXT_BYTES // 3 if self.preparation == "letters-v1" else TEXT_BUCKETS
        return self.structured_width + text * bool(self.texts)


def _in_order(name: str) -> tuple[str, str]:
    return column_key(name), name
