"""Warnings come before an upload, no output replaces an unrelated file, and none is lost."""

import json
import os
import shutil
import time
import uuid
import warnings
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import EXACT_SUMS, FAINT_CLASSES, may_warn, rewrite
from promises import rows
from sklearn.datasets import load_breast_cancer
from tables import rings

import oneshotfl
from oneshotfl import OneShotError, OneShotWarning
from oneshotfl.common import folders
from oneshotfl.storage.output import new_folder, replacing, write_text
from oneshotfl.storage.places import Place

PRIVACY = "left out 1, since a name"


def with_a_lone_class():
    x, y = rows(0)
    return x, [*y[1:], 1]


@pytest.fixture
def store():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def before_upload(monkeypatch):
    """Takes a function, and gives a list that gets its result as each upload begins."""

    def watch(look):
        seen, real = [], Place.upload
        monkeypatch.setattr(Place, "upload", lambda *given: (seen.append(look()), real(*given)))
        return seen

    return watch


@may_warn(FAINT_CLASSES)
def test_python_has_every_warning_before_the_upload(store, before_upload):
    with pytest.warns(OneShotWarning, match=PRIVACY) as caught:  # noqa: PT031
        seen = before_upload(lambda: len(caught))
        oneshotfl.train(with_a_lone_class(), f"{store}/site", epsilon=1)
    assert seen == [len(caught)]


def test_the_terminal_has_them_too(store, before_upload, cli, capsys):
    np.savez("rows.npz", **dict(zip("xy", with_a_lone_class(), strict=True)))
    seen = before_upload(lambda: capsys.readouterr().err)
    code, _, later = cli("train", "rows.npz", "--epsilon", 1, "-o", f"{store}/site")
    assert (code, PRIVACY in seen[0], "warning" in later) == (0, True, False)


@pytest.mark.parametrize("message", ["", "memory://"])
def test_a_warning_made_an_error_stops_the_upload_and_names_the_url(store, message):
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        warnings.filterwarnings("error", message, OneShotWarning)
        with pytest.raises(OneShotWarning, match=f"^{store}/site: "):
            oneshotfl.train(
                (rows(0)[0][:2], [0, 0]), f"{store}/site", allow_small_classes=True, exact=True
            )
    assert not fsspec.filesystem("memory").exists(f"{store}/site")


