"""What joining does for each site: its own model, the shared one and the adapted one, compared."""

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
from oneshotfl.evaluation.figures import Estimate, Flags, as_fields, estimate_of, mean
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
    scored: dict[str, ScoredRows]
    """Each model's answers on its own rows, as if each had all the training data's classes."""
    is_right: dict[tuple[str, str], Flags]
    """By model and part. The part `everyone` is all the sites' test rows."""


def site_trials(federation: Federation, cache: RunCache) -> Iterator[SiteTrial]:
    everyone, real = federation.test, federation.real
    jobs, taught = {name_key(job.name): job for job in federation.jobs}, federation.train.pool
    tests = (real and real.test) or {job.name: everyone for job in federation.jobs}
    labels, shared = everyone.pool.dataset.labels, Model(federation.model(cache), cache.device)
    people = (
        labels.grouped(taught.people or labels.groups) if everyone.pool is taught else labels
    ).people()
    with everyone.on_its_own() as source, working("Comparing sites", len(tests)) as advance:
        data = shared.open(source, labelled=True)
        of_shared = ScoredRows.of(shared, data)
        for name, test in tests.items():
            job, answers, held = jobs.get(name_key(name)), {"shared": of_shared}, tuple[str, ...]()
            if job is not None:
                for model, path in _site_models(federation, cache, job).items():
                    answers[model] = (
                        ScoredRows.of(Model(path, cache.device), data) if path else of_shared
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
            parts = {part: test.rows[rows] for part, rows in chosen.items()} | {
                "everyone": everyone.rows
            }
            places = {part: everyone.rows.searchsorted(rows) for part, rows in parts.items()}
            is_right = {
                (n, part): one.is_right[at]
                for n, one in answers.items()
                for part, at in places.items()
            }
            # One class is no task on which to compare models.
            scored = {
                n: _among(
                    taught.dataset.labels.classes, one, places["own"], labels.at(parts["own"])
                )
                for n, one in answers.items()
                if len(held) > 1 or n == "shared"
            }
            yield SiteTrial(
                job.name if job else name, parts, people[parts["own"]], scored, is_right
            )
            advance(1)


def _in_shares_of(site: Labels, test: Labels, seed: int) -> Indices:
    """The most test rows in which each class is as common as at the site."""
    wanted = np.append(site.counts(), 0)[positions(test.classes, site.classes)]
    counts = np.array(test.counts())
    scale = min((counts[wanted > 0] / wanted[wanted > 0]).tolist(), default=0)
    order = generator(seed, "own rows").permutation(len(test.indices))
    chosen = [order[test.indices[order] == at][: round(n * scale)] for at, n in enumerate(wanted)]
    return np.sort(np.concatenate(chosen))


def _site_models(federation: Federation, cache: RunCache, job: Job) -> dict[str, Path | None]:
    """None stands for the shared model, which a site of one class or of few people keeps."""
    design, models = federation.design, dict[str, Path | None]()
    if design.baselines and family_of(job.task.method).sends_sums:
        shared = federation.model(cache)
        alone, adapted = (
            cache.path(kind, key_of(federation.key, job.key)) for kind in ("alone", "adapted")
        )
        with job.share.on_its_own() as data, suppress(OneShotError):
            models = {"alone": fit_alone(shared, data, alone, cache.device), "adapted": None}
            if len(job.share.labels.classes) > 1:
                models["adapted"] = adapt(shared, data, adapted, device=cache.device).path
    elif design.baselines:
        # A network's weights have noise only where the task gives an ε.
        exact = job.task.model_copy(update={"exact": True, "epsilon": None, "delta": None})
        own = replace(job, task=exact) if job.task.epsilon else job
        models["alone"] = federation.model_of(cache, [own])
    if design.leave_one_out:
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
    gain, margin = (
        float(gains.mean()),
        float(scipy.special.stdtrit(count - 1, 0.975) * variance**0.5),
    )
    return gain, [gain - margin, gain + margin]
