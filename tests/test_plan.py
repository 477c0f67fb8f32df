"""`check`, `train` and `simulate` share one plan, and so take the same options and agree."""

import inspect

import numpy as np
import pytest
from helpers import FAINT_CLASSES, may_warn, noise, write_task
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.site.plan import Options

PAPER = 'method = "fedov"\npreset = "paper"\nclasses = ["a", "b"]'


@pytest.mark.parametrize("name", ["check", "train", "simulate"])
def test_each_takes_every_shared_option_with_one_default(name):
    parameters = inspect.signature(getattr(oneshotfl, name)).parameters
    shared = vars(Options())
    if name == "simulate":  # its helpers are simulated, so there is no one to trust
        del shared["trust"]
    assert {option: parameters[option].default for option in shared} == shared


def test_check_reports_the_unlisted_class_that_train_refuses():
    data, task = (noise(20), ["a", "owl"] * 10), write_task(PAPER)
    with pytest.raises(OneShotError, match="does not list: owl") as refusal:
        oneshotfl.train(data, "site", task=task)
    assert oneshotfl.check(data, task=task).problems == [str(refusal.value)]


def test_check_opens_outside_rows_as_train_does(cli):
    np.savez("data.npz", x=noise(20), y=[0, 1] * 10)
    np.savez("outside.npz", x=noise(9, seed=1))
    assert cli("check", "data.npz", "--method", "monoclass", "--outside", "outside.npz")[0] == 0
    for options, cause in (
        (["--outside", "outside.npz"], "does not apply to the method ridge"),
        (["--method", "monoclass", "--outside", "absent.npz"], "no such file"),
    ):
        for command in (["check"], ["train", "-o", "site"]):
            assert cause in cli(*command, "data.npz", *options)[2]


@may_warn(FAINT_CLASSES)
def test_check_foresees_the_size_of_a_file_that_lists_every_class():
    options = {"task": write_task(f"classes = {[*range(200)]}"), "epsilon": 1}
    expected = oneshotfl.check(vectors(), **options).bytes
    assert oneshotfl.train(vectors(), "site", **options).bytes == pytest.approx(expected, rel=0.2)


def simulated(**options):
    options |= {"partition": "groups:0/1", "baselines": False, "exact": True}
    x, y = vectors(1200)
    rows = np.flatnonzero((y == 0) | (np.arange(1200) < 60))
    overlapping = vectors(1000, seed=1)[0] + np.random.default_rng(0).normal(0, 0.3, (1000, 40))
    (run,) = oneshotfl.simulate((x[rows], y[rows]), (overlapping, y[:1000]), **options).runs
    return run.combined.evaluation, (overlapping[:400], y[:400])


def test_simulate_takes_the_receivers_cap_rate_and_calibration():
    (plain, like_test), (capped, _) = simulated(priors="rows"), simulated(priors="rows", cap=30)
    assert capped.accuracy > plain.accuracy
    calibrated, _ = simulated(reject=0.3, calibrate=like_test)
    assert calibrated.false_unknown_rate == pytest.approx(0.3, abs=0.05)
    assert plain.false_unknown_rate > 0.5


def test_files_may_come_in_any_collection_and_a_classifier_by_url():
    (x, y), hub = vectors(), "memory://plan"
    files = {n: oneshotfl.train((x[y == n], y[y == n]), f"{hub}/site-{n}") for n in (0, 1)}
    model = oneshotfl.combine(files.values(), f"{hub}/model")
    for given in (model, f"{hub}/model"):
        assert oneshotfl.Classifier(given).score(x, y) == 1
