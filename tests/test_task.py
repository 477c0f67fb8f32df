from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, THREE_PICTURES, may_warn, noise, write_task
from tables import rings

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.formats.task import Task, read_task
from oneshotfl.methods import METHODS, family_of, settle_task

DATA = noise(6), ["secret-class"] * 6


@pytest.mark.parametrize("name", METHODS)
def test_init_writes_the_defaults_and_nothing_of_the_data(name):
    options = {"method": name, "exact": not family_of(name).can_be_private}
    path = oneshotfl.init(DATA, "task.toml", **options)
    assert settle_task(path)[0] == settle_task(None, **options)[0]
    encoders = {"ridge": "layers-v2", "fedncm": "layers-v2", "monoclass": "layers-small-v1"}
    assert read_task(path).encoder == encoders.get(name)
    assert "secret" not in path.read_text()


@pytest.mark.parametrize("name", ["ridge", "fedadav", "monoclass", "fedavg", "ensemble", "fedncm"])
def test_the_task_that_init_writes_for_a_table_is_accepted(name):
    path = oneshotfl.init(rings(), "task.toml", method=name, exact=True)
    assert settle_task(path, exact=True)[0].method == name


def test_every_commented_example_in_the_task_file_is_valid():
    text = oneshotfl.init(DATA, "task.toml", method="fedov").read_text()
    lines = [line[2:] if line[:2] == "# " and " = " in line else line for line in text.splitlines()]
    task, _ = settle_task(write_task("\n".join(lines)))
    assert (task.classes, task.aliases) == (("cat", "dog"), {"kitten": "cat"})
    assert (task.images.pixel_range, task.epochs) == ((0, 4095), 12)


@may_warn(THREE_PICTURES)
def test_init_checks_the_sample_and_takes_a_pixel_range():
    x = noise(3).astype(np.float32)
    with pytest.raises(OneShotError, match="pixel_range"):
        oneshotfl.init(x, "task.toml")
    path = oneshotfl.init(x, "task.toml", pixel_range=(0, 255))
    assert read_task(path).images.pixel_range == (0, 255)


def test_init_keeps_an_edited_task():
    write_task("# edits")
    with pytest.raises(OneShotError, match="--force"):
        oneshotfl.init(DATA, "task.toml")
    assert Path("task.toml").read_text() == "# edits"
    assert read_task(oneshotfl.init(DATA, "task.toml", force=True)).method == "ridge"


def test_a_task_saved_by_notepad_is_read():
    Path("task.toml").write_bytes(b'\xef\xbb\xbfmethod = "fedov"\r\nclasses = [1, "b"]\r\n')
    assert read_task("task.toml") == Task(method="fedov", classes=("1", "b"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("method = ridge", "not valid TOML.*line 1"),
        ("", "holds no settings"),
        ('method = ""', "cannot be blank"),
        ('methd = "ridge"', "no setting 'methd'"),
        ('method = "fedadv"', "Did you mean fedadav"),
        ("[images]\nmirror = 'yes'", "images.mirror"),
        ("[images]\npixel_range = [5, 5]", "images.pixel_range"),
        ("[images]\npixel_range = [0, inf]", "finite"),
        ('classes = ["cat", "cat"]', "one class twice"),
        ('[aliases]\na = "b"\nb = "c"', "itself an alias"),
        ('[aliases]\na = "b"\nA = "c"', "stands for two classes"),
        ("epochs = 3", "does not apply to the method ridge"),
        ('method = "fedov"\nepochs = 0', "'epochs' cannot be 0"),
        ('method = "fedov"\n[groups]\ng = ["a"]', "does not apply to the method fedov"),
        ('method = "fedov"\nencoder = "patches-v1"\nnetwork = "lenet"', "lenet takes pictures"),
        ('method = "fedov"\nnetwork = "head"', "Give --encoder too"),
        ('method = "fedov"\npreset = "remedied"', "no fedov preset 'remedied'"),
        ('method = "rotpred"\nencoder = "patches-v1"', "rotpred turns or changes pictures"),
        ('method = "msp"\nencoder = "patches-v1"\n[recipe]\nshift = 2', "shift changes pictures"),
        ('method = "monoclass"\n[groups]\ng = ["a"]\nh = ["A"]', "one class twice"),
        ('encoder = "layer-v1"', "Did you mean layers-v1.*Hugging Face"),
        (f'fingerprint = "{"0" * 64}"', "fingerprint, but names layers-v2"),
        ('method = "fedov"\n[recipe]\nlearning_rat = 1', "Did you mean learning_rate"),
        ('method = "fedov"\n[recipe]\nscore = "rotation"', "no score 'rotation'"),
    ],
)
def test_a_wrong_task_is_refused_by_name(text, cause):
    with pytest.raises(OneShotError, match=rf"^task\.toml: .*{cause}"):
        oneshotfl.train(DATA, "out", task=write_task(text))
    assert not Path("out").exists()


def test_an_option_cannot_contradict_what_sites_share():
    with pytest.raises(OneShotError, match="sets method to fedov, but --method says ridge"):
        read_task(write_task('method = "fedov"'), method="ridge")
    assert read_task(write_task("epochs = 9"), epochs=2).epochs == 2


def test_a_class_list_catches_a_misspelt_class():
    task = write_task(f'encoder = "{SMALL}"\nclasses = ["cat", "dog"]')
    with pytest.raises(OneShotError, match="does not list: secret-class"):
        oneshotfl.train(DATA, "out", task=task)
    # A site's own spelling, and which classes it lacks, would tell of its people.
    assert oneshotfl.train((noise(6), ["CAT"] * 6), "out", task=task).classes == ["cat", "dog"]
