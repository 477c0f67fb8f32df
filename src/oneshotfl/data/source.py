"""Data as the user gave it, with the options that say how to read it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from oneshotfl.common.errors import OneShotError, as_path, warn
from oneshotfl.common.validation import Record
from oneshotfl.common.wording import counted, listing
from oneshotfl.data.class_choice import ClassChoice
from oneshotfl.data.groups import UNGROUPED

SKIP = "or leave {} out with --skip-unreadable"


class Spelling(Record):
    """What `--read` may say of a table, where the table itself leaves it open."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    quotes: Literal["text"] | None = None
    """That no cell is quoted, so that a quotation mark is text like any other."""
    rows: Literal["named"] | None = None
    """That each row begins with a name for which the header has no cell, as in R's tables."""
    map: str | None = None
    """The file that gives the task's names and values for this site's own."""
    files: str | None = None
    """In a list of pictures, the column that names them."""
    masks: Literal["keep"] | None = None
    """That files which seem to be segmentation masks are pictures like the others."""


@dataclass(frozen=True, eq=False)
class DataSource:
    content: Any
    label: str | None = None
    spelling: Spelling = field(default_factory=Spelling)
    skip_unreadable: bool = False
    id_column: str | None = None
    group: Any = None
    """A `Grouping`, which the data must then have."""
    choice: ClassChoice = field(default_factory=ClassChoice)
    usual_group: str | None = None
    """A model's column or pattern. Without a `group`, it is used if it names every row's."""
    is_ungrouped: bool = False
    """Whether every row is to be a person of its own, whatever the task or the data says."""
    is_sample: bool = False
    """Whether a task is being made from it."""
    found: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """What readers have found in it, so that none looks twice. `replace` starts afresh."""

    @property
    def path(self) -> Path | None:
        return as_path(self.content) if isinstance(self.content, str | os.PathLike) else None

    @property
    def group_setting(self) -> str | None:
        return self.group if isinstance(self.group, str) else None

    def refuse_columns(self, name: str) -> None:
        for option, column in (("--label", self.label), ("--id", self.id_column)):
            if column is not None:
                raise OneShotError(option, f"names a column, and {name} has none", "Leave it out")

    def settle(self, name: str, faults: Sequence[str], noun: str, total: int) -> tuple[str, ...]:
        """Refuse all that cannot be read in one message or, if the user chose so, count it."""
        if not faults:
            return ()
        share = f"{len(faults):,} of its {counted(total, noun)}"
        if len(faults) >= total or not self.skip_unreadable:
            remedy = "Mend them" + f", {SKIP.format('them')}" * (len(faults) < total)
            raise OneShotError(name, f"{share} cannot be read", remedy, faults)
        warn(f"{name}: skipped {share}: {listing(faults, 3)}.")
        return tuple(faults)


def sourced(
    data: Any,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    id_column: str | None = None,
    *,
    group: Any = None,
    choice: ClassChoice | None = None,
) -> DataSource:
    if isinstance(data, DataSource):
        return replace(data, is_ungrouped=True) if switches_off(group) else data
    remedy = (
        "Give map=, sheet=, encoding=, files=, masks=keep, quotes=text, rows=named, decimal=point "
        "or comma, or dates=dmy, mdy or ymd"
    )
    spelling = Spelling.checked(read or {}, "--read", remedy)
    label, id_column = (None if name is None else str(name) for name in (label, id_column))
    is_ungrouped = switches_off(group)
    group = None if is_ungrouped else str(group) if isinstance(group, int) else group
    options = label, spelling, skip_unreadable, id_column, group, choice or ClassChoice()
    return DataSource(data, *options, is_ungrouped=is_ungrouped)


def switches_off(group: Any) -> bool:
    return group is False or (isinstance(group, str) and group.strip().lower() == UNGROUPED)
