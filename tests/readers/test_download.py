"""Against a local server that gives the responses which Gazebo Fuel and Objaverse document."""

import base64
import gzip
import hashlib
import io
import json
import struct
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants
from readers.posed_writers import create_obj_text

from gausslock.cli.main import main
from gausslock.data.discovery import discover_objects
from gausslock.errors import InputError, StorageError
from gausslock.readers.download import transfer
from gausslock.workflows.download import download

MODELS = {"Boot": "Shoe", "Café_Sandal": "Shoe", "Oval_Dish": None, "Dish_Towel": None}
BOOT = "/models/Boot/1/Boot.zip"
DOCUMENT = b'{"buffers": [{"byteLength": 64}]}   '
CHUNKS = struct.pack("<I4s", len(DOCUMENT), b"JSON") + DOCUMENT
CHUNKS += struct.pack("<I4s", 64, b"BIN\0") + bytes(range(64))
GLB = struct.pack("<4sII", b"glTF", 2, 12 + len(CHUNKS)) + CHUNKS
GLB_PATH = "glbs/000-001/aa.glb"
HUB_PREFIX = "/datasets/allenai/objaverse/resolve/main"


class Handler(BaseHTTPRequestHandler):
    """Like Fuel, it does not route HEAD."""

    def do_GET(self):
        path = unquote(self.path).removeprefix(HUB_PREFIX)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.log.append((path, start))
        self.server.authorizations.add(self.headers.get("Authorization"))
        fault = next(self.server.faults.get(path, iter(())), None)
        body = self.server.files.get(path)
        if fault == "rate limit":
            self.send_response(429)
            self.send_header("RateLimit", '"resolvers";r=0;t=240')
            self.end_headers()
            return
        if body is None or isinstance(fault, int) or start >= len(body):
            self.send_error(fault or (416 if body else 404))
            return
        start = 0 if fault == "no ranges" else start
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("X-Linked-Etag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        self.wfile.write(body[start : start + 70_000 if fault == "truncate" else None])

    def log_message(self, *_):
        pass


def create_gso_zip(category):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("meshes/model.obj", create_obj_text())
        archive.writestr("thumbnails/0.jpg", np.random.default_rng(0).bytes(200_000))
        archive.writestr("metadata.pbtxt", f'categories {{\n  first: "{category}"\n}}')
    return content.getvalue()


def offer_gso(server, models):
    zips = {name: create_gso_zip(category) for name, category in models.items()}
    listed = [
        {"name": name, "filesize": len(zips[name])} | ({"categories": [label]} if label else {})
        for name, label in models.items()
    ]
    for page, part in enumerate((listed[:1], listed[1:]), 1):
        server.files[f"/models?page={page}"] = json.dumps(part).encode()
    server.files |= {f"/models/{n}/1/{n}.zip": content for n, content in zips.items()}


def offer_objaverse(server, labels, paths):
    for name, table in (("lvis-annotations", labels), ("object-paths", paths)):
        server.files[f"/{name}.json.gz"] = gzip.compress(json.dumps(table).encode())
    server.files |= {f"/{path}": GLB for path in paths.values()}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(transfer, "RETRY_DELAY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.faults, running.log = {}, {}, []
        running.authorizations, running.url = set(), f"http://127.0.0.1:{running.server_port}"
        offer_gso(running, MODELS)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deep/out"


@pytest.fixture
def run_download(server, out):
    def run(dataset="gso", category=("shoe",), **options):
        return download(dataset, category=category, out=out, **{"base_url": server.url} | options)

    return run


def list_offsets(server):
    return [start for path, start in server.log if path == BOOT]


def test_category_is_downloaded_once_with_its_labels(run_download, server, out):
    assert run_download().downloaded == 2
    found, _ = discover_objects(str(out))
    assert [(item.name, "Shoe" in item.labels) for item in found] == [
        ("Boot", True),
        ("Café_Sandal", True),
    ]
    again = run_download()
    assert (again.downloaded, again.present, list_offsets(server)) == (0, 2, [0])


def test_a_dry_run_estimates_and_writes_nothing(run_download, server, out):
    result = run_download(dry_run=True)
    assert result.estimated_bytes == 2 * len(server.files[BOOT])
    assert "2 (about 40" in result.summary()
    assert not out.parent.exists()
    assert run_download(category=("dish",), dry_run=True).selected == ("Oval_Dish",)
    assert run_download(limit=1, exclude=("boot",), dry_run=True).selected == ("Café_Sandal",)


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([503, 429], [0, 0, 0]),
        (["truncate", "truncate"], [0, 65536, 131072]),
        (["truncate", "no ranges"], [0, 65536]),
    ],
)
def test_failures_are_retried_and_resumed(run_download, server, out, faults, expected):
    server.faults[BOOT] = iter(faults)
    assert not run_download().failed
    assert list_offsets(server) == expected
    assert (out / "Boot.zip").read_bytes() == server.files[BOOT]


def test_a_later_run_resumes(run_download, server, out):
    server.faults[BOOT] = iter(["truncate", 403])
    assert "Boot: " in run_download().summary()
    assert not (out / "Boot.zip").exists()
    assert run_download().downloaded == 1
    assert list_offsets(server) == [0, 65536, 65536]
    assert (out / "Boot.zip").read_bytes() == server.files[BOOT]


def test_invalid_response_is_not_saved(run_download, server, out):
    server.files[BOOT] = b"<html>Sign in</html>"
    with pytest.raises(InputError, match=r"not an intact \.zip"):
        run_download(limit=1)
    assert not list(out.glob("*Boot*"))


