"""The task, a site's options and its data, resolved once.

`check` describes a plan, `train` carries it out, and `simulate` makes one for each site.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import torch

from oneshotfl.common.devices import choose_device
from oneshotfl.common.errors import OneShotError, warn
from oneshotfl.common.names import absent, join_names
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, Dataset, Grouping, open_data, sheet_of, sourced
from oneshotfl.data.class_choice import ClassChoice
from oneshotfl.data.forms import holds_table
from oneshotfl.data.groups import GIVEN
from oneshotfl.data.source import DataSource
from oneshotfl.data.tables.proposal import Proposal, propose
from oneshotfl.formats.columns import Outcome, Table, column_key
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods import family_of, settle_task
from oneshotfl.methods.interface import Family
from oneshotfl.models.encoders import check_fast
from oneshotfl.privacy.budget import Budget, Sharing
from oneshotfl.site.encoder_choice import with_suited_encoder
from oneshotfl.storage.output import PathLike

Purpose = Literal["train", "check", "simulate"]


@dataclass(frozen=True)
class Options:
    """The keywords that `init`, `check`, `train` and `simulate` share.

    One that is named as a setting of the task is laid over the task.
    """

    task: PathLike | None = None
    method: str | None = None
    encoder: str | None = None
    network: str | None = None
    preset: str | None = None
    epochs: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    exact: bool = False
    allow_small_classes: bool = False
    outside: Data | None = None
    label: str | None = None
    read: Mapping[str, str] | None = None
    skip_unreadable: bool = False
    device: str = "auto"
    fast: bool = False
    group: Grouping | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    @property
    def settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self).items() if name in Task.model_fields}
        name = str(self.group) if isinstance(self.group, str | int) else GIVEN
        return settings | ({} if self.group is None else {"group": name})

    def source(self, data: Data, choice: ClassChoice | None = None) -> DataSource:
        reading = self.label, self.read, self.skip_unreadable
        return sourced(data, *reading, group=self.group, choice=choice)


@dataclass(frozen=True)
class Plan:
    options: Options
    task: Task
    """With the options and the method's defaults."""
    source: DataSource
    device: torch.device
    sharing: Sharing | None
    is_proposed: bool = False
    """Whether the table's columns come from its rows, for want of an agreed task."""
    watch: Callable[[Dataset], Dataset] | None = None
    """Stands between the data and all that reads it."""

    @classmethod
    def of(cls, data: Data, options: Options, purpose: Purpose = "train") -> Self:
        """In a dry run or a simulation, a table may do without an agreed task."""
        source, agreed = options.source(data), read_task(options.task)
        if source.group is None and agreed.group is not None:
            source = replace(source, group=agreed.group)
        if options.task is None:
            source = replace(source, has_task=False)
        sharing, is_simulated = _sharing_of(agreed), purpose == "simulate"
        if is_simulated:  # its files go nowhere, so no site need agree
            options = replace(options, exact=options.exact or agreed.exact)
        else:
            _check_consent(options, agreed, sharing)
        may_propose = (
            purpose != "train" and agreed.form == "pictures"
        )  # as it does if it says nothing
        proposal = proposal_for(source) if may_propose else None
        if proposal is not None:
            reasons = [f"'{name}' {reason}" for name, reason in proposal.left_out.items()]
            warn(
                "No task lists the table's columns, so they are taken as init would propose from "
                "this data." + f" Left out: {listing(reasons)}." * bool(reasons)
            )
        task, _ = settle_task(
            options.task,
            source,
            proposal.table if proposal else None,
            is_new=is_simulated and options.task is None,
            **options.settings,
        )
        _refuse_group_as_input(task)
        check_fast(options.fast, task)
        if options.epsilon and options.epsilon > (asked := agreed.epsilon or options.epsilon):
            warn(
                f"--epsilon {options.epsilon:g} protects less than the {asked:g} that the task "
                f"asks for.{' The sites share that noise, so it is kept.' * bool(sharing)}"
            )
        if is_simulated and proposal and options.encoder is None and agreed.encoder is None:
            task = with_suited_encoder(task, open_data(source, task, labelled=True))
        return cls(options, task, source, choose_device(options.device), sharing, bool(proposal))

    @property
    def family(self) -> Family:
        return family_of(self.task.method)

    @cached_property
    def data(self) -> Dataset:
        data = open_data(self.source, self.task, labelled=True)
        return self.watch(data) if self.watch else data

    @cached_property
    def outside(self) -> Dataset | None:
        if (rows := self.options.outside) is None:
            return None
        return open_outside(replace(self.options, label=None, group=None).source(rows), self.task)

    @property
    def listed_classes(self) -> tuple[str, ...] | None:
        """The task's classes, where a file must have sums for all of them, held or not."""
        is_hidden = self.task.secure or (self.task.epsilon and self.family.sends_sums)
        return join_names(self.task.classes) if is_hidden and self.task.classes else None

    def budget(self, noise_key: bytes | None = None) -> Budget | None:
        task, sends_sums = self.task, self.family.sends_sums
        if task.epsilon is None and (task.exact or not sends_sums):
            return None
        terms = task.epsilon, task.delta
        return Budget(*terms, trains_networks=not sends_sums, sharing=self.sharing, key=noise_key)

    def refusals(self) -> Iterator[OneShotError]:
        """Of the rows. Under an ε there are none, since a refusal would tell of them."""
        if self.task.epsilon is None:
            yield from unlisted_classes(self.data, self.task)
            if not self.options.allow_small_classes:
                yield from self.family.exposed_classes(self.data)


def proposal_for(source: DataSource, outcome: Outcome | None = None) -> Proposal | None:
    task = Task(table=Table(columns={}, outcome=outcome))
    return propose(source, sheet_of(source, task), outcome) if holds_table(source) else None


def open_outside(outside: Data, task: Task) -> Dataset:
    if not family_of(task.method).takes_outside:
        raise OneShotError(
            "--outside", f"does not apply to the method {task.method}", "Leave it out"
        )
    return open_data(outside, task, labelled=False)


def unlisted_classes(data: Dataset, task: Task) -> Iterator[OneShotError]:
    if task.classes and (strays := absent(data.labels.classes, task.classes)):
        yield OneShotError(
            data.name,
            f"has classes that the task does not list: {listing(strays)}",
            "Rename them, or add them to the task's classes or aliases",
        )


def _refuse_group_as_input(task: Task) -> None:
    if task.group and task.table and column_key(task.group) in map(column_key, task.table.columns):
        raise OneShotError(
            "--group",
            f"'{task.group}' is one of the task's columns, whose values every file repeats",
            "Take that column out of the task, at every site",
        )


def _sharing_of(agreed: Task) -> Sharing | None:
    """From the task as every site has it, before any site's own options."""
    if agreed.secure is None or agreed.secure.colluding is None or agreed.exact:
        return None
    return Sharing(len(agreed.secure.sites) - agreed.secure.colluding, agreed.epsilon, agreed.delta)


def _check_consent(options: Options, agreed: Task, sharing: Sharing | None) -> None:
    """Only a site's own option switches its noise off, whatever the task asks."""
    if not isinstance(options.exact, bool):
        raise OneShotError("--exact", f"{options.exact!r} is neither True nor False", "Give either")
    if agreed.exact and not options.exact:
        warn(
            f"{options.task}: asks for exact sums, from which rows can be rebuilt. This site's "
            "file has noise all the same, and will combine with the others. To agree, add --exact."
        )
    if options.exact and sharing:
        raise OneShotError(
            "--exact",
            "would withhold this site's share of the noise, on which the others count",
            "Leave it out, or set exact = true in every site's task",
        )
