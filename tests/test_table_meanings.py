"""What one file keeps apart stays apart, and no guess at a type or a label is silent."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import may_warn, told, write_task
from tables import contents, opened, patients, saved

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.data.tables.dates import days_of
from oneshotfl.formats.columns import Category
from oneshotfl.formats.task import Task, read_task

pytestmark = may_warn("sums .*are exact")
ROWS = 240


def proposed(frame, **options):
    """The task for a frame saved as CSV, and what `init` said."""
    table = saved(frame.to_csv(index=False))
    said = told(oneshotfl.init, table, "task.toml", force=True, **options)
    return read_task("task.toml"), " ".join(said)


def drawn(values, seed=0):
    return np.random.default_rng(seed).choice(np.array(values, object), ROWS)


@pytest.mark.parametrize("values", [["AA", "Aa", "aa"], ["0058", "058", "0731", "731"]])
def test_values_that_differ_by_case_or_zeros_stay_apart(values):
    frame = patients().assign(code=drawn(values))
    task, said = proposed(frame)
    assert (list(task.table.columns["code"].values), said) == (values, "")
    assert opened("table.csv", task).values["code"].tolist() == frame["code"].tolist()


def test_a_few_stray_capitals_are_one_value():
    task, said = proposed(patients().assign(sex=["male", "female"] * 118 + ["Male"] * 4))
    assert (task.table.columns["sex"].values, said) == (("female", "male"), "")


def test_a_spelling_is_folded_only_where_the_task_leaves_no_doubt():
    task = Task(table={"columns": {"v": Category(values=["AA", "aa", "Bb"])}})
    frame = pd.DataFrame({"v": [" AA", "aa", "Aa", "BB"]})
    with pytest.warns(oneshotfl.OneShotWarning, match="'Aa' .*read as unlisted"):
        assert opened(frame, task, False).values["v"].tolist() == ["AA", "aa", "Aa", "bb"]


def test_a_task_that_joins_two_common_spellings_says_so():
    task = Task(table={"columns": {"v": Category(values=["aa"])}})
    (said,) = told(opened, pd.DataFrame({"v": ["AA", "aa"] * 9}), task, False)
    assert "'AA', 'aa', which are read as one value" in said


def test_a_sites_map_changes_only_the_spelling_that_it_names():
    task = Task(table={"columns": {"v": Category()}})
    read = {"map": write_task('[values.v]\nAa = "mixed"\naa = "low"', "map.toml")}
    frame = pd.DataFrame({"v": ["Aa", "aa", "AA"]})
    assert opened(frame, task, False, read=read).values["v"].tolist() == ["mixed", "low", "aa"]


def test_columns_that_differ_by_case_are_two():
    frame = patients().rename(columns={"age": "Size", "height": "size"})
    task, _ = proposed(frame)
    values = opened(frame, task).values
    assert all((values[name] == frame[name]).all() for name in ("Size", "size"))
    with pytest.raises(OneShotError, match="has no column 'size'"):
        opened(frame.drop(columns="size"), task)


@pytest.mark.parametrize("exact", [False, True])
def test_classes_that_differ_by_case_reach_the_predictions(exact):
    def site(classes):
        frame = patients().assign(label=drawn(classes))
        return frame.assign(
            age=frame["label"].map({"AA": 20, "Aa": 50, "aa": 80}) + frame["smokes"]
        )

    task, _ = proposed(every := site(["AA", "Aa", "aa"]), exact=exact, encoder="table-v3")
    assert task.classes == ("AA", "Aa", "aa")
    parts = {"one": site(["AA", "Aa"]), "two": site(["Aa", "aa"])}
    files = [oneshotfl.train(p, n, task="task.toml", exact=exact) for n, p in parts.items()]
    model = oneshotfl.combine(files, "model")
    assert tuple(model.classes) == task.classes
    for rows in (every, site(["aa"])):
        assert (oneshotfl.predict(model, rows).labels == rows["label"]).mean() > 0.9
        assert oneshotfl.evaluate(model, rows).accuracy > 0.9


def test_too_few_people_to_list_such_classes_are_told_how_to():
    task, said = proposed(patients(30).assign(label=["AA", "aa"] * 15))
    assert task.classes == ()
    assert "'AA', 'aa' are read as one class" in said


def outcomes(*codings):
    proposed(patients(), exact=True, encoder="table-v3")
    files = []
    for seed, (well, ill) in enumerate(codings):
        frame = patients(seed=seed)
        frame["label"] = np.where(frame["label"] == "ill", ill, well)
        files.append(oneshotfl.train(frame, f"site{seed}", task="task.toml", exact=True))
    return files, frame


@pytest.mark.parametrize(
    ("codings", "classes"),
    [
        ([("-1", "+1"), ("-1.0", "1")], ("1", "-1")),
        ([("FALSE", "TRUE"), ("0", "1"), ("No", "Yes")], ("0", "1")),
    ],
)
def test_spellings_of_one_outcome_join_across_sites(codings, classes):
    files, last = outcomes(*codings)
    model = oneshotfl.combine(files, "model")
    assert tuple(model.classes) == classes
    assert oneshotfl.evaluate(model, last).accuracy > 0.8


def test_yes_is_one_where_the_task_lists_zero_and_one():
    task = Task(table={"columns": {"v": Category()}}, classes=[0, 1])
    frame = pd.DataFrame({"v": "a", "label": ["Yes", "FALSE", "1.0"]})
    assert contents(frame, task)[1] == ["1", "0", "1"]


def test_two_codings_of_an_outcome_are_named_with_the_remedy():
    files, _ = outcomes(("0", "1"), ("-1", "1"))
    assert any("--map OLD=NEW" in said for said in told(oneshotfl.combine, files, "model"))


@pytest.mark.parametrize("words", [["UNK", "NASK", "NI"], ["not done"], ["fehlt", "entfällt"]])
def test_words_among_measurements_are_declared_blanks(words):
    frame, is_blank = patients(), np.arange(ROWS) % 3 == 0
    cells = frame["marker"].astype(object).copy()
    cells[is_blank] = np.resize(words, is_blank.sum())
    task, said = proposed(frame.assign(marker=cells))
    assert set(task.table.columns["marker"].missing) == set(map(str.lower, words))
    assert "looks like a code for missing" in said
    np.testing.assert_equal(
        opened("table.csv", task).values["marker"], frame["marker"].mask(is_blank).to_numpy()
    )


SERIALS = np.random.default_rng(0).integers(43_000, 45_000, ROWS)


@pytest.mark.parametrize(
    ("title", "cells", "kind", "words"),
    [
        ("v", drawn([0, 9111, 9124, 9137, 9260, 41005522]), "category", "holds codes"),
        ("v", drawn([8507, 8532]), "category", "holds codes"),
        ("ward_code", drawn([1, 2, 3, 4]), "category", "holds codes"),
        ("v", drawn([*range(1, 23), "X", "X"]), "category", "words among its numbers"),
        ("v", SERIALS, "date", "holds dates"),
        ("birth_date", SERIALS - 20_000, "date", "holds dates"),
        ("v", drawn([20200100 + day for day in range(1, 29)]), "date", "holds dates"),
        ("v", drawn([250, 500, 1000, 4000]), "number", ""),
        ("v", drawn([1977, 1985, 1986, 2019]), "number", ""),
        ("v", drawn([round(28.35 * ounces) for ounces in range(100, 125)]), "number", ""),
        ("v", SERIALS * 7 % 60_000 + 10_000, "number", ""),
    ],
)
def test_numbers_that_are_no_quantities(title, cells, kind, words):
    task, said = proposed(patients().assign(**{title: cells}))
    assert task.table.columns[title].type == kind
    assert words in said if words else not said


@pytest.mark.parametrize(
    ("labels", "blank"),
    [([0, 1, 0, 1, "fehlt"], "fehlt"), ([0, 1, -99], "-99"), (["ill", "well", "UNK"], "UNK")],
)
def test_labels_that_look_missing_are_named(labels, blank):
    _, said = proposed(patients().assign(label=drawn(labels)))
    assert "looks like a missing label" in said
    assert f'--without "{blank}"' in said


@pytest.mark.parametrize("title", ["eid", "medical_record_no"])
def test_a_title_by_which_people_are_grouped_is_never_an_input(title):
    task, _ = proposed(patients().assign(**{title: np.arange(ROWS) // 8}))
    assert title not in task.table.columns
    assert len(opened("table.csv", task).named_people()) == ROWS // 8


def test_a_record_over_several_rows_is_named_even_where_rows_may_be_skipped():
    frame = patients().assign(record_id=range(ROWS))
    parts = frame[["record_id", "age", "label"]], frame[["record_id", "marker"]]
    for skip in (False, True):
        with pytest.raises(OneShotError, match=r"over several rows.*'marker'.*Join"):
            proposed(pd.concat(parts), skip_unreadable=skip)


@pytest.mark.parametrize("label", [None, "label", "ill", "well"])
def test_a_table_without_a_header_is_refused_as_such(label):
    table = saved(patients().to_csv(index=False, header=False))
    with pytest.raises(OneShotError, match="no header"):
        told(oneshotfl.init, table, "task.toml", label=label)


@pytest.mark.parametrize(
    ("time", "status"), [("days", "status"), ("rfstime", "status"), ("OS.time", "OS")]
)
def test_follow_up_time_is_neither_a_predictor_nor_cut(time, status):
    frame = patients().rename(columns={"smokes": status}).assign(**{time: SERIALS - 43_000})
    for rows in (frame, frame[:0]):
        task, said = proposed(rows, label=status)
        assert time not in task.table.columns
        assert f"'{time}' is left out, since it is follow-up time" in said
        with pytest.raises(OneShotError, match=f"'{status}' says who was censored"):
            proposed(rows, label=time, cuts=[1826])


def test_a_time_without_a_status_is_an_ordinary_column_or_label():
    frame = patients().assign(days=SERIALS % 30)
    assert "days" in proposed(frame)[0].table.columns
    assert proposed(frame, label="days", cuts=[7])[0].table.outcome.cuts == (7,)


@pytest.mark.parametrize(
    ("suffix", "shown_as", "number"),
    [
        ("dta", "%tdDD/NN/CCYY", 22281),
        ("dta", "%tcDDmonCCYY_HH:MM", 22281 * 86_400_000),
        ("dta", "%tm", 61 * 12),
        ("xpt", "DDMMYYP10", 22281),
        ("xpt", "DTDATE9", 22281 * 86_400),
        ("dta", "%10.0g", 22281),
    ],
)
def test_a_statistics_packages_dates_go_by_their_format(suffix, shown_as, number):
    write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_xport
    write(pd.DataFrame({"v": [float(number)]}), f"t.{suffix}", variable_format={"v": shown_as})

    def read(kind, centre):
        task = Task(table={"columns": {"v": {"type": kind, "centre": centre, "scale": 1}}})
        return opened(f"t.{suffix}", task, False).values["v"].tolist()

    assert read("number", number) == [number]  # as an earlier task may list it
    if shown_as == "%10.0g":
        with pytest.raises(OneShotError, match="'22281' in the column 'v' is not a date"):
            read("date", "2021-01-01")
    else:
        assert read("date", "2021-01-01") == [days_of(datetime.date(2021, 1, 1))]


def test_a_folder_of_parquet_parts_is_one_table():
    frame = patients().sort_values(["label", "ward"])
    frame.to_parquet("parts", index=False, partition_cols=["label", "ward"])
    Path("parts/_SUCCESS").touch()
    task = read_task(oneshotfl.init("parts", "task.toml"))
    assert contents("parts", task) == contents(frame, task)
    frame.drop(columns="age").to_parquet("parts/other.parquet", index=False)
    with pytest.raises(OneShotError, match=r"holds different tables.*'age'"):
        opened("parts", task)
