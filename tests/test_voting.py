from math import log

import numpy as np
import pytest
import torch
from helpers import constant_site, may_warn, noise, rewrite, write_task

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.methods.voting.ensemble import site_vote
from oneshotfl.methods.voting.objective import VotingObjective
from oneshotfl.methods.voting.recipes import RECIPES
from oneshotfl.methods.voting.scores import divergence_from_uniform
from oneshotfl.networks import Architecture, Network


def vote(files, **choices):
    predictions = oneshotfl.predict(oneshotfl.combine(files, "model", **choices), noise(1))
    shares = dict(zip(predictions.classes, predictions.probabilities[0].tolist(), strict=True))
    return pytest.approx(shares, abs=1e-6), bool(predictions.unknown[0])


def test_known_class_probabilities_are_summed_without_renormalising():
    files = [
        constant_site("one", ["a", "b"], [0.6, 0.2, 0.2]),
        constant_site("two", ["b", "c"], [0.1, 0.1, 0.8]),
    ]
    assert vote(files, rule="confidence") == ({"a": 0.6, "b": 0.3, "c": 0.1}, False)


def test_a_site_under_its_bar_is_skipped():
    files = [
        constant_site("one", ["a"], [0.9, 0.1], bar=0.95),
        constant_site("two", ["b"], [0.6, 0.4], bar=0.5),
    ]
    assert vote(files, rule="tpr:0.95") == ({"a": 0, "b": 1}, False)
    assert vote(files, rule="confidence") == ({"a": 0.6, "b": 0.4}, False)


def test_when_all_abstain_the_picture_is_unknown_and_the_guess_is_ungated():
    files = [
        constant_site("one", ["a"], [0.6, 0.4], bar=0.95),
        constant_site("two", ["b"], [0.9, 0.1], bar=0.95),
    ]
    assert vote(files, rule="tpr:0.95") == ({"a": 0.4, "b": 0.6}, True)


def test_a_picture_that_every_site_calls_unknown_is_unknown():
    files = [
        constant_site("one", ["a"], [0.3, 0.7], bar=0.5),
        constant_site("two", ["b"], [0.1, 0.9], bar=0.5),
    ]
    assert vote(files) == ({"a": 0.75, "b": 0.25}, True)


def test_normalising_stops_a_widely_held_class_from_outvoting_a_rare_one():
    files = [
        constant_site("one", ["common"], [0.5, 0.5]),
        constant_site("two", ["common"], [0.3, 0.7]),
        constant_site("three", ["rare"], [0.6, 0.4]),
    ]
    assert vote(files, rule="confidence") == ({"common": 4 / 7, "rare": 3 / 7}, False)
    for choices in ({}, {"normalise": True}, {"rule": "confidence", "normalise": True}):
        assert vote(files, **choices) == ({"common": 0.4, "rare": 0.6}, False)


def fedadav_site(name, known, *, rows=1, rotates=True, **settings):
    """Of one class. With `rotates`, its rotation loss is log 4 on any picture, far over its bar."""

    def change(card, tensors):
        for tensor in tensors.values():
            tensor[...] = 0
        tensors["network.head.bias"][:] = np.log([known, 1 - known])
        card["details"]["recipe"].update(settings.get("stored", {}))
        if not rotates:
            card["details"].update(rotation_kept=False, bar=None)
            for name in ("rotpred", "rotation", "msp-rotation", "weighted"):
                tensors.pop(f"table.{name}", None)
        if "stored" in settings:
            tensors.pop("table.weighted", None)

    task = write_task(f"classes = []\n[recipe]\nrotation_check = 9\n{settings.get('recipe', '')}")
    options = {"method": "fedadav", "epochs": 1, "exact": True, "preset": settings.get("preset")}
    oneshotfl.train((noise(rows), [name[0]] * rows), name, site=name, task=task, **options)
    return rewrite(name, name, change, fresh_digest=True)


@may_warn("lists no classes")
@pytest.mark.parametrize(
    ("settings", "choices", "true_share"),
    [
        ({}, {}, 0.2 / 0.21),
        ({"stored": {"rule": "tpr:0.8"}}, {}, 0.2 / 0.21),  # as earlier releases wrote it
        ({}, {"rule": "tpr:0.8"}, 0),
        ({}, {"score": "rotation"}, 0),
        ({"recipe": 'rule = "tpr:0.8"'}, {}, 0),
        ({"preset": "paper"}, {}, 0),
    ],
)
def test_by_default_a_site_without_rotation_does_not_silence_the_others(
    settings, choices, true_share
):
    files = [fedadav_site("a", 0.8, **settings), fedadav_site("b", 0.01, rotates=False, **settings)]
    assert vote(files, **choices)[0] == {"a": true_share, "b": 1 - true_share}


