"""What the first release promised still holds. Later code may add to it, and do nothing else.

The fixtures were written by that release, through tools/record_release.py. Never write them again.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import promises
import pytest
from helpers import EXACT_SUMS, FAINT_CLASSES, NO_ROTATION, SMALL, may_warn, noise, python
from tables import rings

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common.folders import cache_folder, state_folder
from oneshotfl.formats.container import open_file
from oneshotfl.privacy.masks import unmasked_total

RELEASE = Path(__file__).parent / "fixtures" / "release-1"
PROMISED = json.loads((RELEASE / "promises.json").read_text())


@pytest.fixture
def machine(monkeypatch):
    """The working folder and the state folder, as the first release left them."""
    monkeypatch.setenv("ONESHOTFL_STATE", "state")
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    for key in Path().glob("*.key"):
        key.chmod(0o600)


def forget(*patterns):
    for folder in [folder for pattern in patterns for folder in Path().glob(pattern)]:
        shutil.rmtree(folder)


def masked(site, data):
    return oneshotfl.train(data, "new", task="masked.toml", site=site, key=f"{site}.key")


@pytest.fixture(scope="module")
def interface():
    return promises.python_interface()


@pytest.mark.parametrize("name", PROMISED["calls"])
def test_every_call_means_what_it_meant(interface, name):
    then, now = PROMISED["calls"][name], interface["calls"][name]
    needed = {one["name"] for one in then if "default" not in one}  # these may gain a default
    now = [
        {key: value for key, value in one.items() if key != "default" or one["name"] not in needed}
        for one in now
    ]
    positional = [one for one in then if "POSITIONAL" in one["kind"]]
    assert now[: len(positional)] == positional
    assert [one for one in then if one not in now] == []
    if not name.endswith(".__init__") or name.startswith(("Classifier", "OneShot")):
        # Results are made by us, and so may gain fields that have no default.
        assert [one for one in now if one not in then and "default" not in one] == []


@pytest.mark.parametrize("name", PROMISED["members"])
def test_every_class_keeps_its_fields_and_methods(interface, name):
    assert set(PROMISED["members"][name]) <= set(interface["members"][name])


def test_every_command_keeps_its_arguments_and_flags():
    commands = promises.command_line()
    for name, then in PROMISED["commands"].items():
        now = commands[name]
        for key, was in then.items():  # a flag may have become optional, or may now be repeated
            freer = {field: now[key][field] for field in ("required", "repeats")}
            assert now[key] == was | freer, name
            assert was["required"] or not freer["required"], name
            assert freer["repeats"] or not was["repeats"], name
        assert [key for key in now if key not in then and now[key]["required"]] == [], name


@may_warn(NO_ROTATION)
def test_new_cards_have_every_key_that_they_had():
    for kind, keys in promises.cards().items():
        assert set(PROMISED["cards"][kind]) <= set(keys), kind


@pytest.mark.parametrize("task", PROMISED["agreed"])
def test_a_task_gives_the_text_from_which_masks_were_derived(task):
    assert promises.agreed(RELEASE / task) == PROMISED["agreed"][task]


def test_masks_and_their_records_are_the_same_to_the_byte(machine):
    forget("state", "*.key.used")
    assert promises.masked_example("table.toml", "b.key") == PROMISED["masked"]
    assert promises.records() == PROMISED["records"]


@may_warn(EXACT_SUMS)
def test_a_masked_run_that_was_begun_can_be_completed(machine):
    files = ["a.safetensors", "b.safetensors", masked("c", promises.rows(2)).path]
    total = unmasked_total(open_file(file) for file in files)
    # A mask that had not cancelled would leave values of about 10¹⁰.
    assert max(np.abs(part).max() for part in total.values()) < 1e4
    model = oneshotfl.combine(files, "total", roster="roster.toml")
    for kind in range(3):
        assert set(oneshotfl.predict(model, promises.rows(kind, seed=2)[0]).labels) == {str(kind)}


@pytest.mark.parametrize("lost", ["state", "*.key.used"])
def test_either_record_still_bars_masks_that_were_used(machine, lost):
    forget(lost)
    with pytest.raises(OneShotError, match="were used on other sums"):
        masked("a", promises.rows(0, seed=2))


@may_warn(FAINT_CLASSES)
def test_a_budget_that_was_spent_still_counts(machine):
    with pytest.warns(OneShotWarning, match="300 people in it already went into 1 .*ε = 5 "):
        oneshotfl.train(promises.rows(0, seed=1), "new", epsilon=2)
    assert len(list(Path("state/budgets").glob("*.npz"))) == 2


def test_the_state_and_the_cache_are_where_they_were(monkeypatch):
    monkeypatch.delenv("ONESHOTFL_STATE")
    monkeypatch.delenv("ONESHOTFL_CACHE")
    assert state_folder() == Path.home() / ".local/state/oneshotfl"
    assert cache_folder() == Path.home() / ".cache/oneshotfl"


def test_keys_still_open_and_verify_files(machine):
    oneshotfl.decrypt("a.sealed", "opened", key="c.key")
    assert Path("opened").read_bytes() == Path("a.safetensors").read_bytes()
    assert oneshotfl.inspect("opened").signer in Path("a.pub").read_text()


def test_a_pickled_classifier_still_predicts(machine):
    content = Path("classifier.pickle").read_bytes()
    assert b"oneshotfl.receiver.estimator" in content
    classifier = pickle.loads(content)
    assert isinstance(classifier, oneshotfl.Classifier)
    assert classifier.get_params()["device"] == "cpu"
    x = np.concatenate([promises.rows(kind, seed=2)[0][:2] for kind in (1, 0)])
    assert classifier.predict(x).tolist() == [1, 1, 0, 0]


@pytest.mark.slow
def test_a_classifier_pickled_with_a_file_info_loads_in_a_fresh_process(federation, digits):
    classifier = oneshotfl.Classifier(oneshotfl.inspect(federation("ridge").model))
    content = pickle.dumps(classifier, protocol=0)  # which names modules in lines of text
    now = f"c{oneshotfl.FileInfo.__module__}\nFileInfo\n".encode()
    assert now in content
    Path("old.pickle").write_bytes(content.replace(now, b"coneshotfl.inspection\nFileInfo\n"))
    np.save("x.npy", x := digits.test(0, 1, 4)[0][:9])
    script = (
        "import pickle, numpy\n"
        "print(pickle.load(open('old.pickle', 'rb')).predict(numpy.load('x.npy')).tolist())"
    )
    finished = python("-c", script)
    assert finished.stdout == f"{classifier.predict(x).tolist()}\n", finished.stderr


@pytest.fixture
def second_machine(monkeypatch):
    """As release 0.2 left it, by tests/fixtures/release-2/record.py."""
    monkeypatch.setenv("ONESHOTFL_STATE", "state")
    shutil.copytree(RELEASE.with_name("release-2"), ".", dirs_exist_ok=True)
    for key in Path().glob("*.key"):
        key.chmod(0o600)


def in_run(run, site):
    data = promises.rows("abc".index(site))
    return oneshotfl.train(data, f"{run}-{site}", task=f"{run}.toml", site=site, key=f"{site}.key")


def test_a_run_with_the_shared_noise_of_format_2_must_be_trained_again(second_machine):
    files = ["shared-a", "shared-b", in_run("shared", "c")]
    with pytest.raises(OneShotError, match=r"^shared-a: is from an earlier release.*train again"):
        oneshotfl.combine(files, "model")
    files[:2] = in_run("shared", "a"), in_run("shared", "b")  # under masks that are new
    model = oneshotfl.combine(files, "model")
    assert (model.classes, model.card["privacy"]["epsilon"]) == (["0", "1", "2"], 8)


def test_a_run_of_format_2_without_shared_noise_can_be_completed(second_machine):
    model = oneshotfl.combine(["own-a", "own-b", in_run("own", "c")], "model")
    assert (model.classes, model.card["privacy"]["mechanism"]) == (["0", "1", "2"], "default-noise")
    with pytest.raises(OneShotError, match="were used on other sums"):
        in_run("own", "a")


@pytest.mark.parametrize("form", ["table", "pictures"])
def test_the_budgets_and_the_key_of_format_2_are_kept(second_machine, form):
    key = Path("state/noise.key").read_bytes()
    data, options = rings(), {"task": "table.toml"}
    if form == "pictures":
        data, options = (noise(60), [0, 1] * 30), {"encoder": SMALL}
    with pytest.warns(OneShotWarning, match="0 people in it already went into 1 .*ε = 11 "):
        oneshotfl.train(data, "new", **options)
    assert Path("state/noise.key").read_bytes() == key
