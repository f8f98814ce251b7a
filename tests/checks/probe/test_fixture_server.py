"""The fixture webhooks' server, as a chart runs it."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
import urllib3

from support.probed_webhooks import TRIGGER_POD, write_certificates
from support.scheduler_servers import Server, Webhook


def start(folder, *flags):
    return Webhook(folder, "unused", "-driver", "ignored", "--unknown=1", *flags, module="podconform_fixtures.webhooks")


@pytest.mark.slow
def test_a_burst_is_served_after_sigterm(tmp_path):
    with start(tmp_path, "--shutdown-delay=60") as webhook:
        webhook.wait_until_ready().process.terminate()
        with ThreadPoolExecutor(50) as pool:
            assert all(pool.map(lambda _: webhook.review(TRIGGER_POD)["patch"], range(100)))


def test_it_ends_after_the_delay(tmp_path):
    with start(tmp_path, "--shutdown-delay=0") as webhook:
        webhook.wait_until_ready().process.terminate()
        assert webhook.process.wait(30) == 0


@pytest.mark.parametrize("reloads", [True, False])
def test_a_new_certificate(tmp_path, reloads):
    with start(tmp_path, f"--reload-certificate={str(reloads).lower()}") as webhook:
        webhook.wait_until_ready().key_file.write_text("half written")
        assert webhook.review(TRIGGER_POD)["patch"]

        new_ca, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        webhook.install(new_ca.issue_cert("127.0.0.1"))
        new_ca.configure_trust(trust)
        webhook.http.clear()
        webhook.http = urllib3.PoolManager(retries=False, ssl_context=trust)
        if reloads:
            assert webhook.review(TRIGGER_POD)["patch"]
        else:
            with pytest.raises(urllib3.exceptions.SSLError):
                webhook.review(TRIGGER_POD)


@pytest.mark.parametrize(
    ("module", "flags"),
    [("webhooks", ["--shutdown-delay=60"]), ("targets.sidecar-injector.injector", [])],
    ids=["fixture", "tutorial"],
)
def test_after_sigterm_an_idle_caller_is_told_to_call_again_and_is_not_hung_up_on(tmp_path, module, flags):
    certificate, key = write_certificates(tmp_path)
    flags = [*flags, f"--tls-cert-file={certificate}", f"--tls-key-file={key}"]
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    with Server(tmp_path, f"podconform_fixtures.{module}", flags, {}) as webhook:
        address = "127.0.0.1", webhook.wait_until_ready().port
        with trust.wrap_socket(socket.create_connection(address, 30), server_hostname=address[0]) as idle:
            webhook.process.terminate()

            assert b"\r\nRetry-After: 0\r\n" in idle.recv(1000)
            idle.sendall(bytes(2**20))  # a reset would end this with an error
