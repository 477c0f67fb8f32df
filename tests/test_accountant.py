"""The accountant and its noise, apart from any method: nothing gets past them."""

import inspect
import math

import numpy as np
import pytest
import scipy.stats
from test_privacy import vectors

import oneshotfl
from oneshotfl.formats.task import DEFAULT_LEVEL, Level
from oneshotfl.methods import family_of
from oneshotfl.methods.ridge import Ridge
from oneshotfl.privacy.accountant import Accountant
from oneshotfl.privacy.randomness import Secret
from oneshotfl.site.training import site_file

pytestmark = pytest.mark.usefixtures("true_keying")

SECRET = Secret(b"a site")


def test_the_default_is_the_mu_that_the_docs_give():
    accountant = Accountant(DEFAULT_LEVEL, SECRET, listed=["a"])
    assert 1 / accountant.deviation_at(1) == pytest.approx(1.67, abs=0.005)


def test_draws_are_normal_and_independent():
    draws = SECRET.with_noise("a", np.zeros(2**17), 3) / 3
    assert scipy.stats.kstest(draws, "norm").pvalue > 0.01
    assert len(np.unique(draws)) == len(draws)
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01


def test_no_draw_serves_twice():
    def draws(secret=SECRET, name="a", first=0, deviation=1):
        return secret.with_noise(name, np.r_[first, np.zeros(2000)], deviation)[1:]

    assert (draws() == draws()).all()
    others = [draws(Secret(b"b")), draws(name="b"), draws(first=1e-9), draws(deviation=2)]
    assert np.abs(np.corrcoef([draws(), *others]) - np.eye(5)).max() < 0.1


BYPASSES = {
    "too large a share": lambda one: one.release("b", [0.0], 0.6),
    "a negative share": lambda one: one.release("b", [0.0], -0.1),
    "one name twice": lambda one: one.release("a", [0.0], 0.1),
    "no sensitivity": lambda one: one.release("b", [0.0], 0.1, 0),
    "a value that noise cannot hide": lambda one: one.release("b", [math.nan], 0.1),
    "an exact value": lambda one: one.release_exact("b", [0.0]),
    "a name from the rows": lambda one: one.release_counts(["cat", "secret"], [9, 1], 0.1),
    "another spelling": lambda one: one.release_counts(["CAT"], [9], 0.1),
    "plain weights": lambda one: one.release_weights({"w": np.zeros(1)}),
}


@pytest.mark.parametrize("weights", [None, "dp-sgd"])
@pytest.mark.parametrize("bypass", BYPASSES)
def test_a_bypass_is_refused_and_leaves_nothing(bypass, weights):
    accountant = Accountant(DEFAULT_LEVEL, SECRET, listed=["cat"], weights=weights)
    accountant.release("a", [0.0], 0.6)
    before = accountant.released.name()
    with pytest.raises(RuntimeError):
        BYPASSES[bypass](accountant)
    assert (accountant.released.name(), accountant.released.classes) == (before, ())


def test_networks_are_paid_for_once_and_only_where_planned():
    with pytest.raises(RuntimeError, match="overspend"):
        Accountant(DEFAULT_LEVEL, SECRET).plan_sgd(0.1, 10)
    accountant = Accountant(DEFAULT_LEVEL, SECRET, weights="dp-sgd")
    accountant.plan_sgd(0.1, 10)
    with pytest.raises(RuntimeError, match="overspend"):
        accountant.plan_sgd(0.1, 10)


def test_the_code_that_writes_a_file_is_given_no_rows():
    """A new parameter here is a new way out of a site."""
    assert [*inspect.signature(site_file).parameters] == [
        *("task", "released", "terms", "public", "sender", "origin")
    ]
    for family in map(family_of, ("ridge", "fedadav", "monoclass")):
        assert [*inspect.signature(family.payload).parameters] == ["task", "released", "public"]
        assert inspect.signature(family.fit).return_annotation is None


def test_a_method_that_adds_an_exact_field_writes_no_file(monkeypatch, tmp_path):
    real = Ridge.fit

    def fit(self, data, task, options):
        real(self, data, task, options)
        options.accountant.release_exact("rows", len(data))

    monkeypatch.setattr(Ridge, "fit", fit)
    with pytest.raises(RuntimeError, match="rows has no noise"):
        oneshotfl.train(vectors(), "site")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize("weights", [None, "dp-sgd"])
@pytest.mark.parametrize("level", [DEFAULT_LEVEL, Level(0.1, 1e-9), Level(100, 0.01)], ids=str)
def test_the_chance_that_a_lone_name_passes_is_a_tenth_of_delta(level, weights):
    accountant, names = Accountant(level, SECRET, weights=weights), np.arange(1, 11)
    gaps = (accountant.threshold_at(0.1) - names**-0.5) / accountant.deviation_at(0.1)
    chance = (names * scipy.stats.norm.sf(gaps)).max()
    assert chance == pytest.approx(level.delta / (20 if weights else 10), rel=1e-6)


@pytest.mark.parametrize("each", [1, 10, 50])
def test_lone_names_pass_no_more_often_than_that(each):
    """Every person has names of their own, twice over, and one in a thousand may get through."""
    people, accountant = 20_000, Accountant(Level(8, 0.01), SECRET)
    names = np.arange(people * each).repeat(2)
    passed = np.array(accountant.release_names(names, names // each, 0.1), int)
    assert len(np.unique(passed // each)) <= scipy.stats.binom.ppf(0.999, people, 0.001)
