"""Log odds ratios with intervals, from a table's moments.

Each class is compared with the first by a logistic regression of its own (Begg and Gray, 1984), on
stand-in rows. Its log-odds are linear in the columns' values, and are those that predict the
class's sums of features. The variance is, by the delta method, that of the discriminant function
P(m₁ − m₀), where P is the inverse covariance. With each class's own P, that is Woolf's formula for
a lone yes-or-no column. An interval spans those of both sets of stand-ins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneshotfl.common.arrays import Floats
from oneshotfl.explaining.population import Population, StandIns, Term, class_covariances
from oneshotfl.formats.columns import Category, Number

Z_95 = 1.96
_SOLVING_VARIANCE, _WEAK_VARIANCE, _USUAL_VARIANCE = 25, 2.5**2, 1
"""Of priors on the log-odds for one unit of a feature. The first keeps the solution finite. The
second bounds what the sums say next to nothing about (Gelman et al., 2008)."""
_OWN_BIAS, _SHARED_BIAS, _CLIPPING_BIAS = 0.05, 0.015, 0.04
"""Stand-ins are not the rows. An estimate may be off by these shares of itself, of all the effects
together, and of what clipping takes off the covariance."""
_SHAPE_BIAS = 0.1
"""Where the shapes of numbers matter, every estimate may be off by this share of their effect."""
_MOST_STEPS, _RARE = 30, 0.05


@dataclass(frozen=True)
class Coefficient:
    column: str
    value: str | None
    """Of a category, which is compared with its `reference`. A number has neither."""
    reference: str | None
    class_name: str
    """Whose odds against the model's first class are meant. `to_dict` calls it `class`."""
    estimate: float
    """The log odds ratio. For a number it is for one of its own units, and for a date a day."""
    interval: tuple[float, float]
    """95%."""
    scale: float
    """A typical difference, in the column's units: the task's scale, or one."""


class _Contrast(NamedTuple):
    """How a feature's coefficient becomes a column's."""

    term: Term
    value: str | None = None
    reference: str | None = None
    scale: float = 1
    """The column's own units in one of the stand-ins' values."""


def coefficients_of(population: Population, classes: Sequence[str]) -> list[Coefficient]:
    if not (contrasts := list(_contrasts(population))):
        return []
    # Blanks and the like are adjusted for, but not reported.
    others = [term for term in population.terms if term.role in ("blank", "unlisted", "other")]
    used = [one.term.place for one in contrasts] + [term.place for term in others]
    within = population.stand_ins[0].covariance[np.ix_(used, used)]
    precisions, coefficients = np.linalg.inv(within).diagonal(), []
    for place, name in enumerate(classes[1:], 1):
        fits = [_fit(population, found, used, place) for found in population.stand_ins]
        estimates, errors = np.swapaxes(fits, 0, 1)
        gap = estimates[0] - estimates[1]
        errors = np.sqrt(errors**2 + _SHAPE_BIAS**2 * (gap @ within @ gap) * precisions)
        margins = Z_95 * errors.clip(max=_WEAK_VARIANCE**0.5)
        figures = estimates.mean(0), (estimates - margins).min(0), (estimates + margins).max(0)
        for one, own in zip(contrasts, np.transpose(figures), strict=False):
            estimate, low, high = (own / one.scale).tolist()
            about = one.term.name, one.value, one.reference, name
            coefficients.append(Coefficient(*about, estimate, (low, high), one.scale))
    return coefficients


def _contrasts(population: Population) -> Iterator[_Contrast]:
    for term in population.terms:
        column = term.column
        if term.role == "measure" and not isinstance(column, Category):
            yield _Contrast(term, scale=column.scale)
        elif term.role == "flag" and isinstance(column, Number) and column.levels:
            yield _Contrast(term, scale=column.levels[1] - column.levels[0])
        elif term.role == "flag" and isinstance(column, Category):
            yield _Contrast(term, column.values[1], column.values[0])
        elif term.role == "value" and isinstance(column, Category):
            places = [own.place for own in population.of_column(term.name, "value")]
            shares = (population.shares @ population.seen_means - population.lows)[places]
            # The first listed value is the reference, unless it is seen to have next to no rows.
            is_absent = shares[0] < min(population.least_share, _RARE - 2 * population.mean_error)
            reference = int(shares.argmax()) if is_absent else 0
            if (own := places.index(term.place)) != reference:
                yield _Contrast(term, column.values[own], column.values[reference])


