"""`split` and `simulate` with sites that the data gives."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, MODEL_LACKS, SMALL, may_warn, python, save_folders, told
from scipy import special

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning

PROPOSED = "No task lists the table's columns"
HOLDS = {"north": "ab", "south": "bc", "west": "ac"}


def vectors(classes, seed, rows=30, *, swapped=False):
    y = np.repeat(list(classes), rows)
    places = ["abc".index(name) for name in y]
    centres = np.eye(32)[[1, 0, 2] if swapped else [0, 1, 2]][places]
    return centres + np.random.default_rng(seed).normal(0, 0.1, centres.shape), y


def clinics(seed=0, rows=120):
    rng = np.random.default_rng(seed)
    label = rng.integers(0, 2, rows)
    return pd.DataFrame(
        {
            "dose": (4 * label + rng.normal(size=rows)).round(9),
            "clinic": np.resize(["St. Mary's", "north", "North "], rows),
            "label": label,
        }
    )


def save(folder, sites):
    Path(folder).mkdir()
    for name, (x, y) in sites.items():
        np.savez(f"{folder}/{name}.npz", x=x, y=y)


def test_a_column_splits_a_table_into_a_file_for_each_site(cli):
    clinics().to_csv("all.csv", index=False)
    assert cli("split", "all.csv", "--partition", "column:clinic", "-o", "out")[0] == 0
    written = {path.name: pd.read_csv(path) for path in Path("out").iterdir()}
    assert {name: len(rows) for name, rows in written.items()} == {
        "North.csv": 80,
        "St-Mary-s.csv": 40,
    }
    assert written["St-Mary-s.csv"]["dose"].tolist() == clinics()["dose"][::3].tolist()


def test_no_site_name_leads_out_of_the_folder_or_onto_another_site():
    frame = clinics().assign(clinic=np.resize(["../a", "a", "..", "NUL"], 120))
    sites = oneshotfl.split(frame, "out", partition="column:clinic")
    assert {site.name for site in sites} == {"../a", "a", "..", "NUL"}
    assert sorted(Path("out").iterdir()) == sorted({site.path for site in sites})
    assert [len(pd.read_csv(site.path)) for site in sites] == [30] * 4


def test_a_list_of_pictures_and_an_npz_have_columns_too(digits):
    x, y = (part[:12] for part in digits.train(0, 1))
    where = np.resize(["east", "west", "west"], 12)
    files = [f"{label}/{row}.png" for row, label in enumerate(y)]
    listed = pd.DataFrame({"file": files, "label": y, "lab": where})[::-1]
    listed.to_csv(save_folders("pictures", x, y) / "list.csv", index=False)
    east, _ = oneshotfl.split("pictures/list.csv", "a", partition="column:lab")
    copied = {path.relative_to(east.path).as_posix() for path in east.path.glob("*/*")}
    assert copied == set(files[::3])
    np.savez("all.npz", x=x, y=y, lab=where)
    east, _ = oneshotfl.split("all.npz", "b", partition="column:lab")
    assert (np.load(east.path)["x"] == x[::3]).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"partition": "column:clinics"}, "has no column 'clinics'.*Is 'clinic' meant"),
        ({}, {"partition": "column:"}, "--partition: names no column"),
        ({}, {"partition": "column:clinic", "sites": 3}, "--sites: the data has 2 sites"),
        ({"clinic": ["a", ""] * 60}, {"partition": "column:clinic"}, "no site for 60 rows"),
    ],
)
def test_a_column_that_gives_no_sites_is_refused(change, options, message):
    with pytest.raises(OneShotError, match=message):
        oneshotfl.split(clinics().assign(**change), "out", **options)
    assert not Path("out").exists()


@may_warn(MODEL_LACKS)
def test_each_sites_figures_equal_doing_it_by_hand():
    train = {name: vectors(held, seed) for seed, (name, held) in enumerate(HOLDS.items())}
    test = {name: vectors("abc", 9, 10, swapped=name == "south") for name in [*HOLDS, "new"]}
    result = oneshotfl.simulate(train, test, leave_one_out=True, seeds=[3])
    north, south, _, new = result.by_site
    assert (north.alone, north.joined, north.held, north.lacked) == (pytest.approx(2 / 3), 1, 1, 1)
    assert (south.held, south.lacked, south.lacked_rows, south.test_rows) == (0.5, 0, 10, 30)
    assert (new.alone, new.left_out, new.held, new.lacked_rows) == (None, None, None, 30)
    others = [oneshotfl.train(train[name], name, site=name) for name in ("north", "west")]
    by_hand = oneshotfl.evaluate(oneshotfl.combine(others, "model"), test["south"])
    assert south.left_out == by_hand.accuracy == pytest.approx(1 / 3)
    assert result.pooled.mean == result.accuracy == pytest.approx(5 / 6)


def test_a_site_that_is_left_out_takes_its_own_class_with_it():
    train = [vectors("ab", 0), vectors("abc", 1)]
    result = oneshotfl.simulate(train, vectors("abc", 2), leave_one_out=True, baselines=False)
    assert [site.left_out for site in result.by_site] == [1, pytest.approx(2 / 3)]


def test_sites_are_given_one_by_one_or_in_one_folder(cli):
    save("train", {name: vectors(held, seed) for seed, (name, held) in enumerate(HOLDS.items())})
    save("test", {name: vectors("abc", 9, rows) for rows, name in enumerate(HOLDS, 1)})
    each = [f"--{part}={part}/{name}.npz" for part in ("train", "test") for name in HOLDS]
    by_flags = json.loads(cli("simulate", *each, "--no-baselines", "--json")[1])["by_site"]
    assert [(site["name"], site["test_rows"]) for site in by_flags] == list(
        zip(HOLDS, (3, 6, 9), strict=True)
    )
    line = "simulate --train train --test test --no-baselines --csv rows.csv --report page.html"
    code, out, _ = cli(*line.split())
    assert code == 0
    assert "On classes it lacked" in out
    assert "On classes it lacked" in Path("page.html").read_text(encoding="utf-8")
    rows = list(csv.DictReader(Path("rows.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [float(row["lacked"]) for row in rows[1:]] == [site["lacked"] for site in by_flags]


def test_sites_of_pictures_may_be_stored_differently_and_hold_rows_back(digits):
    x, y = (part[:80] for part in digits.train(0, 1))
    save_folders("north/train", x[:40], y[:40])
    Path("south").mkdir()
    np.savez("south/train.npz", x=np.kron(x[40:], np.ones((2, 2), np.uint8)), y=y[40:])
    result = oneshotfl.simulate(["north/train", "south/train.npz"], encoder=SMALL, exact=True)
    (run,) = result.runs
    assert [(site.name, sum(site.rows.values())) for site in run.sites] == [
        ("north", 30),
        ("south", 30),
    ]
    assert [site.test_rows for site in result.by_site] == [10, 10]
    assert run.pooled.evaluation.rows == 20
    assert result.pooled.mean == result.accuracy > 0.9


@may_warn("Some simulated sites hold a class so small")
def test_a_site_holds_back_whole_groups():
    for seed, name in enumerate("ab"):
        x, y = vectors("ab", seed, 35)
        np.savez(name, x=x, y=y, patient=[f"{name}{row // 7}" for row in range(70)])
    result = oneshotfl.simulate(["a.npz", "b.npz"], group="patient", exact=True)
    assert [site.test_rows for site in result.by_site] == [21, 21]


@may_warn(PROPOSED)
def test_the_column_of_sites_is_no_input_unless_the_task_says_so():
    options = {"partition": "column:clinic", "baselines": False, "exact": True}
    result = oneshotfl.simulate(clinics(), clinics(1).drop(columns="clinic"), **options)
    assert [site.test_rows for site in result.by_site] == [120, 120]
    task = oneshotfl.init(clinics(), "task.toml")
    with pytest.warns(OneShotWarning, match="The task reads the column 'clinic'"):
        result = oneshotfl.simulate(clinics(), clinics(1), task=task, **options)
    assert [site.test_rows for site in result.by_site] == [80, 40]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--train sites/a.npz --test sites/b.npz", "--train: is one data set"),
        ("--train classes", "--train: is one data set"),
        ("--train sites/a.npz --train sites/a.npz", "--train: is given one site twice"),
        ("--train sites/a.npz --partition iid", "--test: is needed with iid"),
        ("--train sites --test x --test y --test z", "--test: is given 3 times, for 2 sites"),
        ("--train sites --sites 5", "--sites: the data has 2 sites"),
        ("--train classes --partition column:lab", "classes: has no column 'lab'"),
        (
            "--train sites/a.npz --test sites/b.npz --partition iid --sites 1 --leave-one-out",
            "--leave-one-out: needs two sites",
        ),
    ],
)
def test_sites_that_cannot_be_simulated_are_refused(line, message, cli, digits):
    save("sites", {"a": vectors("ab", 0), "b": vectors("ab", 1)})
    save_folders("classes", *(part[:4] for part in digits.train(0, 1)))
    code, _, err = cli("simulate", *line.split())
    assert (code, err.startswith(f"error: {message}")) == (2, True), err


def wards(rows, rates, seed=0):
    """Each ward has a rate of its own, and all share how twelve signs move it."""
    rng, ward = np.random.default_rng(seed), np.arange(rows) % len(rates)
    signs = rng.normal(size=(rows, 12)).round(6)
    risk = special.expit(special.logit(rates)[ward] + 0.5 * signs.sum(1))
    frame = pd.DataFrame(signs).add_prefix("sign ")
    return frame.assign(ward=[f"ward {n}" for n in ward], label=1 * (rng.random(rows) < risk))


@may_warn(PROPOSED, EXACT_SUMS)
def test_a_sites_own_figures_equal_adapting_and_evaluating_by_hand():
    train, test = wards(300, [0.1, 0.8]), wards(200, [0.1, 0.8], seed=1)
    task = oneshotfl.init(train.drop(columns="ward"), "task.toml", exact=True)
    site = oneshotfl.simulate(train, test, partition="column:ward", task=task).by_site[0]
    files = [
        oneshotfl.train(rows, n, site=n, task=task, exact=True) for n, rows in train.groupby("ward")
    ]
    shared = oneshotfl.combine(files, "shared")
    adapted = oneshotfl.adapt(shared, train[::2], "adapted")
    for name, model in (("shared", shared), ("adapted", adapted)):
        by_hand, own = oneshotfl.evaluate(model, test[::2]), site.own[name]
        for figure in ("log_loss_interval", "roc_auc_interval", "accuracy_interval"):
            assert getattr(own, figure) == pytest.approx(getattr(by_hand, figure), abs=3e-3)
        assert own.gain == pytest.approx(site.own["alone"].log_loss - by_hand.log_loss, abs=1e-3)
    assert site.own["adapted"].gain > site.own["shared"].gain  # one level cannot suit both wards


@may_warn(PROPOSED)
def test_a_small_table_tests_each_row_once_and_more_seeds_add_no_rows(cli):
    wards(120, [0.4, 0.6]).to_csv("all.csv", index=False)
    options = {"partition": "column:ward", "baselines": False}
    once, twice = (oneshotfl.simulate("all.csv", seeds=seeds, **options) for seeds in ([0], [0, 1]))
    assert sum(run.combined.evaluation.rows for run in once.runs) == 120
    assert [site.own_rows for site in (*once.by_site, *twice.by_site)] == [60] * 4
    widths = [np.ptp(one.by_site[0].own["shared"].accuracy_interval) for one in (once, twice)]
    assert widths[1] > 0.8 * widths[0]


@may_warn(PROPOSED)
def test_the_verdict_is_about_the_sites_own_rows_and_needs_no_torch_or_pandas():
    wards(160, [0.5] * 4).to_csv("train.csv", index=False)
    wards(800, [0.5] * 4, seed=1).to_csv("test.csv", index=False)
    line = "simulate --train train.csv --test test.csv --partition column:ward --exact"
    out = python(
        "-c",
        "import sys; sys.modules.update(torch=None, pandas=None)\n"
        f"from oneshotfl.cli import main; main({line.split()})",
    ).stdout
    assert out.startswith("On the sites' own rows, joining helps")
    assert "beats a site's own at 4 of 4 sites" in out


def test_a_dealt_site_is_tested_on_rows_in_its_own_shares_of_the_classes():
    x, y = vectors("abc", 0, 60)
    result = oneshotfl.simulate((x, y), vectors("abc", 1, 40), partition="groups:a,b/b,c")
    for site in result.by_site:  # it has 60 rows of one class, and 30 of the shared one
        assert (site.own_rows, site.lacked_rows, site.lacked, site.lacked_adapted) == (60, 40, 1, 1)
        assert site.own["alone"].accuracy == 1


def test_a_warning_is_said_once_for_all_sites():
    for place, name in enumerate("abc"):
        text = wards(60, [0.5], place).drop(columns="ward").to_csv(index=False)
        Path(f"{name}.csv").write_text(text + f"{'1,' * 20}1\n" * (1 + place))
    sites, options = ["a.csv", "b.csv", "c.csv"], {"baselines": False, "skip_unreadable": True}
    said = told(oneshotfl.simulate, sites, wards(20, [0.5], 9), **options)
    (skipped,) = [line for line in said if "skipped" in line]
    assert skipped.startswith("a.csv: ")
    assert skipped.endswith("The same goes for b.csv, c.csv.")


@may_warn(PROPOSED, "people, by")
def test_a_patient_who_is_known_by_an_identifier_is_held_back_whole():
    rows = wards(40, [0.4, 0.6]).assign(patient_id=[f"P{n:04}" for n in range(40)])
    visits = pd.concat([rows, rows.assign(**{"sign 0": rows["sign 0"] + 1})] * 2)
    result = oneshotfl.simulate(visits, partition="column:ward", baselines=False)
    assert [run.combined.evaluation.rows for run in result.runs] == [40] * 4
    assert np.ptp(result.by_site[0].own["shared"].accuracy_interval) > 0.3  # as from 20 people


@may_warn(PROPOSED)
def test_each_run_has_its_own_figures_by_site_and_so_have_its_rows_of_the_csv():
    result = oneshotfl.simulate(wards(120, [0.4, 0.6]), partition="column:ward", baselines=False)
    each = [run.by_site[0] for run in result.runs]
    assert [site.test_rows for site in each] == [15] * 4
    assert len({site.joined for site in each}) > 1
    assert np.mean([site.joined for site in each]) == pytest.approx(result.by_site[0].joined)
    rows = [row for row in result.records() if row["model"] == "ward 0"]
    assert [row["joined"] for row in rows] == [site.joined for site in each]


def test_a_site_with_a_reversed_outcome_is_named_once():
    rows = wards(1800, [0.5] * 3)
    rows.loc[rows["ward"] == "ward 1", "label"] ^= 1
    said = told(oneshotfl.simulate, rows, partition="column:ward", baselines=False)
    (line,) = [line for line in said if "the other way round" in line]
    assert line.startswith("ward 1: ")
