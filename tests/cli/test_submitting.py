"""Where models and prebuilt files come from."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.projects import Project

WEIGHTS = b"remote weights"
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()
CONFIG = """
models:
  m: MODEL
builds:
  b: {dir: bin}
suites:
  s: {build: b, runtime: command, with: {model: m, run: "basename {model}; cat {model} *"}}
measure: {launches: 1, warmup: 0}
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves one file, as a plain web server and as Hugging Face do."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.path == "/moved/m%201.gguf?download=1":
                self.send_response(302)
                self.send_header("Location", "/owner/repo/resolve/v1/sub/m.gguf")
            elif self.path == "/owner/repo/resolve/v1/sub/m.gguf":
                self.send_response(200)
                self.send_header("ETag", f'"{SHA256}"')
                self.send_header("X-Repo-Commit", "a" * 40)
            else:
                self.send_response(404)
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()

        def do_GET(self):
            requests.append(self.path)
            self.do_HEAD()
            self.wfile.write(WEIGHTS)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", requests
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield server
        server.shutdown()


def with_model(tmp_path, model):
    project = Project(tmp_path / "project")
    project.write({"phonerack.yml": CONFIG.replace("MODEL", json.dumps(model)), "bin/tool": "!"})
    return project


def the_case(result):
    return result["jobs"][0]["cases"][0]


def test_a_url_is_fetched_once(tmp_path, hub):
    project = with_model(tmp_path, {"url": f"{hub.url}/moved/m%201.gguf?download=1", "sha256": SHA256.upper()})
    for _ in range(2):
        assert the_case(project.run("--virtual", 1))["output"] == "m 1.gguf\nremote weights!"
    assert len(hub.requests) == 2  # the redirect and the file


def test_hugging_face(tmp_path, hub):
    project = with_model(tmp_path, {"hf": "owner/repo/sub/m.gguf", "revision": "{rev}"})
    assert the_case(project.run("v1", "--virtual", 1))["output"] == "m.gguf\nremote weights!"


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"url": "URL/owner/repo/resolve/v1/sub/m.gguf", "sha256": "0" * 64}, f"but the content has {SHA256}"),
        ({"url": "URL/absent", "sha256": SHA256}, "answered 404"),
        ({"hf": "owner/repo/absent.gguf"}, "Hugging Face has no owner/repo/absent.gguf"),
    ],
    ids=["hash", "url", "hf"],
)
def test_a_wrong_remote_model_is_the_users_to_mend(tmp_path, hub, model, cause):
    model = {key: value.replace("URL", hub.url) for key, value in model.items()}
    done = with_model(tmp_path, model).phonerack("run", "--virtual", 1)
    assert done.returncode == 2
    assert "phonerack.yml:2: models.m: " in done.stderr
    assert cause in done.stderr


def test_tracked_files_are_read_at_each_revision_and_ignored_ones_from_the_disk(tmp_path):
    project = with_model(tmp_path, {"path": "m.bin"})
    project.commit({".gitignore": "ignored", "m.bin": "old ", "bin/tool": "one ", "bin/ignored": "local "})
    project.commit({"m.bin": "new ", "bin/tool": "two ", "bin/z": "added"})
    project.write({"m.bin": "uncommitted"})
    case = the_case(project.run("HEAD", "--base", "HEAD~1", "--virtual", 1))
    assert (case["base_output"], case["output"]) == ("m.bin\nold local one ", "m.bin\nnew local two added")


def test_symlinks_and_submodules_are_followed_as_each_revision_has_them(tmp_path):
    project, weights = with_model(tmp_path, {"path": "weights/m.bin"}), Project(tmp_path / "weights")
    weights.commit({"m.bin": "old "})
    project.commit({"v1/tool": "one ", "v2/tool": "two ", "common": "then"})
    project.git("rm", "-rq", "bin")
    project.git("submodule", "add", weights.path, "weights")
    for link, target in {"bin": "v1", "v1/z": "../common", "v2/z": "../common"}.items():
        (project.path / link).symlink_to(target)
    project.commit({})
    (project.path / "bin").unlink()
    (project.path / "bin").symlink_to("v2")
    Project(project.path / "weights").commit({"m.bin": "new "})
    project.commit({"common": "now"})
    case = the_case(project.run("--base", "HEAD~1", "--virtual", 1))
    assert (case["base_output"], case["output"]) == ("m.bin\nold one then", "m.bin\nnew two now")


def test_only_the_attached_socs_model_is_fetched_and_an_added_url_only_once(hub, tmp_path):
    def source(path):
        return {"url": f"{hub.url}/{path}", "sha256": SHA256}

    added = source("owner/repo/resolve/v1/sub/m.gguf") | {"to": "extra"}
    model = {"by_soc": {"sm8750": "bin/own", "sm8650": source("absent")}}
    project = Project(tmp_path / "project")
    config = CONFIG.replace("MODEL", json.dumps(model)).replace("{dir: bin}", json.dumps({"dir": "bin", "add": added}))
    project.write({"phonerack.yml": config, "bin/own": " own"})
    for _ in range(2):
        assert project.run("--virtual", 1)["jobs"][0]["cases"][0]["output"] == "own\nownremote weightsown"
    assert len(hub.requests) == 1
