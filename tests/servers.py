"""Real servers on loopback, for as long as a test module needs them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress


def free_ports(count):
    with ExitStack() as sockets:
        bound = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in bound]


@contextmanager
def running(command, folder, environment=None):
    """In a process group of its own, which is killed whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (environment or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_for(attempt, seconds=120):
    """Its first true result."""
    end = time.monotonic() + seconds
    while True:
        try:
            if result := attempt():
                return result
            raise TimeoutError
        except Exception:
            if time.monotonic() > end:
                raise
            time.sleep(0.3)


def is_listening(port):
    with socket.create_connection(("127.0.0.1", port), 1):
        return True
