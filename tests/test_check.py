"""`check`, names that nearly agree, and the scikit-learn classifier."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT_SUMS, ONE_CLASS_TEACHER, SMALL, may_warn, noise, save_folders, write_task
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tables import rings

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common.names import lookalikes


def test_check_finds_what_is_wrong_with_pictures_and_writes_nothing(cli):
    x = noise(26)
    x[1] = x[25] = x[0]
    save_folders("data", x, ["sparrow"] * 24 + ["sparow"] * 2)
    Path("data/sparrow/broken.png").touch()
    Path("data/owl").mkdir()
    before = sorted(Path().rglob("*"))
    code, out, _ = cli("check", "data", "--encoder", SMALL, "--exact", "--json")
    report = json.loads(out)
    assert (code, report["rows"]) == (2, {"sparow": 2, "sparrow": 24})
    assert report["duplicates"] == [["sparow/25.png", "sparrow/0.png", "sparrow/1.png"]]
    assert [line.split()[0] for line in report["unreadable"]] == ["sparrow/broken.png"]
    assert ["exposed" in report["problems"][0], "--skip" in report["problems"][1]] == [True, True]
    for finding in (
        "sparow (1)",  # the other is a third of a person with two sparrows
        "nearly one name",
        "different labels",
        "no class: owl",
        "membership",
    ):
        assert finding in " ".join(report["warnings"])
    assert sorted(Path().rglob("*")) == before
    code, out, _ = cli(
        "check", "data", "--encoder", SMALL, "--skip-unreadable", "--allow-small-classes"
    )
    assert (code, "covariance" in out) == (0, True)


@pytest.mark.slow
@may_warn(EXACT_SUMS)
@pytest.mark.parametrize(
    "options", [{"encoder": SMALL, "exact": True}, {"method": "fedadav"}, {"method": "monoclass"}]
)
def test_check_foretells_the_file(digits, options):
    report = oneshotfl.check(
        digits.train(0, 1, 2), epochs=1 if "method" in options else None, **options
    )
    file = oneshotfl.train(
        digits.train(0, 1, 2), "site", epochs=1 if "method" in options else None, **options
    )
    assert report.bytes == pytest.approx(file.bytes, abs=100)
    assert (report.leaves, report.problems) == (file.discloses, [])
    assert report.rows == pytest.approx(file.rows, abs=0 if "exact" in options else 8)
    assert report.seconds > 0


def test_check_foretells_a_compressed_file(digits):
    """Its size depends on the noise that is drawn."""
    data = digits.train(0, 1, 2)
    report = oneshotfl.check(data, encoder=SMALL)
    file = oneshotfl.train(data, "site", encoder=SMALL)
    assert report.bytes == pytest.approx(file.bytes, rel=0.05)
    assert (report.leaves, report.problems) == (file.discloses, [])
    assert report.rows == pytest.approx(file.rows, abs=8)


def test_check_finds_what_is_wrong_with_a_table():
    frame = rings(90).assign(serial=range(90), ward=lambda rows: rows["label"].str.len() // 6)
    frame.loc[3, "north"] = -999
    frame["bay"] = frame["label"] + frame["shift"]
    task = """encoder = "table-small-v1"
