"""Each kind of data answers for itself, and an encoder is added in one place."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise
from tables import TASK, rings

import oneshotfl
from oneshotfl.common.arrays import unit_length
from oneshotfl.common.errors import OneShotError
from oneshotfl.common.names import printable
from oneshotfl.data import open_data, tables
from oneshotfl.data.modalities import modality_of
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.registry import BuiltIn
from oneshotfl.formats.task import Task, toml_value
from oneshotfl.methods.inputs import destroyer

TASKS = {
    "pictures": Task(),
    "table": TASK,
    "text": Task(table={"columns": {"text": {"type": "text"}}}),
    "embeddings": Task(embeddings=40),
}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_modality_agrees_with_its_encoders_its_outliers_and_its_task_file(task):
    modality = modality_of(task)
    for name in (modality.default_encoder, modality.exact_encoder):
        assert ENCODERS[name].form == task.form
    rows = torch.rand(4, *modality.row_shape)
    assert destroyer(task)(rows, np.random.default_rng(0)).shape == rows.shape
    assert Task(**tomllib.loads(modality.task_section({}))) == task


def test_one_entry_adds_an_encoder(monkeypatch):
    def corner(images):
        return unit_length(images[:, 0, :4, :4].reshape(-1, 16) - 0.5)

    monkeypatch.setitem(ENCODERS, "corner-v1", BuiltIn("pictures", lambda _: 16, lambda *_: corner))
    x, y = noise(40), np.arange(40) % 2
    x[y == 0, :4] = 0
    x[y == 1, :4] = 255
    task = oneshotfl.init(x, "task.toml", encoder="corner-v1")
    assert "layers-v2, layers-v1, corner-v1." in Path(task).read_text().replace("\n# ", " ")
    model = oneshotfl.combine(oneshotfl.train((x, y), "site", task=task), "model")
    assert oneshotfl.evaluate(model, (x, y)).accuracy == 1


def test_a_table_is_parsed_once(monkeypatch):
    parsed, read_sheet = [], tables.read_sheet

    def counting(path, *rest, **options):
        parsed.append(path)
        return read_sheet(path, *rest, **options)

    monkeypatch.setattr(tables, "read_sheet", counting)
    rings(60).to_csv("rings.csv", index=False)
    oneshotfl.init("rings.csv", "task.toml")
    assert len(parsed) == 1


def test_a_folder_is_not_embeddings(tmp_path):
    with pytest.raises(OneShotError, match="is a folder, and the task is for embeddings"):
        open_data(tmp_path, TASKS["embeddings"], labelled=False)


def test_a_toml_value_is_one_safe_line_that_reads_back():
    value = {"values": ['a"b\\', "two\nlines\t", "\x1b[0m\x7f\x85", "é\u202e"], "scale": 1e-7}
    text = toml_value(value)
    assert text == printable(text)
    assert tomllib.loads(f"key = {text}") == {"key": value}
