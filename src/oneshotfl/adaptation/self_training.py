"""Self-training: unlabelled rows join the sites' sums under guessed classes, as one more site."""

from collections.abc import Sequence

import numpy as np

from oneshotfl.adaptation.pseudo_labels import neighbours_of, pseudo_labels
from oneshotfl.common.arrays import Floats, Prepared
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.progress import working
from oneshotfl.common.wording import counted, listing
from oneshotfl.data import Dataset
from oneshotfl.data.dataset import Indices
from oneshotfl.diagnostics.shift import LEAST_ROWS, Moments, shift_of
from oneshotfl.encoders.batches import Encoding
from oneshotfl.formats.container import StoredFile
from oneshotfl.methods.interface import Choices, Payload
from oneshotfl.methods.ridge import Pooled
from oneshotfl.methods.ridge.accumulation import add_products, clipped
from oneshotfl.methods.ridge.pooling import USUAL_SPREAD, Pool, SiteTotal
from oneshotfl.methods.ridge.solution import Solution
from oneshotfl.methods.ridge.sums import Totals, pack

_ROUNDS = 3
_FALSE_ALARMS = 0.01
_MOST_ROWS = 5000


def self_trained(
    files: Sequence[StoredFile],
    classes: Sequence[str],
    choices: Choices,
    sources: Sequence[Dataset],
    device: str,
) -> Payload:
    """As `Ridge.combine`, with unlabelled rows from each place where the model will be used."""
    pooled, encoding = Pooled(files, classes, choices), Encoding(files[0].card.task, device, None)
    pool, solve = pooled.pool, pooled.solved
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
            if shift_of(anchors, _moments(solution, rows), _FALSE_ALARMS)
        }
        advance(1)
        guesses: dict[int, Indices] = {}
        for _ in range(_ROUNDS):
            earlier = dict(guesses)
            for place, near in neighbours.items():
                rows = features[place]
                if (labels := pseudo_labels(rows, _logits(solution, rows), near)) is not None:
                    guesses[place] = labels
            if not all(p in earlier and (earlier[p] == own).all() for p, own in guesses.items()):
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
    return pooled.model(joined, solution, sum(map(len, guesses.values())))


def _moments(solution: Solution, rows: Prepared) -> Moments:
    moments = Moments(solution.sketch.shape[1])
    moments.add((rows - solution.centre) @ solution.sketch)
    return moments


def _features(data: Dataset, encoding: Encoding) -> Prepared:
    if len(data) > _MOST_ROWS:
        chosen = np.random.default_rng(0).choice(len(data), _MOST_ROWS, replace=False)
        data = data.only(np.sort(chosen), None)
    return np.concatenate([clipped(rows) for _, (rows,) in encoding.batches(data)])


def _logits(solution: Solution, rows: Prepared) -> Floats:
    """For classes that are equally common."""
    return np.asarray((rows - solution.centre) @ solution.weights + solution.offsets)


def _joined(pool: Pool, sources: Sequence[tuple[Prepared, Indices]]) -> Pool:
    total, (classes, features) = pool.total, pool.means.shape
    gram = np.zeros((features, features), np.float32)
    sums, added = np.zeros((classes, features)), []
    by_class = None if pool.class_triangles is None else pool.class_triangles.copy()
    for rows, labels in sources:
        add_products(gram, rows)
        if by_class is not None:
            by_class += [pack(own.T @ own) for own in (rows[labels == k] for k in range(classes))]
        np.add.at(sums, labels, rows)
        own = np.bincount(labels, minlength=classes).astype(float)
        added.append(SiteTotal(rows.sum(0, np.float64), own, 0))
    counts = np.sum([source.counts for source in added], 0)
    triangle = total.triangle + pack(gram)
    # How many noiseless rows the sites' mean of each class is worth.
    effective = pool.rows / (1 + pool.rows * features * pool.mean_noise / USUAL_SPREAD)
    whole = (effective + counts).clip(min=1e-12)
    return Pool(
        Totals(triangle, total.class_sums + sums, total.counts + counts, total.noise),
        pool.rows + counts,
        (effective[:, None] * pool.means + sums) / whole[:, None],
        pool.mean_noise * (effective / whole) ** 2,
        [*pool.sites, *added],
        by_class,
        pool.triangle_noise,
        pool.count_noise,
    )
