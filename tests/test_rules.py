"""Familiarity rules, and the bounds on the ensemble's loss."""

from math import log

import numpy as np
import pytest
import torch
from helpers import constant_site, noise, write_task
from hypothesis import given
from hypothesis import strategies as st

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.evaluation.figures import split_loss, wilson_interval
from oneshotfl.methods.score_table import ScoreTable
from oneshotfl.methods.voting.ensemble import SiteVote, tally
from oneshotfl.methods.voting.scores import parse_rule

CLASSES = 4


def test_thresholds_by_hand():
    table = ScoreTable.unpacked(ScoreTable.of(np.arange(201.0)).packed())
    assert parse_rule("confidence").threshold(table) is None
    assert parse_rule("tpr:0.95").threshold(table) == pytest.approx(10)
    assert parse_rule("tpr:0.975").threshold(table) == pytest.approx(5)
    assert parse_rule("sigma:2").threshold(table) == pytest.approx(
        100 - 2 * (200 * 202 / 12) ** 0.5
    )


@pytest.mark.parametrize("text", ["tpr", "tpr:95", "tpr:0", "tpr:nan", "sigma:-1", "confidence:1"])
def test_a_wrong_rule_is_refused(text):
    with pytest.raises(OneShotError, match=r"^--rule: "):
        parse_rule(text)


def test_one_file_serves_every_rule(digits):
    own = digits.train(0, 1, 2)
    task = write_task('method = "mls"\nepochs = 3\n[recipe]\nbar_rows = "training"')
    site = oneshotfl.train(own, "site", task=task, exact=True)

    def accepted(rule):
        model = oneshotfl.combine(site, "model", rule=rule)
        return oneshotfl.evaluate(model, own).voices[0].own_rate

    assert [accepted("tpr:0.4"), accepted("tpr:0.9")] == pytest.approx([0.4, 0.9], abs=0.01)
    assert 0.7 < accepted("sigma:1") < accepted("sigma:4") <= 1


@st.composite
def votes(draw, closed_set=False):
    """Sites as (classes, f, u), of which the first holds class 0, the true one."""
    sites = []
    for index in range(draw(st.integers(1, 6))):
        held = draw(st.sets(st.integers(0, CLASSES - 1), min_size=1)) | (
            {0} if index == 0 else set()
        )
        masses = np.array([draw(st.floats(1e-3, 1)) for _ in held])
        familiarity = 1.0 if closed_set else draw(st.floats(1e-3, 1 - 1e-3))
        sites.append((sorted(held), masses / masses.sum(), familiarity))
    return sites


def ensemble_loss(sites):
    """−log F(x)_0 and its parts, from the product's own vote."""
    site_votes = [
        SiteVote(torch.tensor(u * f)[None], torch.zeros(1), torch.tensor([True]))
        for _, f, u in sites
    ]
    summed, weights = tally(site_votes, [torch.tensor(held) for held, _, _ in sites], CLASSES)
    holds = np.array([0 in held for held, _, _ in sites])
    weights = weights.numpy()
    parts = split_loss(summed[:, 0].numpy(), weights[:, holds].sum(1), weights.sum(1))
    return -log(summed[0, 0] / summed.sum()), parts


@given(votes())
def test_the_loss_is_at_most_epsilon_plus_delta_and_is_the_sum_of_its_parts(sites):
    epsilon = max(-log(f[0]) for held, f, _ in sites if 0 in held)
    delta = -log(sum(u for held, _, u in sites if 0 in held) / sum(u for _, _, u in sites))
    loss, parts = ensemble_loss(sites)
    assert loss <= epsilon + delta + 1e-9
    assert parts.classification <= epsilon + 1e-9
    assert parts.wrong_site == pytest.approx(delta, abs=1e-9)
    assert parts.classification + parts.wrong_site == pytest.approx(loss, abs=1e-9)


@given(votes())
def test_the_loss_is_at_most_the_sum_of_the_sites_own_losses(sites):
    own_losses = [-log(u * f[0]) if 0 in held else -log(1 - u) for held, f, u in sites]
    assert ensemble_loss(sites)[0] <= sum(own_losses) + 1e-9


@given(votes(closed_set=True))
def test_a_plain_average_cannot_beat_the_share_of_holders(sites):
    holders = sum(0 in held for held, _, _ in sites)
    assert ensemble_loss(sites)[0] >= -log(holders / len(sites)) - 1e-9


def test_evaluate_reports_the_two_parts_and_who_spoke_up():
    files = [
        constant_site("one", ["a", "b"], [0.6, 0.2, 0.2], bar=0.9),
        constant_site("two", ["c"], [0.7, 0.3], bar=0.1),
    ]
    data = noise(2), ["a", "c"]
    figures = oneshotfl.evaluate(oneshotfl.combine(files, "model", rule="confidence"), data)
    assert figures.loss.classification == pytest.approx((-log(0.6 / 0.8) + 0) / 2)
    assert figures.loss.wrong_site == pytest.approx((-log(0.8 / 1.5) - log(0.7 / 1.5)) / 2)
    assert figures.loss.silenced_rate == 0

    gated = oneshotfl.evaluate(oneshotfl.combine(files, "model", rule="tpr:0.9"), data)
    assert (gated.loss.total, gated.loss.silenced_rate) == (0, 0.5)
    assert [(v.site, v.own_rate, v.wrong_rate) for v in gated.voices] == [
        ("one", 0, 0),
        ("two", 1, 1),
    ]


def test_wilsons_interval_on_a_textbook_case():
    assert wilson_interval(0.5, 100) == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert wilson_interval(1, 10) == pytest.approx([0.7225, 1], abs=1e-4)
