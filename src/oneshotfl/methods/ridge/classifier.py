"""A `ridge` model's file: what it keeps of the solution."""

from statistics import NormalDist
from typing import Annotated

import numpy as np
import scipy
from pydantic import Field

from oneshotfl.common.arrays import Floats
from oneshotfl.common.limits import MOST_CLASSES, MOST_FEATURES
from oneshotfl.common.validation import Count, Record, Share, Weight
from oneshotfl.formats.container import Shapes
from oneshotfl.methods.interface import Anchors, Payload
from oneshotfl.methods.ridge.solution import SKETCH, Solution
from oneshotfl.methods.ridge.sums import Encoded
from oneshotfl.methods.score_table import LEVELS

LOG_DISTANCE_DEVIATION = 0.4
TAIL_FREEDOM = 10
"""Of the Student's t that a table's measurements are taken to follow."""
_DEVIATIONS_BELOW = 2.3
_MOST_DISTANCE = 3.0
_DISTANCE_WEIGHT = 1.5
_TEMPERATURE = 1.3
_FAMILIARITY = {True: NormalDist(2.2, 1.3), False: NormalDist(2.7, 1.0)}
"""Of new known rows, with and without a telling score, as seen on validation rows."""

Positive = Annotated[float, Field(gt=0)]


class Adapted(Record):
    """A site's correction, whose tensors are `site_weights` and `site_intercepts`."""

    rows: Count
    held: tuple[Annotated[int, Field(strict=True, ge=0, lt=MOST_CLASSES)], ...]
    """The places of the classes that it applies to."""
    slope: Weight
    """On the shared logits."""
    sharpness: Positive
    """Of the shared model's calibration, which comes before the correction."""


class Classifier(Encoded):
    penalty: Positive | None = None
    sharpness: Positive = 1
    most_distance: Positive = _MOST_DISTANCE
    score_is_telling: bool = False
    """Whether a low score for its class makes a row unknown."""
    distance_weight: Weight = 0
    is_balanced: bool = False
    has_odds: bool = False
    """Whether probabilities have weights of their own, apart from those that test for unknown."""
    prevalence: tuple[Share, ...] | None = None
    """The share of each class that its probabilities assume. Format 1 has none."""
    unlabelled_rows: Count | None = None
    """How many it was adapted to."""
    reach: Weight | None = None
    """Of its `Anchors`, where it has them."""
    measures: Annotated[int, Field(strict=True, ge=0, le=MOST_FEATURES)] | None = None
    """In a table's model: how many of its features are measurements, which Gaussians describe."""
    is_quadratic: bool = False
    adapted: Adapted | None = None

    def shapes(self, features: int, classes: int) -> Shapes:
        shapes: Shapes = {"centre": (features,), "weights": (features, classes)}
        shapes |= {"priors": (classes,), "sketch": (features, SKETCH)}
        if self.reach is not None:
            shapes |= {"anchors": (classes, SKETCH), "anchor_errors": (classes,)}
        if self.adapted:
            shapes |= {"site_weights": (features, classes), "site_intercepts": (classes,)}
        if (width := self.measures) is not None:
            count = classes if self.is_quadratic else 1
            return shapes | {"means": (classes, width), "precisions": (count, width, width)}
        if self.has_odds:
            shapes |= {"odds": (features, classes), "offsets": (classes,)}
        by_class = ["bars", "deviations"] + ["gains"] * self.is_balanced
        return shapes | dict.fromkeys(by_class, (classes,))


def model_of(
    solution: Solution,
    fingerprint: str,
    kept: list[int],
    shares: Floats,
    anchors: Anchors,
    unlabelled_rows: int,
) -> Payload:
    """`kept` places the model's classes among those that were solved for.

    Their `shares` turn likelihoods into probabilities.
    """
    details = Classifier(
        fingerprint=fingerprint,
        features=len(solution.centre),
        prevalence=tuple(shares.tolist()),
        unlabelled_rows=unlabelled_rows or None,
        reach=anchors.reach,
    )
    weights, offsets, logs = solution.weights, solution.offsets, np.log(shares)
    tensors = {"centre": solution.centre, "sketch": solution.sketch}
    tensors |= {"anchors": anchors.means[kept], "anchor_errors": anchors.errors[kept]}
    levels = LEVELS.clip(1e-3, 1 - 1e-3)
    if (gaussians := solution.gaussians) is not None:
        means, precisions, weights, offsets = gaussians
        width, is_quadratic = means.shape[1], len(precisions) > 1
        if is_quadratic:
            offsets = offsets + np.linalg.slogdet(precisions)[1] / 2
            weights, offsets, precisions = (
                weights / _TEMPERATURE,
                offsets / _TEMPERATURE,
                precisions[kept],
            )
        tensors |= {"means": means[kept], "precisions": precisions}
        changes = {"measures": width, "is_quadratic": is_quadratic, "sharpness": 1 / _TEMPERATURE}
        # A row's most surprising cell is left out of its distance, which leaves c − 1 of them.
        distances = scipy.special.fdtri(max(1, width - 1), TAIL_FREEDOM, 1 - levels) * max(
            1, width - 1
        )
        familiar = -np.log(distances * (TAIL_FREEDOM - 2) / TAIL_FREEDOM)
    else:
        own_means, deviations = solution.own or (0 * offsets, 1 + 0 * offsets)
        deviations = deviations[kept].clip(min=1e-30)
        bars = own_means[kept] - _DEVIATIONS_BELOW * deviations
        tensors |= {"bars": bars + logs, "deviations": deviations}
        is_telling = solution.own is not None
        changes = {"score_is_telling": is_telling, "distance_weight": _DISTANCE_WEIGHT}
        familiar = np.array([_FAMILIARITY[is_telling].inv_cdf(level) for level in levels])
    tensors |= {"weights": weights[:, kept], "priors": offsets[kept] + logs}
    return Payload(details.model_copy(update=changes), tensors, familiar)
