"""A table's classifier: logistic regression on stand-in rows that have the shrunk moments.

Discriminant analysis takes columns to be Gaussian, and so overstates a rare yes-or-no column. The
stand-ins keep such columns yes or no. Where the files hold products for each class, measurements
are judged by quadratic discriminant analysis instead.
"""

import math

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.arrays import Floats
from oneshotfl.encoders.columns import Layout
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import chance_of_a_gap, shrunk_covariance, shrunk_means
from oneshotfl.methods.ridge.solution import Gaussians, Solution, random_directions
from oneshotfl.methods.ridge.sums import unpack

MOST_CLASSES = 100
_STAND_INS, _LEAST_STAND_INS = 8000, 200
_CORRELATION_VARIANCE = 0.03
_SEPARATION = 0.5
"""A first guess at a class's squared Mahalanobis distance from the centre."""
_COEFFICIENT_VARIANCE = 0.3
"""Of the prior on the log-odds for one unit of a prepared value."""
_SHARE_FLOOR = 0.3
_EIGENVALUE_FLOOR, _CLASS_FLOOR = 0.25, 1.3
"""In errors of an eigenvalue, for the common covariance and for a class's own."""
_ROUNDING = 1e-3
_RARE = 0.1
"""The variance under which a yes-or-no feature is a rare value."""


def table_solution(pool: Pool, layout: Layout) -> Solution:
    """All the work is in units of prepared values, where a yes-or-no feature moves by one."""
    step, rows = layout.step, pool.rows
    means, noise = pool.means / step, pool.mean_noise / step**2
    lows = np.array([feature.low for feature in layout.features])
    covariance = _covariance(pool, layout, lows)
    variances, axes = np.linalg.eigh(covariance)
    # Coefficients drawn from N(0, τ²) give the means a prior covariance of τ²C².
    prior = _SEPARATION * variances**2 / variances.sum()
    centre, _, offsets, _ = shrunk_means(
        means @ axes, noise[:, None] + variances / rows[:, None], [prior]
    )
    centre, offsets = axes @ centre, offsets @ axes.T
    # That prior is too tight for a rare value, which may multiply a risk many times.
    errors = noise[:, None] + covariance.diagonal() / rows[:, None]
    is_rare = covariance.diagonal() < _RARE
    offsets += is_rare * chance_of_a_gap(means, errors) * (means - centre - offsets)

    def logistic(places: NDArray[np.int64]) -> tuple[Floats, Floats]:
        weights, inner = np.zeros(offsets.T.shape), covariance[np.ix_(places, places)]
        weights[places], intercepts = _logistic(
            offsets[:, places], inner, (lows - centre)[places], rows
        )
        return weights / step, intercepts

    linear, measures = logistic(np.arange(len(lows))), layout.places("measure")
    own, rest = covariance[np.ix_(measures, measures)][None], linear
    if pool.class_triangles is not None and len(measures):
        own = _class_covariances(pool, measures, own[0] * step**2) / step**2
        weights, intercepts = logistic(np.setdiff1d(np.arange(len(lows)), measures))
        rest = weights, intercepts
    whole = covariance + offsets.T @ offsets / len(rows)
    # In the sketch, a rare value alone must not make a row far.
    values, vectors = np.linalg.eigh(whole + _RARE / 2 * np.diag(~np.isnan(lows)))
    whitening = vectors / np.sqrt(
        values * np.trace(np.linalg.solve((vectors * values) @ vectors.T, whole))
    )
    return Solution(
        centre * step,
        *linear,
        sketch=whitening @ random_directions(len(lows)) / step,
        gaussians=Gaussians(
            (centre + offsets)[:, measures] * step, np.linalg.inv(own) / step**2, *rest
        ),
    )


