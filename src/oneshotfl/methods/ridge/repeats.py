"""How many times a site's rows repeat, which the receiver cannot see in the sums.

Repeats pass for evidence: λ comes out too small, and new rows are called unknown. So a file states
its `copies`, by which the receiver divides it. No row's weight in the sums depends on them.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oneshotfl.data.modalities import modality_of
from oneshotfl.data.sketches import Sketcher
from oneshotfl.formats.task import Task
from oneshotfl.privacy.budget import Budget

_SHARE, _MOST_PAIRS = 0.02, 2**27
_MOST_FEATURES, _AT_ONCE = 512, 1024
_DEVIATIONS, _LEAST_COPIES, _LEAST_CLOSENESS, _MOST_GROWTH = 3, 2, 0.35, 3
_LEAST_DISTINCT = 3
"""Rows that an average class is left with."""


def counted_copies(sketcher: Sketcher) -> int | None:
    """One row can tip this count, so only a file without noise may state it."""
    return None


def share_for(task: Task, counts: Tensor) -> float:
    """Of the default noise's μ², what `noisy_copies` takes. An ε's or a table's would drown it."""
    is_drowned = task.epsilon or modality_of(task).rows_can_coincide
    return 0 if is_drowned or task.group or counts @ counts > _MOST_PAIRS else _SHARE


def noisy_copies(
    features: Tensor,
    labels: Tensor,
    counts: Tensor,
    centres: Tensor,
    gram: Tensor,
    radius: float,
    budget: Budget,
) -> float | None:
    """Rows over distinct rows, if the noise leaves that clear.

    About their class's released centre, and whitened by the released `gram`, independent rows are
    nearly at right angles.
    """
    offsets = _compared(features).float() - _compared(centres).float()[labels]
    variances, axes = torch.linalg.eigh(_compared(_compared(gram).T).T, UPLO="U")
    edge = budget.deviation("gram") * radius**2 * math.sqrt(2 * len(axes))
    whitening = axes / variances.clamp(min=max(edge, float(variances.mean()))).sqrt()
    is_blurred = _is_blurred(centres, counts, budget.deviation("class_sums"))
    exact = _likeness(functional.normalize(offsets @ whitening.float()), labels, is_blurred)
    lengths = budget.released("copies", exact, budget.unspent, scale=math.sqrt(2))
    rows, doubt = float(counts.sum()), _DEVIATIONS * math.sqrt(2) * budget.deviation("copies")
    if lengths[1] - doubt < math.sqrt(_LEAST_COPIES * rows):
        return None
    # With k copies at a cosine c, these are (k − 1)c⁴ and (k − 1)c⁸.
    wide, narrow = (np.square(lengths) / rows - 1).tolist()
    if narrow < _LEAST_CLOSENESS * wide:  # many rows that are a little alike
        return None
    copies: float = 1 + min(max(wide, narrow) ** 2 / narrow, _MOST_GROWTH * narrow)
    copies = round(min(copies, rows / len(counts) / _LEAST_DISTINCT), 1)
    return copies if copies > 1 else None


def _compared(rows: Tensor) -> Tensor:
    """Enough of their features to tell a copy."""
    return rows[:, :: math.ceil(rows.shape[1] / _MOST_FEATURES)]


def _is_blurred(centres: Tensor, counts: Tensor, deviation: float) -> Tensor:
    """Where a centre's error is most of each row's offset, all rows point one way, as copies do."""
    noise = centres.shape[1] * (deviation / counts) ** 2
    return noise / (1 + noise) > (1 - centres.square().sum(1)) / 2


def _likeness(directions: Tensor, labels: Tensor, is_blurred: Tensor) -> NDArray[np.float64]:
    """The roots of Σ cos⁴ and Σ cos⁸ over all pairs within a class.

    Each is the length of a sum with one unit vector for each row: a tensor power of its direction,
    in its class's own space. So one row moves each by at most one, however many it is near.
    A row of a blurred class has a space to itself.
    """
    totals = np.zeros(2)
    for label in labels.unique():
        own = directions[labels == label]
        if is_blurred[label]:
            totals += len(own)
            continue
        for part in own.split(_AT_ONCE):
            powers = (part @ own.T).square_()
            totals += [float(powers.square_().sum(1).double().sum()) for _ in totals]
    return np.sqrt(totals)
