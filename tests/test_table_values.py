"""What a task declares of a column's values, what a site maps, and what is pointed out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DROWNED, may_warn, told, write_task
from tables import contents, opened, patients, saved

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.formats.task import read_task

EVERY_EIGHTH = np.arange(240) % 8 == 0
DECLARED = """
[table.columns]
age = { type = "number", centre = 55, scale = 25, range = [18, 110], missing = [-99, "refused"] }
marker = { type = "number", centre = 2, scale = 2, missing = [99.9] }
seen = { type = "date", centre = 2022-01-01, scale = 90, missing = [1900-01-01] }
ward = { type = "category", values = ["east", "west"], missing = ["not known", 9] }
"""


@pytest.fixture
def task():
    return read_task(oneshotfl.init(patients(), "task.toml"))


def site(**changes):
    return patients(seed=1).assign(**changes)


def coded(name, code):
    return {name: lambda rows: rows[name].mask(EVERY_EIGHTH, code)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (coded("age", -99), "'age' has -99 in 30 rows.*missing = \\[-99\\]"),
        (coded("age", 99), "'age' has 99 in 30 rows"),
        (coded("marker", -1), "'marker' has -1 in 30 rows"),
        (coded("smokes", 9), "'smokes' has 9 in 30 rows"),
        ({"height": 999}, "'height' has 999 in 240 rows"),
        (coded("height", 1.7), "'height' has 30 values outside the task's plausible range"),
        ({"marker": lambda rows: rows["marker"] / 1000}, "'marker'.* 1,000 times smaller"),
        ({"marker": lambda rows: rows["marker"] * 1000}, "'marker'.* 1,000 times larger"),
        ({"height": lambda rows: rows["height"] / 100}, "'height'.* 100 times smaller"),
        ({"marker": None}, "'marker' is blank in every row"),
        ({"smokes": lambda rows: rows["smokes"] + 1}, "'smokes' has the values 1, 2.*0 to 1"),
        (coded("ward", "west."), r"'ward' has 'west.' \(for 'west'\?\)"),
        (coded("ward", "wést"), r"'ward' has 'wést' \(for 'west'\?\)"),
        ({"ward": ["east", "W"] * 120}, "'ward' has only some of the task's values"),
    ],
)
def test_a_likely_misread_is_named_once_with_its_cause(task, change, words):
    with pytest.warns(OneShotWarning, match=words) as caught:
        opened(site(**change), task, labelled=False)
    assert len(caught) == 1


@pytest.mark.parametrize("rows", [20, 60, 240])
def test_clean_sites_one_class_sites_and_small_batches_get_no_warning(rows):
    for seed in range(4):
        task = read_task(oneshotfl.init(patients(rows, seed), "task.toml", force=True))
        other = patients(200, seed + 9)
        for part in (other, other[other["label"] == "well"], other[:1], other[:3], other[:12]):
            assert told(opened, part, task) == []


def test_an_unlisted_value_near_a_listed_one_is_said_once(task):
    said = oneshotfl.check(site(ward=["east", "west", "wést"] * 80), task="task.toml").warnings
    assert len([one for one in said if "'ward'" in one]) == 1


def test_one_row_to_predict_is_checked_too(task):
    with pytest.warns(OneShotWarning, match="'age' has -99 in 1 row"):
        opened(site(age=-99)[:1], task)


def test_init_declares_a_common_code_and_takes_its_scale_without_it():
    blank = read_task(oneshotfl.init(site(**coded("age", None)), "blank.toml")).table.columns
    frame = site(**coded("age", -99), seen=np.where(EVERY_EIGHTH, "1900-01-01", "2021-03-04"))
    frame.loc[1:9:2, "seen"] = "2021-05-06"
    assert len(told(oneshotfl.init, frame, "task.toml")) == 2
    columns = read_task("task.toml").table.columns
    assert columns["age"] == blank["age"].model_copy(update={"missing": (-99,)})
    assert columns["seen"].missing == ("1900-01-01",)


def test_no_single_row_shows_in_the_task():
    def written(**cells):
        frame = patients()
        for name, value in cells.items():
            frame.loc[frame[name].idxmax(), name] = value
        told(oneshotfl.init, frame, "task.toml", force=True)
        return Path("task.toml").read_text()

    assert written(age=103, marker=31.5) == written(age=117, marker=40.25)
    assert written(age=9999) == written(age=999)
    assert "999" not in written(age=999).replace("[-99]", "")


def declared_rows(blanks):
    frame = patients().drop(columns=["height", "smokes"]).assign(seen="2022-02-03")
    for row, (name, blank) in enumerate(blanks):
        frame[name] = frame[name].mask(frame.index == row, blank)
    return frame


def test_declared_codes_read_as_blanks():
    task = read_task(write_task(DECLARED))
    codes = [
        ("age", "-99,0"),
        ("age", "Refused"),
        ("marker", float(np.float32(99.9))),
        ("seen", "01.01.1900"),
        ("ward", "Not Known"),
        ("ward", 9.0),
    ]
    blank = declared_rows([(name, None) for name, _ in codes])
    assert contents(declared_rows(codes), task) == contents(blank, task)


@pytest.mark.slow
@may_warn("outside the task's plausible range", DROWNED)
def test_what_is_declared_holds_in_the_classifier_and_in_onnx():
    import onnxruntime

    file = oneshotfl.train(declared_rows([]), "site", task=write_task(DECLARED))
    model = oneshotfl.combine(file, "model", reject=0.001)
    codes = [("age", -99), ("marker", 99.9), ("seen", "1900-01-01"), ("ward", "not known")]
    ages = [("age", 17.9), ("age", 18), ("age", 110), ("age", 111)]
    rows = declared_rows(codes + ages)[:8]
    expected = oneshotfl.predict(model, declared_rows([(n, None) for n, _ in codes] + ages)[:8])
    assert expected.unknown.tolist() == [False] * 4 + [True, False, False, True]
    classifier = oneshotfl.Classifier(model)
    np.testing.assert_allclose(classifier.predict_proba(rows), expected.probabilities, atol=1e-6)
    assert (classifier.is_unknown(rows) == expected.unknown).all()
    oneshotfl.export(model, "model.onnx")
    feed = {name: rows[name].to_numpy(float) for name in ("age", "marker")}
    feed["seen"] = np.array(list(rows["seen"]), "datetime64[D]").astype(float)
    feed["ward"] = rows["ward"].to_numpy(object)
    shares, unknown = onnxruntime.InferenceSession("model.onnx").run(None, feed)
    np.testing.assert_allclose(shares, expected.probabilities, atol=1e-3)
    assert (unknown == expected.unknown).all()


SITE_MAP = """
absent = ["height"]
[columns]
"Alter" = "age"
"Befund" = "label"
[values.Alter]
-99 = ""
[values.smokes]
1 = 0
2 = 1
[values.ward]
"O" = "east"
"W" = "west"
[values.label]
0 = "well"
1 = "ill"
[factors]
marker = 1000
"""


def own_table():
    frame = site(**coded("age", -99)).drop(columns="height")
    frame["smokes"] += 1
    frame["marker"] /= 1000
    frame["ward"] = np.where(frame["ward"] == "east", "o", "w")
    frame["label"] = (frame["label"] == "ill").astype(int)
    return frame.rename(columns={"age": "alter", "label": "Befund"})


def test_a_site_maps_its_own_names_codes_and_units(task):
    with pytest.warns(OneShotWarning, match="'height' is blank"):
        expected = contents(site(**coded("age", None), height=None), task)
    table = saved("A title\n" + own_table().to_csv(index=False))
    read = {"map": write_task(SITE_MAP, "map.toml")}
    for data in (table, own_table()):
        rows, labels = contents(data, task, read=read)
        np.testing.assert_allclose(rows, expected[0], atol=1e-6)
        assert labels == expected[1]
    assert len(opened(own_table().drop(columns="Befund"), task, False, read=read)) == 240


def test_split_copies_a_mapped_table_unchanged():
    read = {"map": write_task(SITE_MAP, "map.toml")}
    (part,) = oneshotfl.split(own_table(), "sites", partition="iid", sites=1, read=read)
    assert list(part.rows) == ["ill", "well"]
    assert pd.read_csv(part).sum(numeric_only=True).to_dict() == pytest.approx(
        own_table().sum(numeric_only=True).to_dict()
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[values.wards]\n1 = 2", "names the column 'wards', which the table lacks"),
        ("[factors]\nward = 2", "'ward', which is not a number"),
        ("[factors]\nage = 0", "greater than 0"),
        ("[names]\na = 'b'", "no setting 'names'"),
    ],
)
def test_a_map_that_would_do_nothing_is_refused(task, text, cause):
    with pytest.raises(OneShotError, match=f"^map.toml: .*{cause}"):
        opened(site(), task, read={"map": write_task(text, "map.toml")})


def test_refusals_lead_to_the_map(task):
    for rows in (site().drop(columns="age"), site(smokes=["yes", "no"] * 120)):
        with pytest.raises(OneShotError, match="--read map=FILE"):
            opened(rows, task)


def test_a_column_that_is_mostly_blank_is_optional():
    sparse = site(marker=lambda rows: rows["marker"].where(EVERY_EIGHTH))
    task = read_task(oneshotfl.init(sparse, "task.toml"))
    blank = contents(site(marker=None), task)
    with pytest.warns(OneShotWarning, match="lacks the optional 'marker'"):
        assert contents(saved(site().drop(columns="marker").to_csv()), task) == blank


RNG = np.random.default_rng(0)
ONE_HOT = np.eye(3, dtype=int)[np.arange(240) % 3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": RNG.integers(1, 20, 240) / 2}, "looks like a measurement.*--cuts"),
        ({"label": RNG.geometric(0.15, 240)}, "looks like a measurement"),
        ({"label": RNG.integers(20, 50, 240)}, "looks like a measurement"),
        ({"label": ["cough", "cough|fever", "fever|rash"] * 80}, "several labels"),
        ({"label": ["a", "b", "a, b"] * 80}, "several labels, as in 'a, b'"),
        ({"label": [["a"], ["b"], ["a", "b"]] * 80}, "several labels"),
        ({"label": ONE_HOT.tolist()}, "list of one-hot columns"),
        (dict(zip(["label", "b", "c"], ONE_HOT.T, strict=True)), "'b', 'c' look like one-hot"),
        ({"label": np.arange(240) % 30}, None),
        ({"label": ["ER+/PR+", "ER+/PR-", "ER-/PR-"] * 80}, None),
        ({"label": ["bath", "bath and shower", "food, drink"] * 80}, None),
        ({"label": [0.5, 1, 1.5] * 80}, None),
    ],
)
def test_init_says_what_it_sees_in_a_label_that_is_no_class(change, words):
    if words is None:
        assert told(oneshotfl.init, site(**change), "task.toml") == []
    else:
        with pytest.warns(OneShotWarning, match=words):
            oneshotfl.init(site(**change), "task.toml")


@pytest.mark.parametrize("label", ["smokes,ward", ["smokes", "ward"]])
def test_several_label_columns_are_refused_as_such(label):
    with pytest.raises(OneShotError, match=r"^--label: names 2 columns.*one-hot"):
        oneshotfl.init(site(), "task.toml", label=label)


@may_warn(DROWNED)
def test_a_task_cuts_a_measured_outcome_into_named_ranges(cli):
    frame = patients(900).assign(label=lambda rows: (rows["age"] + rows["smokes"] * 5) / 10)
    table = saved(frame.to_csv(index=False))
    assert cli("init", table, "-o", "task.toml", "--cuts", "4,6.5")[::2] == (0, "")
    text = Path("task.toml").read_text()
    write_task(text.replace('"4 to under 6.5"', '"middling"') + "\n")
    rows, days = frame.drop(columns="label"), frame["label"]
    file = oneshotfl.train((rows, days), "site", task="task.toml")
    counts = np.histogram(days, [0, 4, 6.5, 99])[0].tolist()
    expected = dict(zip(["under 4", "middling", "6.5 or more"], counts, strict=True))
    assert oneshotfl.check((rows, days), task="task.toml").rows == expected
    assert file.rows == pytest.approx(expected, abs=8)
    model = oneshotfl.combine(file, "model")
    accuracy = oneshotfl.evaluate(model, table).accuracy
    assert oneshotfl.Classifier(model).score(rows, days) == accuracy > 0.6
    task = read_task("task.toml")
    assert contents(frame[:3].assign(label=["<4", 4, "Middling"]), task)[1] == [
        "under 4",
        *["middling"] * 2,
    ]
    other = oneshotfl.train(table, "other", task=write_task(text.replace("[4, 6.5]", "[4, 7]")))
    with pytest.raises(OneShotError, match=r"table\.outcome"):
        oneshotfl.combine([file, other], "model")


def test_a_code_for_missing_is_not_cut_into_a_range():
    frame = site(label=lambda rows: rows["age"].mask(EVERY_EIGHTH, -99))
    with pytest.warns(OneShotWarning, match=r"add missing = \[-99\] to \[table.outcome\]"):
        text = oneshotfl.init(frame, "task.toml", cuts=[50]).read_text()
    task = read_task(write_task(text.replace("cuts = ", "missing = [-99]\ncuts = ")))
    with pytest.raises(OneShotError, match="30 of its 240 rows"):
        opened(frame, task)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("cuts = [3, 3]", "must rise"),
        ("cuts = [3]\nnames = ['a', 'A']", "2 different names"),
        ("cuts = [3]\nnames = ['0', '1']", "could not be told from a measurement"),
        ("cuts = [3]\n[table.columns.v]\ntype='number'\ncentre=0\nscale=1\nrange=[2, 1]", "least"),
    ],
)
def test_a_declaration_that_cannot_be_is_refused(setting, cause):
    with pytest.raises(OneShotError, match=cause):
        read_task(write_task(f"{DECLARED}[table.outcome]\n{setting}"))