def test_holders_of_a_class_weigh_by_the_root_of_their_rows():
    files = [
        fedadav_site("a-large", 0.9, rows=4),
        fedadav_site("a-small", 0.6),
        fedadav_site("b", 0.2),
    ]
    assert vote(files)[0] == {"a": 0.8, "b": 0.2}


def test_familiarity_takes_both_the_unknown_output_and_the_rotation_loss():
    model = oneshotfl.combine(fedadav_site("a", 0.8), "model")
    assert oneshotfl.predict(model, noise(1)).familiarity[0] == pytest.approx(0.8 / 4)


def test_train_says_when_a_site_drops_rotation():
    with pytest.warns(OneShotWarning, match="so the site dropped rotation"):
        oneshotfl.train((noise(4), [0] * 4), "site", method="fedadav", epochs=1, exact=True)


def test_a_closed_set_site_weighs_its_whole_vector_by_its_top_value():
    votes = site_vote(torch.tensor([[0.75, 0.25]]), has_unknown=False)
    assert votes.tolist() == [[0.75 * 0.75, 0.75 * 0.25]]


def test_rotpreds_class_term_by_hand():
    divergence = divergence_from_uniform(torch.tensor([[0.9, 0.1]]).log())
    assert divergence.item() == pytest.approx(0.5 * log(0.5 / 0.9) + 0.5 * log(0.5 / 0.1))


@pytest.mark.slow
def test_one_class_rotpred_sites_are_told_apart_by_their_scores(digits):
    files = [
        oneshotfl.train(digits.train(digit), str(digit), method="rotpred", epochs=10)
        for digit in (2, 4, 7)
    ]
    # Ungated, every site gives its one class a probability of exactly 1.
    model = oneshotfl.combine(files, "model", rule="confidence")
    assert oneshotfl.evaluate(model, digits.test(2, 4, 7)).accuracy > 0.6


@pytest.mark.slow
def test_the_rotation_check_drops_pictures_with_no_upright(digits):
    task = write_task('method = "fedadav"\nepochs = 16\n[recipe]\nrule = "tpr:0.8"')

    def details(x):
        return oneshotfl.train((x, [0] * len(x)), "s", task=task).card["details"]

    fours, _ = digits.train(4)
    upright = details(fours)
    assert upright["rotation_kept"]
    assert upright["bar"] is not None
    symmetric = details(np.maximum(fours, np.rot90(fours, 2, (1, 2))))
    assert not symmetric["rotation_kept"]


def test_the_rotation_check_is_not_misled_by_the_first_steps_of_a_short_run():
    objective = VotingObjective(RECIPES["fedadav"], mirror=False, several_classes=False)
    objective._rotation_losses += torch.tensor([1.4, 0.9, 0.3, 0.1])
    objective.end_epoch(1, 3)
    assert objective.rotating


@pytest.mark.parametrize(("lead", "learns"), [(20, True), (90, False)])
def test_a_vanished_loss_sends_no_subnormal_gradient_through_the_body(lead, learns):
    torch.manual_seed(0)
    network = Network(Architecture.of("lenet", outputs=2))
    network.head.bias.data[0] = lead
    objective = VotingObjective(RECIPES["msp"], mirror=False, several_classes=False)
    batch = torch.rand(4, 3, 32, 32), torch.zeros(4, dtype=torch.int64)
    objective.losses(network, *batch, np.random.default_rng(0)).mean().backward()
    assert any(weights.grad.any() for weights in network.body.parameters()) == learns


@pytest.mark.parametrize(("rows", "source"), [(4, "training"), (5, "held-out")])
def test_even_a_small_site_measures_its_scores_on_held_out_rows(rows, source):
    site = oneshotfl.train((noise(rows), [0] * rows), "site", method="fedov", epochs=1, exact=True)
    assert site.card["details"]["bar_rows"] == source


@pytest.mark.slow
def test_the_paper_preset_has_an_output_for_every_class_of_the_task(digits):
    task = write_task('method = "fedov"\npreset = "paper"\nepochs = 20\nclasses = [9, 1, 5, 0]')
    site = oneshotfl.train(digits.train(0, 1), "site", task=task)
    details = site.card["details"]
    assert (details["architecture"]["outputs"], details["class_outputs"]) == (5, [3, 1])
    assert (details["recipe"]["batch_size"], details["recipe"]["learning_rate"]) == (64, 0.001)
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), digits.test(0, 1)).accuracy > 0.9
    with pytest.warns(OneShotWarning, match="lists no classes"):
        oneshotfl.train(digits.train(0), "site", method="fedov", preset="paper", epochs=1)


def test_a_score_that_the_training_cannot_give_is_refused():
    with pytest.raises(OneShotError, match=r"^--score: there is no score 'rotation'"):
        vote([constant_site("one", ["a"], [0.5, 0.5])], score="rotation")
