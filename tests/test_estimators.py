"""`ridge`'s estimators agree with scikit-learn's where they should, and are modest under noise."""

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, FAINT_CLASSES, may_warn, write_task
from scipy.special import expit, logit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import normalize

import oneshotfl
from oneshotfl.formats.container import open_file
from oneshotfl.methods.ridge.discriminant import cross_validated
from oneshotfl.methods.ridge.pooling import Sites
from oneshotfl.methods.ridge.shrinkage import denoised, shrunk_counts, shrunk_means, spikes
from oneshotfl.methods.ridge.spectrum import Spectrum

pytestmark = may_warn(EXACT_SUMS, FAINT_CLASSES)
RNG = np.random.default_rng


def model_of(rows, *, sites=2, exact=False, **options):
    task = oneshotfl.init(rows, "task.toml", classes=sorted(set(rows.label)), force=True, **options)
    files = [
        oneshotfl.train(rows[n::sites], f"site{n}", task=task, site=str(n), exact=exact)
        for n in range(sites)
    ]
    return oneshotfl.combine(files, "model")


def risks(model, rows):
    return oneshotfl.predict(model, rows).probabilities[:, 1]


def patients(rows, seed, *, intercept=-2.0, drug_share=0.02):
    rng = RNG(seed)
    age, smokes, drug = rng.normal(size=rows), rng.random(rows) < 0.3, rng.random(rows) < drug_share
    pressure = 0.5 * age + 0.87 * rng.normal(size=rows)
    true = expit(intercept + 0.6 * age + 0.4 * pressure + 0.8 * smokes + 1.5 * drug)
    columns = {"age": 60 + 10 * age, "pressure": 130 + 15 * pressure}
    columns |= {"smokes": 1 * smokes, "drug": 1 * drug, "label": 1 * (rng.random(rows) < true)}
    return pd.DataFrame(columns).round(1), true


@pytest.mark.parametrize("exact", [False, True])
def test_a_tables_log_odds_are_those_of_logistic_regression(exact):
    rows, new = patients(6000, 0, drug_share=0.2)[0], patients(2000, 1, drug_share=0.2)[0]
    ours, encode = (
        logit(risks(model_of(rows, exact=exact), new)),
        oneshotfl.statistics("site0").encode,
    )
    theirs = LogisticRegression(C=100, max_iter=1000).fit(encode(rows), rows.label)
    theirs = theirs.decision_function(encode(new))
    assert np.polyfit(theirs, ours, 1)[0] == pytest.approx(1, abs=0.1)
    assert np.corrcoef(theirs, ours)[0, 1] > 0.99


@pytest.mark.parametrize("exact", [False, True])
def test_a_rare_drug_is_not_overstated_and_makes_no_row_unknown(exact):
    model = model_of(patients(6000, 0, intercept=-3.7)[0], sites=3, exact=exact)
    new, true = patients(20_000, 1, intercept=-3.7)
    found = oneshotfl.predict(model, new[new.drug == 1])
    assert found.probabilities[:, 1].mean() == pytest.approx(true[new.drug == 1].mean(), abs=0.06)
    assert found.unknown.mean() < 0.12


def test_exact_sums_rank_a_rare_outcome():
    model = model_of(patients(4000, 0, intercept=-5)[0], exact=True)
    new, true = patients(10_000, 1, intercept=-5)
    top = np.argsort(found := risks(model, new))[-1000:]
    assert found[top].mean() == pytest.approx(true[top].mean(), rel=0.35)
    assert true[top].mean() > 3 * true.mean()


def shapes(rows, seed):
    """Three classes of correlated measurements, which differ mostly in their covariances."""
    y, mixing = np.arange(rows) % 3, RNG(0).normal(size=(3, 6, 6)) + 1
    x = np.einsum("ni,nij->nj", RNG(seed).normal(size=(rows, 6)), mixing[y]) + y[:, None]
    return pd.DataFrame(x.round(3), columns=list("abcdef")).assign(label=y)


def test_a_covariance_for_each_class_does_as_quadratic_discriminant_analysis():
    rows, new = shapes(6000, 1), shapes(1500, 2)
    model = model_of(rows, sites=3)
    assert model.card["task"]["classifier"] == "quadratic"
    encode = oneshotfl.statistics("site0").encode
    x, test = (encode(own).numpy()[:, ::2] for own in (rows, new))
    theirs = QuadraticDiscriminantAnalysis().fit(x, rows.label).score(test, new.label)
    straight = LinearDiscriminantAnalysis().fit(x, rows.label).score(test, new.label)
    assert oneshotfl.evaluate(model, new).accuracy > theirs - 0.03 > straight + 0.2


