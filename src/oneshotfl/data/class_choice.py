"""The classes that a site has chosen to use, of those in its data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import absent, join_names, listed_names, respelled
from oneshotfl.common.wording import listing
from oneshotfl.formats.task import Task

ClassNames = str | int | Iterable[str | int]


@dataclass(frozen=True)
class ClassChoice:
    only: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()

    @classmethod
    def of(cls, classes: ClassNames | None, without: ClassNames | None) -> Self:
        def names(given: ClassNames) -> tuple[str, ...]:
            return tuple(listed_names(given if isinstance(given, Iterable) else [given]))

        return cls(
            None if classes is None else names(classes), () if without is None else names(without)
        )

    def dropped(self, labels: Iterable[str], task: Task, name: str) -> set[str]:
        """Which of the data's labels go. A misspelt name is refused, or its class would be sent."""
        if self.only is None and not self.without:
            return set()
        labels = sorted(set(labels))
        classes = respelled(task.class_names(label.strip() for label in labels), task.classes)
        known = join_names([*classes, *task.classes], task.classes)
        classes = respelled(classes, known)
        without = _resolved(self.without, known, task, "--without", name)
        kept = absent(classes, without)
        if self.only is not None:
            kept = absent(kept, absent(kept, _resolved(self.only, known, task, "--classes", name)))
        if labels and not kept:
            raise OneShotError(
                "--without" if self.only is None else "--classes",
                f"leaves {name} no rows",
                f"Keep at least one of {listing(join_names(classes))}",
            )
        return {label for label, one in zip(labels, classes, strict=True) if one not in kept}


def _resolved(
    given: Sequence[str], known: Sequence[str], task: Task, option: str, name: str
) -> list[str]:
    # A class's own name may have a comma, so it is divided only if it is not one.
    parts = [
        part
        for one in given
        for part in (listed_names(one) if absent(task.class_names([one]), known) else [one])
    ]
    if strays := absent(classes := respelled(task.class_names(parts), known), known):
        raise OneShotError(
            option,
            f"{name} has no class {listing(map(repr, strays))}",
            f"Choose from {listing(known, 100)}",
        )
    return classes
