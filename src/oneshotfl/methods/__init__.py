"""The families of methods. Nothing outside this package branches on a method's name."""

from importlib import import_module
from typing import cast

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.extras import need_torch
from oneshotfl.common.validation import one_of
from oneshotfl.data.forms import holds_table, with_form
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource
from oneshotfl.encoders import pinned
from oneshotfl.encoders.columns import COLUMNS
from oneshotfl.formats.columns import Table
from oneshotfl.formats.container import StoredFile, open_file
from oneshotfl.formats.images import Images
from oneshotfl.formats.migrations import fixes_preparation
from oneshotfl.formats.task import Task, read_task, read_toml
from oneshotfl.methods import baselines as baselines
from oneshotfl.methods.custom import Custom
from oneshotfl.methods.encoder_choice import (
    check_encoder_option,
    wants_photo_encoder,
    with_photo_encoder,
)
from oneshotfl.methods.interface import Family, Predictor
from oneshotfl.methods.plugins import METHODS as METHODS
from oneshotfl.methods.plugins import REGISTERED
from oneshotfl.storage.output import PathLike

DEFAULT_METHOD = "ridge"
_NEED_TORCH = ("voting", "monoclass", "student")
_PREDICTORS = ("ridge", "custom", *_NEED_TORCH)
"""Each is a module here, with a class of that name."""


def predictor_named(name: str, subject: PathLike) -> Predictor:
    if name not in _PREDICTORS:
        raise OneShotError(subject, f"belongs to an unknown family, '{name}'", "Upgrade oneshotfl")
    if name in _NEED_TORCH:
        need_torch(subject)
    return cast(Predictor, getattr(import_module(f"{__name__}.{name}"), name.title())())


def family_of(method: str | None) -> Family:
    method = one_of(method or DEFAULT_METHOD, METHODS, "method", "--method")
    if METHODS[method] == Custom.name:
        return Custom(method)
    return cast(Family, predictor_named(METHODS[method], f"the method {method}"))


def definition_of(task: Task) -> list[object]:
    """The recipe and the code that a task's ids stand for now, which users may redefine."""
    method, family = task.method or DEFAULT_METHOD, family_of(task.method)
    parts: list[object] = [family.schedule(task, rows=1)]
    if isinstance(family, Custom):
        parts += vars(REGISTERED[method]).values()
    if task.network is not None:
        from oneshotfl.methods.extension import registered_code

        parts += registered_code(method, task.network)
    return parts


def family_for(site: StoredFile) -> Family:
    """Of a site's file that `open_checked` has passed."""
    return cast(Family, predictor_named(site.card.family, site.path))


def complete_task(task: Task) -> tuple[Task, Family]:
    """The task with its method's defaults filled in, and the family that runs it."""
    method = task.method or DEFAULT_METHOD
    family = family_of(method)
    if task.table is not None and not task.table.columns:
        raise OneShotError("[table]", "the table has no columns", "List some in [table.columns]")
    if task.is_masked and not family.sends_sums:
        raise OneShotError(
            "[secure]" if task.secure else "[helpers]",
            f"masks apply to summed files, not to {method}",
            "Use the method ridge",
        )
    if not family.can_be_private and (task.epsilon or task.delta or not task.exact):
        raise OneShotError(
            "--method",
            f"{method} has no privacy guarantee, and its files may give rows away",
            "Accept that with --exact, and no --epsilon or --delta; or use ridge",
        )
    task.check_noise()
    # No attack of ours rebuilt a picture from a network, so those stay as published unless asked.
    if not task.exact and (family.sends_sums or not modality_of(task).is_spatial):
        task = task.model_copy(update={"epsilon": task.level.epsilon})
    for name in family.ignored_settings:
        if getattr(task, name):
            raise OneShotError(
                f"--{name}",
                f"the setting '{name}' does not apply to the method {method}",
                "Leave it out, or choose another method",
            )
    task = family.complete(task.model_copy(update={"method": method}))
    return pinned(task.with_text_marks() if task.encoder == COLUMNS else task), family


def settle_task(
    path: PathLike | None,
    data: DataSource | None = None,
    table: Table | None = None,
    *,
    images: Images | None = None,
    **options: str | float | None,
) -> tuple[Task, Family]:
    """`complete_task` for a file and options. A refusal names whichever gave the setting.

    Where the file does not say what form of data it is for, a proposed `table` or `data` does.
    """
    task = read_task(path, **options)
    if table is not None:
        settings = task.plain() | {"table": table.plain()}
        task = Task.checked(settings, f"{path}", "Give a task made from a table")
    elif data is not None and task.form == "pictures":
        if holds_table(data):
            raise OneShotError(
                data.path or "the data",
                "is a table, whose columns and scales all sites must agree on",
                "Make a task with: oneshotfl init DATA --label COLUMN -o task.toml; then give it "
                "to every site as --task",
            )
        task = with_form(task, data)
    if task.form == "pictures" and not (path and fixes_preparation(read_toml(path))):
        images = (images or task.images).model_copy(update={"preparation": "rgb-v2"})
        task = task.model_copy(update={"images": images})
    try:
        if wants_photo_encoder(task, family_of(task.method), data):
            task = with_photo_encoder(task)
        task, family = complete_task(task)
    except OneShotError as error:
        is_setting = error.subject.startswith(("--", "["))  # not an encoder's name or folder
        if path is None or not is_setting or options.get(error.subject[2:]) is not None:
            raise
        raise OneShotError(path, error.cause, error.remedy) from None
    if path is not None and (encoder := options.get("encoder")) is not None:
        check_encoder_option(path, str(encoder), task, family, data)
    return task, family


def open_checked(path: PathLike) -> tuple[StoredFile, Predictor]:
    """A file whose card, tensor names and shapes all fit its family."""
    return fitting(open_file(path))


def fitting(file: StoredFile) -> tuple[StoredFile, Predictor]:
    predictor = predictor_named(file.card.family, file.path)
    if (file.card.kind == "student") == isinstance(predictor, Family):
        raise file.refusal(
            f"its card mixes the kind {file.card.kind} with the family {predictor.name}"
        )
    task = file.card.task
    prepared = task.prepared_for(pretrained=task.fingerprint is not None)
    if task != prepared or 0 in modality_of(task).row_shape:
        raise file.refusal("its card prepares rows in a way that its encoder does not take")
    file.expect_shapes(predictor.shapes(file))
    return file, predictor
