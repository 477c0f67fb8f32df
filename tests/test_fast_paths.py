"""Each fast path against the plain modules that it stands for, in float64."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from oneshotfl import networks
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.pictures import layers, mirrored
from oneshotfl.encoders.registry import ids_for
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task
from oneshotfl.methods.monoclass.objective import TeacherObjective
from oneshotfl.methods.monoclass.recipes import teacher_recipe
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import RECIPES
from oneshotfl.networks import Architecture, Network, NetworkStack, hidden_together, stacked
from oneshotfl.networks.ascent import is_by_hand
from oneshotfl.networks.folded import convolve_and_pool, pictures_first, pictures_last
from oneshotfl.networks.training.losses import enhance, unknown_loss


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def unusual(name):
    """A network without dropout, whose norms have scales of both signs and moved statistics."""
    network = Network(Architecture.of(name, 2)).double()
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            nn.init.normal_(layer.weight)
            nn.init.normal_(layer.bias, std=0.3)
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.2)
            layer.running_var.uniform_(0.5, 2)
    return network


def plain_hidden(network, images):
    return network.body((images - 0.5) / 0.25)


def some_pictures(count, kind="colour"):
    images = torch.rand(count, 1 if kind == "grey" else 3, 32, 32, dtype=torch.float64)
    if kind == "flat":
        images[:, :, :20] = 0  # every pooling window there is a four-way tie
    return images.expand(-1, 3, -1, -1).contiguous()


@given(
    groups=st.integers(1, 3),
    channels=st.integers(1, 3),
    outputs=st.integers(1, 4),
    size=st.sampled_from([3, 5]),
    padding=st.integers(0, 1),
    sides=st.tuples(*[st.sampled_from([6, 8, 14])] * 2),
    pictures=st.integers(1, 5),
)
def test_folding_equals_convolution_then_pooling(
    groups, channels, outputs, size, padding, sides, pictures
):
    seeded = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
    images = torch.randn(pictures, groups * channels, *sides, **seeded, requires_grad=True)
    kernels = torch.randn(groups * outputs, channels, size, size, **seeded, requires_grad=True)
    responses = functional.conv2d(images, kernels, padding=padding, groups=groups)
    moments = torch.stack([responses.mean((0, 2, 3)), responses.square().mean((0, 2, 3))])
    expected = functional.max_pool2d(responses, 2).permute(1, 2, 3, 0), moments
    found = convolve_and_pool(pictures_last(images), kernels, padding, moments=True)
    assert_close(found, expected)
    upstream = [torch.randn(result.shape, **seeded) for result in expected]
    assert_close(*(torch.autograd.grad(r, (images, kernels), upstream) for r in (found, expected)))


@pytest.mark.parametrize("count", [1, 7])
def test_pictures_move_last_and_back(count):
    images = some_pictures(count).contiguous(memory_format=torch.channels_last)
    assert torch.equal(pictures_last(images), images.permute(1, 2, 3, 0))
    assert torch.equal(pictures_first(pictures_last(images)), images)


@pytest.mark.parametrize("name", ["lenet", "small"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", ["colour", "grey", "flat"])
def test_a_stack_equals_its_networks_one_by_one(name, count, training, kind):
    fast = [unusual(name).train(training) for _ in range(count)]
    plain, images = copy.deepcopy(fast), some_pictures(6, kind)
    assert fast[0].is_stackable(images)
    found = hidden_together(fast, images)
    expected = torch.stack([plain_hidden(network, images) for network in plain])
    assert_close(found, expected)

    upstream = torch.randn_like(expected)
    found.backward(upstream)
    expected.backward(upstream)
    for ours, theirs in zip(fast, plain, strict=True):
        assert_close(networks.stored_state(ours), networks.stored_state(theirs))
        for own, other in zip(ours.body.parameters(), theirs.body.parameters(), strict=True):
            # Batch norm cancels the bias before it, which the fast path then never reads.
            assert_close(torch.zeros_like(own) if own.grad is None else own.grad, other.grad)


def test_lenet_learns_alike_from_a_grey_part_and_a_coloured_one(monkeypatch):
    monkeypatch.setattr(stacked, "_PICTURES_IN_CACHE", 3)
    network, images = unusual("lenet"), torch.cat([some_pictures(4, "grey"), some_pictures(3)])
    results = network.hidden(images), plain_hidden(network, images)
    assert_close(*results)
    upstream, weights = torch.randn_like(results[0]), list(network.body.parameters())
    assert_close(*(torch.autograd.grad(result, weights, upstream) for result in results))


def test_a_large_batch_is_predicted_in_parts_alike(monkeypatch):
    monkeypatch.setattr(networks, "_MOST_PASSES", 1)
    stack, images = [unusual("small").eval() for _ in range(2)], some_pictures(70)
    expected = torch.stack([plain_hidden(network, images) for network in stack])
    assert_close(hidden_together(stack, images), expected)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("name", ids_for("pictures"))
def test_an_encoder_gives_what_its_traced_path_gives(name, mirror, monkeypatch):
    encode = ENCODERS[name].load(Task(images=Images(mirror=mirror)), torch.device("cpu"))
    images = some_pictures(3, "flat").float()
    fast = encode(images)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert_close(encode(images), fast, atol=1e-4, rtol=0)


def test_mirrored_layers_equal_the_plain_ones_wherever_a_picture_is_in_its_batch(monkeypatch):
    monkeypatch.setattr(layers, "_CHOSEN_AT_ONCE", 2 * mirrored.GROUP)
    encode = layers.LayerEncoder("full", False, torch.device("cpu"))
    kinds = [some_pictures(mirrored.GROUP - 3, kind) for kind in ("colour", "grey", "flat")]
    images = torch.cat([*kinds, torch.zeros(1, 3, 32, 32)]).float()
    together = encode(images)
    assert_close(together, encode.plain(images), atol=2e-6, rtol=0)
    for row in (1, mirrored.GROUP + 5, -2):
        assert_close(encode(images[row][None])[0], together[row], atol=1e-7, rtol=0)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = stacked._dropped(torch.ones(2, 100_000), [nn.Dropout(0.3)] * 2)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("name", ["lenet", "small"])
@pytest.mark.parametrize("kind", ["colour", "grey", "flat"])
def test_enhancing_equals_signed_steps_by_autograd(name, kind):
    network, images = unusual(name), some_pictures(5, kind)
    found = enhance(network, images, 5, 0.002)
    assert network.training
    expected = images
    for _ in range(5):
        expected = expected.detach().requires_grad_()
        loss = unknown_loss(network.head(plain_hidden(network.eval(), expected))).sum()
        expected = expected + 0.002 * 0.25 * torch.autograd.grad(loss, expected)[0].sign()
    assert_close(found, expected)
    assert not torch.equal(found, images)


@pytest.mark.parametrize("method", ["fedov", "fedadav"])
@pytest.mark.parametrize("steps", [1, 5])
def test_a_voter_that_learns_from_its_first_enhancing_step_gets_the_plain_gradient(method, steps):
    changes = {"destroyed_weight": 0.7, "enhance_steps": steps}
    recipe = RECIPES[method].model_copy(update=changes)
    network = Network(Architecture.of("lenet", 3, recipe.rotation_weight > 0)).double()
    images, labels = some_pictures(6), torch.tensor([0, 1] * 3)

    def learned():
        objective = VotingObjective(recipe, mirror=False, several_classes=True)
        found = objective.losses(network, images, labels, np.random.default_rng(0))
        return found, torch.autograd.grad(found.mean(), list(network.parameters()))

    assert is_by_hand(network, images)
    with network.layer_by_layer():
        assert not is_by_hand(network, images)
        expected = learned()
    assert_close(learned(), expected)


def test_a_teacher_in_a_stack_gets_the_gradient_that_it_would_get_alone():
    teachers, images, labels = [unusual("small") for _ in range(3)], some_pictures(8), [0, 1, 2, 3]
    alone, labels = copy.deepcopy(teachers), torch.tensor(labels * 2)
    objective = TeacherObjective(
        teacher_recipe(Task(preset="paper"), 1), torch.eye(4).bool()[:, 1:], None, mirror=False
    )
    objective.losses(
        NetworkStack(teachers), images, labels, np.random.default_rng(0)
    ).mean().backward()
    for own_class, (member, teacher) in enumerate(zip(teachers, alone, strict=True), 1):
        logits = teacher.head(plain_hidden(teacher, images))
        functional.cross_entropy(logits, (labels != own_class).long()).backward()
        assert_close(member.head.weight.grad, teacher.head.weight.grad)
        assert_close(member.body[0][0].weight.grad, teacher.body[0][0].weight.grad)
