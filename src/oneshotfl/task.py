"""The contract that sites share: what must agree for their files to combine."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from oneshotfl.errors import OneShotError, unreadable
from oneshotfl.names import join_names, name_key
from oneshotfl.validation import Count, Digest, Name, Record

Preset = Literal["default", "paper", "remedied"]
Fields = dict[str, bool | int | float | str]


class Images(Record):
    """How pictures become numbers."""

    preparation: Literal["rgb32-v1", "rgb224-v1"] = "rgb32-v1"
    """Follows the encoder: pretrained ones take the larger pictures."""
    mirror: StrictBool = False
    pixel_range: tuple[float, float] | None = None

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds is not None and bounds[0] >= bounds[1]:
            raise ValueError("give the value of black, then the larger value of white")
        return bounds


class Task(Record):
    """A setting left as None takes its method's default."""

    method: Name | None = None
    encoder: Name | None = None
    fingerprint: Digest | None = None
    """Pins a pretrained encoder's weights. `encoder` then only says where to find them."""
    network: Name | None = None
    preset: Preset | None = None
    epochs: Count | None = None
    classes: tuple[Name, ...] = ()
    aliases: dict[Name, Name] = Field(default_factory=dict)
    groups: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    """A hierarchy: each group's classes."""
    images: Images = Images()
    recipe: Fields = Field(default_factory=dict)

    @field_validator("classes", "aliases", "groups", mode="before")
    @classmethod
    def _integers_are_names(cls, names: Any) -> Any:
        def text(name: Any) -> Any:
            return str(name) if type(name) is int else name

        if isinstance(names, dict):
            return {key: cls._integers_are_names(text(name)) for key, name in names.items()}
        return [text(name) for name in names] if isinstance(names, list | tuple) else names

    @model_validator(mode="after")
    def _names_are_unambiguous(self) -> Self:
        if len(join_names(self.classes)) != len(self.classes):
            raise ValueError("'classes' lists one class twice")
        grouped = [self.class_name(name) for names in self.groups.values() for name in names]
        if len(join_names(grouped)) != len(grouped):
            raise ValueError("'groups' lists one class twice")
        targets = self.alias_keys()
        for alias, name in self.aliases.items():
            key = name_key(name)
            if targets[name_key(alias)] != key:
                raise ValueError(f"the alias '{alias}' stands for two classes")
            if targets.get(key, key) != key:
                raise ValueError(f"the alias '{alias}' points to '{name}', itself an alias")
        return self

    def alias_keys(self) -> dict[str, str]:
        return {name_key(alias): name_key(name) for alias, name in self.aliases.items()}

    def class_name(self, label: str) -> str:
        """The class that a label stands for, once aliases are applied."""
        key = name_key(label)
        return next((name for alias, name in self.aliases.items() if name_key(alias) == key), label)

    def group_of(self, name: str) -> str | None:
        for group, members in self.groups.items():
            if name_key(name) in (name_key(self.class_name(member)) for member in members):
                return group
        return None

    def agreed_settings(self) -> dict[str, Any]:
        """What every file of one federation must share, by the option that sets it."""
        return {
            "--method": self.method,
            "--encoder": None if self.fingerprint else self.encoder,
            "fingerprint": self.fingerprint,
            "--preset": self.preset,
            **{f"images.{name}": value for name, value in self.images.plain().items()},
            "aliases": self.alias_keys(),
            "groups": {name: sorted(map(name_key, of)) for name, of in self.groups.items()},
            "recipe": self.recipe,
        }


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise OneShotError(path, "is not UTF-8 text", "Save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise OneShotError(path, f"is not valid TOML ({error})", "Mend that line") from None
    if not settings:  # what a failed copy leaves must not pass for the defaults
        raise OneShotError(path, "holds no settings", "Ask for the file again")
    return settings


def read_task(path: str | os.PathLike[str] | None, **options: str | int | None) -> Task:
    """The task in a file, if there is one, with command-line options laid over it.

    An option may not contradict a setting that sites must share: other sites follow the file,
    and the mismatch would show only after the one round is spent.
    """
    task = Task()
    if path is not None:
        task = Task.checked(read_toml(path), os.fspath(path), "Correct the task file")
    for name, value in options.items():
        if value is None:
            continue
        fixed = task.agreed_settings().get(f"--{name}")
        if path is not None and fixed not in (None, value):
            raise OneShotError(
                path,
                f"sets {name} to {fixed}, but --{name} says {value}",
                f"Drop --{name}, or change the task file at every site",
            )
        task = Task.checked(task.plain() | {name: value}, f"--{name}", "Give another value")
    return task
