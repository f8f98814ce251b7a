"""Replaces a running webhook's certificate and CA, as an operator or cert-manager would."""

import base64
import secrets
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import allure
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from podconform.cluster.base import Capability, Cluster
from podconform.cluster.waiting import eventually, expect
from podconform.core.objects import Json, dig, name_of
from podconform.harness.certificates import Backend, backends_of, ca_bundle_of
from podconform.harness.release import Release
from podconform.harness.workloads import container_statuses


@dataclass(frozen=True, repr=False)  # the key stays out of tracebacks
class Pair:
    certificate: bytes
    key: bytes

    @classmethod
    def issued_by(cls, ca: trustme.CA, *hostnames: str) -> "Pair":
        leaf = ca.issue_cert(*hostnames)
        return cls(leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes())


class Rotation:
    def __init__(self, cluster: Cluster, release: Release) -> None:
        self._cluster, self._api, self._release = cluster, cluster.api, release
        self._pods_at_start = self._restart_counts()

    def backends(self) -> list[Backend]:
        return [backend for webhook in self._release.webhooks() for backend in backends_of(self._cluster, webhook)]

    def issue(self, ca: trustme.CA) -> Pair:
        return Pair.issued_by(ca, *{backend.hostname for backend in self.backends()})

    def rotate_ca(self) -> trustme.CA:
        """In the order that misses no pod: trust both CAs, serve the new one's leaf, then trust only the new one."""
        ca = trustme.CA()
        with allure.step("Rotate the CA"):
            self.trust(ca_bundle_of(self._release.webhooks()[0]).rstrip() + b"\n" + ca.cert_pem.bytes())
            pair = self.rotate_leaf(ca)
            self.trust(ca.cert_pem.bytes())
            self.wait_until_served(pair)
        return ca

    def rotate_leaf(self, ca: trustme.CA) -> Pair:
        with allure.step("Rotate the certificate"):
            pair = self.issue(ca)
            self.write(pair)
            self.wait_until_served(pair)
        return pair

    def trust(self, ca_bundle: bytes) -> None:
        self._release.spoil()
        encoded = base64.b64encode(ca_bundle).decode()
        for configuration in self._release.configurations():
            indexes = range(len(configuration["webhooks"]))
            change = [{"op": "add", "path": f"/webhooks/{i}/clientConfig/caBundle", "value": encoded} for i in indexes]
            self._api.patch(configuration, change, style="json")

    def write(self, pair: Pair) -> None:
        """Put a pair, good or not, in the Secret that the webhook serves from."""
        self._release.spoil()
        secret, certificate_entry, key_entry = self._source
        data = {certificate_entry: pair.certificate, key_entry: pair.key}
        self._api.patch(secret, {"data": {entry: base64.b64encode(pem).decode() for entry, pem in data.items()}})
        self.hurry_the_kubelet()

    def hurry_the_kubelet(self) -> None:
        """It looks at a pod's volumes about once a minute, and whenever the pod changes."""
        if Capability.KUBELET in self._cluster.capabilities:
            for backend in self.backends():
                self._api.patch(
                    backend.pod, {"metadata": {"annotations": {"podconform.io/sync": secrets.token_hex(4)}}}
                )

    def wait_until_served(self, pair: Pair) -> None:
        # The kubelet's own period is the slowest step; the stand-in projects a Secret at once.
        timeout = 120 if Capability.KUBELET in self._cluster.capabilities else 30
        eventually("the new certificate", lambda: self.expect_served(pair), timeout=timeout, retry_on=(OSError,))

    def expect_served(self, pair: Pair) -> None:
        """Every backend serves this certificate, and the webhook's own caBundle verifies it."""
        wanted = x509.load_pem_x509_certificate(pair.certificate)
        for webhook in self._release.webhooks():
            for backend in backends_of(self._cluster, webhook):
                served = backend.served(self._cluster, ca_bundle_of(webhook))
                story = f"serial {served.serial_number:x}, not the Secret's {wanted.serial_number:x}"
                expect(served == wanted, f"{webhook['name']} in {name_of(backend.pod)} serves {story}")

    def restarts(self) -> list[str]:
        """The release's pods that were replaced, or had a container restart, since this object was made."""
        now = self._restart_counts()
        return sorted(name for (name, uid), count in self._pods_at_start.items() if now.get((name, uid)) != count)

    def _restart_counts(self) -> dict[tuple[str, str], int]:
        return {
            (name_of(pod), pod["metadata"]["uid"]): sum(status["restartCount"] for status in container_statuses(pod))
            for pod in self._release.pods()
        }

    @cached_property
    def _source(self) -> tuple[Json, str, str]:
        """The mounted Secret that holds the served certificate, and the entries of it and of its key."""
        backend = self.backends()[0]
        served = eventually("a handshake", lambda: backend.served(self._cluster), timeout=10, retry_on=(OSError,))
        for name in _mounted_secrets(backend.pod):
            secret = self._api.find("Secret", name, backend.pod["metadata"]["namespace"]) or {}
            entries = {entry: base64.b64decode(value) for entry, value in dig(secret, "data", default={}).items()}
            # tls.crt first: a self-signed certificate is in ca.crt too.
            ordered = sorted(entries, key=lambda entry: not entry.startswith("tls."))
            certificates = [entry for entry in ordered if _is_certificate(entries[entry], served)]
            keys = [entry for entry in ordered if _is_key_of(entries[entry], served)]
            if certificates and keys:
                return secret, certificates[0], keys[0]
        raise AssertionError(f"{name_of(backend.pod)} serves a certificate that is in none of the Secrets it mounts")


def _mounted_secrets(pod: Json) -> list[str]:
    volumes = pod["spec"].get("volumes", [])
    projected = [source for volume in volumes for source in dig(volume, "projected", "sources", default=[])]
    names = [dig(volume, "secret", "secretName") for volume in volumes] + [dig(s, "secret", "name") for s in projected]
    return list(filter(None, names))


def _is_certificate(pem: bytes, served: x509.Certificate) -> bool:
    with suppress(ValueError):
        return x509.load_pem_x509_certificate(pem) == served
    return False


def _is_key_of(pem: bytes, served: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError):
        return load_pem_private_key(pem, None).public_key() == served.public_key()
    return False
