"""What users have registered, as a value that can be taken to another process."""

import sys
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

_REGISTRIES = {
    "METHODS": "oneshotfl.methods",
    "RECIPES": "oneshotfl.methods.voting.recipes",
    "HOOKS": "oneshotfl.methods.voting.recipes",
    "BODIES": "oneshotfl.networks",
}


@dataclass(frozen=True)
class Plugins:
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def registered(cls) -> "Plugins":
        if "oneshotfl.methods.extension" not in sys.modules:  # so nothing was, and PyTorch can wait
            return cls()
        return cls({name: dict(_registry(name)) for name in _REGISTRIES})

    def install(self) -> None:
        for name, entries in self.entries.items():
            _registry(name).update(entries)


def _registry(name: str) -> Any:
    return getattr(import_module(_REGISTRIES[name]), name)
