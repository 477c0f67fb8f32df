"""`ridge` gives true probabilities with no calibration rows, at any stated prevalence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DROWNED, EXACT_SUMS, SMALL, may_warn, write_task
from scipy.special import expit, logit
from sklearn.metrics import log_loss
from tables import rings

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data.tables.ngrams import hashed
from oneshotfl.formats.task import read_task

FIXTURES = Path(__file__).parent / "fixtures"


def patients(rows, seed, intercept=-3.2):
    """A table with about 7% of events, and each row's true risk."""
    rng = np.random.default_rng(seed)
    age, smokes = rng.normal(size=rows), rng.random(rows) < 0.3
    pressure = 0.6 * age + 0.8 * rng.normal(size=rows)
    risks = expit(intercept + 0.7 * age + 0.3 * pressure + 0.8 * smokes)
    columns = {
        "age": (60 + 10 * age).round(1),
        "pressure": (130 + 15 * pressure).round(1),
        "weight": rng.normal(75, 12, rows).round(1),
        "smokes": np.where(smokes, "daily", "never"),
        "label": np.where(rng.random(rows) < risks, "ill", "well"),
    }
    return pd.DataFrame(columns), risks


def trained(folder, *, exact=False, encoder=None):
    sites = [patients(1500, seed)[0] for seed in (1, 2)]
    task = oneshotfl.init(sites[0][:500], folder / "task.toml", encoder=encoder)
    return [
        oneshotfl.train(rows, folder / f"site{n}", site=str(n), task=task, exact=exact)
        for n, rows in enumerate(sites)
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("patients"))


def risks_of(model, rows):
    found = oneshotfl.predict(model, rows)
    return found.probabilities[:, found.classes.index("ill")]


@may_warn(EXACT_SUMS, DROWNED)
@pytest.mark.parametrize("encoder", [None, "table-v2"])
@pytest.mark.parametrize("exact", [False, True])
def test_the_risks_of_a_rare_outcome_are_near_the_true_ones(tmp_path, exact, encoder):
    files = trained(tmp_path, exact=exact, encoder=encoder)
    model = oneshotfl.combine(files, "model")
    rows, true = patients(5000, 0)
    risks, is_ill = risks_of(model, rows), rows.label == "ill"
    least, constant = log_loss(is_ill, true), log_loss(is_ill, np.full(len(true), true.mean()))
    assert log_loss(is_ill, risks) - least < 0.6 * (constant - least)
    assert risks.mean() == pytest.approx(sum(f.rows["ill"] for f in files) / 3000, rel=0.2)


def test_a_stated_prevalence_moves_every_rows_odds_by_bayes_rule(files):
    rows, _ = patients(6000, 0)
    usual = risks_of(plain := oneshotfl.combine(files, "usual"), rows)
    rate = plain.card["details"]["prevalence"][0]
    assert rate == pytest.approx(sum(file.rows["ill"] for file in files) / 3000, rel=0.005)
    model = oneshotfl.combine(files, "stated", prevalence={"ILL": 0.3})
    moved = logit(risks_of(model, rows)) - logit(usual)
    np.testing.assert_allclose(moved, logit(0.3) - logit(rate), atol=1e-3)
    ill = rows[rows.label == "ill"][:300]
    clinic = pd.concat([ill, rows[rows.label == "well"][:700]])
    assert risks_of(model, clinic).mean() == pytest.approx(0.3, abs=0.04)
    assert "ill 30%" in " ".join(model.holds)
    even = oneshotfl.combine(files, "even", prevalence={"ill": 0.5, "well": 0.5})
    equal = oneshotfl.combine(files, "equal", priors="equal")
    np.testing.assert_allclose(risks_of(even, rows), risks_of(equal, rows), atol=1e-6)


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("exact", [False, True])
def test_other_classes_divide_the_rest_by_their_rows(federation, digits, exact):
    files, x = federation("ridge", exact=exact).files, digits.test(0, 1, 2)[0]
    usual, stated = (
        oneshotfl.predict(oneshotfl.combine(files, "m", classes=[0, 1, 2], prevalence=given), x)
        for given in (None, {1: 0.9})
    )
    moved = np.log(stated.probabilities) - np.log(usual.probabilities)
    counts = np.array(
        oneshotfl.combine(files, "m", classes=[0, 1, 2]).card["details"]["prevalence"]
    )
    np.testing.assert_allclose(
        counts, np.bincount(y := digits.train(0, 1, 2)[1]) / len(y), atol=0.02
    )
    np.testing.assert_allclose(moved[:, 0], moved[:, 2], atol=0.01)
    expected = logit(0.9) - logit(counts[1] / counts.sum())
    np.testing.assert_allclose(moved[:, 1] - moved[:, 0], expected, atol=0.01)


