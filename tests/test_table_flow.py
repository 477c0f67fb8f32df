"""Tables, text and embeddings, through every command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DROWNED, EXACT_SUMS, NO_ROTATION, may_warn, noise, write_task
from tables import rings, saved

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.encoders.tables import TableEncoder
from oneshotfl.formats.columns import Table
from oneshotfl.formats.task import read_task
from oneshotfl.networks.training.outliers import TableOutliers

SMALL = "table-small-v1"
TOPICS = {
    "bank": "card payment account transfer balance loan fee",
    "food": "pizza soup bread cheese recipe oven salad",
    "rain": "cloud storm umbrella wind forecast thunder wet",
}


def texts(rows=90, seed=0):
    rng, labels = np.random.default_rng(seed), [*TOPICS] * (rows // 3)
    filler = ["the", "my", "about", "please", "today"]
    drawn = ([*rng.choice(TOPICS[name].split(), 3), *rng.choice(filler, 3)] for name in labels)
    return [" ".join(rng.permutation(words)) for words in drawn], labels


def by_class(frame, **options):
    files = [
        oneshotfl.train(rows, f"{name}.safetensors", site=name, **options)
        for name, rows in frame.groupby("label")
    ]
    return oneshotfl.combine(files, "model.safetensors")


def test_init_proposes_types_and_says_what_it_reveals(cli):
    rows = 140
    frame = pd.DataFrame(
        {
            "Patient ID": [f"P{n:03}" for n in range(rows)],
            "row": range(rows),
            "dose": [f"{n % 7},5" for n in range(rows)],
            "postcode": ["01234", "20095"] * 70,
            "ward": ["east"] * 121 + ["secret wing"] * 19,
            "admitted": [f"{n % 28 + 1}/03/2021" for n in range(rows)],
            "notes": [f"private remark number {n}" for n in range(rows)],
            "code": ["J10", "A09", "A09", "J10"] * 35,
            "empty": "",
            "Diagnosis": ["flu", "bug", "bug", "flu"] * 35,
        }
    )
    frame.to_csv("sample.csv", sep=";", index=False)
    code, out, messages = cli("init", "sample.csv", "--label", "diagnosis", "-o", "task.toml")
    assert code == 0
    assert read_task("task.toml").table.plain()["columns"] == {
        "dose": {"type": "number", "centre": 4, "scale": 2.4, "range": [-30, 40]},
        "postcode": {"type": "category", "values": ["1234", "20095"]},
        "ward": {"type": "category", "values": ["east"]},
        "admitted": {"type": "date", "centre": "2021-03-01", "scale": 30},
        "notes": {"type": "text"},
    }
    for part in ("centre and spread for 2 columns", "rounded ranges", "3 category values"):
        assert part in " ".join(out.split())
    for reason in ("'row' is left out", "ID' is left out", "repeats the label", "is blank"):
        assert reason in messages
    written = Path("task.toml").read_text()
    assert [word for word in ("secret", "private", "flu", "P001") if word in written] == []


def test_a_stray_word_does_not_turn_numbers_into_categories():
    frame = rings(30).astype({"east": object})
    frame.loc[4, "east"] = "broken"
    with pytest.raises(OneShotError, match="row 4: 'broken' in the column 'east' is not a number"):
        oneshotfl.init(frame, "task.toml")


def test_odd_column_names_survive_the_task_file():
    name = 'a "b"\n\x1b[2J {c} \\ 😀'
    oneshotfl.init(rings(30).rename(columns={"east": name}), "task.toml")
    assert name in read_task("task.toml").table.columns
    assert "\x1b" not in Path("task.toml").read_text(encoding="utf-8")


@pytest.mark.slow
@may_warn(EXACT_SUMS, NO_ROTATION)
@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"encoder": SMALL, "exact": True}, 0.97),
        ({"method": "fedadav", "exact": True}, 0.8),
        ({"method": "monoclass", "exact": True}, 0.8),
        ({"method": "fedov", "encoder": SMALL, "epochs": 20, "exact": True}, 0.6),
    ],
)
def test_one_class_sites_learn_what_no_line_separates(options, least):
    task = oneshotfl.init(rings(60), "task.toml", **options)
    rows = 2400 if options.get("method") == "fedov" else 240  # its heads need many more
    model = by_class(rings(rows), task=task, exact=True)
    assert oneshotfl.evaluate(model, rings(seed=1)).accuracy >= least


def test_with_enough_rows_they_learn_it_through_the_default_noise():
    model = by_class(rings(3000), task=oneshotfl.init(rings(60), "task.toml"))
    assert oneshotfl.evaluate(model, rings(seed=1)).accuracy > 0.9


@may_warn(EXACT_SUMS)
def test_a_table_model_predicts_flags_calibrates_and_distils(cli):
    task = oneshotfl.init(rings(60), "task.toml", encoder=SMALL)
    model = by_class(rings(), task=task, exact=True)
    new = rings(3, seed=2).assign(key=["=a", "b", "c"]).drop(columns="label")
    new.loc[2, "north"] = 400
    new.to_csv("new.csv", index=False)
    lines = [
        line.split(",") for line in cli("predict", model.path, "new.csv", "--id", "key")[1].split()
    ]
    assert [line[:2] for line in lines[1:3]] == [["'=a", "inner"], ["b", "middle"]]
    assert lines[3][3] == "true"
    test = rings(seed=1).rename(columns={"label": "truth"})
    student = oneshotfl.distill(
        model, rings(600, 3), "student", calibrate=test, test=test, label="truth"
    )
    assert student.comparison[-1].accuracy > 0.9
    assert student.card["calibration"]["rows"] == 240


def test_rotation_is_dropped_or_refused_and_says_so():
    task = oneshotfl.init(rings(60), "task.toml", method="fedadav", epochs=1)
    with pytest.warns(OneShotWarning, match="Rotation applies only to pictures"):
        file = oneshotfl.train(rings(120), "site", task=task)
    assert any("Rotation does not apply" in line for line in file.holds)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "rotpred"}, "turns or changes pictures, and this task is for a table"),
        ({"method": "fedov", "network": "lenet"}, "lenet takes only pictures"),
        ({"encoder": "layers-v1"}, "layers-v1 does not take a table"),
        ({"mirror": True}, "applies only to pictures"),
    ],
)
def test_what_is_for_pictures_is_refused_for_tables(options, cause):
    with pytest.raises(OneShotError, match=cause):
        oneshotfl.init(rings(30), "task.toml", **options)


def test_forms_are_never_mixed(federation):
    with pytest.raises(OneShotError, match=r"is a table.*oneshotfl init DATA --label"):
        oneshotfl.train(rings(30), "site")
    with pytest.raises(OneShotError, match="is a table, and the task or model is for pictures"):
        oneshotfl.predict(federation("ridge").model, saved(rings(9).to_csv()))
    task = oneshotfl.init(rings(30), "task.toml", encoder=SMALL)
    with pytest.raises(OneShotError, match="no column names"):
        oneshotfl.train((noise(9), [0] * 9), "site", task=task)
    with pytest.raises(OneShotError, match="data of the form table"):
        oneshotfl.combine(
            [*federation("ridge").files, oneshotfl.train(rings(90), "site", task=task)], "model"
        )


@may_warn(DROWNED, "far outside the task's scale")
def test_sites_with_other_scales_do_not_combine_but_the_order_of_columns_is_free():
    lines = [f'{name} = {{ type = "number", centre = 0, scale = 2 }}' for name in ("east", "north")]

    def site(name, columns):
        task = write_task(f'encoder = "{SMALL}"\n[table.columns]\n' + "\n".join(columns))
        return oneshotfl.train(rings(90, seed=len(name)), name, task=task)

    files = [site("a", lines), site("bb", lines[::-1])]
    assert oneshotfl.combine(files, "model").classes == ["inner", "middle", "outer"]
    with pytest.raises(OneShotError, match=r"^ccc: .*the column 'north'.*same --task file"):
        oneshotfl.combine([*files, site("ccc", [lines[0], lines[1].replace("2", "3")])], "model")


@pytest.mark.slow
def test_split_and_simulate_take_a_table(cli):
    frame = rings().assign(remark="=1+1")
    frame.to_csv("train.csv", sep=";", decimal=",", index=False)
    sites = oneshotfl.split("train.csv", "sites", partition="classes:1", sites=3)
    parts = pd.concat(pd.read_csv(site, sep=";", dtype=str) for site in sites)
    assert sorted(parts["east"]) == sorted(pd.read_csv("train.csv", sep=";", dtype=str)["east"])
    assert set(parts["remark"]) == {"'=1+1"}
    rings(seed=1).assign(remark="=1+1").to_parquet("test.parquet")
    command = "simulate --train train.csv --test test.parquet --partition classes:1 --sites 3"
    command += " --exact"
    code, out, messages = cli(*command.split(), "--json", "--encoder", SMALL, "--distill", "0.3")
    assert (code, "as init would propose" in messages) == (0, True), messages
    assert json.loads(out)["accuracy"] > 0.9


@pytest.mark.slow
@may_warn(EXACT_SUMS)
@pytest.mark.parametrize(
    "options", [{"encoder": SMALL, "exact": True}, {"method": "fedov", "epochs": 30, "exact": True}]
)
def test_text_needs_no_task_and_sends_no_words(options):
    lines, labels = texts(180)
    for row, (line, label) in enumerate(zip(lines, labels, strict=True)):
        Path(label, label).mkdir(parents=True, exist_ok=True)
        Path(label, label, f"{row}.txt").write_text(line)
    files = [oneshotfl.train(name, f"{name}.site", **options) for name in TOPICS]
    assert b"umbrella" not in files[2].path.read_bytes()
    model = oneshotfl.combine(files, "model")
    assert oneshotfl.evaluate(model, texts(seed=1)).accuracy > 0.95
    assert oneshotfl.predict(model, ["Thunderstorms!", "two PIZZAS"]).labels == ["rain", "food"]
    assert oneshotfl.predict(model, "food").ids[:2] == ["food/1.txt", "food/4.txt"]


@may_warn(EXACT_SUMS)
def test_text_and_numbers_count_together():
    lines, topics = texts(180)
    size = np.random.default_rng(0).uniform(1, 2, 180) * np.tile([1, -1], 90)
    label = [f"{topic} {'up' if s > 0 else 'down'}" for topic, s in zip(topics, size, strict=True)]
    frame = pd.DataFrame({"words": lines, "size": size, "label": label})
    task = oneshotfl.init(frame, "task.toml", encoder=SMALL)
    model = by_class(frame[:120], task=task, exact=True)
    assert oneshotfl.evaluate(model, frame[120:]).accuracy > 0.9


@pytest.mark.parametrize("options", [{}, {"method": "monoclass", "epochs": 20, "exact": True}])
def test_embeddings_work_as_arrays(options):
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    x = rng.normal(size=(3, 48))[y] + rng.normal(0, 0.5, (150, 48))
    np.savez("site.npz", x=x[:90], y=y[:90])
    np.save("new.npy", 7 * x[90:])
    model = oneshotfl.combine(oneshotfl.train("site.npz", "site", **options), "model")
    assert oneshotfl.predict(model, "new.npy").labels == [str(label) for label in y[90:]]
    student = oneshotfl.distill(model, x[:90], "student", epochs=20)
    assert oneshotfl.evaluate(student, (x, y)).accuracy > 0.95
    with pytest.raises(OneShotError, match="N × 48 embeddings"):
        oneshotfl.predict(model, x[:, :40])


def test_measurements_in_a_bare_array_are_pointed_out():
    with pytest.warns(OneShotWarning, match="If they are measurements"):
        oneshotfl.train((rings(30)[["east", "north"]].to_numpy(), [0] * 30), "site")


MIXED = Table(
    columns={
        "a": {"type": "category", "values": ["x", "y"]},
        "b": {"type": "date", "centre": "2020-01-01", "scale": 9},
        "c": {"type": "number", "centre": 0, "scale": 1},
        "d": {"type": "text"},
    }
)


def test_encoded_rows_are_at_most_of_unit_length():
    rows = 50 * torch.randn(9, MIXED.width)
    rows[0, MIXED.structured_width :] = 0
    lengths = TableEncoder(MIXED, 1024)(rows).norm(dim=1)
    torch.testing.assert_close(lengths, torch.tensor([0.5**0.5] + [1] * 8))


def test_outliers_are_rows_that_a_table_could_hold():
    rows = torch.zeros(500, MIXED.width)
    rows[:, 0], rows[:, 29:] = 1, 1 / 64
    made = TableOutliers(MIXED)(rows, np.random.default_rng(0))
    assert (made[:, :19].sum(1) == 1).all()
    assert (made[:, 2:18] == 0).all()
    assert 0.2 < (made[:, 27] != 0).float().mean() < 0.5
    torch.testing.assert_close(made[:, 29:].norm(dim=1), torch.ones(500))
