"""Monoclass teachers: for each class, a network that tells it ("main") from everything else."""

from collections.abc import Sequence
from typing import cast, get_args

from oneshotfl.common.errors import name_of
from oneshotfl.common.names import join_names
from oneshotfl.common.validation import one_of
from oneshotfl.common.wording import listing
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import Running
from oneshotfl.formats.card import Card
from oneshotfl.formats.container import Shapes, StoredFile
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import (
    Choices,
    Description,
    EnsembleMember,
    Family,
    Payload,
    Public,
    Scorer,
    SiteOptions,
    in_fixed_order,
    network_disclosure,
    training_time,
)
from oneshotfl.methods.monoclass.ensemble import (
    MonoclassEnsemble,
    MonoclassScorer,
    chosen_candidates,
    combine_teachers,
)
from oneshotfl.methods.monoclass.recipes import (
    DEFAULT_ENCODER,
    PRESETS,
    ScoreChoice,
    TeacherChoice,
    TeacherRecipe,
    teacher_recipe,
)
from oneshotfl.methods.monoclass.teachers import (
    Teachers,
    fit_teachers,
    own_groups,
    table_name,
    teacher_prefix,
    teachers_payload,
)
from oneshotfl.methods.score_table import TABLE_SIZE
from oneshotfl.methods.tuning import with_network
from oneshotfl.networks import HEAD
from oneshotfl.privacy.accountant import Released


class Monoclass(Family):
    name = "monoclass"
    ignored_settings = ("classifier",)
    takes_outside = True

    def complete(self, task: Task) -> Task:
        has_heads = task.preset != "paper" and task.network in (None, HEAD)
        if has_heads and modality_of(task).is_spatial:
            task = task.model_copy(update={"encoder": task.encoder or DEFAULT_ENCODER})
        task = with_network(task, "small", PRESETS)
        teacher_recipe(task, rows=1)
        return task

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> None:
        fit_teachers(data, task, options)

    def payload(self, task: Task, released: Released, public: Public) -> Payload:
        return teachers_payload(task, released, public.has_outside)

    def schedule(self, task: Task, rows: int) -> Schedule:
        return teacher_recipe(task, rows)

    def can_rename(self, before: Card, after: Card) -> bool:
        """Its teachers stand for the classes, and the groups of them, that it was trained with."""
        groups = [list(own_groups(card.task, card.classes).values()) for card in (before, after)]
        return (
            len(join_names(after.classes, after.task.classes)) == len(before.classes)
            and groups[0] == groups[1]
        )

    def select(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> list[StoredFile]:
        choice, _ = _settled(files[0].details(Teachers).recipe, choices)
        ordered = files if choice == "first" else in_fixed_order(files)
        sources = {candidate.source for candidate in chosen_candidates(ordered, classes, choice)}
        return [ordered[source] for source in sorted(sources)]

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        return combine_teachers(
            files, classes, *_settled(files[0].details(Teachers).recipe, choices)
        )

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        choice, score = _settled(teacher_recipe(task, rows=1), choices)
        at_sites = {k: v for k, v in task.recipe.items() if k not in ("teachers", "score")}
        return task.model_copy(update={"recipe": at_sites}), Choices(score=score, teachers=choice)

    def shapes(self, file: StoredFile) -> Shapes:
        card = file.card
        shapes: Shapes = {}
        if card.kind == "site":
            teachers = file.details(Teachers)
            count = len(card.classes) + len(own_groups(card.task, card.classes))
            architectures = [teachers.architecture] * count
            if teachers.qualities is not None:
                shapes = {table_name(index): (TABLE_SIZE,) for index in range(count)}
            is_whole = teachers.qualities is None or len(teachers.qualities) == count
        else:
            ensemble, every = file.details(MonoclassEnsemble), set(range(len(card.classes)))
            architectures = [teacher.architecture for teacher in ensemble.teachers]
            chosen = list(zip(ensemble.teachers, ensemble.places(), strict=True))
            is_whole = every == {
                places[0] for teacher, places in chosen if not teacher.is_of_group
            } and all(
                teacher.source < len(card.sources) and every >= set(places)
                for teacher, places in chosen
            )
        if not is_whole or any(architecture.outputs != 2 for architecture in architectures):
            raise file.refusal("it does not hold one two-output teacher for each class")
        for index, architecture in enumerate(architectures):
            shapes |= architecture.shapes(teacher_prefix(index), name_of(file.path))
        return shapes

    def scorer(self, model: StoredFile, device: str, running: Running) -> Scorer:
        return MonoclassScorer(model, device, running)

    def members(self, model: StoredFile) -> list[EnsembleMember]:
        card, ensemble = model.card, model.details(MonoclassEnsemble)
        return [
            EnsembleMember(
                card.sources[teacher.source].title, tuple(card.classes[place] for place in places)
            )
            for teacher, places in zip(ensemble.teachers, ensemble.places(), strict=True)
        ]

    def describe(self, file: StoredFile) -> Description:
        if file.card.kind == "model":
            ensemble = file.details(MonoclassEnsemble)
            holds = [
                f"The teacher of {listing(v.classes)}, from {v.site}." for v in self.members(file)
            ]
            holds.append(
                f"Teachers are chosen by '{ensemble.choice}', and read by '{ensemble.score}'."
            )
            return Description(
                holds, ["Every chosen teacher, whole. " + network_disclosure(file.card)]
            )
        teachers, warnings = file.details(Teachers), []
        if teachers.other_is_destroyed:
            warnings.append(
                "The site has one class, or one group of classes, so it learned 'other' from "
                "destroyed copies of its own rows."
            )
        holds = [
            f"One {teachers.architecture.name} network for each class, trained for "
            f"{training_time(file.card, teachers.recipe)}, to tell that class from the others."
        ]
        if groups := own_groups(file.card.task, file.card.classes):
            holds.append(f"One more for each of these groups of classes: {listing(groups)}.")
        if teachers.qualities:
            holds.append("Each teacher's accuracy at the site, and percentiles of its margins.")
        return Description(holds, [network_disclosure(file.card)], warnings)


def _settled(recipe: TeacherRecipe, choices: Choices) -> tuple[TeacherChoice, ScoreChoice]:
    choices.refuse_all("monoclass", but=("teachers", "score"))
    choice = choices.teachers or recipe.teachers
    one_of(choice, get_args(TeacherChoice), "choice of teachers", "--teachers")
    score = one_of(choices.score or recipe.score, get_args(ScoreChoice), "score", "--score")
    return cast(TeacherChoice, choice), cast(ScoreChoice, score)
