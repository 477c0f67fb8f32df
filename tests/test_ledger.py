"""Second files: a site is told the total ε, and a receiver notices two files of one machine."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import EXACT_SUMS, FAINT_CLASSES, SMALL, may_warn, noise, told, write_task
from tables import rings
from test_groups import visits
from test_privacy import vectors

import oneshotfl
from oneshotfl.common import devices

pytestmark = [may_warn(FAINT_CLASSES), pytest.mark.usefixtures("true_keying")]


def total(data, **options):
    """What `train` says of earlier files."""
    return " ".join(w for w in told(oneshotfl.train, data, "site", **options) if "add up" in w)


def test_a_second_file_of_some_of_the_same_rows_is_told_the_total():
    x, y = vectors(800)
    assert not total((x[:400], y[:400]), epsilon=1)
    assert not total((x[600:], y[600:]), epsilon=5)
    words = total((x[350:600], y[350:600]), epsilon=2)
    assert "50 people in it already went into 1 other file" in words
    assert "ε = 3 and δ = 2e-05" in words
    # No one is in both of the first two files, so theirs do not add up.
    assert "3 other files on this machine. Budgets add up" in (words := total((x, y)))
    assert "ε = 13 and δ = 3e-05" in words


@may_warn(EXACT_SUMS)
def test_what_sends_no_noisy_file_spends_nothing(state):
    oneshotfl.check(vectors())
    oneshotfl.simulate(vectors(), vectors(seed=1), partition="iid", sites=2, baselines=False)
    oneshotfl.train(vectors(), "exact", exact=True)
    assert not (state / "budgets").exists()


@pytest.mark.parametrize("options", [{}, {"method": "msp", "epochs": 1}], ids=["ridge", "dp-sgd"])
def test_the_same_numbers_again_cost_nothing(options):
    assert not total(vectors(), **options)
    assert not total(vectors(), revision=2, **options)
    assert "1 other file on this machine" in (words := total(vectors(), epsilon=1, **options))
    assert "ε = 9 " in words


def test_a_gpu_that_does_none_of_the_work_costs_no_second_budget(monkeypatch):
    assert not total(vectors())
    monkeypatch.setattr(devices.torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices.torch.cuda, "device_count", lambda: 1)
    assert devices.choose_device("auto").type == "cuda"
    assert not total(vectors())


@pytest.mark.parametrize("group", [None, "patient"])
def test_new_visits_of_known_patients_count(group):
    options = {"task": oneshotfl.init(visits(), "task.toml", group="patient"), "group": group}
    options["task"].write_text(options["task"].read_text().replace('group = "patient"', ""))
    assert not total(visits(), **options)
    assert not total(visits(seed=1, first=40), **options)
    assert "10 people in it" in total(visits(seed=2, first=70), **options)


def test_people_without_a_name_match_no_one():
    task = oneshotfl.init(rings(), "task.toml")
    for seed in range(2):
        names = [f"P{seed}{n // 2:03}" for n in range(200)] + ["unknown"] * 20 + [""] * 20
        assert not total(rings(seed=seed).assign(patient_id=names), task=task)


def test_other_scales_and_another_order_do_not_hide_the_rows():
    assert not total(rings(), task=oneshotfl.init(rings(90), "one.toml"))
    backwards = rings().iloc[::-1, ::-1]
    task = oneshotfl.init(rings(90, seed=1).iloc[:, ::-1], "other.toml")
    assert "240 people in it already" in total(backwards, task=task)


def test_another_encoder_does_not_hide_the_pictures():
    data = noise(60), [0, 1] * 30
    assert not total(data, encoder=SMALL)
    assert "60 people in it already" in total(data, encoder="patches-centred-v1")


def answers(rows, columns, seed=0):
    """A table of yes and no, and its task."""
    cells = np.where(np.random.default_rng(seed).random((rows, columns + 1)) < 0.4, "yes", "no")
    names = [f"q{n}" for n in range(columns)]
    kinds = "".join(f'{n} = {{ type = "category", values = ["no", "yes"] }}\n' for n in names)
    task = write_task(f'classes = ["no", "yes"]\n[table.columns]\n{kinds}')
    return pd.DataFrame(cells, columns=[*names, "label"]), task


@pytest.mark.parametrize("columns", [3, 8, 30])
def test_coarse_tables_of_different_people_do_not_warn(columns):
    for seed, rows in enumerate([300, 300, 40, 2000]):
        table, task = answers(rows, columns, seed)
        assert not total(table, task=task)


@pytest.mark.parametrize("columns", [10, 30])
def test_a_table_of_yes_and_no_is_known_again_after_it_grew(columns):
    table, task = answers(600, columns)
    assert not total(table[:500], task=task)
    assert "ε = 16 " in total(table, task=task)


def test_the_record_identifies_no_one(state, tmp_path, monkeypatch):
    task, marks = oneshotfl.init(visits(), "task.toml", group="patient"), []
    for folder in (state, tmp_path / "another"):
        monkeypatch.setenv("ONESHOTFL_STATE", str(folder))
        oneshotfl.train(visits(), "site", task=task, site="Elm Street")
        (path,) = (folder / "budgets").iterdir()
        assert {one.name for one in folder.iterdir()} == {"budgets", "noise.key"}
        assert path.stat().st_mode & 0o077 in (0, 0o066)
        content = path.read_bytes()
        assert not any(word in content.lower() for word in (b"zoe", b"elm street", b"patient"))
        assert hashlib.sha256(b"'zoe qx0'").digest()[:8] not in content
        with np.load(path) as entry:
            assert set(entry) == {"terms", "row_marks", "person_marks"}
            marks.append(np.r_[entry["row_marks"], entry["person_marks"]])
    assert not len(np.intersect1d(*marks))  # so no mark can be tested without the site's key


def test_a_damaged_record_is_pointed_out_and_the_others_count(state):
    assert not total(vectors())
    (state / "budgets" / "cut.npz").write_bytes(b"PK")
    damaged, summed = told(oneshotfl.train, vectors(), "site", epsilon=1)
    assert "cut.npz: this record of an earlier budget is damaged" in damaged
    assert "ε = 9 " in summed


@pytest.mark.parametrize("folder", ["file/below", "x" * 300], ids=["unwritable", "unreadable"])
def test_a_state_folder_that_cannot_be_used_does_not_stop_the_file(folder, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ONESHOTFL_STATE", folder)
    key, budget = told(oneshotfl.train, vectors(), "site")
    assert "cannot be kept" in key
    assert "could not be recorded" in budget
    assert oneshotfl.inspect("site").card["privacy"]["epsilon"] == 8


@pytest.mark.parametrize(
    ("names", "machines", "is_noticed"),
    [
        ((None, None), "aa", True),
        (("north", None), "aa", True),
        (("north", "south"), "aa", False),
        ((None, None), "ab", False),
    ],
)
def test_combine_notices_unnamed_files_of_one_machine(names, machines, is_noticed, monkeypatch):
    for seed, (name, machine) in enumerate(zip(names, machines, strict=True)):
        monkeypatch.setenv("ONESHOTFL_STATE", machine)
        oneshotfl.train(vectors(seed=seed), f"site{seed}", site=name, epsilon=8 - seed)
    words = " ".join(told(oneshotfl.combine, ["site0", "site1"], "model"))
    assert ("site0, site1 were written on one machine" in words) == is_noticed


def test_an_origin_tells_nothing_of_the_rows_and_links_no_two_tasks():
    first, second, other = (
        oneshotfl.train(data, "site", **options).card["site"]["origin"]
        for data, options in [
            (vectors(), {}),
            (vectors(90, 3, seed=1), {}),
            (vectors(), {"task": write_task('aliases = { zero = "0" }')}),
        ]
    )
    assert first == second != other
