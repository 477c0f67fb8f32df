"""A hub in a folder and in a real S3 server, and URLs in place of paths."""

import json
import os
import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import botocore.config
import botocore.session
import fsspec
import numpy as np
import pytest
import s3fs
from helpers import DROWNED, EXACT_SUMS, SMALL, may_warn, save_folders, write_task
from servers import free_ports, running, wait_for
from test_privacy import vectors

import oneshotfl
from oneshotfl import OneShotError
from oneshotfl.storage.places import Place

FIXTURES = Path(__file__).parent / "fixtures"
KEY, WRITER, SECRET = "test-key-id", "write-only-id", "a-secret-for-tests"


def environment(port):
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed") and not os.environ.get("ONESHOTFL_REQUIRE_S3"):
        pytest.skip("needs SeaweedFS's weed, from conda-forge, on the PATH")
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    user = {
        "name": "site",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    writer = {
        "name": "writer",
        "credentials": [{"accessKey": WRITER, "secretKey": SECRET}],
        "actions": ["Write:bucket"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user, writer]}))
    parts = [
        f"-{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    command = [
        *(
            "weed",
            "server",
            "-s3",
            "-s3.config=users.json",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
        ),
        *(
            "-master.volumeSizeLimitMB=64",
            "-volume.max=20",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ),
        *(f"{part}={port}" for part, port in zip(parts, ports, strict=True)),
    ]
    with running(command, folder), pytest.MonkeyPatch.context() as patch:
        for name, value in environment(ports[0]).items():
            patch.setenv(name, value)
        # Every connection would parse the description of S3's interface again.
        patch.setattr(botocore.session, "create_loader", cache(botocore.session.create_loader))

        def is_ready():
            store = s3fs.S3FileSystem(skip_instance_cache=True)
            store.makedirs("bucket", exist_ok=True)
            store.pipe("bucket/ready", b"yes")
            return store

        yield wait_for(is_ready)


@pytest.fixture
def bucket(server):
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "file", pytest.param("s3", marks=pytest.mark.slow)])
def hub(request):
    if request.param == "file":
        return f"file://{Path.cwd().as_posix()}/hub"
    return request.getfixturevalue("bucket") if request.param == "s3" else "hub"


@pytest.fixture
def downloads(monkeypatch):
    names, real = [], Place.download

    def noting(place, target):
        names.append(place.name.partition(".")[0])
        real(place, target)

    monkeypatch.setattr(Place, "download", noting)
    return names


def site(name, *classes, revision=1, seed=0, **options):
    x, y = vectors(240, 6, seed)
    rows, path = np.isin(y, classes), f"{name}-{revision}-{seed}.safetensors"
    options |= {"site": name, "revision": revision}
    return oneshotfl.train((x[rows], y[rows]), path, **options)


def put(url, content):
    with fsspec.open(url, "wb", skip_instance_cache=True) as stream:
        stream.write(content)


def test_a_file_url_is_the_folder_that_it_names():
    file = site("north", 0, 1)
    offer = oneshotfl.publish(file, f"file://{Path.cwd().as_posix()}/hub")
    assert Path(offer.location).read_bytes() == file.path.read_bytes()
    assert [one.site for one in oneshotfl.catalog("hub").offers] == ["north"]
    assert not Path("file:").exists()


def test_a_file_url_is_unquoted():
    Path("my sites").mkdir()
    url = Path("my sites").absolute().as_uri()
    file = oneshotfl.train(vectors(), f"{url}/s%C3%BCd")
    shutil.make_archive("all sites", "zip", "my sites")
    archive = Path("all sites.zip").absolute().as_uri()
    for spelling in ("my sites/süd", f"{url}/s%C3%BCd", f"zip://süd::{archive}"):
        assert oneshotfl.inspect(spelling).digest == file.digest


