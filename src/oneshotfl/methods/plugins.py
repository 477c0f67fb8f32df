"""The registry of methods, and `register_method`, which adds one from two functions."""

import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from oneshotfl.common.arrays import Prepared
from oneshotfl.common.errors import OneShotError
from oneshotfl.data.dataset import Indices
from oneshotfl.formats.schedule import Schedule
from oneshotfl.formats.task import Task

_VOTING = (
    *("fedadav", "fedov", "rotpred", "msp", "mls", "gen", "react", "logitnorm", "regmixup"),
    *("pixmix", "rotpred+pixmix", "logitnorm+pixmix"),
)
METHODS = {"ridge": "ridge", **dict.fromkeys(_VOTING, "voting"), "monoclass": "monoclass"}
"""Each method's family."""
BUILT_IN_METHODS = set(METHODS)


@dataclass(frozen=True)
class SiteRows:
    """What a registered method's `fit` is given."""

    x: Prepared
    y: Indices
    """Each row's place in `classes`."""
    classes: tuple[str, ...]
    """The site's own. For a network, the task's whole list if it has one."""
    task: Task
    schedule: Schedule | None
    """For a network: the epochs, batch size and rate that the task and the site's size give."""
    rng: Generator
    device: str


@dataclass(frozen=True)
class Upload:
    """One site's file, as a registered method's `combine` is given it."""

    arrays: dict[str, NDArray[Any]]
    columns: Indices
    """Where each of that site's `classes` stands among those of all sites."""
    counts: Indices
    """The site's rows of each of its `classes`."""
    task: Task


Fit = Callable[[SiteRows], Mapping[str, ArrayLike]]
ScoreRows = Callable[[Prepared], NDArray[Any] | tuple[NDArray[Any], NDArray[Any]]]
Combine = Callable[[Sequence[Upload], int], ScoreRows]


@dataclass(frozen=True)
class Method:
    fit: Fit
    combine: Combine
    network: bool


REGISTERED: dict[str, Method] = {}


def register_method(name: str, fit: Fit, combine: Combine, *, network: bool = False) -> None:
    """Add a method whose sites send any arrays. Its files have no privacy guarantee.

    `fit(site)` turns a site's `SiteRows` into named arrays, which are stored as float32.
    `combine(uploads, classes)` takes each site's `Upload` and the number of classes, and returns a
    scorer: a function from N rows to N × `classes` probabilities, or to those and N familiarities.

    Rows are an encoder's features. With `network`, they are the prepared rows unless the task names
    an encoder, and the task's network, epochs and schedule apply.

    Files hold no code, so whoever combines them or uses the model must make this same call.
    """
    check_name(name, BUILT_IN_METHODS, "register_method")
    if not (callable(fit) and callable(combine)):
        raise OneShotError("register_method", "takes two functions", "Give fit and combine")
    METHODS[name], REGISTERED[name] = "custom", Method(fit, combine, network)


def check_name(name: str, built_in: Collection[str], subject: str) -> None:
    if name in built_in:
        raise OneShotError(
            subject, f"'{name}' is built in and keeps its meaning", "Use another name"
        )
    if not re.fullmatch(r"[\w.+-]+", name):
        raise OneShotError(subject, f"'{name}' cannot be an id", "Use letters, digits and . + - _")


_REGISTRIES = dict.fromkeys(["METHODS", "REGISTERED"], __name__)
_NETWORK_REGISTRIES = {
    "RECIPES": "oneshotfl.methods.voting.recipes",
    "HOOKS": "oneshotfl.methods.voting.recipes",
    "BODIES": "oneshotfl.networks",
}


@dataclass(frozen=True)
class Plugins:
    """What users have registered, as a value that can be taken to another process."""

    entries: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def registered(cls) -> "Plugins":
        # Recipes and networks are added only through this module, which imports PyTorch.
        has_networks = "oneshotfl.methods.extension" in sys.modules
        places = _REGISTRIES | (_NETWORK_REGISTRIES if has_networks else {})
        return cls({place: dict(_registry(*place)) for place in places.items()})

    def install(self) -> None:
        for place, entries in self.entries.items():
            _registry(*place).update(entries)


def _registry(name: str, module: str) -> Any:
    return getattr(import_module(module), name)
