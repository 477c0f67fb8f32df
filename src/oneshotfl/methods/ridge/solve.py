"""From the pooled sums to a classifier, with estimates of how it scores rows it has not seen."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SKETCH = 128
_PENALTY = 0.01
_PENALTY_PER_ROW = 1e-8  # stays above the rounding of float32 sums, however many rows they hold
_MOST_LEVERAGE = 0.9
_LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class Solution:
    """Scores are (φ − centre) weights + priors, and estimate each class's 0-or-1 indicator."""

    penalty: float
    centre: Tensor
    weights: Tensor
    priors: Tensor
    own_mean: Tensor
    """For each class, the mean score that its new rows are expected to get."""
    own_deviation: Tensor
    sharpness: float
    """The factor that turns scores into logits."""
    sketch: Tensor
    """d × 128. |(φ − centre) sketch|² is a Mahalanobis distance, about 1 for a typical new row."""


def solve(gram: Tensor, class_sums: Tensor, counts: Tensor) -> Solution:
    """Ridge regression with an intercept. Overwrites `gram`.

    Raises `torch.linalg.LinAlgError` for sums that no rows could have given.
    """
    rows = float(counts.sum())
    priors, centre = counts / rows, class_sums.sum(0) / rows
    scatter = gram.addr_(centre, centre, alpha=-rows)
    moments = (class_sums - counts[:, None] * centre).T
    penalty = _PENALTY + _PENALTY_PER_ROW * rows
    regularised = scatter.clone()
    regularised.diagonal().add_(penalty)
    factor = torch.linalg.cholesky(regularised)
    weights = torch.cholesky_solve(moments, factor)

    probes = torch.from_numpy(np.random.default_rng(0).normal(size=(len(gram), SKETCH)))
    sketch = torch.linalg.solve_triangular(factor.T, probes / math.sqrt(SKETCH), upper=True)
    leverage = min(_MOST_LEVERAGE, (float((scatter @ sketch * sketch).sum()) + 1) / rows)

    # A row's leave-one-out error is its training error over (1 − leverage); use the mean leverage.
    explained = (moments * weights).sum(0)
    squared_errors = counts * (1 - priors) - 2 * explained + (scatter @ weights * weights).sum(0)
    squared_errors /= (1 - leverage) ** 2
    shortfall = ((1 - priors - explained / counts) / (1 - leverage)).clamp(0, 1)
    # Scores sum to one, so about half of a row's squared error falls on its own class. On hard
    # tasks it is more and this estimate collapses; the floor's form was chosen on validation rows.
    floor = shortfall * (1 - shortfall) / (2 * math.sqrt(len(counts)))
    variances = (squared_errors / (2 * counts) - shortfall**2).clamp(min=_LEAST_VARIANCE)
    variance = float(priors @ variances)
    # The bar is on the top score, which on those tasks varies less than the true class's score.
    top_variances = variances.clamp(min=variance).maximum(floor / 3)
    return Solution(
        penalty=penalty,
        centre=centre,
        weights=weights,
        priors=priors,
        own_mean=1 - shortfall,
        own_deviation=top_variances.sqrt(),
        sharpness=_sharpness(
            float(priors @ shortfall), max(variance, float(priors @ floor)), len(counts)
        ),
        sketch=sketch * math.sqrt((1 - leverage) / leverage),
    )


def _sharpness(shortfall: float, variance: float, classes: int) -> float:
    """The logit slope if scores were Gaussian: the gap from own to other score, over variance."""
    others = max(1, classes - 1)
    gap = 1 - shortfall - shortfall / others
    return max(1.0, gap / (variance * (1 + 1 / others)))
