"""Summed statistics: ridge regression on a frozen encoder, as published in AFL and Fed3R.

Sums do not depend on who held which row, so the model equals one trained on the pooled data.
"""

from collections.abc import Collection, Sequence

import torch

from oneshotfl.data import Dataset
from oneshotfl.encoders import DEFAULT_ENCODERS, built_in, load_encoder
from oneshotfl.errors import OneShotError, SmallClassError
from oneshotfl.files.container import Shapes, StoredFile
from oneshotfl.methods.interface import (
    Choices,
    Description,
    Family,
    Payload,
    Scorer,
    SiteOptions,
    in_fixed_order,
)
from oneshotfl.methods.ridge.classifier import Classifier, model_of
from oneshotfl.methods.ridge.solve import solve
from oneshotfl.methods.ridge.sums import Sums, accumulate, add_files, pack, triangle_size, unpack
from oneshotfl.names import join_names, positions
from oneshotfl.progress import working
from oneshotfl.task import Task
from oneshotfl.validation import one_of
from oneshotfl.wording import counted, listing

LEAST_CLASS_ROWS = 5


class Ridge(Family):
    name = "ridge"
    ignored_settings = ("network", "epochs", "preset", "recipe", "groups")

    def methods(self) -> Collection[str]:
        return ["ridge"]

    def complete(self, task: Task) -> Task:
        return task.model_copy(update={"encoder": task.encoder or DEFAULT_ENCODERS[task.form]})

    def check_rows(self, data: Dataset, allow_small_classes: bool) -> None:
        small = _small_classes(data.labels.classes, data.labels.counts())
        if small and not allow_small_classes:
            raise SmallClassError(
                data.name,
                f"a class of under {LEAST_CLASS_ROWS} rows would be exposed by the file: {small}",
                "Add rows, leave the class out, or accept that with --allow-small-classes",
            )

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> Payload:
        encoder = load_encoder(task, options.device)
        gram, class_sums = accumulate(data, encoder.encode, encoder.features, options.device)
        tensors = {"gram": pack(gram), "class_sums": class_sums.numpy()}
        return Payload(Sums(fingerprint=encoder.fingerprint, features=encoder.features), tensors)

    def select(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> list[StoredFile]:
        # Rows of classes that were not requested teach the model what to call unknown.
        return in_fixed_order(files)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        is_balanced = _is_balanced(files[0].card.task, choices)
        features = _features(files[0])
        if odd := [file for file in files if _features(file) != features]:
            raise odd[0].refusal(f"has another number of features than {files[0].path}")
        held = join_names(name for file in files for name in file.card.classes)
        triangle, class_sums, counts = add_files(files, held)
        try:
            with working("Solving", 1):
                solution = solve(unpack(triangle, features), class_sums, counts)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            raise OneShotError(
                listing(str(file.path) for file in files),
                "these sums cannot have come from real rows",
                "Combine fewer files to find the faulty one, and ask for it again",
            ) from None
        fingerprint = files[0].details(Sums).fingerprint
        return model_of(solution, fingerprint, positions(classes, held), is_balanced)

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        _is_balanced(task, choices)
        return task, choices

    def fold(self, files: Sequence[StoredFile], classes: Sequence[str]) -> Payload:
        triangle, class_sums, _ = add_files(files, classes)
        return Payload(files[0].details(Sums), {"gram": triangle, "class_sums": class_sums.numpy()})

    def shapes(self, file: StoredFile) -> Shapes:
        features, classes = _features(file), len(file.card.classes)
        if file.card.kind == "site":
            return {"gram": (triangle_size(features),), "class_sums": (classes, features)}
        return file.details(Classifier).shapes(features, classes)

    def scorer(self, model: StoredFile, device: torch.device) -> Scorer:
        details = model.details(Classifier)
        encoder = load_encoder(model.card.task, device, str(model.path))
        if encoder.features != _features(model):
            raise model.refusal("its weights do not fit its encoder")
        held = {name: torch.from_numpy(value).to(device) for name, value in model.tensors().items()}
        return lambda images: details.scores(held, encoder.encode(images))

    def describe(self, file: StoredFile) -> Description:
        features = _features(file)
        if file.card.kind == "model":
            return Description(
                [f"A linear classifier on {features:,} features, and its tests for unknown."],
                [
                    "The mean of all rows' features, each class's share of the rows, and weights "
                    "solved from the sites' sums, but not the sums. There is no formal privacy "
                    "guarantee."
                ],
            )
        rows, warnings = sum(file.site.rows), []
        if rows < features:
            warnings.append(
                f"With fewer rows ({rows:,}) than features ({features:,}), anyone holding this "
                "file can test exactly whether a given row was used (a membership test)."
            )
        if small := _small_classes(file.card.classes, file.site.rows):
            warnings.append(f"The file exposes the rows of its smallest classes: {small}.")
        return Description(
            [f"Sums over all rows of {features:,} features and of their pairwise products."],
            [
                "The mean features of each class and the covariance of the features, exactly. "
                "There is no formal privacy guarantee."
            ],
            warnings,
        )


def _is_balanced(task: Task, choices: Choices) -> bool:
    choices.refuse_all("ridge", but=("priors",))
    # Columns often leave classes overlapping, and how common each is then decides many rows.
    usual = "rows" if task.table and task.table.structured else "equal"
    priors = one_of(choices.priors or usual, ("equal", "rows"), "kind of priors", "--priors")
    return priors == "equal"


def _features(file: StoredFile) -> int:
    """How many its encoder gives, once the file is seen to have been made with that encoder."""
    task, details = file.card.task, file.details(Sums if file.card.kind == "site" else Classifier)
    fingerprint, features = task.fingerprint, details.features
    if fingerprint is None:
        encoder = built_in(task, str(file.path))
        fingerprint, features = encoder.fingerprint, encoder.features
    if details.fingerprint != fingerprint or features is None:
        raise file.refusal(f"was made with other filters than {task.encoder} has")
    return features


def _small_classes(classes: Sequence[str], counts: Sequence[int]) -> str:
    return listing(
        f"{name} ({counted(rows, 'row')})"
        for name, rows in zip(classes, counts, strict=True)
        if rows < LEAST_CLASS_ROWS
    )
