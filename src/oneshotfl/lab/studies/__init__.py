"""The experiments of the two papers, each a config file run by one command."""

from dataclasses import dataclass, field
from typing import Any

from oneshotfl.common.arrays import generator
from oneshotfl.common.extras import checked_device
from oneshotfl.formats.task import Task
from oneshotfl.lab.datasets import dataset
from oneshotfl.lab.jobs import Share
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.running import hardware, keep_results, run_cache, task_facts
from oneshotfl.lab.studies.experiment import StudyData
from oneshotfl.lab.studies.kinds import KINDS
from oneshotfl.lab.studies.protocol import Protocol, blaming, find_study, read_protocol
from oneshotfl.report import Outputs
from oneshotfl.report.blocks import Page, Section
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

_LEADS = {
    "full": "This is the study's full protocol.",
    "medium": "This is the medium protocol: see the settings for what it shortens.",
    "reduced": "This is the reduced protocol: its figures are not comparable with published ones.",
}


@dataclass(frozen=True)
class Study:
    title: str
    size: str
    protocol: dict[str, Any]
    """The config file's settings at this size."""
    facts: dict[str, str]
    records: list[dict[str, Any]]
    """One for each measurement; these are the CSV's rows."""
    _page: Page = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def study(
    study: PathLike,
    *,
    size: str = "reduced",
    data_dir: PathLike | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    device: str = "auto",
    ray: str | None = None,
) -> Study:
    """Run a built-in study by name, or a config file, at its `reduced`, `medium` or `full` size.

    Repeating an interrupted call resumes it. `output` is a folder that keeps every file; studies
    that are given the same folder share their trained sites. `ray` is as in `simulate`.
    """
    with Transfers() as transfers:
        data_dir = transfers.local(data_dir, "--data_dir")
        path = find_study(transfers.input(study))
        protocol = read_protocol(path, size)
        output, device = transfers.output(output, is_folder=True), checked_device(device)
        outputs = Outputs.checked(transfers.output(report), transfers.output(csv), path)
        materials = [_material(name, protocol, data_dir) for name in protocol.data]
        with blaming(path):
            experiments = [KINDS[protocol.kind](protocol, data) for data in materials]
        key = key_of(protocol, [(data.train.key, data.test.key) for data in materials])
        with run_cache(output, key, device, ray) as cache:
            for experiment in experiments:
                experiment.run(cache)
        facts = _facts(protocol, materials) | {"Hardware": hardware(device, ray)}
        sections = [Section(one.data.name, one.blocks()) for one in experiments]
        sections += [section for one in experiments for section in one.details]
        records = [{"data": one.data.name} | row for one in experiments for row in one.records]
        page = Page(protocol.title, _LEADS[size], sections, facts)
        result = Study(protocol.title, size, protocol.plain(), facts, records, page)
        keep_results(output, path.stem, result.to_dict(), records)
        outputs.write(lambda: page, lambda: records)
        return transfers.done(result)


def _material(name: str, protocol: Protocol, data_dir: PathLike | None) -> StudyData:
    limits = protocol.train_rows, protocol.test_rows
    shares = []
    for path, rows in zip(dataset(name, data_dir), limits, strict=True):
        share = Share.of_all(path, Task(images=protocol.images))
        shares.append(share if rows is None else share.sample(rows, generator(0, "study")))
    outside = dataset(protocol.outside[name], data_dir).train if name in protocol.outside else None
    return StudyData(name, shares[0], shares[1], outside)


def _facts(protocol: Protocol, materials: list[StudyData]) -> dict[str, str]:
    facts = {}
    for data in materials:
        facts[data.name] = (
            f"{len(data.train.rows):,} training and {len(data.test.rows):,} test rows"
        ) + (f", at {sites} sites" if (sites := protocol.sites_of(data.name)) else "")
        by_settings: dict[str, list[str]] = {}
        for method in protocol.methods:
            settings = task_facts(protocol.task(method, data.name)).items()
            text = "; ".join(f"{name.lower()}: {value}" for name, value in settings)
            by_settings.setdefault(text, []).append(method)
        for text, methods in by_settings.items():
            which = "every method" if len(by_settings) == 1 else ", ".join(methods)
            facts[f"{data.name}, {which}"] = text
    if protocol.student_epochs:
        facts["Student's epochs"] = str(protocol.student_epochs)
    seeds = ", ".join(map(str, protocol.seeds))
    if protocol.repeated:
        seeds += f" for {', '.join(protocol.repeated)}; {protocol.seeds[0]} for the others"
    return facts | {"Seeds": seeds}
