"""The real Hugging Face client, against a local server that implements three Hub routes."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

from gausslock import InputError
from gausslock.models.loading import resolve_checkpoint_path

SHARDS = [f"unet/w-0000{index}-of-00002.safetensors" for index in (1, 2)]
SHARD_INDEX = "unet/w.safetensors.index.json"
REPOSITORIES = {
    "ashawkey/LGM": ["model.safetensors", "model_fp16_fixrot.safetensors"],
    "lab/one": ["README.md", "w.safetensors", "w.pth"],
    "lab/two": ["a.pt", "b.pt"],
    "lab/sharded": [*SHARDS, SHARD_INDEX],
}
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        route = self.path.partition("?")[0].removeprefix("/api/models")
        _, owner, name, action, revision, *parts = route.split("/")
        files, filename = REPOSITORIES.get(f"{owner}/{name}"), "/".join(parts)
        if name == "gated":
            self.send_reply(403, {"X-Error-Code": "GatedRepo"})
        elif files is None:
            self.send_reply(404, {"X-Error-Code": "RepoNotFound"})
        elif revision not in COMMITS and revision not in COMMITS.values():
            self.send_reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif action == "tree":
            tree = [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in files]
            self.send_reply(200, {}, json.dumps(tree))
        elif filename not in files:
            self.send_reply(404, {"X-Error-Code": "EntryNotFound"})
        else:
            commit = COMMITS.get(revision, revision)
            index = {"weight_map": {shard: Path(shard).name for shard in SHARDS}}
            body = json.dumps(index) if filename == SHARD_INDEX else f"{filename} at {commit[0]}"
            etag = hashlib.sha256(body.encode()).hexdigest()
            self.send_reply(200, {"X-Repo-Commit": commit, "ETag": etag}, body)

    do_HEAD = do_GET

    def send_reply(self, status, headers, body=""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())


@pytest.fixture(autouse=True)
def hub_server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requested_paths = []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "expected_content"),
    [
        ("ashawkey/LGM", "model_fp16_fixrot.safetensors at a"),
        ("ashawkey/LGM/model.safetensors", "model.safetensors at a"),
        ("lab/one", "w.safetensors at a"),
        ("lab/one@v1", "w.safetensors at b"),
        (f"hf://lab/one@{COMMITS['v1']}", "w.safetensors at b"),
        ("hf://lab/two@v1/b.pt", "b.pt at b"),
    ],
)
def test_name_resolves_online_and_then_offline(monkeypatch, name, expected_content):
    assert resolve_checkpoint_path(name).read_text() == expected_content
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve_checkpoint_path(name).read_text() == expected_content


def test_file_of_cached_repository_needs_no_prefix():
    resolve_checkpoint_path("hf://lab/two/a.pt")
    assert resolve_checkpoint_path("lab/two/b.pt").read_text() == "b.pt at a"


@pytest.mark.parametrize("name", ["lab/sharded", f"hf://lab/sharded/{SHARD_INDEX}"])
def test_every_shard_is_downloaded(name):
    directory = resolve_checkpoint_path(name).parent
    assert sorted(f"unet/{path.name}" for path in directory.glob("*.safetensors")) == SHARDS


@pytest.mark.parametrize(
    "name",
    [
        *("m.safetensors", "runs/m.safetensors", "runs/exp1/model.safetensors", "runs/exp1/last"),
        *("existing/exp1", "./a/b", "~model.safetensors", "datasets/a/b", "x" * 300, Path("a/b")),
    ],
)
def test_mistyped_path_is_not_sent_to_hub(hub_server, name):
    Path("existing").mkdir()
    with pytest.raises(InputError, match="does not exist"):
        resolve_checkpoint_path(name)
    assert not hub_server.requested_paths


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/two", r"2 checkpoints.*hf://lab/two/FILE, from: a\.pt, b\.pt"),
        ("lab/gated", "lab/gated is gated"),
        ("lab/absent", "lab/absent is neither a file here nor"),
        ("lab/one@v9", "lab/one has no revision v9"),
        ("hf://lab/two/c.pt", r"lab/two has no file c\.pt"),
        ("hf://datasets/lab/two", "is not of the form"),
    ],
)
def test_hub_error_names_the_cause(name, message):
    with pytest.raises(InputError, match=message):
        resolve_checkpoint_path(name)


def test_uncached_model_offline_is_reported(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"lab/one .*cannot be fetched"):
        resolve_checkpoint_path("lab/one")
