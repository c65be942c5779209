"""Real servers and a proxy on loopback, for the tests."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.jobs.conftest import ROOT, Shell

TOKEN = "a-token-for-tests"
until = Shell.until


class Server:
    def __init__(self, folder, *flags, program="tests.jobs.kinds:program", **environment):
        self.folder, self.root, self.diary = folder, folder / "root", folder / "diary"
        for each in (self.root, self.diary):
            each.mkdir(exist_ok=True)
        (self.root / "three.txt").write_text("a\nb\nc\n")
        module, name = program.split(":")
        self.command = [sys.executable, "-c", f"from {module} import {name}; {name}()", "serve"]
        self.command += ["--port", "0", "--state-dir", "state", "--data-root", "root", *flags]
        self.environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
        self.process, self.clients = None, []

    def start(self, **options):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, cwd=self.folder, stderr=log, **options
            )
        until(lambda: self.logged("listening") or self.process.poll() is not None)
        self.url = self.logged("listening")[0]["url"]
        token = self.environment.get("OCCAM_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.clients.append(self.client)
        return self

    def refusal(self):
        """What it says when it will not start."""
        done = subprocess.run(
            self.command,
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 2
        return done.stderr

    def close(self):
        for client in self.clients:
            client.close()
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def logged(self, event):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == event]

    def post(self, headers=None, **fields):
        body = {"kind": "test.count", "data": "three.txt"} | fields
        return self.client.post("/v1/jobs", json=body, headers=headers)

    def submit(self, **fields):
        response = self.post(**fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def hold(self, **fields):
        """A job that is running, and goes on until `release`; and its process."""
        (self.diary / "hold").touch()
        before = set(self.diary.glob("*-*-*"))
        job = self.submit(act="wait", diary=str(self.diary), **fields)
        until(lambda: set(self.diary.glob("*-*-*")) - before)
        (mark,) = set(self.diary.glob("*-*-*")) - before
        return job, int(mark.name.split("-")[1])

    def release(self):
        (self.diary / "hold").unlink(missing_ok=True)

    def job(self, job):
        return self.client.get(f"/v1/jobs/{job}").json()

    def finished(self, job):
        until(lambda: self.job(job)["status"] not in ("queued", "running"))
        return self.job(job)

    def upload(self, name, content):
        return self.client.post("/v1/files", files={"file": (name, content)})


class Proxy(ThreadingHTTPServer):
    """It passes requests on, and answers 502 in place of the server to those that `fails` picks.

    The server has then had the request, as when a proxy loses only the answer.
    """

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.url, self.fails = f"http://127.0.0.1:{self.server_port}", lambda method, path: False
        self.upstream = httpx.Client(base_url=server.url, timeout=120, trust_env=False)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = self.server.upstream.base_url.join(self.path)
        request = httpx.Request(self.command, url, headers=self.headers.items(), content=content)
        answer = self.server.upstream.send(request)
        if self.server.fails(self.command, self.path):
            answer = httpx.Response(502, html="<h1>502 Bad Gateway</h1>")
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.multi_items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_DELETE = forward  # noqa: N815
