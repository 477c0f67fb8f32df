"""A real Ray cluster of two nodes, each with folders of its own, gives what this process gives."""

import os
import secrets
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import ray
from helpers import SMALL, noise, save_folders, write_task
from servers import free_ports, kill, running, wait_for
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError

pytestmark = [
    pytest.mark.usefixtures("true_keying"),
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Ray has several nodes only on Linux"),
]

HEAD, OTHER = "127.0.0.2", "127.0.0.3"  # Ray would replace 127.0.0.1 by the machine's own address
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "PYTHONUNBUFFERED": "1",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
}


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for its sockets
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        [port] = free_ports(1)
        start = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]
        start += ["--object-store-memory=200000000"]
        roles = {
            "head": [
                "--head",
                f"--node-ip-address={HEAD}",
                f"--port={port}",
                "--include-dashboard=false",
                f"--temp-dir={root}/ray",
            ],
            "other": [f"--address={HEAD}:{port}", f"--node-ip-address={OTHER}"],
        }
        # Without this file, Ray asks the clouds' metadata servers where it is running.
        (root / "ray_bootstrap_config.yaml").write_text("max_workers: 1")
        nodes = {}
        for name, role in roles.items():
            own = {"TMPDIR": str(root / name), "ONESHOTFL_CACHE": str(root / name), "NODE": name}
            own["HOME"] = str(root)
            nodes[name] = stack.enter_context(running([*start, *role], root / name, own))
            wait_for(lambda log=root / name / "log": "runtime started" in log.read_text(), 60)
        yield f"{HEAD}:{port}", nodes
        ray.shutdown()


def test_the_command_line_connects_and_lets_go(cluster, federation, digits, cli):
    np.savez("rows.npz", x=digits.x)
    command = ["predict", federation("ridge").model, "rows.npz"]
    assert cli(*command, "--ray", cluster[0])[:2] == (0, cli(*command)[1])
    assert not ray.is_initialized()


@pytest.fixture
def address(cluster):
    """One connection for the other tests, so that the workers load PyTorch once."""
    ray.init(cluster[0], ignore_reinit_error=True, log_to_driver=False)
    return cluster[0]


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": SMALL},
        {"method": "monoclass", "encoder": SMALL, "preset": "remedied", "epochs": 1},
    ],
)
def test_a_sites_encoding_is_shared_out_to_the_same_bytes(address, digits, options):
    data = digits.x, digits.y % 2
    here, there = (
        oneshotfl.train(data, "site", ray=one, **options).digest for one in (None, address)
    )
    assert here == there


def site_files(folder):
    return sorted(path.read_bytes() for path in Path(folder, "work", "sites").iterdir())


def test_a_simulation_from_folders_gives_the_same_files(address, digits):
    save_folders("train", digits.x[:120], digits.y[:120])
    np.savez("outside.npz", x=noise(9))
    options = {
        "partition": "classes:3",
        "sites": 4,
        "seeds": [0, 1],
        "method": "monoclass",
        "network": "small",
        "epochs": 1,
    }
    here, there = (
        oneshotfl.simulate(
            "train", digits.test(), outside="outside.npz", output=out, ray=one, **options
        )
        for out, one in (("here", None), ("there", address))
    )
    assert site_files("here") == site_files("there")
    assert len(site_files("there")) == 10
    assert (here.accuracy, here.pooled) == (there.accuracy, there.pooled)


def test_a_study_gives_the_same_figures(address):
    for part, seed in (("train", 0), ("test", 1)):
        np.savez(f"mine-{part}.npz", x=noise(180, seed=seed), y=np.arange(180) % 3)
    study = write_task(f"""title = "Mine"
kind = "accuracy"
data = ["mine"]
methods = ["ridge"]
encoder = "{SMALL}"
partitions = ["iid", "classes:1"]
sites = 3
[reduced]
seeds = [0]
""")
    here, there = (oneshotfl.study(study, data_dir=".", ray=one).records for one in (None, address))
    assert [row | {"seconds": 0} for row in here] == [row | {"seconds": 0} for row in there]


def test_a_registered_method_travels_to_the_nodes(address):
    oneshotfl.register_method(
        "mine",
        lambda site: {"mean": site.x.mean(0)},
        lambda sites, _: lambda x: np.exp(x @ np.stack([s.arrays["mean"] for s in sites]).T),
    )
    options = {"partition": "classes:1", "sites": 2, "method": "mine", "baselines": False}
    for out, one in (("here", None), ("there", address)):
        oneshotfl.simulate(vectors(), vectors(seed=1), output=out, ray=one, **options)
    assert site_files("here") == site_files("there") != []


def test_a_refusal_at_a_node_arrives_as_it_was(address):
    oneshotfl.register_recipe("faulty", loss=lambda logits, *_: logits.sum())
    with pytest.raises(OneShotError, match=r"^register_recipe: loss did not give one value"):
        oneshotfl.simulate(
            vectors(),
            vectors(seed=1),
            partition="iid",
            sites=2,
            method="faulty",
            ray=address,
            exact=True,
        )


@pytest.mark.parametrize("victim", ["worker", "node"])
def test_what_is_killed_in_the_middle_of_a_site_loses_nothing(address, cluster, victim, tmp_path):
    """The plugin's loss, on its first call at the second node, kills its own process or node."""
    mark, group = str(tmp_path / "killed"), cluster[1]["other"].pid

    def loss(logits, *_):
        if os.environ.get("NODE") == "other" and not Path(mark).exists():
            Path(mark).touch()
            if victim == "node":
                os.killpg(group, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return 0 * logits[:, 0]

    oneshotfl.register_recipe("mortal", "fedov", loss=loss)
    options = {"partition": "iid", "sites": 8, "method": "mortal", "epochs": 8, "baselines": False}
    for folder, one in (("here", None), ("there", address)):
        oneshotfl.simulate(
            vectors(), vectors(seed=1), output=folder, ray=one, exact=True, **options
        )
    assert Path(mark).exists()
    assert site_files("here") == site_files("there")
    if victim == "node":
        kill(cluster[1]["other"])


def test_a_cluster_that_is_not_there_is_refused_at_once(federation, digits):
    ray.shutdown()
    with pytest.raises(OneShotError, match=r"^--ray: no cluster answers at 127\.0\.0\.1"):
        oneshotfl.predict(
            federation("ridge").model, digits.x[:1], ray=f"127.0.0.1:{free_ports(1)[0]}"
        )
