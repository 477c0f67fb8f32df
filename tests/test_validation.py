"""Calibration, subgroups, and leaving one site out by exchanging files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, MODEL_LACKS, may_warn, told
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from tables import clinic, clinic_model
from test_noisy_counts import simulated
from test_real_sites import vectors

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.evaluation.probabilities import calibration_line

ROWS = clinic(600, seed=5)
LINE = ("calibration_slope", "calibration_intercept")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return clinic_model(tmp_path_factory.mktemp("clinic"))


def test_the_calibration_line_is_a_logistic_regression_on_the_log_odds(model):
    figures, is_sick = oneshotfl.evaluate(model, ROWS), (ROWS.label == "sick").to_numpy()
    log_odds = special.logit(oneshotfl.predict(model, ROWS).probabilities[:, 1].astype(float))
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds[:, None], is_sick)
    assert figures.calibration_slope == pytest.approx(fitted.coef_.item(), abs=1e-4)
    level = optimize.brentq(lambda a: (special.expit(a + log_odds) - is_sick).sum(), -9, 9)
    assert figures.calibration_intercept == pytest.approx(level, abs=1e-6)
    oneshotfl.evaluate(model, ROWS, counts="counts", exact=True)
    for name in LINE:
        merged = getattr(oneshotfl.merge("counts"), f"{name}_interval")
        assert merged == pytest.approx(getattr(figures, f"{name}_interval"), abs=0.01)


@pytest.mark.parametrize("probabilities", [[0.2, 0.8], [0.5, 0.5]])
def test_probabilities_that_are_perfect_or_all_equal_have_no_slope(probabilities):
    line = calibration_line(np.array(probabilities), np.array([0, 5]), np.array([5, 0]))
    assert line["calibration_slope"] == (None, None)
    assert line["calibration_intercept"][0] == pytest.approx(0, abs=1e-6)


def test_private_counts_cover_the_true_calibration_line():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        log_odds = rng.normal(0, 2, 1000)
        truth = rng.random(1000) < special.expit(0.7 * log_odds)
        probabilities = special.expit(np.outer(log_odds, [-1, 1]))
        figures = simulated(1 * truth, probabilities, 4, seed)
        bounds = figures.calibration_slope_interval, figures.calibration_intercept_interval
        covered.append(
            [low < true < high for (low, high), true in zip(bounds, (0.7, 0), strict=True)]
        )
        assert np.ptp(bounds[0]) < 0.6
    assert np.mean(covered, 0).min() >= 0.9


def test_each_subgroup_has_the_figures_of_its_own_rows(model):
    rows = ROWS.assign(unit=np.resize(["AA", "aa", "", "10", "9"], len(ROWS)))
    subgroups = oneshotfl.evaluate(model, rows, by="unit", csv="out.csv").subgroups
    assert list(subgroups) == ["9", "10", "AA", "aa", "(blank)"]
    alone, own = oneshotfl.evaluate(model, rows[rows.unit == "aa"]), subgroups["aa"]
    assert own.confusion == alone.confusion
    for name in ("roc_auc_interval", "log_loss", *LINE):
        assert getattr(own, name) == pytest.approx(getattr(alone, name), rel=1e-4)
    assert len(Path("out.csv").read_text().splitlines()) == 1 + 2 * 6


def test_a_measurement_is_cut_into_quarters_and_an_identifier_is_refused(model):
    rows = ROWS.assign(stay=np.arange(600), bed=[f"bed {row}" for row in range(600)])
    subgroups = oneshotfl.evaluate(model, rows, by="stay").subgroups
    assert list(subgroups) == ["0 to 149", "150 to 299", "300 to 449", "450 to 599"]
    quarters = oneshotfl.evaluate(model, rows, by="marker").subgroups.values()
    assert [own.rows for own in quarters] == pytest.approx([150] * 4, abs=3)
    with pytest.raises(OneShotError, match=r"^--by: .*600 values in 'bed'"):
        oneshotfl.evaluate(model, rows, by="bed")


def test_subgroups_add_nothing_to_a_file_of_counts(model):
    rows = ROWS.assign(unit=np.resize(["east", "west"], len(ROWS)))
    oneshotfl.evaluate(model, rows, counts="plain")
    oneshotfl.evaluate(model, rows, counts="divided", by="unit")
    assert Path("plain").read_bytes() == Path("divided").read_bytes()


def test_the_command_opens_with_a_verdict_and_keeps_other_tables_for_a_request(model, cli):
    ROWS.to_csv("rows.csv", index=False)
    brief, full = (cli("evaluate", model, "rows.csv", *more)[1] for more in ([], ["--tables"]))
    constant = (ROWS.label == "healthy").mean()
    assert f"against {constant:.2%} for always answering healthy" in brief.splitlines()[0]
    assert ("predicted" in brief, "predicted" in full) == (False, True)
    assert "Subgroup" in cli("evaluate", model, "rows.csv", "--by", "marker")[1]


@may_warn(MODEL_LACKS, EXACT_SUMS, "already went into")
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("held_by_west", ["ab", "abc"])
def test_each_site_can_test_the_model_that_was_made_without_it(exact, held_by_west):
    holdings = {"north": "ab", "south": "ab", "west": held_by_west}
    data = {name: vectors(held, seed, 100) for seed, (name, held) in enumerate(holdings.items())}
    files = [oneshotfl.train(rows, name, site=name) for name, rows in data.items()]
    own = []
    for name, rows in data.items():
        others = oneshotfl.combine(files, f"without-{name}", without=name)
        own.append(oneshotfl.evaluate(others, rows, counts=f"{name}.json", site=name, exact=exact))
    merged = oneshotfl.merge([f"{name}.json" for name in data], report="page.html")
    accuracy = np.average([one.accuracy for one in own], weights=[one.rows for one in own])
    assert (merged.models, accuracy < 0.9) == (3, "c" in held_by_west)
    assert merged.accuracy == pytest.approx(accuracy, abs=1e-9 if exact else 0.02)
    assert merged.sites["west"].accuracy == pytest.approx(own[2].accuracy, abs=0.03)
    assert (merged.log_loss is None) == ("c" in held_by_west)

    # North trained this model, so its counts are no part of such a test.
    oneshotfl.evaluate(others, data["north"], counts="north.json", site="north", exact=exact)
    assert "left_out" not in json.loads(Path("north.json").read_text())
    with pytest.raises(OneShotError, match="another model"):
        oneshotfl.merge(["north.json", "south.json"])


def test_an_adapted_model_sends_no_counts_that_would_pass_for_private(model):
    adapted = oneshotfl.adapt(model, ROWS[:300], "adapted")
    with pytest.raises(OneShotError, match="no noise on its counts could protect"):
        oneshotfl.evaluate(adapted, ROWS[300:], counts="counts")
    assert not Path("counts").exists()


def test_different_patients_with_equal_coarse_values_are_not_called_training_rows():
    def patients(count, seed):
        rng = np.random.default_rng(seed)
        kind = rng.integers(0, 12, count)  # it decides most columns, as a ward would
        frame = pd.DataFrame({f"sign {n}": (kind + n) % (n + 2) for n in range(5)})
        return frame.assign(age=rng.integers(20, 90, count), label=rng.choice(["a", "b"], count))

    train = patients(800, 0)
    task = oneshotfl.init(train, "task.toml")
    model = oneshotfl.combine(oneshotfl.train(train, "site", task=task), "model")
    new = patients(300, 1)
    assert len(new.merge(train.drop(columns="label").drop_duplicates())) > 150
    assert told(oneshotfl.evaluate, model, new, train=train) == []
    (warning,) = told(oneshotfl.evaluate, model, train[:300], train=train)
    assert "300 of its 300 rows are also in the training data" in warning


@may_warn("counts only labels")
def test_stored_counts_of_sites_that_were_left_out_still_merge():
    merged = oneshotfl.merge(sorted(Path(__file__).parent.glob("fixtures/left-out/*.json")))
    assert (merged.models, list(merged.sites), merged.has_noise) == (2, ["north", "south"], True)
    assert merged.rows == pytest.approx(400, abs=10)
    assert merged.accuracy > 0.95
