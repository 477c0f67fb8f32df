"""Multinomial logistic regression with a Gaussian prior, by truncated Newton steps.

See Nocedal and Wright (2006), algorithm 7.1. Unlike scikit-learn's solvers, this one takes an
offset for each row and a prior for each feature, and costs no second to import.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from oneshotfl.common.arrays import Floats, row_max
from oneshotfl.data.dataset import Indices

_MOST_STEPS, _MOST_INNER_STEPS, _MOST_HALVINGS = 50, 40, 30
_TOLERANCE = 1e-4
"""A step that promises to take less than this off the loss is the last."""
_MOST_DENSE = 256
"""With more features, only the Hessian's diagonal preconditions a step."""


def log_softmax(logits: Floats) -> Floats:
    below_top = logits - row_max(logits)
    return np.asarray(below_top - np.log(np.exp(below_top).sum(1, keepdims=True)))


def fit_logistic(
    x: Floats,
    labels: Indices,
    row_weights: Floats,
    precisions: Floats,
    offsets: Floats,
    start: Floats | None = None,
) -> Floats:
    """The d × K weights W that minimise the log-loss of softmax(offsets + xW) + Σ precisions W²/2.

    `offsets` is N × K, and an intercept is a column of ones in `x`.
    """
    classes, own = offsets.shape[1], (np.arange(len(x)), labels)
    weights = np.zeros((x.shape[1], classes)) if start is None else start

    def loss_at(weights: Floats) -> tuple[float, Floats]:
        logs = log_softmax(offsets + x @ weights)
        return float((precisions @ weights**2).sum() / 2 - row_weights @ logs[own]), np.exp(logs)

    def hessian_times(probabilities: Floats, direction: Floats) -> Floats:
        moved = probabilities * (x @ direction)
        moved -= probabilities * moved.sum(1, keepdims=True)
        return np.asarray(x.T @ (row_weights[:, None] * moved) + precisions[:, None] * direction)

    loss, probabilities = loss_at(weights)
    for _ in range(_MOST_STEPS * (classes > 1)):
        residuals = probabilities.copy()
        residuals[own] -= 1
        gradient = x.T @ (row_weights[:, None] * residuals) + precisions[:, None] * weights
        # One curvature for all classes, which for two of them is the Hessian itself.
        curvatures = row_weights * (1 - np.square(probabilities).sum(1)) / (classes - 1)
        step = _conjugate_gradients(
            partial(hessian_times, probabilities), gradient, _inverse(x, curvatures, precisions)
        )
        if (gradient * step).sum() / 2 < _TOLERANCE:
            return weights - step
        for _ in range(_MOST_HALVINGS):
            if (tried := loss_at(weights - step))[0] < loss:
                break
            step /= 2
        weights, (loss, probabilities) = weights - step, tried
    return weights


def _inverse(x: Floats, curvatures: Floats, precisions: Floats) -> Callable[[Floats], Floats]:
    if x.shape[1] > _MOST_DENSE:
        diagonal = np.einsum("i,ij,ij->j", curvatures, x, x) + precisions
        return partial(np.multiply, 1 / diagonal[:, None])
    return partial(np.matmul, np.linalg.inv((x.T * curvatures) @ x + np.diag(precisions)))


def _conjugate_gradients(
    times: Callable[[Floats], Floats], target: Floats, precondition: Callable[[Floats], Floats]
) -> Floats:
    """Solves times(found) = target, until the residual is a tenth of the target."""
    found, residual, direction = np.zeros_like(target), target, precondition(target)
    size = first_size = (residual * direction).sum()
    for _ in range(_MOST_INNER_STEPS):
        if size <= 0.01 * first_size:
            break
        image = times(direction)
        length = size / (direction * image).sum()
        found, residual = found + length * direction, residual - length * image
        scaled = precondition(residual)
        size, last_size = (residual * scaled).sum(), size
        direction = scaled + size / last_size * direction
    return found
