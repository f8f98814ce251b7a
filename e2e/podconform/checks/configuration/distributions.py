"""Renders the chart as a managed or packaged Kubernetes would have it rendered.

Helm 3 drops a distribution's suffix from `--kube-version`, so an empty API server on loopback states the version.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from podconform import ApiError, Environment, Release, expect
from podconform.target import placeholders
from podconform.tools.helm import Helm

_DISCOVERY = re.compile(r"/api(/v1)?|/apis(/[a-z0-9][a-z0-9.-]*/v[a-z0-9]+)?")
_NOT_FOUND = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}

_SUFFIXES = (("+", "k3s", "1"), ("-", "eks", "-db838b0"), ("-", "gke", ".1146000"))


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


def suffixed_images(environment: Environment, release: Release) -> list[str]:
    """A line for each image whose tag holds the server's version with its suffix."""
    # --kube-scheduler-image would pin the very tag that a chart works out from the version.
    pinned = placeholders.of_images([placeholders.KUBE_SCHEDULER])
    known = {name: value for name, value in release.known.items() if name not in pinned}
    chart = replace(environment.target.chart, values=placeholders.fill(environment.target.chart.values, known))
    number = re.split("[-+]", environment.kubernetes.removeprefix("v"))[0]

    @cache
    def discovery(path: str) -> bytes:
        return environment.api.request("GET", path).body

    found = []
    for joint, distribution, build in _SUFFIXES:
        version = f"v{number}{joint}{distribution}{build}"
        with helm_against(version, discovery) as helm:
            objects = helm.template(
                release.name, release.namespace, chart, "--validate", "--disable-openapi-validation"
            )
        images = sorted(set(_images(objects)))
        expect(images, f"on {version} the chart renders no image")
        suffixed = re.compile(rf"{re.escape(number)}[-+_.]?{distribution}")
        found += [f"  on {version}: {image}" for image in images if suffixed.search(image)]
    return found


def _images(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("image"), str):
        yield value["image"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from _images(child)
