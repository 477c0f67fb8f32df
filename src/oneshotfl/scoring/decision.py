"""From probabilities to a label."""

from collections.abc import Mapping, Sequence

import numpy as np

from oneshotfl.common.arrays import Array, beside, namespace
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import positions
from oneshotfl.common.wording import listing
from oneshotfl.formats.card import Card, Threshold


class DecisionRule:
    """The likeliest class, but one with a threshold wins if it reaches that, and loses if not.

    Where thresholds compete, the highest probability as a multiple of its threshold wins.
    """

    def __init__(self, classes: Sequence[str], thresholds: Mapping[str, Threshold]) -> None:
        self.is_set = np.array([name in thresholds for name in classes])
        self.levels = np.ones(len(classes))
        self.levels[self.is_set] = [thresholds[n].probability for n in classes if n in thresholds]

    def __call__(self, probabilities: Array) -> Array:
        """Each row's place among the classes."""
        xp, levels = namespace(probabilities), beside(probabilities, self.levels)
        multiples = probabilities / levels
        # This puts them above or below every probability.
        moved = xp.where(probabilities >= levels, multiples + 1, multiples - 2)
        return xp.where(beside(probabilities, self.is_set), moved, probabilities).argmax(1)


def class_named(name: object, classes: Sequence[str], option: str) -> str:
    """As the model spells it."""
    (place,) = positions([str(name)], classes)
    if place < 0:
        raise OneShotError(
            option, f"the model has no class '{name}'", f"Choose from {listing(classes, 100)}"
        )
    return classes[place]


def singled_out(card: Card) -> str | None:
    """The class with the model's only threshold."""
    return next(iter(card.thresholds)) if len(card.thresholds) == 1 else None


def positive_class(classes: Sequence[str], asked: object, usual: str | None) -> str | None:
    """The class to be found. Of two, it is the later one, as in scikit-learn."""
    if asked is not None:
        return class_named(asked, classes, "--positive")
    return usual or (classes[1] if len(classes) == 2 else None)
