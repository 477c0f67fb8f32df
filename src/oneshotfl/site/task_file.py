"""Writing the task file that sites share."""

from collections.abc import Mapping
from pathlib import Path

from oneshotfl.data import Data, open_data, sourced
from oneshotfl.errors import OneShotError, warn
from oneshotfl.files.output import PathLike, check_text_output, write_text
from oneshotfl.methods import settle_task
from oneshotfl.site.proposing import proposal_for
from oneshotfl.site.task_text import task_text
from oneshotfl.task import Images


def init(
    data: Data,
    output: PathLike,
    *,
    method: str | None = None,
    encoder: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    pixel_range: tuple[float, float] | None = None,
    mirror: bool = False,
    force: bool = False,
    label: str | None = None,
    read: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> Path:
    """Check that a sample of data can be read, and write a task file for it.

    For a table, it proposes each column's type and scale; `label` names the column of classes.
    An existing file is replaced only with `force`, since it may hold edits.
    """
    source = sourced(data, label, read, skip_unreadable)
    proposal = proposal_for(source)
    table, left_out = (proposal.table, proposal.left_out) if proposal else (None, {})
    task, _ = settle_task(
        None,
        source,
        table,
        method=method,
        encoder=encoder,
        network=network,
        preset=preset,
        epochs=epochs,
    )
    images = Images.checked(
        task.images.plain() | {"pixel_range": pixel_range, "mirror": bool(mirror)},
        "--pixel-range",
        "Give BLACK WHITE",
    )
    if task.form != "pictures" and images != task.images:
        option = "--mirror" if mirror else "--pixel-range"
        raise OneShotError(option, "applies only to pictures", "Leave it out")
    task = task.model_copy(update={"images": images})
    path = check_text_output(output, data, encoder)
    if path.exists() and not force:
        raise OneShotError(path, "already exists", "Give another path, or replace it with --force")
    dataset = open_data(source, task, labelled=label is not None or table is not None)
    for _batch in dataset.batches("Reading rows"):
        pass
    if table is not None and table.structured and len(dataset.labels.classes) == 1:
        warn(f"{dataset.name}: has one class, whose scales may not suit the others. Review them.")
    for name, reason in left_out.items():
        warn(f"{dataset.name}: the column '{name}' is left out, since it {reason}.")
    write_text(path, task_text(task, left_out))
    return path
