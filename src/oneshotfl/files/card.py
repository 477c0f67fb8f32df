"""The card: everything a file says about itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from oneshotfl.names import join_names
from oneshotfl.task import Task
from oneshotfl.validation import Count, Name, Record

FORMAT_VERSION = 1

Kind = Literal["site", "model", "student"]
Classes = Annotated[tuple[Name, ...], Field(min_length=1)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Site(Record):
    """Who wrote a site file, and how many rows of each of its classes went in."""

    name: Name | None
    revision: Count
    rows: tuple[Count, ...]


class Source(Record):
    """A site file that went into a model."""

    name: Name | None
    revision: Count
    classes: Classes
    digest: Digest

    @property
    def title(self) -> str:
        return self.name or f"unnamed-{self.digest[:8]}"


class Privacy(Record):
    mechanism: Literal["none"] = "none"


class Card(Record):
    """`details` belongs to the family: its recipe, networks and thresholds."""

    format: int = FORMAT_VERSION
    kind: Kind
    family: str
    task: Task
    classes: Classes
    site: Site | None = None
    sources: tuple[Source, ...] = ()
    details: dict[str, Any]
    privacy: Privacy = Privacy()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(join_names(self.classes)) != len(self.classes):
            raise ValueError("its card lists one class twice")
        is_site = self.kind == "site"
        if is_site != (self.site is not None) or is_site == bool(self.sources):
            raise ValueError(f"its card names the wrong origin for a {self.kind} file")
        if self.site is not None and len(self.site.rows) != len(self.classes):
            raise ValueError("its card does not give one row count for each class")
        return self
