"""Replaces a running webhook's certificate and CA, as an operator or cert-manager would."""

import base64
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import allure
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from podconform.cluster.base import Capability, Cluster
from podconform.common.errors import Inconclusive, precondition
from podconform.common.objects import Json, dig, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import TimedOut, consistently, eventually, expect, scaled
from podconform.deploy.release import Release
from podconform.deploy.tls.cert_manager_stand_in import (
    CERTIFICATE,
    FROM_CERTIFICATE,
    FROM_SECRET,
    ISSUED_FOR,
    is_for_cert_manager,
    is_pair,
)
from podconform.deploy.tls.certificates import Backend, backends_of
from podconform.kube.api import Api
from podconform.kube.workloads import Restarts
from podconform.pods.workloads import pod_spec_of
from podconform.review.hooks import Service, ca_bundle_of, service_of

NO_ISSUER = {"spec": {"issuerRef": {"name": "podconform-no-such-issuer"}}}
_LEAST_RELOAD = 0.5
_KUBELET_PERIOD = 90  # the longest that a kubelet takes to refresh a volume
_RELOADS: WeakKeyDictionary[Cluster, dict[str, bool]] = WeakKeyDictionary()  # by a release's settings


@dataclass(frozen=True, repr=False)  # the key stays out of tracebacks
class Pair:
    certificate: bytes
    key: bytes

    @classmethod
    def issued_by(cls, ca: trustme.CA, *hostnames: str) -> "Pair":
        leaf = ca.issue_cert(*hostnames)
        return cls(leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes())

    @property
    def is_valid(self) -> bool:
        return is_pair({"tls.crt": self.certificate, "tls.key": self.key})


@dataclass(frozen=True, repr=False)
class ServedSecret:
    """The Secret that holds a webhook's pair, and the names of the two entries."""

    secret: Json
    certificate: str
    key: str

    @property
    def place(self) -> tuple[str, str]:
        return name_of(self.secret), self.secret["metadata"]["namespace"]

    def read(self, api: Api) -> Pair:
        data = dig(api.get("Secret", *self.place), "data", default={})
        return Pair(*(base64.b64decode(data.get(entry) or "") for entry in (self.certificate, self.key)))

    def write(self, api: Api, pair: Pair) -> None:
        data = {self.certificate: pair.certificate, self.key: pair.key}
        api.patch(self.secret, {"data": {entry: base64.b64encode(pem).decode() for entry, pem in data.items()}})


def find_served(candidates: Iterable[Json], served: x509.Certificate) -> ServedSecret | None:
    for secret in candidates:
        entries = {entry: base64.b64decode(value or "") for entry, value in dig(secret, "data", default={}).items()}
        # tls.crt first: a self-signed certificate is in ca.crt too.
        ordered = sorted(entries, key=lambda entry: not entry.startswith("tls."))
        certificates = [entry for entry in ordered if _is_certificate(entries[entry], served)]
        keys = [entry for entry in ordered if certificates and _is_key_of(entries[entry], served)]
        if keys:
            return ServedSecret(secret, certificates[0], keys[0])
    return None