@pytest.mark.slow
def test_a_site_can_send_to_a_drop_box_that_it_cannot_list(bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", WRITER)
        oneshotfl.publish(site("a", 0), bucket)
        oneshotfl.train(vectors(), f"{bucket}/b.safetensors", site="b")
        with pytest.raises(OneShotError, match="cannot be reached"):
            oneshotfl.catalog(bucket)
    assert [offer.site for offer in oneshotfl.catalog(bucket).offers] == ["a", "b"]


def test_a_url_may_end_in_a_pattern(hub):
    for file in (site("north", 0), site("north-east", 1), site("south", 2)):
        oneshotfl.publish(file, hub)
    url = hub if "://" in hub else f"local://{Path(hub).absolute().as_posix()}"
    assert oneshotfl.combine(f"{url}/north*.safetensors", "model").classes == ["0", "1"]
    with pytest.raises(OneShotError, match=r"west\*: no such file"):
        oneshotfl.combine([f"{url}/north*", f"{url}/west*"], "model")


def test_a_hub_gives_the_model_that_its_files_give(hub, cli):
    files = [site("North", 0, 1), site("Süd 1", 2), site("süd-1", 3)]
    for file in (*files, files[0]):
        assert cli("publish", file.path, hub)[0] == 0
    offers = json.loads(cli("catalog", hub, "--json")[1])["offers"]
    assert [(one["site"], one["classes"], one["epsilon"]) for one in offers] == [
        ("North", ["0", "1"], 8),
        ("Süd 1", ["2"], 8),
        ("süd-1", ["3"], 8),
    ]
    counts = [one["rows"] for one in offers]
    assert counts == [sum(file.rows.values()) for file in files]
    assert counts == pytest.approx([80, 40, 40], abs=10)
    assert "North" in cli("catalog", hub)[1]
    model = oneshotfl.combine(hub, f"{hub}/model.safetensors")
    assert (
        model.digest
        == oneshotfl.combine(hub, "again").digest
        == oneshotfl.combine(files, "direct").digest
    )
    assert oneshotfl.combine(hub, "less", without="north", mapping={3: 2}).classes == ["2"]


@pytest.mark.slow
def test_only_what_a_request_needs_is_downloaded(bucket, downloads):
    options = {"method": "monoclass", "epochs": 1}
    for name, classes in {"a": (0, 1), "b": (1, 2), "c": (3, 4)}.items():
        oneshotfl.publish(site(name, *classes, **options), bucket)
    assert (len(oneshotfl.catalog(bucket).offers), downloads) == (3, [])
    with pytest.raises(OneShotError, match="no site offers 9"):
        oneshotfl.combine(bucket, "model", classes="1,9")
    assert downloads == []
    # By default a class's teachers are averaged, so every site that holds it is needed.
    for request, needed in (
        ({"classes": "0,3"}, ["a", "c"]),
        ({"classes": "1,3"}, ["a", "b", "c"]),
        ({"classes": "1,3", "teachers": "first"}, ["a", "c"]),
    ):
        downloads.clear()
        assert sorted(oneshotfl.combine(bucket, "model", **request).sources) == needed
        assert downloads == needed


def test_a_sites_newer_file_takes_the_place_of_its_older(hub):
    old, new = site("a", 0, 1), site("A", 0, 2, revision=10)
    for file in (old, site("b", 3), new):
        oneshotfl.publish(file, hub)
    assert oneshotfl.combine(hub, "model").classes == ["0", "2", "3"]
    with pytest.raises(OneShotError, match="no site offers 1"):
        oneshotfl.combine(hub, "model", classes=[1])
    for late in (site("a", 5, revision=2), site("a", 5, revision=10)):
        with pytest.raises(OneShotError, match="--revision 11"):
            oneshotfl.publish(late, hub)


def test_simultaneous_publishers_all_arrive(hub):
    files = [site(f"site{n}", n % 6, seed=n) for n in range(8)]
    with ThreadPoolExecutor(8) as publishers:
        list(publishers.map(lambda file: oneshotfl.publish(file, hub), files * 2))
    assert oneshotfl.combine(hub, "model").digest == oneshotfl.combine(files, "direct").digest


def test_two_files_of_one_revision_at_once_are_reported_and_never_guessed_between(hub, monkeypatch):
    rival, real = site("a", 1), Place.upload

    def overtaken(place, file):
        monkeypatch.setattr(Place, "upload", real)
        oneshotfl.publish(rival, hub)
        real(place, file)

    monkeypatch.setattr(Place, "upload", overtaken)
    with pytest.raises(OneShotError, match="--revision 2"):
        oneshotfl.publish(site("a", 0, seed=1), hub)
    with pytest.raises(OneShotError, match="one site's, with one revision"):
        oneshotfl.combine(hub, "model")
    oneshotfl.publish(site("a", 2, revision=2), hub)
    assert oneshotfl.combine(hub, "model").classes == ["2"]


@pytest.mark.slow
@may_warn(EXACT_SUMS)
def test_an_interrupted_upload_to_a_bucket_leaves_nothing_to_see(bucket, monkeypatch):
    oneshotfl.publish(site("a", 0), bucket)
    large = oneshotfl.train(
        (np.random.default_rng(0).normal(size=(9, 2600)), [0] * 9), "large", site="b", exact=True
    )
    real, parts = s3fs.S3FileSystem._call_s3, []

    async def failing(store, method, *arguments, **options):
        parts.extend([method] * (method == "upload_part"))
        if len(parts) == 2 and method == "upload_part":
            raise ConnectionResetError("lost")
        return await real(store, method, *arguments, **options)

    async def in_small_parts(*given, put_file=s3fs.S3FileSystem._put_file):
        await put_file(*given, chunksize=5 * 2**20)

    with monkeypatch.context() as patch:
        patch.setattr(s3fs.S3FileSystem, "_call_s3", failing)
        patch.setattr(s3fs.S3FileSystem, "_put_file", in_small_parts)
        with pytest.raises(OneShotError, match=r"cannot be reached \(lost"):
            oneshotfl.publish(large, bucket)
    assert len(parts) >= 2
    found = oneshotfl.catalog(bucket)
    assert ([offer.site for offer in found.offers], found.faults) == (["a"], [])
    assert oneshotfl.inspect(oneshotfl.publish(large, bucket).location).digest == large.digest


def test_an_interrupted_copy_to_a_folder_leaves_nothing_to_see(monkeypatch):
    def half(source, target):
        target.write(source.read(999))
        target.flush()
        assert oneshotfl.catalog("hub").faults == []
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", half)
    with pytest.raises(KeyboardInterrupt):
        oneshotfl.publish(site("a", 0), "hub")
    assert list(Path("hub").iterdir()) == []


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_cut_newest_file_is_an_error_and_not_a_way_back_to_the_older(hub, kept):
    newer = site("a", 1, revision=2)
    for file in (site("a", 0), site("b", 2)):
        oneshotfl.publish(file, hub)
    put(oneshotfl.publish(newer, hub).location, newer.path.read_bytes()[:kept])
    assert len(oneshotfl.catalog(hub).faults) == 1
    with pytest.raises(OneShotError, match=r"a\.r2\."):
        oneshotfl.combine(hub, "model")
    assert oneshotfl.combine(hub, "model", without="a").classes == ["2"]
    oneshotfl.publish(newer, hub)
    assert oneshotfl.combine(hub, "model").classes == ["1", "2"]


def test_a_forged_newer_file_cannot_hide_a_signed_one():
    Path("roster").write_text(
        "".join(oneshotfl.keygen(n, f"{n}.key").public.read_text() for n in "ab")
    )
    for file in (
        site("a", 0, key="a.key"),
        site("b", 0, seed=1, key="b.key"),
        site("a", 1, revision=2),
    ):
        oneshotfl.publish(file, "hub")
    with pytest.raises(OneShotError, match=r"^a\.r2.*is not signed"):
        oneshotfl.combine("hub", "model", classes=[0], roster="roster")


@pytest.mark.slow
def test_a_listing_of_several_pages_is_read_to_its_end(bucket, server):
    server.pipe({f"{bucket}/note-{n}": b"" for n in range(1050)})
    for name, label in (("a", 0), ("z", 1)):
        oneshotfl.publish(site(name, label), bucket)
    page = server.call_s3(
        "list_objects_v2", Bucket="bucket", Prefix=bucket.removeprefix("s3://bucket/") + "/"
    )
    assert page["IsTruncated"]
    assert [offer.site for offer in oneshotfl.catalog(bucket).offers] == ["a", "z"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["down", "wrong secret"])
def test_a_store_that_does_not_answer_is_never_taken_for_an_empty_one(
    bucket, cli, monkeypatch, fault
):
    file = site("a", 0)
    oneshotfl.publish(file, bucket)
    # Only here: a busy server can answer 500, and elsewhere the client tries again as usual.
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"not-{SECRET}")
    if fault == "down":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    for command in (
        ("catalog", bucket),
        ("publish", file.path, bucket),
        ("combine", bucket, "-o", "model"),
    ):
        code, out, messages = cli(*command)
        assert (code, out) == (2, "")
        assert re.match(rf"error: {bucket}(/a\.r1\S+)?: cannot be reached", messages)
        assert SECRET not in messages


