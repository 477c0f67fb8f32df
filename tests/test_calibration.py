from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXACT_SUMS, may_warn, rewrite
from hypothesis import given
from hypothesis import strategies as st

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.evaluation.figures import calibration_error
from oneshotfl.methods.interface import Scores
from oneshotfl.methods.score_table import LEVELS, mixed_quantiles
from oneshotfl.scoring import calibration

KNOWN = (0, 1, 2, 3, 4)


def drawn(rows, seed, distort):
    """Labels drawn from true probabilities, and a model's distorted report of them."""
    generator = torch.Generator().manual_seed(seed)
    truth = (2 * torch.randn(rows, 6, generator=generator, dtype=torch.float64)).softmax(1)
    familiarity = torch.randn(rows, generator=generator, dtype=torch.float64)
    labels = torch.multinomial(truth, 1, generator=generator)[:, 0]
    told = distort(truth)
    scores = Scores(told / told.sum(1, keepdim=True), familiarity, familiarity < -9)
    return scores.converted(np.asarray), labels.numpy()


def calibrated(scores, labels, reject=0.05):
    return calibration.measured(scores.probabilities, scores.familiarity, labels, reject)


def error_of(scores, labels):
    return calibration_error(scores.probabilities.max(1), scores.probabilities.argmax(1) == labels)


@pytest.mark.parametrize(
    "distort",
    [lambda p: p**6, lambda p: p**0.2, lambda p: p * (p > 0.15) + 1e-300],
    ids=["too sure", "too shy", "a vote with zeros"],
)
def test_calibration_brings_new_rows_to_the_rate_and_to_honest_confidence(distort):
    found = calibrated(*drawn(4000, 0, distort))
    before, labels = drawn(20_000, 1, distort)
    after = calibration.applied(before, found)
    assert error_of(after, labels) < 0.03 < error_of(before, labels)
    assert 0.04 < after.unknown.mean() < 0.06
    assert np.array_equal(after.probabilities.argmax(1), before.probabilities.argmax(1))


@pytest.mark.slow
@given(st.integers(20, 80), st.sampled_from([0.05, 0.1, 0.25]))
def test_the_bar_rejects_the_conformal_share_of_rows_left_out_in_turn(rows, reject):
    scores, labels = drawn(rows, rows, lambda p: p)
    rejected = 0
    for row in range(rows):
        rest = torch.arange(rows) != row
        bar = calibration.measured(
            scores.probabilities[rest], scores.familiarity[rest], labels[rest], reject
        ).bar
        rejected += bool(scores.familiarity[row] < bar)
    assert reject - 1 / rows < rejected / rows <= reject


def test_calibration_error_is_the_weighted_gap_in_each_bin():
    confidence, right = np.array([0.9, 0.9, 0.9, 0.3]), np.array([True, False, False, True])
    assert calibration_error(confidence, right) == pytest.approx((3 * (0.9 - 1 / 3) + 0.7) / 4)


