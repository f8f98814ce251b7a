"""The pods behind a webhook's Service, and the certificates that they serve."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from cryptography import x509

from podconform.cluster.base import Cluster
from podconform.common import selectors
from podconform.common.errors import CannotTell, Inconclusive
from podconform.common.objects import Json, dig, is_terminating, labels_of, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import expect, scaled
from podconform.review import trust
from podconform.review.client import CallFailed, WebhookClient


@dataclass(frozen=True)
class Backend:
    """One pod behind a webhook's Service."""

    pod: Json
    port: int
    hostname: str  # the name that the API server verifies

    def served(self, cluster: Cluster, ca_bundle: bytes | None = None) -> x509.Certificate:
        """A new connection's certificate. A bundle verifies it as the API server would. Raises OSError."""
        context = trust.ClientContext(ssl.PROTOCOL_TLS_CLIENT)
        if cluster.client_pair:
            context.load_cert_chain(cluster.client_pair)
        with cluster.connect(self.pod, self.port) as connection:
            connection.settimeout(scaled(Timeout.CALL))
            with context.wrap_socket(connection, server_hostname=self.hostname) as secured:
                if ca_bundle is None:
                    return x509.load_der_x509_certificate(secured.getpeercert(binary_form=True) or b"")
                context.trusted = trust.read_bundle(ca_bundle)
                certificate = context.verified(secured)
        if not trust.is_for(certificate, self.hostname):
            raise trust.Untrusted(f"its subject alternative names lack {self.hostname}")
        return certificate

    @contextmanager
    def posting(self, cluster: Cluster, path: str, timeout_seconds: int = 10) -> Iterator[Callable[[bytes], bytes]]:
        """A function that posts to this pod, whatever its certificate, and raises only CallFailed."""

        def dial() -> socket.socket:
            return stack.enter_context(cluster.connect(self.pod, self.port))

        def post(body: bytes) -> bytes:
            try:
                return client.post(body)
            except CannotTell as error:
                raise CallFailed(str(error)) from None

        url, timeout = f"https://{self.hostname}{path}", scaled(Timeout.DEFAULT)
        settings: Json = {"timeout_seconds": timeout_seconds, "client_pair": [*filter(None, [cluster.client_pair])]}
        client = WebhookClient(url, None, timeout, limit_memory=False, dial=dial, verify=False, **settings)
        with ExitStack() as stack, closing(client):
            yield post


def backends_of(cluster: Cluster, webhook: Json) -> list[Backend]:
    reference = dig(webhook, "clientConfig", "service")
    if not reference:
        raise Inconclusive(f"{webhook['name']} is called by URL, so the pods behind it are unknown")
    service = cluster.api.find("Service", reference["name"], reference["namespace"]) or {}
    expect(service, f"{webhook['name']} calls the Service {reference['name']}, which does not exist")
    ports = [port["targetPort"] for port in service["spec"]["ports"] if port["port"] == reference["port"]]
    expect(ports, f"Service {name_of(service)} has no port {reference['port']}, which {webhook['name']} is called on")
    selector = selectors.pod_selector_of(service)
    backends = [
        Backend(pod, port, f"{reference['name']}.{reference['namespace']}.svc")
        for pod in cluster.api.list("Pod", reference["namespace"])
        if selector and selectors.matches(selector, labels_of(pod)) and not is_terminating(pod)
        if (port := _number_of(ports[0], pod))
    ]
    expect(backends, f"Service {name_of(service)} has no pod behind it")
    return backends


def is_vouched_for(chain: bytes, ca_bundle: bytes) -> bool:
    try:
        trust.verify(x509.load_pem_x509_certificates(chain), trust.read_bundle(ca_bundle))
    except trust.Untrusted:
        return False
    return True


def _number_of(port: int | str, pod: Json) -> int | None:
    if isinstance(port, int):
        return port
    declared = [entry for container in pod["spec"]["containers"] for entry in container.get("ports", [])]
    return next((entry["containerPort"] for entry in declared if entry.get("name") == port), None)
