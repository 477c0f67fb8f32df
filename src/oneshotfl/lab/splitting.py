"""Writing one data set for each site."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from oneshotfl.common.errors import OneShotError, as_path
from oneshotfl.common.names import join_names
from oneshotfl.common.progress import working
from oneshotfl.data import Data, Grouping, open_data, sourced
from oneshotfl.data.forms import holds_table, with_form
from oneshotfl.formats.columns import Table
from oneshotfl.formats.task import Task
from oneshotfl.lab.datasets import by_name
from oneshotfl.lab.partitions import (
    check_site_count,
    partition_rows,
    site_column,
    site_names,
    sites_in,
)
from oneshotfl.storage.guards import check_folder, check_outside
from oneshotfl.storage.output import PathLike, holds_files, new_folder
from oneshotfl.storage.transfers import Transfers

_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.I)  # which Windows takes for no file


@dataclass(frozen=True)
class SiteData:
    """One site's share of a split. It can be passed wherever its path can."""

    name: str
    path: Path
    rows: dict[str, int]
    """Rows for each class that the site holds."""

    def __fspath__(self) -> str:
        return str(self.path)


def split(
    data: Data,
    output: PathLike,
    *,
    partition: str,
    sites: int | None = None,
    seed: int = 0,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    group: Grouping | None = None,
) -> list[SiteData]:
    """Divide labelled data among sites, into a new folder. Files and cells are copied unchanged.

    `sites` is 10 unless the partition itself says how many there are. With `column:NAME`, each
    value of that column is a site. Otherwise, with `group`, as in `train`, all the rows of a
    patient or part go to one site.
    """
    with Transfers() as transfers:
        data = transfers.input(data)
        output = transfers.output(output, is_folder=True)
        folder = check_folder(as_path(output))
        if holds_files(folder):
            raise OneShotError(folder, "already holds files", "Give a new or empty folder")
        check_outside(folder, data)
        source = sourced(by_name(data, "train"), label, read, skip_unreadable, group=group)
        task = Task(table=Table(columns={})) if holds_table(source) else with_form(Task(), source)
        dataset = open_data(source, task, labelled=True)
        if (column := site_column(partition)) is None:
            dealt = partition_rows(dataset.labels, partition, sites, seed)
            shares = dict(zip(site_names(len(dealt)), dealt, strict=True))
        else:
            shares = sites_in(dataset.cells(column), column, dataset.name)
            check_site_count(sites, len(shares))
        written = []
        with new_folder(folder) as partial, working("Writing sites", len(shares)) as advance:
            for (name, rows), stem in zip(shares.items(), _file_names(shares), strict=True):
                path = folder / dataset.save_rows(rows, partial / stem).name
                written.append(SiteData(name, path, dataset.labels.of_rows(rows).rows_by_class()))
                advance(1)
        return transfers.done(written)


def _file_names(sites: Iterable[str]) -> list[str]:
    """A cell may hold anything, such as `../ward` or `CON`, and two must not become one file."""
    stems = [re.sub(r"\W+", "-", name).strip("-")[:50] for name in sites]
    is_safe = all(stem and not _DEVICES.fullmatch(stem) for stem in stems)
    if is_safe and len(join_names(stems)) == len(stems):
        return stems
    pairs = zip(site_names(len(stems)), stems, strict=True)
    return [f"{number}-{stem}".rstrip("-") for number, stem in pairs]
