"""Formulas that run on NumPy arrays, and on PyTorch tensors too, so that `export` can trace them.

They keep to the names and keywords that the two libraries share.
"""

import hashlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oneshotfl.common.validation import whole_number

Array = Any
"""A NumPy array or a PyTorch tensor."""
Floats = NDArray[np.float64]
Prepared = NDArray[np.float32]
"""Rows as the readers yield them."""


def namespace(values: Array) -> Any:
    """The library that `values` belongs to."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def beside(values: Array, constant: NDArray[Any]) -> Array:
    """The constant in the library of `values`, and on its device."""
    if isinstance(values, np.ndarray):
        return constant
    return namespace(values).tensor(constant, device=values.device)


def in_double(values: Array) -> Array:
    return values.astype(np.float64) if isinstance(values, np.ndarray) else values.double()


def squared_lengths(rows: Array) -> Array:
    """N × 1."""
    return (rows * rows).sum(1, keepdims=True)


def unit_length(rows: Array) -> Array:
    """A row of zeros stays as it is."""
    return rows / squared_lengths(rows).clip(min=1e-24) ** 0.5


def row_max(rows: Array) -> Array:
    """N × 1."""
    return namespace(rows).amax(rows, 1, keepdims=True)


def softmax(logits: Array) -> Array:
    odds = namespace(logits).exp(logits - row_max(logits))
    return odds / odds.sum(1, keepdims=True)


def generator(seed: int, *identity: str) -> np.random.Generator:
    """A random stream that depends on who is drawing, not on who drew before."""
    digest = hashlib.sha256("\0".join(identity).encode(errors="backslashreplace")).digest()
    return np.random.default_rng([whole_number(seed, "--seed", 0), int.from_bytes(digest)])
