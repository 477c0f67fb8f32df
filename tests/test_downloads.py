"""Fetching an encoder, by the real client from a small hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from test_pretrained import save_model
from test_sentences import bert, save_sentence_model  # noqa: F401

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.encoders import weights

COMMIT = "c0" * 20


class Hub(BaseHTTPRequestHandler):
    """Serves each folder here as `maker/FOLDER`."""

    def do_GET(self):
        address = self.path.partition("?")[0]
        self.server.asked.append(address)
        _, folder, action, _, *file = address.removeprefix("/api/models").split("/")[1:]
        path, status, content = Path(folder, *file), 200, b""
        if any(part in address for part in self.server.failing):
            status = 503
        elif action == "tree":
            files = [one.relative_to(path).as_posix() for one in path.rglob("*.*")]
            entries = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            content = json.dumps(entries).encode()
        elif path.is_file():
            content = path.read_bytes()
        else:
            status = 404
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.failing = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(Path("hub").absolute()),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        assert huggingface_hub.hf_hub_url("a/b", "c").startswith(address)
        assert huggingface_hub.HfApi().endpoint == address
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's attempts
        yield server
        server.shutdown()


@pytest.mark.parametrize("failing", ["modules.json", "config_sentence_transformers", "/tree/"])
def test_a_failed_request_is_never_taken_for_an_absent_file(hub, bert, failing):  # noqa: F811
    save_sentence_model(bert[1])
    hub.failing = [failing]
    with pytest.raises(OneShotError, match=r"^maker/own: .*could not be fetched"):
        oneshotfl.encoder("maker/own")
    assert failing in hub.asked[-1]
    hub.failing = []
    assert oneshotfl.encoder("maker/own").fingerprint == oneshotfl.encoder("own").fingerprint


def test_a_model_that_lacks_the_optional_files_is_fetched_once(hub, bert):  # noqa: F811
    fetched = oneshotfl.encoder("maker/bert")
    hub.asked.clear()
    assert oneshotfl.encoder("maker/bert") == fetched
    assert (hub.asked, fetched.fingerprint) == ([], oneshotfl.encoder("bert").fingerprint)


def test_the_pinned_revision_is_fetched_once(hub, monkeypatch):
    save_model("model", "resnet").save_pretrained("model", max_shard_size="1KB")
    Path("model/model.safetensors").unlink()
    fingerprint = weights.from_disk(Path("model")).fingerprint
    monkeypatch.setitem(weights._REVISIONS, ("maker/model", fingerprint), COMMIT)
    fetched = weights.by_fingerprint("maker/model", fingerprint, "task")
    assert {COMMIT in address for address in hub.asked} == {True}
    hub.asked.clear()
    assert (weights.by_fingerprint("maker/model", fingerprint, "task"), hub.asked) == (fetched, [])


def test_pickled_weights_are_not_fetched(hub):
    save_model("model")
    shutil.move("model/model.safetensors", "model/pytorch_model.bin")
    with pytest.raises(OneShotError, match=r"^maker/model: has no model\.safetensors"):
        oneshotfl.encoder("maker/model")
    assert not any(".bin" in address for address in hub.asked)
