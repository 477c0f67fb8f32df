"""The contract that sites share: what must agree for their files to combine."""

import base64
import json
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import tomli_w
from pydantic import Field, StrictBool, field_validator, model_validator

from oneshotfl.common.arrays import Floats
from oneshotfl.common.errors import OneShotError, name_of, unreadable
from oneshotfl.common.limits import MOST_CLASSES, MOST_FEATURES, MOST_TASK_BYTES, within
from oneshotfl.common.names import ambiguous_keys, class_key, join_names, name_key, printable
from oneshotfl.common.validation import Count, Delta, Digest, Epsilon, Name, Record
from oneshotfl.formats.columns import Table, column_key
from oneshotfl.formats.images import SIDE, Images
from oneshotfl.formats.keys import PublicKey, PublicKeyText
from oneshotfl.formats.roster import Roster, Secure

Preset = Literal["default", "paper", "authors", "remedied"]
Form = Literal["pictures", "table", "embeddings"]
Fields = dict[str, bool | int | float | str]


class Level(NamedTuple):
    """Of differential privacy."""

    epsilon: float = 8.0
    delta: float = 1e-5


DEFAULT_LEVEL = Level()


class Helpers(Record):
    """The parties to whom sites seal their masks. Each helper adds a whole dose of noise."""

    keys: Annotated[dict[Name, PublicKeyText], Field(min_length=1, max_length=16)]
    receiver: PublicKeyText
    centre: Annotated[str, Field(max_length=3 * MOST_FEATURES)] | None = None
    """A typical row's features, as float16 in base 64. Sites sum their rows' offsets from it."""

    def centred_on(self, centre: Floats) -> Self:
        text = base64.b64encode(centre.astype("<f2").tobytes()).decode()
        return self.model_copy(update={"centre": text})

    def centre_of(self, features: int, subject: str) -> Floats:
        """At most one long, as rows are."""
        try:
            content = base64.b64decode(self.centre) if self.centre else bytes(2 * features)
            centre = np.frombuffer(content, "<f2").astype(float).reshape(features)
            if not np.isfinite(centre).all():
                raise ValueError
        except ValueError:
            raise OneShotError(
                subject,
                f"its helpers.centre is not for this encoder's {features:,} features",
                "Make the task again with init, or delete that line at every site",
            ) from None
        return np.asarray(centre / max(1.0, float(np.linalg.norm(centre))))

    @property
    def parties(self) -> list[str]:
        return [*sorted(self.keys.values()), self.receiver]

    @model_validator(mode="after")
    def _are_apart(self) -> Self:
        if len({PublicKey.parse(key).raw[32:] for key in self.parties}) < len(self.parties):
            raise ValueError("each helper and the receiver must have a key of their own")
        return self


