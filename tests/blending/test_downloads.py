"""Blending a Hub model, with the Hub played by a server on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from blend_samples import made_up_prompts, save, tiny_model

import inferplan
from inferplan import InferplanError
from inferplan.blending import downloads

COMMIT = "c0ffee00" * 5
QUICK = {"shares": [], "answer_tokens": 2}
PROMPTS = made_up_prompts(1)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        files, status = self.server.files, 200
        revision, name = re.search(r"/(?:resolve|revision)/(\w+)/?(.*)", self.path).groups()
        self.server.revisions.add(revision)
        data = files.get(name) if name else json.dumps({"siblings": [{"rfilename": each} for each in files]}).encode()
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(data or b"").hexdigest()}"'}
        if data is None:
            status, data, headers["X-Error-Code"] = 404, b"", "EntryNotFound"
        elif "Range" in self.headers:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            status, headers["Content-Range"], data = 206, f"bytes {first}-{last}/{len(data)}", data[first : last + 1]
        elif self.command == "GET":
            self.server.events.append(name)
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        return data

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = save(tiny_model(intermediate_size=2000), tmp_path_factory.mktemp("hub"), max_shard_size="2MB")
    return {path.name: path.read_bytes() for path in folder.iterdir()} | {"own.py": b"1", "pytorch_model.bin": b"1"}


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.events, server.revisions = files, [], set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        stated = {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in stated.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server
        server.shutdown()


def weights_in(names):
    return [name for name in names if name.endswith(".safetensors")]


def test_the_size_is_said_before_the_weights_come_and_they_come_once(hub, files, tmp_path, monkeypatch):
    shards, steps = sorted(weights_in(files)), []
    size = sum(len(files[name]) for name in shards)
    options = QUICK | {"on_download": hub.events.append}
    first = inferplan.blend("org/tiny", PROMPTS, progress=lambda *step: steps.append(step), **options)
    assert len(shards) > 1
    assert hub.events[-len(shards) - 1 :] == [f"Downloading {size / 1e6:.2f} MB of org/tiny to {tmp_path}", *shards]
    assert not {"own.py", "pytorch_model.bin"} & set(hub.events)
    assert (size, size) in steps
    assert list(downloads.downloaded()) == ["org/tiny"]

    hub.events.clear()
    inferplan.blend("org/tiny", PROMPTS, **options)
    assert not any("safetensors" in event.split(".")[-1] or "Downloading" in event for event in hub.events)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert inferplan.blend("org/tiny", PROMPTS, **options).at(0).kl == first.at(0).kl
    with pytest.raises(InferplanError, match=r"HF_HUB_OFFLINE is set\): check the network$"):
        inferplan.blend("org/other", PROMPTS, **options)


def test_a_refusal_comes_before_the_weights_do(hub, monkeypatch):
    with pytest.raises(InferplanError, match="are over 512"):
        inferplan.blend("org/tiny", [{"documents": ["w1 " * 600], "question": "w2"}], **QUICK)
    monkeypatch.setattr(downloads.shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(InferplanError, match=r"has room for 1\.00 MB"):
        inferplan.blend("org/tiny", PROMPTS, **QUICK)
    assert not weights_in(hub.events)
    assert not downloads.downloaded()


def test_a_named_revision_is_the_one_that_runs(hub):
    inferplan.blend("org/tiny@v2", PROMPTS, on_download=hub.events.append, **QUICK)
    assert hub.revisions == {"v2", COMMIT}
