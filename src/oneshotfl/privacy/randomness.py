"""Draws that must stay secret. They come from the operating system, never from a seed."""

import math
import os

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri


def secret_uniform(*shape: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return ((bits + 0.5) / 2**52).reshape(shape)


def secret_normal(*shape: int) -> NDArray[np.float64]:
    """A sum of draws has no gaps among its floats that could betray what it was added to.

    See Holohan and Braghin (2021). The sum also reaches further into the tails.
    """
    return np.asarray(sum(ndtri(secret_uniform(*shape)) for _ in range(4)) / 2)
