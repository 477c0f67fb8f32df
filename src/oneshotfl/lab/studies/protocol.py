"""A study's config file: shared settings, then what each of its sizes changes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from oneshotfl.common.errors import OneShotError, as_path, name_of
from oneshotfl.common.validation import Count, Name, Record, one_of
from oneshotfl.data.groups import UNGROUPED
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Fields, Preset, Task, read_toml
from oneshotfl.methods import complete_task, family_of
from oneshotfl.networks import HEAD
from oneshotfl.storage.output import PathLike

SIZES = ("reduced", "medium", "full")
_ONLY_FOR = {
    "partitions": ["accuracy", "monoclass", "remedies"],
    "sites": ["accuracy", "monoclass", "remedies"],
    "repeated": ["accuracy"],
    "rules": ["accuracy"],
    "scores": ["accuracy"],
    "normalise": ["accuracy"],
    "student_epochs": ["monoclass", "remedies"],
    "student": ["monoclass", "remedies"],
    "variants": ["remedies"],
    "groups": ["remedies"],
    "outside": ["remedies"],
    "known": ["known-classes", "epoch-time"],
}
Names = Annotated[tuple[Name, ...], Field(min_length=1)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Variant(Record):
    """One row of an ablation: what it changes in the study's settings."""

    partition: Name | None = None
    encoder: Name | None = None
    network: Name | None = None
    preset: Preset | None = None
    recipe: Fields = Field(default_factory=dict)
    student: Fields | Literal[False] = Field(default_factory=dict)
    """Fields of the student's recipe, or false for no student."""


