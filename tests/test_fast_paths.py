"""Each fast path against the plain modules that it stands for, in float64."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.pictures import layers, mirrored
from oneshotfl.encoders.registry import ids_for
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task
from oneshotfl.methods.monoclass.objective import TeacherObjective
from oneshotfl.methods.monoclass.recipes import teacher_recipe
from oneshotfl.networks import Architecture, Network, NetworkStack, hidden_together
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


@pytest.mark.parametrize("kind", ["colour", "flat"])
def test_lenets_predict_together_as_they_do_one_by_one(kind):
    stack, images = [unusual("lenet").eval() for _ in range(3)], some_pictures(70, kind)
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
