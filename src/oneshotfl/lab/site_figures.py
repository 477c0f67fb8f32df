"""What joining does for each site: its own model, the shared one and the adapted one, compared."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy

from oneshotfl.adaptation.adapting import adapt, fit_alone
from oneshotfl.common.arrays import generator
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import name_key, positions
from oneshotfl.common.progress import working
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.data.groups import Groups
from oneshotfl.evaluation.figures import Estimate, as_fields, estimate_of
from oneshotfl.evaluation.scored_rows import ScoredRows, design_effect
from oneshotfl.lab.federation import Federation
from oneshotfl.lab.jobs import Job, Share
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
        rows, right = (sum((getattr(t, n) for t in trials), Counter()) for n in ("rows", "right"))

        def accuracy(model: str, part: str) -> float | None:
            return right[model, part] / rows[model, part] if rows[model, part] else None

        own, tested, lacked = (
            len(np.unique(np.concatenate([trial.parts[part] for trial in trials])))
            for part in ("own", "all", "lacked")
        )
        return cls(
            name=trials[0].name,
            own_rows=own,
            own=performances(trials),
            test_rows=tested,
            alone=accuracy("alone", "all"),
            joined=accuracy("shared", "all") or 0,
            left_out=accuracy("left_out", "all"),
            held=accuracy("shared", "held"),
            lacked_rows=lacked,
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
    scored: dict[str, ScoredRows]
    """Each model's answers on its own rows."""
    rows: Counter[tuple[str, str]]
    right: Counter[tuple[str, str]]
    """Both by model and part. The part `everyone` is all the sites' test rows."""


def site_trials(federation: Federation, cache: RunCache) -> Iterator[SiteTrial]:
    everyone, jobs = federation.test, {name_key(job.name): job for job in federation.jobs}
    tests = federation.real and federation.real.test
    labels, shared = everyone.pool.dataset.labels, Model(federation.model(cache), cache.device)
    classes = federation.train.pool.dataset.labels.classes
    sites = tests or {job.name: everyone for job in federation.jobs}
    with everyone.on_its_own() as source, working("Comparing sites", len(sites)) as advance:
        data = shared.open(source, labelled=True)
        of_shared = ScoredRows.of(shared, data)
        for name, test in sites.items():
            job, scored = jobs.get(name_key(name)), {}
            parts = _parts(federation, job, test) | {"everyone": everyone.rows}
            rows, right = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
            for model, path in {"shared": None, **_site_models(federation, cache, job)}.items():
                tested = everyone.rows if model in ("shared", "alone") else test.rows
                answers = of_shared
                if path is not None:
                    own_data = data.at(everyone.rows.searchsorted(tested))
                    answers = ScoredRows.of(Model(path, cache.device), own_data)
                for part, chosen in parts.items():
                    is_right = answers.is_right[np.isin(tested, chosen)]
                    rows[model, part], right[model, part] = len(is_right), int(is_right.sum())
                own = tested.searchsorted(parts["own"])
                scored[model] = _among(classes, answers, own, labels.at(parts["own"]))
            if job is not None and len(_classes_at(federation, job)) < 2:
                scored = {"shared": scored["shared"]}  # one class is no task to compare them on
            people = labels.people()[parts["own"]]
            yield SiteTrial(job.name if job else name, parts, people, scored, rows, right)
            advance(1)


def _classes_at(federation: Federation, job: Job) -> tuple[str, ...]:
    """A rare class is the site's own even in a run that holds back all its rows."""
    real = federation.real
    return (real.train[job.name] if real else job.share).labels.classes


def _parts(federation: Federation, job: Job | None, test: Share) -> dict[str, Indices]:
    labels = test.labels
    is_held, is_taught = (
        np.array(positions(labels.classes, classes))[labels.indices] >= 0
        for classes in (
            _classes_at(federation, job) if job else (),
            federation.train.labels.classes,
        )
    )
    own = np.flatnonzero(is_held if job else is_taught)
    if job is not None and test is federation.test:
        own = _in_shares_of(job.share.labels, labels, federation.seed)
    parts = {"own": own, "held": is_held, "lacked": is_taught & ~is_held}
    return {"all": test.rows} | {name: test.rows[chosen] for name, chosen in parts.items()}