@pytest.mark.slow
@pytest.mark.parametrize(("signature", "name"), [("s3", "site"), ("s3v4", "sent/a b+c")])
def test_a_real_store_accepts_its_presigned_urls(bucket, digits, signature, name):
    config = botocore.config.Config(signature_version=signature)
    client = botocore.session.get_session().create_client("s3", config=config)
    where = {"Bucket": bucket.split("/")[2], "Key": name}
    put, get = (client.generate_presigned_url(f"{how}_object", where) for how in ("put", "get"))
    sent = oneshotfl.train(digits.train(0), put, encoder=SMALL)
    assert oneshotfl.inspect(get).card == sent.card


def test_secrets_in_a_url_are_not_repeated(cli):
    [port] = free_ports(1)
    code, _, messages = cli("inspect", f"ftp://user:hunter2@127.0.0.1:{port}/a?signature=abc123")
    assert (code, "hunter2" in messages, "abc123" in messages) == (2, False, False)
    assert f"ftp://127.0.0.1:{port}/a" in messages


@pytest.mark.slow
def test_every_file_argument_takes_a_url(bucket, server, digits, cli):
    server.put(
        str(save_folders("photos", *(part[:40] for part in digits.train(0, 1)))),
        f"{bucket}/photos",
        recursive=True,
    )
    lines = [
        f"init @/photos --encoder {SMALL} -o @/task.toml",
        "split @/photos --partition classes:1 --sites 2 -o @/split",
        "train @/split/site-0 --task @/task.toml -o @/in/0.safetensors",
        "train @/split/site-1 --task @/task.toml -o @/in/1.safetensors",
        "combine @/in/*.safetensors --calibrate @/photos -o @/model",
        "predict @/model @/photos -o @/labels.csv",
        "evaluate @/model @/photos --report @/report.html --counts @/counts.json",
        "merge @/counts.json",
        "distill @/model @/photos --network lenet --epochs 1 -o @/student",
        "export @/student -o @/student.onnx",
    ]
    shown = [cli(*line.replace("@", bucket).split()) for line in lines]
    assert [code for code, *_ in shown] == [0] * len(lines), shown
    assert f"Wrote {bucket}/student.onnx, and its model card, {bucket}/student.md" in shown[-1][1]
    assert "oneshotfl-" not in repr(shown)
    server.invalidate_cache()
    stored = server.cat(bucket, recursive=True)
    assert (
        stored[f"{bucket[5:]}/labels.csv"].decode()
        == oneshotfl.predict(f"{bucket}/model", "photos").to_csv()
    )
    assert {f"{bucket[5:]}/{name}" for name in ("report.html", "student.md")} <= stored.keys()
    assert not any(SECRET.encode() in content for content in stored.values())
    assert list(Path("cache/outgoing").iterdir()) == []