@may_warn(EXACT_SUMS)
@pytest.mark.parametrize("by_url", [False, True])
def test_publish_warns_first_and_an_error_stops_it(store, before_upload, by_url):
    file = oneshotfl.train(rows(0), f"{store}/site" if by_url else "site", site="a", exact=True)
    named = f"^{file.path}: .*rebuil"
    with pytest.warns(OneShotWarning, match=named) as caught:  # noqa: PT031
        seen = before_upload(lambda: len(caught))
        oneshotfl.publish(file, f"{store}/hub")
    assert seen == [len(caught)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", OneShotWarning)
        with pytest.raises(OneShotWarning):
            oneshotfl.publish(file, f"{store}/other")
    assert len(seen) == 1


def test_writes_in_one_process_leave_each_other_alone():
    with replacing(Path("out/a")) as stream, new_folder(Path("out/b")) as folder:
        write_text(Path("out/c"), "c")
        stream.write(b"a")
        (folder / "file").write_text("b")
    assert [Path("out", name).read_text() for name in ("a", "b/file", "c")] == list("abc")


def test_what_a_killed_write_left_goes_once_it_is_old():
    recent, old, folder = (Path(f".oneshotfl-{digit * 12}.partial") for digit in "012")
    (folder / "inner").mkdir(parents=True)
    for path, hours in ((recent, 1), (old, 25), (folder, 25)):
        path.touch()
        os.utime(path, (time.time() - 3600 * hours,) * 2)
    write_text(Path("a"), "a")
    assert list(Path().glob(".*.partial")) == [recent]


@pytest.fixture
def model():
    rings(300).to_csv("rows.csv", index=False)
    oneshotfl.init("rows.csv", "task.toml")
    oneshotfl.train("rows.csv", "site", task="task.toml")
    return oneshotfl.combine(["site"], "model").path


def test_an_output_replaces_only_an_earlier_one_of_its_kind(model):
    key = oneshotfl.keygen("receiver", "receiver.key")
    commands = {
        "task": lambda path: oneshotfl.init("rows.csv", path, force=True),
        "weights": lambda path: oneshotfl.combine(["site"], path),
        "sealed": lambda path: oneshotfl.encrypt("site", path, to=key.public),
        "predictions": lambda path: oneshotfl.predict(model, "rows.csv", path),
        "counts": lambda path: oneshotfl.evaluate(model, "rows.csv", counts=path, exact=True),
        "figures": lambda path: oneshotfl.evaluate(model, "rows.csv", csv=path),
        "page": lambda path: oneshotfl.evaluate(model, "rows.csv", report=path),
    }
    for name, write in commands.items():
        Path(name).touch()  # as `mktemp` leaves it
        write(name)
        write(name)
    foreign = {
        "patients.csv": "id,label\n1,ill\n",
        "index.html": "<!doctype html><p>Mine",
        "notes.json": '{"kind": "notes"}',
    }
    for name, text in foreign.items():
        Path(name).write_text(text)
    before = {name: Path(name).read_bytes() for name in (*commands, *foreign, key.private)}
    for name, write in commands.items():
        for other in before.keys() - {name}:
            with pytest.raises(OneShotError, match=f"^{other}: .*never replaced"):
                write(other)
    assert before == {name: Path(name).read_bytes() for name in before}


@pytest.mark.slow
def test_every_table_of_figures_may_be_written_twice():
    rows = load_breast_cancer(as_frame=True).frame.iloc[:, -4:]
    task = oneshotfl.init(rows, "task.toml", label="target", classes=[0, 1])
    task.write_text(task.read_text("utf-8").replace('"quadratic"', '"linear"'), "utf-8")
    model = oneshotfl.combine([oneshotfl.train(rows, "site", task=task)], "model")
    data = {"train": rows[:400], "test": rows[400:], "task": task}
    for _ in range(2):
        oneshotfl.explain(model, rows[:9], csv="reasons")
        oneshotfl.explain(model, csv="equation")
        oneshotfl.simulate(**data, partition="iid", sites=2, csv="runs", output="kept")
    assert all(Path(name).stat().st_size > 99 for name in ("reasons", "equation", "runs"))


def places_in(value, place=()):
    """The keys that lead to each part of a JSON value."""
    keys = value if isinstance(value, dict) else [0] if value and isinstance(value, list) else ()
    for key in keys:
        yield (*place, key)
        yield from places_in(value[key], (*place, key))


@pytest.mark.parametrize("file", ["site", "model"])
def test_damage_to_any_field_of_a_card_is_refused_by_the_files_name(model, file):
    content = Path(file).read_bytes()
    header = json.loads(content[8:][: int.from_bytes(content[:8], "little")])
    places = list(places_in(json.loads(header["__metadata__"]["card"])))
    assert ("digest",) in places
    for *parents, key in places:

        def damage(card, _, parents=parents, key=key):
            for parent in parents:
                card = card[parent]
            old = card[key]
            is_number = isinstance(old, int | float)
            card[key] = old + 1 if is_number else f"g{old[1:]}x" if isinstance(old, str) else "g"

        rewrite(file, "damaged", damage, fresh_digest=False)
        with pytest.raises(OneShotError) as refusal:
            oneshotfl.combine(["damaged"], "new") if file == "site" else oneshotfl.predict(
                "damaged", "rows.csv"
            )
        assert refusal.value.subject == "damaged", (parents, key, refusal.value)


def test_encrypt_checks_a_files_size_before_reading_it(monkeypatch):
    key = oneshotfl.keygen("receiver", "receiver.key")
    monkeypatch.setattr("oneshotfl.exchange.keyring.MOST_SEALED_BYTES", 10)
    Path("large").write_bytes(bytes(11))  # which would be refused for its content, if it were read
    with pytest.raises(OneShotError, match="Send it another way"):
        oneshotfl.encrypt("large", "sealed", to=key.public)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_roster_may_be_joined_by_windows_powershell(encoding):
    keys = [oneshotfl.keygen(name, f"{name[0]}.key") for name in ("Süd", "North")]
    text = "".join(key.public.read_text("cp1252") for key in keys)  # as its `cat` reads them
    Path("roster.toml").write_text(text, encoding, newline="\r\n")
    file = oneshotfl.train(rows(0), "site", site="Süd", key=keys[0].private)
    assert oneshotfl.combine([file], "model", roster="roster.toml").sources.keys() == {"Süd"}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
@pytest.mark.parametrize("order", "CF")
def test_a_downloaded_npy_is_not_mapped_when_it_is_deleted(store, monkeypatch, order):
    x, y = rows(0)
    model = oneshotfl.combine([oneshotfl.train((x, y), "site")], "model")
    with fsspec.open(url := f"{store}/x.npy", "wb") as stream:
        np.save(stream, np.asarray(x, order=order))
    is_mapped, delete = [], shutil.rmtree

    def watching(folder, **options):
        is_mapped.append(str(folder) in Path("/proc/self/maps").read_text())
        delete(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", watching)
    assert oneshotfl.predict(model, url).labels == oneshotfl.predict(model, x).labels
    with pytest.raises(OneShotError, match="has no labels"):
        oneshotfl.evaluate(model, url)
    assert is_mapped == [False, False]


@pytest.mark.parametrize("has_home", [False, True], ids=["no home", "unwritable"])
def test_commands_work_without_a_home_folder_and_leave_nothing(model, store, has_home, monkeypatch):
    def home():
        if not has_home:
            raise RuntimeError("Could not determine home directory.")
        return Path("rows.csv/home")

    monkeypatch.setattr(Path, "home", home)
    monkeypatch.delenv("ONESHOTFL_STATE")
    monkeypatch.delenv("ONESHOTFL_CACHE")
    with pytest.warns(OneShotWarning, match="no home folder"):
        site = oneshotfl.train("rows.csv", f"{store}/site", task="task.toml")
    oneshotfl.evaluate(oneshotfl.combine([site], "new"), "rows.csv", counts="counts.json")
    state = folders.state_folder()
    assert (state / "noise.key").exists()
    for held in (folders._scratch, folders._temporary_state):
        held.cache_clear()  # as when the process ends
    assert not state.exists()