def _in_shares_of(site: Labels, test: Labels, seed: int) -> Indices:
    """The most test rows in which each class is as common as at the site."""
    wanted = np.append(site.counts(), 0)[positions(test.classes, site.classes)]
    counts = np.array(test.counts())
    scale = min((counts[wanted > 0] / wanted[wanted > 0]).tolist(), default=0)
    order = generator(seed, "own rows").permutation(len(test.indices))
    chosen = [order[test.indices[order] == at][: round(n * scale)] for at, n in enumerate(wanted)]
    return np.sort(np.concatenate(chosen))


def _site_models(federation: Federation, cache: RunCache, job: Job | None) -> dict[str, Path]:
    design, models = federation.design, dict[str, Path]()
    if job is not None and design.baselines and family_of(job.task.method).sends_sums:
        shared = federation.model(cache)
        alone, adapted = (
            cache.path(kind, key_of(federation.key, job.key)) for kind in ("alone", "adapted")
        )
        with job.share.on_its_own() as data, suppress(OneShotError):
            models = {"alone": fit_alone(shared, data, alone, cache.device), "adapted": shared}
            # A site that is too small to adapt the shared model keeps it as it is.
            models["adapted"] = adapt(shared, data, adapted, device=cache.device).path
    elif job is not None and design.baselines:
        # A network's weights have noise only where the task gives an ε.
        exact = job.task.model_copy(update={"exact": True, "epsilon": None, "delta": None})
        own = replace(job, task=exact) if job.task.epsilon else job
        models["alone"] = federation.model_of(cache, [own])
    if job is not None and design.leave_one_out:
        models["left_out"] = federation.model_of(
            cache, [j for j in federation.jobs if j is not job]
        )
    return models


def _among(
    classes: tuple[str, ...], scored: ScoredRows, rows: Indices, labels: Labels
) -> ScoredRows:
    """These rows, as if scored by a model of all the `classes`, so that models can be compared."""
    places = np.array(positions(scored.classes, classes))
    probabilities = np.zeros((len(rows), len(classes)), np.float32)
    probabilities[:, places] = scored.probabilities[rows]
    guesses = places[scored.guesses[rows]]
    return ScoredRows(classes, labels, guesses, scored.is_flagged[rows], probabilities)


def performances(trials: Sequence[SiteTrial]) -> dict[str, Performance]:
    """Of each model that all these trials have, on their own rows together."""
    if not (trials := [trial for trial in trials if len(trial.people)]):
        return {}
    names, people = np.unique(np.concatenate([t.people for t in trials]), return_inverse=True)
    groups = Groups("person", names, people) if len(names) < len(people) else None
    found, alone = {}, None
    for model in ("alone", "shared", "adapted", "left_out"):
        if all(model in trial.scored for trial in trials):
            parts = [trial.scored[model] for trial in trials]
            rows = _joined(parts, groups)
            figures = by_rank = rows.figures(positive := positive_class(rows.classes, None, None))
            if len({trial.name for trial in trials}) == 1 < len(trials):
                by_rank = _joined(list(map(_ranked, parts)), groups).figures(positive)
            estimates = {name: estimate_of(figures, name) for name in ("log_loss", "accuracy")}
            estimates |= {"roc_auc": estimate_of(by_rank, "roc_auc")}
            estimates |= {"gain": _gain(alone, rows)} if alone else {}
            found[model] = Performance(**as_fields(estimates))
            alone = rows if model == "alone" else alone
    return found


def _ranked(rows: ScoredRows) -> ScoredRows:
    """Each run's model has a level of its own, which would bias the AUC of all runs downwards."""
    ranks = (scipy.stats.rankdata(rows.probabilities, axis=0) - 0.5) / len(rows.guesses)
    return replace(rows, probabilities=ranks.astype(np.float32))


def _joined(parts: Sequence[ScoredRows], groups: Groups | None) -> ScoredRows:
    indices = np.concatenate([part.labels.indices for part in parts])
    labels = replace(parts[0].labels, indices=indices, groups=groups, spelled=None)
    arrays = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("guesses", "is_flagged", "probabilities")
    )
    return ScoredRows(parts[0].classes, labels.of_rows(np.arange(len(indices))), *arrays)


def _gain(alone: ScoredRows, other: ScoredRows) -> Estimate:
    """A paired t interval, which allows for people who are tested more than once."""
    gains, people = alone.losses[0] - other.losses[0], alone.labels.people()
    if (count := len(np.unique(people))) < 2:
        return float(gains.mean()), None
    variance = gains.var(ddof=1) / len(gains) * design_effect(people, gains)
    mean, margin = (
        float(gains.mean()),
        scipy.special.stdtrit(count - 1, 0.975) * math.sqrt(variance),
    )
    return mean, [mean - float(margin), mean + float(margin)]
