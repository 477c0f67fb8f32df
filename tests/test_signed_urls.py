"""Web servers and presigned URLs, whose signatures are never shown."""

import http.server
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from promises import rows as vectors
from tables import rings

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.storage import places

SIGNATURE = "s3cr3t"
# Whatever a client might quote anew, split or take for a pattern.
QUERY = f"Credential=key%2F2026%2Fs3&scope=a/b*::c&note=it's%7E&Signature={SIGNATURE}%2B%3D"


@contextmanager
def serving(answer):
    """`answer` takes a request, and gives its status, its content in pieces, and any headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, pieces, *headers = answer(self)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

        do_GET = do_PUT = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def _direct_and_impatient(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(places, "_RETRY_SECONDS", (0, 0))


@pytest.fixture
def store():
    """Gives a server's objects, and signs URLs. As in S3, a signature is for one method."""
    objects = {}

    def answer(request):
        name, _, query = request.path.partition("?")
        if query != f"for={request.command}&{QUERY}":
            return 403, []
        if request.command == "GET":
            return 200, [objects[name]]
        if request.headers["x-ms-blob-type"] != "BlockBlob":  # as Azure's Put Blob requires
            return 400, []
        objects[name] = request.body
        return 201, []

    with serving(answer) as start:
        yield objects, lambda name, method="GET": f"{start}{name}?for={method}&{QUERY}"


def test_a_round_goes_through_presigned_urls(store, cli):
    objects, signed = store
    objects["/my%20rows.csv"] = rings(600).to_csv(index=False).encode()
    rows, task = signed("/my%20rows.csv"), signed("/task.toml")
    for arguments in (
        ["init", rows, "-o", signed("/task.toml", "PUT")],
        ["train", rows, "--task", task, "-o", signed("/site", "PUT")],
        ["combine", signed("/site"), "-o", "model"],
        ["predict", "model", rows, "-o", signed("/labels.csv", "PUT")],
    ):
        code, out, messages = cli(*arguments)
        assert (code, SIGNATURE in out + messages) == (0, False), messages
    assert objects["/labels.csv"].decode() == oneshotfl.predict("model", rings(600)).to_csv()
    assert not any(SIGNATURE.encode() in one for one in objects.values())


def test_no_refusal_repeats_a_signature(store, cli):
    objects, signed = store
    objects["/rows.csv"] = b"x,label\n1,a\n2,b\n"
    objects["/notes.docx"] = b"words"
    oneshotfl.init(rings(30), "task.toml")
    for arguments, cause in (
        (["check", signed("/rows.csv")], "rows.csv: would be refused"),
        (["train", signed("/rows.csv"), "--task", "task.toml", "-o", "a"], "has no column"),
        (["check", signed("/notes.docx")], "notes.docx: "),
        (["inspect", signed("/rows.csv", "PUT")], "403"),
        (["keygen", "--site", "a", "-o", signed("/a.key", "PUT")], "a.key"),
    ):
        code, out, messages = cli(*arguments)
        assert (code, cause in messages, SIGNATURE in out + messages) == (2, True, False), messages
    with pytest.raises(OneShotError, match="has not expired") as refusal:
        oneshotfl.inspect(signed("/rows.csv", "PUT"))
    assert SIGNATURE not in repr(refusal.value)


def test_a_quoted_name_cannot_lead_out_of_the_temporary_folder(store):
    objects, signed = store
    name = "/" + str(Path("rows.csv").absolute()).replace("/", "%2F")
    objects[name] = rings(30).to_csv(index=False).encode()
    oneshotfl.init(signed(name), "task.toml")
    assert not Path("rows.csv").exists()


@pytest.mark.parametrize("status", [302, 303, 307])
def test_an_upload_that_is_sent_to_a_sign_in_page_fails_and_is_kept(status):
    def answer(request):
        if request.path.startswith("/login"):
            return 200, [b"<html>Sign in"]
        return status, [], ("Location", f"/login?next={request.path}")

    with serving(answer) as start, pytest.raises(OneShotError, match="to /login") as refusal:
        oneshotfl.train(vectors(0), f"{start}/site?{QUERY}")
    assert SIGNATURE not in str(refusal.value)
    assert oneshotfl.inspect(refusal.value.remedy.rpartition(" ")[2]).card["kind"] == "site"


def test_a_busy_server_is_asked_again_and_is_never_taken_for_an_empty_one():
    objects, busy = {}, [True, True, False] * 3

    def answer(request):
        if not busy or busy.pop(0):
            return 503, []
        if request.command == "PUT":
            objects[request.path] = request.body
        return (200, [objects[request.path]]) if objects else (404, [])

    with serving(answer) as start:
        sent = oneshotfl.train(vectors(0), f"{start}/site")
        assert oneshotfl.inspect(f"{start}/site").digest == sent.digest
        with pytest.raises(OneShotError, match="503"):
            oneshotfl.train("absent.npz", f"{start}/site")


def test_a_transfer_ends_on_silence_and_not_on_its_length(monkeypatch):
    monkeypatch.setattr(places, "_SILENT_SECONDS", 1)

    def pieces(count, pause):
        for _ in range(count):
            yield b"x"
            time.sleep(pause)

    answers = {"/flowing": pieces(30, 0.05), "/stalled": pieces(1, 60)}
    with serving(lambda request: (200, answers[request.path])) as start:
        place = places.Place(f"{start}/flowing")
        place.download(Path("whole"))
        with pytest.raises(OneShotError, match="Timeout"):
            places.Place(f"{start}/stalled").download(Path("part"))
    assert Path("whole").read_bytes() == b"x" * 30
    assert place._store._session.timeout.total is None


@pytest.mark.parametrize("url", ["START/site", "zip://site::START/all.zip"])
def test_the_proxy_variables_are_followed(monkeypatch, url):
    file = oneshotfl.train(vectors(0), "site")
    shutil.make_archive("all", "zip", ".", "site")

    def relay(request):
        content = Path(request.path.rpartition("/")[2]).read_bytes()
        first = int(request.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        extent = f"bytes {first}-{len(content) - 1}/{len(content)}"
        length = len(content) - first
        return 206, [content[first:]], ("Content-Length", length), ("Content-Range", extent)

    with serving(lambda _: (403, [])) as origin, serving(relay) as proxy:
        url = url.replace("START", origin)
        monkeypatch.setenv("http_proxy", proxy)
        with pytest.raises(OneShotError):
            oneshotfl.inspect(url)
        monkeypatch.setenv("no_proxy", "")
        assert oneshotfl.inspect(url).digest == file.digest
