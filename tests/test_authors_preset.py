"""`--preset authors`: each way in which the FedAdav authors' code departs from their paper."""

from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import noise, rewrite, write_task

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.formats.container import open_file
from oneshotfl.formats.task import Task
from oneshotfl.methods.voting.recipes import recipe_for
from oneshotfl.methods.voting.scores import SCORES
from oneshotfl.networks import Architecture, Network
from oneshotfl.networks.training import augmentation, destruction
from oneshotfl.networks.training.loop import optimiser_of


def recipe(method, network="lenet"):
    return recipe_for(Task(method=method, network=network, preset="authors"), rows=40)


def trained(name, classes, settings="", x=None):
    text = 'method = "fedadav"\npreset = "authors"\nepochs = 1\nclasses = ["a", "b", "c"]\n'
    task = write_task(f"{text}[recipe]\nrotation_check = 0\n{settings}")
    x = noise(len(classes)) if x is None else x
    return oneshotfl.train((x, classes), name, site=name, task=task, exact=True, group=False).path


def constant(name, classes, probabilities, *, threshold, settings=""):
    """It answers `probabilities` to everything, and its rotation loss is two bits."""

    def change(card, tensors):
        for key, tensor in tensors.items():
            tensor[...] = threshold if key.startswith("table.") else 0
        tensors["network.head.bias"][:] = np.log(probabilities)

    return rewrite(trained(name, classes, settings), name, change, fresh_digest=True)


def shares(*files):
    return oneshotfl.predict(oneshotfl.combine(files, "model"), noise(1)).probabilities[0]


def test_fedov_alone_keeps_adam_and_whole_votes():
    fedov, others = recipe("fedov"), [recipe(name) for name in ("fedadav", "rotpred", "msp")]
    assert (fedov.optimiser, fedov.decay, fedov.vote) == ("adam", "none", "whole")
    assert {(one.optimiser, one.decay, one.vote) for one in others} == {("sgd", "annealed", "top")}
    assert {(one.epochs, one.batch_size, one.shift) for one in [fedov, *others]} == {(200, 128, 4)}


def test_fedadav_has_only_the_adversarial_term_and_only_on_lenet():
    on_lenet, on_resnet = recipe("fedadav"), recipe("fedadav", "resnet18")
    assert (on_lenet.masked_weight, on_lenet.mixed_weight, on_lenet.enhanced_weight) == (0, 0, 1)
    assert on_resnet.enhanced_weight == 0
    assert (on_lenet.pixel_scale, on_resnet.pixel_scale) == ("mnist", "cifar10")


def test_a_step_is_nesterovs_and_the_rate_anneals_from_the_start():
    schedule, weight = recipe("msp"), torch.nn.Parameter(torch.tensor([2.0]))
    assert [schedule.rate(step, 100) for step in (0, 50)] == pytest.approx([0.001, 0.0005])
    optimiser = optimiser_of(schedule, [weight])
    optimiser.param_groups[0]["lr"], weight.grad = 1.0, torch.tensor([0.1])
    optimiser.step()
    assert weight.item() == pytest.approx(2 - 1.9 * (0.1 + 2e-5), abs=1e-6)


@pytest.mark.parametrize("is_same", [True, False])
def test_sites_start_from_the_same_weights(is_same):
    settings = f"learning_rate = 1e-9\nsame_start = {str(is_same).lower()}"
    one, two = (open_file(trained(name, [name], settings)).tensors() for name in "ab")
    assert np.allclose(one["network.head.weight"], two["network.head.weight"]) == is_same


def test_a_shift_brings_in_black():
    moved = augmentation.shift(torch.ones(200, 3, 32, 32), 4, rng(), black_edge=True)
    rows, columns = (moved.amax(axis)[:, 0].sum(1) for axis in (3, 2))
    assert set(rows.tolist()) == set(columns.tolist()) == {28, 29, 30, 31, 32}


def test_erased_areas_are_grey_and_blurs_lie_along_either_axis():
    values = destruction.destroy_as_authors(torch.ones(100, 3, 32, 32), rng())
    assert set(values.round(decimals=3).unique().tolist()) == {0.5, 1}
    dot = torch.zeros(100, 1, 32, 32)
    dot[..., 16, 16] = 1
    widths = (destruction.blur(dot, rng(), either_axis=True).amax(2) > 0).sum(-1)
    assert set(widths.flatten().tolist()) == {1, 3, 5, 7, 9}


def test_each_channel_is_normalised_as_the_card_says():
    network = Network(Architecture.of("lenet", 2, pixel_scale="cifar10"))
    images = torch.rand(3, 3, 32, 32)
    mean, deviation = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]])
    by_hand = network.body((images - mean[:, None, None]) / deviation[:, None, None])
    torch.testing.assert_close(network.hidden(images), by_hand)


def test_the_threshold_comes_from_augmented_rows():
    def deviation(rows):
        site = trained("a", ["a"] * 30, f'bar_rows = "{rows}"', noise(1).repeat(30, 0))
        return open_file(site).tensors()["table.rotation"][-1]

    assert deviation("training") < 1e-7 < 1e-5 < deviation("augmented")


def test_the_gate_rejects_a_rotation_loss_over_its_limit_in_bits():
    rejecting = constant("one", ["a"], [0.7, 0.1, 0.1, 0.1], threshold=-1.9)  # 0.7 − 2 would pass
    voting = constant("two", ["b"], [0.1, 0.2, 0.1, 0.6], threshold=-9)
    assert shares(rejecting, voting) == pytest.approx([0, 1])


@pytest.mark.parametrize(("bits", "passes"), [(0.69, True), (0.71, False)])
def test_the_gate_is_the_top_probability_less_the_loss_in_bits(bits, passes):
    seen = SimpleNamespace(
        class_probabilities=torch.tensor([[0.6, 0.2]]), rotation_loss=torch.tensor([bits * log(2)])
    )
    assert SCORES["authors"].of(seen).item() == pytest.approx(0.6 - (bits if passes else 10))


def test_a_site_that_rejects_its_own_rows_always_votes_its_top_class_alone():
    one = constant("one", ["a", "b"], [0.5, 0.3, 0.1, 0.1], threshold=-3)
    two = constant("two", ["c"], [0.1, 0.1, 0.25, 0.55], threshold=-3)
    assert shares(one, two) == pytest.approx([2 / 3, 0, 1 / 3])


@pytest.mark.parametrize("score", ["authors", "msp-rotation"])
def test_a_site_that_dropped_rotation_always_votes(score):
    task = write_task('method = "fedadav"\npreset = "authors"\nepochs = 1\nclasses = ["a"]')
    site = oneshotfl.train((noise(8), ["a"] * 8), "site", task=task, exact=True)
    assert not site.card["details"]["rotation_kept"]
    (member,) = oneshotfl.combine(site, "model", score=score).card["details"]["members"]
    assert member["bar"] is None


def test_monoclass_has_no_such_preset():
    with pytest.raises(OneShotError, match=r"^--preset: there is no monoclass preset 'authors'"):
        oneshotfl.train((noise(2), [0, 1]), "site", method="monoclass", preset="authors")


def rng():
    return np.random.default_rng(0)
