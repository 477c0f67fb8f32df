"""A study's config file: shared settings, then what its full and reduced sizes change."""

import os
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from oneshotfl.errors import OneShotError
from oneshotfl.files.output import PathLike
from oneshotfl.methods import complete_task
from oneshotfl.task import Images, Task, read_toml
from oneshotfl.validation import Count, Record, one_of

SIZES = ("reduced", "full")
Names = Annotated[tuple[str, ...], Field(min_length=1)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Protocol(Record):
    title: str
    kind: Literal["accuracy", "monoclass", "known-classes", "epoch-time"]
    data: Names
    methods: Names
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    partitions: Names = ("classes:1",)
    sites: Count | None = None
    rules: Names = ("default",)
    normalise: Annotated[tuple[StrictBool, ...], Field(min_length=1)] = (False,)
    known: Annotated[tuple[Count, ...], Field(min_length=1)] = (1,)
    """How many of the first classes a single site is trained on."""
    encoder: str | None = None
    network: str | dict[str, str] | None = None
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
    def _lists_nothing_twice(self) -> Self:
        for name, value in self:
            if isinstance(value, tuple) and len(set(value)) < len(value):
                raise ValueError(f"'{name}' lists a value twice")
        return self

    def task(self, method: str, data: str) -> Task:
        task = Task(
            method=method,
            encoder=self.encoder,
            network=self.network.get(data) if isinstance(self.network, dict) else self.network,
            preset=self.preset,
            epochs=self.epochs,
            images=self.images,
            recipe=self.recipe,
        )
        return complete_task(task)[0]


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
    """The protocol at one size. Both are checked, so that a fault shows before the long run."""
    one_of(size, SIZES, "size", "--size")
    shared = read_toml(path)
    changes: dict[str, Any] = {name: shared.pop(name, {}) for name in SIZES}
    if not all(isinstance(table, dict) for table in changes.values()):
        raise OneShotError(
            path, "'reduced' and 'full' must be tables", "Write [reduced] and [full]"
        )
    protocols = {
        name: Protocol.checked(shared | table, str(path), "Correct the study file")
        for name, table in changes.items()
    }
    return protocols[size]
