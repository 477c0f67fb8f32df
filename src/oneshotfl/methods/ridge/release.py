"""From a site's rows to noisy sums, and from those to its file."""

import math

import numpy as np
import torch
from torch import Tensor

from oneshotfl.data import Dataset
from oneshotfl.data.modalities import modality_of
from oneshotfl.formats.container import Tensors
from oneshotfl.formats.task import Task
from oneshotfl.methods.interface import SiteOptions
from oneshotfl.methods.ridge.accumulation import (
    ROWS_PER_UPDATE,
    add_products,
    clipped,
    collected,
    summed,
    weight_roots,
)
from oneshotfl.methods.ridge.sums import diagonal_places, pack
from oneshotfl.models.training.checkpoints import Stage
from oneshotfl.privacy.accountant import Accountant, Released

_MOST_HELD_VALUES = 2**28
_LEAST_SPREAD = 0.02


def release_sums(data: Dataset, task: Task, options: SiteOptions) -> None:
    """Σ φφᵀ gets the modality's share of what the counts left, and the class sums get the rest."""
    stage, encoding = Stage(options.monitor.checkpoints), options.encoding(task)
    accountant, features = options.accountant, encoding.encoder.features
    sums_share = (1 - modality_of(task).gram_share) * accountant.unspent
    if not _is_centred(task, accountant.released, features):
        gram, class_sums = summed(data, encoding, stage, clip=not task.exact)
        accountant.release("class_sums", class_sums.numpy(), sums_share)
        _release_gram(gram, accountant, 1)
        return
    whole = collected(data, encoding, stage), torch.from_numpy(data.labels.indices)
    parts = (part.split(ROWS_PER_UPDATE) for part in (*whole, weight_roots(data)))
    batches = list(zip(*parts, strict=True))
    class_sums = torch.zeros(len(data.labels.classes), features, dtype=torch.float64)
    for rows, places, roots in batches:
        class_sums.index_add_(0, places, clipped(rows.double()) * roots.square())
    accountant.release("class_sums", class_sums.numpy(), sums_share)
    centres, radius = _class_centres(accountant.released)
    gram = torch.zeros(features, features, dtype=torch.float64, device=encoding.device)
    for rows, places, roots in batches:
        offsets = clipped(rows.float()) - centres.float()[places]
        add_products(gram, (clipped(offsets, radius) * roots.float()).to(encoding.device))
    _release_gram(gram.cpu(), accountant, radius)


def sums_of(task: Task, released: Released) -> tuple[Tensors, float | None]:
    """The sums about the origin, which add up across sites, and any radius that rows had."""
    triangle, class_sums = released.values["gram"].copy(), released.values["class_sums"]
    features, radius = class_sums.shape[1], None
    triangle[diagonal_places(features)] *= math.sqrt(2)
    if _is_centred(task, released, features):
        centres, radius = _class_centres(released)
        counts = torch.from_numpy(released.counts).clamp(min=1)
        half = torch.from_numpy(class_sums) - counts[:, None] * centres / 2
        triangle += pack(torch.cat([half, centres]).T @ torch.cat([centres, half]))
    return {"gram": triangle, "class_sums": class_sums}, radius


def _is_centred(task: Task, released: Released, features: int) -> bool:
    """Much of a feature's length is its class's mean, and noise is scaled to that length.

    So the class sums go first, and each row is clipped about the centre that they make public. A
    masked site's noise may be only a share, so nothing may be steered by its noisy sums.
    """
    return not (task.exact or task.secure) and released.people * features <= _MOST_HELD_VALUES


def _class_centres(released: Released) -> tuple[Tensor, float]:
    """Each class's mean, shrunk as far as it is noise; and a typical row's distance from it."""
    class_sums, deviation = released.values["class_sums"], released.deviations["class_sums"]
    counts, features = torch.from_numpy(released.counts).clamp(min=1), class_sums.shape[1]
    noise = (features + 3 * math.sqrt(2 * features)) * deviation**2
    kept = (1 - noise / np.square(class_sums).sum(1, keepdims=True)).clip(min=0)
    centres = clipped(torch.from_numpy(kept * class_sums) / counts[:, None])
    spread = float(counts @ (1 - centres.square().sum(1)) / counts.sum())
    return centres, math.sqrt(min(1, spread + _LEAST_SPREAD))


def _release_gram(gram: Tensor, accountant: Accountant, radius: float) -> None:
    """Each entry above the diagonal stands for two of the matrix, and needs half the variance."""
    triangle = pack(gram)
    triangle[diagonal_places(len(gram))] /= math.sqrt(2)
    accountant.release("gram", triangle, accountant.unspent, radius**2 / math.sqrt(2))
