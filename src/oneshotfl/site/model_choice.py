"""Choosing how a new task classifies a table, from the sample.

Straight boundaries bear noise best, so curved ones must earn their place by cross-validation.
"""

import math

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import load_encoder
from oneshotfl.formats.task import Task
from oneshotfl.methods import family_of
from oneshotfl.methods.ridge.sums import suits_quadratic

_WAVES = 256
_LEAST_ROWS, _MOST_ROWS = 50, 2000
_PENALTIES = (0.01, 0.1, 1, 10)
_CLEAR_SHARE, _CLEAR_GAIN = 0.25, 0.1
"""Of the plain encoder's squared error, and of the labels' variance, that curves must remove."""
_SLIGHT = 0.25
"""A smaller gain comes and goes with the sample, and would cost the model its odds ratios."""
_SMALL_SAMPLE = 1000
"""A larger one shows that there are rows enough to outweigh noise, so a smaller gain will do."""


def with_suited_model(task: Task, sample: Dataset | None) -> Task:
    """For a task whose encoder was left to the default."""
    if task.table is None or task.table.texts or not family_of(task.method).sends_sums:
        return task
    columns = task.model_copy(update={"encoder": modality_of(task).default_encoder})
    if task.exact:  # random features then cost little, so a slight gain will do
        return task if sample is None or _curves_gain(columns, sample) > _SLIGHT else columns
    classes = max(len(task.classes), len(sample.labels.classes) if sample else 0)
    if suits_quadratic(task) and (classes > 2 or (sample and _curves_gain(task, sample) > 1)):
        return task.model_copy(update={"classifier": "quadratic"})
    return task


def _curves_gain(task: Task, sample: Dataset) -> float:
    """What random features take off the error of the columns alone, where 1 is a clear gain."""
    labels = sample.labels.indices
    chosen = np.random.default_rng(0).permutation(len(labels)) < _MOST_ROWS
    labels = np.unique(labels[chosen], return_inverse=True)[1]
    if len(labels) < _LEAST_ROWS or not labels.any():
        return 0.5
    rows = np.concatenate([batch[chosen[at]] for at, batch in sample.batches("Trying encoders")])
    targets = np.eye(labels.max() + 1)[labels]
    columns = load_encoder(task).encode(rows).astype(float)
    straight, curved = (_unexplained(one, targets) for one in (columns, _with_waves(columns)))
    needed = max(_CLEAR_SHARE * straight, _CLEAR_GAIN)
    return (straight - curved) / needed / min(1, math.sqrt(_SMALL_SAMPLE / len(sample)))


def _with_waves(columns: Floats) -> Floats:
    """Adds random Fourier features (Rahimi and Recht, 2007), as wide as the rows' own spread."""
    rng, spread = np.random.default_rng(0), math.sqrt(columns.var(0).sum()) or 1
    frequencies = rng.normal(size=(columns.shape[1], _WAVES)) * rng.uniform(1, 2, _WAVES) / spread
    waves = np.cos(columns @ frequencies + rng.uniform(0, 2 * math.pi, _WAVES))
    return np.hstack([columns, waves / math.sqrt(_WAVES / 2)])


def _unexplained(features: Floats, targets: Floats) -> float:
    """Ridge regression's least leave-one-out squared error, over the targets' variance."""
    features, targets = features - features.mean(0), targets - targets.mean(0)
    variances, axes = np.linalg.eigh(features.T @ features)
    features = features @ axes

    def error(penalty: float) -> float:
        solved = features / (variances + penalty)
        leverage = (solved * features).sum(1, keepdims=True) + 1 / len(features)
        residuals = targets - solved @ (features.T @ targets)
        return float(np.square(residuals / (1 - leverage)).sum())

    return min(map(error, _PENALTIES)) / float(np.square(targets).sum())
