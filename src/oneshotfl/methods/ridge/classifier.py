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
from oneshotfl.methods.ridge.moments import MomentDetails, Moments
from oneshotfl.methods.ridge.solution import SKETCH, Solution
from oneshotfl.methods.ridge.sums import Encoded
from oneshotfl.methods.score_table import LEVELS

LOG_DISTANCE_DEVIATION = 0.4
TAIL_FREEDOM = 10
"""Of the Student's t that a table's measurements are taken to follow."""
_LEVELS = LEVELS.clip(1e-3, 1 - 1e-3)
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
    optimism: tuple[float, ...] | None = None
    leverage: Annotated[float, Field(ge=0, lt=1)] = 0
    """With `optimism`, as in `Optimism`."""
    moments: MomentDetails | None = None
    adapted: Adapted | None = None

    def shapes(self, features: int, classes: int) -> Shapes:
        shapes: Shapes = {"centre": (features,), "weights": (features, classes)}
        shapes |= {"priors": (classes,), "sketch": (features, SKETCH)}
        if self.reach is not None:
            shapes |= {"anchors": (classes, SKETCH), "anchor_errors": (classes,)}
        if self.moments:
            shapes |= self.moments.shapes(features, classes)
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
    moments: Moments | None,
) -> Payload:
    """`kept` places the model's classes among those that were solved for.

    Their `shares` turn likelihoods into probabilities.
    """
    weights, intercepts = solution.weights[:, kept], solution.intercepts[kept]
    optimism, logs = solution.optimism.own_logits[kept], np.log(shares)
    tensors = {"centre": solution.centre, "sketch": solution.sketch}
    tensors |= {"anchors": anchors.means[kept], "anchor_errors": anchors.errors[kept]}
    if solution.gaussians is not None:
        means, precisions = solution.gaussians
        width, is_quadratic = means.shape[1], len(precisions) > 1
        if is_quadratic:
            precisions = precisions[kept]
            intercepts = intercepts + np.linalg.slogdet(precisions)[1] / 2
            weights, intercepts, optimism = (
                x / _TEMPERATURE for x in (weights, intercepts, optimism)
            )
        tensors |= {"means": means[kept], "precisions": precisions}
        own = {"measures": width, "is_quadratic": is_quadratic, "sharpness": 1 / _TEMPERATURE}
        # A row's most surprising cell is left out of its distance, which leaves c − 1 of them.
        familiar = -np.log(_distance_quantiles(max(1, width - 1), 1 - _LEVELS))
    else:
        is_telling = solution.own is not None
        own_means, deviations = solution.own or (np.zeros(1), np.ones(1))
        deviations = deviations[kept].clip(min=1e-30)
        thresholds = own_means[kept] - _DEVIATIONS_BELOW * deviations
        tensors |= {"bars": thresholds + logs, "deviations": deviations}
        own = {"score_is_telling": is_telling, "distance_weight": _DISTANCE_WEIGHT}
        familiar = np.array([_FAMILIARITY[is_telling].inv_cdf(level) for level in _LEVELS])
    tensors |= {"weights": weights, "priors": intercepts + logs}
    details = Classifier(
        fingerprint=fingerprint,
        features=len(solution.centre),
        prevalence=tuple(shares.tolist()),
        reach=anchors.reach,
        optimism=tuple(optimism.tolist()),
        leverage=solution.optimism.leverage,
        moments=moments and moments.details,
    )
    tensors |= moments.tensors() if moments else {}
    return Payload(details.model_copy(update=own), tensors, familiar)


def _distance_quantiles(width: int, levels: Floats) -> Floats:
    """Of the squared Mahalanobis distance under Student's t, which is a multiple of Fisher's F."""
    return np.asarray(
        scipy.special.fdtri(width, TAIL_FREEDOM, levels) * width * (1 - 2 / TAIL_FREEDOM)
    )
