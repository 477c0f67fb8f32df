"""The example app, in a real Flower federation. Flower has an environment of its own."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from servers import free_ports, is_listening, running, wait_for
from test_privacy import vectors

import oneshotfl

APP = Path(__file__).parents[1] / "examples" / "flower"
PROGRAMS = os.environ.get("ONESHOTFL_FLOWER")


@pytest.mark.skipif(not PROGRAMS, reason="set ONESHOTFL_FLOWER to the bin folder that has flwr")
def test_one_round_over_flower_gives_the_model_that_the_files_give(tmp_path):
    central, *at_nodes = free_ports(3)
    settings = {
        "PATH": PROGRAMS + os.pathsep + os.environ["PATH"],
        "FLWR_HOME": str(tmp_path),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "OMP_NUM_THREADS": "1",
    }
    Path("config.toml").write_text(
        f'[superlink.here]\naddress = "127.0.0.1:{central}"\ninsecure = true'
    )
    link = ["flower-superlink", "--insecure", "--host=127.0.0.1", f"--port={central}"]
    link.append("--disable-runtime-dependency-installation")
    x, y = vectors(200, 4)
    with ExitStack() as servers:
        servers.enter_context(running(link, tmp_path / "link", settings))
        wait_for(lambda: is_listening(central), 60)
        for site, port in enumerate(at_nodes):
            np.savez(f"{site}.npz", x=x[y // 2 == site], y=y[y // 2 == site])
            own = f"site='{site}' data='{tmp_path}/{site}.npz' file='{tmp_path}/{site}.safetensors'"
            node = [
                "flower-supernode",
                "--insecure",
                f"--superlink=127.0.0.1:{central}",
                f"--port={port}",
            ]
            home = {"FLWR_HOME": str(tmp_path / str(site))}
            servers.enter_context(
                running([*node, "--node-config", own], tmp_path / str(site), settings | home)
            )
        command = [
            "flwr",
            "run",
            APP,
            "here",
            "--stream",
            "--run-config",
            f"output='{tmp_path}/out'",
        ]
        ran = subprocess.run(
            command,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=150,
            check=False,
        )
    assert "4 classes from 2 sites" in ran.stdout, ran.stdout + ran.stderr
    direct = oneshotfl.combine(["0.safetensors", "1.safetensors"], "direct")
    assert oneshotfl.inspect("out/model.safetensors").digest == direct.digest
