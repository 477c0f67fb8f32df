"""Teachers, their aggregate, the student and its supervised reference, for each setup."""

import statistics
from itertools import product

from oneshotfl.evaluation.page import confusion_grid
from oneshotfl.lab.federation import Design, Federation, Run
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.simulation_page import run_blocks
from oneshotfl.lab.studies.findings import (
    Experiment,
    Findings,
    StudyData,
    comparison,
    each_run,
    means,
)
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.methods.interface import Choices
from oneshotfl.report.blocks import Section

RECEIVER_SHARE = 0.2


def plan(protocol: Protocol, data: StudyData) -> Experiment:
    designs = [
        Design(
            protocol.task(method, data.name),
            partition,
            protocol.sites_of(data.name),
            Choices(),
            baselines=False,
            receiver_share=RECEIVER_SHARE,
            student_epochs=protocol.student_epochs,
            student_recipe=protocol.student,
        )
        for method, partition in product(protocol.methods, protocol.partitions)
    ]
    federations = [
        Federation(design, data.train, data.test, seed)
        for design, seed in product(designs, protocol.seeds)
    ]

    def experiment(cache: RunCache) -> Findings:
        found = Findings()
        for run, federation in zip(each_run(federations, cache, data), federations, strict=True):
            design = federation.design
            assert run.student is not None
            method = protocol.title_of(str(design.task.method), data.name)
            setup = f"{method}, " * (len(protocol.methods) > 1) + design.partition
            found.records += [
                {"setup": setup, "seed": run.seed, "model": model, "accuracy": accuracy}
                for model, accuracy in _accuracies(run).items()
            ]
            if run.seed == protocol.seeds[0]:
                student = confusion_grid(run.student.evaluation, "The student's confusion")
                title = f"{data.name}: {setup}, seed {run.seed}"
                found.details.append(Section(title, [*run_blocks(run), student], is_folded=True))
        accuracies = means(found.records, "setup", "model", "accuracy")
        published = protocol.published.get(data.name, {})
        found.blocks.append(comparison("Accuracy (%)", "Setup", accuracies, published, digits=2))
        return found

    return experiment


def _accuracies(run: Run) -> dict[str, float | None]:
    """A teacher's figure is the mean of its accuracy on its own class and on all the others."""
    teachers = [
        (voice.own_rate + 1 - voice.wrong_rate) / 2
        for voice in run.combined.evaluation.voices
        if voice.own_rate is not None and voice.wrong_rate is not None
    ]
    outcomes = {"aggregate": run.combined, "student": run.student, "supervised": run.supervised}
    return {"teacher": statistics.fmean(teachers) if teachers else None} | {
        name: outcome.evaluation.accuracy if outcome else None for name, outcome in outcomes.items()
    }
