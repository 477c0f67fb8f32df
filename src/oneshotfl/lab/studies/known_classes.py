"""One site trained on the first few classes and tested on all: AUROC, and t-SNE of its features."""

from dataclasses import dataclass

import numpy as np
from sklearn.manifold import TSNE

from oneshotfl.common.arrays import generator
from oneshotfl.common.devices import OnDevice, choose_device
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import positions
from oneshotfl.data import open_data
from oneshotfl.lab.jobs import Job
from oneshotfl.lab.keys import key_of
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.studies.accuracy import dropped_rotation
from oneshotfl.lab.studies.findings import (
    Experiment,
    Findings,
    StudyData,
    comparison,
    each_run,
    means,
    single_sites,
)
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.methods import open_checked
from oneshotfl.methods.voting import Voting
from oneshotfl.methods.voting.voter import NETWORK_PREFIX, Voter
from oneshotfl.report.blocks import Plot, Section, Series

_EMBEDDED_ROWS = 600


@dataclass(frozen=True)
class Embedding:
    series: list[Series]


def plan(protocol: Protocol, data: StudyData) -> Experiment:
    if max(protocol.known) >= len(data.test.pool.dataset.labels.classes):
        cause = f"{max(protocol.known)} known classes leave {data.name} none to be unknown"
        raise OneShotError("known", cause, "Give smaller numbers")
    federations = single_sites(protocol, data)

    def experiment(cache: RunCache) -> Findings:
        found = Findings()
        pictures: dict[str, list[Plot]] = {}
        for run, federation in zip(each_run(federations, cache, data), federations, strict=True):
            figures = run.combined.evaluation
            method, known = str(federation.design.task.method), len(figures.classes)
            found.records.append(
                {
                    "variant": protocol.title_of(method, data.name),
                    "method": method,
                    "known": known,
                    "seed": federation.seed,
                    "auroc": figures.auroc,
                    "known_accuracy": figures.known_accuracy,
                    "false_unknown_rate": figures.false_unknown_rate,
                    "dropped_rotation": dropped_rotation(federation, cache),
                }
            )
            if federation.seed == protocol.seeds[0]:
                series = _embedding(cache, federation.jobs[0], data)
                if series:
                    plot = Plot(f"{known} known", series)
                    pictures.setdefault(method, []).append(plot)
        figures_by_method = means(found.records, "variant", "known", "auroc")
        published = protocol.published.get(data.name, {})
        title = "AUROC (%), by the number of known classes"
        found.blocks.append(comparison(title, "Method", figures_by_method, published))
        found.details = [
            Section(
                f"{data.name}: t-SNE of {method}'s last hidden layer", plots, is_folded=index > 0
            )
            for index, (method, plots) in enumerate(pictures.items())
        ]
        return found

    return experiment


def _embedding(cache: RunCache, job: Job, data: StudyData) -> list[Series]:
    """Test rows in two dimensions, with the classes that the site never saw as one faint series."""
    sample = data.test.sample(_EMBEDDED_ROWS, generator(0, "t-SNE"))

    def work() -> Embedding:
        file, family = open_checked(cache.site_file(job))
        device = choose_device(cache.device)
        built = file.details(Voter).architecture if isinstance(family, Voting) else None
        if built is None or built.inputs or len(sample.rows) < 4:
            return Embedding([])
        network = built.restore(file.tensors(), NETWORK_PREFIX, device)
        with sample.on_its_own() as rows:
            batches = open_data(rows, job.task, labelled=True)
            hidden = [OnDevice(network.hidden, device)(x) for _, x in batches.batches("Embedding")]
        perplexity = min(30, (len(sample.rows) - 1) / 3)
        embedder = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
        points = embedder.fit_transform(np.concatenate(hidden))
        labels, known = batches.labels, file.card.classes
        places = np.array(positions(labels.classes, known))[labels.indices]
        groups = [("other classes", -1), *((name, place) for place, name in enumerate(known))]
        return Embedding(
            [
                Series(name, [(x, y) for x, y in points[places == place].tolist()], place < 0)
                for name, place in groups
            ]
        )

    return cache.remembered(Embedding, key_of(job.key, sample.key), work).series
