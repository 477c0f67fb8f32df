"""A simulation's figures, over its seeds."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oneshotfl.common.wording import percent
from oneshotfl.evaluation.figures import interval_columns, mean
from oneshotfl.lab.federation import Run
from oneshotfl.lab.site_figures import Performance, SiteFigures, SiteTrial, performances


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation over seeds; None with one seed."""

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        every = list(values)
        return cls(statistics.fmean(every), statistics.stdev(every) if len(every) > 1 else None)

    def as_percent(self) -> str:
        spread = "" if self.deviation is None else f" ± {100 * self.deviation:.2f}"
        return percent(self.mean) + spread


@dataclass(frozen=True)
class Simulation:
    """Means over the seeds; `runs` has each run in full."""

    method: str
    partition: str
    sites: int
    seeds: list[int]
    accuracy: float
    accuracy_deviation: float | None
    bytes_sent: float
    seconds: float
    alone: Spread | None
    """The accuracy of the average site by itself, on all the sites' test rows."""
    best_alone: Spread | None
    pooled: Spread | None
    student: Spread | None
    supervised: Spread | None
    facts: dict[str, str]
    """The conditions of the figures."""
    runs: list[Run]
    by_site: list[SiteFigures]
    all_sites: dict[str, Performance]
    """Each site's `own`, on all their own rows together. The AUC is the mean within sites."""

    @classmethod
    def of(
        cls,
        method: str,
        partition: str,
        results: Sequence[tuple[Run, list[SiteTrial]]],
        facts: dict[str, str],
    ) -> "Simulation":
        runs = [_with_trials(*result) for result in results]
        trials = [trial for _, own in results for trial in own]
        by_name = defaultdict(list)
        for trial in trials:
            by_name[trial.name].append(trial)
        by_seed: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for run in runs:
            figures = {name: own.evaluation.accuracy for name, own in run.outcomes.items()}
            if alone := [s.accuracy_alone for s in run.sites if s.accuracy_alone is not None]:
                figures |= {"alone": statistics.fmean(alone), "best_alone": max(alone)}
            for name, accuracy in figures.items():
                by_seed[name][run.seed].append(accuracy)
        spreads = {n: Spread.of(map(statistics.fmean, own.values())) for n, own in by_seed.items()}
        return cls(
            method=method,
            partition=partition,
            sites=len(runs[0].sites),
            seeds=list(by_seed["combined"]),
            accuracy=spreads["combined"].mean,
            accuracy_deviation=spreads["combined"].deviation,
            bytes_sent=statistics.fmean(run.bytes_sent for run in runs),
            seconds=statistics.fmean(run.seconds for run in runs),
            alone=spreads.get("alone"),
            best_alone=spreads.get("best_alone"),
            pooled=spreads.get("pooled"),
            student=spreads.get("student"),
            supervised=spreads.get("supervised"),
            facts=facts,
            runs=runs,
            by_site=list(map(SiteFigures.of, by_name.values())),
            all_sites=performances([trial for trial in trials if "alone" in trial.losses]),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def records(self) -> list[dict[str, object]]:
        """A CSV row for each run's models and sites. Columns MODEL:FIGURE are over all the runs."""
        overall = {site.name: _own_columns(site) for site in self.by_site}
        return [
            {"method": self.method, "partition": self.partition, "seed": run.seed, "model": name}
            | columns
            | overall.get(name, {})
            for run in self.runs
            for name, columns in _run_columns(run)
        ]


def _run_columns(run: Run) -> Iterator[tuple[str, dict[str, object]]]:
    def columns(accuracy: float | None, sent: int | None, seconds: float | None) -> dict[str, Any]:
        return {"accuracy": accuracy, "bytes_sent": sent, "seconds": seconds, "fold": run.fold}

    for name, own in run.outcomes.items():
        yield name, columns(own.evaluation.accuracy, own.bytes or None, own.seconds)
    sites = {own.name: columns(own.accuracy_alone, own.bytes, own.seconds) for own in run.sites}
    for site in run.by_site:  # one may test without having trained
        figures = {name: value for name, value in vars(site).items() if name not in ("name", "own")}
        sites[site.name] = sites.get(site.name, columns(None, None, None)) | figures
    yield from sites.items()


def _own_columns(site: SiteFigures) -> dict[str, object]:
    return {
        f"{model}:{name}": value
        for model, own in site.own.items()
        for name, value in interval_columns(own, "log_loss", "gain", "roc_auc", "accuracy").items()
    }


def _with_trials(run: Run, trials: list[SiteTrial]) -> Run:
    alone = {one.name: mean(one.is_right["alone"]) for one in trials if "alone" in one.is_right}
    sites = [replace(site, accuracy_alone=alone.get(site.name)) for site in run.sites]
    return replace(run, sites=sites, by_site=[SiteFigures.of([trial]) for trial in trials])
