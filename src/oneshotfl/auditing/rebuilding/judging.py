"""Whether candidates are the rows that made a file, or only look like such rows.

A row is matched when a candidate is under half as far from it as the nearest unused row is. As a
control, each unused row is put to the same test against the other unused rows: what a search
matches there, it matches by chance.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from numpy.random import Generator
from torch import Tensor

MATCH = 0.5
_SIGNIFICANCE = 0.01
_COARSE = 0.1
"""If this share of unused rows has an equal among them, a guess can hit a row by luck."""
_UNMISTAKABLE = 0.1
"""Of the control's closest match: a row that near counts even if it is the only one."""
_EQUAL = 1e-5
_MOST_DISTANCE = 100.0


@dataclass(frozen=True)
class Match:
    row: int
    candidate: int
    distance: float


@dataclass(frozen=True)
class Judgement:
    """Distances from a row are shares of the distance from it to the nearest unused row."""

    matches: list[Match]
    """The used rows that count as rebuilt, nearest first."""
    matched_used: int
    matched_unused: int
    used: int
    unused: int
    closest_used: float
    """The least distance from any used row to a candidate."""
    closest_unused: float
    nearness: float
    """How far a candidate is from its nearest used row, over how far from its nearest unused one,
    among equally many of each: the geometric mean. A search that learns nothing gives about 1."""


def judge(
    candidates: Tensor,
    used: Iterable[Tensor],
    rows: int,
    unused: Tensor,
    rng: Generator,
    *,
    is_open_to_luck: bool = False,
) -> Judgement:
    """All are points, N × k. `used` comes in batches, of `rows` in all.

    With `is_open_to_luck`, an empty control is not taken to show that luck matches no row.
    """
    candidates, unused = candidates.double(), unused.double()
    equal = _EQUAL * max(float(unused.norm(dim=1).mean()), _EQUAL)
    to_used, thresholds = [], []
    for batch in used:
        to_used.append(_distances(batch.double(), candidates))
        thresholds.append(_distances(batch.double(), unused).amin(1))
    own, other = torch.cat(to_used), _distances(unused, candidates)
    control_thresholds = _distances(unused, unused).fill_diagonal_(torch.inf).amin(1)
    shares, control = (
        _shares(own, torch.cat(thresholds), equal),
        _shares(other, control_thresholds, equal),
    )

    matched, by_chance = int((shares < MATCH).sum()), int((control < MATCH).sum())
    is_coarse = float((control_thresholds <= equal).double().mean()) >= _COARSE
    count = beyond_chance(
        matched, rows, by_chance, len(unused), is_coarse=is_coarse or is_open_to_luck
    )
    if is_open_to_luck and not is_coarse:
        count = max(count, int((shares < _UNMISTAKABLE * min(1, float(control.min()))).sum()))
    nearest = shares.argsort(stable=True)[:count].tolist()
    return Judgement(
        matches=[Match(row, int(own[row].argmin()), float(shares[row])) for row in nearest],
        matched_used=matched,
        matched_unused=by_chance,
        used=rows,
        unused=len(unused),
        closest_used=float(shares.min()),
        closest_unused=float(control.min()),
        nearness=_nearness(own, other, equal, rng),
    )


def beyond_chance(
    matched: int, used: int, control: int, unused: int, *, is_coarse: bool = False
) -> int:
    """Where luck can match a row, the excess over the control counts, if Fisher's test shows it."""
    if not (control or is_coarse):
        return matched
    if (
        scipy.stats.hypergeom.sf(matched - 1, used + unused, matched + control, used)
        > _SIGNIFICANCE
    ):
        return 0
    return max(0, matched - round(control * used / unused))


def _distances(rows: Tensor, others: Tensor) -> Tensor:
    """Without any others, each row is infinitely far from one."""
    if not len(others):
        return torch.full((len(rows), 1), torch.inf)
    return torch.cat([torch.cdist(part, others).float() for part in rows.split(1024)])


def _shares(distances: Tensor, thresholds: Tensor, equal: float) -> Tensor:
    """A row that has an equal among the unused is never matched."""
    shares = distances.amin(1).clamp(min=equal) / thresholds.clamp(min=equal)
    return shares.masked_fill(thresholds.isinf(), 1).clamp(max=_MOST_DISTANCE)


def _nearness(own: Tensor, other: Tensor, equal: float, rng: Generator, draws: int = 16) -> float:
    size = min(len(own), len(other))
    logs = [
        [
            side[rng.permutation(len(side))[:size]].amin(0).clamp(equal, 1e30)
            for side in (own, other)
        ]
        for _ in range(draws)
    ]
    return float(np.exp(np.mean([float((near / far).log().mean()) for near, far in logs])))
