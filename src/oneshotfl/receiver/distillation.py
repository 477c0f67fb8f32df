"""Distilling a model of any family into a small student."""

import torch

from oneshotfl.data import Data
from oneshotfl.data.preparation import SHAPE
from oneshotfl.data.store import RowStore
from oneshotfl.errors import OneShotError
from oneshotfl.files.container import write_file
from oneshotfl.files.output import PathLike
from oneshotfl.inspection import FileInfo, inspect
from oneshotfl.methods.interface import StudentRecipe
from oneshotfl.methods.student import Student, fit_student, student_targets
from oneshotfl.networks import body_of
from oneshotfl.receiver.model import Model, check_model_output
from oneshotfl.training.loop import generator
from oneshotfl.validation import one_of, whole_number


def distill(
    model: PathLike,
    data: Data,
    output: PathLike,
    *,
    network: str | None = None,
    epochs: int | None = None,
    targets: str = "probabilities",
    seed: int = 0,
    device: str = "auto",
) -> FileInfo:
    """Train a student on the model's answers for `data`, whose labels are never read.

    `targets` is `probabilities` or, for a `monoclass` model, `logits`.
    """
    path = check_model_output(output, model, data)
    teacher = Model(model, device)
    dataset = teacher.open(data, labelled=False)
    recipe = _recipe(teacher, len(dataset), network, epochs, targets)
    rng = generator(seed, "student")

    images, answers, flagged = RowStore((len(dataset), *SHAPE), teacher.device), [], 0
    for rows, batch, scores in teacher.scored(dataset):
        images.put(rows, batch)
        answers.append(student_targets(scores, recipe))
        flagged += int(scores.unknown.sum())
    mirror = teacher.card.task.images.mirror
    payload = fit_student(images, torch.cat(answers), flagged, recipe, mirror, rng)
    card = teacher.card.model_copy(
        update={"kind": "student", "family": Student.name, "details": payload.details.plain()}
    )
    write_file(path, card, payload.tensors)
    return inspect(path)


def _recipe(
    teacher: Model, rows: int, network: str | None, epochs: int | None, targets: str
) -> StudentRecipe:
    recipe = teacher.predictor.student_recipe(teacher.file)
    one_of(targets, ("probabilities", "logits"), "kind of target", "--targets")
    if targets == "logits" and recipe.loss != "squared-error":
        raise OneShotError("--targets", "only monoclass models give logits", "Leave it out")
    changes: dict[str, object] = {"network": network or recipe.network, "targets": targets}
    body_of(network or recipe.network)
    if epochs is not None:
        changes["epochs"] = whole_number(epochs, "--epochs", least=1)
    recipe = recipe.model_copy(update=changes)
    is_published = teacher.card.task.preset == "paper"
    return recipe if is_published else recipe.for_small_sites(rows, fixed=changes)