classes = ["inner", "middle"]
[table.columns]
north = { type = "number", centre = 0, scale = 2 }
east = { type = "number", centre = 0.5, scale = 0.2 }
serial = { type = "number", centre = 40, scale = 30 }
bay = { type = "category" }
ward = { type = "category" }
shift = { type = "category", values = ["day"] }
"""
    report = oneshotfl.check(frame, task=write_task(task))
    assert "does not list: outer" in report.problems[0]
    found = [line for line in report.warnings if "The column" in line]
    expected = [
        "'east' lies far outside",
        "'north' has -999 in 1 row",
        "'serial' looks like an identifier",
        "'bay' alone gives the label",
        "'shift' has 'night', which the task does not list",
    ]
    assert [part in line for part, line in zip(expected, found, strict=True)] == [True] * 5


def test_check_points_out_pictures_that_use_few_of_their_bits():
    data = noise(30).astype(np.uint16) * 16, [0] * 30
    assert "pixel_range" in oneshotfl.check(data, encoder=SMALL).warnings[0]


@pytest.mark.parametrize(
    "pair",
    [
        "cat|cats",
        "t-shirt|T shirt",
        "café|cafe",
        "7|07",
        "1|1.0",
        "colour|colours",
        "anemia|anaemia",
        "receive|recieve",
        "type 2|type_2",
    ],
)
def test_names_that_are_nearly_one(pair):
    assert len(lookalikes(pair.split("|"))) == 1


@pytest.mark.parametrize(
    "pair",
    [
        "cat|car",
        "house|mouse",
        "typical|atypical",
        "Asymptomatic|symptomatic",
        "grade a|grade b",
        "stage ii|stage iii",
        "class 1|class 11",
        "1.5|15",
        "1.05|1.5",
        "10|100",
        "-1|1",
        "A+|A-",
        "blood A+|blood A-",
    ],
)
def test_names_that_are_two(pair):
    assert lookalikes(pair.split("|")) == []


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_combine_points_out_near_names_and_a_mapping_equals_agreeing_beforehand(
    digits, method, cli
):
    ridge = {"encoder": SMALL, "exact": True}  # another name would draw other noise
    options = ridge if method == "ridge" else {"method": method, "epochs": 2}
    x, y = digits.train(0, 1, 2)

    def site(name, rows, names):
        return oneshotfl.train((x[rows], np.array(names)[y[rows]]), name, site=name, **options)

    files = [site("a", y < 2, ["zero", "one"]), site("b", y > 0, ["", "ones", "two"])]
    with pytest.warns(OneShotWarning, match='--map "ones=one"'):
        apart = oneshotfl.combine(files, "apart")
    messages = cli("combine", "a", "b", "-o", "joined", "--map", "Ones=one")[2].splitlines()
    assert [line for line in messages if not re.search(EXACT_SUMS, line)] == []
    assert (len(apart.classes), oneshotfl.inspect("joined").classes) == (4, ["one", "two", "zero"])
    test = digits.test(1)[0]
    assert oneshotfl.evaluate("joined", (test, ["ones"] * len(test))).per_class["one"].known
    if method == "ridge":
        agreed = oneshotfl.combine([files[0], site("c", y > 0, ["", "one", "two"])], "agreed")
        np.testing.assert_allclose(
            *(oneshotfl.predict(model, test).probabilities for model in ("joined", agreed))
        )


@pytest.mark.slow
@may_warn(EXACT_SUMS, ONE_CLASS_TEACHER)
def test_two_classes_of_one_site_are_joined_where_the_family_can(federation, digits):
    files = federation("ridge", exact=True).files
    joined = oneshotfl.combine(files, "joined", mapping={1: 0})
    x, y = digits.train(0, 1)
    relabelled = oneshotfl.train((x, 0 * y), "a", site="a", encoder=SMALL, exact=True)
    agreed = oneshotfl.combine([relabelled, *files[1:]], "agreed")
    answers = [oneshotfl.predict(model, digits.x[:50]).probabilities for model in (joined, agreed)]
    np.testing.assert_allclose(*answers, atol=1e-3)
    vote = oneshotfl.combine(federation("fedadav").files, "vote", mapping={1: 0})
    assert oneshotfl.evaluate(vote, digits.test(0, 1)).accuracy > 0.8
    with pytest.raises(OneShotError, match=r"--map would join.*aliases"):
        oneshotfl.combine(federation("monoclass").files, "model", mapping={1: 0})


def test_two_noisy_classes_of_one_site_are_joined_as_well_as_beforehand(federation, digits):
    files, (x, y) = federation("ridge").files, digits.train(0, 1)
    joined = oneshotfl.combine(files, "joined", mapping={1: 0})
    relabelled = oneshotfl.train((x, 0 * y), "a", site="a", encoder=SMALL)
    agreed = oneshotfl.combine([relabelled, *files[1:]], "agreed")
    x, y = digits.test(0, 1, 2, 3, 4)
    ours, theirs = (oneshotfl.evaluate(m, (x, y * (y > 1))).accuracy for m in (joined, agreed))
    assert joined.classes == agreed.classes
    assert ours > theirs - 0.04 > 0.8


@pytest.mark.parametrize(
    ("mapping", "cause"), [({"9": "0"}, "no site has 9"), ({"0": "1", "1": "2"}, "itself an alias")]
)
def test_a_mapping_that_cannot_be_is_refused(federation, mapping, cause):
    with pytest.raises(OneShotError, match=f"^--map: .*{cause}"):
        oneshotfl.combine(federation("ridge").files, "model", mapping=mapping)


def test_the_classifier_works_with_scikit_learn(federation, digits):
    model, (x, y) = federation("ridge").model, digits.test(0, 1, 2, 3, 4)
    classifier = pickle.loads(pickle.dumps(clone(oneshotfl.Classifier(model)).fit(x, y)))
    figures = oneshotfl.evaluate(model, (x, y))
    assert is_classifier(classifier)
    assert classifier.classes_.tolist() == [0, 1, 2, 3, 4]
    assert classifier.score(x, y) == get_scorer("accuracy")(classifier, x, y) == figures.accuracy
    assert get_scorer("roc_auc_ovr")(classifier, x, y) > 0.99
    assert classifier.is_unknown(x).mean() == figures.unknown_rate
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.reshape(-1, 8, 8)), classifier)
    assert (pipeline.fit(x, y).predict(x.reshape(-1, 64)) == classifier.predict(x)).all()


@may_warn(EXACT_SUMS)
def test_the_classifiers_columns_follow_its_sorted_classes():
    frame = rings().replace({"label": {"inner": "r9", "middle": "r10", "outer": "R11"}})
    task = oneshotfl.init(frame, "task.toml", encoder="table-small-v1")
    classifier = oneshotfl.Classifier(
        oneshotfl.combine(oneshotfl.train(frame, "a", task=task, exact=True), "m")
    )
    assert classifier.classes_.tolist() == ["R11", "r10", "r9"]
    best = classifier.classes_[classifier.predict_proba(frame).argmax(1)]
    assert best.tolist() == classifier.predict(frame).tolist() == frame["label"].tolist()


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("labels", [(0.0, 1.0), (False, True)])
def test_the_classifier_answers_in_the_labels_own_type(labels):
    frame = rings().assign(label=lambda rows: np.where(rows["label"] == "inner", *labels))
    frame.to_csv("rows.csv", index=False)
    task = oneshotfl.init("rows.csv", "task.toml", encoder="table-small-v1")
    model = oneshotfl.combine(oneshotfl.train("rows.csv", "site", task=task, exact=True), "model")
    assert oneshotfl.Classifier(model).score(frame, frame["label"]) == 1
    assert (oneshotfl.Classifier(model).predict(frame) == frame["label"]).all()
