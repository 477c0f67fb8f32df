"""Training that is stopped goes on to the very same file."""

import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT_SUMS, SMALL, may_warn, noise, save_folders

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common import progress


@pytest.fixture(autouse=True)
def _at_every_step(monkeypatch):
    monkeypatch.setenv("ONESHOTFL_CHECKPOINT_SECONDS", "0")


@contextmanager
def watched(stop_after=None):
    """Lists the steps of training and encoding as they are reported, and can press Ctrl-C."""
    steps = []

    @contextmanager
    def display(description, total):
        def advance(count):
            if description.startswith(("Training", "Encoding")):
                steps.append(count)
                if len(steps) == stop_after:
                    raise KeyboardInterrupt

        yield advance

    with progress.shown_by(display):
        yield steps


def stopped(work, after):
    with watched(after), pytest.raises(KeyboardInterrupt):
        work()


def check_resumes(work, after):
    with watched() as whole:
        expected = work().path.read_bytes()
    Path("out").unlink()
    stopped(work, after)
    assert [path.name for path in Path().glob("out*")] == ["out.checkpoint"]
    with watched() as rest, pytest.warns(OneShotWarning, match="going on from"):
        assert work().path.read_bytes() == expected
    assert len(rest) < len(whole)
    assert [path.name for path in Path().glob("out*")] == ["out"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "after"),
    [
        ({"method": "fedadav", "epochs": 4}, 6),
        ({"method": "fedadav", "epochs": 4}, 20),
        ({"method": "pixmix", "network": "small", "epochs": 2}, 9),
        ({"method": "monoclass", "epochs": 2}, 24),
    ],
)
def test_a_network_resumes_to_the_same_bytes(options, after):
    data = noise(64), np.arange(64) % 6
    check_resumes(lambda: oneshotfl.train(data, "out", exact=True, **options), after)


@pytest.mark.usefixtures("true_keying")
@pytest.mark.parametrize("name", ["fedov", "monoclass"])
def test_private_training_resumes_to_the_same_bytes(name):
    data = np.random.default_rng(0).normal(size=(64, 40)), np.arange(64) % 2
    check_resumes(lambda: oneshotfl.train(data, "out", method=name, epochs=2), after=11)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("in_files", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_sums_resume_to_the_same_bytes(monkeypatch, in_files, exact):
    monkeypatch.setattr("oneshotfl.methods.ridge.accumulation.ROWS_PER_UPDATE", 20)
    data = noise(90), np.arange(90) % 3
    data = save_folders("data", *data) if in_files else data
    check_resumes(lambda: oneshotfl.train(data, "out", encoder=SMALL, exact=exact), after=3)


def test_a_folder_is_known_by_its_pictures_and_not_by_their_dates():
    def stopped_on(folder):
        stopped(lambda: oneshotfl.train(folder, "out", **options), after=9)

    x, y, options = noise(64), np.arange(64) % 2, {"method": "msp", "epochs": 2}
    stopped_on(save_folders("data", x, y))
    with pytest.warns(OneShotWarning, match="going on from"):
        oneshotfl.train(save_folders("copy", x, y), "out", **options)
    stopped_on("data")
    x[-1, 0, 0] += 1
    with pytest.warns(OneShotWarning, match="so it is not used"):
        oneshotfl.train(save_folders("changed", x, y), "out", **options)


def test_a_student_resumes_to_the_same_bytes(federation):
    model, options = federation("ridge").model, {"network": "lenet", "recipe": {"self_weight": 0.5}}
    check_resumes(lambda: oneshotfl.distill(model, noise(40), "out", epochs=4, **options), after=13)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["row", "label", "epochs", "damage"])
def test_a_checkpoint_of_other_work_is_never_used(change):
    x, y, options = noise(64), np.arange(64) % 2, {"method": "msp", "epochs": 2}
    stopped(lambda: oneshotfl.train((x, y), "out", **options), after=9)
    x[-1, 0, 0] += change == "row"
    y[-1] -= change == "label"
    options["epochs"] += change == "epochs"
    if change == "damage":
        content = bytearray((file := Path("out.checkpoint/stage-1.npz")).read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    with pytest.warns(OneShotWarning, match="so it is not used"):
        resumed = oneshotfl.train((x, y), "out", **options)
    assert resumed.digest == oneshotfl.train((x, y), "fresh", **options).digest


@pytest.mark.slow
@pytest.mark.usefixtures("true_keying")
def test_a_killed_process_resumes(monkeypatch):
    np.savez("data.npz", x=noise(64), y=np.arange(64) % 2)
    command = "train data.npz -o out --method msp --epochs 40"
    with subprocess.Popen(
        [sys.executable, "-m", "oneshotfl", *command.split()],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    ) as process:
        while not Path("out.checkpoint/stage-1.npz").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    monkeypatch.delenv("ONESHOTFL_CHECKPOINT_SECONDS")
    with pytest.warns(OneShotWarning, match="going on from"):
        resumed = oneshotfl.train("data.npz", "out", method="msp", epochs=40)
    assert resumed.digest == oneshotfl.train("data.npz", "fresh", method="msp", epochs=40).digest


@may_warn("going on from this checkpoint")
def test_a_full_disk_loses_neither_the_checkpoint_nor_the_earlier_file(monkeypatch):
    def work():
        return oneshotfl.train((noise(64), np.arange(64) % 2), "out", method="msp", epochs=2)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = work().path.read_bytes()
    stopped(work, after=9)
    kept = Path("out.checkpoint/stage-1.npz").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with (
            pytest.raises(OneShotError, match="No space"),
            pytest.warns(OneShotWarning, match="goes on"),
        ):
            work()
    assert (Path("out").read_bytes(), Path("out.checkpoint/stage-1.npz").read_bytes()) == (
        expected,
        kept,
    )
    assert work().path.read_bytes() == expected
