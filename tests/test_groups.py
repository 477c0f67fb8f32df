"""Groups: how they are read, that they stay whole, and that one is the unit of privacy."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    DROWNED,
    EXACT_SUMS,
    FAINT_CLASSES,
    may_warn,
    noise,
    write_task,
)
from PIL import Image

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.data import open_data, sourced
from oneshotfl.formats.task import Task
from oneshotfl.lab.partitions import sample_rows
from oneshotfl.methods.score_table import held_out_rows
from oneshotfl.networks.training import private
from oneshotfl.privacy.accountant import Accountant, Released

RNG = np.random.default_rng


def visits(people=40, each=6, seed=0, first=0):
    rng = RNG(seed)
    age, height = rng.integers(20, 90, people), rng.integers(150, 200, people)
    frame = pd.DataFrame({"age": age, "height": height, "label": np.where(age > 55, "ill", "well")})
    frame["patient"] = [f"Zoe Qx{first + n}" for n in range(people)]
    frame = frame.loc[frame.index.repeat(each)].reset_index(drop=True)
    return frame.assign(marker=rng.normal(3, 1, len(frame)).round(2))


def vectors(people=60, each=4, seed=0, first=0):
    """x, y and groups. The rows of a group are no more alike than those of its class."""
    owners = np.arange(people).repeat(each)
    x = RNG(seed).normal(size=(len(owners), 32)) + 3 * np.eye(32)[owners % 2]
    return x, owners % 2, np.array([f"Zoe{first + n}" for n in owners])


def saved(name, x, y, groups):
    np.savez(name, x=x, y=y, patient=groups)
    return name


def album(people=12, each=3):
    """Class folders of files such as p3_1.png."""
    names = [f"{'ab'[n % 2]}/p{n}_{view}.png" for n in range(people) for view in range(each)]
    for name, picture in zip(names, noise(len(names)), strict=True):
        Path("album", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(Path("album", name))
    return pd.DataFrame({"file": names, "who": [name[2:].split("_")[0] for name in names]})


def labels_of(data, group, task=None, **options):
    task = task or Task()
    return open_data(sourced(data, group=group, **options), task, labelled=True).labels


@pytest.mark.parametrize("group", [r"^(p\d+)_", r"p\d+", r"/(\w+)_", "who"])
def test_pictures_are_grouped_by_a_pattern_or_by_a_list(group):
    listed = album()
    if group == "who":  # with no labels, so the people must not become the classes
        listed.to_csv("album/list.csv", index=False)
    labels = labels_of("album", group)
    assert (labels.classes, labels.units()) == (("a", "b"), (6, 6))
    assert labels.groups.sizes().tolist() == [3] * 12


def test_a_list_gives_both_labels_and_groups():
    album().assign(finding=["x"] * 9 + ["y"] * 27).to_csv("album/list.csv", index=False)
    assert labels_of("album/list.csv", "who").units() == (3, 9)


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ("patient", "no list with a column 'patient'"),
        ("(p", "not a regular expression"),
        (r"(p1)_", "33 of its 36 files cannot be read"),
        (["a"] * 36, "cannot be matched"),
    ],
)
def test_pictures_without_their_groups_are_refused(group, words):
    album()
    with pytest.raises(OneShotError, match=words):
        oneshotfl.train("album", "out", group=group)


def test_a_picture_in_two_groups_is_a_fault():
    listed = album()
    pd.concat([listed, listed[:1].assign(who="other")]).to_csv("album/list.csv", index=False)
    with pytest.raises(OneShotError, match="listed before, in another group"):
        labels_of("album", "who")


def test_a_table_without_its_groups_is_refused():
    frame = visits()
    task = oneshotfl.init(frame, "task.toml", group="patient")
    for data, options, words in [
        (frame.drop(columns="patient"), {}, "has no column 'patient'"),
        (frame.assign(patient=frame.patient.where(frame.index != 7)), {}, "row 7: has no group"),
        (frame, {"group": "label"}, "cannot be the group too"),
        (frame, {"group": "age"}, "one of the task's columns"),
        (frame, {"group": [1, 2]}, "240 rows, but its groups have shape"),
    ]:
        with pytest.raises(OneShotError, match=words):
            oneshotfl.train(data, "out", task=task, **options)


def test_spellings_of_one_name_are_one_group():
    x, y = noise(6), [0] * 6
    assert len(labels_of((x, y), ["Ann Lee", " ann  lee", "07", 7, 7.0, "Bo"]).groups) == 3


@pytest.mark.parametrize("title", ["patient", "Subject ID", "Kunde"])
def test_init_keeps_people_out_of_the_task_and_suggests_a_group(title):
    with pytest.warns(OneShotWarning, match=f"'{title}' is left out.* --group '?{title}"):
        task = oneshotfl.init(visits().rename(columns={"patient": title}), "task.toml")
    assert "zoe" not in task.read_text().lower()


def test_init_keeps_categories_that_are_not_people():
    rng, frame = RNG(0), visits().drop(columns="patient")
    frame["patient"] = rng.choice(["in", "out", "day"], len(frame))
    frame["clinic name"] = rng.choice(list("abcdefghijklmnop"), len(frame))
    columns = tomllib.loads(oneshotfl.init(frame, "task.toml").read_text())["table"]["columns"]
    assert {"patient", "clinic name"} <= set(columns)


@may_warn(DROWNED)
def test_the_file_states_the_unit_and_holds_no_name(cli):
    visits().to_csv("visits.csv", index=False)
    assert cli("init", "visits.csv", "-o", "task.toml", "--group", "patient")[0] == 0
    shown = " ".join(cli("train", "visits.csv", "-o", "a", "--task", "task.toml")[1].split())
    count = sum(oneshotfl.inspect("a").rows.values())
    assert f"from {count} groups" in shown
    assert count == pytest.approx(40, abs=10)
    assert "240 rows of 40 groups" in cli("check", "visits.csv", "--task", "task.toml")[1]
    assert "private for each group" in " ".join(cli("inspect", "a")[1].split())
    model = oneshotfl.combine("a", "model")
    assert model.card["privacy"]["unit"].startswith("one group")
    assert all(b"zoe" not in Path(name).read_bytes().lower() for name in ("a", "model"))
    # New rows need no such column.
    assert oneshotfl.evaluate(model, visits(seed=1).drop(columns="patient")).rows == 240


def test_a_model_of_grouped_and_ungrouped_sites_claims_neither_unit():
    x, y, groups = vectors()
    files = [
        oneshotfl.train((x, y), "a", group=groups),
        oneshotfl.train(vectors(seed=1)[:2], "b", group="none"),
    ]
    assert "row or group" in oneshotfl.combine(files, "model").card["privacy"]["unit"]


def people_under(group, frame):
    task = oneshotfl.init(visits(), "task.toml", group="patient", force=True)
    task.write_text(task.read_text().replace('"patient"', f'"{group}"'))
    return oneshotfl.check(frame, task=task).groups


def test_a_tasks_group_may_join_people_but_not_divide_them():
    frame = visits().assign(visit=np.arange(240), family=np.arange(240) // 12)
    assert people_under("family", frame) == 20
    assert people_under("visit", frame) == 40
    # Rows of no known person are as the task groups them.
    frame = frame.assign(visit=frame.visit // 3, patient=frame.patient.where(frame.index >= 6))
    assert people_under("visit", frame) == 39 + 2


def test_a_tasks_group_that_cuts_across_people_needs_the_sites_choice():
    """One shared group must not be enough to count the others' visits singly."""
    frame = visits().assign(visit=np.r_[np.arange(239), 0])
    with pytest.raises(OneShotError, match=r"'visit' divides some of the people.*--group"):
        people_under("visit", frame)
    task = oneshotfl.init(visits(), "own.toml", group="patient")
    assert oneshotfl.check(frame, task=task, group="visit").groups == 239


