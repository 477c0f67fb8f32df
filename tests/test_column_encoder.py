"""`table-v3`, and the settings of the task that go with it: `levels` and `classifier`."""

import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import pictures, told, write_task
from tables import COLUMNS, HEADER, ROWS, clinic, opened, patients, rings

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.encoders import load_encoder
from oneshotfl.formats.task import Task, read_task

NUMBER = {"type": "number", "centre": 0, "scale": 1}


def encoded(rows, columns):
    task = Task(encoder="table-v3", table={"columns": columns})
    encoder = load_encoder(task, torch.device("cpu"))
    features = []
    told(lambda: features.append(pictures(opened(pd.DataFrame(rows), task, labelled=False))))
    features = encoder.encode(features[0]).numpy()
    assert features.shape[1] == encoder.features
    return features


def wide(rows, columns=700):
    values = np.sin(np.arange(rows * columns).reshape(rows, columns) ** 2.0)
    frame = pd.DataFrame(values).add_prefix("c")
    return frame, dict.fromkeys(frame.columns, NUMBER)


def test_every_feature_is_what_the_definition_says():
    columns = {
        "a": {"type": "number", "centre": 10, "scale": 4},
        "b": {"type": "number", "centre": 0.2, "scale": 1, "levels": [0, 1]},
        "c": {"type": "category", "values": ["x", "y", "z"]},
    }
    features = encoded({"a": [12, None], "b": [1, 0], "c": ["y", None]}, columns)
    no, yes = np.arcsinh([-0.2, 0.8]) / np.ptp(np.arcsinh([-0.2, 0.8]))
    step = (0.7 * (0.75 - no * yes + 2 / 3 + 0.05) + 1) ** -0.5
    expected = [
        [np.arcsinh(0.5), 0, yes, 0, -1 / 3, 2 / 3, -1 / 3, 0, 0, *[0] * 16],
        [0, 1, no, 0, -1 / 3, -1 / 3, -1 / 3, 1, 0, *[0] * 16],
    ] * np.array(step)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(min=1)
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_the_id_never_changes_its_meaning():
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(flag=[1, 2, None, 2], code=list("pq") * 2)
    frame.loc[1, "colour"] = "unlisted"
    columns = COLUMNS | {
        "flag": {"type": "number", "centre": 1.3, "scale": 1, "levels": [1, 2]},
        "code": {"type": "category"},
    }
    narrow, hashed = encoded(frame, columns), encoded(*wide(2))
    found = [part @ np.cos(np.arange(part.shape[1])) for part in (narrow, hashed)]
    assert (narrow.shape[1], hashed.shape[1]) == (2096, 1024)
    expected = [0.13891, 0.18265, -0.58066, 1.12084, 0.22494, 0.0178]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-4)


def test_no_row_is_longer_than_one():
    rows = {
        "weight": [1e30, -1e9, None, 100],
        "colour": ["red", "mauve", None, "red"],
        "seen": ["1900-01-01", "2099-12-31", None, "2015-01-01"],
        "note": ["word " * 500, "", "a", None],
    }
    for names in (COLUMNS, ["weight"], ["colour"], ["seen"], ["note"]):
        lengths = np.linalg.norm(encoded(rows, {name: COLUMNS[name] for name in names}), axis=1)
        assert (lengths <= 1 + 1e-6).all()


def test_a_flags_step_does_not_depend_on_its_rarity():
    steps = []
    for takers in (0, 3, 20, 100, 500, 990):
        frame = patients(1000).assign(drug=np.arange(1000) < takers).astype({"drug": int})
        told(oneshotfl.init, frame, "task.toml", encoder="table-v3", force=True)
        columns = read_task("task.toml").table.plain()["columns"]
        typical = {name: [of.get("centre", "east")] * 2 for name, of in columns.items()}
        steps.append(np.linalg.norm(np.diff(encoded(typical | {"drug": [0, 1]}, columns), axis=0)))
    np.testing.assert_allclose(steps[:-1], steps[0], rtol=0.03)
    assert steps[-1] > 0.8 * steps[0], "with too few zeros to list, 1 could go with 2"


