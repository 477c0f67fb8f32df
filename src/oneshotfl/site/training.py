"""Training once, and writing the file that a site sends."""

from oneshotfl.data import Data, Dataset, open_data
from oneshotfl.devices import choose_device
from oneshotfl.errors import OneShotError, warn
from oneshotfl.files.card import Card, Site
from oneshotfl.files.container import write_file
from oneshotfl.files.output import PathLike, check_output
from oneshotfl.inspection import FileInfo, inspect
from oneshotfl.methods import family_of, settle_task
from oneshotfl.methods.interface import SiteOptions
from oneshotfl.names import absent, check_site_name, name_key
from oneshotfl.task import Task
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
) -> FileInfo:
    """Train on one site's labelled pictures and write its file.

    `task` is the shared task file. `site` names the site in its file, so that a receiver never
    counts two of its files. `allow_small_classes` accepts that a `ridge` class of under five rows
    is exposed. `outside` holds pictures of none of the classes, for `monoclass` teachers.
    """
    settings, family = settle_task(
        task, method=method, encoder=encoder, network=network, preset=preset, epochs=epochs
    )
    path = check_output(output, data, task, outside)
    check_site_name(site)
    revision = whole_number(revision, "--revision", least=1)
    dataset = open_data(data, settings, labelled=True)
    check_listed(dataset, settings)
    classes = dataset.labels.classes
    options = SiteOptions(
        rng=generator(seed, name_key(site or ""), *map(name_key, classes)),
        device=choose_device(device),
        allow_small_classes=allow_small_classes,
        outside=None if outside is None else open_outside(outside, settings),
    )
    payload = family.fit(dataset, settings, options)
    card = Card(
        kind="site",
        family=family.name,
        task=settings,
        classes=classes,
        site=Site(name=site, revision=revision, rows=dataset.labels.counts()),
        details=payload.details.plain(),
    )
    write_file(path, card, payload.tensors)
    written = inspect(path)
    for warning in written.warnings:
        warn(f"{path}: {warning}")
    return written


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
