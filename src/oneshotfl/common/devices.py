"""Where PyTorch's arithmetic runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from oneshotfl.common.arrays import Array
from oneshotfl.common.extras import checked_device


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` takes CUDA when present; `cpu`, `cuda` and `cuda:N` mean what they say."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(checked_device(name))


@dataclass(frozen=True)
class OnDevice:
    """Lets a function of tensors take and give NumPy arrays as well."""

    function: Callable[[Tensor], Tensor]
    device: torch.device

    def __call__(self, rows: Array) -> Array:
        if isinstance(rows, Tensor):
            return self.function(rows)
        with torch.no_grad():
            return self.function(torch.from_numpy(rows).to(self.device)).cpu().numpy()


def sent(values: Tensor, device: torch.device) -> Tensor:
    """`values` on the device. A copy from pinned memory does not wait for the GPU's queue."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def gpu_room(device: torch.device) -> int:
    """Bytes that rows or networks may keep on a GPU. The rest is left for the passes."""
    return torch.cuda.mem_get_info(device)[0] // 2


def half_precision(device: torch.device) -> torch.dtype | None:
    """The type for mixed-precision training: bfloat16, whose range needs no scaling of the loss."""
    is_native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if is_native else None


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """Not by `cudnn.flags`, which raises an error once a caller has set any `fp32_precision`."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's buffers back to the system, only to fault them in again.

    It raises its own limits to the largest block that it has seen freed, up to 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
