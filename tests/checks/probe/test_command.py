"""`podconform probe` over real connections on loopback."""

import contextlib
import json
import socket
import socketserver
import threading

import pytest

from podconform.cli import main
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS, OWNS
from support.fake_api import FakeApi
from support.loopback import running, write_kubeconfig
from support.probed_webhooks import TRIGGER_POD, served, write_certificates
from support.scheduler_servers import Webhook
from support.storage_objects import claim, pod, storage_class

QUICK = "--timeout-scale=0.03"


@pytest.fixture
def probe(capsys):
    def probe(*arguments):
        code = main(["probe", *map(str, arguments)])
        return code, *capsys.readouterr()

    return probe


@pytest.fixture
def error_of(probe):
    def error_of(*arguments):
        code, out, error = probe(*arguments)
        assert (code, out) == (2, "")
        assert error.removesuffix("\n").isprintable()
        return error

    return error_of


@contextlib.contextmanager
def raw_server(start, again=b"", pause=0):
    """Answers with `start`, then with `again` until the client leaves, or a bound is reached."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.request.recv(65536)
                self.request.sendall(start)
                for _ in range(500 if again else 0):
                    threading.Event().wait(pause)
                    self.request.sendall(again)
                self.request.shutdown(socket.SHUT_WR)
                self.request.recv(65536)

    with running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"127.0.0.1:{port}"


@pytest.mark.parametrize(("name", "code", "verdict"), [("list-replacer", 0, "passed"), ("typed-1-25", 1, "failed")])
def test_verdict_over_tls(probe, tmp_path, name, code, verdict):
    (tmp_path / "pod.json").write_text(json.dumps(TRIGGER_POD), encoding="utf-16")
    allow = [f"--allow={pointer}" for pointer in OWNS[name]]
    with served(BEHAVIOURS[name], tmp_path) as url:
        result = probe(
            url, "--ca", tmp_path / "ca.crt", "--pod", tmp_path / "pod.json", *allow, "--out", tmp_path / "out"
        )
    assert result[0] == code
    assert result[1].endswith(f"Verdict: {verdict}.\n")
    (run,) = json.loads((tmp_path / "out/conformance.json").read_text())["runs"]
    assert {check["id"]: check["outcome"] for check in run["checks"]}["probe/fields"] == verdict
    assert {"junit.xml", "report.html", "summary.md"} < {path.name for path in (tmp_path / "out").iterdir()}
    assert len(list(tmp_path.glob("out/allure-results/*-result.json"))) == len(run["checks"])
    assert main(["gate", str(tmp_path / "out")]) == 2


def test_the_shipped_webhook_passes(probe, tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(pod("data")))
    with (
        FakeApi([storage_class("replicated"), claim("data", "replicated")]) as api,
        Webhook(tmp_path, write_kubeconfig(tmp_path, api.url)) as webhook,
    ):
        webhook.wait_until_ready().ca.cert_pem.write_to_path(tmp_path / "ca.crt")
        flags = ["--ca", tmp_path / "ca.crt", "--pod", tmp_path / "pod.json", "--allow=/spec/schedulerName"]
        code, out, _ = probe(f"https://127.0.0.1:{webhook.port}/mutate", *flags)
    assert code == 0, out
    assert "with any of spec.nodeName, spec.schedulerName" in out


def test_a_port_forward_may_serve_a_services_certificate(probe, tmp_path):
    with served(BEHAVIOURS["denies"], tmp_path, "hook.apps.svc") as url:
        assert "no pods today" in probe(url, "--ca", tmp_path / "ca.crt")[1]


def test_a_certificate_for_another_host(error_of, tmp_path):
    with served(BEHAVIOURS["denies"], tmp_path, "other.example") as url:
        assert "neither for 127.0.0.1 nor for a Service" in error_of(url, "--ca", tmp_path / "ca.crt")


@pytest.mark.parametrize("name", ["127.0.0.1", "hook.apps.svc"])
def test_wrong_ca_and_no_ca(error_of, tmp_path, name):
    (other := tmp_path / "other").mkdir()
    write_certificates(other)
    with served(BEHAVIOURS["denies"], tmp_path, name) as url:
        assert "cannot verify the certificate" in error_of(url, "--ca", other / "ca.crt")
        assert "give its own with --ca" in error_of(url)
        assert "holds no PEM certificate" in error_of(url, "--ca", other / "tls.key")
        assert "does it want https?" in error_of(url.replace("https", "http"))


def test_a_webhook_that_hangs(error_of, tmp_path):
    with served(BEHAVIOURS["hangs"], tmp_path) as url:
        assert "timed out" in error_of(url, "--ca", tmp_path / "ca.crt", QUICK)


def test_nothing_listens_and_a_handshake_that_hangs(error_of):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{reserved.getsockname()[1]}/"
        assert "cannot reach" in error_of(url)
        reserved.listen()
        assert "timed out" in error_of(url, QUICK)


@pytest.mark.parametrize(
    ("start", "again", "pause", "message"),
    [
        pytest.param(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 2**20, 0, "larger than the limit", id="endless"),
        pytest.param(b"HTTP/1.1 200 OK\r\n\r\n", b" ", 0.02, "timed out", id="dripping body"),
        pytest.param(b"HTTP/1.1 200 OK\r\nX: ", b"x", 0.02, "timed out", id="dripping header"),
        pytest.param(b"HTTP/1.1 200 OK\r\n\r\n<p>\x1b[2J", b"", 0, "not JSON: <p>\\x1b[2J", id="not JSON"),
        pytest.param(b"HTTP/1.1 404 No\r\n\r\nno such\npath", b"", 0, "HTTP 404: no such path", id="wrong path"),
        pytest.param(b"HTTP/1.1 307 Go\r\nLocation: /b\r\n\r\n", b"", 0, "a redirect to /b", id="redirect"),
        pytest.param(b"SSH-2.0\r\n", b"", 0, "not HTTP", id="another protocol"),
        pytest.param(b"", b"", 0, "the connection broke", id="silence"),
    ],
)
def test_bad_answers(error_of, start, again, pause, message):
    with raw_server(start, again, pause) as address:
        assert message in error_of(f"http://{address}/", *[QUICK] * bool(pause))


def test_https_to_a_plain_server(error_of):
    with raw_server(b"HTTP/1.1 400 Bad\r\n\r\n") as address:
        assert "does it speak https?" in error_of(f"https://{address}/")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["localhost:8443"], "is not a webhook's URL"),
        (["https://127.0.0.1:99999/"], "is not a valid URL"),
        (["https://[::1/"], "is not a valid URL"),
        (["https://a:b@127.0.0.1/"], "cannot hold a user name"),
        (["http://127.0.0.1/", "--ca=ca.crt"], "--ca needs an https URL"),
        (["https://127.0.0.1/", "--ca=absent.crt"], "cannot read absent.crt"),
        (["https://127.0.0.1/", "--pod=absent.yaml"], "cannot read absent.yaml"),
        (["https://127.0.0.1/", "--allow=spec.volumes"], "is not a JSON pointer"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(error_of, arguments, message):
    assert message in error_of(*arguments)
