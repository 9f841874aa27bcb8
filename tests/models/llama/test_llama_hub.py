"""Downloads, against a stand-in for the hub on this machine, and then without it."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from llama_cases import write_model

COMMIT = "a" * 40
# In a process of their own, because the hub's client reads its settings on import.
COMMANDS = """
import sys
from minfer.cli import main

for name in sys.argv[1:]:
    options = "--backend=numpy", "--temperature=1", "--seed=0", "--max-tokens=20"
    assert main(["generate", "hi", f"--model=test/{name}", *options]) == 2 * (name != "tiny")
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).strip("/").split("/")
        api = parts[0] == "api"
        name = "".join(parts[3:4] if api else parts[1:2])
        files = {path.name: path.read_bytes() for path in (self.server.root / name).glob("*.*")}
        status, body, headers = 200, b"", {"X-Repo-Commit": COMMIT}
        if not files:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif api and "tree" in parts:
            listed = [
                {"type": "file", "path": file, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for file, x in files.items()
            ]
            body = json.dumps(listed).encode()
        elif api:
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": f"test/{name}", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            self.server.asked.add(f"{name}/{parts[-1]}")
            body = files[parts[-1]]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.asked = tmp_path, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_download_once_and_then_work_offline(hub, tmp_path):
    (write_model(tmp_path / "tiny", shards=2) / "pytorch_model.bin").write_bytes(b"a pickle")
    write_model(tmp_path / "other", model_type="gpt2")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "no_proxy": "127.0.0.1",
    }

    def generate(*names, status=0, **changes):
        command = sys.executable, "-c", COMMANDS, *names
        done = subprocess.run(command, env=environment | changes, capture_output=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr.decode().splitlines()

    online, (unsupported, absent, _where, _count) = generate("other", "absent", "tiny")
    assert online.strip()
    assert "unsupported architecture" in unsupported
    assert "neither a folder nor a public model" in absent
    assert not {"tiny/pytorch_model.bin", "other/model.safetensors"} & hub.asked
    (tmp_path / "file").touch()
    assert "HF_HOME moves" in "".join(generate("other", HF_HOME=str(tmp_path / "file"))[1])

    hub.shutdown()
    hub.server_close()
    offline, (unreachable, _where, _count) = generate("new", "tiny")
    assert offline == online
    assert "can't download test/new" in unreachable

    shard, _ = (tmp_path / "cache").rglob("model-*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    assert generate("tiny", status=1)[1][0].endswith("hf download test/tiny --force-download")