@pytest.mark.slow
@may_warn(DROWNED)
def test_a_list_in_a_store_finds_its_pictures(bucket, server, digits):
    folder = save_folders("photos", *(part[:100] for part in digits.train(0, 1)))
    names = sorted(path.relative_to(folder).as_posix() for path in Path(folder).glob("*/*"))
    for part, listed in (("train", names[::2]), ("test", names[1::2])):
        rows = "".join(f"{name},digit {name[0]}\n" for name in listed)
        Path(folder, f"{part}.csv").write_text(f"file,label\n{rows}")
    server.put(str(folder), f"{bucket}/photos", recursive=True)
    task = write_task(f'classes = ["digit 0", "digit 1"]\nencoder = "{SMALL}"')
    here, there = (
        oneshotfl.train(f"{root}/photos/train.csv", "site", task=task) for root in (".", bucket)
    )
    assert (there.digest, there.classes) == (here.digest, here.classes)
    model = oneshotfl.combine([there], "model")
    assert oneshotfl.evaluate(model, f"{bucket}/photos/test.csv").rows == 50


def test_a_store_has_the_same_guards_as_a_disk():
    url = f"memory://{uuid.uuid4().hex}"
    file = oneshotfl.train(vectors(), f"{url}/site")
    assert (file.path, oneshotfl.inspect(file).digest) == (f"{url}/site", file.digest)
    with pytest.raises(OneShotError, match=f"^{url}/site: is also an input"):
        oneshotfl.combine([file], file.path)
    with pytest.raises(OneShotError, match=f"^{url}/site: is a site's file"):
        oneshotfl.combine(site("a", 0), file.path)
    with pytest.raises(OneShotError, match=f"^{url}/absent: no such file"):
        oneshotfl.inspect(f"{url}/absent")
    with pytest.raises(OneShotError, match="must be on this machine"):
        oneshotfl.train(vectors(), "site", site="a", key=f"{url}/a.key")


