"""Near-copies of rows: found, counted as one person, and harmless to the model."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import (
    DROWNED,
    EXACT_SUMS,
    SMALL,
    may_warn,
    noise,
    rewrite,
)
from test_groups import album, visits
from test_people import frames_of, patients, scenes

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common.errors import Advice
from oneshotfl.privacy.accountant import Accountant

RNG = np.random.default_rng
FEATURES = 300


def rows(count=150, seed=0):
    """Fewer than their features, so that a model can learn them by heart."""
    y = np.arange(count) % 3
    return RNG(seed).normal(size=(count, FEATURES)) + 4 * np.eye(FEATURES)[y], y


def repeated(x, y, times=10, spread=0.05):
    x = x.repeat(times, 0)
    return x + RNG(1).normal(0, spread, x.shape), y.repeat(times)


def measured(*files):
    return oneshotfl.evaluate(oneshotfl.combine(files, "model"), rows(600, seed=9))


@may_warn(EXACT_SUMS, DROWNED)
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_ten_near_copies_do_no_harm(exact, is_named):
    group = np.arange(150).repeat(10) if is_named else None
    one = measured(oneshotfl.train(rows(), "one", exact=exact))
    ten = measured(oneshotfl.train(repeated(*rows()), "ten", exact=exact, group=group))
    assert ten.accuracy > one.accuracy - (0.02 if exact else 0.06)  # two draws of the noise differ
    assert ten.unknown_rate < 0.15


@may_warn(EXACT_SUMS)
def test_a_site_of_copies_counts_for_its_distinct_rows():
    other = oneshotfl.train(rows(seed=1), "other", exact=True, site="other")
    one = oneshotfl.train(rows(), "one", exact=True, site="own")
    ten = oneshotfl.train(repeated(*rows(), spread=0), "ten", exact=True, site="own")
    assert ten.rows == one.rows
    assert measured(ten, other).log_loss == pytest.approx(measured(one, other).log_loss, 1e-3)


@may_warn(EXACT_SUMS)
def test_independent_rows_are_not_taken_for_copies(digits):
    coarse = pd.DataFrame(RNG(0).integers(0, 3, (600, 4)), columns=["a", "b", "c", "label"])
    for data, options, count in [
        (rows(900), {}, 900),
        (digits.train(0, 1, 7), {"encoder": SMALL}, len(digits.train(0, 1, 7)[1])),
        (coarse, {"task": oneshotfl.init(coarse, "task.toml")}, 600),
    ]:
        assert sum(oneshotfl.train(data, "a", exact=True, **options).rows.values()) == count


def with_one_patient(kind):
    """200 people, of whom one has several rows; the options; and the number of rows."""
    owners = np.r_[np.zeros(4 if kind == "five frames" else 11, int), np.arange(200)]
    if kind == "five frames":
        return (frames_of(scenes(200), owners), owners % 2), {"encoder": SMALL}, len(owners)
    table = patients(200).iloc[owners].reset_index(drop=True)
    task = oneshotfl.init(patients(200), "task.toml")
    if kind == "twelve named visits":
        table = patients(len(owners), seed=1).assign(patient_id=[f"P{n:03}" for n in owners])
    return table, {"task": task}, len(owners)


@pytest.mark.parametrize("kind", ["five frames", "twelve equal visits", "twelve named visits"])
def test_one_patients_rows_are_one_person_and_train_says_so(kind, monkeypatch):
    counted, real = [], Accountant.release_counts

    def release_counts(accountant, classes, counts, share):
        counted.append(sum(counts))
        return real(accountant, classes, counts, share)

    monkeypatch.setattr(Accountant, "release_counts", release_counts)
    data, options, count = with_one_patient(kind)
    with pytest.warns(Advice) as caught:
        found = oneshotfl.train(data, "a", **options)
    (line,) = [text for one in caught if "200 people" in (text := str(one.message))]
    assert f"Its {count} rows are from 200 people, by " in line
    assert "\n" not in line
    switched_off = oneshotfl.train(data, "b", group="none", **options)
    assert counted == pytest.approx([200, count])
    assert found.card["privacy"]["unit"].startswith("one person")
    assert switched_off.card["privacy"]["unit"].startswith("one row")


def test_people_that_were_found_leave_no_trace_in_the_card():
    found, plain = (oneshotfl.train(data, "a") for data in (repeated(*rows()), rows()))
    for card in (found.card, plain.card):
        for noisy in ("counts", "noise", "steps"):
            del card["details"][noisy]
        del card["site"]["rows"]
        # The noisy counts divide the budget.
        card["privacy"] |= {
            "noise": [*card["privacy"]["noise"]],
            "mu": f"{card['privacy']['mu']:.6}",
        }
    assert found.card == plain.card
    assert found.discloses == plain.discloses


def test_a_file_cannot_have_more_copies_than_rows():
    """Format 2 stated them."""
    oneshotfl.train(rows(), "a")
    rewrite("a", "b", lambda card, _: card["details"].update(copies=300), fresh_digest=True)
    with pytest.raises(OneShotError, match="more copies of a row than it has rows"):
        oneshotfl.combine("b", "model")


def test_check_points_out_near_duplicates():
    report = oneshotfl.check(repeated(*rows(60)))
    assert report.groups == 60
    assert "the noise will drown" in report.warnings[1], "600 rows would have been enough"
    assert "600 rows are from 60 people, by their likeness" in report.warnings[0]
    assert oneshotfl.check(rows(600)).warnings == []


def test_check_finds_likely_groups_in_a_column_and_in_file_names():
    frame = visits()
    task = oneshotfl.init(frame.drop(columns="patient"), "task.toml")
    assert "40 people, by" in str(oneshotfl.check(frame, task=task).warnings)
    assert "--group" not in str(oneshotfl.check(frame, task=task, group="patient").warnings)
    album()
    assert "12 groups, by '^([^_]+)_'" in str(oneshotfl.check("album", encoder=SMALL).warnings)


def told_by(command, train, test, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if command == "simulate":
            oneshotfl.simulate(train, test, partition="iid", sites=1, baselines=False, **options)
        else:
            model = oneshotfl.combine(oneshotfl.train(train, "a", **options), "model")
            oneshotfl.evaluate(model, test, train=train)
    return " ".join(text for one in caught if "too high" in (text := str(one.message)))


@pytest.mark.parametrize("command", ["evaluate", "simulate"])
def test_test_rows_that_repeat_training_rows_are_pointed_out(command):
    x, y = rows()
    assert "150 of its 150 rows are also in" in told_by(command, (x, y), (x, y))
    assert "about 100% of its rows repeat" in told_by(command, (x, y), repeated(x, y, 1))
    assert not told_by(command, (x, y), rows(seed=1))


@pytest.mark.parametrize("command", ["evaluate", "simulate"])
@pytest.mark.parametrize(
    ("group", "words"), [("patient", "a group"), (None, "a value of 'patient'")]
)
def test_patients_on_both_sides_are_pointed_out(command, group, words):
    frame, known, new = visits(), visits(seed=1, first=30), visits(seed=1, first=40)
    task = oneshotfl.init(frame.drop(columns="patient"), "task.toml")
    options = {"task": task, "group": group}
    assert f"60 of its 240 rows repeat {words}" in told_by(command, frame, known, **options)
    assert not told_by(command, frame, new, **options)
    assert not told_by(command, frame, new.drop(columns="patient"), **options)


@pytest.mark.slow
def test_shifted_pictures_are_known_again(digits):
    x, y = digits.train(0, 1, 7)
    x = x.repeat(4, 1).repeat(4, 2)
    shifted = np.roll(x, 1, 2)
    assert "near-duplicates" in told_by("evaluate", (x, y), (shifted, y), encoder=SMALL)
    assert not told_by("evaluate", (x, y), (noise(len(y), x.shape[1]), y), encoder=SMALL)


@may_warn(EXACT_SUMS, DROWNED)
def test_simulate_deals_a_rows_copies_to_one_site():
    with pytest.warns(OneShotWarning, match="about 150, each of which is dealt to one site"):
        (run,) = oneshotfl.simulate(
            repeated(*rows()), rows(600, 9), partition="iid", sites=3, exact=True, baselines=False
        ).runs
    assert run.combined.evaluation.unknown_rate < 0.15
