"""Accuracy by method, familiarity rule and partition: the FedAdav paper's tables and sweeps."""

from itertools import product

from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.lab.federation import Design, Federation
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.lab.simulation_page import run_blocks
from oneshotfl.lab.studies.findings import (
    Experiment,
    Findings,
    Row,
    StudyData,
    comparison,
    each_run,
    means,
)
from oneshotfl.lab.studies.protocol import Protocol
from oneshotfl.methods import family_of
from oneshotfl.methods.interface import Choices
from oneshotfl.methods.voting.recipes import RECIPES, Recipe
from oneshotfl.methods.voting.voter import Voter
from oneshotfl.report.blocks import Plot, Section, Series, Table

_LEAST_SWEPT_RULES = 3
_MOST_DETAILED_CELLS = 30_000  # of confusion matrices, to keep the page light


def plan(protocol: Protocol, data: StudyData) -> Experiment:
    federations = {}
    votes = product(protocol.scores, protocol.rules, protocol.normalise)
    for partition, method, (score, rule, normalise), seed in product(
        protocol.partitions, protocol.methods, votes, protocol.seeds
    ):
        if seed not in protocol.seeds_of(method):
            continue
        task, sites = protocol.task(method, data.name), protocol.sites_of(data.name)
        choices = Choices(_chosen(score), _chosen(rule) or _published_rule(task), normalise)
        design = Design(task, partition, sites, choices, baselines=False)
        variant = [
            protocol.title_of(method, data.name),
            *[score] * (score != "default"),
            *[rule] * (protocol.rules != ("default",)),
            *["normalised"] * normalise,
        ]
        federations[Federation(design, data.train, data.test, seed)] = ", ".join(variant)

    def experiment(cache: RunCache) -> Findings:
        found = Findings()
        runs = each_run(list(federations), cache, data)
        for run, (federation, variant) in zip(runs, federations.items(), strict=True):
            design = federation.design
            figures = run.combined.evaluation
            found.records.append(
                {
                    "variant": variant,
                    "method": design.task.method,
                    "epsilon": design.task.epsilon,
                    "rule": federation.choices.rule,
                    "normalise": design.choices.normalise,
                    "partition": design.partition,
                    "seed": run.seed,
                    "accuracy": figures.accuracy,
                    "unknown_rate": figures.unknown_rate,
                    "bytes_sent": run.bytes_sent,
                    "seconds": run.seconds,
                    "dropped_rotation": dropped_rotation(federation, cache),
                }
            )
            has_room = len(found.details) * len(figures.classes) ** 2 < _MOST_DETAILED_CELLS
            if run.seed == protocol.seeds[0] and has_room:
                title = f"{data.name}: {variant}, {design.partition}, seed {run.seed}"
                found.details.append(Section(title, run_blocks(run), is_folded=True))
        accuracies = means(found.records, "variant", "partition", "accuracy")
        published = protocol.published.get(data.name, {})
        found.blocks.append(comparison("Accuracy (%)", "Method", accuracies, published))
        found.blocks += _rotation_table(found.records)
        found.blocks += _sweeps(found.records, protocol)
        return found

    return experiment


def _chosen(setting: str) -> str | None:
    return None if setting == "default" else setting


def _published_rule(task: Task) -> str | None:
    """A study votes as the paper does, under any preset, unless it names a rule."""
    recipe = RECIPES.get(task.method or "")
    return None if recipe is None or "rule" in task.recipe else recipe.rule


def dropped_rotation(federation: Federation, cache: RunCache) -> str | None:
    """The classes of each site that failed the rotation check. None where there is no check."""
    task = federation.task
    recipe = family_of(task.method).schedule(task, 1) if task.network else None
    if not (isinstance(recipe, Recipe) and recipe.rotation_weight and recipe.rotation_check):
        return None
    files = (open_file(cache.site_file(job)) for job in federation.jobs)
    dropped = (file.card.classes for file in files if not file.details(Voter).rotation_kept)
    return ", ".join("+".join(classes) for classes in dropped) or "none"


def _rotation_table(records: list[Row]) -> list[Table]:
    shown = ("method", "partition", "seed", "dropped_rotation")
    rows = dict.fromkeys(
        tuple(str(record[name]) for name in shown) for record in records if record[shown[-1]]
    )
    header = ("Method", "Partition", "Seed", "Their classes")
    return [Table("Sites that dropped rotation", header, list(rows))] * bool(rows)


def _sweeps(records: list[Row], protocol: Protocol) -> list[Plot]:
    plots = []
    for kind, partition in product(("tpr", "sigma"), protocol.partitions):
        rules = [rule for rule in protocol.rules if rule.startswith(f"{kind}:")]
        if len(rules) < _LEAST_SWEPT_RULES:
            continue
        swept = [
            record | {"line": record["variant"].replace(f", {record['rule']}", "")}
            for record in records
            if record["partition"] == partition and record["rule"] in rules
        ]
        series = [
            Series(
                line, sorted((float(r.partition(":")[2]), 100 * s.mean) for r, s in cells.items())
            )
            for line, cells in means(swept, "line", "rule", "accuracy").items()
        ]
        plots.append(Plot(f"Threshold curve, {partition}", series, kind, "accuracy (%)"))
    return plots
