"""Several methods on the same sites and test rows, in one table."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from oneshotfl.common.errors import OneShotError, each_warning_once
from oneshotfl.common.wording import percent, size
from oneshotfl.formats.task import Task, read_task
from oneshotfl.lab.jobs import write_task
from oneshotfl.lab.real_sites import Layout
from oneshotfl.lab.simulation_page import run_blocks
from oneshotfl.lab.summary import Simulation, Spread
from oneshotfl.methods import family_of
from oneshotfl.methods.interface import Choices, Family
from oneshotfl.report.blocks import Page, Section, Table
from oneshotfl.site.plan import Options, Plan

_OF_ONE_METHOD = ("network", "preset", "epochs", "recipe", "classifier")


Run = Callable[[Options, Choices], Simulation]


@dataclass(frozen=True)
class Comparison(Simulation):
    """The first method's simulation, with those of the other methods."""

    others: list[Simulation]
    epsilons: dict[str, float | None]
    """Each method's ε. None where its files would have no guarantee."""

    @property
    def simulations(self) -> list[Simulation]:
        return [self, *self.others]

    def records(self) -> list[dict[str, object]]:
        return [
            record | {"epsilon": self.epsilons[one.method]}
            for one in self.simulations
            for record in Simulation.records(one)
        ]

    def conditions(self) -> dict[str, str]:
        """The facts that all methods share, and then each method's own."""
        every = self.simulations
        shared = {k: v for k, v in self.facts.items() if all(s.facts.get(k) == v for s in every)}
        own = {
            one.method: "; ".join(
                f"{k.lower()}: {v}" for k, v in one.facts.items() if k not in shared
            )
            for one in every
        }
        return shared | {method: facts for method, facts in own.items() if facts}

    def table(self) -> Table:
        has_baselines = self.pooled is not None
        rows = [
            (
                one.method,
                Spread(one.accuracy, one.accuracy_deviation).as_percent(),
                size(one.bytes_sent),
                f"{one.seconds:.1f} s",
                f"{epsilon:g}" if (epsilon := self.epsilons[one.method]) else "none",
                *(percent(s.mean if s else None) for s in (one.alone, one.pooled) if has_baselines),
            )
            for one in self.simulations
        ]
        header = ["Method", "Accuracy", "Sent", "Time", "ε"]
        header += ["Average site alone", "All rows at one site"] * has_baselines
        note = "Sent and Time add up every site's file and training."
        if None in self.epsilons.values():
            note += " Where ε is none, a method's files have no privacy guarantee."
        return Table("Methods on the same sites and test rows", header, rows, note)

    def page(self) -> Page:
        best = max(self.simulations, key=lambda one: one.accuracy)
        sections = [Section("Methods", [self.table()])] + [
            Section(f"{one.method}, seed {one.seeds[0]}", run_blocks(one.runs[0]), is_folded=True)
            for one in self.simulations
        ]
        lead = f"The most accurate method here is {best.method}, at {percent(best.accuracy)}."
        return Page(f"Methods compared, {self.partition}", lead, sections, self.conditions())


def compare(layout: Layout, options: Options, choices: Choices, run: Run) -> Comparison:
    """Run each of the methods that `options` lists, with those options that apply to it."""
    methods = [name.strip() for name in (options.method or "").split(",")]
    if len(set(methods)) < len(methods) or "" in methods:
        raise OneShotError("--method", "must list each method once", "Give them as in ridge,fedavg")
    with tempfile.TemporaryDirectory(prefix="oneshotfl-") as folder:
        each = [_options_for(method, methods, options, Path(folder)) for method in methods]
        # All settings are checked before the first method trains. The runs repeat any warning.
        with warnings.catch_warnings(action="ignore"):
            tasks = [Plan.of(layout.train.parts[0], own, "simulate").task for own in each]
        chosen = _choices_for(tasks, choices)
        _load_libraries(tasks)
        with each_warning_once():
            first, *others = map(run, each, chosen)
    epsilons = {method: task.epsilon for method, task in zip(methods, tasks, strict=True)}
    return Comparison(**vars(first), others=others, epsilons=epsilons)


def _load_libraries(tasks: Sequence[Task]) -> None:
    """Or the first method to need each would have its import counted in its time."""
    for module in ("scipy.optimize", "sklearn.linear_model"):
        import_module(module)
    if any(task.network for task in tasks):
        import_module("torch._dynamo")  # which PyTorch's optimisers import when first used


def _unusable_options(family: Family) -> set[str]:
    unusable = set(family.ignored_settings)
    unusable |= set() if family.sends_sums else {"secure", "helpers"}
    unusable |= set() if family.takes_outside else {"outside"}
    return unusable | (set() if family.can_be_private else {"epsilon", "delta"})


def _options_for(method: str, methods: Sequence[str], options: Options, folder: Path) -> Options:
    """An option that none of the methods can use is kept, so that it is refused as usual."""
    family = family_of(method)
    of_no_use = set.intersection(*(_unusable_options(family_of(name)) for name in methods))
    unusable = _unusable_options(family) - of_no_use
    changes: dict[str, Any] = {name: None for name in unusable if hasattr(options, name)}
    if options.task is not None:
        changes["task"] = path = folder / f"{method}.toml"
        write_task(_task_for(method, read_task(options.task)), path)
    exact = options.exact or not family.can_be_private
    return replace(options, **changes, method=method, exact=exact)


def _task_for(method: str, task: Task) -> Task:
    """Another method takes from a task how data is read, but not how the task's method trains."""
    family = family_of(method)
    dropped = _unusable_options(family)
    if task.method not in (None, method):
        dropped |= set(_OF_ONE_METHOD)
    if family.trains_networks and not family_of(task.method).trains_networks:
        dropped |= set() if task.fingerprint else {"encoder"}  # networks learn their own features
    kept = {name: value for name, value in task.plain().items() if name not in dropped}
    return Task.model_validate(kept | {"method": method})


def _choices_for(tasks: Sequence[Task], choices: Choices) -> list[Choices]:
    """Each of the receiver's choices goes to the methods that accept it. One of them must."""
    accepted: list[dict[str, Any]] = [{} for _ in tasks]
    for choice in fields(choices):
        given, refusals = {choice.name: getattr(choices, choice.name)}, []
        for task, own in zip(tasks, accepted, strict=True):
            try:
                family_of(task.method).plan(task, Choices(**given), ())
                own |= given
            except OneShotError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(tasks):
            raise refusals[-1]
    return [Choices(**own) for own in accepted]