def test_a_very_wide_table_is_hashed_and_keeps_its_distances():
    frame, columns = wide(6)
    features, values = encoded(frame, columns), np.arcsinh(frame.to_numpy())
    assert features.shape[1] == 1024
    ratios = np.linalg.norm(np.diff(features, axis=0), axis=1)
    ratios /= np.linalg.norm(np.diff(values, axis=0), axis=1)
    np.testing.assert_allclose(ratios, (0.7 * 0.75 * 700 + 1) ** -0.5, rtol=0.15)


def test_dates_are_close_in_one_season_and_on_one_weekday():
    days = [datetime.date(2015, 1, 1) + datetime.timedelta(n) for n in (0, 364, 367, 182)]
    column = {"type": "date", "centre": "2015-01-01", "scale": 10000}
    features = encoded({"seen": days}, {"seen": column})
    both, season, weekday = np.linalg.norm(features[1:] - features[0], axis=1)
    assert 5 * both < min(season, weekday)


def test_init_marks_yes_or_no_columns_and_says_what_that_means():
    frame = patients(400).assign(sex=[1, 2, 2, 2] * 100, grade=[0, 1, 2, 1] * 100)
    text = oneshotfl.init(frame, "task.toml").read_text()
    columns = read_task("task.toml").table.plain()["columns"]
    marked = {name: (of["levels"], of["scale"]) for name, of in columns.items() if "levels" in of}
    assert marked == {"smokes": ([0, 1], 1), "sex": ([1, 2], 1)}
    assert re.search("^#.* yes-or-no .* levels", text, re.M)


@pytest.mark.parametrize("levels", ["[1, 0]", "[1, 1]", "[0]", "[0, 1, 2]", "[0, 1e9]", '["a", 1]'])
def test_wrong_levels_are_refused(levels):
    column = f'a = {{ type = "number", centre = 0, scale = 1, levels = {levels} }}'
    with pytest.raises(OneShotError, match=r"^task\.toml: .*levels"):
        read_task(write_task(f"[table.columns]\n{column}"))


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (clinic(400), "linear"),
        (rings(), "quadratic"),
        (rings().replace({"label": {"outer": "inner"}}), "quadratic"),
        (rings().assign(east=[0, 1] * 120, north=[0, 0, 1, 1] * 60), "linear"),
    ],
    ids=["straight", "many classes", "curved", "flags"],
)
def test_init_chooses_the_classifier(frame, expected):
    task = read_task(oneshotfl.init(frame, "task.toml"))
    assert (task.encoder, task.classifier) == ("table-v3", expected)


def test_sites_must_agree_on_the_classifier():
    text = oneshotfl.init(rings(), "task.toml").read_text()
    other = write_task(text.replace('"quadratic"', '"linear"'), "other.toml")
    oneshotfl.train(rings(), "a", task="task.toml", site="a")
    oneshotfl.train(rings(seed=1), "b", task=other, site="b")
    with pytest.raises(OneShotError, match="classifier"):
        oneshotfl.combine(["a", "b"], "model")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"quadratic"', '"cubic"'),
        ('"table-v3"', '"table-v1"'),
        ('"shift" = .*', 'shift = { type = "text" }'),
        ('"ridge"\n(?s:.*?)classifier', '"fedov"\nepochs = 1\nclassifier'),
    ],
)
def test_a_classifier_that_cannot_be_is_refused(old, new):
    write_task(re.sub(old, new, oneshotfl.init(rings(), "task.toml").read_text()))
    with pytest.raises(OneShotError, match=r"^task\.toml: .*(classifier|quadratic)"):
        oneshotfl.train(rings(), "site", task="task.toml")
    assert not Path("site").exists()
