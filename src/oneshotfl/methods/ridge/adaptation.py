"""Self-training: unlabelled rows join the sites' sums under guessed classes, as one more site."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.methods.anchors import LEAST_ROWS, Moments
from oneshotfl.methods.ridge.accumulation import add_products, clipped
from oneshotfl.methods.ridge.pooling import USUAL_SPREAD, Pool, SiteTotal
from oneshotfl.methods.ridge.pseudo_labels import neighbours_of, pseudo_labels
from oneshotfl.methods.ridge.solution import Solution
from oneshotfl.methods.ridge.sums import Totals, pack
from oneshotfl.models.encoders.batches import Encoding

_ROUNDS = 3
_FALSE_ALARMS = 0.01
_MOST_ROWS = 5000


def adapted(
    pool: Pool, solve: Callable[[Pool], Solution], sources: Sequence[Dataset], encoding: Encoding
) -> tuple[Pool, Solution, int]:
    """The sums with the rows that were of use, their solution, and how many such rows there are."""
    for data in sources:
        if len(data) < LEAST_ROWS:
            raise OneShotError(
                data.name,
                f"has {counted(len(data), 'row')}, and adapting takes at least {LEAST_ROWS}",
                "Give more rows from that source",
            )
    features = [_features(data, encoding) for data in sources]
    with working("Adapting", _ROUNDS + 1) as advance:
        joined, solution = pool, solve(pool)
        anchors = solution.anchors(pool)
        neighbours = {
            place: neighbours_of(rows, len(pool.rows))
            for place, rows in enumerate(features)
            if anchors.shift_of(_moments(solution, rows), _FALSE_ALARMS)
        }
        advance(1)
        guesses: dict[int, Tensor] = {}
        for _ in range(_ROUNDS):
            earlier = dict(guesses)
            for place, near in neighbours.items():
                rows = features[place]
                if (labels := pseudo_labels(rows, _logits(solution, rows), near)) is not None:
                    guesses[place] = labels
            if not all(p in earlier and earlier[p].equal(own) for p, own in guesses.items()):
                joined = _joined(pool, [(features[place], own) for place, own in guesses.items()])
                solution = solve(joined)
            advance(1)
    if alike := [data.name for place, data in enumerate(sources) if place not in neighbours]:
        warn(
            f"The model is not adapted to {listing(alike)}, whose rows differ from the sites' by "
            "no more than chance and noise explain."
        )
    if unclear := [sources[place].name for place in neighbours if place not in guesses]:
        warn(
            f"The model is not adapted to {listing(unclear)}, whose rows do not fall into clusters "
            "that match its classes. Label some of them, and evaluate on those."
        )
    return joined, solution, sum(map(len, guesses.values()))


def _moments(solution: Solution, rows: Tensor) -> Moments:
    moments = Moments(solution.sketch.shape[1])
    moments.add((rows.numpy() - solution.centre) @ solution.sketch)
    return moments


def _features(data: Dataset, encoding: Encoding) -> Tensor:
    if len(data) > _MOST_ROWS:
        chosen = np.random.default_rng(0).choice(len(data), _MOST_ROWS, replace=False)
        data = data.only(np.sort(chosen), None)
    return torch.cat([clipped(rows.cpu().float()) for _, (rows,) in encoding.batches(data)])


def _logits(solution: Solution, rows: Tensor) -> Tensor:
    """For classes that are equally common."""
    return torch.from_numpy((rows.numpy() - solution.centre) @ solution.weights + solution.offsets)


def _joined(pool: Pool, sources: Sequence[tuple[Tensor, Tensor]]) -> Pool:
    total, (classes, features) = pool.total, pool.means.shape
    gram = torch.zeros(features, features)
    sums, added = np.zeros((classes, features)), []
    by_class = None if pool.class_triangles is None else pool.class_triangles.copy()
    for rows, labels in sources:
        add_products(gram, rows)
        if by_class is not None:
            by_class += [
                pack((own.T @ own).numpy()) for own in (rows[labels == k] for k in range(classes))
            ]
        np.add.at(sums, labels.numpy(), rows.numpy())
        own = np.bincount(labels.numpy(), minlength=classes).astype(float)
        added.append(SiteTotal(rows.double().sum(0).numpy(), own, 0))
    counts = np.sum([source.counts for source in added], 0)
    triangle = total.triangle + pack(gram.numpy())
    # How many noiseless rows the sites' mean of each class is worth.
    worth = pool.rows / (1 + pool.rows * features * pool.mean_noise / USUAL_SPREAD)
    whole = (worth + counts).clip(min=1e-12)
    return Pool(
        Totals(triangle, total.class_sums + sums, total.counts + counts, total.noise),
        pool.rows + counts,
        (worth[:, None] * pool.means + sums) / whole[:, None],
        pool.mean_noise * (worth / whole) ** 2,
        [*pool.sites, *added],
        by_class,
        pool.triangle_noise,
        pool.count_noise,
    )
