"""An empty API server on loopback that states a version of our choice, for helm to render against.

Helm 3 drops a distribution's suffix from `--kube-version`, but not from what a server tells it.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from podconform.cluster.api import ApiError
from podconform.cluster.helm import Helm

_DISCOVERY = re.compile(r"/api(/v1)?|/apis(/[a-z0-9][a-z0-9.-]*/v[a-z0-9]+)?")
_NOT_FOUND = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}


@contextmanager
def helm_against(git_version: str, discovery: Callable[[str], bytes]) -> Iterator[Helm]:
    """`discovery` gives a real cluster's list of kinds at a path. Nothing else of that cluster is served."""
    major, minor, _ = git_version.removeprefix("v").split(".", 2)

    def answer(path: str) -> tuple[int, bytes]:
        if path == "/version":
            return 200, json.dumps({"major": major, "minor": minor, "gitVersion": git_version}).encode()
        if _DISCOVERY.fullmatch(path):
            try:
                return 200, discovery(path)
            except ApiError:  # an aggregated API that is down
                pass
        return 404, json.dumps(_NOT_FOUND).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = answer(urlsplit(self.path).path)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Silent."""

    with _Server(("127.0.0.1", 0), Handler) as server, TemporaryDirectory(prefix="podconform-") as folder:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            kubeconfig = Path(folder) / "kubeconfig"
            cluster = {"name": "stub", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            context = {"name": "stub", "context": {"cluster": "stub"}}
            kubeconfig.write_text(json.dumps({"clusters": [cluster], "contexts": [context], "current-context": "stub"}))
            yield Helm(kubeconfig, cache=Path(folder))
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # helm asks about every API group at once
