"""From signs of having been trained on, to how well each tells used rows from unused ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import auc, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FALSE_POSITIVES = 0.01
_RESAMPLES = 200
_LEAST_TO_LEARN_FROM = 20

Signs = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Attack:
    name: str
    auc: float
    auc_interval: tuple[float, float]
    true_positive_rate: float
    true_positive_interval: tuple[float, float]
    """Both intervals are bootstrapped, at 95%."""

    @property
    def beats_chance(self) -> bool:
        """By half as much again as its interval, since an audit makes some ten such tests."""
        figures = (
            (self.auc, self.auc_interval[0], 0.5),
            (self.true_positive_rate, self.true_positive_interval[0], FALSE_POSITIVES),
        )
        return any(min(low, 1.5 * low - 0.5 * value) > chance for value, low, chance in figures)


def attacks(used: Signs, unused: Signs, rng: Generator) -> list[Attack]:
    scores = {name: np.nan_to_num(np.r_[used[name], unused[name]]) for name in used}
    is_used = np.repeat([True, False], [len(next(iter(side.values()))) for side in (used, unused)])
    # An attacker who knows of some rows can learn how to weigh the signs.
    if len(scores) > 1 and is_used.sum() >= _LEAST_TO_LEARN_FROM:
        learner = make_pipeline(StandardScaler(), LogisticRegression(C=100, max_iter=1000))
        folds = StratifiedKFold(5, shuffle=True, random_state=int(rng.integers(2**31)))
        every = np.column_stack(list(scores.values()))
        scores["all of these, weighed"] = cross_val_predict(
            learner, every, is_used, cv=folds, method="decision_function"
        )
    return [_attack(name, is_used, score, rng) for name, score in scores.items()]


def rates(is_used: NDArray[np.bool_], scores: NDArray[Any]) -> tuple[float, float]:
    """The AUC, and the share of used rows found while at most 1% of the unused are accused."""
    false, true, _ = roc_curve(is_used, scores, drop_intermediate=False)
    return float(auc(false, true)), float(true[false <= FALSE_POSITIVES].max())


def _attack(name: str, is_used: NDArray[np.bool_], scores: NDArray[Any], rng: Generator) -> Attack:
    sides = scores[is_used], scores[~is_used]
    again = [
        rates(is_used, np.concatenate([rng.choice(side, len(side)) for side in sides]))
        for _ in range(_RESAMPLES)
    ]
    area, found = rates(is_used, scores)
    (low, least), (high, most) = np.quantile(again, (0.025, 0.975), axis=0).tolist()
    return Attack(name, area, (low, high), found, (least, most))
