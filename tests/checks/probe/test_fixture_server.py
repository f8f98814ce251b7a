"""The fixture webhooks' server, as a chart runs it."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
import urllib3

from support.probed_webhooks import TRIGGER_POD
from support.scheduler_servers import Webhook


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
