"""The papers' studies in pieces: side by side, for a limited time, and resumed by the same command.

A piece is one method on one partition of one data set. Each leaves a CSV in the folder as it ends.
On a GPU, the CUDA tests run first.
"""

import argparse
import hashlib
import re
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import tomli_w

from oneshotfl.lab.studies.protocol import Protocol, find_study, read_protocol

CUDA_TESTS = Path(__file__).parents[1] / "tests" / "test_devices.py"


def pieces(study: str, size: str, changes: dict[str, object], folder: Path) -> Iterator[Path]:
    """Their study files. A name ends in a digest, so other settings never reuse a result."""
    path = find_study(study)
    whole = read_protocol(path, size).model_dump(mode="json", exclude_unset=True) | changes
    protocol = Protocol.model_validate(whole)
    whole.pop("repeated", None)
    whole[size] = {}
    for partition, data, method in product(protocol.partitions, protocol.data, protocol.methods):
        piece = whole | {"data": [data], "methods": [method], "seeds": protocol.seeds_of(method)}
        text = tomli_w.dumps(piece | ({"partitions": [partition]} if "partitions" in whole else {}))
        digest = hashlib.sha256(text.encode()).hexdigest()[:6]
        name = re.sub("[:/,]", "", f"{path.stem}_{data}_{partition}_{method}_{digest}.toml")
        (folder / name).write_text(text, "utf-8")
        yield folder / name


def run(piece: Path, options: argparse.Namespace, deadline: float) -> bool:
    """Whether it is finished. What a stopped one has trained is kept, with its checkpoints."""
    if piece.with_suffix(".csv").exists():
        return True
    if (started := time.monotonic()) >= deadline:
        return False
    command = [sys.executable, "-m", "oneshotfl", *(f"--plugin={one}" for one in options.plugin)]
    command += ["study", piece, "--size", options.size, "--device", options.device]
    command += ["-o", piece.parent]
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=deadline - started)
    except subprocess.TimeoutExpired:
        return False
    outcome = f"failed\n{ended.stderr}" if ended.returncode else "done"
    print(f"{piece.stem}, after {time.monotonic() - started:.0f} s: {outcome}", flush=True)
    return not ended.returncode


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--size", default="full")
    parser.add_argument("--set", action="append", default=[], help="a line of a study file")
    parser.add_argument("--plugin", action="append", default=[], help="as for oneshotfl")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=9)
    options = parser.parse_args(arguments)
    deadline, changes = time.monotonic() + 60 * options.minutes, "\n".join(options.set)
    folder, size, device = options.folder, options.size, options.device
    folder.mkdir(parents=True, exist_ok=True)
    if device != "cpu" and not (passed := folder / "cuda-tests-passed").exists():
        subprocess.run(
            [sys.executable, "-m", "pytest", "-n0", CUDA_TESTS, "-k", "cuda"], check=True
        )
        passed.touch()
    left = 0
    for study in options.studies:  # in turn, since a later one may use an earlier one's sites
        with ThreadPoolExecutor(options.workers) as pool:
            every = pieces(study, size, tomllib.loads(changes), folder)
            left += list(pool.map(lambda one: run(one, options, deadline), every)).count(False)
    print(f"Pieces left: {left}." + " Run this again to go on." * bool(left))
    return bool(left)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
