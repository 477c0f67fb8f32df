"""Simulated sites on a cluster. Each gets its own rows as bytes, and gives its file back so."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oneshotfl.common.cluster import Cluster
from oneshotfl.common.progress import working
from oneshotfl.data import Data, sourced
from oneshotfl.data.folders import walk
from oneshotfl.data.source import DataSource
from oneshotfl.formats.task import Task
from oneshotfl.lab.jobs import Job, Trained, train_site
from oneshotfl.methods.plugins import Plugins
from oneshotfl.site.training import Sender


@dataclass(frozen=True)
class _PackedData:
    source: DataSource
    files: dict[str, bytes]

    @classmethod
    def of(cls, data: Data) -> "_PackedData":
        source = sourced(data)
        if (path := source.path) is None:
            return cls(source, {})
        if not path.is_dir():
            return cls(replace(source, content=path.name), {path.name: path.read_bytes()})
        return cls(replace(source, content="."), {n: (path / n).read_bytes() for n in walk(path)})

    def opened(self, folder: Path) -> DataSource:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        content = folder / self.source.content if self.files else self.source.content
        return replace(self.source, content=content)


def can_travel(job: Job) -> bool:
    """Rows of several data sets cannot be packed as one."""
    return len(job.share.pieces()) < 2


def train_at(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[tuple[Job, Trained, bytes]]:
    """Each job with its file. Its rows are packed only when a worker is nearly free."""
    plugins = cluster.shared(Plugins.registered())
    sources = {job.outside.key: job.outside.source for job in jobs if job.outside}
    outsides = {key: cluster.shared(_PackedData.of(source)) for key, source in sources.items()}

    def arguments(job: Job) -> tuple[object, ...]:
        with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
            saved = job.share.pool.dataset.save_rows(job.share.rows, Path(folder, "rows"))
            outside = job.outside and outsides[job.outside.key]
            return plugins, _PackedData.of(saved), outside, job.task, job.sender, job.fast

    with working("Sites on the cluster", len(jobs)) as advance:
        for job, result in zip(jobs, cluster.map(_at_a_node, map(arguments, jobs)), strict=True):
            yield job, *result
            advance(1)


def _at_a_node(
    plugins: Plugins,
    rows: _PackedData,
    outside: _PackedData | None,
    task: Task,
    sender: Sender,
    fast: bool,
) -> tuple[Trained, bytes]:
    plugins.install()
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        data, output = rows.opened(Path(folder, "rows")), Path(folder, "site")
        others = outside.opened(Path(folder, "outside")) if outside else None
        return train_site(data, output, task, sender, others, "cpu", fast), output.read_bytes()
