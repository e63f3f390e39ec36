"""A job's upload, against a stand-in for Ray's job server on loopback."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from distgnn.errors import ConfigError

MEGABYTES = 24  # well over what the sockets buffer


class SlowServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(404 if "packages" in self.path else 200, {"ray_version": "2.61.0"})

    def do_PUT(self):
        left = int(self.headers["Content-Length"])
        while left > 0 and (part := self.rfile.read(min(left, 1 << 20))):
            left -= len(part)
            self.server.received += len(part)
            time.sleep(0.08)
        self.answer(200, {})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, {"job_id": "job", "submission_id": "job"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def submit(tmp_path, monkeypatch, forget_token):
    from distgnn.cluster import jobs

    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    forget_token()
    monkeypatch.setattr(jobs, "CONNECT_SECONDS", 1.0)
    (tmp_path / "data.bin").write_bytes(os.urandom(MEGABYTES << 20))
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowServer) as server:
        server.received = 0
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield server, lambda: jobs.Jobs(address).submit("true", {"working_dir": str(tmp_path)})
        server.shutdown()


def test_an_upload_may_take_longer_than_connecting(submit):
    server, send = submit
    assert send() == "job"
    assert server.received > MEGABYTES << 20


def test_an_upload_over_rays_limit_is_refused_before_it_starts(submit, monkeypatch):
    server, send = submit
    monkeypatch.setattr("distgnn.cluster.jobs.MOST_UPLOAD_BYTES", 10 << 20)
    with pytest.raises(ConfigError, match=r"24 MiB, and Ray takes at most 10 MiB(.|\n)*\.rayignore"):
        send()
    assert server.received == 0
