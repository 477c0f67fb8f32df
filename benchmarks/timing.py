"""What the benchmarks share: contestants timed in turn, and one way to print a result."""

import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from oneshotfl import OneShotWarning
from oneshotfl.lab.running import hardware
from oneshotfl.site.plan import Options, Plan
from oneshotfl.site.training import Sender, carry_out

warnings.simplefilter("ignore", OneShotWarning)

Contestant = Callable[[], float]
"""Does its work once, and returns the seconds that count."""


def timed(work: Callable[[], object]) -> Contestant:
    def contestant() -> float:
        started = _now()
        work()
        return _now() - started

    return contestant


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, float]:
    """Median seconds, after a round to warm up. Turns alternate, so a busy spell hits them all."""
    laps = [{name: run() for name, run in contestants.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(lap[name] for lap in laps[1:]) for name in contestants}


def heading(title: str, device: str = "cpu") -> None:
    print(f"\n{title} ({hardware(device)})", flush=True)


def show(name: str, value: float, *, least: float = 0, most: float = 0, note: str = "") -> None:
    target = ""
    if least or most:
        is_met = value >= least if least else value <= most
        bound = f"at least {least:g}" if least else f"at most {most:g}"
        target = f"{bound}: {'met' if is_met else 'MISSED'}"
    print(f"  {name:<58}{value:8.2f}  {target:<22}{note}".rstrip(), flush=True)


def colour_noise(rows: int, seed: int = 0) -> NDArray[np.uint8]:
    """Speed depends on nothing in a picture except that grey ones are cheaper."""
    return np.random.default_rng(seed).integers(0, 256, (rows, 32, 32, 3), np.uint8)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def epoch_seconds(data: object, output: Path, **options: object) -> list[float]:
    """Of each epoch of a site's training, as published: with no noise, and every row alone."""
    seconds: list[float] = []
    plan = Plan.of(data, Options(exact=True, group=False, **options))
    carry_out(plan, Sender(), output, epoch_seconds=seconds)
    return seconds
