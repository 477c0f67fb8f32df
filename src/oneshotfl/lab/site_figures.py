"""What joining does for each site: its own model, the shared one and the adapted one, compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from oneshotfl.common.arrays import Floats
from oneshotfl.data.dataset import Indices
from oneshotfl.evaluation.figures import Estimate, Flags, as_fields, mean, wilson_interval
from oneshotfl.evaluation.scored_rows import design_effect


@dataclass(frozen=True)
class SiteTrial:
    """One site's test in one run."""

    name: str
    test_rows: Indices
    """The whole run's, by their numbers in the data."""
    is_right: dict[str, Flags]
    """For each model, on each of those."""
    parts: dict[str, Indices]
    """Places among them: `all` of the site's, its `own`, and those it `held` and `lacked`."""
    people: Indices
    """Of its own rows."""
    losses: dict[str, Floats]
    """Each model's log-loss on each of its own rows."""
    areas: dict[str, Estimate]
    """Each model's AUC on them."""


@dataclass(frozen=True, kw_only=True)
class Performance:
    """Of one model on a site's own rows, with 95% intervals."""

    log_loss: float | None
    log_loss_interval: list[float] | None
    roc_auc: float | None
    roc_auc_interval: list[float] | None
    accuracy: float
    accuracy_interval: list[float]
    gain: float | None = None
    """How much lower its log-loss is than that of the site alone, row by row."""
    gain_interval: list[float] | None = None


@dataclass(frozen=True)
class SiteFigures:
    name: str
    own_rows: int
    own: dict[str, Performance]
    """By model: `alone`, `shared`, `adapted` and `left_out`. They count no class that it lacked."""
    test_rows: int
    """The rest are accuracies on all of these."""
    alone: float | None
    joined: float
    left_out: float | None
    """Of the model of all the other sites."""
    held: float | None
    """Of the shared model, on the classes that the site held."""
    lacked_rows: int
    lacked: float | None
    """Of the shared model, on the classes that the site lacked."""
    lacked_adapted: float | None

    @classmethod
    def of(cls, trials: Sequence[SiteTrial]) -> "SiteFigures":
        """From one site's trials in one run or several."""
        return cls(
            name=trials[0].name,
            own_rows=_distinct_rows(trials, "own"),
            own=performances(trials),
            test_rows=_distinct_rows(trials, "all"),
            alone=mean(_is_right(trials, "alone", "all")),
            joined=float(_is_right(trials, "shared", "all").mean()),
            left_out=mean(_is_right(trials, "left_out", "all")),
            held=mean(_is_right(trials, "shared", "held")),
            lacked_rows=_distinct_rows(trials, "lacked"),
            lacked=mean(_is_right(trials, "shared", "lacked")),
            lacked_adapted=mean(_is_right(trials, "adapted", "lacked")),
        )


def _distinct_rows(trials: Sequence[SiteTrial], part: str) -> int:
    return len(np.unique(np.concatenate([one.test_rows[one.parts[part]] for one in trials])))


def _is_right(trials: Sequence[SiteTrial], model: str, part: str) -> Flags:
    found = [one.is_right[model][one.parts[part]] for one in trials if model in one.is_right]
    return np.concatenate(found) if found else np.zeros(0, bool)


def performances(trials: Sequence[SiteTrial]) -> dict[str, Performance]:
    """Of each model that all these trials have. A person who is tested again counts once."""
    if not (trials := [trial for trial in trials if trial.losses]):
        return {}
    people, found, losses = np.concatenate([trial.people for trial in trials]), {}, {}
    for model in ("alone", "shared", "adapted", "left_out"):
        if all(model in trial.losses for trial in trials):
            losses[model] = np.concatenate([trial.losses[model] for trial in trials])
            is_right = _is_right(trials, model, "own")
            share, rows = float(is_right.mean()), len(people) / design_effect(people, is_right)
            estimates = {
                "log_loss": _mean(losses[model], people, least=0),
                "roc_auc": _mean_area(trials, model),
                "accuracy": (share, wilson_interval(share, rows)),
            }
            if model != "alone" and "alone" in losses:
                estimates["gain"] = _mean(losses["alone"] - losses[model], people)
            found[model] = Performance(**as_fields(estimates))
    return found


def _mean(values: Floats, people: Indices, least: float = -math.inf) -> Estimate:
    """With Student's interval."""
    value, count = float(values.mean()), len(np.unique(people))
    if count < 2:
        return value, None
    variance = values.var(ddof=1) / len(values) * design_effect(people, values)
    margin = float(scipy.special.stdtrit(count - 1, 0.975) * variance**0.5)
    return value, [max(least, value - margin), value + margin]


def _mean_area(trials: Sequence[SiteTrial], model: str) -> Estimate:
    """One AUC of all the rows would be moved by differences in level between sites and runs."""
    if not (trials := [trial for trial in trials if trial.areas[model][1]]):
        return None, None
    areas, bounds = map(np.array, zip(*(trial.areas[model] for trial in trials), strict=True))
    rows = np.array([len(trial.people) for trial in trials])
    weights, repeats = rows / rows.sum(), rows.sum() / _distinct_rows(trials, "own")
    area = float(weights @ areas)
    low, high = np.sqrt(repeats * weights**2 @ (bounds - areas[:, None]) ** 2).tolist()
    return area, [area - low, area + high]
