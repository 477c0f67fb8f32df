import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import may_warn, python
from torch import nn

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.lab.keys import key_of
from oneshotfl.networks import BODIES

GUIDE = Path(__file__).parents[1] / "docs" / "extending.md"
METHOD_EXAMPLE, RECIPE_EXAMPLE, _ = re.findall(
    r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.S
)


def test_the_guides_method_runs_in_a_simulation_without_exact(cli, digits):
    Path("mine.py").write_text(METHOD_EXAMPLE)
    for name, (x, y) in (("train", digits.train(0, 1, 2)), ("test", digits.test(0, 1, 2))):
        np.savez(name, x=x.reshape(len(x), -1) / 255, y=y)
    line = "--plugin mine.py simulate --train train.npz --test test.npz --partition classes:1"
    code, out, messages = cli(*line.split(), "--sites", 3, "--method", "medians", "--json")
    assert code == 0, messages
    assert json.loads(out)["accuracy"] > 0.8


@pytest.mark.slow
def test_the_guides_example_trains_and_only_its_network_is_needed_later(cli, digits):
    Path("mine.py").write_text(RECIPE_EXAMPLE)
    x, y = digits.train(0, 1)
    np.savez("data.npz", x=x, y=y)
    for network in ("mlp", "lenet"):
        line = (
            f"--plugin mine.py train data.npz --method noisy-fedov --network {network} --epochs 4"
        )
        assert cli(*line.split(), "-o", network)[0] == 0
    assert oneshotfl.evaluate(oneshotfl.combine("mlp", "model"), digits.test(0, 1)).accuracy > 0.9
    assert python("-m", "oneshotfl", "combine", "lenet", "-o", "model").returncode == 0
    refusal = python("-m", "oneshotfl", "combine", "mlp", "-o", "model").stderr
    assert re.match(r"error: mlp: there is no network 'mlp'.*--plugin", refusal)


def test_a_recipes_own_code_takes_part(digits):
    def shrink(logits, hidden, labels):
        return 10 * logits.square().sum(1)

    oneshotfl.register_recipe("blind", augment=lambda images, rng: images * 0)
    oneshotfl.register_recipe("timid", loss=shrink)
    confidence = {}
    for name in ("msp", "blind", "timid"):
        site = oneshotfl.train(digits.train(0, 1), name, method=name, epochs=3)
        assert site.card["details"]["recipe"]["own_code"] == (name != "msp")
        predictions = oneshotfl.predict(oneshotfl.combine(site, "model"), digits.test(0, 1)[0])
        confidence[name] = predictions.confidence.mean()
    assert max(confidence["blind"], confidence["timid"]) < 0.7 < 0.9 < confidence["msp"]


def test_a_redefined_recipe_or_network_is_trained_again(digits, trainings):
    def simulate(width, shift):
        oneshotfl.register_network("n", lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, width)))
        oneshotfl.register_recipe("r", shift=shift)
        options = {"method": "r", "network": "n", "epochs": 1, "baselines": False, "output": "out"}
        oneshotfl.simulate(digits.train(0), digits.test(0), partition="iid", sites=1, **options)
        return len(trainings)

    assert [simulate(4, 1), simulate(4, 1), simulate(5, 1), simulate(5, 2)] == [1, 1, 2, 3]


class Shuffled(nn.Module):
    def __init__(self):
        super().__init__()
        self.order = torch.randperm(3072)

    def forward(self, images):
        return images.flatten(1)[:, self.order]


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        (lambda: oneshotfl.register_recipe("ridge"), "built in"),
        (lambda: oneshotfl.register_recipe("a b"), "cannot be an id"),
        (lambda: oneshotfl.register_recipe("new", "monoclass"), "no voting method"),
        (lambda: oneshotfl.register_recipe("new", shfit=1), "no setting 'shfit'"),
        (lambda: oneshotfl.register_recipe("new", augment=lambda x: x), "trial batch"),
        (lambda: oneshotfl.register_recipe("new", augment=lambda x, _: x.numpy()), "trial batch"),
        (lambda: oneshotfl.register_recipe("new", augment=lambda x, _: x * 255), "outside 0 to 1"),
        (lambda: oneshotfl.register_network("new", nn.Flatten()), "trial batch"),
        (lambda: oneshotfl.register_network("lenet", nn.Flatten), "built in"),
        (lambda: oneshotfl.register_network("new", nn.Identity), "not N × D"),
        (lambda: oneshotfl.register_network("new", lambda: nn.Linear(5, 5)), "fails on"),
        (lambda: oneshotfl.register_network("new", Shuffled), "cannot be rebuilt"),
    ],
)
def test_a_wrong_registration_is_refused(register, cause):
    with pytest.raises(OneShotError, match=cause):
        register()


STRENGTH = 1.0


def strength():
    return STRENGTH


def fade(images, rng):
    return images * strength()


def test_a_swept_global_changes_the_key_of_kept_work(monkeypatch):
    before = key_of(fade)
    assert key_of(fade) == before
    monkeypatch.setitem(globals(), "STRENGTH", 0.5)
    assert key_of(fade) != before


@pytest.mark.parametrize("name", BODIES)
def test_built_in_networks_keep_their_key(name):
    assert key_of(BODIES[name].build) == key_of(BODIES[name].build)


@may_warn("has nothing to learn")
def test_two_recipes_under_one_name_do_not_combine(digits):
    for digit, base in enumerate(("msp", "fedov")):
        oneshotfl.register_recipe("ours", base)
        oneshotfl.train(digits.train(digit), base, site=base, method="ours", epochs=1)
    with pytest.raises(OneShotError, match=r"^msp: its recipe differs from that of fedov"):
        oneshotfl.combine(["msp", "fedov"], "model")
