"""Whether an attack's candidates are the rows that made a file, or only look like such rows.

A row is matched when a candidate is under half as far from it as the nearest unused row is. As a
control, each unused row is put to the same test against the other unused rows: what an attack
matches there, it matches by chance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import scipy
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from oneshotfl.data import Dataset

Shown = NDArray[np.uint8] | str
"""A row as a report shows it: an H × W × 3 picture, or text with a line for each cell."""

MOST_DISTANCE = 100.0
_MATCH, _SIGNIFICANCE, _MOST_UNUSED = 0.5, 0.01, 5000
_COARSE = 0.1
"""If this share of unused rows has an equal among them, a guess can hit a row by chance."""
_UNMISTAKABLE = 0.1
"""A row that is this much closer than the control's closest counts, even if it is the only one."""


@dataclass(frozen=True)
class Reconstruction:
    """Distances from a row are shares of the distance from it to the nearest unused row."""

    method: str
    """What was searched for, or why no search was made."""
    used: int = 0
    unused: int = 0
    matched_used: int = 0
    """Rows with a candidate at a distance under 0.5, before chance is allowed for."""
    matched_unused: int = 0
    closest_used: float | None = None
    closest_unused: float | None = None
    nearness: float | None = None
    """Candidates' distance from used rows over that from unused ones: about 1 with no leak."""


@dataclass(frozen=True, eq=False)
class RebuiltRow:
    id: str
    original: Shown
    rebuilt: Shown
    distance: float


@dataclass(frozen=True)
class Findings:
    figures: Reconstruction
    rows: list[RebuiltRow] = field(default_factory=list)
    """The used rows that count as rebuilt, nearest first."""


def judge(
    method: str,
    candidates: Tensor,
    used: Dataset,
    unused: Dataset,
    rng: Generator,
    points: Callable[[Tensor], Tensor],
    shown: Callable[[Tensor], Shown],
    *,
    has_few_values: bool = False,
) -> Findings:
    """`points` gives prepared rows the N × k coordinates between which distance is taken.

    Where rows have few values, an empty control does not show that chance matches no row.
    """
    guesses = points(candidates).double()
    sample = unused.at(np.sort(rng.permutation(len(unused))[:_MOST_UNUSED]))
    others = torch.cat([points(rows).double() for rows in _batches(sample)])
    tolerance = 1e-5 * max(float(others.norm(dim=1).mean()), 1e-5)

    def relative(to_guesses: Tensor, to_unused: Tensor) -> Tensor:
        """A row that has an equal among the unused is never matched."""
        shares = to_guesses.amin(1).clamp(min=tolerance) / to_unused.clamp(min=tolerance)
        return shares.clamp(max=MOST_DISTANCE)

    own_parts, share_parts = [], []
    for batch in (points(rows).double() for rows in _batches(used)):
        own_parts.append(torch.cdist(batch, guesses).float())
        share_parts.append(relative(own_parts[-1], torch.cdist(batch, others).amin(1)))
    own, shares, other = torch.cat(own_parts), torch.cat(share_parts), torch.cdist(others, guesses)
    spacings = torch.cdist(others, others).fill_diagonal_(torch.inf).amin(1)
    control = relative(other, spacings)

    matched, by_chance = int((shares < _MATCH).sum()), int((control < _MATCH).sum())
    is_coarse = float((spacings <= tolerance).double().mean()) >= _COARSE
    count = matched
    if by_chance or is_coarse or has_few_values:
        count = beyond_chance(matched, len(used), by_chance, len(others))
    if has_few_values and not is_coarse:
        count = max(count, int((shares < _UNMISTAKABLE * min(1, float(control.min()))).sum()))
    rows = np.sort(shares.argsort(stable=True)[:count].numpy())
    originals = (row for batch in _batches(used.at(rows)) for row in batch) if count else ()
    rebuilt = []
    for row, original in zip(rows.tolist(), originals, strict=True):
        pair = shown(original), shown(candidates[own[row].argmin()])
        rebuilt.append(RebuiltRow(str(used.ids[row]), *pair, float(shares[row])))
    closest = float(shares.min()), float(control.min())
    nearness = _nearness(own.clamp(min=tolerance), other.clamp(min=tolerance), rng)
    return Findings(
        Reconstruction(method, len(used), len(others), matched, by_chance, *closest, nearness),
        sorted(rebuilt, key=lambda row: row.distance),
    )


def beyond_chance(matched: int, used: int, control: int, unused: int) -> int:
    """The excess of matches over the control's, if Fisher's exact test shows one."""
    chance = scipy.stats.hypergeom.sf(matched - 1, used + unused, matched + control, used)
    return max(0, matched - round(control * used / unused)) if chance <= _SIGNIFICANCE else 0


def _batches(data: Dataset) -> Iterator[Tensor]:
    return (torch.from_numpy(rows) for _, rows in data.batches("Comparing rows", 256))


def _nearness(own: Tensor, other: Tensor, rng: Generator) -> float:
    """Each candidate's distance to its nearest used row over that to its nearest unused one.

    It is the geometric mean, over samples of equally many rows from both.
    """
    size = min(len(own), len(other))

    def mean_log(side: Tensor) -> float:
        samples = (side[rng.permutation(len(side))[:size]] for _ in range(16))
        return float(np.mean([sample.amin(0).log().mean() for sample in samples]))

    return float(np.exp(mean_log(own) - mean_log(other)))
