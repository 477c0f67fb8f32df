"""Testing each simulated site on its own rows, with each of the models that it could have."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from oneshotfl.adaptation.adapting import adapt, fit_alone
from oneshotfl.common.arrays import Floats, generator
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import name_key, positions
from oneshotfl.common.progress import working
from oneshotfl.data.dataset import Indices, Labels
from oneshotfl.evaluation.figures import Estimate, estimate_of
from oneshotfl.evaluation.probabilities import MOST_LOG_LOSS
from oneshotfl.evaluation.scored_rows import ScoredRows
from oneshotfl.lab.federation import Federation
from oneshotfl.lab.jobs import Job
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.running import RunCache
from oneshotfl.lab.site_figures import SiteTrial
from oneshotfl.methods import family_of
from oneshotfl.scoring.decision import positive_class
from oneshotfl.scoring.model import Model


def site_trials(federation: Federation, cache: RunCache) -> Iterator[SiteTrial]:
    everyone, split, trained = federation.test, federation.split, federation.split.train.pool
    jobs = {name_key(job.name): job for job in federation.jobs}
    tests = split.site_tests or {job.name: everyone for job in federation.jobs}
    labels, shared = everyone.pool.dataset.labels, federation.model(cache)[0]
    people = labels.groups or (everyone.pool is trained and trained.people)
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
                held = (split.sites[job.name] if split.sites else job.share).labels.classes
            is_held, is_trained = (
                np.array(positions(labels.classes, among))[labels.indices[test.rows]] >= 0
                for among in (held, trained.dataset.labels.classes)
            )
            own = np.flatnonzero(is_held if job else is_trained)
            if job is not None and test is everyone:
                own = _in_shares_of(job.share.labels, test.labels, federation.seed)
            places = everyone.rows.searchsorted(test.rows)
            parts = {"all": places, "own": places[own], "held": places[is_held]}
            parts["lacked"] = places[is_trained & ~is_held]
            # One class is no task on which to compare models.
            compared = {
                kind: rows.at(parts["own"])
                for kind, rows in answers.items()
                if len(own) and (len(held) > 1 or kind == "shared")
            }
            yield SiteTrial(
                name=job.name if job else name,
                test_rows=everyone.rows,
                is_right={kind: rows.is_right for kind, rows in answers.items()},
                parts=parts,
                people=people.indices[test.rows[own]] if people else test.rows[own],
                losses={kind: _log_losses(rows) for kind, rows in compared.items()},
                areas={kind: _area(rows) for kind, rows in compared.items()},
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


def _log_losses(rows: ScoredRows) -> Floats:
    losses = np.full(len(rows.guesses), MOST_LOG_LOSS)
    losses[rows.is_known] = rows.losses[0]
    return losses


def _area(rows: ScoredRows) -> Estimate:
    return estimate_of(rows.figures(positive_class(rows.classes, None, None)), "roc_auc")
