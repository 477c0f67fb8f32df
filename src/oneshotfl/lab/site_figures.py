"""What joining does for each site: its own model, the shared one and the adapted one, compared."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy

from oneshotfl.adaptation.adapting import adapt, fit_alone
from oneshotfl.common.arrays import Floats, generator
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import name_key, positions
from oneshotfl.common.progress import working
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.evaluation.figures import Estimate, Flags, as_fields, mean, wilson_interval
from oneshotfl.evaluation.probabilities import MOST_LOG_LOSS
from oneshotfl.evaluation.scored_rows import ScoredRows, design_effect
from oneshotfl.lab.federation import Federation
from oneshotfl.lab.jobs import Job
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.methods import family_of
from oneshotfl.scoring.decision import positive_class
from oneshotfl.scoring.model import Model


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
    def of(cls, trials: Sequence["SiteTrial"]) -> "SiteFigures":
        """From one site's trials in all runs. A row that several runs test counts once."""

        def rows(part: str) -> int:
            return len(np.unique(np.concatenate([trial.parts[part] for trial in trials])))

        def accuracy(model: str, part: str) -> float | None:
            return mean(np.concatenate([trial.is_right.get((model, part), []) for trial in trials]))

        return cls(
            name=trials[0].name,
            own_rows=rows("own"),
            own=performances(trials),
            test_rows=rows("all"),
            alone=accuracy("alone", "all"),
            joined=accuracy("shared", "all") or 0,
            left_out=accuracy("left_out", "all"),
            held=accuracy("shared", "held"),
            lacked_rows=rows("lacked"),
            lacked=accuracy("shared", "lacked"),
            lacked_adapted=accuracy("adapted", "lacked"),
        )


@dataclass(frozen=True)
class SiteTrial:
    """One site's test in one run."""

    name: str
    parts: dict[str, Indices]
    """Rows of the test data: `all` of the site's, its `own`, and those it `held` and `lacked`."""
    people: Indices
    """Of its own rows."""
    is_right: dict[tuple[str, str], Flags]
    """By model and part. The part `everyone` is all the sites' test rows."""
    scores: dict[str, tuple[Floats, Estimate]]
    """Each model's log-loss on each of its own rows, and its AUC on them."""


def site_trials(federation: Federation, cache: RunCache) -> Iterator[SiteTrial]:
    everyone, real, taught = federation.test, federation.real, federation.train.pool
    jobs = {name_key(job.name): job for job in federation.jobs}
    tests = (real and real.test) or {job.name: everyone for job in federation.jobs}
    labels, shared = everyone.pool.dataset.labels, federation.model(cache)[0]
    people = labels.groups or (everyone.pool is taught and taught.people)
    with everyone.on_its_own() as source, working("Comparing sites", len(tests)) as advance:
        data = (model := Model(shared, cache.device)).open(source, labelled=True)
        of_shared = ScoredRows.of(model, data)
        for name, test in tests.items():
            job, answers, held = jobs.get(name_key(name)), {"shared": of_shared}, tuple[str, ...]()
            if job is not None:
                for kind, path in _site_models(federation, cache, job, shared).items():
                    is_new = path != shared
                    answers[kind] = (
                        ScoredRows.of(Model(path, cache.device), data) if is_new else of_shared
                    )
                # A rare class is the site's own even in a run that holds back all its rows.
                held = (real.train[job.name] if real else job.share).labels.classes
            is_held, is_taught = (
                np.array(positions(labels.classes, among))[labels.indices[test.rows]] >= 0
                for among in (held, taught.dataset.labels.classes)
            )
            own = np.flatnonzero(is_held if job else is_taught)
            if job is not None and test is everyone:
                own = _in_shares_of(job.share.labels, test.labels, federation.seed)
            chosen = {"all": ..., "own": own, "held": is_held, "lacked": is_taught & ~is_held}
            parts = {part: test.rows[rows] for part, rows in chosen.items()}
            places = {part: everyone.rows.searchsorted(rows) for part, rows in parts.items()}
            is_right = {(kind, "everyone"): rows.is_right for kind, rows in answers.items()}
            is_right |= {
                (k, part): answers[k].is_right[at] for k in answers for part, at in places.items()
            }
            # One class is no task on which to compare models.
            compared = [k for k in answers if len(own) and (len(held) > 1 or k == "shared")]
            scores = {kind: _scores(answers[kind].at(places["own"])) for kind in compared}
            owners = people.indices[parts["own"]] if people else parts["own"]
            yield SiteTrial(job.name if job else name, parts, owners, is_right, scores)
            advance(1)


