"""A study's config file: shared settings, then what each of its sizes changes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from oneshotfl.errors import OneShotError
from oneshotfl.files.output import PathLike
from oneshotfl.methods import complete_task, family_of
from oneshotfl.task import Images, Task, read_toml
from oneshotfl.validation import Count, Name, Record, one_of

SIZES = ("reduced", "medium", "full")
_ONLY_FOR = {
    "partitions": ["accuracy", "monoclass"],
    "sites": ["accuracy", "monoclass"],
    "repeated": ["accuracy"],
    "rules": ["accuracy"],
    "normalise": ["accuracy"],
    "student_epochs": ["monoclass"],
    "known": ["known-classes", "epoch-time"],
}
Names = Annotated[tuple[Name, ...], Field(min_length=1)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Protocol(Record):
    title: str
    kind: Literal["accuracy", "monoclass", "known-classes", "epoch-time"]
    data: Names
    methods: Names
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    repeated: Names | None = None
    """If set, only these methods run with every seed, and the others with the first."""
    partitions: Names = ("classes:1",)
    sites: Count | None = None
    rules: Names = ("default",)
    normalise: Annotated[tuple[StrictBool, ...], Field(min_length=1)] = (False,)
    known: Annotated[tuple[Count, ...], Field(min_length=1)] = (1,)
    """How many of the first classes a single site is trained on."""
    encoder: Name | None = None
    network: Name | dict[str, Name] | None = None
    """One network, or one for each data set."""
    preset: Literal["default", "paper"] | None = None
    epochs: Count | None = None
    student_epochs: Count | None = None
    recipe: dict[str, bool | int | float | str] = Field(default_factory=dict)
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
        if isinstance(self.network, dict) and (missing := set(self.data) - set(self.network)):
            raise ValueError(f"'network' names none for {min(missing)}")
        if strays := set(self.repeated or ()) - set(self.methods):
            raise ValueError(f"'repeated' names {min(strays)}, which is not among the methods")
        return self

    def seeds_of(self, method: str) -> tuple[int, ...]:
        return self.seeds if method in (self.repeated or self.methods) else self.seeds[:1]

    def task(self, method: str, data: str) -> Task:
        """A setting that only some of the study's methods have is given to those alone."""
        settings: dict[str, Any] = {
            "encoder": self.encoder,
            "network": self.network[data] if isinstance(self.network, dict) else self.network,
            "preset": self.preset,
            "epochs": self.epochs,
            "recipe": self.recipe,
        }
        for name in family_of(method).ignored_settings:
            if any(name not in family_of(other).ignored_settings for other in self.methods):
                del settings[name]
        return complete_task(Task(method=method, images=self.images, **settings))[0]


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
        return Path(name)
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
        protocol = protocols[name] = Protocol.checked(settings, str(path), "Correct the study file")
        with blaming(path):
            for method, data in product(protocol.methods, protocol.data):
                protocol.task(method, data)
    return protocols[size]
