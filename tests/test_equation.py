"""`explain MODEL` with no rows: odds ratios whose intervals hold, and the cohort."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, SMALL_CLASSES, may_warn
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import oneshotfl
from oneshotfl import OneShotError

pytestmark = may_warn(EXACT_SUMS)
TRUTH = {"age": 0.05, "marker": 0.06, "smokes": 0.7, "stage b": 0.3, "stage c": 1.0}


def people(rows, seed):
    rng = np.random.default_rng(seed)
    u = 0.6 * rng.normal(size=(rows, 1)) + 0.8 * rng.normal(size=(rows, 4))
    table = pd.DataFrame({"age": 60 + 10 * u[:, 0], "marker": 5 * np.exp(u[:, 1])}).round(2)
    table["smokes"] = 1 * (u[:, 2] > 0.5)
    table["stage"] = np.array(list("abc"))[np.digitize(u[:, 3], [-0.8, 0.6])]
    risk = expit(design(table) @ list(TRUTH.values()) - 4.7)
    return table.assign(label=np.where(rng.random(rows) < risk, "yes", "no"))


def design(table):
    return np.column_stack(
        [table.age, table.marker, table.smokes, table.stage == "b", table.stage == "c"]
    )


def regression(table):
    return LogisticRegression(C=1e9, solver="newton-cholesky").fit(design(table), table.label)


def model_of(rows, sites=2, **options):
    task = oneshotfl.init(rows[:300], "task.toml", encoder="table-v3", force=True, **options)
    consent = {"exact": True, "allow_small_classes": True} if options.get("exact") else {}
    files = [
        oneshotfl.train(rows[n::sites], f"site{n}", task=task, site=f"s{n}", **consent)
        for n in range(sites)
    ]
    return oneshotfl.combine(files, "model")


def by_term(model):
    found = oneshotfl.explain(model).to_dict()["coefficients"]
    return {f"{one['column']} {one['value'] or ''}".strip(): one for one in found}


def test_intervals_cover_the_truth_and_noise_widens_them():
    covered, widths = [], {}
    for seed, (rows, sites) in enumerate([(200, 2), (1000, 2), (1000, 8), (8000, 2)]):
        found = by_term(model_of(table := people(rows, seed), sites))
        assert found.keys() == TRUTH.keys()
        bounds = np.array([found[term]["interval"] for term in TRUTH]).T
        covered += list((bounds[0] < list(TRUTH.values())) & (bounds[1] > list(TRUTH.values())))
        assert ((bounds[0] < (pooled := regression(table).coef_[0])) & (pooled < bounds[1])).all()
        widths[rows, sites] = np.ptp(found["smokes"]["interval"])
    assert sum(covered) >= 17  # of 20, which true 95% intervals reach 98 times in 100
    assert widths[8000, 2] < widths[1000, 2] < widths[1000, 8] < widths[200, 2]


def test_exact_sums_give_ordinary_logistic_regression():
    rows = people(1500, 0)
    found, x = by_term(model_of(rows, exact=True)), design(rows)
    theirs = regression(rows)
    x1, risks = np.column_stack([x, np.ones(len(x))]), theirs.predict_proba(x)
    errors = np.linalg.inv(x1.T * risks.prod(1) @ x1).diagonal() ** 0.5
    for term, estimate, error in zip(TRUTH, theirs.coef_[0], errors, strict=False):
        assert found[term]["class"] == "yes"
        assert found[term]["interval"][0] < estimate < found[term]["interval"][1]
        if term != "marker":  # whose long tail the sums do not show
            assert found[term]["estimate"] == pytest.approx(estimate, abs=0.7 * error)
            assert 0.9 < np.ptp(found[term]["interval"]) / (3.92 * error) < 1.5
    assert found["stage c"]["reference"] == "a"


def test_each_later_class_is_compared_with_the_first():
    x = np.random.default_rng(0).integers(2, size=(4000, 2))
    odds = np.exp(x @ [[0, 1, -0.5], [0, 0, 0.8]])
    label = (
        np.random.default_rng(1).random((4000, 1)) * odds.sum(1, keepdims=True) > odds.cumsum(1)
    ).sum(1)
    found = oneshotfl.explain(model_of(pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": label})))
    assert {
        (one.class_name, one.column): one.estimate for one in found.coefficients
    } == pytest.approx({("1", "a"): 1, ("1", "b"): 0, ("2", "a"): -0.5, ("2", "b"): 0.8}, abs=0.2)


@pytest.mark.parametrize("exact", [False, True])
def test_the_cohort_is_that_of_the_rows(exact):
    rows = people(3000, 1)
    rows.loc[rows.index % 6 == 0, "age"] = np.nan  # a third of the first site's
    cohort = oneshotfl.explain(model_of(rows, exact=exact)).cohort
    assert {one.site for one in cohort} == {None, "s0", "s1"}
    assert {one.statistic for one in cohort} == {"count", "mean", "share", "missing"}
    for one in cohort:
        own = rows[{None: slice(None), "s0": np.s_[::2], "s1": np.s_[1::2]}[one.site]]
        own, allowed = own[own.label == one.class_name], 0.02
        if one.statistic == "count":
            true = len(own)
        elif one.statistic == "mean":
            true, allowed = own[one.column].mean(), 0.15 * own[one.column].std()
        else:
            cells = own[one.column]
            true = (cells.astype(str) == one.value if one.value else cells.isna()).mean()
        assert one.estimate == pytest.approx(true, abs=allowed + 3 * one.noise)
        assert (one.noise == 0) == exact


@may_warn(SMALL_CLASSES)
def test_exact_sums_of_a_few_people_stay_out_of_the_model():
    model = model_of(people(60, 0), sites=6, exact=True)
    found = oneshotfl.explain(model)
    assert {one.site for one in found.cohort} == {None}
    assert "no formal privacy guarantee" in found.protection


def test_the_command_prints_draws_and_saves_it(cli):
    model_of(people(1000, 0).rename(columns={"smokes": "<b>smokes"}))
    status, shown, _ = cli("explain", "model", "--report", "page.html", "--csv", "odds.csv")
    assert (status, "stage: c against a" in shown) == (0, True)
    page = Path("page.html").read_text("utf-8")
    assert all(words in page for words in ("Forest plot", "All sites", "ε = 8", "&lt;b&gt;smokes"))
    saved = json.loads(cli("explain", "model", "--json")[1])["coefficients"]
    np.testing.assert_allclose(
        pd.read_csv("odds.csv")[["low", "high"]], [one["interval"] for one in saved]
    )


def test_a_model_with_no_equation_says_so(federation):
    with pytest.raises(OneShotError, match="has no equation"):
        oneshotfl.explain(federation("ridge").model)
    x = np.random.default_rng(0).normal(size=(900, 3)).round(2)
    rows = pd.DataFrame(x, columns=list("abc")).assign(label=np.arange(900) % 3)
    task = oneshotfl.init(rows, "curved.toml")
    found = oneshotfl.explain(oneshotfl.combine(oneshotfl.train(rows, "site", task=task), "model"))
    assert (found.coefficients, "has no equation" in found.note, len(found.cohort)) == (
        [],
        True,
        24,
    )
    with pytest.raises(OneShotError, match="apply to rows"):
        oneshotfl.explain("model", rows=5)
