"""A machine with a fake engine, kind and API server, on which the kind provider runs."""

import json
import shlex
import shutil
import sys
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from podconform.tools import commands

from .loopback import running, write_kubeconfig

DOCKER = {"ServerVersion": "28.1.0", "MemTotal": 8 * 2**30, "ID": "engine-1"}
PODMAN = {
    "version": {"Version": "5.4.0"},
    "host": {"memTotal": 8 * 2**30, "hostname": "h"},
    "store": {"graphRoot": "/"},
}
_NODE = {
    "status": {
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"containerRuntimeVersion": "containerd://2.2.0"},
    }
}


class Site:
    def __init__(self, root):
        self.root, self.state, self.programs = root, root / "state", root / "bin"
        for folder in (self.state / "containers", self.programs, root / "cwd"):
            folder.mkdir(parents=True)
        (self.programs / "sh").symlink_to(shutil.which("sh"))
        self.kubernetes = "v1.34.3"
        self.waits = []  # what a long wait would name, for each command

    def install(self, program, info=None):
        fake = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("fake_kind.py")), program])
        (self.programs / program).write_text(f'#!/bin/sh\nexec {fake} "$@"\n')
        (self.programs / program).chmod(0o755)
        self.write(f"info-{program}", json.dumps(info))

    def write(self, name, text):
        (self.state / name).write_text(text + "\n")

    def calls(self, start=""):
        calls = self.state / "calls"
        return [line for line in calls.read_text().splitlines() if line.startswith(start)] if calls.exists() else []

    def clusters(self):
        return sorted(path.name for path in (self.state / "containers").iterdir())

    def folders(self):
        return sorted(path.name for path in (self.root / "cache").glob("kind/*"))

    def answer(self, path):
        kinds = [("Node", "nodes", False), ("Pod", "pods", True), ("Deployment", "deployments", True)]
        if path in ("/api/v1", "/apis/apps/v1"):
            return 200, {"resources": [{"kind": k, "name": n, "namespaced": scoped} for k, n, scoped in kinds]}
        if path.startswith("/api/v1/nodes/"):
            return 200, _NODE
        return {
            "/version": (200, {"gitVersion": self.kubernetes}),
            "/apis/apps/v1/namespaces/kube-system/deployments/coredns": (200, {"status": {"readyReplicas": 1}}),
            "/api/v1/namespaces/n/pods/p/log?container=running": (200, "printed"),
            "/api/v1/namespaces/n/pods/p/log?container=waiting": (400, {"message": "is waiting to start"}),
        }.get(path, (500, {"message": "broken"}))


@contextmanager
def kind_site(root, monkeypatch):
    site = Site(root)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = site.answer(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    for program in ("kind", "kubectl"):
        site.install(program)
        monkeypatch.setenv(f"PODCONFORM_{program.upper()}", program)
    monkeypatch.setenv("PATH", str(site.programs))
    monkeypatch.setenv("FAKE_STATE", str(site.state))
    monkeypatch.setenv("PODCONFORM_CACHE", str(root / "cache"))
    monkeypatch.delenv("KIND_EXPERIMENTAL_PROVIDER", raising=False)
    monkeypatch.chdir(root / "cwd")
    monkeypatch.setattr(commands, "waiting_for", lambda what: nullcontext(site.waits.append(what)))
    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        write_kubeconfig(site.state, f"http://127.0.0.1:{port}")
        yield site
