"""Every flag reaches its function under the right keyword, and the function acts on it.

The flags are listed from the command line itself, so a new one is tested as soon as it exists.
"""

import csv
import inspect
import json
import tomllib
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import typer
from helpers import noise, write_task
from tables import rings
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.cli import app

TOP = typer.main.get_command(app)
FLAGS = {
    (command, flag): parameter
    for command, definition in TOP.commands.items()
    for parameter in definition.params
    if parameter.param_type_name == "option"
    for flag in parameter.opts + parameter.secondary_opts
}
# What each command is given first, and what its function must make of that.
ARGUMENTS = {
    "demo": ("", {}),
    "init": ("d -o o", {"data": "d", "output": "o"}),
    "encoder": ("s", {"source": "s"}),
    "check": ("d", {"data": "d"}),
    "train": ("d -o o", {"data": "d", "output": "o"}),
    "inspect": ("f", {"file": "f"}),
    "audit": ("f d u", {"file": "f", "data": "d", "unused": "u"}),
    "keygen": ("--site s -o o", {"site": "s", "output": "o"}),
    "encrypt": ("f --to t -o o", {"file": "f", "to": "t", "output": "o"}),
    "decrypt": ("f --key k -o o", {"file": "f", "key": "k", "output": "o"}),
    "publish": ("f h", {"file": "f", "hub": "h"}),
    "catalog": ("h", {"hub": "h"}),
    "combine": ("f g -o o", {"files": ["f", "g"], "output": "o"}),
    "contributions": ("f g", {"files": ["f", "g"]}),
    "predict": ("m d", {"model": "m", "data": "d"}),
    "evaluate": ("m d", {"model": "m", "data": "d"}),
    "explain": ("m d", {"model": "m", "data": "d"}),
    "adapt": ("m d -o o", {"model": "m", "data": "d", "output": "o"}),
    "request": ("f g -o o", {"files": ["f", "g"], "output": "o"}),
    "release": ("r --key k -o o", {"request": "r", "key": "k", "output": "o"}),
    "merge": ("f g", {"files": ["f", "g"]}),
    "distill": ("m n d -o o", {"model": ["m", "n"], "data": "d", "output": "o"}),
    "export": ("m -o o", {"model": "m", "output": "o"}),
    "split": ("d -o o --partition p", {"data": "d", "output": "o", "partition": "p"}),
    "simulate": (
        "--train a --test b --partition p",
        {"train": "a", "test": "b", "partition": "p", "seeds": [0]},
    ),
    "study": ("n", {"study": "n"}),
    "dataset": ("n", {"name": "n"}),
}
# Flags that do not simply hand their value to the keyword of their own name.
TRANSLATED = {
    "-o": ("given", {"output": "given"}),
    "--id": ("given", {"id_column": "given"}),
    "--map": ("a=b --map c=d", {"mapping": {"a": "b", "c": "d"}}),
    "--read": ("a=b --read c=d", {"read": {"a": "b", "c": "d"}}),
    "--set": ("a=2 --set b=0.5 --set c=d", {"recipe": {"a": 2, "b": 0.5, "c": "d"}}),
    "--release": ("a --release b", {"release": ["a", "b"]}),
    "--trust": ("a --trust b", {"trust": ["a", "b"]}),
    "init --helper": ("a --helper b", {"helper": ["a", "b"]}),
    "combine --unlabelled": ("a --unlabelled b", {"unlabelled": ["a", "b"]}),
    "--prevalence": ("a=0.2 --prevalence b=0.5", {"prevalence": {"a": 0.2, "b": 0.5}}),
    "--threshold": ("a=0.2 --threshold b=0.5", {"threshold": {"a": 0.2, "b": 0.5}}),
    "--sensitivity": ("a=0.9", {"sensitivity": {"a": 0.9}}),
    "--without": ("a --without b", {"without": ["a", "b"]}),
    "--pixel-range": ("3 900", {"pixel_range": (3, 900)}),
    "--crop": ("0 0.1 1 0.9", {"crop": (0, 0.1, 1, 0.9)}),
    "simulate --train": ("b --train c", {"train": ["a", "b", "c"]}),
    "simulate --test": ("c", {"test": ["b", "c"]}),
    "--seeds": ("4,5", {"seeds": [4, 5]}),
    "simulate --seed": ("4", {"seeds": [4]}),
    "--no-baselines": ("", {"baselines": False}),
    "--baselines": ("--no-baselines --baselines", {"baselines": True}),
}
PRINTING = ("--json", "--tables", "--show")
STUDY = """
title = "Mine"
kind = "accuracy"
data = ["mine"]
methods = ["msp"]
partitions = ["groups:0/1"]
epochs = 1
"""


