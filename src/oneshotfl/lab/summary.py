"""A simulation's figures, over its seeds."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oneshotfl.common.wording import percent
from oneshotfl.evaluation.figures import interval_columns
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
        runs, trials = [_with_alone(*result) for result in results], defaultdict(list)
        for trial in (trial for _, own in results for trial in own):
            trials[trial.name].append(trial)
        by_site = list(map(SiteFigures.of, trials.values()))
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
            by_site=by_site,
            all_sites=performances(
                [t for own in trials.values() for t in own if "alone" in t.scores]
            ),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def records(self) -> list[dict[str, object]]:
        """CSV rows: each run's models and sites, with the site's figures over all the runs."""
        records: list[dict[str, object]] = []
        for run in self.runs:
            start = {"method": self.method, "partition": self.partition, "seed": run.seed}
            rows = [
                (n, o.evaluation.accuracy, o.bytes or None, o.seconds)
                for n, o in run.outcomes.items()
            ]
            records += [start | _record(*row, run.fold) for row in rows]
            costs = {
                site.name: (site.accuracy_alone, site.bytes, site.seconds) for site in run.sites
            }
            sites = {site.name: _columns(site) for site in self.by_site}
            for name in costs | sites:
                own = _record(name, *costs.get(name, (None,) * 3), run.fold)
                records.append(start | own | sites.get(name, {}))
        return records


def _record(*values: object) -> dict[str, object]:
    return dict(zip(("model", "accuracy", "bytes_sent", "seconds", "fold"), values, strict=True))


def _columns(site: SiteFigures) -> dict[str, object]:
    columns = {name: value for name, value in vars(site).items() if name not in ("name", "own")}
    for model, own in site.own.items():
        figures = interval_columns(own, "log_loss", "gain", "roc_auc", "accuracy")
        columns |= {f"{model}:{name}": value for name, value in figures.items()}
    return columns


def _with_alone(run: Run, trials: list[SiteTrial]) -> Run:
    key = "alone", "everyone"
    alone = {
        trial.name: float(trial.is_right[key].mean()) for trial in trials if key in trial.is_right
    }
    return replace(run, sites=[replace(s, accuracy_alone=alone.get(s.name)) for s in run.sites])
