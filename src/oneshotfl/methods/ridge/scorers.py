"""How a `ridge` model scores rows, and tells those of no known class."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import (
    Array,
    beside,
    in_double,
    namespace,
    row_max,
    softmax,
    squared_lengths,
)
from oneshotfl.encoders import Encode
from oneshotfl.encoders.columns import ColumnEncoder, Layout, clipped_to_unit
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Anchors, Scorer, Scores
from oneshotfl.methods.ridge.classifier import LOG_DISTANCE_DEVIATION, TAIL_FREEDOM, Classifier
from oneshotfl.methods.ridge.moments import PREFIX

_FAR = 1.6
"""In radii. Clipping would hide how far out a row is, so beyond this it is undone."""
_MATRICES = ("weights", "sketch", "odds", "site_weights")


class SharedScores(NamedTuple):
    """The shared model's answer, before any site has adapted it."""

    features: Array
    """About the centre."""
    logits: Array
    familiarity: Array
    unknown: Array
    positions: Array


class LinearScorer(Scorer):
    def __init__(self, model: StoredFile) -> None:
        self.details, tensors = model.details(Classifier), model.tensors()
        self.stored = {name: one for name, one in tensors.items() if not name.startswith(PREFIX)}
        for name in self.stored.keys() & _MATRICES:
            self.stored[name] = np.ascontiguousarray(self.stored[name].T)
        if self.details.reach is not None:
            means, errors = self.stored.pop("anchors"), self.stored.pop("anchor_errors")
            self.anchors = Anchors(means, errors, self.details.reach)
        if adapted := self.details.adapted:
            self.stored["is_held"] = np.isin(np.arange(len(model.card.classes)), adapted.held)
            if not self.stored["is_held"].any():
                raise model.refusal("its card adapts none of its classes")

    def __call__(self, rows: Array) -> Scores:
        stored = self._beside(rows)
        features, logits, familiarity, unknown, positions = self._shared(rows, stored)
        if adapted := self.details.adapted:
            logits = adapted.sharpness * logits
            moved = in_double(features @ stored["site_weights"].T) + stored["site_intercepts"]
            logits = within_held(logits, adapted.slope * logits + moved, stored["is_held"])
        positions = None if self.anchors is None else positions
        return Scores(softmax(logits), familiarity, unknown, positions=positions)

    def shared(self, rows: Array) -> SharedScores:
        return self._shared(rows, self._beside(rows))

    def matrices(self) -> list[NDArray[Any]]:
        return [self.stored[name] for name in _MATRICES if name in self.stored]

    @abstractmethod
    def _shared(self, rows: Array, stored: dict[str, Array]) -> SharedScores: ...

    def _beside(self, rows: Array) -> dict[str, Array]:
        return {name: beside(rows, values) for name, values in self.stored.items()}


def within_held(shared: Array, adapted: Array, is_held: Array) -> Array:
    """Logits by which the held classes divide their shared probability as `adapted` says.

    So every other class keeps exactly the probability that the shared model gives it.
    """
    xp = namespace(shared)

    def log_total(logits: Array) -> Array:
        top = row_max(own := xp.where(is_held, logits, -1e30))
        return top + xp.log(xp.exp(own - top).sum(1, keepdims=True))

    return xp.where(is_held, adapted - log_total(adapted) + log_total(shared), shared)


class RidgeScorer(LinearScorer):
    """A row is unknown if it is far from all rows, or scores too low for its class."""

    encode: Encode

    def __init__(self, model: StoredFile, encode: Encode) -> None:
        super().__init__(model)
        self.encode = encode
        self.stored["log_shares"] = np.log(self.details.prevalence or (1.0,))

    def _shared(self, rows: Array, stored: dict[str, Array]) -> SharedScores:
        xp, details = namespace(rows), self.details
        centred = self.encode(rows) - stored["centre"]
        evidence = in_double(centred @ stored["weights"].T)
        scores = evidence + stored["priors"]
        if details.has_odds:
            ranked = in_double(centred @ stored["odds"].T) + stored["offsets"]
        else:
            ranked = evidence * stored["gains"] if details.is_balanced else scores
        sketched = in_double(centred @ stored["sketch"].T)
        distance = xp.log(squared_lengths(sketched)[:, 0].clip(min=1e-12))
        margin = (math.log(details.most_distance) - distance) / LOG_DISTANCE_DEVIATION
        if details.score_is_telling:
            above_thresholds = (scores - stored["bars"]) / stored["deviations"]
            # By the class that a row is most like, so that a rare one's rows are not strangers.
            nearest = (ranked - stored["log_shares"]).argmax(1)[:, None]
            is_nearest = nearest == beside(rows, np.arange(scores.shape[1]))
            above_threshold = (above_thresholds * is_nearest).sum(1)
            margin = xp.minimum(margin, above_threshold - details.distance_weight * distance)
        return SharedScores(centred, details.sharpness * ranked, margin, margin < 0, sketched)


class TableScorer(LinearScorer):
    """A row is unknown if it is far from every class in more than one of its measurements."""

    def __init__(self, model: StoredFile) -> None:
        super().__init__(model)
        table = model.card.task.table
        measures = Layout.of(table).places("measure") if table else ()
        if table is None or table.texts or len(measures) != self.details.measures:
            raise model.refusal("its weights do not fit its encoder")
        self.encoder, precisions = ColumnEncoder(table), in_double(self.stored["precisions"])
        self.stored |= {"measures": np.asarray(measures), "precisions": precisions}
        self.stored["diagonals"] = precisions.diagonal(0, 1, 2).copy()

    def _shared(self, rows: Array, stored: dict[str, Array]) -> SharedScores:
        xp, unclipped = namespace(rows), self.encoder.unclipped(rows)
        features = clipped_to_unit(unclipped)
        centred = features - stored["centre"]
        logits = in_double(centred @ stored["weights"].T) + stored["priors"]
        familiarity = 0 * logits[:, 0] + 30
        if width := self.details.measures:
            is_blank = features[:, stored["measures"] + 1][:, None] > 0
            if self.details.is_quadratic:
                whole, cells = _distances(features, stored)
                distances = (whole - (cells * is_blank).sum(2)).clip(min=0)
                tails = (TAIL_FREEDOM + width) / 2 * xp.log(1 + distances / (TAIL_FREEDOM - 2))
                logits = logits - self.details.sharpness * tails
            outwards = (squared_lengths(unclipped) ** 0.5 / _FAR).clip(min=1)
            whole, cells = _distances(features * outwards, stored)
            distances = whole - xp.maximum((cells * is_blank).sum(2), xp.amax(cells, 2))
            familiarity = -xp.log(xp.amin(distances, 1).clip(min=1e-3))
        positions = in_double(centred @ stored["sketch"].T)
        is_far = familiarity < -math.log(self.details.most_distance * max(1, width or 0))
        return SharedScores(centred, logits, familiarity, is_far, positions)


def _distances(features: Array, stored: dict[str, Array]) -> tuple[Array, Array]:
    """N × K squared Mahalanobis distances, and what leaving out each cell would take off."""
    offsets = in_double(features[:, stored["measures"]][:, None] - stored["means"])
    pulls = (offsets.swapaxes(0, 1) @ stored["precisions"]).swapaxes(0, 1)
    return (pulls * offsets).sum(2), pulls * pulls / stored["diagonals"]
