"""Each baseline against a case worked by hand, and against numbers from pytorch-ood 0.4.0."""

from math import exp, log, sqrt
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import oneshotfl
from oneshotfl.formats.container import open_file
from oneshotfl.methods.score_table import ScoreTable
from oneshotfl.methods.voting import objective
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import RECIPES, first_trained_alike
from oneshotfl.methods.voting.scores import SCORES, Activations, generalised_entropy_score
from oneshotfl.methods.voting.voter import _ACTIVATIONS, _activation_clip
from oneshotfl.networks.training import losses, pixmix
from oneshotfl.privacy.accountant import Released

HIDDEN = torch.tensor([[0.5, 2, 0], [3, 0.25, 1], [0, 0.75, 1.5]])
WEIGHTS = torch.tensor([[1, -0.5, 0.25], [-1, 1.5, 0], [0.5, 0.5, -2], [0, -1, 1]])


def network_with(head):
    def undecided(hidden):
        return hidden.new_zeros(*hidden.shape[:-1], 4)

    return SimpleNamespace(hidden=torch.nn.Flatten(), head=head, rotation_head=undecided)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("msp", 0.75),
        ("mls", log(3)),
        ("gen", -2 * (0.75 * 0.25) ** 0.1),
        ("react", log(exp(0.5) + 1)),  # log 3 is clipped to 0.5
        ("logitnorm", 0.75),
        ("regmixup", 0.75),
        ("pixmix", 0.75),
        ("logitnorm+pixmix", 0.75),
    ],
)
def test_scores_by_hand(name, expected):
    seen = Activations(network_with(nn.Identity()), torch.tensor([[[log(3), 0]]]), False, 0.5)
    assert SCORES[RECIPES[name].score].of(seen).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rotpred", 0.5 * log(0.5 / 0.75) + 0.5 * log(0.5 / 0.25) - log(4)),
        ("rotation", -log(4)),
        ("msp-rotation", 0.75 - log(4)),
    ],
)
def test_rotation_scores_by_hand(name, expected):
    seen = Activations(network_with(nn.Identity()), torch.tensor([[[log(3), 0]]] * 4), False, 0)
    assert SCORES[name].of(seen).item() == pytest.approx(expected)


def test_gen_looks_at_the_top_hundred_classes_only():
    uniform = torch.full((1, 200), 0.005, dtype=torch.float64)
    assert generalised_entropy_score(uniform).item() == pytest.approx(-100 * (0.005 * 0.995) ** 0.1)


@pytest.mark.parametrize(
    ("name", "theirs", "factor"),
    [
        # Theirs are outlier scores, so the sign differs; their GEN is a mean, not a sum.
        ("msp", [-0.74217, -0.887788, -0.49129], -1),
        ("mls", [-2.5, -3.125, -1.125], -1),
        ("gen", [0.754665, 0.704239, 0.797195], -4),
        ("react", [-2.798177, -2.5623, -1.835722], -1),
    ],
)
def test_scores_match_pytorch_ood(name, theirs, factor):
    network = network_with(lambda hidden: hidden @ WEIGHTS.T)
    released = Released(values={_ACTIVATIONS: [ScoreTable.of(HIDDEN.numpy().ravel()).packed()]})
    seen = Activations(network, HIDDEN[None], False, _activation_clip(released))
    np.testing.assert_allclose(SCORES[name].of(seen), factor * np.array(theirs), atol=1e-5)


def test_logitnorm_matches_pytorch_ood():
    scaled = losses.normalised_logits(HIDDEN @ WEIGHTS.T, RECIPES["logitnorm"].logit_temperature)
    ours = losses.cross_entropy(scaled, torch.tensor([1, 2, 0]))
    np.testing.assert_allclose(ours, [0.000124, 21.00105, 9.566023], atol=1e-5)


@pytest.mark.parametrize(
    ("a", "b", "additive", "theirs"),
    [
        (0.8, 0.3, True, [0.32, 0.38, 0.79]),
        (0.8, 0.3, False, [0.26574, 0.308517, 0.748368]),
        (1.2, -0.25, True, [0.09, 0.6, 1.005]),
        (1.2, -0.25, False, [0.153077, 0.747674, 1.070347]),
    ],
)
def test_pixmix_mixes_match_pytorch_ood(a, b, additive, theirs):
    x, z = torch.tensor([0.2, 0.5, 0.9]), torch.tensor([0.7, 0.1, 0.4])
    ours = pixmix.mix(x, z, *map(torch.tensor, (a, b, additive)))
    np.testing.assert_allclose(ours, np.clip(theirs, 0, 1), atol=1e-5)


def test_pixmix_mixes_by_hand():
    x, z, a, b = map(torch.tensor, (0.125, 1.0, 0.5, 0.25))
    assert pixmix.mix(x, z, a, b, torch.tensor(True)) == (0.5 * -0.75 + 0.25 + 1) / 2
    assert pixmix.mix(x, z, a, b, torch.tensor(False)) == pytest.approx(sqrt(0.25) * 2**0.25 / 2)


