"""The GPU path: what can be shown without one, then what needs one."""

import numpy as np
import pytest
import torch
from conftest import OPTIONS
from helpers import EXACT_SUMS, SMALL, may_warn, noise

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.common.devices import choose_device
from oneshotfl.data import open_data
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.methods.monoclass.objective import TeacherObjective
from oneshotfl.methods.monoclass.recipes import teacher_recipe
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import RECIPES, first_trained_alike
from oneshotfl.networks import Architecture, Network, NetworkStack
from oneshotfl.networks.training import loop

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
TRAININGS = [*dict.fromkeys(map(first_trained_alike, RECIPES)), "monoclass"]
_REMEDIES = ["destroyed", "turned", "warped", "synthetic", "entropy", "contrastive"]
EVERY_REMEDY = teacher_recipe(Task(recipe={f"{name}_weight": 0.1 for name in _REMEDIES}), 1)


def learner(name, network="small"):
    """How to build a method's network, and its objective."""
    architecture = Architecture.of(network, 2 + (name != "monoclass"), rotation_head=True)
    if name == "monoclass":
        objective = TeacherObjective(EVERY_REMEDY, torch.eye(2).bool(), None, mirror=True)
        return lambda: NetworkStack([Network(architecture) for _ in range(2)]), objective
    recipe = RECIPES[name].model_copy(update={"shift": 2, "rotation_check": 0})
    return lambda: Network(architecture), VotingObjective(recipe, mirror=True, several_classes=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAININGS)
def test_a_step_reads_no_value_back_from_its_device(name):
    # The meta device holds no values, so whatever would wait for a GPU's answer fails here.
    build, objective = learner(name)
    images = torch.empty(32, 3, 32, 32, device="meta")
    targets = torch.empty(32, dtype=torch.int64, device="meta")
    losses = objective.losses(build().to("meta"), images, targets, np.random.default_rng(0))
    losses.mean().backward()
    assert (losses.shape, losses.device.type) == ((32,), "meta")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "network"), [("fedadav", "lenet"), ("monoclass", "small")])
def test_mixed_precision_learns(name, network, digits, monkeypatch):
    types = set()
    monkeypatch.setattr(loop, "half_precision", lambda device: torch.bfloat16)

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and module.training:
            types.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        site = oneshotfl.train(
            digits.train(0, 1), "site", method=name, network=network, epochs=3, device="cpu"
        )
    assert types == {torch.bfloat16}
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test(0, 1)).accuracy > 0.9


@pytest.mark.parametrize("count", [0, 1])
def test_auto_takes_cuda_when_present(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    assert choose_device("auto").type == ("cuda" if count else "cpu")
    for name in (f"cuda:{count}", "gpu"):
        with pytest.raises(OneShotError, match=f"^--device: .*'{name}'"):
            choose_device(name)


def test_training_works_beside_the_callers_precision_settings():
    cudnn = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.benchmark
    cudnn.conv.fp32_precision, cudnn.benchmark = "ieee", True
    try:
        oneshotfl.train((noise(4), [0, 1] * 2), "site", method="fedov", epochs=1, exact=True)
        assert (cudnn.conv.fp32_precision, cudnn.benchmark) == ("ieee", True)
    finally:
        cudnn.conv.fp32_precision, cudnn.benchmark = before


@needs_cuda
def test_a_file_trained_on_cuda_predicts_alike_on_both_devices(method, digits):
    site = oneshotfl.train(digits.train(0, 1), "site", device="cuda", **OPTIONS[method])
    model = oneshotfl.combine(site, "model")
    student = oneshotfl.distill(model, digits.x[:200], "student", epochs=1, device="cuda")
    assert "cuda" not in str(site.card)
    for file in (model, student):
        on_cpu, on_cuda = (oneshotfl.predict(file, digits.x, device=d) for d in ("cpu", "cuda"))
        assert np.mean(np.array(on_cpu.labels) == on_cuda.labels) > 0.99


@needs_cuda
@may_warn(EXACT_SUMS)
def test_ridge_sums_are_alike_on_cuda(digits):
    on_cpu, on_cuda = (
        open_file(
            oneshotfl.train(digits.train(), name, encoder=SMALL, device=name, exact=True)
        ).tensors()
        for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_cuda["gram"], on_cpu["gram"], rtol=1e-3, atol=1e-4)


@needs_cuda
@pytest.mark.parametrize("name", TRAININGS)
def test_on_cuda_rows_are_resident_and_no_step_synchronises(name, monkeypatch):
    images = open_data(noise(64), Task(), labelled=False).stored(torch.device("cuda"))
    assert images._rows.is_cuda
    build, objective = learner(name, "resnet18")
    schedule = loop.Schedule(epochs=3, batch_size=16, learning_rate=0.001, decay="none")
    examples = loop.Examples.of_all(images, torch.arange(64) % 2)
    # Set-up may wait for the GPU. From the second epoch on, any wait is an error.
    monkeypatch.setattr(objective, "end_epoch", lambda *_: torch.cuda.set_sync_debug_mode("error"))
    try:
        loop.fit_network(build, objective, examples, schedule, np.random.default_rng(0), "Training")
    finally:
        torch.cuda.set_sync_debug_mode("default")
