"""One-shot federated learning: each site trains once and sends one file.

The names in `__init__.pyi` are the public interface. They load on first use, so that each command
imports only what it needs.
"""

import lazy_loader

_loaded, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        return _loaded(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] == "torch":
            from oneshotfl.common.extras import needed

            needed("torch", "export" if name.lower() == "export" else "torch", name)
        raise