class Rotation:
    """Of one certificate. `elsewhere` are the release's Services that have another."""

    def __init__(self, cluster: Cluster, release: Release, elsewhere: Set[Service] = frozenset()) -> None:
        self._cluster, self._api, self._release, self._elsewhere = cluster, cluster.api, release, elsewhere
        self.restarts = Restarts(release.pods).since_then
        self._slowest_reload = 0.0
        self._was_as_installed = release.pristine or release.only_rotated

    def webhooks(self) -> list[Json]:
        return [webhook for webhook in self._release.webhooks() if service_of(webhook) not in self._elsewhere]

    def backends(self) -> list[Backend]:
        return [backend for webhook in self.webhooks() for backend in backends_of(self._cluster, webhook)]

    def issue(self, ca: trustme.CA) -> Pair:
        return Pair.issued_by(ca, *{backend.hostname for backend in self.backends()})

    def rotate_ca(self) -> trustme.CA:
        """In the order that misses no pod: trust both CAs, serve the new one's leaf, then trust only the new one."""
        ca = trustme.CA()
        with allure.step("Rotate the CA"):
            self.trust_also(ca)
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

    def trust_also(self, ca: trustme.CA) -> None:
        self.trust(self.bundle_with(ca))

    def bundle_with(self, ca: trustme.CA) -> bytes:
        return ca_bundle_of(self.webhooks()[0]).rstrip() + b"\n" + ca.cert_pem.bytes()

    def trust(self, ca_bundle: bytes) -> None:
        encoded = base64.b64encode(ca_bundle).decode()
        self.offer(ca_bundle)
        for configuration in self._release.configurations():
            indexes = [i for i, hook in enumerate(configuration["webhooks"]) if service_of(hook) not in self._elsewhere]
            change = [{"op": "add", "path": f"/webhooks/{i}/clientConfig/caBundle", "value": encoded} for i in indexes]
            self._api.patch(configuration, change, style="json")

    def offer(self, ca_bundle: bytes) -> bool:
        """Put it in the Secret's `ca.crt`, which a webhook may publish. False if there is no such entry."""
        self._release.mark_dirty()
        self._keep_cert_manager_away()
        secret = self._api.get("Secret", *self._source.place)
        if "ca.crt" not in secret["data"] or self._source.certificate == "ca.crt":
            return False
        self._api.patch(secret, {"data": {"ca.crt": base64.b64encode(ca_bundle).decode()}})
        return True

    def write(self, pair: Pair) -> None:
        """Put a pair, good or not, in the Secret that the webhook serves from."""
        self._release.mark_dirty()
        self._source.write(self._api, pair)
        self.hurry_the_kubelet()

    def hurry_the_kubelet(self) -> None:
        """It looks at a pod's volumes about once a minute, and whenever the pod changes."""
        if Capability.KUBELET in self._cluster.capabilities:
            for backend in self.backends():
                self._api.patch(
                    backend.pod, {"metadata": {"annotations": {"podconform.io/sync": secrets.token_hex(4)}}}
                )

    @property
    def reload_timeout(self) -> float:
        """The kubelet's own period is the slowest step; the stand-in projects a Secret at once."""
        return Timeout.KUBELET_SYNC if Capability.KUBELET in self._cluster.capabilities else Timeout.DEFAULT

    def wait_until_served(self, pair: Pair) -> None:
        """The same pods get the whole time-out only once, unless they have been seen to reload."""
        began, reloads = time.monotonic(), _RELOADS.setdefault(self._cluster, {})
        settings = [o.get("data") if o["kind"] == "ConfigMap" else pod_spec_of(o) for o in self._release.manifest]
        key = repr(list(filter(None, settings))).replace(self._release.namespace, "")
        timeout = self.reload_timeout if reloads.get(key, True) else Timeout.ONE_TRY
        try:
            eventually("the new certificate", lambda: self.expect_served(pair), timeout=timeout, retry_on=(OSError,))
        except TimedOut as error:
            earlier = "" if reloads.get(key, True) else f"\nAn earlier check waited {scaled(self.reload_timeout):g} s."
            if self.stored() != pair:  # something has put another there
                raise
            reloads.setdefault(key, False)
            raise TimedOut(f"it does not load a new certificate: {error}{earlier}") from None
        reloads[key] = True
        self._slowest_reload = max(self._slowest_reload, time.monotonic() - began)
        self._release.only_rotated = self._was_as_installed

    def expect_served(self, pair: Pair) -> None:
        """Every backend serves this certificate, and the webhook's own caBundle verifies it."""
        wanted = x509.load_pem_x509_certificate(pair.certificate)
        for webhook in self.webhooks():
            for backend in backends_of(self._cluster, webhook):
                served = backend.served(self._cluster, ca_bundle_of(webhook))
                story = f"serial {served.serial_number:x}, not {wanted.serial_number:x}"
                expect(served == wanted, f"{webhook['name']} in {name_of(backend.pod)} serves {story}")

    def rotate_through_bad_pairs(self) -> None:
        ca = self.rotate_ca()
        self.rotate_leaf(ca)
        self.outlast_bad_pairs()
        self.rotate_leaf(ca)

    def outlast_bad_pairs(self) -> None:
        """Fails unless the pair in the Secret is still served after each bad one. The last is left in the Secret.

        Rotate twice in a row first: only the second takes a whole period of a webhook that polls, which sets the wait.
        """
        good = self.stored()
        new, another = self.issue(ca := trustme.CA()), self.issue(ca)
        for flaw, pair in (
            ("half-written", Pair(new.certificate[: len(new.certificate) // 2], new.key)),
            ("mismatched", Pair(another.certificate, good.key)),
        ):
            with allure.step(f"Put a {flaw} pair in the Secret"):
                self.write(pair)
                # The webhook gives no sign of having read a pair that it refuses, so it gets longer than it ever took.
                seconds = max(scaled(_LEAST_RELOAD), 1.5 * self._slowest_reload)
                mounted = partial(self._is_mounted, pair)
                with precondition():
                    if not eventually(f"the {flaw} pair", mounted, timeout=Timeout.KUBELET_SYNC, retry_on=(OSError,)):
                        seconds += scaled(_KUBELET_PERIOD)
                try:
                    consistently(partial(self.expect_served, good), seconds=seconds)
                except (AssertionError, OSError) as error:
                    raise AssertionError(f"a {flaw} pair ended the last good one's service: {error}") from None

    @property
    def secret_name(self) -> str:
        return name_of(self._source.secret)

    def stored(self) -> Pair:
        """What the Secret holds now."""
        return self._source.read(self._api)

    def _keep_cert_manager_away(self) -> None:
        """It would put its own pair and CA back, so its Certificate loses the issuer, and injection is switched off."""
        if name := dig(self._source.secret, "metadata", "annotations", ISSUED_FOR):
            certificate = self._api.find(CERTIFICATE, name, self._source.place[1])
            if certificate:
                self._api.patch(certificate, NO_ISSUER)
        for configuration in filter(is_for_cert_manager, self._release.configurations()):
            self._api.patch(configuration, {"metadata": {"annotations": {FROM_CERTIFICATE: None, FROM_SECRET: None}}})

    def _is_mounted(self, pair: Pair) -> bool | None:
        """Raises while a backend has other files. None if the provider cannot look."""
        for backend in self.backends():
            mounts = [mount for mount in _secret_mounts(backend.pod) if _secret_of(mount[1]) == self.secret_name]
            if not mounts:
                continue
            volume, source = mounts[0]
            entry = self._source.certificate
            path = next((item["path"] for item in source.get("items", []) if item["key"] == entry), entry)
            mounted = self._cluster.mounted_file(backend.pod, volume, path)
            if mounted is None:
                return None
            expect(mounted == pair.certificate, f"it has not reached {name_of(backend.pod)}")
        return True

    @cached_property
    def _source(self) -> ServedSecret:
        return _served_secret(self._cluster, self.backends()[0])


def rotations_of(cluster: Cluster, release: Release) -> list[Rotation]:
    """One for each Secret that the webhooks for pods serve from."""
    every = {service_of(hook.entry) for hook in release.webhook_hooks()}
    if len(every) < 2:
        return [Rotation(cluster, release)]
    by_secret: dict[object, set[Service]] = defaultdict(set)
    for hook in release.webhook_hooks():
        service, place = service_of(hook.entry), None
        with suppress(Inconclusive):  # it keeps its certificate in no Secret
            place = _served_secret(cluster, backends_of(cluster, hook.entry)[0]).place
        by_secret[place or service].add(service)
    for_pods = set(map(service_of, release.webhooks()))
    return [Rotation(cluster, release, every - services) for services in by_secret.values() if services & for_pods]


def _served_secret(cluster: Cluster, backend: Backend) -> ServedSecret:
    served = eventually("a handshake", lambda: backend.served(cluster), timeout=Timeout.CALL, retry_on=(OSError,))
    names, namespace = [_secret_of(m[1]) for m in _secret_mounts(backend.pod)], backend.pod["metadata"]["namespace"]
    # Those that it mounts come first. It may also read one through the API.
    candidates = sorted(cluster.api.list("Secret", namespace), key=lambda secret: name_of(secret) not in names)
    if found := find_served(candidates, served):
        return found
    raise Inconclusive(f"{name_of(backend.pod)} serves a certificate that is in no Secret of its namespace")


def _secret_mounts(pod: Json) -> list[tuple[Json, Json]]:
    """Each volume that has a Secret, with its reference to that Secret."""
    return [
        (volume, source["secret"])
        for volume in pod["spec"].get("volumes", [])
        for source in dig(volume, "projected", "sources", default=[volume])
        if "secret" in source
    ]


def _secret_of(source: Json) -> str:
    return str(source.get("secretName") or source["name"])


def _is_certificate(pem: bytes, served: x509.Certificate) -> bool:
    with suppress(ValueError):
        return x509.load_pem_x509_certificate(pem) == served
    return False


def _is_key_of(pem: bytes, served: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError):
        return load_pem_private_key(pem, None).public_key() == served.public_key()
    return False