def test_server_error_is_not_taken_for_end_of_listing(run_download, server):
    server.faults["/models?page=2"] = iter([500] * 9)
    with pytest.raises(InputError, match=r"Cannot fetch .*page=2"):
        run_download()


def test_insufficient_space_is_refused_and_write_error_aborts(run_download, out, monkeypatch):
    (out / ".Boot.zip.partial").mkdir(parents=True)
    with pytest.raises(StorageError, match=r"Boot\.zip"):
        run_download()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"1\.0 kB free"):
        run_download()


def test_objaverse_mirrors_its_layout(run_download, server, out):
    paths = {uid: f"glbs/000-001/{uid}.glb" for uid in ("aa", "bb")}
    offer_objaverse(server, {"shoe": ["aa", "unknown"], "shoehorn": ["bb"]}, paths)
    assert run_download("objaverse").selected == ("aa",)
    (found,), _ = discover_objects(str(out))
    assert found.path == out / paths["aa"]
    assert "shoe" in found.labels


def test_server_file_names_cannot_escape_the_output(run_download, server, out, tmp_path):
    offer_gso(server, {"Boot": "Shoe", "../up": "Shoe", "..\\up": "Shoe"})
    paths = {"aa": "glbs/0/aa.glb", "bb": "glbs/../../bb.glb", "cc": f"{tmp_path}/cc.glb"}
    offer_objaverse(server, {"shoe": list(paths)}, paths)
    for dataset in ("gso", "objaverse"):
        assert ["not safe" in item.cause for item in run_download(dataset).failed] == [True, True]
    assert all(path.is_relative_to(out) for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def objaverse(server):
    offer_objaverse(server, {"shoe": ["aa"]}, {"aa": GLB_PATH})


@pytest.mark.usefixtures("objaverse")
@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(
    "content",
    [b"", bytes(len(GLB)), GLB[:12].ljust(len(GLB), b"\0"), GLB[:-64] + bytes(64), GLB[:-1]],
    ids=["empty", "zeros", "header-only", "zeroed-buffer", "truncated"],
)
def test_damaged_glb_is_downloaded_again(run_download, out, content, has_checksum):
    run_download("objaverse")
    (out / GLB_PATH).write_bytes(content)
    (out / "lvis-annotations.json.gz").write_bytes(b"")
    if not has_checksum:
        (out / ".gausslock.sha256").unlink()
    result = run_download("objaverse")
    assert (result.present, result.downloaded) == (0, 1)
    assert (out / GLB_PATH).read_bytes() == GLB
    assert "shoe" in discover_objects(str(out))[0][0].labels


@pytest.mark.usefixtures("objaverse")
def test_modified_valid_file_is_named_and_not_overwritten(run_download, out):
    run_download("objaverse")
    (out / GLB_PATH).write_bytes(modified := GLB[:-8] + bytes(8))
    with pytest.raises(InputError, match=r"aa\.glb changed after it was downloaded"):
        run_download("objaverse")
    assert (out / GLB_PATH).read_bytes() == modified


@pytest.mark.usefixtures("objaverse")
def test_corrupt_partial_file_is_detected_by_server_checksum(run_download, out):
    (out / GLB_PATH).parent.mkdir(parents=True)
    (out / GLB_PATH).with_name(".aa.glb.partial").write_bytes(GLB[:-16] + bytes(8))
    assert run_download("objaverse").downloaded == 1
    assert (out / GLB_PATH).read_bytes() == GLB


@pytest.mark.usefixtures("objaverse")
def test_size_is_sampled_if_catalogue_has_none(run_download):
    assert run_download("objaverse", dry_run=True).estimated_bytes == len(GLB)


@pytest.mark.usefixtures("objaverse")
def test_hub_gets_the_token_and_its_rate_limit_is_obeyed(run_download, server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr("time.sleep", (delays := []).append)
    server.faults[f"/{GLB_PATH}"] = iter([None, "rate limit"])
    assert run_download("objaverse", base_url=None).downloaded == 1
    assert server.authorizations == {"Bearer hf_test"}
    assert max(delays) >= 240


@pytest.mark.usefixtures("objaverse")
def test_mirror_does_not_get_the_token(run_download, server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    run_download("objaverse")
    assert server.authorizations == {None}


@pytest.mark.parametrize("status", [403, 500])
def test_url_password_is_sent_and_never_shown(run_download, server, capfd, caplog, status):
    server.faults["/models?page=1"] = iter([status] * 9)
    url = server.url.replace("//", "//user:s3cret%21@")
    with pytest.raises(InputError, match=str(status)) as raised:
        run_download(base_url=url)
    assert server.authorizations == {"Basic " + base64.b64encode(b"user:s3cret!").decode()}
    output = [*traceback.format_exception(raised.value), *capfd.readouterr(), caplog.text]
    assert "s3cret" not in "".join(output)


@pytest.mark.parametrize("prefix", ["user:s3cret@", "http://u:s3cret/x@", "http://u:[s3cret@"])
def test_malformed_url_is_refused_without_showing_it(run_download, server, prefix):
    with pytest.raises(InputError, match="--base-url must be") as raised:
        run_download(base_url=server.url.replace("http://", prefix))
    assert "s3cret" not in str(raised.value)


def test_command_takes_the_dataset_as_a_positional_argument(server, out):
    flags = ["--category", "shoe", "--out", str(out), "--base-url", server.url]
    assert main(["download", "gso", *flags]) == 0
    assert (out / "Boot.zip").is_file()
