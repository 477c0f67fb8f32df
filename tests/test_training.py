from pathlib import Path

import pytest
import torch
from conftest import OPTIONS
from helpers import ONE_CLASS_TEACHER, may_warn, noise, write_task

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.formats.schedule import Schedule
from oneshotfl.networks import Architecture, Network


@pytest.mark.parametrize(
    ("name", "parameters"), [("lenet", 62_006), ("small", 18_042), ("resnet18", 11_173_962)]
)
def test_networks_have_their_published_sizes(name, parameters):
    network = Network(Architecture.of(name, 10))
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("name", ["lenet", "small", "resnet18"])
def test_a_restored_network_gives_the_same_outputs(name):
    architecture, images = Architecture.of(name, 3), torch.rand(4, 3, 32, 32)
    network = Network(architecture)
    network(images)  # moves batch norm's statistics off their defaults
    restored = architecture.restore(network.arrays(), "", torch.device("cpu"))
    torch.testing.assert_close(restored(images), network.eval()(images))


def test_resnet18_trains_without_fedovs_extra_terms():
    info = oneshotfl.train(
        (noise(4), [0] * 4), "s", method="fedadav", network="resnet18", epochs=1, exact=True
    )
    recipe = info.card["details"]["recipe"]
    assert [recipe[f"{term}_weight"] for term in ("masked", "mixed", "enhanced")] == [0, 0, 0]
    assert oneshotfl.predict(oneshotfl.combine(info, "model"), noise(1)).labels == ["0"]


@pytest.mark.slow
def test_equal_data_and_seed_give_equal_bytes(method, digits):
    options = OPTIONS[method] | ({} if method == "ridge" else {"epochs": 1})
    before = torch.get_rng_state()
    first, again, other = (
        oneshotfl.train(digits.train(0, 1), name, seed=seed, **options).path.read_bytes()
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again
    assert (first == other) == (method == "ridge")
    assert torch.equal(torch.get_rng_state(), before)


@may_warn(ONE_CLASS_TEACHER)
@pytest.mark.parametrize("name", ["fedadav", "monoclass"])
def test_a_site_of_one_row_trains(name):
    assert oneshotfl.train((noise(1), ["a"]), "site", method=name, epochs=1, exact=True).rows == {
        "a": 1
    }


def test_a_small_site_gets_enough_steps_unless_told_otherwise():
    schedule = Schedule(epochs=12, batch_size=64, learning_rate=0.01, decay="cosine")
    assert schedule.for_small_sites(6000, fixed=()) == schedule
    stretched = schedule.for_small_sites(160, fixed=())
    assert (stretched.batch_size, stretched.epochs) == (10, 38)
    assert schedule.for_small_sites(160, fixed=("epochs", "batch_size")) == schedule


def test_the_rate_warms_up_and_decays():
    schedule = Schedule(epochs=1, batch_size=1, learning_rate=1, decay="cosine")
    rates = [schedule.rate(step, 1000) for step in (0, 49, 500, 999)]
    assert rates == pytest.approx([0.02, 0.994, 0.5, 0], abs=1e-3)


def test_a_diverged_run_writes_nothing(digits):
    task = write_task('method = "fedov"\nepochs = 1\n[recipe]\nenhance_step_size = 1e38')
    with pytest.raises(OneShotError, match="training left NaN"):
        oneshotfl.train(digits.train(0), "site", task=task)
    assert not Path("site").exists()
