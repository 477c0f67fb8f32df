"""Public data sets by name, with small stand-ins in the publishers' formats served on loopback."""

import gzip
import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import noise, save_folders

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.lab.datasets import SOURCES

X, Y = noise(6, 28), np.array([3, 0, 9, 3, 0, 9], np.uint8)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a data set's files, and points its name at them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def serve(name, *contents):
            checksums = {}
            for (file, real), content in zip(
                SOURCES[name].checksums.items(), contents, strict=True
            ):
                algorithm = real.partition(":")[0]
                (served / file).write_bytes(zipped := gzip.compress(content))
                digest = hashlib.new(algorithm, content if algorithm == "sha256" else zipped)
                checksums[file] = f"{algorithm}:{digest.hexdigest()}"
            address = f"http://127.0.0.1:{server.server_port}/"
            stand_in = replace(SOURCES[name], address=address, checksums=checksums)
            monkeypatch.setitem(SOURCES, name, stand_in)
            return sorted(served.iterdir())

        yield serve
        server.shutdown()


@pytest.fixture
def fashion(publish):
    parts = [bytes(16) + X.tobytes(), bytes(8) + Y.tobytes()]
    return publish("fashion", *parts, bytes(16) + X[:2].tobytes(), bytes(8) + Y[:2].tobytes())


def test_a_data_set_is_downloaded_once(fashion, cli):
    train, test = oneshotfl.dataset("fashion")
    with np.load(train) as stored:
        np.testing.assert_array_equal(stored["x"], X)
        assert stored["classes"][stored["y"][:3]].tolist() == ["dress", "t-shirt", "ankle-boot"]
    for file in fashion:
        file.unlink()
    assert cli("dataset", "fashion")[:2] == (0, f"{train}\n{test}\n")
    assert len(oneshotfl.split("fashion", "out", partition="classes:1", sites=3)) == 3


def test_a_wrong_or_missing_download_is_refused_and_not_kept(fashion):
    fashion[2].write_bytes(gzip.compress(b"something else"))
    with pytest.raises(OneShotError, match=r"train-images.*does not match its checksum"):
        oneshotfl.dataset("fashion", "data")
    fashion[2].unlink()
    with pytest.raises(OneShotError, match=r"could not be downloaded.*save it as data"):
        oneshotfl.dataset("fashion", "data")
    assert not Path("data").exists()


def test_the_publishers_files_can_be_placed_by_hand_and_are_still_checked(fashion):
    Path("data").mkdir()
    fashion[0].parent.rename("data/fashion")
    content = (placed := Path("data/fashion", fashion[0].name)).read_bytes()
    placed.write_bytes(content[:-9])
    with pytest.raises(OneShotError, match="does not match its checksum"):
        oneshotfl.dataset("fashion", "data")
    placed.write_bytes(gzip.compress(gzip.decompress(content), 1))  # as a distribution repacks it
    assert oneshotfl.dataset("fashion", "data").test.exists()


@pytest.mark.parametrize(
    ("name", "coarse", "members"),
    [
        ("cifar10", b"", ("data_batch_2.bin", "data_batch_1.bin", "test_batch.bin")),
        ("cifar100", b"\7", ("train.bin", "test.bin")),
    ],
)
def test_cifars_binary_layout(publish, name, coarse, members):
    picture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    record = coarse + b"\1" + picture.transpose(2, 0, 1).tobytes()
    names = dict.fromkeys(("batches.meta.txt", "fine_label_names.txt"), b"apple\nbee\n\n")
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for member, content in (dict.fromkeys(members, record) | names).items():
            info = tarfile.TarInfo(f"folder/{member}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    publish(name, archive.getvalue())
    for path, rows in zip(oneshotfl.dataset(name), (len(members) - 1, 1), strict=True):
        with np.load(path) as stored:
            np.testing.assert_array_equal(stored["x"], [picture] * rows)
            assert stored["classes"][stored["y"]].tolist() == ["bee"] * rows


def test_an_own_copy_is_found_under_any_name():
    parts = tuple(save_folders(f"data/mine/{part}", X, Y) for part in ("train", "test"))
    assert oneshotfl.dataset("mine", "data") == parts
    with pytest.raises(OneShotError, match=r"^other: is not a public data set"):
        oneshotfl.dataset("other", "data")
