"""The benchmarks that reach into the package still run. At these sizes their times mean nothing."""

import copy
import csv
import importlib
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    DROWNED,
    EXACT_SUMS,
    FAINT_CLASSES,
    ONE_CLASS_TEACHER,
    SHORT_EMBEDDINGS,
    SMALL,
    may_warn,
)

from oneshotfl.formats.task import Task
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import recipe_for
from oneshotfl.networks import Architecture, ascent, bodies
from oneshotfl.networks.training.losses import enhance


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")

    def load(name, **sizes):
        module = importlib.import_module(name)
        for constant, value in sizes.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return load


@pytest.fixture
def figures(capsys):
    def shown():
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
        values = [float(line[60:68]) for line in lines]
        assert all(map(math.isfinite, values))
        return len(values)

    return shown


def test_the_heading_names_the_hardware(script, capsys):
    script("timing").heading("Title")
    assert "CPU" in capsys.readouterr().out


def test_the_scoreboard_repeats_its_figures_and_resumes(script, capsys, monkeypatch):
    scoreboard = script("scoreboard")

    once = "--helper", "--draws", "1"

    def run(folder):
        scoreboard.main(["data", folder, "--only", "breast-cancer", "--no-exact", *once])
        return json.loads(Path(folder, "breast-cancer.json").read_text("utf-8"))

    first = run("first")["0"]
    assert capsys.readouterr().out.count("| breast-cancer | held-out |") == 3
    assert first["ours"]["refusals"] == {}
    assert first["constant"]["accuracy"] == pytest.approx(357 / 569, abs=0.01)
    assert all(first[model]["accuracy"] > 0.85 for model in ("ours", "helper", "alone", "pooled"))
    monkeypatch.delattr(scoreboard, "baselines")
    assert run("second") == {"0": first}
    monkeypatch.delattr(scoreboard, "federate")
    assert run("first") == {"0": first}


@may_warn(SHORT_EMBEDDINGS, FAINT_CLASSES)  # its keys, and so its noise, are new each time
def test_releases(script, tmp_path):
    done = []
    scale = script("scale", grow=lambda _, works, **__: done.extend(work() for work in works))
    scale.more_masked_sites(10, tmp_path, 8)
    assert [len(request.sites) for request in done[:2]] == [1, 10]
    assert [release.files for release in done[2:4]] == [1, 10]
    assert [len(model.sources) for model in done[4:]] == [1, 10]


def test_epoch(script, figures, tmp_path):
    script("epoch").measure("fedadav", "lenet", "cpu", 16, 1, tmp_path)
    assert figures() == 1


def test_encoding(script, figures):
    script("encoding", ROWS=2, ROUNDS=1).measure("layers-small-v1", mirror=True)
    assert figures() == 1


def test_teachers(script, figures, tmp_path):
    script("teachers", ROWS=16).measure(2, tmp_path)
    assert figures() == 2


def test_ensemble(script, figures, tmp_path):
    script("ensemble", SITES=3, ROWS=4).measure("fedadav", 4, tmp_path)
    assert figures() == 1


def test_ridge(script, figures, tmp_path):
    ridge = script("ridge", ROWS=2, SIDE=8, race=_once)
    ridge.rate()
    ridge.overlap(tmp_path)
    assert figures() == 2


def test_reading(script, figures, tmp_path):
    reading = script("reading", SIZE=(400, 300), ROWS=100, LISTED=(6, 60), race=_once)
    for measure in reading.PARTS.values():
        measure(tmp_path, 1)
    assert figures() == 9


@pytest.mark.slow
@may_warn(DROWNED, EXACT_SUMS, ONE_CLASS_TEACHER)
def test_scale(script, tmp_path):
    done = []
    scale = script("scale", grow=lambda name, works: done.extend(work() for work in works))
    scale.more_sites(10, tmp_path, SMALL)
    assert [len(model.sources) for model in done[:4]] == [1, 10, 1, 10]
    scale.more_rows(500, tmp_path, SMALL)
    assert [len(found.labels) for found in done[-2:]] == [50, 500]