def _fit(
    population: Population, found: StandIns, used: list[int], place: int
) -> tuple[Floats, Floats]:
    """The estimates for one class, and their standard errors."""
    pair, count = [0, place], found.rows.shape[1]
    values, features = (
        np.column_stack([own[pair][..., used].reshape(2 * count, -1), np.ones(2 * count)])
        for own in (found.values, found.rows)
    )
    weights, labels = population.counts[pair].repeat(count) / count, np.repeat([0, 1], count)
    on_features, of_features = _solved(features, features, labels, weights)
    estimates, of_values = _solved(values, features, labels, weights)
    # What the sums fix is the regression on features. The one on values follows from it.
    slopes = np.linalg.solve(of_values, of_features)[:-1, :-1]
    # Noise on the products matters in proportion to the true effects, which noisy ones overstate.
    likely = on_features[:-1]
    for _ in range(3):
        covariance = _covariance(population, found, used, place, likely)
        likely = _kept(covariance, _USUAL_VARIANCE) @ on_features[:-1]
    covariance = slopes @ covariance @ slopes.T
    kept = _kept(covariance, _WEAK_VARIANCE)
    estimates = kept @ estimates[:-1]
    return estimates, np.sqrt((kept @ covariance).diagonal() + (_OWN_BIAS * estimates) ** 2)


def _kept(covariance: Floats, prior: float) -> Floats:
    """Times estimates that have this covariance, their posterior mean under N(0, `prior`)."""
    return np.asarray(np.linalg.inv(np.eye(len(covariance)) + covariance / prior))


def _solved(x: Floats, features: Floats, labels: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The β at which Σ weight × (label − expit(xβ)) × features is zero; and that sum's Jacobian."""
    prior = np.diag(np.append(np.full(x.shape[1] - 1, 1 / _SOLVING_VARIANCE), 1e-6))
    weighted, found = features.T * weights, np.zeros(x.shape[1])
    metric = np.linalg.inv(weighted @ features + prior)

    def score_at(beta: Floats) -> tuple[float, Floats, Floats]:
        risks = (1 + np.tanh(x @ beta / 2)) / 2
        score = weighted @ (labels - risks) - prior @ beta
        return score @ metric @ score, score, risks

    size, score, risks = score_at(found)
    for _ in range(_MOST_STEPS):
        jacobian = weighted * (risks * (1 - risks)) @ x + prior
        step = np.linalg.solve(jacobian, score)
        while abs(step).max() > 1e-4 and (tried := score_at(found + step))[0] > size:
            step /= 2
        if abs(step).max() <= 1e-4:
            break
        found, (size, score, risks) = found + step, tried
    return found, jacobian


def _covariance(
    population: Population, found: StandIns, used: list[int], place: int, estimates: Floats
) -> Floats:
    """Of the `estimates` of a regression on the features."""
    counts, grid, rows = population.counts, np.ix_(used, used), found.rows[..., used]
    within, pair = found.covariance[grid], [0, place]
    precision, floors = np.linalg.inv(within), 0.5 / counts[pair, None, None] * np.eye(len(used))
    first, own = np.linalg.inv(class_covariances(rows[pair]) + floors)  # half a row of each value
    separation = estimates @ within @ estimates
    total = first / counts[0] + own / counts[place]
    total += (separation * precision + np.outer(estimates, estimates)) / population.rows
    total += _SHARED_BIAS**2 * separation * precision

    before, after = within.diagonal(), population.within(found.clipped[..., used]).diagonal()
    clipped_off = abs(before - after)
    entries = found.variances[grid] + _CLIPPING_BIAS**2 * np.outer(clipped_off, clipped_off)
    moved = np.diag(entries @ estimates**2) + entries * np.outer(estimates, estimates)
    total += precision @ moved @ precision

    gains = np.sqrt(before / after)  # undoing the clipping stretches the noise too
    for at, mean in enumerate(found.means[:, used]):
        # A class's mean is also subtracted from the products, and so moves the covariance.
        through_covariance = (mean @ estimates) * precision + np.outer(precision @ mean, estimates)
        slopes = (
            own * (at == place) - first * (at == 0) + population.shares[at] * through_covariance
        )
        of_sums = population.sum_noise[at] / counts[at] * slopes * gains
        of_count = population.count_noise[at] / counts[at] * slopes @ mean
        total += of_sums @ of_sums.T + np.outer(of_count, of_count)
    return np.asarray(total)
