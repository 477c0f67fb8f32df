"""Near-copies of rows: found, harmless to the model, and no way round the noise."""

import math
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

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.receiver.assembly import fold

RNG = np.random.default_rng
FEATURES = 300


def rows(count=150, seed=0):
    """Fewer than their features, so that a model can learn them by heart."""
    y = np.arange(count) % 3
    return RNG(seed).normal(size=(count, FEATURES)) + 4 * np.eye(FEATURES)[y], y


def repeated(x, y, times=10, spread=0.05):
    x = x.repeat(times, 0)
    return x + RNG(1).normal(0, spread, x.shape), y.repeat(times)


def copies_in(file):
    return file.card["details"]["copies"]


def measured(*files):
    return oneshotfl.evaluate(oneshotfl.combine(files, "model"), rows(600, seed=9))


@may_warn(EXACT_SUMS, DROWNED)
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("exact", [False, True])
def test_ten_near_copies_do_no_harm(exact, is_named):
    group = np.arange(150).repeat(10) if is_named else None
    one = measured(oneshotfl.train(rows(), "one", exact=exact))
    ten = measured(oneshotfl.train(repeated(*rows()), "ten", exact=exact, group=group))
    # Two draws of the noise differ, and unnamed copies rise above it.
    assert ten.accuracy > one.accuracy - (0.02 if exact or not is_named else 0.06)
    assert ten.unknown_rate < 0.15


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_it_is_the_stated_copies_that_keep_new_rows_known(exact):
    assert copies_in(oneshotfl.train(repeated(*rows()), "ten", exact=exact)) == pytest.approx(
        10, 0.1
    )
    rewrite("ten", "silent", lambda card, _: card["details"].pop("copies"), fresh_digest=True)
    assert measured("silent").unknown_rate > 0.3


@may_warn(EXACT_SUMS)
def test_a_site_of_copies_counts_for_its_distinct_rows_in_a_model_and_in_a_fold(tmp_path):
    other = oneshotfl.train(rows(seed=1), "other", exact=True, site="other")
    one = oneshotfl.train(rows(), "one", exact=True, site="own")
    ten = oneshotfl.train(repeated(*rows(), spread=0), "ten", exact=True, site="own")
    assert measured(ten, other).log_loss == pytest.approx(measured(one, other).log_loss, 1e-3)
    assert fold(["ten", "other"], tmp_path / "both", "both")
    assert copies_in(oneshotfl.inspect(tmp_path / "both")) == pytest.approx(1650 / 300)
    assert oneshotfl.statistics(tmp_path / "both").counts.sum() == 1650


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_independent_rows_are_not_taken_for_copies(exact, digits):
    for data, options in [(rows(900), {}), (digits.train(0, 1, 7), {"encoder": SMALL})]:
        assert copies_in(oneshotfl.train(data, "a", exact=exact, **options)) is None
    coarse = pd.DataFrame(RNG(0).integers(0, 3, (600, 4)), columns=["a", "b", "c", "label"])
    task = oneshotfl.init(coarse, "task.toml", encoder="table-linear-v1")
    assert copies_in(oneshotfl.train(coarse, "a", exact=exact, task=task)) is None


def test_rows_about_a_centre_that_is_mostly_noise_are_not_taken_for_copies(digits):
    x, y = digits.train()
    assert copies_in(oneshotfl.train((x[:150], y[:150]), "a", encoder=SMALL)) is None


def test_a_file_cannot_have_more_copies_than_rows():
    oneshotfl.train(rows(), "a")
    rewrite("a", "b", lambda card, _: card["details"].update(copies=151), fresh_digest=True)
    with pytest.raises(OneShotError, match="more copies of a row than it has rows"):
        oneshotfl.combine("b", "model")


@pytest.mark.parametrize("options", [{}, {"epsilon": 4}])
def test_what_the_search_for_copies_finds_never_reaches_a_noisy_file(options, monkeypatch):
    """It has no bounded sensitivity: one row can tip it."""
    monkeypatch.setattr("oneshotfl.privacy.budget.secret_normal", lambda *s, **_: np.zeros(s))
    digests = set()
    for found in (1, 7):
        monkeypatch.setattr(repeats, "copies_of", lambda *_, found=found: found)
        file = oneshotfl.train(repeated(*rows(60)), "a", **options)
        digests.add(file.path.read_bytes())
    assert len(digests) == 1


@pytest.mark.parametrize("added", ["a copy", "a hub", "an outlier"])
def test_one_row_among_copies_moves_each_release_by_at_most_one(added, monkeypatch):
    """The counts are the same either way, and the second run gets the first one's noisy numbers."""
    seen, answers, real = {}, {}, Budget.released

    def released(self, name, values, share, scale=1):
        seen.setdefault(name, []).append(values / scale)
        return answers.setdefault(name, real(self, name, values, share, scale)).copy()

    monkeypatch.setattr(Budget, "released", released)
    monkeypatch.setattr("oneshotfl.data.dataset.Labels.units", lambda _: (200, 200, 200))
    x, y = repeated(*rows(60), spread=0)
    x[np.flatnonzero(y == 0)[:60]] = x[0]
    row = {"a copy": x[0], "a hub": x[y == 1].mean(0), "an outlier": -x[0]}[added]
    files = [
        oneshotfl.train(data, "a")
        for data in ((x, y), (np.r_[x, [row]], np.r_[y, int(added == "a hub")]))
    ]
    moved = {name: np.linalg.norm(first - second) for name, (first, second) in seen.items()}
    assert (
        moved.keys() == files[0].card["privacy"]["noise"].keys() == {"class_sums", "gram", "copies"}
    )
    assert max(moved.values()) <= 1 + 1e-3
    assert moved["copies"] > 0.5 or added != "a copy"
    assert copies_in(files[0]) == copies_in(files[1]) > 1


def test_the_noisy_count_is_paid_for_from_the_default_mu():
    x, y = rows(100)
    paying, grouped = (
        oneshotfl.train((x, y), "a", group=group).card["privacy"] for group in (None, range(100))
    )
    assert "copies" in paying["noise"].keys() - grouped["noise"].keys()
    assert paying["mu"] == pytest.approx(grouped["mu"])
    assert paying["mu"] == pytest.approx(math.hypot(*(1 / own for own in paying["noise"].values())))


def test_train_and_check_point_out_near_duplicates():
    with pytest.warns(OneShotWarning, match="about 60 distinct ones. Noise protects"):
        oneshotfl.train(repeated(*rows(60)), "a")
    (told,) = oneshotfl.check(repeated(*rows(60))).warnings
    assert "0 ≈ 1 ≈ 2" in told
    assert "about 60 distinct" in told
    assert oneshotfl.check(rows(600)).warnings == []


def test_check_finds_likely_groups_in_a_column_and_in_file_names():
    frame = visits()
    task = oneshotfl.init(frame.drop(columns="patient"), "task.toml", encoder="table-linear-v1")
    assert "40 groups, by 'patient'" in str(oneshotfl.check(frame, task=task).warnings)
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
    task = oneshotfl.init(frame.drop(columns="patient"), "task.toml", encoder="table-linear-v1")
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
