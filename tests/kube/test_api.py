"""The client's transport, against a mock. Its verbs meet a real API server in test_embedded.py."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from podconform.cluster.embedded.layout import Ports, kubeconfig_for
from podconform.common.errors import CannotTell
from podconform.kube.api import Api, ApiError
from support.loopback import running


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, length = {
            "/token": (200, self.headers["Authorization"].encode(), None),
            "/refused": (403, b'{"message": "no", "details": {"kind": "pods"}}', None),
            "/gateway": (502, b"<html>", None),
            "/cut-off": (200, b"{", 100),
        }[self.path]
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.send_header("Warning", "one")
        self.send_header("Warning", "two")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def api_at(port, folder):
    (folder / "config").write_text(json.dumps(kubeconfig_for(f"http://127.0.0.1:{port}", Path(), {"token": "t"})))
    return Api(folder / "config")


@pytest.fixture
def port():
    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        yield port


@pytest.fixture
def closed_port():
    ports = Ports()
    yield ports.reserve()
    ports.release()


def test_sends_its_token_past_a_proxy_and_keeps_every_warning(port, closed_port, tmp_path, monkeypatch):
    for variable in "http_proxy", "https_proxy":
        monkeypatch.setenv(variable, f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("no_proxy", "example.org")

    reply = api_at(port, tmp_path).request("GET", "/token")

    assert (reply.body, reply.warnings) == (b"Bearer t", ["one", "two"])


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [("/refused", 403, "^no$"), ("/gateway", 502, "HTTP 502: <html>"), ("/cut-off", 0, "broke off")],
)
def test_every_failure_is_an_api_error(port, tmp_path, path, status, message):
    with pytest.raises(ApiError, match=message) as failure:
        api_at(port, tmp_path).request("GET", path)
    assert failure.value.status == status


def test_a_server_that_is_down_has_no_status(closed_port, tmp_path):
    with pytest.raises(ApiError, match="did not answer") as failure:
        api_at(closed_port, tmp_path).server_version()
    assert failure.value.status == 0


@pytest.mark.parametrize("content", [None, "", "{", "- a list", "kind: Config"])
def test_an_unusable_kubeconfig_is_one_line(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)

    with pytest.raises(CannotTell, match=r"\Acannot use the kubeconfig .*\Z"):
        Api(tmp_path / "config")
