"""`adapt`: a site's own model, which keeps what the site cannot know."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, MODEL_LACKS, OWN_ROWS, may_warn, python
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.adaptation.adapting import fit_alone
from oneshotfl.adaptation.fitting import FOLDS, folds_of
from oneshotfl.methods.ridge.logistic import fit_logistic

pytestmark = may_warn(EXACT_SUMS, OWN_ROWS)
RNG = np.random.default_rng
STORED = Path(__file__).parent / "fixtures" / "adapted"


def patients(rows, seed, intercept=0.0, dose=0.0):
    x = RNG(seed).normal(size=(rows, 4))
    risk = expit(intercept + x @ [1, -0.7, 0.5, dose])
    table = pd.DataFrame(x.round(2), columns=["age", "weight", "pressure", "dose"])
    return table.assign(label=1 * (RNG([seed, 1]).random(rows) < risk))


def shared_table():
    task = oneshotfl.init(patients(300, 0), "task.toml")
    return oneshotfl.combine(oneshotfl.train(patients(3000, 1), "site", task=task), "shared")


def vectors(classes, each, seed, features=40, gap=2):
    y = np.repeat(classes, each)
    return RNG(seed).normal(size=(len(y), features)) + gap * np.eye(features)[y], y


def loss(model, rows):
    return log_loss(rows.label, oneshotfl.predict(model, rows).probabilities)


@pytest.mark.parametrize(("classes", "features"), [(2, 5), (4, 5), (3, 300)])
def test_the_solver_agrees_with_scikit_learn(classes, features):
    x, y = vectors(range(classes), 60, 0, features)
    weights, half = RNG(1).random(len(y)), 2 if classes == 2 else 1
    ours = fit_logistic(x, y, weights, np.full(features, 2.0 * half), np.zeros((len(y), classes)))
    theirs = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-9).fit(x, y, weights)
    np.testing.assert_allclose(softmax(x @ ours, 1), theirs.predict_proba(x), atol=2e-3)


def test_a_site_that_differs_gets_a_better_model_than_either_and_is_told_so():
    shared, own, new = shared_table(), patients(300, 2, -1.5, 1), patients(5000, 3, -1.5, 1)
    mine = oneshotfl.adapt(shared, own, "mine", new_rows=True)
    models = {"alone": fit_alone(shared, own, Path("alone")), "shared": shared, "adapted": mine}
    true = {name: loss(model, new) for name, model in models.items()}
    assert true["adapted"] < min(true["alone"], true["shared"] - 0.15)
    assert {name: getattr(mine, name).log_loss for name in true} == pytest.approx(true, abs=0.07)
    assert (mine.own_rows, mine.lacked, mine.card["unprotected_rows"]) == (300, [], ["adapt"])


def test_a_small_site_like_the_others_loses_next_to_nothing():
    shared, new = shared_table(), patients(3000, 9)
    losses = [loss(oneshotfl.adapt(shared, patients(30, n), "mine"), new) for n in range(2, 8)]
    assert np.mean(losses) < loss(shared, new) + 0.03


@pytest.mark.parametrize("held", [(0, 1), (2,)])
def test_classes_that_the_site_lacks_keep_their_probabilities(held):
    shared = oneshotfl.combine(oneshotfl.train(vectors(range(4), 200, 0), "site"), "shared")
    mine = oneshotfl.adapt(shared, vectors(held, (150, 20)[: len(held)], 1), "mine")
    new, lacked = vectors(range(4), 20, 2)[0], [k for k in range(4) if k not in held]
    before, after = (oneshotfl.predict(model, new).probabilities for model in (shared, mine))
    np.testing.assert_allclose(after[:, lacked], before[:, lacked], atol=1e-6)
    assert mine.lacked == list(map(str, lacked))
    assert (after[:, 0].mean() > before[:, 0].mean() + 0.03) == (len(held) > 1)


def test_the_figures_allow_for_rows_that_trained_the_shared_model():
    own, (x, y) = vectors((0, 1), 100, 0, 100, gap=1), vectors((0, 1), 1000, 1, 100, gap=1)
    shared = oneshotfl.combine(oneshotfl.train(own, "site", exact=True), "shared")
    true = np.mean(np.array(oneshotfl.predict(shared, x).labels, int) == y)
    assert oneshotfl.adapt(shared, own, "mine", new_rows=True).shared.accuracy > true + 0.15
    assert oneshotfl.adapt(shared, own, "mine").shared.accuracy == pytest.approx(true, abs=0.08)


def test_a_persons_rows_stay_on_one_side():
    people = np.arange(60).repeat(8)
    labels = RNG(0).integers(2, size=60)[people]
    folds = folds_of(people, labels)
    assert all(len(set(folds[people == person])) == 1 for person in range(60))
    assert np.bincount(folds).tolist() == [480 // FOLDS] * FOLDS
    # The labels are chance, so only knowing a person again can predict them.
    x = RNG(1).normal(size=(60, 80))[people] + 0.3 * RNG(2).normal(size=(480, 80))
    shared = oneshotfl.combine(oneshotfl.train(vectors((0, 1), 200, 0, 80), "site"), "shared")
    by_person, by_row = (
        oneshotfl.adapt(shared, (x, labels), "mine", group=group).alone
        for group in (people, "none")
    )
    assert by_person.accuracy < 0.7 < 0.95 < by_row.accuracy


def test_the_command_writes_a_model_for_every_other_command(cli):
    shared_table()
    patients(200, 2, -2).to_csv("own.csv", index=False)
    status, shown, _ = cli("adapt", "shared", "own.csv", "-o", "mine")
    assert status == 0
    assert all(word in shown for word in ("200 rows", "alone", "shared", "adapted"))
    assert "no noise" in " ".join(oneshotfl.inspect("mine").warnings)
    assert (
        oneshotfl.evaluate("mine", "own.csv").accuracy
        > oneshotfl.evaluate("shared", "own.csv").accuracy
    )
    assert oneshotfl.explain("mine", "own.csv", rows=20).drivers[0].name == "age"
    assert "without this site's own correction" in oneshotfl.explain("mine").note


@pytest.mark.slow
def test_an_exported_model_keeps_the_correction():
    import onnxruntime

    shared = oneshotfl.combine(oneshotfl.train(vectors(range(3), 200, 0), "site"), "shared")
    mine = oneshotfl.adapt(shared, vectors((0, 1), (150, 20), 1), "mine")
    oneshotfl.export(mine, "mine.onnx")
    session, new = onnxruntime.InferenceSession("mine.onnx"), vectors(range(3), 5, 2)[0].astype("f")
    (found,) = session.run(["probabilities"], {session.get_inputs()[0].name: new})
    np.testing.assert_allclose(found, oneshotfl.predict(mine, new).probabilities, atol=1e-4)


def test_a_table_needs_no_heavy_library():
    shared_table()
    patients(100, 2).to_csv("own.csv", index=False)
    done = python(
        "-c",
        "import sys, oneshotfl; oneshotfl.combine('site', 'again');"
        "oneshotfl.explain(oneshotfl.adapt('again', 'own.csv', 'mine'), report='page.html');"
        "assert not {'torch', 'pandas', 'sklearn'} & sys.modules.keys()",
    )
    assert done.returncode == 0, done.stderr


def test_rows_with_no_labels_leave_a_tables_model_as_it_is():
    shared = shared_table()
    with pytest.warns(OneShotWarning, match="taken as unlabelled|is not adapted") as said:
        mine = oneshotfl.adapt(shared, patients(200, 2).drop(columns="label"), "mine")
    assert (len(said), mine.own_rows, mine.adapted, mine.digest) == (2, 0, None, shared.digest)


@may_warn(MODEL_LACKS)
def test_what_cannot_be_adapted_is_refused(digits):
    shared = shared_table()
    mine = oneshotfl.adapt(shared, patients(50, 2), "mine")
    for model, rows, cause in [
        (mine, patients(50, 2), "is already adapted"),
        (shared, patients(4, 2), "has 4 people .* at least 5"),
        (shared, patients(50, 2).assign(label="other"), "model's classes|the task"),
        (
            STORED.parent / "format-1" / "voting" / "model.safetensors",
            digits.test(0, 1),
            "only one from the method ridge",
        ),
    ]:
        with pytest.raises(OneShotError, match=cause):
            oneshotfl.adapt(model, rows, "refused")
    with pytest.raises(OneShotError, match="input"):
        oneshotfl.adapt(shared, patients(50, 2), shared.path)
    assert not Path("refused").exists()


def test_a_stored_adapted_model_keeps_its_answers():
    model, rows = STORED / "model.safetensors", pd.read_csv(STORED / "answers.csv")
    found = oneshotfl.predict(model, rows.drop(columns="risk")).probabilities[:, 1]
    np.testing.assert_allclose(found, rows.risk, atol=1e-5)
    assert [one.column for one in oneshotfl.explain(model).coefficients] == sorted(rows.columns[:4])
