"""Whether sites differ from each other, or a batch of rows from the sites.

Each question compares two means, and all take the same test.
"""

from typing import Any

import scipy


def most_by_chance(expected: Any, freedom: float, false_alarms: float) -> Any:
    """The squared distance between two means that sampling and noise pass only this often.

    They add `expected` to it on average. It is taken to be a scaled χ² (Satterthwaite, 1946), with
    as many degrees of `freedom` as there are directions in which the means err.
    """
    return expected * float(scipy.special.chdtri(freedom, false_alarms)) / freedom