def _covariance(pool: Pool, layout: Layout, lows: Floats) -> Floats:
    """Within classes, shrunk towards that of independent columns."""
    total, features, step = pool.total, len(lows), layout.step
    counts, rows = total.counts.clip(min=1), float(total.counts.clip(min=1).sum())
    # Taking out a noisy mean takes out its noise too, which the last term puts back.
    seen = unpack(total.triangle, features) - (total.class_sums.T / counts) @ total.class_sums
    seen = (seen + np.eye(features) * (counts @ pool.mean_noise)) / rows / step**2

    # A yes-or-no feature's variance follows from its mean, which has far less noise.
    weights = pool.rows / pool.rows.sum()
    error = math.sqrt(weights**2 @ pool.mean_noise) / step
    least = min(0.5, _SHARE_FLOOR * error + 0.1 / rows)
    shares = np.nan_to_num(weights @ pool.means / step - lows).clip(least, 1 - least)
    target = np.diag(np.where(np.isnan(lows), layout.variances, shares * (1 - shares)))
    values = layout.places("value")  # of which a row has only one for each column
    are_rivals = (layout.columns[values, None] == layout.columns[values]) & ~np.eye(
        len(values), dtype=bool
    )
    target[np.ix_(values, values)] -= are_rivals * np.outer(shares[values], shares[values])

    noise = (total.noise.get("gram", 0) / rows / step**2) ** 2
    covariance, doubt = shrunk_covariance(seen, target, noise, _CORRELATION_VARIANCE)
    scales = np.sqrt(np.outer(target.diagonal(), target.diagonal()))
    values, axes = np.linalg.eigh(covariance / scales)
    return np.asarray(
        (axes * values.clip(min=_EIGENVALUE_FLOOR * doubt + _ROUNDING)) @ axes.T * scales
    )


def _class_covariances(pool: Pool, places: NDArray[np.int64], common: Floats) -> Floats:
    """Each moves from the `common` one by the share of its difference that is not noise or luck."""
    assert pool.class_triangles is not None
    total, width = pool.total, len(places)
    counts, grid = total.counts.clip(min=1), np.ix_(places, places)
    means = total.class_sums[:, places] / counts[:, None]
    seen = np.array([unpack(own, pool.means.shape[1])[grid] for own in pool.class_triangles])
    seen = seen / counts[:, None, None] - means[:, :, None] * means[:, None]
    differences = seen + pool.mean_noise[:, None, None] * np.eye(width) - common
    noise = pool.triangle_noise / counts**2 * width * (width + 1) / 2
    errors = noise + (np.trace(common) ** 2 + np.square(common).sum()) / counts
    signal = max(0, np.average(np.square(differences).sum((1, 2)) - errors, weights=errors**-2))
    kept = signal / (signal + errors)
    values, axes = np.linalg.eigh(common + kept[:, None, None] * differences)
    floors = (_CLASS_FLOOR * kept * np.sqrt(noise / width))[:, None]
    values = (values + np.hypot(values, 2 * floors)) / 2
    return np.asarray((axes * values[:, None]) @ axes.swapaxes(1, 2) + _ROUNDING * common)


def _logistic(
    means: Floats, covariance: Floats, lows: Floats, rows: Floats
) -> tuple[Floats, Floats]:
    """The weights and the intercepts, for classes that are equally common."""
    classes, features = means.shape
    if classes == 1:
        return np.zeros((features, 1)), np.zeros(1)
    from sklearn.linear_model import LogisticRegression

    each = max(_LEAST_STAND_INS, _STAND_INS // classes)
    stand_ins = np.concatenate([_drawn(mean, covariance, lows, each) for mean in means])
    model = LogisticRegression(C=_COEFFICIENT_VARIANCE, max_iter=1000)
    scales = np.sqrt(_RARE / (covariance.diagonal() + _RARE / 20)).clip(min=1)  # a wider prior
    model.fit(stand_ins * scales, np.arange(classes).repeat(each), rows.repeat(each) / each)
    weights, intercepts = model.coef_ * scales, model.intercept_
    if classes == 2:
        weights, intercepts = (
            np.concatenate([-weights, weights]) / 2,
            np.append(-intercepts, intercepts) / 2,
        )
    return weights.T, intercepts - np.log(rows)


def _drawn(mean: Floats, covariance: Floats, lows: Floats, count: int) -> Floats:
    """Feature by feature, each from its linear prediction by those before it."""
    rng, factor = np.random.default_rng(0), np.linalg.cholesky(covariance)
    slopes = factor / factor.diagonal()
    values, residuals = np.zeros((2, len(mean), count))
    for at, low in enumerate(lows):
        predicted = mean[at] + slopes[at, :at] @ residuals[:at]
        if math.isnan(low):
            values[at] = predicted + factor[at, at] * rng.normal(size=count)
        else:  # systematic sampling, so that a rare value comes as often as it should
            order = rng.permutation(count)
            totals = np.floor((predicted[order] - low).clip(0, 1).cumsum() + rng.random())
            values[at, order] = low + np.diff(totals, prepend=0)
        residuals[at] = values[at] - predicted
    return np.asarray(values.T - values.mean(1) + mean)
