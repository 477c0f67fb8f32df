"""A site leaves classes out without moving its files."""

from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT_SUMS, SMALL, may_warn, noise, save_folders, write_task
from tables import rings

import oneshotfl
from oneshotfl import OneShotError

X = np.random.default_rng(0).normal(size=(62, 32))
Y = np.array(["cat", "dog", "a, b"] * 20 + ["owl"] * 2)


@pytest.mark.parametrize(
    "choice",
    [
        {"without": ["owl", "a, b"]},
        {"without": '"a, b", OWL'},
        {"classes": "cat,dog"},
        {"classes": ["cat", "dog", "owl"], "without": "owl"},
    ],
)
def test_the_file_is_the_one_that_those_rows_alone_give(choice):
    kept = np.isin(Y, ["cat", "dog"])
    plain = oneshotfl.train((X[kept], Y[kept]), "plain")
    assert oneshotfl.train((X, Y), "chosen", **choice).digest == plain.digest


def test_check_agrees_with_train_and_reads_no_file_of_a_class_left_out(cli):
    save_folders("photos", noise(42), ["cat", "dog"] * 20 + ["owl"] * 2)
    given = "photos", "--encoder", SMALL
    assert "--without CLASS" in cli("train", *given, "-o", "out", "--exact")[2]
    Path("photos/owl/broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    for flags in (["--without", "owl"], ["--classes", "cat,dog"]):
        assert cli("check", *given, *flags)[0] == 0
    assert cli("train", *given, "-o", "out", "--without", "owl")[0] == 0
    assert b"owl" not in Path("out").read_bytes()[:2000]


@may_warn(EXACT_SUMS)
def test_a_table_loses_the_rows_with_their_faults():
    frame = rings(240)
    task = oneshotfl.init(frame, "task.toml", encoder="table-linear-v1")
    frame["north"] = frame.north.astype(object).where(frame.label != "inner", "unreadable")
    file = oneshotfl.train(frame, "out", task=task, without="inner", exact=True)
    assert file.rows == frame.label[frame.label != "inner"].value_counts().to_dict()


@may_warn(EXACT_SUMS)
def test_the_task_gives_aliases_and_classes_that_this_site_lacks():
    task = write_task('classes = ["cat", "dog", "fox"]\n[aliases]\nkitten = "cat"')
    file = oneshotfl.train((X, Y), "out", task=task, classes="kitten,fox", exact=True)
    assert file.rows == {"cat": 20}


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"without": "owls"}, "--without: the arrays has no class 'owls'. Choose from"),
        ({"classes": "cat,dgo"}, "--classes: the arrays has no class 'dgo'"),
        ({"classes": "cat", "without": "cat"}, "leaves the arrays no rows"),
        ({"classes": ""}, "leaves the arrays no rows"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_refused(choice, words):
    with pytest.raises(OneShotError, match=words):
        oneshotfl.train((X, Y), "out", **choice)