def test_a_class_of_few_groups_is_refused_however_many_rows_it_has():
    x, y, groups = vectors(people=8, each=30)
    with pytest.raises(OneShotError, match=r"under 5 groups .* 0 \(4 groups\)"):
        oneshotfl.train((x, y), "a", group=groups, exact=True)


def releases(monkeypatch, data, **options):
    """What each release was given."""
    given, real = {}, Accountant.release

    def release(accountant, name, values, *terms):
        given[name] = np.asarray(values)
        return real(accountant, name, values, *terms)

    monkeypatch.setattr(Accountant, "release", release)
    info = oneshotfl.train(saved("data.npz", *data), "out", group="patient", **options)
    assert info.card["privacy"]["unit"].startswith("one group")
    return given


def with_an_outlier(x, y, groups, classes=(0,)):
    """One more patient, with 500 equal rows that point away from everyone's."""
    far = np.tile(-np.eye(32)[0], (500, 1))
    return np.r_[x, far], np.r_[y, np.resize(classes, 500)], np.r_[groups, ["Max"] * 500]


@may_warn(FAINT_CLASSES)
@pytest.mark.slow
def test_a_private_network_takes_one_row_of_a_group_in_each_step_and_table(monkeypatch):
    x, y, groups = with_an_outlier(*vectors(people=200), classes=(2,))
    drawn, real = [], private.row_gradients

    def row_gradients(network, losses, rows):
        drawn.append(rows)
        return real(network, losses, rows)

    monkeypatch.setattr(private, "row_gradients", row_gradients)
    task = write_task("classes = [0, 1, 2]\n[recipe]\nbatch_size = 100")
    given = releases(monkeypatch, (x, y, groups), task=task, method="msp", epsilon=8, epochs=8)
    # One patient's 500 rows do not bring a class into the list.
    assert oneshotfl.inspect("out").classes == ["0", "1"]
    assert given["table.msp"].sum() == pytest.approx(200)
    assert all(len(set(groups[rows])) == len(rows) for rows in drawn)
    assert np.mean([len(rows) for rows in drawn]) > 50
    assert len(set(np.concatenate(drawn))) > 400  # and not always the same row


