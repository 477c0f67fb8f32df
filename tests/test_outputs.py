"""Warnings come before an upload, and what a killed write left is cleared."""

import os
import subprocess
import sys
import time
import uuid
import warnings
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import EXACT_SUMS, FAINT_CLASSES, may_warn
from promises import rows

import oneshotfl
from oneshotfl import OneShotWarning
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


WRITER = """
import sys, pathlib
from oneshotfl.storage import output
with getattr(output, sys.argv[1])(pathlib.Path("out/slow")):
    print(flush=True)
    input()
"""


def partials():
    return sorted(Path("out").glob(".*.partial"))


@pytest.mark.skipif(os.name != "posix", reason="elsewhere, only age shows that a writer is dead")
@pytest.mark.parametrize("kind", ["replacing", "new_folder"])
def test_a_partial_output_is_cleared_once_its_writer_is_dead_and_no_sooner(kind):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, kind], **pipes) as writer:
        writer.stdout.readline()
        (partial,) = partials()
        os.utime(partial, (0, 0))
        write_text(Path("out/other"), "text")
        assert partials() == [partial]
        os.utime(partial)
        writer.kill()
        writer.wait()
    Place("out/published").upload(Path("out/other"))
    assert sorted(path.name for path in Path("out").iterdir()) == ["other", "published"]


def test_writes_in_one_process_leave_each_other_alone():
    with replacing(Path("out/a")) as stream, new_folder(Path("out/b")) as folder:
        write_text(Path("out/c"), "c")
        stream.write(b"a")
        (folder / "file").write_text("b")
    assert [Path("out", name).read_text() for name in ("a", "b/file", "c")] == list("abc")


@pytest.mark.parametrize("by_url", [False, True])
def test_another_machines_partial_file_goes_only_when_it_is_old(by_url):
    write_text(Path("out/a"), "a")
    recent, old = (Path(f"out/.oneshotfl-{digit * 12}.partial") for digit in "01")
    for path, hours in ((recent, 1), (old, 25)):
        path.touch()
        os.utime(path, (time.time() - 3600 * hours,) * 2)
    Place(f"dir://b::file://{Path('out').absolute()}" if by_url else "out/b").upload(Path("out/a"))
    assert partials() == [recent]
