"""Seconds for one epoch at a site, by method. Always measured afresh."""

import statistics

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.progress import working
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.studies.findings import (
    Experiment,
    Findings,
    StudyData,
    comparison,
    means,
    single_sites,
)
from oneshotfl.lab.studies.protocol import Protocol


def plan(protocol: Protocol, data: StudyData) -> Experiment:
    for method in protocol.methods:
        if protocol.task(method, data.name).network is None:
            raise OneShotError("methods", f"{method} has no epochs to time", "Leave it out")
    if (protocol.epochs or 0) < 2:
        raise OneShotError("epochs", "the first epoch only warms up", "Set epochs to 2 or more")
    federations = single_sites(protocol, data)

    def experiment(cache: RunCache) -> Findings:
        found = Findings()
        with working(f"Timing on {data.name}", len(federations)) as advance:
            for federation in federations:
                (job,) = federation.jobs
                seconds: list[float] = []
                cache.train_here(job, seconds)
                found.records.append(
                    {
                        "method": federation.design.task.method,
                        "classes": len(job.share.labels.classes),
                        "rows": len(job.share.rows),
                        "seed": job.seed,
                        "seconds_per_epoch": statistics.median(seconds[1:]),
                    }
                )
                advance(1)
        times = means(found.records, "method", "classes", "seconds_per_epoch")
        published = protocol.published.get(data.name, {})
        title = "Median seconds an epoch after the first, by the site's number of classes"
        found.blocks.append(comparison(title, "Method", times, published, scale=1, digits=2))
        return found

    return experiment