class Task(Record):
    """A setting left as None takes its method's default."""

    method: Name | None = None
    encoder: Name | None = None
    fingerprint: Digest | None = None
    """Pins a pretrained encoder's weights. `encoder` then only says where to find them."""
    classifier: Literal["linear", "quadratic"] | None = None
    """`quadratic` gives each class of a table a covariance of its own."""
    network: Name | None = None
    preset: Preset | None = None
    epochs: Count | None = None
    classes: Annotated[tuple[Name, ...], Field(max_length=MOST_CLASSES)] = ()
    aliases: dict[Name, Name] = Field(default_factory=dict)
    groups: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    """A hierarchy: each group's classes."""
    group: Name | None = None
    """The column, array or pattern that names each row's patient or part. Sites may differ."""
    images: Images = Images()
    table: Table | None = None
    """For tables and for text, which is a table of one column."""
    embeddings: Annotated[int, Field(strict=True, ge=2, le=MOST_FEATURES)] | None = None
    """The length of ready-made vectors."""
    recipe: Fields = Field(default_factory=dict)
    epsilon: Epsilon | None = None
    """Sites may differ in it. In a completed task, it is set if the whole file is private."""
    delta: Delta | None = None
    exact: StrictBool = False
    """Asks for no noise. Only a site's own option can grant that."""
    secure: Secure | None = None
    """Asks for sums under pairwise masks."""
    helpers: Helpers | None = Field(default=None, exclude_if=lambda helpers: helpers is None)
    """Asks for sums that only these helpers and the receiver can unmask, together."""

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
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("'classes' lists one class twice")
        grouped = self.class_names(name for names in self.groups.values() for name in names)
        if len(join_names(grouped, self.classes)) != len(grouped):
            raise ValueError("'groups' lists one class twice")
        targets = self.alias_keys()
        for alias, name in self.aliases.items():
            key = name_key(name)
            if targets[name_key(alias)] != key:
                raise ValueError(f"the alias '{alias}' stands for two classes")
            if targets.get(key, key) != key:
                raise ValueError(f"the alias '{alias}' points to '{name}', itself an alias")
        return self

    @model_validator(mode="after")
    def _is_for_one_form(self) -> Self:
        if (self.table is not None) + (self.embeddings is not None) + (self.images != Images()) > 1:
            raise ValueError("it has settings for more than one of pictures, tables and embeddings")
        return self

    @model_validator(mode="after")
    def _can_be_masked(self) -> Self:
        if self.is_masked and not self.classes:
            raise ValueError("a masked sum needs the list of all classes")
        if self.helpers and self.secure:
            raise ValueError("it cannot have both a helper and pairwise masks")
        return self

    @property
    def listed(self) -> tuple[str, ...]:
        """The classes, in the order in which files hold them."""
        return join_names(self.classes, self.classes)

    @property
    def is_masked(self) -> bool:
        return self.secure is not None or self.helpers is not None

    @property
    def form(self) -> Form:
        return "table" if self.table else "embeddings" if self.embeddings else "pictures"

    @property
    def level(self) -> Level:
        return Level(self.epsilon or DEFAULT_LEVEL.epsilon, self.delta or DEFAULT_LEVEL.delta)

    def check_noise(self) -> None:
        for name in ("epsilon", "delta"):
            if self.exact and getattr(self, name):
                raise OneShotError(
                    "--exact", f"asks for no noise, and {name} for some", "Choose one"
                )
        if self.exact and self.helpers:
            raise OneShotError("--exact", "asks for no noise, and a helper adds some", "Choose one")

    def form_settings(self) -> dict[str, Any]:
        """The fields that say how rows are read, for another task on the same data."""
        return {"images": self.images, "table": self.table, "embeddings": self.embeddings}

    def prepared_for(self, *, pretrained: bool) -> "Task":
        """Pretrained encoders take larger pictures, and the text itself."""
        if self.table is not None:
            hashed = "hashed-v2" if self.table.preparation == "hashed-v2" else "hashed-v1"
            change = {"preparation": "letters-v1" if pretrained else hashed}
            return self.model_copy(update={"table": self.table.model_copy(update=change)})
        images = self.images
        if pretrained and not images.is_rgb_v2:
            images = images.model_copy(update={"preparation": "rgb224-v1"})
        elif not pretrained:
            can_tile = self.encoder and images.is_rgb_v2
            images = images.in_tiles_of(SIDE) if can_tile else images.small()
        return self.model_copy(update={"images": images})

    def without_encoder(self) -> "Task":
        """For a network that sees the prepared rows themselves."""
        bare = self.model_copy(update={"encoder": None, "fingerprint": None})
        return bare.prepared_for(pretrained=False)

    def with_text_marks(self) -> "Task":
        """Text is then read by its form too. A stored task that does not say so is left alone."""
        if self.table is None or not self.table.texts:
            return self
        table = self.table.model_copy(update={"preparation": "hashed-v2"})
        return self.model_copy(update={"table": table})

    def alias_keys(self) -> dict[str, str]:
        return {name_key(alias): name_key(name) for alias, name in self.aliases.items()}

    def class_names(self, labels: Iterable[str]) -> list[str]:
        """The classes that labels stand for, once aliases are applied."""
        aliases = {name_key(alias): name for alias, name in reversed(self.aliases.items())}
        exact = ambiguous_keys(self.classes)  # an alias for aa must not capture a listed AA
        return [
            self.aliases.get(label, label)
            if exact and class_key(label) in exact
            else aliases.get(name_key(label), label)
            for label in labels
        ]

    def groups_of(self, classes: Iterable[str]) -> list[str | None]:
        owners = [group for group, members in self.groups.items() for _ in members]
        members = self.class_names(name for names in self.groups.values() for name in names)
        group_of = dict(zip(map(name_key, members), owners, strict=True))
        return [group_of.get(name_key(name)) for name in classes]

    def agreed_settings(self) -> dict[str, Any]:
        """What every file of one federation must share, by the option that sets it.

        Helpers are not among these, since their batches combine with ordinary files.
        """
        columns = self.table.columns if self.table else {}
        exact = ambiguous_keys(columns, column_key)
        names = [name if column_key(name) in exact else column_key(name) for name in columns]
        outcome = self.table.outcome if self.table else None
        colluding = self.secure.colluding if self.secure else None
        has_marks = self.table is not None and self.table.preparation == "hashed-v2"
        return {
            "data of the form": self.form,
            "--method": self.method,
            "--encoder": None if self.fingerprint else self.encoder,
            "fingerprint": self.fingerprint,
            "--preset": self.preset,
            **{f"images.{name}": value for name, value in self.images.plain().items()},
            "aliases": self.alias_keys(),
            "groups": {name: sorted(map(name_key, of)) for name, of in self.groups.items()},
            "embeddings": self.embeddings,
            **{
                f"the column '{name}'": column.plain()
                for name, column in zip(names, columns.values(), strict=True)
            },
            **({} if outcome is None else {"table.outcome": outcome.plain()}),
            "recipe": self.recipe,
            "secure.run": self.secure and self.secure.run,
            "secure.sites": self.secure and self.secure.by_site(),
            "secure.classes": self.secure and sorted(map(name_key, self.classes)),
            # Masks are derived from all of this, so an earlier task must gain no entry.
            **({} if colluding is None else {"secure.colluding": colluding}),
            **({"classifier": "quadratic"} if self.classifier == "quadratic" else {}),
            **({"table.preparation": "hashed-v2"} if has_marks else {}),
        }