@pytest.mark.slow
def test_papers_stops_at_its_limit_and_then_goes_on(script, digits, capsys, monkeypatch):
    monkeypatch.setenv("ONESHOTFL_CACHE", ".")
    for part, (x, y) in (("train", digits.train(0, 1)), ("test", digits.test(0, 1))):
        np.savez(f"mnist-{part}.npz", x=x, y=y)
    settings = ['methods = ["fedadav"]', 'partitions = ["classes:1"]', "sites = 2", "epochs = 1"]
    command = ["runs", "rotation-check", "--size", "medium", *(f"--set={s}" for s in settings)]
    main = script("papers").main
    assert [main([*command, "--minutes", minutes]) for minutes in ("0", "9", "0")] == [1, 0, 0]
    assert capsys.readouterr().out.count("Pieces left: 0") == 2
    (figures,) = Path("runs").glob("*.csv")
    (row,) = csv.DictReader(figures.read_text("utf-8-sig").splitlines())
    assert row["dropped_rotation"] == "0, 1"  # after one epoch, neither knows which way is up


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs GCC")
@pytest.mark.parametrize(("name", "channels"), [("small", 1), ("small", 3), ("compact", 3)])
def test_a_compiled_network_learns_and_predicts_as_pytorchs_does(script, name, channels):
    torch.manual_seed(1)
    ours, compiled = getattr(bodies, name)(), getattr(script("compiled"), name)
    for layer in ours.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(layer.weight)  # of both signs
    plain = copy.deepcopy(ours).double()
    images = torch.randn(21, channels, 32, 32).expand(-1, 3, -1, -1)
    found, expected = compiled([ours], images)[0], plain(images.double()).float()
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    ((found + expected) * torch.randn_like(found)).sum().backward()
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        gradient = 0 if own.grad is None else own.grad  # batch norm hides biases
        # Rounding may give a pool to another of two nearly equal responses.
        assert (gradient - other.grad).norm() < 0.02 * other.grad.norm() + 1e-6
    found, expected = compiled([ours.eval()], images)[0], plain.eval()(images.double()).float()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs GCC")
def test_the_compiled_dropout_drops_its_share_and_the_same_on_the_way_back(script):
    torch.manual_seed(0)
    compiled, factors = script("compiled"), torch.stack([torch.ones(16), torch.zeros(16)])
    maps = torch.ones(256, 16, 8, 8, compiled.LANES, requires_grad=True)
    first, second = (
        compiled._Linear.apply(maps, factors, 0.3, torch.eye(16, 1024)) for _ in range(2)
    )
    assert first.mean().item() == pytest.approx(0.7, abs=0.01)
    assert (first * second).mean().item() == pytest.approx(0.49, abs=0.01)
    first.sum().backward()
    assert torch.equal(maps.grad.flatten(1, 3)[:, :16].mT.flatten(0, 1), first)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs GCC")
@pytest.mark.parametrize("channels", [1, 3])
def test_the_compiled_lenet_takes_fedadavs_step_as_pytorch_does(script, monkeypatch, channels):
    torch.manual_seed(1)
    compiled, task = script("compiled_lenet"), Task(method="fedadav", network="lenet")
    recipe = recipe_for(task, 21)
    ours = Architecture.of("lenet", 11, rotation_head=True).build().placed_on(torch.device("cpu"))
    plain, images = copy.deepcopy(ours), torch.rand(21, channels, 32, 32).expand(-1, 3, -1, -1)

    def step(kind, network):
        # Flat patches are left out, since rounding decides which of their equals wins a pool.
        objective = kind(recipe, mirror=True, several_classes=True, destroy=lambda x, _: 1 - x)
        losses = objective.losses(network, images, torch.arange(21) % 3, np.random.default_rng(0))
        losses.mean().backward()
        return losses, enhance(network, images, 5, 0.002)

    with plain.layer_by_layer():
        expected, enhanced = step(VotingObjective, plain)
    monkeypatch.setattr(ascent, "_LenetClimb", compiled.Climb)
    found, climbed = step(compiled.Objective, ours)
    torch.testing.assert_close(found, expected)
    assert (climbed - enhanced).norm() < 0.05 * (enhanced - images).norm()
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        assert (own.grad - other.grad).norm() < 0.01 * other.grad.norm()


def _once(contestants, rounds):
    return {name: run() for name, run in contestants.items()}
