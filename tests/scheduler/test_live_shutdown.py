"""A webhook stops while a real API server holds an idle connection to it."""

import base64
import select
import signal
import socket
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from podconform.common.waiting import eventually, expect
from podconform.deploy.sandbox import Sandbox
from podconform.linstor.simulator import DRIVER
from support.live_chart import plane
from support.loopback import running
from support.scheduler_servers import Webhook

__all__ = ["plane"]
pytestmark = pytest.mark.cluster
SPEC = {"containers": [{"name": "app", "image": "app"}], "volumes": [{"name": "data", "csi": {"driver": DRIVER}}]}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": SPEC}
# Its review takes many writes, so the API server is still sending when the answer comes.
LARGE_POD = POD | {"spec": SPEC | {"containers": [{"name": "app", "image": "app", "args": ["x" * 2**20]}]}}


class Service(BaseRequestHandler):
    """What a former backend says reaches the caller only once the caller has sent again: the two always cross."""

    def handle(self):
        backend = self.server.backend
        with suppress(OSError), socket.create_connection(("127.0.0.1", backend.port)) as upstream:
            peers = {upstream: self.request, self.request: upstream}
            while ready := select.select(list(peers), [], [], 30)[0]:
                if self.server.backend is not backend and ready == [upstream]:
                    select.select([self.request], [], [], 30)
                    self.server.crossed = True
                if not (data := ready[0].recv(65536)):
                    return
                peers[ready[0]].sendall(data)

    def finish(self):
        """Waits for the caller to hang up, as the webhook does: a reset would fail a request that is half sent."""
        with suppress(OSError):
            self.request.settimeout(30)
            self.request.shutdown(socket.SHUT_WR)
            while self.request.recv(65536):
                pass


def configuration(port, webhooks):
    bundle = base64.b64encode(b"".join(webhook.ca.cert_pem.bytes() for webhook in webhooks)).decode()
    entry = {
        "name": "linstor.podconform.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/mutate", "caBundle": bundle},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"metadata": {"name": "linstor"}, "webhooks": [entry]}


def test_a_review_sent_as_its_connection_closes_reaches_another_replica(plane, tmp_path_factory):
    def start():
        return Webhook(tmp_path_factory.mktemp("webhook"), plane.layout.kubeconfig, "--shutdown-delay=0.01")

    def scheduler(pod=POD):
        return plane.api.create(pod, namespace, dry_run=True)["spec"]["schedulerName"]

    namespace = Sandbox(plane.api, "shutdown").namespace
    service = ThreadingTCPServer(("127.0.0.1", 0), Service)
    service.daemon_threads, service.crossed = True, False
    with start() as old, start() as new, running(service) as port:
        service.backend = old.wait_until_ready()
        plane.api.create(configuration(port, [old, new]))
        eventually("the webhook to be called", lambda: expect(scheduler() == "linstor", "it is not"))

        service.backend = new.wait_until_ready()
        old.process.send_signal(signal.SIGTERM)
        assert old.process.wait(60) == 0

        assert (scheduler(LARGE_POD), service.crossed) == ("linstor", True)
        assert "Traceback" not in old.log
