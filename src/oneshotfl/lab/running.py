"""What simulations and studies share: a folder to resume from, and a record of the machine."""

import json
import os
import platform
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from oneshotfl.common.cluster import connected, thread_count
from oneshotfl.common.errors import OneShotWarning, as_path
from oneshotfl.common.folders import cache_folder
from oneshotfl.formats.task import Task
from oneshotfl.lab.run_cache import RunCache
from oneshotfl.report import Records, records_csv
from oneshotfl.storage.guards import Kind, check_folder, check_output
from oneshotfl.storage.output import PathLike, write_text


@contextmanager
def run_cache(
    output: PathLike | None, key: str, device: str, ray: str | None
) -> Iterator[RunCache]:
    """Work in `output`, which is kept, or else in the cache until the run has finished."""
    folder = cache_folder() / "runs" / key if output is None else as_path(output) / "work"
    check_folder(folder)
    with connected(ray) as cluster, warnings.catch_warnings():
        warnings.simplefilter("ignore", OneShotWarning)  # advice for real sites, once for each
        yield RunCache(folder, device, cluster)
    if output is None:
        shutil.rmtree(folder, ignore_errors=True)


def keep_results(
    output: PathLike | None, name: str, whole: Mapping[str, Any], records: Records
) -> None:
    if output is not None:
        results = check_output(as_path(output) / f"{name}.json", Kind.RESULTS)
        table = check_output(as_path(output) / f"{name}.csv", Kind.FIGURES)
        write_text(results, json.dumps(whole, indent=2, allow_nan=False))
        write_text(table, records_csv(records))


def task_facts(task: Task) -> dict[str, str]:
    level = f"ε = {task.level.epsilon:g}, δ = {task.level.delta:g}"
    facts = {
        "Encoder": task.encoder,
        "Network": task.network,
        "Preset": task.preset,
        "Epochs": task.epochs or (task.network and "as the preset sets"),
        "Recipe changes": ", ".join(f"{name} = {value}" for name, value in task.recipe.items()),
        "Noise": "none (exact)"
        if task.exact
        else level + ", but not on the weights" * (not task.epsilon),
        "Groups": task.group,
        "Mirroring": task.images.mirror and "on",
    }
    return {name: str(value) for name, value in facts.items() if value}


def hardware(device: str, ray: str | None = None) -> str:
    """Call it after the work, which loads PyTorch only if it needs it."""
    torch, threads = sys.modules.get("torch"), f"{thread_count()} of {os.cpu_count()} threads"
    where = f"{platform.machine()} CPU, {threads}"
    if torch and device != "cpu" and torch.cuda.is_available():
        where = torch.cuda.get_device_name(None if device == "auto" else device)
    library = f"PyTorch {torch.__version__}" if torch else f"NumPy {np.__version__}"
    return f"{where}, {library}" + "; sites on the CPUs of a Ray cluster" * bool(ray)
