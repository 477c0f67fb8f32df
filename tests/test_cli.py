import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, noise, python, save_folders
from PIL import Image

import oneshotfl
from oneshotfl.cli import app

COMMANDS = [command.callback.__name__ for command in app.registered_commands]


def run(*arguments):
    finished = python("-m", "oneshotfl", *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.slow
def test_the_main_job_with_each_site_in_its_own_process_and_no_options(digits):
    save_folders("north", *digits.train(0, 1))
    x, y = digits.train(2)
    larger = [Image.fromarray(picture).resize((50, 40), 2).convert("RGB") for picture in x]
    np.savez("south.npz", x=np.stack(larger), y=y)
    save_folders("test", *digits.test(0, 1, 2))
    run("train", "north", "-o", "north.safetensors")
    run("train", "south.npz", "-o", "south.safetensors")
    run("combine", "north.safetensors", "south.safetensors", "-o", "model.safetensors")
    assert json.loads(run("evaluate", "model.safetensors", "test", "--json"))["accuracy"] > 0.95


def test_help_loads_nothing_heavy():
    script = (
        "import sys, contextlib, oneshotfl.cli\n"
        f"for command in {[[], *[[name] for name in COMMANDS]]}:\n"
        "    with contextlib.suppress(SystemExit): oneshotfl.cli.main([*command, '--help'])\n"
        "print(sorted({'torch', 'numpy', 'sklearn', 'PIL'} & set(sys.modules)))"
    )
    printed = python("-c", script).stdout
    assert printed.count("Usage:") == len(COMMANDS) + 1
    assert printed.endswith("[]\n")


def test_every_command_and_public_name_is_in_the_python_interface():
    assert set(COMMANDS) <= set(oneshotfl.__all__)
    assert all(getattr(oneshotfl, name).__name__ == name for name in oneshotfl.__all__)


def test_the_demo_shows_sites_alone_beside_the_model_and_keeps_usable_files(cli):
    code, out, _ = cli("demo", "-o", "demo")
    assert code == 0
    accuracy = {
        line.split()[0]: float(next(word for word in line.split() if "%" in word)[:-1])
        for line in out.splitlines()
        if "%" in line
    }
    assert len(accuracy) == 7
    assert accuracy.pop("All") > 95
    assert accuracy.pop("Distilled") > 90
    assert max(accuracy.values()) < 21
    code, out, _ = cli("predict", "demo/student.safetensors", "demo/test.npz")
    assert (code, out.splitlines()[0]) == (0, "id,label,confidence,unknown")


@pytest.mark.slow
def test_tables_texts_and_embeddings_need_no_extra():
    ended = python(Path(__file__).with_name("base_install.py"))
    assert ended.returncode == 0, ended.stderr


def test_the_demo_does_not_write_among_other_files(cli):
    Path("model.safetensors").write_text("mine")
    assert cli("demo", "-o", ".")[0] == 2
    assert Path("model.safetensors").read_text() == "mine"


def test_every_command_runs_and_prints_its_result(cli, digits):
    x, y = digits.train(0, 1)
    np.savez("data.npz", x=x, y=y)
    for line, expected in (
        ("init data.npz -o task.toml --method fedov --epochs 1", "Wrote task.toml"),
        ("train data.npz --task task.toml --site Nord -o site --seed 3", "fedov site file"),
        ("inspect site", "Site: Nord, revision 1"),
        ("combine site -o out/model --classes 1 --rule sigma:2", "1 class (1)"),
        ("inspect out/model", "rule sigma:2"),
        ("predict out/model data.npz -o out.csv", f"{len(x)} rows"),
        ("evaluate out/model data.npz --tables", "0 (not in the model)"),
        ("distill out/model data.npz -o student --epochs 1 --network small", "fedov student"),
        ("inspect student --json", '"kind": "student"'),
        ("--version", "oneshotfl 0."),
    ):
        code, out, err = cli(*line.split())
        assert code == 0, err
        assert expected in out


def test_train_counts_people_and_says_that_the_count_is_noisy(cli):
    np.savez("data.npz", x=noise(40).repeat(3, 0), y=[0] * 120)
    out = cli("train", "data.npz", "-o", "site", "--encoder", SMALL)[1]
    assert re.search(r"from about [34]\d people", out)


def test_warnings_go_to_standard_error(cli):
    np.savez("data.npz", x=noise(5), y=[0] * 5)
    for line in (f"train data.npz -o site --encoder {SMALL} --exact", "inspect site"):
        code, out, err = cli(*line.split())
        assert (code, "membership" in out) == (0, False)
        assert err.startswith("warning: ")
        assert "membership" in err


@pytest.mark.parametrize(
    ("line", "subject"),
    [
        ("train absent -o out", "absent"),
        ("train data.npz -o out --task absent.toml", "absent.toml"),
        ("train data.npz -o out --method best", "--method"),
        ("train data.npz -o out --epochs 3", "--epochs"),
        ("train data.npz -o out --method fedov --epochs 0", "--epochs"),
        ("train data.npz -o out --method fedov --network vgg", "--network"),
        ("train data.npz -o out --seed -1", "--seed"),
        ("train data.npz -o out --device tpu", "--device"),
        ("inspect data.npz", "data.npz"),
        ("inspect .", "."),
        ("combine . -o out", "."),
        ("predict absent data.npz -o out", "absent"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(cli, line, subject):
    np.savez("data.npz", x=noise(25), y=[0] * 25)
    code, out, err = cli(*line.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"error: {subject}: ")
    assert not Path("out").exists()


def test_names_cannot_steer_the_terminal(cli):
    name = "[red]\x1b[2Jcat"
    np.savez("data.npz", x=noise(25), y=[name] * 25)
    for line in (
        f"train data.npz -o site --encoder {SMALL} --site {name}",
        "inspect site",
        "combine site -o model",
        "evaluate model data.npz",
        "predict model data.npz",
    ):
        _, out, err = cli(*line.split())
        assert "[red]\\x1b[2Jcat" in out
        assert "\x1b" not in out + err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(cli, monkeypatch):
    np.savez("data.npz", x=noise(50), y=[0] * 50)
    screen, line = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(line, "w", encoding="utf-8") as terminal, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", terminal)
        assert cli("train", "data.npz", "-o", "site", "--method", "fedov", "--epochs", "1")[0] == 0
        shown = os.read(screen, 4096).decode(errors="replace")
    os.close(screen)
    assert "Training fedov" in shown
    assert "━" in shown


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_is_one_error(federation):
    command = [sys.executable, "-m", "oneshotfl", "inspect", federation("ridge").model]
    with Path("/dev/full").open("w") as full:
        finished = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert "No space left" in finished.stderr