def toml_value(value: Any) -> str:
    """On one line, which tomli-w does not offer for lists and tables, and safe to print."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {toml_value(one)}' for key, one in value.items())} }}"
    text = tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
    return "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        within(Path(path).stat().st_size, MOST_TASK_BYTES, "bytes", path, "Give a task file")
        with Path(path).open("rb") as stream:
            content = stream.read(MOST_TASK_BYTES)
        # Windows PowerShell writes UTF-16, and joined files may each bring a byte-order mark.
        text = content.decode(json.detect_encoding(content)).replace("\n\ufeff", "\n")
        settings = tomllib.loads(text)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise OneShotError(path, "is not UTF-8 text", "Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise OneShotError(path, f"is not valid TOML ({error})", "Mend that line") from None
    if not settings:  # what a failed copy leaves must not pass for the defaults
        raise OneShotError(path, "holds no settings", "Ask for the file again")
    return settings


def read_roster(path: str | os.PathLike[str]) -> Roster:
    """A line for each site, as in its .pub file. A task for a masked sum will do too."""
    settings = read_toml(path)
    if isinstance(secure := settings.get("secure"), dict):
        settings = secure.get("sites", {})
    remedy = "Join the sites' .pub files from keygen into one"
    return Roster.checked({"sites": settings}, name_of(path), remedy)


def read_keys(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], option: str
) -> dict[str, str]:
    """The names and keys in one .pub file or several."""
    each = [paths] if isinstance(paths, str | os.PathLike) else paths
    pairs = {pair for path in each for pair in read_roster(path).sites.items()}
    if len(keys := dict(sorted(pairs))) < len(pairs):
        raise OneShotError(option, "gives two keys one name", "Edit the name in one .pub file")
    return keys


def read_task(path: str | os.PathLike[str] | None, **options: str | float | None) -> Task:
    """The task in a file, if there is one, with command-line options laid over it.

    An option may not contradict a setting that sites must share: other sites follow the file,
    and the mismatch would show only after the one round is spent.
    """
    task = Task()
    if path is not None:
        task = Task.checked(read_toml(path), name_of(path), "Correct the task file")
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
