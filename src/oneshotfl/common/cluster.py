"""Work on a Ray cluster whose nodes share no folder with this process: all travels as values."""

import logging
import socket
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

from threadpoolctl import threadpool_info, threadpool_limits

from oneshotfl.common.errors import OneShotError, OneShotWarning, warn
from oneshotfl.common.extras import needed

Result = TypeVar("Result")

_RETRIES = 10
_SECONDS_TO_CONNECT = 10


class Cluster:
    """Work is a function of its arguments alone, so Ray can repeat it if its worker is lost."""

    def __init__(self, ray: Any) -> None:
        self._ray, self._threads = ray, thread_count()
        cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        if not any(cores):
            raise OneShotError("--ray", "the cluster has no node with a CPU", "Start one")
        each = min(self._threads, max(cores))
        self._task = ray.remote(num_cpus=each, max_retries=_RETRIES)(_run)
        self.window = 2 * max(1, int(sum(cores) // each))
        """How much work to have under way: enough for every worker, and little to hold."""

    def shared(self, value: object) -> Any:
        """Sent once, for use as an argument of many pieces of work."""
        return self._ray.put(value)

    def submit(self, work: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
        """Gives a function that waits for the result."""
        coming = self._task.remote(version("oneshotfl"), self._threads, work, *arguments)

        def result() -> Result:
            try:
                outcome, told = self._ray.get(coming)
            except self._ray.exceptions.RayError as error:
                raise OneShotError(
                    "--ray",
                    "the cluster could not do the work "
                    f"({str(error).strip().splitlines()[-1]:.300})",
                    "See that every node has this oneshotfl and enough memory, and run it again",
                ) from None
            for message in told:
                warn(message)
            if isinstance(outcome, OneShotError):
                raise outcome
            done: Result = outcome
            return done

        return result

    def map(
        self, work: Callable[..., Result], calls: Iterable[tuple[object, ...]]
    ) -> Iterator[Result]:
        """In order."""
        waiting: deque[Callable[[], Result]] = deque()
        for arguments in calls:
            waiting.append(self.submit(work, *arguments))
            if len(waiting) >= self.window:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()


def thread_count() -> int:
    """How many threads this process computes in."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    return max((int(pool["num_threads"]) for pool in threadpool_info()), default=1)


def _run(
    wanted: str, threads: int, work: Callable[..., Any], *arguments: object
) -> tuple[Any, list[str]]:
    if (found := version("oneshotfl")) != wanted:
        return OneShotError("--ray", f"a node has oneshotfl {found}", f"Install {wanted} there"), []
    threadpool_limits(threads)  # rounding depends on it
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OneShotWarning)
        try:
            outcome = work(*arguments)
        except OneShotError as error:
            outcome = error
    return outcome, [str(one.message) for one in caught if one.category is OneShotWarning]


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    """A connection that the caller already has to Ray is used, and left open."""
    if address is None:
        yield None
        return
    ray = needed("ray", "ray", "--ray")
    if is_ours := not ray.is_initialized():
        try:
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if address != "auto":  # Ray itself would try for minutes
                socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            raise OneShotError(
                "--ray",
                f"no cluster answers at {address} ({str(error).partition(chr(10))[0]:.200})",
                "Give the HOST:PORT that ray start printed, or auto",
            ) from None
    try:
        yield Cluster(ray)
    finally:
        if is_ours:
            ray.shutdown()
