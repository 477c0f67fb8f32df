"""One-shot federated learning: each site trains once and sends one file.

The names in `__all__` are the public interface. They load on first use, so that importing the
package, and `oneshotfl --help`, do not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from oneshotfl.errors import OneShotError, OneShotWarning

if TYPE_CHECKING:
    from oneshotfl.inspection import FileInfo, inspect
    from oneshotfl.lab.demonstration import Demo, demo
    from oneshotfl.receiver.combining import combine
    from oneshotfl.receiver.distillation import distill
    from oneshotfl.receiver.evaluation import Evaluation, evaluate
    from oneshotfl.receiver.prediction import Predictions, predict
    from oneshotfl.site.task_file import init
    from oneshotfl.site.training import train

__all__ = [
    "Demo",
    "Evaluation",
    "FileInfo",
    "OneShotError",
    "OneShotWarning",
    "Predictions",
    "combine",
    "demo",
    "distill",
    "evaluate",
    "init",
    "inspect",
    "predict",
    "train",
]

_MODULES = {
    "inspection": ("FileInfo", "inspect"),
    "lab.demonstration": ("Demo", "demo"),
    "receiver.combining": ("combine",),
    "receiver.distillation": ("distill",),
    "receiver.evaluation": ("Evaluation", "evaluate"),
    "receiver.prediction": ("Predictions", "predict"),
    "site.task_file": ("init",),
    "site.training": ("train",),
}

if not TYPE_CHECKING:  # a visible __getattr__ would hide users' misspellings from type checkers

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
