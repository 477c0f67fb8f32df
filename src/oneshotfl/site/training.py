"""Training once, and writing the file that a site sends."""

from collections.abc import Mapping

from oneshotfl.data import Data, Dataset, open_data, sourced
from oneshotfl.devices import choose_device
from oneshotfl.errors import OneShotError, warn
from oneshotfl.files.card import Card, Site
from oneshotfl.files.container import write_file
from oneshotfl.files.output import PathLike, check_binary_output
from oneshotfl.inspection import FileInfo, inspect
from oneshotfl.methods import family_of, settle_task
from oneshotfl.methods.interface import Payload, SiteOptions
from oneshotfl.names import absent, check_site_name, name_key
from oneshotfl.task import Task
from oneshotfl.training.checkpoints import checkpointing
from oneshotfl.training.loop import generator
from oneshotfl.validation import whole_number
from oneshotfl.wording import listing


def train(
    data: Data,
    output: PathLike,
    *,
    task: PathLike | None = None,
    site: str | None = None,
    revision: int = 1,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    allow_small_classes: bool = False,
    outside: Data | None = None,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> FileInfo:
    """Train on one site's labelled rows and write its file.

    `task` is the shared task file. `site` names the site in its file, so that a receiver never
    counts two of its files. `allow_small_classes` accepts that a `ridge` class of under five rows
    is exposed. `outside` holds rows of none of the classes, for `monoclass` teachers. A long
    training that was stopped goes on from its checkpoint when it is called again.
    """
    source = sourced(data, label, read, skip_unreadable)
    settings, family = settle_task(
        task, source, method=method, encoder=encoder, network=network, preset=preset, epochs=epochs
    )
    path = check_binary_output(output, data, task, outside, encoder)
    check_site_name(site)
    revision = whole_number(revision, "--revision", least=1)
    dataset = open_data(source, settings, labelled=True)
    check_listed(dataset, settings)
    family.check_rows(dataset, allow_small_classes)
    classes = dataset.labels.classes
    options = SiteOptions(
        rng=generator(seed, name_key(site or ""), *map(name_key, classes)),
        device=choose_device(device),
        outside=None
        if outside is None
        else open_outside(sourced(outside, None, read, skip_unreadable), settings),
    )

    def identity() -> object:
        rows = [one.identity() for one in (dataset, options.outside) if one is not None]
        return settings.plain(), site, seed, options.device.type, rows

    with checkpointing(path, identity):
        payload = family.fit(dataset, settings, options)
        origin = Site(name=site, revision=revision, rows=dataset.labels.counts())
        write_file(path, site_card(settings, classes, origin, payload), payload.tensors)
    written = inspect(path)
    for warning in written.warnings:
        warn(f"{path}: {warning}")
    return written


def site_card(task: Task, classes: tuple[str, ...], site: Site, payload: Payload) -> Card:
    family, details = family_of(task.method).name, payload.details.plain()
    return Card(kind="site", family=family, task=task, classes=classes, site=site, details=details)


def open_outside(outside: Data, task: Task) -> Dataset:
    if not family_of(task.method).takes_outside:
        raise OneShotError(
            "--outside", f"does not apply to the method {task.method}", "Leave it out"
        )
    return open_data(outside, task, labelled=False)


def check_listed(dataset: Dataset, task: Task) -> None:
    if task.classes and (strays := absent(dataset.labels.classes, task.classes)):
        raise OneShotError(
            dataset.name,
            f"has classes that the task does not list: {listing(strays)}",
            "Rename them, or add them to the task's classes or aliases",
        )
