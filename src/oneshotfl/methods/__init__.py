"""The families of methods. Nothing outside this package branches on a method's name."""

from oneshotfl.errors import OneShotError
from oneshotfl.files.container import StoredFile, open_file
from oneshotfl.files.output import PathLike
from oneshotfl.methods.interface import Family, Predictor
from oneshotfl.methods.monoclass import Monoclass
from oneshotfl.methods.ridge import Ridge
from oneshotfl.methods.student import Student
from oneshotfl.methods.voting import Voting
from oneshotfl.task import Task, read_task
from oneshotfl.validation import one_of

DEFAULT_METHOD = "ridge"
FAMILIES: dict[str, Family] = {family.name: family for family in (Ridge(), Voting(), Monoclass())}
PREDICTORS: dict[str, Predictor] = {**FAMILIES, Student.name: Student()}


def families_by_method() -> dict[str, Family]:
    return {method: family for family in FAMILIES.values() for method in family.methods()}


def settle_task(path: PathLike | None, **options: str | int | None) -> tuple[Task, Family]:
    """The task from a file and options, with its method's defaults, and the family that runs it."""
    task, families = read_task(path, **options), families_by_method()
    try:
        method = one_of(task.method or DEFAULT_METHOD, families, "method", "--method")
        family = families[method]
        return family.complete(task.model_copy(update={"method": method})), family
    except OneShotError as error:
        if path is None or options.get(error.subject.removeprefix("--")) is not None:
            raise
        raise OneShotError(path, error.cause, error.remedy) from None


def open_checked(path: PathLike) -> tuple[StoredFile, Predictor]:
    """A file whose card, tensor names and shapes all fit its family."""
    file = open_file(path)
    predictor = PREDICTORS.get(file.card.family)
    if predictor is None:
        raise OneShotError(
            path, f"belongs to an unknown family, '{file.card.family}'", "Upgrade oneshotfl"
        )
    if (file.card.kind == "student") == isinstance(predictor, Family):
        raise file.refusal(
            f"its card mixes the kind {file.card.kind} with the family {predictor.name}"
        )
    file.expect_shapes(predictor.shapes(file))
    return file, predictor
