"""A fitted classifier, before it is cut down to a model's classes and written."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.methods.interface import Anchors
from oneshotfl.methods.ridge.pooling import Pool

SKETCH = 128
_ERRORS_ALLOWED = 2


class OwnScores(NamedTuple):
    """What each class's new rows are expected to score for it."""

    means: Floats
    deviations: Floats


class Gaussians(NamedTuple):
    """Of a table's c measurements."""

    means: Floats
    precisions: Floats
    """1 × c × c, or one for each class, which then judges the class too."""


class Optimism(NamedTuple):
    """How much better the sites' own rows are scored than they would be if each were left out."""

    own_logits: Floats
    """By class: what a row adds to its own logit, through its class's mean."""
    leverage: float
    """The share by which it draws its logits towards those of its class, through the covariance."""


@dataclass(frozen=True)
class Solution:
    """(φ − centre) weights + intercepts is each class's log-likelihood, up to a shared term.

    Where each class has a Gaussian of its own, that adds the measurements' part.
    """

    centre: Floats
    weights: Floats
    intercepts: Floats
    sketch: Floats
    """d × 128. |(φ − centre) sketch|² is a Mahalanobis distance, about 1 for a typical new row."""
    optimism: Optimism
    own: OwnScores | None = None
    gaussians: Gaussians | None = None

    def anchors(self, pool: Pool) -> Anchors:
        """Where the sites' rows lie in the sketch."""
        sketch, centre = self.sketch, self.centre
        means, gain = (pool.means - centre) @ sketch, float(np.square(sketch).sum())
        errors = 1 / pool.rows.clip(min=1) + gain * pool.mean_noise
        reach = 0.0
        for site in pool.sites:
            if (rows := site.counts.sum()) >= 1:
                offset = (site.sums / rows - centre) @ sketch - site.counts @ means / rows
                error = 1 / rows + gain * site.variance / rows**2
                reach = max(reach, float(offset @ offset - _ERRORS_ALLOWED * error))
        return Anchors(means, errors, reach)


def random_directions(features: int) -> Floats:
    """d × 128, which keep a vector's length: exactly for few features, and else on average."""
    if features <= SKETCH:
        return np.eye(features, SKETCH)
    signs: Floats = np.random.default_rng(0).choice([-1.0, 1.0], (features, SKETCH))
    return signs / math.sqrt(SKETCH)
