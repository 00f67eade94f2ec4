"""Fetching models from a stand-in for the hub, on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

COMMIT = "a" * 40
SCRIPT = """import sys
from plotllm import PlotLLMError
from plotllm.model.checkpoints.locating import Source
for name in sys.argv[1:]:
    try: print(sorted(file.name for file in Source.find(name).weights_folder().iterdir()))
    except PlotLLMError as error: print(error)"""
FILES = {"config.json": b"{}", "pytorch_model.bin": b"weights", "optimizer.bin": b"not wanted"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, is_api = self.path.partition("?")[0], self.path.startswith("/api/")
        if "/mistyped" in path:
            self.reply(401, b"{}")
        elif "/forbidden" in path:
            self.reply(403, b"{}")
        elif "/gated" in path and not is_api:
            self.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
        elif "/tree/" in path:
            files = [
                {"type": "file", "path": n, "size": len(data), "oid": tag(data)} for n, data in FILES.items()
            ]
            self.reply(200, json.dumps(files).encode())
        elif is_api:
            names = [{"rfilename": name} for name in FILES]
            self.reply(200, json.dumps({"id": "a/b", "sha": COMMIT, "siblings": names}).encode())
        else:
            data = FILES[path.rpartition("/")[2]]
            self.reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": tag(data)})

    do_HEAD = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def tag(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """What fetching each repository prints, and all that goes to standard error."""
    names = ["bins", "mistyped", "gated", "forbidden"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path_factory.mktemp("hub")),
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", SCRIPT, *(f"someone/{name}" for name in names)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    return dict(zip(names, done.stdout.splitlines(), strict=True)), done.stderr


def test_pickled_weights_come_without_a_warning(fetched):
    lines, notes = fetched
    assert lines["bins"] == "['config.json', 'pytorch_model.bin']" and "No files matched" not in notes


@pytest.mark.parametrize(
    ("name", "advice"),
    [("mistyped", "Check the spelling"), ("gated", "Accept its terms"), ("forbidden", "Check your token")],
)
def test_a_refusal_says_what_to_do(fetched, name, advice):
    assert f"someone/{name}" in fetched[0][name] and advice in fetched[0][name]
