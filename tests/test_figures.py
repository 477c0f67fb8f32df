"""Every figure against scikit-learn or SciPy, from one evaluation and from merged counts."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import MODEL_LACKS, may_warn
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from tables import clinic, clinic_model

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.evaluation.counts import Counts
from oneshotfl.evaluation.probabilities import Ranking
from oneshotfl.report.blocks import Plot, Series, axes

ROWS = clinic(600, seed=5)
IS_SICK = (ROWS.label == "sick").to_numpy()
RATES = ("sensitivity", "specificity", "ppv", "npv")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return clinic_model(tmp_path_factory.mktemp("clinic"))


def wilson(hits):
    return list(stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson"))


def test_the_csv_gives_each_classs_probability_in_full(model, cli):
    ROWS.to_csv("rows.csv", index=False)
    printed = cli("predict", model, "rows.csv", "--probabilities")[1]
    predictions = oneshotfl.predict(model, "rows.csv", "out.csv", probabilities=True)
    assert Path("out.csv").read_text() == printed
    table = pd.read_csv("out.csv")
    assert list(table) == ["id", "label", "confidence", "unknown", "p_healthy", "p_sick"]
    assert (table.iloc[:, 4:].to_numpy(np.float32) == predictions.probabilities).all()


@pytest.mark.parametrize("positive", [None, "HEALTHY"])
def test_two_classes(model, positive):
    figures = oneshotfl.evaluate(model, ROWS, positive=positive)
    answers, name = oneshotfl.predict(model, ROWS), (positive or "sick").lower()
    risk = answers.probabilities[:, answers.classes.index(name)].astype(float)
    truth, said = (ROWS.label == name).to_numpy(), np.array(answers.labels) == name
    assert figures.positive == name
    assert figures.log_loss == pytest.approx(metrics.log_loss(truth, risk), rel=1e-5)
    assert figures.brier == pytest.approx(metrics.brier_score_loss(truth, risk), rel=1e-5)
    assert figures.roc_auc == pytest.approx(metrics.roc_auc_score(truth, risk))
    assert figures.pr_auc == pytest.approx(metrics.average_precision_score(truth, risk))
    assert figures.one_vs_rest[name].expected_rows == pytest.approx(risk.sum())
    errors = (risk - truth) ** 2
    normal = stats.norm.interval(0.95, errors.mean(), stats.sem(errors))
    assert figures.brier_interval == pytest.approx(normal, rel=1e-5)

    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, said)
    expected = (recall[1], recall[0], precision[1], precision[0])
    for rate, value, among in zip(RATES, expected, (truth, ~truth, said, ~said), strict=True):
        for own in (figures, figures.per_class[name]):
            assert getattr(own, rate) == pytest.approx(value)
            assert getattr(own, f"{rate}_interval") == pytest.approx(wilson((truth == said)[among]))


@may_warn(MODEL_LACKS)
def test_more_classes_are_averaged_over_rows_that_the_model_could_know(federation, digits):
    model, (x, y) = federation("ridge").model, digits.test(0, 1, 2, 3, 4, 9)
    y = np.where(np.arange(len(y)) % 7, y, np.roll(y, 1))  # or every area would be about 1
    figures = oneshotfl.evaluate(model, (x, y), csv="out.csv")
    answers = oneshotfl.predict(model, x)
    shares, truths = answers.probabilities[y < 9].astype(float), np.eye(5)[y[y < 9]]
    assert figures.roc_auc == pytest.approx(metrics.roc_auc_score(truths, shares))
    assert figures.pr_auc == pytest.approx(metrics.average_precision_score(truths, shares))
    shares /= shares.sum(1, keepdims=True)
    assert figures.log_loss == pytest.approx(metrics.log_loss(truths, shares), rel=1e-5)
    assert figures.brier == pytest.approx(5 * metrics.mean_squared_error(truths, shares), rel=1e-5)
    assert (figures.positive, figures.sensitivity) == (None, None)

    (cleared, alarms), _ = metrics.confusion_matrix(y == 2, np.array(answers.labels) == "2")
    row = list(csv.DictReader(Path("out.csv").read_text().splitlines()))[2]
    assert float(row["specificity"]) == pytest.approx(cleared / (cleared + alarms))
    assert float(row["roc_auc"]) == figures.one_vs_rest["2"].roc_auc


def test_rows_of_one_class_give_what_they_can(model, cli):
    ROWS[~IS_SICK].to_csv("healthy.csv", index=False)
    figures = json.loads(cli("evaluate", model, "healthy.csv", "--json", "--report", "r.html")[1])
    assert [figures[name] for name in ("roc_auc", "pr_auc", "sensitivity")] == [None] * 3
    assert figures["specificity"] == figures["accuracy"]
    assert figures["log_loss"] > 0
    assert "ROC curve" not in Path("r.html").read_text(encoding="utf-8")
    assert "Specificity for sick" in cli("evaluate", model, "healthy.csv")[1]


def test_curves_and_areas_with_ties():
    rng = np.random.default_rng(0)
    risk = (rng.integers(0, 20, 300) + 0.5) / 20
    truth = rng.random(300) < risk
    ranking = Ranking.of(risk, truth)
    false, true, _ = metrics.roc_curve(truth, risk, drop_intermediate=False)
    np.testing.assert_allclose(ranking.false_positive_rates(), false[1:])
    np.testing.assert_allclose(ranking.sensitivities(), true[1:])
    precisions = metrics.precision_recall_curve(truth, risk)[0]
    np.testing.assert_allclose(ranking.precisions(), precisions[-2::-1])
    assert ranking.pr_auc()[0] == pytest.approx(metrics.average_precision_score(truth, risk))
    drawn = np.array(ranking.calibration(equal_rows=False)).T
    np.testing.assert_allclose(drawn[1::-1], calibration_curve(truth, risk, n_bins=10))

    wins = (1 + np.sign(risk[truth, None] - risk[~truth])) / 2  # DeLong, pair by pair
    area, deviation = wins.mean(), np.hypot(stats.sem(wins.mean(0)), stats.sem(wins.mean(1)))
    bounds = stats.norm.interval(0.95, stats.logistic.ppf(area), deviation / (area * (1 - area)))
    assert ranking.roc_auc()[0] == pytest.approx(metrics.roc_auc_score(truth, risk))
    assert ranking.roc_auc()[1] == pytest.approx(stats.logistic.cdf(bounds))


def test_a_perfect_ranking_of_few_rows_is_not_certain():
    area, (low, high) = Ranking.of(np.linspace(0, 1, 10), np.arange(10) > 6).roc_auc()
    assert (area, high) == (1, 1)
    assert low < 0.5


def counted_at(model, parts, **options):
    for site, rows in parts.items():
        oneshotfl.evaluate(model, rows, counts=site, site=site, exact=True, **options)
    return list(parts)


def test_sites_pool_every_figure_even_if_each_has_one_class(model):
    files = counted_at(model, {"ward": ROWS[IS_SICK], "survey": ROWS[~IS_SICK]})
    merged, whole = oneshotfl.merge(files, report="r.html"), oneshotfl.evaluate(model, ROWS)
    for name, error in (
        dict.fromkeys(RATES, 0) | {"log_loss": 1e-8, "brier": 1e-8, "roc_auc": 2e-3, "pr_auc": 0.02}
    ).items():
        for field in (name, f"{name}_interval"):
            assert getattr(merged, field) == pytest.approx(getattr(whole, field), abs=error), field
    assert merged.sites["ward"].roc_auc is None
    assert "Calibration curve" in Path("r.html").read_text(encoding="utf-8")
    assert oneshotfl.merge(files, positive="healthy").sensitivity == whole.specificity


def test_counts_do_not_grow_with_the_rows_or_keep_their_order(model):
    parts = {"few": ROWS[:60], "all": ROWS, "turned": ROWS[::-1]}
    few, every, turned = (json.loads(Path(f).read_text()) for f in counted_at(model, parts))
    assert every["probabilities"]["bands"] == turned["probabilities"]["bands"]
    for name, numbers in every["probabilities"].items():
        assert np.shape(numbers) == np.shape(few["probabilities"][name])


def test_counts_of_labels_alone_merge_with_the_others(model):
    files = counted_at(model, {"wary": ROWS[:200]}, labels_only=True)
    assert "probabilities" not in json.loads(Path("wary").read_text())
    files += counted_at(model, {"open": ROWS[200:]})
    with pytest.warns(OneShotWarning, match="^wary: counts only labels"):
        merged = oneshotfl.merge(files, report="r.html", csv="r.csv")
    assert merged.ppv == oneshotfl.evaluate(model, ROWS).ppv
    assert merged.roc_auc is None
    assert merged.sites["open"].roc_auc > 0.7


def test_bands_that_contradict_the_confusion_are_refused(model):
    fields = json.loads(Path(*counted_at(model, {"site": ROWS})).read_text())
    fields["probabilities"]["bands"][1][0][-1] += 1
    del fields["digest"]
    with pytest.raises(OneShotError, match="probabilities do not add up"):
        Counts.checked(fields, "site", "Ask again")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "ill"}, "--positive: the model has no class 'ill'. Choose from healthy, s"),
        ({"labels_only": True}, "--labels-only: .* Add --counts"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(OneShotError, match=message):
        oneshotfl.evaluate(model, ROWS, **options)


def test_the_report_draws_the_curves_and_shows_precision(model):
    figures = oneshotfl.evaluate(model, ROWS, report="r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"<h3>(.*?)</h3>(.*?)</figure>", page, re.S))
    assert f"{figures.ppv:.2%}" in blocks["Precision by class"]
    assert "<circle" in blocks["Calibration curve"]
    for title, area in (("ROC", figures.roc_auc), ("Precision-recall", figures.pr_auc)):
        lines = re.findall(r'<polyline points="(.*?)"', blocks[f"{title} curve"])
        x, y = np.array([point.split(",") for point in lines[0].split()], float).T
        across, up = axes(Plot("", [], is_whole=True))
        whole = (across.end - across.start) * (up.end - up.start)
        assert np.trapezoid(y - up.start, x) / whole == pytest.approx(area, abs=0.02)


@pytest.mark.parametrize("value", [0, 100])
def test_no_axis_of_shares_runs_past_its_ends(value):
    plot = Plot("", [Series("", [(value, value)])], "rejected (%)", "accuracy (%)")
    for axis in axes(plot):
        assert 0 <= axis.ticks[0] <= value <= axis.ticks[-1] <= 100
        assert axis.at(value) in (axis.start, axis.end)