@may_warn("is blank in every row", "lies far outside")
def test_one_blank_or_odd_cell_makes_no_row_unknown_and_many_do():
    model, new = model_of(shapes(6000, 1), sites=3), shapes(600, 2)
    for changed in (new, new.assign(a=np.nan), new.assign(a=np.nan, b=np.nan), new.assign(c=15)):
        assert oneshotfl.predict(model, changed).unknown.mean() < 0.12
    assert oneshotfl.predict(model, new.assign(a=25, b=-25, c=25, d=-25)).unknown.mean() > 0.9


def embeddings(rows, seed, classes=4, features=30, gap=0.6):
    y = np.arange(rows) % classes
    x = RNG(seed).normal(size=(rows, features)) * np.linspace(0.3, 1, features)
    return normalize(x + gap * np.eye(features)[y] + 0.5), y


def test_exact_sums_give_linear_discriminant_analysis_at_a_known_temperature():
    (x, y), (new, _) = embeddings(8000, 0, features=32), embeddings(500, 1, features=32)
    files = [oneshotfl.train((x[y == k], y[y == k]), f"{k}", exact=True) for k in range(4)]
    ours = np.log(oneshotfl.predict(oneshotfl.combine(files, "model"), new).probabilities)
    lda = LinearDiscriminantAnalysis().fit(x, y)
    ours, theirs = (v - v.mean(1, keepdims=True) for v in (ours, lda.decision_function(new)))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999
    scores = lda.decision_function(lda.means_)
    gaps = scores.diagonal()[:, None] - scores
    gap = (gaps + gaps.T + np.diag([np.inf] * 4)).min(1).mean()
    slope = np.polyfit(theirs.ravel(), ours.ravel(), 1)[0]
    assert slope == pytest.approx(1 / (1.3 + gap / 25), rel=0.05)


@pytest.mark.parametrize("gap", [0.5, 3])
def test_the_penalty_is_near_the_one_that_leave_one_out_would_choose(gap):
    x, y = embeddings(400, 0, features=200, gap=gap)
    file = open_file(oneshotfl.train((x, y), "site", exact=True))
    pool = Sites([file], file.card.classes).pooled(200)
    spectrum = Spectrum.of(pool)
    share = cross_validated(spectrum, pool.means @ spectrum.axes, pool.rows)
    theirs = RidgeCV(np.logspace(-4, 3, 36)).fit(x, np.eye(4)[y]).alpha_
    assert 1 / 3 < share * spectrum.variances.sum() / theirs < 3


@pytest.mark.parametrize("rows", [5, 12, 30])
def test_drowned_sums_never_give_certainty(rows, state):
    new, task = embeddings(400, 99, 2, 500, gap=3), write_task("classes = [0, 1]")
    for draw in range(10):
        (state / "noise.key").write_bytes(bytes([draw]) * 32)
        x, y = embeddings(2 * rows, draw, 2, 500, gap=3)
        files = [oneshotfl.train((x[y == k], y[y == k]), f"{k}", task=task) for k in (0, 1)]
        found = oneshotfl.predict(oneshotfl.combine(files, "model"), new[0])
        assert np.mean(found.confidence) < np.mean(np.array(found.labels, int) == new[1]) + 0.2


def test_shrinking_takes_off_noise_and_leaves_exact_numbers():
    true = 0.1 * RNG(0).normal(size=(10, 400))
    seen = true + 0.3 * RNG(1).normal(size=true.shape)
    centre, _, offsets, _ = shrunk_means(seen, np.full((10, 1), 0.09), [np.full(400, 0.003)])
    for better in (centre + offsets, denoised(seen, np.full(10, 0.09))):
        assert np.square(better - true).sum() < 0.25 * np.square(seen - true).sum()
    centre, _, offsets, _ = shrunk_means(true, np.zeros((10, 1)), [np.ones(400)])
    np.testing.assert_allclose([centre + offsets, denoised(true, np.zeros(10))], [true] * 2)
    assert shrunk_counts(np.array([13.0, 17]), np.full(2, 9.0)).tolist() == [15, 15]
    assert shrunk_counts(np.array([13.0, 17]), np.zeros(2)).tolist() == [13, 17]


def test_a_spike_is_the_true_variance_along_its_eigenvector():
    noise = RNG(0).normal(size=(400, 400))
    true = np.diag([60.0] + [0] * 399)
    values, axes = np.linalg.eigh(true + (noise + noise.T) / 2)
    found = spikes(values, 800**0.5)
    assert found[-1] == pytest.approx(axes[:, -1] @ true @ axes[:, -1], rel=0.05)
    assert not found[:-1].any()
