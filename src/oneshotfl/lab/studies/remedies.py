"""An ablation: the aggregate and the student under each variant of a recipe."""

from itertools import product

from oneshotfl.common.errors import OneShotError
from oneshotfl.lab.federation import Design, Federation
from oneshotfl.lab.jobs import Outside
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.studies.findings import (
    Experiment,
    Findings,
    StudyData,
    comparison,
    each_run,
    means,
)
from oneshotfl.lab.studies.monoclass import RECEIVER_SHARE
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.methods import family_of
from oneshotfl.methods.interface import Choices


def plan(protocol: Protocol, data: StudyData) -> Experiment:
    federations: dict[Federation, str] = {}
    outside = None
    for method, partition, (name, variant) in product(
        protocol.methods, protocol.partitions, protocol.variants.items()
    ):
        task = protocol.task(method, data.name, variant)
        takes_outside = task.recipe.get("outside_weight") and family_of(method).takes_outside
        if takes_outside and outside is None:
            if data.outside is None:
                raise OneShotError("outside", f"names none for {data.name}", "Add it to [outside]")
            outside = Outside.of(data.outside, task)
        design = Design(
            task,
            _spelled_out(variant.partition or partition, protocol),
            protocol.sites_of(data.name),
            Choices(),
            baselines=False,
            receiver_share=RECEIVER_SHARE,
            student_epochs=protocol.student_epochs,
            student_recipe=None if variant.student is False else protocol.student | variant.student,
            supervised=False,
            outside=outside if takes_outside else None,
        )
        title = [protocol.title_of(method, data.name)] * (len(protocol.methods) > 1)
        title += [partition] * (len(protocol.partitions) > 1)
        for seed in protocol.seeds:
            federations[Federation(design, data.train, data.test, seed)] = ", ".join([*title, name])

    def experiment(cache: RunCache) -> Findings:
        found = Findings()
        runs = each_run(list(federations), cache, data)
        for run, name in zip(runs, federations.values(), strict=True):
            found.records += [
                {"variant": name, "seed": run.seed, "model": model}
                | {"accuracy": outcome.evaluation.accuracy}
                for model, outcome in (("aggregate", run.combined), ("student", run.student))
                if outcome is not None
            ]
        accuracies = means(found.records, "variant", "model", "accuracy")
        published = protocol.published.get(data.name, {})
        found.blocks.append(comparison("Accuracy (%)", "Variant", accuracies, published))
        return found

    return experiment


def _spelled_out(partition: str, protocol: Protocol) -> str:
    if partition != "groups" or not protocol.groups:
        return partition
    return "groups:" + "/".join(",".join(classes) for classes in protocol.groups.values())
