"""Intervals, calibration and thresholds count a group of rows as one."""

import numpy as np
import pytest
from helpers import DROWNED, may_warn
from test_groups import saved, visits

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.scoring.calibration import conformal_bound

RNG = np.random.default_rng
INTERVALS = ["accuracy", "sensitivity", "ppv", "roc_auc", "log_loss", "brier"]


def rows(count, seed):
    y = np.arange(count) % 2
    return RNG(seed).normal(size=(count, 32)) + 1.2 * np.eye(32)[y], y


def unevenly_repeated(x, y, most=9):
    owners = np.arange(len(y)).repeat(RNG(0).integers(1, most, len(y)))
    return (x[owners], y[owners]), owners


@pytest.fixture
def site():
    return oneshotfl.train(rows(600, 0), "site")


def widths(figures, names=INTERVALS):
    return np.array([np.ptp(getattr(figures, f"{name}_interval")) for name in names])


def test_ten_equal_rows_of_a_group_give_the_intervals_of_one(site):
    model, (x, y), owners = oneshotfl.combine(site, "model"), rows(200, 1), np.arange(2000) // 10
    one = oneshotfl.evaluate(model, (x, y))
    unnamed, named = (
        oneshotfl.evaluate(
            model, (x[owners], y[owners]), group=group, counts=name, site=name, exact=True
        )
        for name, group in (("unnamed", None), ("named", owners))
    )
    assert (named.groups, unnamed.groups, named.accuracy) == (200, None, one.accuracy)
    np.testing.assert_allclose(widths(named), widths(one), rtol=0.05)
    assert (widths(unnamed) < 0.4 * widths(one)).all()
    np.testing.assert_allclose(widths(oneshotfl.merge(["named"])), widths(one), rtol=0.1)


def test_groups_of_unrelated_rows_hardly_widen_an_interval(site):
    model, test = oneshotfl.combine(site, "model"), rows(1000, 1)
    plain, named = (oneshotfl.evaluate(model, test, group=g) for g in (None, np.arange(1000) // 5))
    assert (widths(plain) <= widths(named) + 1e-9).all()
    assert (widths(named) < 1.15 * widths(plain)).all()


@may_warn(DROWNED)
def test_evaluate_takes_the_models_column_of_groups():
    task = oneshotfl.init(visits(), "task.toml", group="patient", encoder="table-linear-v1")
    model = oneshotfl.combine(oneshotfl.train(visits(), "a", task=task), "model")
    assert oneshotfl.evaluate(model, visits(25, seed=1)).groups == 25


def test_calibration_and_thresholds_are_those_of_one_row_a_group(site):
    data, owners = unevenly_repeated(*rows(100, 1))
    options = {"reject": 0.1, "sensitivity": {"1": 0.9}}
    one = oneshotfl.combine(site, "one", calibrate=rows(100, 1), **options).card
    many = oneshotfl.combine(site, "many", calibrate=data, group=owners, **options).card
    for name in ("bar", "sharpness"):
        assert many["calibration"][name] == pytest.approx(one["calibration"][name], 1e-3)
    probabilities = [card["thresholds"]["1"]["probability"] for card in (one, many)]
    assert probabilities[0] == pytest.approx(probabilities[1], 1e-4)


def test_many_rows_of_few_groups_cannot_calibrate(site):
    data = saved("few.npz", *rows(200, 1), np.arange(200) // 20)
    with pytest.raises(OneShotError, match=r"has 10 groups .* at least 19"):
        oneshotfl.combine(site, "model", calibrate=data, group="patient")


def test_a_new_groups_row_falls_below_the_bound_no_more_often_than_asked():
    rng, missed = RNG(0), []
    for _ in range(400):
        levels = rng.normal(size=30)
        owners = np.arange(30).repeat(np.where(levels > 0, 12, 1))  # easy cases come more often
        values, weights = levels[owners] + rng.normal(size=len(owners)), 1 / np.bincount(owners)
        bound = conformal_bound(values, 0.2, weights[owners])
        missed.append((rng.normal(0, 2**0.5, 200) < float(bound)).mean())
    assert 0.15 < np.mean(missed) < 0.205
