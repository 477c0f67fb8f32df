"""Summed statistics: ridge regression on a frozen encoder, as published in AFL and Fed3R.

Sums do not depend on who held which row, so the model equals one trained on the pooled data.
"""

import math
from collections.abc import Collection, Sequence
from statistics import NormalDist
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.encoders import DEFAULT_ENCODER, built_in, load_encoder
from oneshotfl.errors import OneShotError, SmallClassError
from oneshotfl.files.container import Shapes, StoredFile
from oneshotfl.methods.interface import (
    Choices,
    Description,
    Family,
    Payload,
    Scorer,
    Scores,
    SiteOptions,
    in_fixed_order,
)
from oneshotfl.methods.ridge.penalty import SKETCH
from oneshotfl.methods.ridge.solve import solve
from oneshotfl.methods.ridge.sums import accumulate, add_files, pack, triangle_size, unpack
from oneshotfl.methods.score_table import LEVELS
from oneshotfl.names import join_names, positions
from oneshotfl.progress import working
from oneshotfl.task import Task
from oneshotfl.validation import Record, Weight, one_of
from oneshotfl.wording import counted, listing

LEAST_CLASS_ROWS = 5
_DEVIATIONS_BELOW = 2.0
_MOST_DISTANCE = 3.0
_LOG_DISTANCE_DEVIATION = 0.4
_DISTANCE_WEIGHT = 1.5
_FAMILIARITY = {True: NormalDist(2.2, 1.3), False: NormalDist(2.7, 1.0)}
"""Of new known rows, with and without a telling score, as seen on validation rows."""

Positive = Annotated[float, Field(gt=0)]


class Sums(Record):
    fingerprint: str
    features: Annotated[int, Field(strict=True, ge=1, le=2**16)] | None = None
    """Needed only for a pretrained encoder, which the receiver need not have."""


class Classifier(Sums):
    penalty: Positive
    sharpness: Positive
    most_distance: Positive
    score_is_telling: bool
    """False when the sites held one class between them, whose score is then always 1."""
    distance_weight: Weight = 0
    is_balanced: bool = False


class Ridge(Family):
    name = "ridge"
    ignored_settings = ("network", "epochs", "preset", "recipe", "groups")

    def methods(self) -> Collection[str]:
        return ["ridge"]

    def complete(self, task: Task) -> Task:
        return task.model_copy(update={"encoder": task.encoder or DEFAULT_ENCODER})

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> Payload:
        small = _small_classes(data.labels.classes, data.labels.counts())
        if small and not options.allow_small_classes:
            raise SmallClassError(
                data.name,
                f"a class of under {LEAST_CLASS_ROWS} rows would be exposed by the file: {small}",
                "Add rows, leave the class out, or accept that with --allow-small-classes",
            )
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
        is_balanced = _is_balanced(choices)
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
        kept = positions(classes, held)
        details = Classifier(
            fingerprint=files[0].details(Sums).fingerprint,
            features=features,
            penalty=solution.penalty,
            sharpness=solution.sharpness,
            most_distance=_MOST_DISTANCE,
            score_is_telling=len(held) > 1,
            distance_weight=_DISTANCE_WEIGHT,
            is_balanced=is_balanced,
        )
        model = {
            "centre": solution.centre,
            "weights": solution.weights[:, kept],
            "priors": solution.priors[kept],
            "bars": (solution.own_mean - _DEVIATIONS_BELOW * solution.own_deviation)[kept],
            "deviations": solution.own_deviation[kept],
            "sketch": solution.sketch,
        }
        if is_balanced:
            model["gains"] = solution.gains[kept]
        expected = _FAMILIARITY[details.score_is_telling]
        familiar = np.array([expected.inv_cdf(level) for level in LEVELS.clip(1e-3, 1 - 1e-3)])
        return Payload(details, {name: value.numpy() for name, value in model.items()}, familiar)

    def plan(self, task: Task, choices: Choices, classes: Sequence[str]) -> tuple[Task, Choices]:
        _is_balanced(choices)
        return task, choices

    def fold(self, files: Sequence[StoredFile], classes: Sequence[str]) -> Payload:
        triangle, class_sums, _ = add_files(files, classes)
        return Payload(files[0].details(Sums), {"gram": triangle, "class_sums": class_sums.numpy()})

    def shapes(self, file: StoredFile) -> Shapes:
        features, classes = _features(file), len(file.card.classes)
        if file.card.kind == "site":
            return {"gram": (triangle_size(features),), "class_sums": (classes, features)}
        by_class = ["priors", "bars", "deviations"] + ["gains"] * file.details(
            Classifier
        ).is_balanced
        return {
            "centre": (features,),
            "weights": (features, classes),
            "sketch": (features, SKETCH),
            **dict.fromkeys(by_class, (classes,)),
        }

    def scorer(self, model: StoredFile, device: torch.device) -> Scorer:
        details = model.details(Classifier)
        encoder = load_encoder(model.card.task, device, str(model.path))
        if encoder.features != _features(model):
            raise model.refusal("its weights do not fit its encoder")
        held = {name: torch.from_numpy(value).to(device) for name, value in model.tensors().items()}

        def score(images: Tensor) -> Scores:
            centred = encoder.encode(images) - held["centre"]
            evidence = (centred @ held["weights"]).double()
            scores = evidence + held["priors"]
            ranked = evidence * held["gains"] if details.is_balanced else scores
            distance = (centred @ held["sketch"]).double().square().sum(1).clamp(min=1e-12).log()
            margin = (math.log(details.most_distance) - distance) / _LOG_DISTANCE_DEVIATION
            if details.score_is_telling:
                label = ranked.argmax(1)
                top = scores.gather(1, label[:, None])[:, 0]
                above_bar = (top - held["bars"][label]) / held["deviations"][label]
                margin = margin.minimum(above_bar - details.distance_weight * distance)
            return Scores((details.sharpness * ranked).softmax(1), margin, margin < 0)

        return score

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
                "file can test exactly whether a given picture was used (a membership test)."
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


def _is_balanced(choices: Choices) -> bool:
    choices.refuse_all("ridge", but=("priors",))
    return (
        one_of(choices.priors or "equal", ("equal", "rows"), "kind of priors", "--priors")
        == "equal"
    )


def _features(file: StoredFile) -> int:
    """How many its encoder gives, once the file is seen to have been made with that encoder."""
    task, details = file.card.task, file.details(Sums if file.card.kind == "site" else Classifier)
    fingerprint, features = task.fingerprint, details.features
    if fingerprint is None:
        encoder = built_in(task.encoder, str(file.path))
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
