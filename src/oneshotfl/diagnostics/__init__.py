"""Whether sites differ from each other, or a batch of rows from the sites.

Every question here compares a mean with a reference, and all share one test: whether the squared
distance between them is more than sampling and privacy noise would give.
"""

from typing import Any

import numpy as np

DEVIATIONS = 3.5
"""Chance passes this many standard deviations once in 4,000 draws."""


def most_by_chance(expected: Any, freedom: Any = 1) -> Any:
    """The squared distance that chance seldom passes, where it gives `expected` on average.

    It is taken to be a scaled χ² (Satterthwaite, 1946), with a degree of `freedom` for each
    direction in which the means err. The quantile is Wilson and Hilferty's (1931).
    """
    variance = 2 / (9 * freedom)
    return expected * (1 - variance + DEVIATIONS * np.sqrt(variance)) ** 3
