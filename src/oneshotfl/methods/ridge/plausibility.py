"""Whether sums could have come from real rows, whose features are of at most unit length.

Each test is a proof, with room for rounding and for six deviations of any declared noise.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError
from oneshotfl.formats.container import StoredFile, Tensors
from oneshotfl.methods.ridge.sums import Totals, diagonal_places, totals_of, unpack

_ROUNDING = 1e-4
_DEVIATIONS = 6
_DIRECTIONS, _MOST_UNPACKED = 24, 256
IMPOSSIBLE = "sums cannot have come from real rows"


def check_plausible(file: StoredFile, tensors: Tensors) -> None:
    if not file.card.is_masked and (fault := impossibility(totals_of(file, tensors))):
        raise OneShotError(file.path, f"its {IMPOSSIBLE}: {fault}", "Ask the site about it")


def impossibility(sums: Totals) -> str | None:
    features = sums.class_sums.shape[1]
    gram_noise, sum_noise, count_noise = (
        sums.noise.get(n, 0) for n in ("gram", "class_sums", "counts")
    )
    most_rows = sums.counts * (1 + _ROUNDING) + (_DEVIATIONS * count_noise + 0.5) * bool(
        count_noise
    )
    sum_slack = sum_noise * (math.sqrt(features) + _DEVIATIONS) + _ROUNDING
    class_sums = sums.class_sums.astype(np.float64)
    if (np.linalg.norm(class_sums, axis=1) > most_rows + sum_slack).any():
        return "a class's sum is longer than its number of rows allows"
    trace = sums.triangle[diagonal_places(features)].sum(dtype=np.float64)
    # Undoing a site's centring brings the noise of each class's sum and count into its squares.
    centring = len(class_sums) * (2 * sum_slack + _DEVIATIONS * count_noise)
    if trace > most_rows.sum() + _DEVIATIONS * gram_noise * math.sqrt(features) + centring:
        return "the squares of its features add up to more than its number of rows"

    most_rows, sum_slack = most_rows.clip(min=1), sum_slack + _DEVIATIONS * count_noise
    direction, square = _least_spread(sums.triangle, class_sums / np.sqrt(most_rows)[:, None])
    means = ((np.abs(class_sums @ direction) - sum_slack).clip(min=0) ** 2 / most_rows).sum()
    slack = gram_noise * (math.sqrt(2 * features) + 2 * _DEVIATIONS) + _ROUNDING * most_rows.sum()
    return None if square + slack >= means else "its rows would have a negative variance"


def _product_with(triangle: NDArray[np.floating], features: int) -> Callable[[Floats], Floats]:
    if features <= _MOST_UNPACKED:  # as for a table, which then need not wait for SciPy to load
        return unpack(triangle, features).dot
    from scipy.linalg.blas import get_blas_funcs

    product = get_blas_funcs("spmv", (triangle,))
    return lambda vector: np.asarray(product(features, 1, triangle, vector, lower=1), np.float64)


def _least_spread(
    triangle: NDArray[np.floating], means: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float]:
    """A direction v in which rows vary least within their classes, by Lanczos; and vᵀ G v."""
    features = means.shape[1]
    gram_times = _product_with(triangle, features)
    basis, images = np.zeros((0, features)), []
    rng = np.random.default_rng(0)
    vector: NDArray[np.float64] = rng.normal(size=(features,))
    for _ in range(min(_DIRECTIONS, features)):
        vector = vector / (np.linalg.norm(vector) or 1) + 1e-8 * rng.normal(size=features)
        for _ in range(2):
            vector = vector - basis.T @ (basis @ vector)
        basis = np.vstack([basis, vector / np.linalg.norm(vector)])
        vector = np.nan_to_num(gram_times(basis[-1]), posinf=1e38, neginf=-1e38)
        vector -= means.T @ (means @ basis[-1])
        images.append(vector)
    projected = basis @ np.array(images).T
    direction = basis.T @ np.linalg.eigh(projected + projected.T)[1][:, 0]
    return direction, float(direction @ gram_times(direction))
