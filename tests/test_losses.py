from math import log

import numpy as np
import pytest
import torch

from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import RECIPES
from oneshotfl.networks import Architecture, Network
from oneshotfl.networks.training import losses


def logits_of(*rows):
    return torch.tensor(rows, dtype=torch.float64).log()


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network(Architecture.of("lenet", 3, rotation_head=True))


def test_masking_the_true_class_leaves_unknown_against_the_rest():
    loss = losses.masked_loss(logits_of([0.6, 0.3, 0.1]), torch.tensor([0]))
    assert loss.tolist() == pytest.approx([-log(0.1 / 0.4)])


def test_mixing_applies_between_classes_only_and_equals_mixing_hidden_features(network):
    hidden = network.hidden(torch.rand(3, 3, 32, 32))
    labels, partners = torch.tensor([0, 1, 1]), torch.tensor([1, 2, 0])
    loss = losses.mixed_loss(network.head(hidden), labels, partners, torch.tensor([0.25, 0.5, 1]))
    first = -network.head(0.25 * hidden[0] + 0.75 * hidden[1]).log_softmax(0)[2]
    last = -network.head(hidden[2]).log_softmax(0)[2]
    torch.testing.assert_close(loss, torch.stack([first, torch.tensor(0.0), last]))


def test_rotation_loss_averages_each_rows_four_turns():
    sure = [[0.7 if guess == turn else 0.1 for guess in range(4)] for turn in range(4)]
    stacked = [row for turn in range(4) for row in (sure[turn], sure[0])]
    expected = [-log(0.7), -(log(0.7) + 3 * log(0.1)) / 4]
    assert losses.rotation_loss(logits_of(*stacked)).tolist() == pytest.approx(expected)


def test_enhancing_takes_five_unclamped_steps_away_from_unknown(network):
    destroyed = torch.ones(4, 3, 32, 32)
    enhanced = losses.enhance(network, destroyed, 5, 0.002)
    assert (enhanced - destroyed).max() / 0.25 == pytest.approx(5 * 0.002, rel=1e-3)
    assert (losses.unknown_loss(network(enhanced)) > losses.unknown_loss(network(destroyed))).all()
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "several_classes", "expected"),
    [
        # The network below gives every picture p = (1/2, 1/6, 1/3) and even odds on the turns.
        ("rotpred", True, log(2) + log(4)),
        ("fedov", False, log(2) + 2 * log(3)),
        ("fedov", True, log(2) + 2 * log(3) + log(1.5) + 0.01 * log(3)),
        ("fedadav", False, log(2) + 2 * log(3) + log(4)),
    ],
)
def test_a_recipe_adds_up_its_terms(network, name, several_classes, expected):
    for parameter in network.parameters():
        parameter.data.zero_()
    network.head.bias.data = torch.tensor([3.0, 1, 2]).log()
    terms = VotingObjective(RECIPES[name], mirror=False, several_classes=several_classes)
    labels = torch.tensor([0] * 10 + [1] * 10)
    rows = terms.losses(network, torch.rand(20, 3, 32, 32), labels, np.random.default_rng(0))
    assert rows.shape == (20,)
    assert rows[:10].max().item() == pytest.approx(expected, abs=1e-5)


def test_clean_and_destroyed_pictures_share_one_pass():
    network, seen = Network(Architecture.of("resnet18", 2)), []
    network.body.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    recipe = RECIPES["fedov"].model_copy(update={"enhanced_weight": 0})
    VotingObjective(recipe, mirror=False, several_classes=False).losses(
        network, torch.rand(4, 3, 32, 32), torch.zeros(4, dtype=int), np.random.default_rng(0)
    )
    assert seen == [8]
