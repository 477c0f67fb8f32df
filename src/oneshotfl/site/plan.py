"""The task, a site's options and its data, resolved once.

`check` describes a plan, `train` carries it out, and `simulate` makes one for each site.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, cast

from oneshotfl.common.errors import OneShotError, SmallClassError, warn
from oneshotfl.common.extras import checked_device
from oneshotfl.common.names import absent
from oneshotfl.common.wording import listing
from oneshotfl.data import Data, Dataset, Grouping, open_data, sheet_of, sourced
from oneshotfl.data.class_choice import ClassChoice
from oneshotfl.data.dataset import may_repeat
from oneshotfl.data.forms import holds_table
from oneshotfl.data.groups import GIVEN
from oneshotfl.data.overlap import RowPrints
from oneshotfl.data.source import DataSource, switches_off
from oneshotfl.data.tables.proposal import Proposal, propose
from oneshotfl.encoders import check_fast
from oneshotfl.exchange.cohorts import cohort_of, survey, with_people
from oneshotfl.formats.columns import Outcome, Table, column_key
from oneshotfl.formats.task import Level, Task, read_task
from oneshotfl.methods import family_of, settle_task
from oneshotfl.methods.interface import Family
from oneshotfl.methods.ridge.disclosure import exposed_classes
from oneshotfl.privacy.accountant import Accountant, Weights
from oneshotfl.privacy.ledger import Cohort
from oneshotfl.privacy.masks import Sharing
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.consent import granted_level, sharing_of, trusts_helpers
from oneshotfl.site.model_choice import with_suited_model
from oneshotfl.storage.output import PathLike
from oneshotfl.storage.transfers import Transfers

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
    trust: PathLike | Iterable[PathLike] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self).items() if name in Task.model_fields}
        name = str(self.group) if isinstance(self.group, str | int) else GIVEN
        return settings | {
            "group": None if self.group is None or switches_off(self.group) else name
        }

    def fetched(self, transfers: Transfers) -> "Options":
        """With local paths for the files that they name."""
        return replace(
            self,
            encoder=transfers.local(self.encoder, "--encoder"),
            task=transfers.input(self.task),
            outside=transfers.input(self.outside),
            trust=transfers.files(self.trust, "--trust") if self.trust else None,
        )

    def source(self, data: Data, choice: ClassChoice | None = None) -> DataSource:
        reading = self.label, self.read, self.skip_unreadable
        return sourced(data, *reading, group=self.group, choice=choice)


@dataclass(frozen=True)
class Plan:
    options: Options
    task: Task
    """With the options and the method's defaults."""
    source: DataSource
    device: str
    sharing: Sharing | None
    agreed_level: Level
    """The task's own, before this site's options."""
    trusts: bool = False
    """Whether the site has vouched for one of the task's helpers."""
    is_proposed: bool = False
    """Whether the table's columns come from its rows, for want of an agreed task."""

    @classmethod
    def of(cls, data: Data, options: Options, purpose: Purpose = "train") -> Self:
        """In a dry run or a simulation, a table may do without an agreed task."""
        source, agreed = options.source(data), read_task(options.task)
        if source.group is None and not source.is_ungrouped and agreed.group is not None:
            source = replace(source, group=agreed.group)
        settings, is_simulated = options.settings, purpose == "simulate"
        trusts = trusts_helpers(agreed, options.trust)
        if is_simulated:  # its files go nowhere, so no site need agree
            settings["exact"] = options.exact or (agreed.exact and not options.epsilon)
            settings["exact"] |= not family_of(options.method or agreed.method).can_be_private
        else:
            level = options.epsilon, options.delta, options.exact
            settings |= granted_level(options.task, agreed, *level, trusts)
        # A task that says nothing of its data has the form "pictures".
        may_propose = purpose != "train" and agreed.form == "pictures"
        proposal = proposal_for(source) if may_propose else None
        if proposal is not None:
            reasons = [f"'{name}' {reason}" for name, reason in proposal.left_out.items()]
            warn(
                "No task lists the table's columns, so they are taken as init would propose from "
                "this data." + f" Left out: {listing(reasons)}." * bool(reasons)
            )
        table = proposal.table if proposal else None
        task, _ = settle_task(options.task, source, table, **settings)
        if source.is_ungrouped:
            task = task.model_copy(update={"group": None})
        _refuse_group_as_input(task)
        check_fast(options.fast, task)
        if is_simulated and proposal and options.encoder is None and agreed.encoder is None:
            task = with_suited_model(task, open_data(source, task, labelled=True))
        device = checked_device(options.device)
        return cls(
            options, task, source, device, sharing_of(agreed), agreed.level, trusts, bool(proposal)
        )

    @property
    def family(self) -> Family:
        return family_of(self.task.method)

    @cached_property
    def _opened(self) -> Dataset:
        return open_data(self.source, self.task, labelled=True)

    @cached_property
    def prints(self) -> RowPrints:
        return survey(self.source, self._opened, self.task)

    @cached_property
    def data(self) -> Dataset:
        return with_people(
            self._opened, self.prints, self.task, is_chosen=self.options.group is not None
        )

    @cached_property
    def twins(self) -> list[list[int]]:
        """Each set of rows that are equal once prepared."""
        digests, equal = self.prints.digests, defaultdict(list)
        for row, digest in enumerate(digests if may_repeat(digests) else ()):
            equal[digest].append(row)
        return [rows for rows in equal.values() if len(rows) > 1]

    @cached_property
    def outside(self) -> Dataset | None:
        if (rows := self.options.outside) is None:
            return None
        return open_outside(replace(self.options, label=None, group=None).source(rows), self.task)

    @property
    def unit(self) -> str:
        """What the guarantee is for. It follows from the options, and never from the rows."""
        return "row" if self.source.is_ungrouped else "group" if self.task.group else "person"

    def accountant(self, secret: Secret) -> Accountant:
        task, weights = self.task, "dp-sgd" if self.task.epsilon else "unprotected"
        # Only a site itself can meet stricter terms of its own, so it then adds all that noise.
        is_agreed = task.level == self.agreed_level
        return Accountant(
            None if task.exact else task.level,
            secret,
            listed=task.listed,
            shared_among=self.sharing.sites if self.sharing and is_agreed else 1,
            weights=None if self.family.sends_sums else cast(Weights, weights),
            helpers=task.helpers.keys if task.helpers and self.trusts and is_agreed else None,
        )

    def cohort(self) -> Cohort:
        return cohort_of(self.source, self.data, self.prints, self.task)

    def refusals(self) -> Iterator[OneShotError]:
        yield from unlisted_classes(self.data, self.task)
        if not self.options.allow_small_classes:
            yield from self.exposures()

    def exposures(self) -> list[SmallClassError]:
        return exposed_classes(self.data) if self.task.exact and self.family.sends_sums else []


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
            "Rename them, add them to the task's classes or aliases, or leave them out with "
            "--without",
        )


def _refuse_group_as_input(task: Task) -> None:
    if task.group and task.table and column_key(task.group) in map(column_key, task.table.columns):
        raise OneShotError(
            "--group",
            f"'{task.group}' is one of the task's columns, whose values every file repeats",
            "Take that column out of the task, at every site",
        )
