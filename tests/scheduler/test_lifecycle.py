"""Start-up, API server outages, certificate rotation and shutdown, with real processes."""

import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.client import HTTPSConnection
from pathlib import Path

import pytest
import trustme
from cryptography import x509

from linstor_scheduler.admission import certificate as certificates
from linstor_scheduler.serving import MAX_BODY_BYTES
from podconform_fixtures.linstor_simulator.state import parse_state
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import Extender, Webhook, clean_environment, server_tls, simulator, until
from support.storage_objects import bound_claim, claim, pod, review, storage_class

pytestmark = pytest.mark.slow


def served_by(webhook):
    """The certificate of a new connection, as PEM."""
    plain = socket.create_connection(("127.0.0.1", webhook.port), timeout=30)
    with webhook.tls.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


@contextmanager
def steady_load(webhook):
    """Reviews on a kept connection, and new handshakes, none of which may fail."""
    stop = threading.Event()

    def send():
        rounds = 0
        while not stop.wait(0.01):
            assert webhook.routes(pod("data")) and served_by(webhook)
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as pool:
        load = pool.submit(send)
        try:
            yield
        finally:
            stop.set()
        assert load.result() > 0


@pytest.fixture(scope="module")
def api_ca():
    return trustme.CA()


@pytest.fixture(scope="module")
def api(api_ca):
    with FakeApi([storage_class("replicated"), *bound_claim("data")], tls=server_tls(api_ca, "api.example")) as api:
        api.token = "first"
        yield api


@pytest.fixture(scope="module")
def kubeconfig(api, api_ca, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "token").write_text(f"{api.token}\n")
    api_ca.cert_pem.write_to_path(folder / "ca.crt")
    cluster = {"certificate-authority": "ca.crt", "tls-server-name": "api.example"}
    return write_kubeconfig(folder, api.url, cluster, {"tokenFile": "token"})


@pytest.fixture(scope="module")
def webhook(kubeconfig):
    with Webhook(kubeconfig.parent, kubeconfig) as webhook:
        yield webhook.wait_until_ready()
        assert "Traceback" not in webhook.log


@pytest.mark.parametrize("how", ["expire", "drop"])
def test_cache_recovers_and_forgets_what_was_deleted_meanwhile(api, webhook, how):
    cached = webhook.metric("cache_objects")
    doomed = claim("doomed", "replicated")
    api.put(doomed)
    until(lambda: webhook.metric("cache_objects") == cached + 1)
    api.delete(doomed, announce=False)
    watches = api.count("watch")
    api.interrupt(how)
    until(lambda: api.count("watch") >= watches + 3)
    assert webhook.metric("cache_objects") == cached
    assert not webhook.routes(pod("doomed"))


def test_while_the_watch_is_down_reads_are_live_and_the_cache_is_the_fallback(api, webhook, monkeypatch):
    cached = webhook.metric("cache_objects")
    api.put(claim("replaced", "nfs"))
    until(lambda: webhook.metric("cache_objects") == cached + 1)
    monkeypatch.setattr(api, "refusals", {("list", "persistentvolumeclaims"): 503})
    api.interrupt("drop")
    until(lambda: not webhook.metric("cache_current", resource="persistentvolumeclaims"))
    api.put(claim("replaced", "replicated"), announce=False)
    assert webhook.routes(pod("replaced"))

    api.refusals["get", "persistentvolumeclaims"] = 503
    assert webhook.routes(pod("data"))
    assert webhook.probe("/readyz") == 200
    api.refusals.clear()
    until(lambda: webhook.metric("cache_current") == 3)


def test_rotated_token_is_used(api, kubeconfig, webhook):
    api.token = "second"
    (kubeconfig.parent / "token").write_text(api.token)
    api.put(claim("after-rotation", "replicated"), announce=False)
    assert webhook.routes(pod("after-rotation"))


def test_rotation_under_load_through_a_mismatched_pair_to_a_new_ca(webhook):
    old, ca = served_by(webhook), trustme.CA()
    ca.configure_trust(webhook.tls)
    new = ca.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA, not_after=datetime(2099, 1, 1, tzinfo=UTC))
    with steady_load(webhook):
        new.cert_chain_pems[0].write_to_path(webhook.certificate_file)
        until(lambda: webhook.metric("certificate_reloads_total", result="rejected"))
        assert served_by(webhook) == old
        new.private_key_pem.write_to_path(webhook.key_file)
        until(lambda: served_by(webhook) == new.cert_chain_pems[0].bytes())
    expiry = x509.load_pem_x509_certificate(served_by(webhook)).not_valid_after_utc
    assert webhook.metric("certificate_expiry_timestamp_seconds") == expiry.timestamp()