def test_groups_of_rows_mix_by_their_sizes():
    mixed = mixed_quantiles([LEVELS, LEVELS + 10], [30, 70])
    assert mixed[[15, 65]] == pytest.approx([0.5, 10.5], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("reject", [0.05, 0.3])
def test_every_family_rejects_what_is_asked(federation, method, digits, reject):
    x, y = digits.test(*KNOWN)
    files, half = federation(method).files, np.random.default_rng(0).random(len(y)) < 0.6
    model = oneshotfl.combine(files, "model", calibrate=(x[half], y[half]), reject=reject)
    assert oneshotfl.predict(model, x[half]).unknown.mean() == pytest.approx(reject, abs=0.012)
    assert oneshotfl.predict(model, x[~half]).unknown.mean() == pytest.approx(reject, abs=0.1)
    assert (
        oneshotfl.predict(model, x).labels == oneshotfl.predict(federation(method).model, x).labels
    )
    assert "conformal" in model.holds[-1]


@pytest.mark.slow
def test_without_data_the_rate_is_estimated_and_said_to_be(federation, method, digits, cli):
    rates, files = [], federation(method, exact=method == "ridge").files  # noise lowers the rate
    for reject in (0.02, 0.5):
        _, printed, _ = cli("combine", *files, "-o", "model", "--reject", reject)
        assert "an estimate" in printed
        rates.append(oneshotfl.evaluate("model", digits.test(*KNOWN)).unknown_rate)
    assert rates[0] < 0.2 < 0.3 < rates[1] < 0.85
    assert "estimates" in oneshotfl.inspect("model").holds[-1]


@pytest.mark.slow
def test_a_student_takes_a_rate_and_calibration_rows(federation, digits):
    model, (x, _), test = federation("ridge").model, digits.train(*KNOWN), digits.test(*KNOWN)
    quick = {"network": "lenet", "epochs": 5}
    student = oneshotfl.distill(model, x, "student", reject=0.2, calibrate=test, **quick)
    assert oneshotfl.evaluate(student, test).unknown_rate == pytest.approx(0.2, abs=0.01)
    student = oneshotfl.distill(model, x, "student", reject=0.4, **quick)
    assert oneshotfl.predict(student, x).unknown.mean() == pytest.approx(0.4, abs=0.05)


def test_rows_of_other_classes_take_no_part(federation, digits):
    files = federation("ridge").files
    with pytest.warns(OneShotWarning, match="lacks 9, whose rows are left out"):
        mixed = oneshotfl.combine(files, "mixed", calibrate=digits.test(*KNOWN, 9))
    known = oneshotfl.combine(files, "known", calibrate=digits.test(*KNOWN))
    ours, theirs = (model.card["calibration"] for model in (mixed, known))
    assert (ours["rows"], ours["bar"]) == (theirs["rows"], pytest.approx(theirs["bar"], abs=1e-4))


def test_what_cannot_give_the_rate_is_refused(federation, digits):
    files, (x, y) = federation("ridge").files, digits.test(*KNOWN)
    oneshotfl.combine(files, "enough", calibrate=(x[:19], y[:19]))
    for options, message in [
        ({"calibrate": (x[:18], y[:18])}, "has 18 rows.*at least 19"),
        ({"calibrate": digits.test(9)}, "has 0 rows"),
        ({"calibrate": x}, "y"),
        *(({"reject": rate}, "^--reject") for rate in (0, 1, 5, np.nan, "0.05")),
    ]:
        with pytest.raises(OneShotError, match=message):
            oneshotfl.combine(files, "model", **options)
    assert not Path("model").exists()


@pytest.mark.parametrize(
    "change",
    [{"sharpness": -1}, {"familiarity": [0]}, {"reliability": [[0.9, 0.9], [0.5, 0.5]]}],
    ids=str,
)
def test_a_calibration_that_cannot_be_is_refused(federation, digits, change):
    model = federation("ridge").model
    rewrite(model, "forged", lambda card, _: card["calibration"].update(change), fresh_digest=True)
    with pytest.raises(OneShotError, match=r"^forged: 'calibration"):
        oneshotfl.predict("forged", digits.x[:2])


@may_warn(EXACT_SUMS, "for which no rate is assured")
def test_a_class_that_the_model_never_gets_right_is_named(federation, digits):
    x, y = digits.test(0, 1, 2, 3, 4)
    files = federation("ridge", exact=True).files
    with pytest.warns(OneShotWarning, match="gets no row of 4 right"):
        oneshotfl.combine(files, "model", calibrate=(x[y < 4], np.where(y, y, 4)[y < 4]))


def test_calibration_keeps_the_ranking_of_two_classes():
    generator = torch.Generator().manual_seed(0)
    risks = (torch.randn(1500, generator=generator, dtype=torch.float64) - 2).sigmoid().sort()[0]
    scores = Scores(torch.stack([1 - risks, risks], 1), risks, risks < 0).converted(np.asarray)
    found = calibrated(scores, torch.bernoulli(risks, generator=generator).long().numpy())
    assert found.reliability
    assert (np.diff(calibration.applied(scores, found).probabilities[::10, 1]) > 0).all()