class Protocol(Record):
    title: str
    kind: Literal["accuracy", "monoclass", "known-classes", "epoch-time", "remedies"]
    data: Names
    methods: Names
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    repeated: Names | None = None
    """If set, only these methods run with every seed, and the others with the first."""
    partitions: Names = ("classes:1",)
    sites: Count | dict[str, Count] | None = None
    """One number, or one for each data set."""
    rules: Names = ("default",)
    scores: Names = ("default",)
    normalise: Annotated[tuple[StrictBool, ...], Field(min_length=1)] = (False,)
    known: Annotated[tuple[Count, ...], Field(min_length=1)] = (1,)
    """How many of the first classes a single site is trained on."""
    encoder: Name | None = None
    network: Name | dict[str, Name] | None = None
    """One network, or one for each data set."""
    preset: Preset | None = None
    epochs: Count | None = None
    student_epochs: Count | None = None
    recipe: Fields = Field(default_factory=dict)
    student: Fields = Field(default_factory=dict)
    """Fields of the student's recipe."""
    exact: StrictBool | None = None
    """Whether no method has noise. If it is unset, only `ridge` has."""
    variants: dict[Name, Variant] = Field(default_factory=dict)
    groups: dict[Name, Names] = Field(default_factory=dict)
    """A hierarchy of classes. The partition `groups` then gives each group to one site."""
    outside: dict[Name, Name] = Field(default_factory=dict)
    """For each data set, another whose pictures serve the recipes that have an outside_weight."""
    images: Images = Images()
    train_rows: Count | None = None
    test_rows: Count | None = None
    published: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)
    """Figures to show beside ours, by data set, table row and table column."""

    @model_validator(mode="after")
    def _has_no_idle_setting(self) -> Self:
        for name, value in self:
            if isinstance(value, tuple) and len(set(value)) < len(value):
                raise ValueError(f"'{name}' lists a value twice")
            if name in self.model_fields_set and self.kind not in _ONLY_FOR.get(name, [self.kind]):
                raise ValueError(f"'{name}' does not apply to a study of the kind {self.kind}")
        for name, value in (("network", self.network), ("sites", self.sites)):
            if isinstance(value, dict) and (missing := set(self.data) - set(value)):
                raise ValueError(f"'{name}' names none for {min(missing)}")
        if self.kind == "remedies" and not self.variants:
            raise ValueError("a study of the kind remedies needs [variants]")
        if strays := set(self.repeated or ()) - set(self.methods):
            raise ValueError(f"'repeated' names {min(strays)}, which is not among the methods")
        return self

    def seeds_of(self, method: str) -> tuple[int, ...]:
        return self.seeds if method in (self.repeated or self.methods) else self.seeds[:1]

    def sites_of(self, data: str) -> int | None:
        return self.sites[data] if isinstance(self.sites, dict) else self.sites

    def spelled_out(self, partition: str) -> str:
        if partition != "groups" or not self.groups:
            return partition
        return "groups:" + "/".join(",".join(classes) for classes in self.groups.values())

    def task(self, method: str, data: str, variant: Variant | None = None) -> Task:
        """A setting that only some of the study's methods have is given to those alone."""
        variant = variant or Variant()
        network = self.network[data] if isinstance(self.network, dict) else self.network
        settings: dict[str, Any] = {
            "encoder": variant.encoder or self.encoder,
            "network": variant.network or network,
            "preset": variant.preset or self.preset,
            "epochs": self.epochs,
            "recipe": self.recipe | variant.recipe,
            "groups": self.groups,
        }
        family, families = family_of(method), [family_of(name) for name in self.methods]
        is_mixed = not all(other.trains_networks for other in families)
        if family.trains_networks and is_mixed and settings["network"] != HEAD:
            settings["encoder"] = None
        for name in family.ignored_settings:
            if any(name not in other.ignored_settings for other in families):
                settings.pop(name, None)
        exact = not family.sends_sums if self.exact is None else self.exact
        settings |= {"exact": exact or not family.can_be_private, "group": UNGROUPED}
        return complete_task(Task(method=method, images=self.images, **settings))[0]

    def title_of(self, method: str, data: str) -> str:
        """The method's name, marked with its ε where some of the others have no guarantee."""
        epsilons = {name: self.task(name, data).epsilon for name in self.methods}
        is_marked = epsilons[method] and not all(epsilons.values())
        return f"{method} (ε = {epsilons[method]:g})" if is_marked else method


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Settings are refused by their options' names; here they came from the study's file."""
    try:
        yield
    except OneShotError as error:
        cause = f"{error.subject.removeprefix('--')}: {error.cause}"
        raise OneShotError(path, cause, error.remedy) from None


def built_in_studies() -> dict[str, Path]:
    folder = Path(str(resources.files(__package__)))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_study(study: PathLike) -> Path:
    """A built-in study's config, by name, or the user's own file."""
    studies, name = built_in_studies(), os.fspath(study)
    if name not in studies and (Path(name).suffix or Path(name).exists()):
        return as_path(study)
    return studies[one_of(name, studies, "study", name)]


def read_protocol(path: Path, size: str) -> Protocol:
    """The protocol at one size. All are checked, so that a fault shows before the long run."""
    one_of(size, SIZES, "size", "--size")
    shared = read_toml(path)
    sizes = [name for name in SIZES if name in shared or name != "medium"]
    if size not in sizes:
        raise OneShotError(path, f"has no [{size}] size", "Use --size reduced or full")
    changes: dict[str, Any] = {name: shared.pop(name, {}) for name in sizes}
    if not all(isinstance(table, dict) for table in changes.values()):
        raise OneShotError(path, "its sizes must be tables", "Write [reduced] and [full]")
    protocols = {}
    for name, table in changes.items():
        settings = shared | table
        for key in shared.keys() & table.keys():
            if isinstance(shared[key], dict) and isinstance(table[key], dict):
                settings[key] = shared[key] | table[key]
        protocol = protocols[name] = Protocol.checked(
            settings, name_of(path), "Correct the study file"
        )
        with blaming(path):
            variants = [None, *protocol.variants.values()]
            for method, data, variant in product(protocol.methods, protocol.data, variants):
                protocol.task(method, data, variant)
    return protocols[size]