@may_warn(EXACT_SUMS)
def test_exact_sums_weigh_a_group_as_one_row():
    x, y, groups = vectors(each=1)
    again = np.arange(60).repeat(RNG(0).integers(1, 9, 60))
    one, many = (
        oneshotfl.statistics(oneshotfl.train((x[at], y[at]), name, exact=True, group=groups[at]))
        for name, at in (("one", np.arange(60)), ("many", again))
    )
    for name in ("gram", "class_sums", "counts"):
        torch.testing.assert_close(getattr(many, name), getattr(one, name))


@pytest.mark.parametrize("form", ["table", "npz", "list", "pattern", "values"])
def test_split_keeps_groups_whole_and_their_names_with_them(form):
    task, group, people = None, "patient", 40
    if form == "table":
        data = visits()
        task = oneshotfl.formats.task.read_task(oneshotfl.init(data, "t.toml", group=group))
    elif form in ("npz", "values"):
        x, y, names = vectors(40)
        data, task = saved("data.npz", x, y, names), Task(embeddings=32)
        data, group = ((x, y), names) if form == "values" else (data, group)
    else:
        listed, data, group, people = album(), "album", "who" if form == "list" else r"(p\d+)", 12
        if form == "list":
            listed.to_csv("album/list.csv", index=False)
    sites = oneshotfl.split(data, "sites", partition="iid", sites=3, group=group)
    setting = "given_groups" if form == "values" else group
    held = [set(labels_of(site.path, setting, task).groups.names) for site in sites]
    assert sum(map(len, held)) == len(set.union(*held)) == people


def test_rows_are_held_out_and_sampled_in_whole_groups():
    _, y, groups = vectors(people=100)
    y[::7] = 2  # so that groups have several classes
    labels = labels_of((noise(400), y), groups)
    released = Released(counts=np.array([200.0]))
    for rows in (
        held_out_rows(labels, "held-out", released, RNG(0)),
        sample_rows(labels, 40, RNG(0)),
    ):
        assert 30 <= len(groups[rows]) == 4 * len(set(groups[rows])) <= 40


@may_warn(EXACT_SUMS)
def test_simulated_sites_train_on_whole_groups():
    test = visits(seed=1, first=100).drop(columns="patient")
    task = oneshotfl.init(visits(), "task.toml", group="patient")
    options = {"partition": "iid", "sites": 2, "baselines": False, "exact": True}
    oneshotfl.simulate(visits(80), test, task=task, output="run", **options)
    files = Path("run/work/sites").iterdir()
    assert [sum(oneshotfl.inspect(file).rows.values()) for file in files] == [40, 40]


@pytest.mark.slow
def test_an_audit_tests_one_row_of_each_group_that_training_never_had():
    file = oneshotfl.train(saved("used.npz", *vectors()), "a", group="patient")
    unused = saved("unused.npz", *vectors(seed=1, first=30))
    with pytest.warns(OneShotWarning, match="left out 120 rows of groups that training also had"):
        assert oneshotfl.audit(file, "used.npz", unused, effort=0).rows == 30