@may_warn(EXACT_SUMS)
def test_files_of_the_first_release_take_a_prevalence_too(digits):
    files = sorted((FIXTURES / "format-1" / "ridge").glob("site*.safetensors"))
    first = oneshotfl.combine(files, "model").classes[0]
    rare, common = (
        oneshotfl.predict(oneshotfl.combine(files, "m", prevalence={first: share}), digits.x[-20:])
        for share in (0.01, 0.5)
    )
    moved = logit(common.probabilities[:, 0]) - logit(rare.probabilities[:, 0])
    np.testing.assert_allclose(moved, logit(0.99), atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": {"ill": 2}}, "2, for 'ill', is not a share.*0.02 for 2%"),
        ({"prevalence": {"ill": "2%"}}, "is not a share"),
        ({"prevalence": {"ill": float("nan")}}, "is not a share"),
        ({"prevalence": 0.1}, "names no class"),
        ({"prevalence": {"sick": 0.1}}, "has no class sick.*ill"),
        ({"prevalence": {"ill": 0.1, "Ill": 0.2}}, "names one class twice"),
        ({"prevalence": {"ill": 0.1, "well": 0.5}}, "add up to 0.6"),
        ({"prevalence": {"ill": 0.1}, "priors": "rows"}, "as --priors does"),
    ],
)
def test_a_wrong_prevalence_is_refused(files, options, message):
    with pytest.raises(OneShotError, match=f"^--prevalence: .*{message}"):
        oneshotfl.combine(files, "model", **options)
    assert not Path("model").exists()


def test_other_methods_refuse_a_prevalence():
    files = sorted((FIXTURES / "format-1" / "voting").glob("site*.safetensors"))
    with pytest.raises(OneShotError, match=r"^--prevalence: applies to ridge"):
        oneshotfl.combine(files, "model", prevalence={"0": 0.1})


def test_calibration_rows_of_another_prevalence_are_pointed_out(files):
    rows, _ = patients(600, 3)
    oneshotfl.combine(files, "model", prevalence={"ill": 0.07}, calibrate=rows)
    with pytest.warns(OneShotWarning, match="not the 40.0% of --prevalence"):
        oneshotfl.combine(files, "model", prevalence={"ill": 0.4}, calibrate=rows)


def test_init_bends_the_boundaries_for_many_classes_or_where_the_sample_needs_it():
    def chosen(rows, **options):
        task = read_task(oneshotfl.init(rows, "task.toml", force=True, **options))
        return task.encoder, task.classifier

    rows, circles = patients(500, 0)[0], rings(600)
    two_circles = circles.assign(label=circles["label"] == "middle")
    assert chosen(rows) == chosen(rows, exact=True) == ("table-v3", "linear")
    assert chosen(rows, classes=["ill", "well", "dead"]) == ("table-v3", "quadratic")
    assert chosen(circles) == chosen(two_circles) == ("table-v3", "quadratic")
    assert chosen(circles, exact=True) == ("table-v1", None)
    assert chosen(rows, encoder="table-v2") == ("table-v2", None)


@may_warn(EXACT_SUMS, DROWNED)
@pytest.mark.parametrize("exact", [False, True])
def test_a_dominant_class_of_pictures_neither_drowns_nor_is_drowned(digits, exact):
    x, y = digits.train(3, 8, 9)
    rows = np.concatenate([np.flatnonzero(y == k)[:n] for k, n in {8: 999, 3: 30, 9: 30}.items()])
    noise = {"exact": True} if exact else {"epsilon": 33}  # at the default, 30 rows are drowned
    site = oneshotfl.train((x[rows], y[rows]), "site", encoder=SMALL, **noise)
    x, y = digits.test(3, 8, 9)
    labels = np.array(oneshotfl.predict(oneshotfl.combine(site, "model"), x).labels, int)
    assert np.mean(labels[y == 8] == 8) > 0.85
    assert min(np.mean(labels[y == k] == k) for k in (3, 9)) > 0.4


def test_marks_make_texts_of_one_form_alike():
    texts = ["Call 0906170146", "Text 8712155", "see you at home"]
    words, marked = (rows @ rows.T for rows in (hashed(texts), hashed(texts, marks=True)))
    assert marked[0, 1] - words[0, 1] > 0.08 > marked[0, 2] - words[0, 2]
    np.testing.assert_allclose(marked.diagonal(), 1, rtol=1e-5)
    assert not hashed([" "], marks=True).any()


def test_marks_stay_as_stored_files_have_them():
    (row,) = hashed(["WIN £900! Call 0906170146 Now, Dear Ann B2"], marks=True)
    assert (np.count_nonzero(row), row @ np.arange(len(row))) == pytest.approx((92, 1940.5357))


@may_warn(DROWNED)
def test_a_new_task_reads_marks_and_its_files_do_not_mix_with_an_older_ones():
    texts = [f"note {n} of the day" for n in range(40)], ["a", "b"] * 20
    new = oneshotfl.init(texts, "new.toml", encoder="table-v2")
    old = write_task(new.read_text("utf-8").replace('preparation = "hashed-v2"', ""), "old.toml")
    files = [oneshotfl.train(texts, f"{n}", site=f"{n}", task=t) for n, t in enumerate((new, old))]
    assert [f.card["task"]["table"]["preparation"] for f in files] == ["hashed-v2", "hashed-v1"]
    with pytest.raises(OneShotError, match=r"table\.preparation"):
        oneshotfl.combine(files, "model")


def test_combine_says_how_to_find_a_rare_class_until_it_has_a_threshold(files, cli):
    command = ["combine", *(file.path for file in files), "-o", "model"]
    assert "A rare class (ill)" in cli(*command)[1]
    assert "A rare class" not in cli(*command, "--threshold", "ill=0.1")[1]


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("rows", [12, 20, 40])
def test_few_rows_of_many_features_never_turn_the_odds_round(rows):
    for seed in range(6):
        x, y = np.random.default_rng(seed).normal(size=(rows, 300)), np.arange(rows) % 2
        model = oneshotfl.combine(oneshotfl.train((x, y), "site", exact=True), "model")
        assert oneshotfl.evaluate(model, (x, y)).accuracy > 0.9