def having(flag):
    """The commands that have it. Tracing makes `export` slow."""
    return [
        pytest.param(command, marks=[pytest.mark.slow] * (command == "export"))
        for command, one in FLAGS
        if one == flag
    ]


class Called(Exception):
    pass


@pytest.mark.parametrize("command", TOP.commands)
def test_arguments_and_defaults_arrive_as_the_function_has_them(command, monkeypatch):
    check_call(command, "", {}, monkeypatch)


@pytest.mark.parametrize(("command", "flag"), [one for one in FLAGS if one[1] not in PRINTING])
def test_a_flag_sets_its_own_keyword_and_no_other(command, flag, monkeypatch):
    parameter = FLAGS[command, flag]
    if translated := TRANSLATED.get(f"{command} {flag}", TRANSLATED.get(flag)):
        text, expected = translated
    else:
        callback = inspect.signature(TOP.commands[command].callback)
        kind, *_ = get_args(callback.parameters[parameter.name].annotation)
        value = {bool: True, int: 7, float: 0.25, str: "given"}[(*get_args(kind), kind)[0]]
        text, expected = "" if value is True else value, {flag[2:].replace("-", "_"): value}
    check_call(command, f"{flag} {text}", expected, monkeypatch)


def check_call(command, flags, expected, monkeypatch):
    signature = inspect.signature(getattr(oneshotfl, command))

    def stand_in(*arguments, **keywords):
        raise Called(signature.bind(*arguments, **keywords).arguments)

    monkeypatch.setattr(oneshotfl, command, stand_in)
    line, required = ARGUMENTS[command]
    with pytest.raises(Called) as call:
        TOP.main([command, *line.split(), *flags.split()], standalone_mode=False)
    defaults = {name: one.default for name, one in signature.parameters.items()}
    given = {name: None if value == {} else value for name, value in call.value.args[0].items()}
    assert defaults | given == defaults | required | expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two sites of a table and their model, with the table in a form that needs every option.

    Nothing guesses UTF-7, the column of classes is not the task's, and one row is too long.
    """
    folder = tmp_path_factory.mktemp("flags")
    frame = rings(480).rename(columns={"north": "nördlich"})
    for name, rows in {"used": frame[:240], "unused": frame[240:]}.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
        text = rows.rename(columns={"label": "Größe"}).to_csv(index=False)
        (folder / f"awkward-{name}.csv").write_bytes(f"{text}1,2,day,inner,3,4\n".encode("utf-7"))
    task = oneshotfl.init(frame, folder / "task.toml", encoder="table-linear-v1")
    oneshotfl.train(frame[:240], folder / "a", site="a", task=task)
    oneshotfl.train(
        rings(240, 1).set_axis(frame.columns, axis=1), folder / "b", site="b", task=task
    )
    model = oneshotfl.combine([folder / "a", folder / "b"], folder / "model")
    oneshotfl.evaluate(model, frame, counts=folder / "counts", site="a")
    oneshotfl.publish(folder / "a", folder / "hub")
    for seed, part in enumerate(("train", "test")):
        np.savez(folder / f"mine-{part}.npz", x=noise(20, seed=seed), y=[0, 1] * 10)
    write_task(STUDY, folder / "study.toml")
    return folder


LINES = {
    "init": "{used} -o out.toml",
    "check": "{used} --task {0}/task.toml",
    "train": "{used} -o out --task {0}/task.toml",
    "inspect": "{0}/a",
    "audit": "{0}/a {used} {unused} --effort 0",
    "publish": "{0}/a hub",
    "catalog": "{0}/hub",
    "combine": "{0}/a {0}/b -o out --calibrate {unused}",
    "contributions": "{0}/a {0}/b --data {unused}",
    "predict": "{0}/model {unused}",
    "evaluate": "{0}/model {unused}",
    "explain": "{0}/model {unused} --rows 3",
    "adapt": "{0}/model {unused} -o out",
    "merge": "{0}/counts",
    "distill": "{0}/model {used} -o out --epochs 1 --test {unused}",
    "export": "{0}/model -o out.onnx --test {unused}",
    "split": "{used} -o out --partition iid --sites 2",
    "simulate": "--train {used} --test {unused} --task {0}/task.toml --partition iid --sites 1 "
    "--no-baselines",
    "study": "{0}/study.toml --data-dir {0}",
}


def line_of(command, folder, prefix=""):
    data = {name: folder / f"{prefix}{name}.csv" for name in ("used", "unused")}
    return [command, *(word.format(folder, **data) for word in LINES[command].split())]


@pytest.mark.parametrize("command", having("--read"))
def test_each_option_for_reading_is_acted_on(command, folder, cli):
    needed = {"--read": ["encoding=utf-7"], "--label": ["Größe"], "--skip-unreadable": []}
    needed = {flag: values for flag, values in needed.items() if (command, flag) in FLAGS}

    def without(left_out):
        words = [word for flag in needed if flag != left_out for word in (flag, *needed[flag])]
        return cli(*line_of(command, folder, "awkward-"), *words)

    for flag in needed:
        code, _, err = without(flag)
        if (command, flag) == ("adapt", "--label"):  # it also takes rows that have no labels
            assert "taken as unlabelled" in err
        else:
            assert code == 2, flag
    code, out, err = without(None)
    assert code == 0, err
    assert "skipped 1 of" in out + err


@pytest.mark.parametrize("command", having("--device"))
def test_the_device_is_acted_on(command, folder, cli):
    code, _, err = cli(*line_of(command, folder), "--device", "tpu")
    assert (code, "--device: 'tpu' is not a device" in err) == (2, True)


@pytest.mark.parametrize("command", having("--json"))
def test_json_is_all_that_is_printed(command, folder, cli):
    code, out, err = cli(*line_of(command, folder), "--json")
    assert code == 0, err
    assert json.loads(out)


def test_a_study_writes_its_records_as_csv(folder, cli):
    (record,) = json.loads(cli(*line_of("study", folder), "--json", "--csv", "out.csv")[1])[
        "records"
    ]
    (row,) = csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert float(row["accuracy"]) == pytest.approx(record["accuracy"])


def test_the_model_card_goes_where_it_is_asked_for(folder):
    oneshotfl.export(folder / "model", "out.onnx", card="notes.md")
    assert "middle" in Path("notes.md").read_text(encoding="utf-8")
    assert not Path("out.md").exists()


def test_init_writes_the_preset():
    task = oneshotfl.init(noise(4), "task.toml", method="fedov", preset="paper")
    assert tomllib.loads(task.read_text(encoding="utf-8"))["preset"] == "paper"


@pytest.mark.slow
def test_an_audit_draws_by_its_seed(folder):
    given = folder / "a", folder / "used.csv", rings(90, 2).rename(columns={"north": "nördlich"})
    first, again, other = (oneshotfl.audit(*given, effort=0, seed=n).auc for n in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("command", ["check", "simulate"])
@pytest.mark.parametrize(
    ("flags", "subject"),
    [
        ("--method fedov --network vgg", "--network"),
        ("--method fedov --preset hasty", "--preset"),
        ("--epsilon 1 --delta 2", "--delta"),
    ],
)
def test_a_setting_is_checked_as_train_checks_it(command, flags, subject, folder, cli):
    data = folder / "mine-train.npz"
    given = (
        [data] if command == "check" else ["--train", data, "--test", data, "--partition", "iid"]
    )
    code, _, err = cli(command, *given, *flags.split())
    assert (code, err) == (2, cli("train", data, "-o", "out", *flags.split())[2])
    assert err.startswith(f"error: {subject}: ")


@pytest.mark.parametrize("command", ["contributions", "simulate"])
@pytest.mark.parametrize(
    "flags", ["--score msp", "--rule confidence", "--normalise", "--teachers best", "--priors odd"]
)
def test_a_receivers_choice_is_checked_as_combine_checks_it(command, flags, folder, cli):
    code, _, err = cli(*line_of(command, folder), *flags.split())
    assert (code, err) == (2, cli(*line_of("combine", folder), *flags.split())[2])
    assert err.startswith(f"error: {flags.split()[0]}: ")


def test_contributions_gathers_sites_as_combine_does():
    old, new = (oneshotfl.train(vectors(seed=n), f"a{n}", site="a", revision=n) for n in (1, 2))
    (site,) = oneshotfl.contributions([old, new], newest=True, mapping={"1": "one"})
    assert (site.revision, site.rows) == (2, {"0": new.rows["0"], "one": new.rows["1"]})
    with pytest.raises(OneShotError, match="--newest"):
        oneshotfl.contributions([old, new])
    with pytest.raises(OneShotError, match="not signed"):
        oneshotfl.contributions([new], roster=oneshotfl.keygen("a", "a.key").public)
