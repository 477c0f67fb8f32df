"""Groups from a column: a table's own, or one that is given beside the rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.wording import counted
from oneshotfl.data.groups import GIVEN, Groups
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.cells import Cells, cell_of, is_missing, text_of
from oneshotfl.data.tables.sheet import Sheet
from oneshotfl.formats.task import Task


def given_groups(setting: str, values: ArrayLike, rows: int, name: str) -> Groups:
    array = np.asarray(values, object)
    if array.shape not in ((rows,), (rows, 1)):
        raise OneShotError(
            name,
            f"has {counted(rows, 'row')}, but its groups have shape {array.shape}",
            "Give one group for each row",
        )
    cells = Cells.of(map(cell_of, array.reshape(-1)))
    if blank := int(cells.where(is_missing).sum()):
        raise OneShotError(
            name, f"has {counted(blank, 'row')} without a group", "Name each row's group"
        )
    return groups_of(setting, cells)


def groups_of(setting: str, cells: Cells) -> Groups:
    distinct, codes = cells.distinct
    groups = Groups.of(setting, map(text_of, distinct))
    return replace(groups, indices=groups.indices[codes])


def groups_in(
    sheet: Sheet, source: DataSource, task: Task, label: str | None
) -> tuple[Groups | None, dict[int, str]]:
    """With a fault for each row that has none. A model's column is used where it is whole."""
    if source.group is not None and source.group_setting is None:
        return given_groups(GIVEN, source.group, len(sheet), sheet.name), {}
    if (name := source.group_setting or task.group) is None or not (
        source.group or sheet.has(name)
    ):
        return None, {}
    place = sheet.places([name], "Name the column of groups with --group")[0]
    if sheet.given_labels is None and place == sheet.label_place(label):
        raise OneShotError(
            sheet.name, f"its label, '{name}', cannot be the group too", "Name another column"
        )
    cells = sheet.columns[place]
    blank = np.flatnonzero(cells.where(is_missing)).tolist()
    faults = {row: f"{sheet.place(row)}: has no group" for row in blank}
    if faults and source.group is None:
        return None, {}
    return groups_of(name, cells), faults
