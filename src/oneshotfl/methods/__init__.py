"""The families of methods. Nothing outside this package branches on a method's name."""

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.validation import one_of
from oneshotfl.data.forms import holds_table, with_form
from oneshotfl.data.modalities import modality_of
from oneshotfl.data.source import DataSource
from oneshotfl.formats.columns import Table
from oneshotfl.formats.container import StoredFile, open_file
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods.agreed_encoder import check_encoder_option
from oneshotfl.methods.interface import Family, Predictor
from oneshotfl.methods.monoclass import Monoclass
from oneshotfl.methods.photographs import wants_photo_encoder, with_photo_encoder
from oneshotfl.methods.ridge import Ridge
from oneshotfl.methods.student import Learned, Student
from oneshotfl.methods.voting import Voting
from oneshotfl.models.encoders import pinned
from oneshotfl.models.training.loop import Schedule
from oneshotfl.storage.output import PathLike

DEFAULT_METHOD = "ridge"
FAMILIES: dict[str, Family] = {family.name: family for family in (Ridge(), Voting(), Monoclass())}
PREDICTORS: dict[str, Predictor] = {**FAMILIES, Student.name: Student()}


def families_by_method() -> dict[str, Family]:
    return {method: family for family in FAMILIES.values() for method in family.methods()}


def family_of(method: str | None) -> Family:
    families = families_by_method()
    return families[one_of(method or DEFAULT_METHOD, families, "method", "--method")]


def complete_task(task: Task, *, is_new: bool = False) -> tuple[Task, Family]:
    """The task with its method's defaults filled in, and the family that runs it.

    A new task gets today's preparation and encoder. One that was handed out keeps its defaults.
    """
    method = task.method or DEFAULT_METHOD
    family = family_of(method)
    if task.table is not None and not task.table.columns:
        raise OneShotError("[table]", "the table has no columns", "List some in [table.columns]")
    if task.secure is not None and not family.sends_sums:
        raise OneShotError(
            "[secure]", f"masks apply to summed files, not to {method}", "Use the method ridge"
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
    if is_new and task.form == "pictures":
        images = task.images.model_copy(update={"preparation": "rgb-v2"})
        task = task.model_copy(update={"images": images})
    if family.sends_sums and (is_new or not (task.encoder or task.exact)):
        task = task.with_text_marks()
    return pinned(family.complete(task.model_copy(update={"method": method}))), family


def settle_task(
    path: PathLike | None,
    data: DataSource | None = None,
    table: Table | None = None,
    *,
    is_new: bool = False,
    images: Images | None = None,
    **options: str | float | None,
) -> tuple[Task, Family]:
    """`complete_task` for a file and options. A refusal names whichever gave the setting.

    Where the file does not say what form of data it is for, a proposed `table` or `data` does.
    """
    task = read_task(path, **options)
    if table is not None:
        settings = task.plain() | {"table": table.plain()}
        task = Task.checked(settings, str(path), "Give a task made from a table")
    elif data is not None and task.form == "pictures":
        if holds_table(data):
            raise OneShotError(
                data.path or "the data",
                "is a table, whose columns and scales all sites must agree on",
                "Make a task with: oneshotfl init DATA --label COLUMN -o task.toml; then give it "
                "to every site as --task",
            )
        task = with_form(task, data)
    if images is not None and task.form == "pictures":
        task = task.model_copy(update={"images": images})
    try:
        if wants_photo_encoder(task, family_of(task.method), data):
            task = with_photo_encoder(task)
        task, family = complete_task(task, is_new=is_new or table is not None)
    except OneShotError as error:
        is_setting = error.subject.startswith(("--", "["))  # not an encoder's name or folder
        if path is None or not is_setting or options.get(error.subject[2:]) is not None:
            raise
        raise OneShotError(path, error.cause, error.remedy) from None
    if path is not None and (encoder := options.get("encoder")) is not None:
        check_encoder_option(path, str(encoder), task, family, data)
    return task, family


def supervised_task(student: PathLike) -> Task:
    """A task that trains a student's network on its schedule, with labels instead of a model."""
    file, _ = open_checked(student)
    recipe = file.details(Learned).recipe
    schedule = recipe.model_dump(include=set(Schedule.model_fields))
    return Task(
        method="msp",
        network=recipe.network,
        aliases=file.card.task.aliases,
        exact=True,
        recipe=schedule | {"bar_rows": "training", "shift": recipe.shift},
        **file.card.task.form_settings(),
    )


def open_checked(path: PathLike) -> tuple[StoredFile, Predictor]:
    """A file whose card, tensor names and shapes all fit its family."""
    return fitting(open_file(path))


def fitting(file: StoredFile) -> tuple[StoredFile, Predictor]:
    predictor = PREDICTORS.get(file.card.family)
    if predictor is None:
        raise OneShotError(
            file.path, f"belongs to an unknown family, '{file.card.family}'", "Upgrade oneshotfl"
        )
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