def _in_shares_of(site: Labels, test: Labels, seed: int) -> Indices:
    """The most test rows in which each class is as common as at the site."""
    wanted = np.append(site.counts(), 0)[positions(test.classes, site.classes)]
    counts = np.array(test.counts())
    scale = min((counts[wanted > 0] / wanted[wanted > 0]).tolist(), default=0)
    order = generator(seed, "own rows").permutation(len(test.indices))
    chosen = [order[test.indices[order] == at][: round(n * scale)] for at, n in enumerate(wanted)]
    return np.sort(np.concatenate(chosen))


def _site_models(
    federation: Federation, cache: RunCache, job: Job, shared: Path
) -> dict[str, Path]:
    design, choices, models = federation.design, federation.choices, dict[str, Path]()
    if design.baselines and family_of(job.task.method).sends_sums:
        alone, adapted = (
            cache.path(kind, key_of(shared.stem, job.key)) for kind in ("alone", "adapted")
        )
        # A site of one class, or of too few people to adapt, keeps the shared model.
        with job.share.on_its_own() as data, suppress(OneShotError):
            models = {"alone": fit_alone(shared, data, alone, cache.device), "adapted": shared}
            if len(job.share.labels.classes) > 1:
                models["adapted"] = adapt(shared, data, adapted, device=cache.device).path
    elif design.baselines:
        # A network's weights have noise only where the task gives an ε.
        exact = job.task.model_copy(update={"exact": True, "epsilon": None, "delta": None})
        own = replace(job, task=exact) if job.task.epsilon else job
        models["alone"] = federation.model(cache, [own], choices)[0]
    if design.leave_one_out:
        others = [other for other in federation.jobs if other is not job]
        models["left_out"] = federation.model(cache, others, choices)[0]
    return models


def _scores(rows: ScoredRows) -> tuple[Floats, Estimate]:
    losses = np.full(len(rows.guesses), MOST_LOG_LOSS)
    losses[rows.is_known] = rows.losses[0]
    figures = rows.figures(positive_class(rows.classes, None, None))
    return losses, (figures.roc_auc, figures.roc_auc_interval)


def performances(trials: Sequence[SiteTrial]) -> dict[str, Performance]:
    """Of each model that all these trials have. A person who is tested again counts once."""
    if not (trials := [trial for trial in trials if trial.scores]):
        return {}
    people, found, losses = np.concatenate([trial.people for trial in trials]), {}, {}
    for model in ("alone", "shared", "adapted", "left_out"):
        if all(model in trial.scores for trial in trials):
            losses[model] = np.concatenate([trial.scores[model][0] for trial in trials])
            is_right = np.concatenate([trial.is_right[model, "own"] for trial in trials])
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
    areas = [(trial, *trial.scores[model][1]) for trial in trials]
    if not (areas := [(trial, area, bounds) for trial, area, bounds in areas if bounds]):
        return None, None
    rows = [trial.parts["own"] for trial, *_ in areas]
    weights = np.array(list(map(len, rows))) / sum(map(len, rows))
    repeats = sum(map(len, rows)) / len(np.unique(np.concatenate(rows)))
    area = float(weights @ [area for _, area, _ in areas])
    margins = np.array([np.subtract(bounds or (), own or 0) for _, own, bounds in areas])
    low, high = np.sqrt(repeats * weights**2 @ margins**2).tolist()
    return area, [area - low, area + high]