def handshake(server_context):
    """The certificate that a context serves, as PEM, with no socket."""
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client_context.check_hostname, client_context.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up)
    for side in (client, server_context.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return ssl.DER_cert_to_PEM_cert(client.getpeercert(binary_form=True)).encode()


@pytest.mark.parametrize("damage", ["half a certificate", "half a chain", "half a key", "empty", "missing", "expired"])
def test_last_good_pair_stays(tmp_path, damage):
    ca, files = trustme.CA(), (tmp_path / "tls.crt", tmp_path / "tls.key")

    def issue(**details):
        leaf = ca.issue_cert("webhook.example", **details)
        return leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()

    def write(pair):
        for file, content in zip(files, pair, strict=True):
            file.unlink() if content is None else file.write_bytes(content)

    old, (certificate, key) = issue(), issue()
    write(old)
    serving = certificates.ServingCertificate(*files)
    damaged = {
        "half a certificate": (certificate[:300], key),
        "half a chain": (certificate + ca.cert_pem.bytes()[:300], key),
        "half a key": (certificate, key[:100]),
        "empty": (b"", b""),
        "missing": (certificate, None),
        "expired": issue(not_after=datetime(2020, 1, 1, tzinfo=UTC)),
    }
    write(damaged[damage])
    serving.refresh()
    assert handshake(serving.listener_context) == old[0]
    write((certificate, key))
    serving.refresh()
    assert handshake(serving.listener_context) == certificate


def test_from_an_unusable_api_server_to_a_graceful_stop(api, kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "refusals", {("list", "storageclasses"): 403})
    with Webhook(tmp_path, kubeconfig, "-shutdown-delay=600", "--reload-certificate=false") as webhook:
        until(lambda: "HTTP 403: cannot list storageclasses" in webhook.log)
        assert (webhook.probe("/healthz"), webhook.probe("/readyz")) == (200, 503)
        webhook.install(webhook.ca.issue_cert("127.0.0.1"))
        api.refusals.clear()
        webhook.wait_until_ready()
        until(lambda: served_by(webhook) == webhook.certificate_file.read_bytes())  # whatever the flag says

        with steady_load(webhook):
            webhook.process.send_signal(signal.SIGTERM)
            until(lambda: webhook.probe("/readyz") == 503)
            assert webhook.request("POST", "/mutate", json=review(pod("data"))).headers["Connection"] == "close"
            routed = webhook.metric("admission_decisions_total")
            until(lambda: webhook.metric("admission_decisions_total") > routed + 5)
        webhook.process.send_signal(signal.SIGINT)
        assert webhook.process.wait(30) == 0
        assert "Traceback" not in webhook.log


def test_the_last_routed_pod_is_logged_before_the_webhook_stops(kubeconfig, tmp_path):
    with Webhook(tmp_path, kubeconfig) as webhook:
        assert webhook.wait_until_ready().routes(pod("data") | {"metadata": {"name": "last"}})
        webhook.process.send_signal(signal.SIGINT)
        assert webhook.process.wait(30) == 0
        assert webhook.log.count("/last' goes to scheduler linstor") == 1


PATIENT_WEBHOOK = """
import sys
from linstor_scheduler import serving
from linstor_scheduler.admission.main import main

serving.HANG_UP_SECONDS *= 600
sys.exit(main())
"""


def test_an_idle_caller_that_is_sent_away_is_not_reset_while_it_sends(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "patient_webhook.py").write_text(PATIENT_WEBHOOK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Webhook(tmp_path, kubeconfig, "--shutdown-delay=0.01", module="patient_webhook") as webhook:
        port = webhook.wait_until_ready().port
        with closing(HTTPSConnection("127.0.0.1", port, timeout=30, context=webhook.tls)) as idle:
            idle.request("GET", "/")
            idle.getresponse().read()
            webhook.process.terminate()

            assert b"\r\nRetry-After: 0\r\n" in idle.sock.recv(1000)
            idle.sock.sendall(bytes(MAX_BODY_BYTES))  # more than the kernel buffers, so the webhook must read it
            assert webhook.process.poll() is None
        assert webhook.process.wait(30) == 0


FAULTY_WEBHOOK = """
import sys
from linstor_scheduler.admission.main import main

def decide(*_):
    raise RuntimeError("a bug")

status = main(decide=decide)
sys.exit(status or " ".join({"kubernetes", "pykube"} & sys.modules.keys()) or 0)
"""


def test_bug_in_the_decision_denies_no_pod_and_no_heavy_client_is_imported(kubeconfig, tmp_path, monkeypatch):
    (tmp_path / "faulty_webhook.py").write_text(FAULTY_WEBHOOK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Webhook(tmp_path, kubeconfig, "--shutdown-delay", "0.01", module="faulty_webhook") as webhook:
        response = webhook.wait_until_ready().review(pod("data"))
        assert response["patch"] == [] and "failed" in response["warnings"][0]
        assert "RuntimeError: a bug" in webhook.log
        webhook.process.send_signal(signal.SIGTERM)
        assert webhook.process.wait(30) == 0, webhook.log


def test_extender_answers_from_live_reads_before_it_is_ready(api, kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "hanging", {"list"})
    lists = api.count("list")
    with simulator() as linstor, Extender(tmp_path, kubeconfig, LS_CONTROLLERS=linstor.address) as extender:
        linstor.replace(parse_state({"nodes": {"a": "ONLINE", "b": "OFFLINE"}}))
        until(lambda: api.count("list") >= lists + 4)
        assert extender.kept(pod("data"), ["a", "b"]) == ["a"]
        assert extender.probe("/readyz") == 503


def test_program_never_uses_the_ambient_kubeconfig(api, tmp_path):
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path, api.url).rename(tmp_path / ".kube" / "config")
    program = Path(sys.executable).with_name("linstor-scheduler-extender")
    result = subprocess.run([program], env=clean_environment(HOME=tmp_path), capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert result.stderr == "linstor-scheduler-extender: no cluster to read: run in a pod, or set KUBECONFIG\n"


@pytest.mark.parametrize(
    ("flag", "message"),
    [("-tls-key-file={folder}/tls.crt", "not a usable pair"), ("-listen=127.0.0.1:{taken}", "cannot listen on")],
)
def test_failed_start_is_told_in_one_line(api, kubeconfig, tmp_path, flag, message):
    with Webhook(tmp_path, kubeconfig, flag.format(folder=tmp_path, taken=api.server_address[1])) as webhook:
        assert webhook.process.wait(60) == 2
        (line,) = (line for line in webhook.log.splitlines() if " INFO " not in line)
        assert message in line
