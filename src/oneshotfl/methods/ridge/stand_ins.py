"""A table's classifier: logistic regression on stand-in rows that have the shrunk moments.

Discriminant analysis takes columns to be Gaussian, and so overstates a rare yes-or-no column. The
stand-ins keep such columns yes or no. Where the files hold products for each class, measurements
are judged by quadratic discriminant analysis instead.
"""

import math

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.data.dataset import Indices
from oneshotfl.encoders.columns import Layout
from oneshotfl.methods.ridge import moments
from oneshotfl.methods.ridge.logistic import fit_logistic
from oneshotfl.methods.ridge.pooling import Pool
from oneshotfl.methods.ridge.shrinkage import chance_of_a_gap, shrunk_means
from oneshotfl.methods.ridge.solution import Gaussians, Optimism, Solution, random_directions
from oneshotfl.methods.ridge.sums import unpack

MOST_CLASSES = 100
_STAND_INS, _LEAST_STAND_INS = 8000, 200
_SEPARATION = 0.5
"""A first guess at a class's squared Mahalanobis distance from the centre."""
_COEFFICIENT_VARIANCE = 0.3
"""Of the prior on the log-odds for one unit of a prepared value."""
_CLASS_FLOOR = 1.3
"""In errors of an eigenvalue of a class's own covariance."""
_RARE = 0.1
"""The variance under which a yes-or-no feature is a rare value."""


def table_solution(pool: Pool, layout: Layout) -> Solution:
    """All the work is in units of prepared values, where a yes-or-no feature moves by one."""
    step, rows, lows = layout.step, pool.rows, moments.lows_of(layout)
    means, noise, shares = pool.means / step, pool.mean_noise / step**2, rows / rows.sum()
    target = moments.independent_covariance(
        layout, shares @ means, math.sqrt(shares**2 @ noise), pool.total.counts.clip(min=1).sum()
    )
    covariance, _ = moments.regularised(
        moments.within_covariance(pool, step), target, moments.covariance_noise(pool, step)
    )
    centre, offsets, freedom = _class_means(means, noise, rows, covariance)
    leverage = float(freedom.mean() / max(rows.sum(), 2 * freedom.mean()))

    def logistic(places: Indices) -> tuple[Floats, Floats]:
        weights, inner = np.zeros(offsets.T.shape), covariance[np.ix_(places, places)]
        # The prior is wider for a rare value.
        variances = _COEFFICIENT_VARIANCE * (_RARE / (inner.diagonal() + _RARE / 20)).clip(min=1)
        drawn = stand_ins(offsets[:, places], inner, (lows - centre)[places])
        weights[places], intercepts = fit_stand_ins(drawn, rows, variances)
        return weights / step, intercepts

    measures, linear = layout.places("measure"), np.arange(len(lows))
    covariances = covariance[np.ix_(measures, measures)][None]
    if pool.class_triangles is not None and len(measures):
        covariances, kept = _class_covariances(pool, measures, covariances[0] * step**2)
        covariances, linear = covariances / step**2, np.setdiff1d(linear, measures)
        freedom = freedom + kept * len(measures) * (len(measures) + 1) / 2
    return Solution(
        centre * step,
        *logistic(linear),
        sketch=_sketch(covariance + offsets.T @ offsets / len(rows), lows) / step,
        optimism=Optimism(freedom / np.maximum(rows, 1), leverage),
        gaussians=Gaussians(
            (centre + offsets)[:, measures] * step, np.linalg.inv(covariances) / step**2
        ),
    )


def stand_ins(means: Floats, covariance: Floats, lows: Floats) -> Floats:
    """K × n × d rows with these class means. A feature with a `low` is that, or one more.

    Each feature is drawn about its linear prediction from those before it.
    """
    count, factor = max(_LEAST_STAND_INS, _STAND_INS // len(means)), np.linalg.cholesky(covariance)
    rng, slopes = np.random.default_rng(0), factor / factor.diagonal()
    values, residuals = np.zeros((2, len(lows), len(means), count))
    for at, low in enumerate(lows):
        predicted = means[:, [at]] + np.tensordot(slopes[at, :at], residuals[:at], 1)
        if math.isnan(low):
            values[at] = predicted + factor[at, at] * rng.normal(size=count)
        else:  # systematic sampling, so that a rare value comes as often as it should
            order = rng.permutation(count)
            totals = np.floor((predicted[:, order] - low).clip(0, 1).cumsum(1) + rng.random())
            values[at][:, order] = low + np.diff(totals, prepend=0)
        residuals[at] = values[at] - predicted
    return np.asarray(values.transpose(1, 2, 0) + (means - values.mean(2).T)[:, None])


def fit_stand_ins(drawn: Floats, rows: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The weights under priors of these `variances`, and intercepts for equally common classes."""
    classes, each, features = drawn.shape
    x = np.column_stack([np.ones(classes * each), drawn.reshape(classes * each, features)])
    # Of two classes, each has half of the log-odds' coefficient.
    precisions = np.append(1e-6, (2 if classes == 2 else 1) / variances)
    labels, offsets = np.arange(classes).repeat(each), np.tile(np.log(rows), (len(x), 1))
    weights = fit_logistic(x, labels, rows.repeat(each) / each, precisions, offsets)
    return weights[1:], weights[0]


def _class_means(
    means: Floats, noise: Floats, rows: Floats, covariance: Floats
) -> tuple[Floats, Floats, Floats]:
    """Their centre, each one's shrunk offset from it, and the degrees of freedom that it keeps."""
    variances, axes = np.linalg.eigh(covariance)
    # Coefficients drawn from N(0, τ²) give the means a prior covariance of τ²C².
    prior = _SEPARATION * variances**2 / variances.sum()
    shrunk = shrunk_means(means @ axes, noise[:, None] + variances / rows[:, None], [prior])
    centre, offsets = axes @ shrunk.centre, shrunk.offsets @ axes.T
    # That prior is too tight for a rare value, which may multiply a risk many times.
    errors = noise[:, None] + covariance.diagonal() / rows[:, None]
    restored = (covariance.diagonal() < _RARE) * chance_of_a_gap(means, errors)
    offsets += restored * (means - centre - offsets)
    kept = shrunk.kept @ np.square(axes).T
    return centre, offsets, (kept + restored * (1 - kept)).sum(1)


def _class_covariances(pool: Pool, places: Indices, common: Floats) -> tuple[Floats, Floats]:
    """Each keeps the share of its difference from the `common` one that error does not explain."""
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
    return (axes * values[:, None]) @ axes.swapaxes(1, 2) + moments.ROUNDING * common, kept


def _sketch(covariance: Floats, lows: Floats) -> Floats:
    """It whitens the covariance of all rows, but a rare value alone must not make a row far."""
    padded = covariance + _RARE / 2 * np.diag(~np.isnan(lows))
    values, vectors = np.linalg.eigh(padded)
    whitening = vectors / np.sqrt(values * np.trace(np.linalg.solve(padded, covariance)))
    return np.asarray(whitening @ random_directions(len(lows)))
