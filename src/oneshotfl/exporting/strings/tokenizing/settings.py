"""The parts of a `tokenizer.json`."""

from typing import Any

Settings = dict[str, Any]


class UnsupportedError(Exception):
    """Names a part of a tokenizer that is not implemented in ONNX."""


def refuse_options(settings: Settings, *names: str) -> None:
    for name in names:
        if settings.get(name):
            raise UnsupportedError(f"{settings['type']} with {name}")
