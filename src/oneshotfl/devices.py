"""Choosing where the arithmetic runs."""

import re

import torch

from oneshotfl.errors import OneShotError


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA when present; `cpu`, `cuda` and `cuda:N` mean what they say."""
    name = str(name)  # a torch.device will do too
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    match = re.fullmatch(r"cuda(?::(0|[1-9][0-9]?))?", name)
    if match is None:
        raise OneShotError("--device", f"'{name}' is not a device", "Use auto, cpu, cuda or cuda:N")
    if int(match[1] or 0) >= torch.cuda.device_count():
        raise OneShotError(
            "--device", f"PyTorch finds no device '{name}' here", "Use --device cpu or auto"
        )
    return torch.device(name)
