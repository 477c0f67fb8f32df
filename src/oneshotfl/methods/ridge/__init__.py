"""Summed statistics: ridge regression on a frozen encoder, as published in AFL and Fed3R.

Sums do not depend on who held which row, so the model equals one trained on the pooled data.
"""

import math
from collections.abc import Collection, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.encoders import DEFAULT_ENCODER, Encoder, encoder_of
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
from oneshotfl.methods.ridge.solve import SKETCH, solve
from oneshotfl.methods.ridge.sums import accumulate, add_files, pack, triangle_size, unpack
from oneshotfl.names import join_names, positions
from oneshotfl.progress import working
from oneshotfl.task import Task
from oneshotfl.validation import Record
from oneshotfl.wording import counted, listing

LEAST_CLASS_ROWS = 5
_DEVIATIONS_BELOW = 2.0
_MOST_DISTANCE = 3.0
_LOG_DISTANCE_DEVIATION = 0.4  # puts the two margins on one scale; it never changes a flag

Positive = Annotated[float, Field(gt=0)]


class Sums(Record):
    fingerprint: str


class Classifier(Sums):
    penalty: Positive
    sharpness: Positive
    most_distance: Positive
    score_is_telling: bool
    """False when the sites held one class between them, whose score is then always 1."""


class Ridge(Family):
    name = "ridge"
    ignored_settings = ("network", "epochs", "preset", "recipe")

    def methods(self) -> Collection[str]:
        return ["ridge"]

    def complete(self, task: Task) -> Task:
        encoder_of(task.encoder)
        return task.model_copy(update={"encoder": task.encoder or DEFAULT_ENCODER})

    def fit(self, data: Dataset, task: Task, options: SiteOptions) -> Payload:
        small = _small_classes(data.labels.classes, data.labels.counts())
        if small and not options.allow_small_classes:
            raise SmallClassError(
                data.name,
                f"a class of under {LEAST_CLASS_ROWS} rows would be exposed by the file: {small}",
                "Add rows, leave the class out, or accept that with --allow-small-classes",
            )
        encoder = encoder_of(task.encoder)
        encode = encoder.load(task.images.mirror, options.device)
        gram, class_sums = accumulate(data, encode, encoder.features, options.device)
        tensors = {"gram": pack(gram), "class_sums": class_sums.numpy()}
        return Payload(Sums(fingerprint=encoder.fingerprint), tensors)

    def select(self, files: Sequence[StoredFile], classes: Sequence[str]) -> list[StoredFile]:
        # Rows of classes that were not requested teach the model what to call unknown.
        return in_fixed_order(files)

    def combine(
        self, files: Sequence[StoredFile], classes: Sequence[str], choices: Choices
    ) -> Payload:
        choices.refuse_all("ridge")
        encoder = _encoder(files[0])
        held = join_names(name for file in files for name in file.card.classes)
        triangle, class_sums, counts = add_files(files, held)
        try:
            with working("Solving", 1):
                solution = solve(unpack(triangle, encoder.features), class_sums, counts)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            raise OneShotError(
                listing(str(file.path) for file in files),
                "these sums cannot have come from real rows",
                "Combine fewer files to find the faulty one, and ask for it again",
            ) from None
        kept = positions(classes, held)
        details = Classifier(
            fingerprint=encoder.fingerprint,
            penalty=solution.penalty,
            sharpness=solution.sharpness,
            most_distance=_MOST_DISTANCE,
            score_is_telling=len(held) > 1,
        )
        model = {
            "centre": solution.centre,
            "weights": solution.weights[:, kept],
            "priors": solution.priors[kept],
            "bars": (solution.own_mean - _DEVIATIONS_BELOW * solution.own_deviation)[kept],
            "deviations": solution.own_deviation[kept],
            "sketch": solution.sketch,
        }
        return Payload(details, {name: value.numpy() for name, value in model.items()})

    def fold(self, files: Sequence[StoredFile], classes: Sequence[str]) -> Payload:
        triangle, class_sums, _ = add_files(files, classes)
        return Payload(files[0].details(Sums), {"gram": triangle, "class_sums": class_sums.numpy()})

    def shapes(self, file: StoredFile) -> Shapes:
        encoder, classes = _encoder(file), len(file.card.classes)
        is_site = file.card.kind == "site"
        if file.details(Sums if is_site else Classifier).fingerprint != encoder.fingerprint:
            raise file.refusal(f"was made with other filters than {file.card.task.encoder} has")
        features = encoder.features
        if is_site:
            return {"gram": (triangle_size(features),), "class_sums": (classes, features)}
        return {
            "centre": (features,),
            "weights": (features, classes),
            "sketch": (features, SKETCH),
            **dict.fromkeys(("priors", "bars", "deviations"), (classes,)),
        }

    def scorer(self, model: StoredFile, device: torch.device) -> Scorer:
        details = model.details(Classifier)
        encode = _encoder(model).load(model.card.task.images.mirror, device)
        held = {name: torch.from_numpy(value).to(device) for name, value in model.tensors().items()}

        def score(images: Tensor) -> Scores:
            centred = encode(images) - held["centre"]
            scores = (centred @ held["weights"] + held["priors"]).double()
            distance = (centred @ held["sketch"]).double().square().sum(1).clamp(min=1e-12)
            margin = (math.log(details.most_distance) - distance.log()) / _LOG_DISTANCE_DEVIATION
            if details.score_is_telling:
                top, label = scores.max(1)
                margin = margin.minimum((top - held["bars"][label]) / held["deviations"][label])
            return Scores((details.sharpness * scores).softmax(1), margin, margin < 0)

        return score

    def describe(self, file: StoredFile) -> Description:
        features = _encoder(file).features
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


def _encoder(file: StoredFile) -> Encoder:
    return encoder_of(file.card.task.encoder, str(file.path))


def _small_classes(classes: Sequence[str], counts: Sequence[int]) -> str:
    return listing(
        f"{name} ({counted(rows, 'row')})"
        for name, rows in zip(classes, counts, strict=True)
        if rows < LEAST_CLASS_ROWS
    )