def test_an_output_that_cannot_be_uploaded_is_kept(monkeypatch):
    def down(*_):
        raise ConnectionError

    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.put_file", down)
    with pytest.raises(OneShotError, match="is kept as") as refusal:
        oneshotfl.train(vectors(), "memory://hub/site")
    with pytest.raises(OneShotError, match="no such file"):
        oneshotfl.train("absent", "memory://hub/site")
    kept = oneshotfl.inspect(refusal.value.remedy.rpartition(" ")[2])
    assert kept.digest == oneshotfl.train(vectors(), "again").digest


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("x.csv", "file://HERE/x.csv"),
        ("file://HERE/x.csv", "x.csv"),
        ("memory://guards/x.csv", "memory://guards/./x.csv"),
        ("zip://x.csv::file://HERE/x.zip", "x.zip"),
    ],
)
def test_another_spelling_of_an_input_is_still_that_input(data, output):
    shutil.copy(FIXTURES / "table.csv", "x.csv")
    shutil.make_archive("x", "zip", ".", "x.csv")
    put("memory://guards/x.csv", Path("x.csv").read_bytes())
    data, output = (text.replace("HERE", str(Path.cwd())) for text in (data, output))
    with pytest.raises(OneShotError, match="is also an input"):
        oneshotfl.predict(FIXTURES / "format-1" / "table" / "model.safetensors", data, output)


@pytest.mark.slow
def test_outputs_beside_inputs_arrive_and_nothing_stale_or_foreign_is_touched(federation, digits):
    url, model = f"memory://{uuid.uuid4().hex}", federation("ridge").model
    store = fsspec.filesystem("memory")
    store.put(str(save_folders("photos", digits.x[:4], digits.y[:4])), url, recursive=True)
    oneshotfl.evaluate(model, url, report=f"{url}/report.html")
    assert f">{url}<" in store.cat(f"{url}/report.html").decode()
    put(f"{url}/notes.md", b"mine")
    with pytest.raises(OneShotError, match=f"^{url}/notes.md: .*never replaced"):
        oneshotfl.export(model, f"{url}/notes.onnx")
    store.rm(f"{url}/notes.md")
    assert store.exists(oneshotfl.export(model, f"{url}/notes.onnx").card)
