"""`podconform probe` over real connections on loopback."""

import contextlib
import itertools
import json
import re
import select
import socket
import socketserver
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from podconform.cli import main
from podconform.review.client import WebhookClient
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS, OWNS
from podconform_fixtures.webhooks.certificates import Certificates
from podconform_fixtures.webhooks.server import WebhookServer
from support.fake_api import FakeApi
from support.loopback import running, write_kubeconfig
from support.probed_webhooks import TRIGGER_POD, probe_directly, served, write_certificates
from support.scheduler_servers import Webhook
from support.storage_objects import claim, pod, storage_class

QUICK = "--timeout-scale=0.03"


@pytest.fixture
def probe(capsys):
    def probe(*arguments):
        code = main(["probe", "--no-validate", *map(str, arguments)])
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
    assert result[1].endswith(f"Verdict: {verdict} (1 not run). Its output was not validated.\n")
    (run,) = json.loads((tmp_path / "out/conformance.json").read_text())["runs"]
    assert {check["id"]: check["outcome"] for check in run["checks"]}["probe/fields"] == verdict
    (line,) = run["mutators"]
    assert (line["answered"] >= line["changed"] > 0, line["fields"] > 500, line["failed"]) == (True, True, 0)
    assert f"{line['answered']} calls answered" in result[1]
    assert {"junit.xml", "report.html", "summary.md"} < {path.name for path in (tmp_path / "out").iterdir()}
    assert len(list(tmp_path.glob("out/allure-results/*-result.json"))) == len(run["checks"])
    assert main(["gate", str(tmp_path / "out")]) == (1 if verdict == "failed" else 2)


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
        (["https://127.0.0.1/mutate?token=a"], "cannot hold a query"),
        (["https://127.0.0.1/", "--k8s=1.34"], "leave one out"),
        (["https://127.0.0.1/", "--denies= "], "the text is empty"),
        (["https://a:b@127.0.0.1/"], "cannot hold a user name"),
        (["http://127.0.0.1/", "--ca=ca.crt"], "--ca needs an https URL"),
        (["https://127.0.0.1/", "--ca=absent.crt"], "cannot read absent.crt"),
        (["https://127.0.0.1/", "--pod=absent.yaml"], "cannot read absent.yaml"),
        (["https://127.0.0.1/", "--pod", "a.yaml", "https://127.0.0.1/b"], "takes one URL"),
        (["https://127.0.0.1/", "--allow=spec.volumes"], "is not a JSON pointer"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(error_of, arguments, message):
    assert message in error_of(*arguments)


@contextlib.contextmanager
def labeller(*, path=None, hangs_up=lambda call: False, fails=lambda call: False):
    """A correct webhook behind a server that may have a fault. Yields the arguments of its probe."""
    calls = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            call, request = next(calls), json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            self.close_connection = hangs_up(call)
            if self.close_connection:
                return
            body = json.dumps(BEHAVIOURS["noisy-labeller"](request)).encode()
            self.send_response(404 if path not in (None, self.path) else 500 if fails(call) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"http://127.0.0.1:{port}/mutate", f"--allow={OWNS['noisy-labeller'][0]}"


def test_a_server_that_compares_the_raw_path_answers_no_call(error_of):
    with labeller(path="/mutate") as arguments:
        assert "HTTP 404" in error_of(*arguments)


def test_a_webhook_that_hangs_up_on_every_second_call_fails(probe):
    with labeller(hangs_up=lambda call: call % 2 == 0) as arguments:
        code, out, _ = probe(*arguments)
    assert (code, "the connection broke" in out) == (1, True), out


@pytest.mark.parametrize("number", [2, 3, 20, 45, 70])
def test_no_single_failed_call_is_lost(probe, number):
    with labeller(fails=lambda call: call == number) as arguments:
        code, out, _ = probe(*arguments)
    assert (code, "HTTP 500" in out) == (1, True), out


def test_a_connection_that_was_closed_while_idle_is_no_failed_call():
    with raw_server(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}") as address:
        client = WebhookClient(f"http://{address}/", None, 10)
        assert client.post(b"{}") == b"{}"
        select.select([client._connection.sock], [], [], 10)
        assert client.post(b"{}") == b"{}"
        client.close()


def test_a_pod_file_that_is_never_changed_is_inconclusive(probe, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(TRIGGER_POD))
    (tmp_path / "b.json").write_text(json.dumps(TRIGGER_POD | {"metadata": {}}))
    flags = [f"--allow={pointer}" for pointer in OWNS["sidecar-injector"]] + [f"--ca={tmp_path / 'ca.crt'}"]
    with served(BEHAVIOURS["sidecar-injector"], tmp_path) as url:
        code, out, _ = probe(url, *flags, f"--pod={tmp_path / 'a.json'}", f"--pod={tmp_path / 'b.json'}")
    assert (code, f"It changed no pod of {tmp_path / 'b.json'}," in out) == (2, True), out


def test_pods_before_the_url_and_an_indented_ca(probe, tmp_path):
    files = {"a.json": TRIGGER_POD, "left.json": TRIGGER_POD | {"metadata": {"lbls": {}}}, "none.json": {"kind": "A"}}
    for name, obj in files.items():
        (tmp_path / name).write_text(json.dumps(obj))
    flags = [f"--allow={pointer}" for pointer in OWNS["sidecar-injector"]] + [f"--ca={tmp_path / 'ca.crt'}"]
    with served(BEHAVIOURS["sidecar-injector"], tmp_path) as url:
        (tmp_path / "ca.crt").write_text(textwrap.indent((tmp_path / "ca.crt").read_text(), "    "))
        code, out, _ = probe("--pod", *(tmp_path / name for name in files), url, *flags)
    assert code == 0, out
    assert f"It did not mutate the pod in {tmp_path / 'left.json'}." in out
    assert f"No pod was taken from {tmp_path / 'none.json'}." in out
    assert re.search(r"warned   fields.*\n.*Unknown fields:\n.*'metadata.lbls'.*did you mean labels", out)


def test_a_client_certificate_is_asked_for_and_presented(probe, error_of, tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(TRIGGER_POD))
    certificate, key = write_certificates(tmp_path)
    demanding = Certificates(certificate, key, client_ca=tmp_path / "ca.crt")
    with running(WebhookServer("127.0.0.1:0", BEHAVIOURS["list-replacer"], demanding)) as port:
        flags = [f"https://127.0.0.1:{port}", f"--ca={tmp_path / 'ca.crt'}", f"--pod={tmp_path / 'pod.json'}"]
        flags += [f"--allow={pointer}" for pointer in OWNS["list-replacer"]]

        assert re.search("demands? a client certificate", error_of(*flags))
        assert "cannot read a PEM certificate and its key" in error_of(*flags, f"--client-cert={certificate}")
        assert probe(*flags, f"--client-cert={certificate}", f"--client-key={key}")[0] == 0


def test_a_webhook_that_has_broken_is_not_asked_which_field_did_it():
    def reviews_sent(good):
        calls = itertools.count(1)
        probe_directly(lambda r: BEHAVIOURS["list-replacer"](r if next(calls) <= good else {}), OWNS["list-replacer"])
        return next(calls)

    assert reviews_sent(5) <= reviews_sent(10_000)