def test_pixmix_weights_follow_their_beta_distributions(rng):
    a, b = pixmix.mixing_weights(20_000, rng)
    towards = b > 0
    means = [towards.mean(), a[towards].mean(), b[towards].mean(), a[~towards].mean()]
    assert [*means, b[~towards].mean()] == pytest.approx([0.5, 0.75, 0.25, 1.25, -0.25], abs=0.01)


def test_pixmix_mixes_each_picture_zero_to_four_times(rng, monkeypatch):
    monkeypatch.setattr(pixmix, "augment", lambda images, _: images)
    monkeypatch.setattr(pixmix, "mix", lambda x, *_, **__: x + 1)
    times = pixmix.pixmix(torch.zeros(5000, 1, 1, 1), torch.zeros(1, 1, 1, 1), rng)
    np.testing.assert_allclose(times.flatten().long().bincount() / 5000, [0.2] * 5, atol=0.02)


def test_pixmix_stays_in_range_on_black_and_white(rng):
    images = (torch.rand(300, 3, 32, 32) > 0.8).float()
    images[:20] = 0
    mixed = pixmix.pixmix(images, pixmix.make_fractals(4, rng), rng)
    assert ((mixed >= 0) & (mixed <= 1)).all()


def test_pixmix_tone_operations_by_hand(rng):
    image = torch.tensor([51, 51, 102, 255.0]).view(1, 1, 2, 2) / 255
    assert pixmix.autocontrast(image, rng).flatten().tolist() == pytest.approx([0, 0, 0.25, 1])
    assert pixmix.equalise(image, rng).flatten().tolist() == pytest.approx([0, 0, 0.5, 1])
    assert pixmix.solarise(image, rng).flatten().tolist() == pytest.approx([0.2, 0.2, 0.4, 0])
    levels = (255 * pixmix.posterise(image.expand(99, -1, -1, -1), rng)).round().flatten(1)
    assert levels.unique(dim=0).tolist() == [[32, 32, 96, 224], [48, 48, 96, 240]]


def test_fractals_come_from_the_seed_and_have_structure():
    first, again, other = (pixmix.make_fractals(8, np.random.default_rng(s)) for s in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert all(len(picture[0].unique()) > 30 for picture in first)


def brightness_logits(pixels):
    """Logits (3 b, 4 b) for a picture of mean brightness b."""
    return pixels.mean(1, keepdim=True) * torch.tensor([3.0, 4.0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("msp", log(1 + exp(1))),
        ("logitnorm", log(1 + exp((0.8 - 0.6) / 0.04))),
        ("regmixup", 2 * log(1 + exp(1))),
        # PixMix is replaced by halving the brightness, to show that the loss sees its result.
        ("pixmix", log(1 + exp(0.5))),
        ("rotpred+pixmix", log(1 + exp(0.5)) + log(4)),
        ("logitnorm+pixmix", log(1 + exp(5))),
    ],
)
def test_training_losses_by_hand(name, expected, rng, monkeypatch):
    monkeypatch.setattr(objective, "pixmix", lambda images, *_: images / 2)
    monkeypatch.setattr(pixmix, "make_fractals", lambda *_: torch.zeros(1))
    terms = VotingObjective(RECIPES[name], mirror=False, several_classes=True)
    network = network_with(brightness_logits)
    rows = terms.losses(network, torch.ones(2, 3, 32, 32), torch.zeros(2, dtype=int), rng)
    assert rows.tolist() == pytest.approx([expected] * 2)
    assert RECIPES[name].pixmix == ("pixmix" in name)


def test_mixup_loss_by_hand():
    logits = torch.tensor([[0.75, 0.25], [0.5, 0.5]]).log()
    loss = losses.mixup_loss(logits, *map(torch.tensor, ([0, 1], [1, 0], [0.6, 0.3])))
    assert loss.tolist() == pytest.approx([-0.6 * log(0.75) - 0.4 * log(0.25), log(2)])


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_every_method_learns_its_own_classes(name, digits):
    site = oneshotfl.train(digits.train(0, 4, 7), "site", method=name, epochs=6)
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test(0, 4, 7)).accuracy > 0.8


def test_one_training_run_serves_every_method_that_differs_only_in_score(digits):
    assert [name for name in RECIPES if first_trained_alike(name) != name] == [
        "mls",
        "gen",
        "react",
    ]
    shared, own = (
        oneshotfl.train(digits.train(0, 1), m, method=m, epochs=1, exact=True)
        for m in ("msp", "gen")
    )
    for name, tensor in open_file(own).tensors().items():
        np.testing.assert_array_equal(open_file(shared).tensors()[name], tensor)
    rescored = oneshotfl.predict(oneshotfl.combine(shared, "a", score="gen"), digits.x)
    direct = oneshotfl.predict(oneshotfl.combine(own, "b"), digits.x)
    np.testing.assert_array_equal(rescored.familiarity, direct.familiarity)
