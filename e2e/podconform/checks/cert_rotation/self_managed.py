"""A webhook that makes its own certificate. It would not serve one of ours, so it is made to renew its own."""

from contextlib import suppress

import allure
import trustme

from podconform import (
    Admission,
    ApiError,
    Findings,
    Inconclusive,
    Json,
    Release,
    TimedOut,
    Timeout,
    Unsupported,
    consistently,
    dig,
    eventually,
    expect,
    name_of,
    scaled,
    title_of,
)
from podconform.common.objects import is_written_by_a_program
from podconform.deploy.bypass import Bypass
from podconform.deploy.tls.certificates import backends_of
from podconform.deploy.tls.rotation import Pair, Rotation, ServedSecret, find_served
from podconform.review.hooks import ca_bundle_of

_NOTICE_SECONDS, _REACTION_SECONDS = 3, 10


class SelfManaged:
    def __init__(self, admission: Admission, rotation: Rotation, findings: Findings, held: ServedSecret | None) -> None:
        self._admission, self._rotation, self._findings, self._held = admission, rotation, findings, held
        self._cluster, self._release = admission.environment.cluster, admission.release
        self._api = self._cluster.api
        # Replicas may each have a certificate of their own.
        self._serves_the_secret = len({backend.served(self._cluster) for backend in rotation.backends()}) == 1

    @classmethod
    def find(cls, admission: Admission, rotation: Rotation, findings: Findings) -> "SelfManaged | None":
        """If the release's own pods write the Secret that it serves or, where there is none, its caBundle."""
        release, cluster, backend = admission.release, admission.environment.cluster, rotation.backends()[0]
        served = eventually("a handshake", lambda: backend.served(cluster), timeout=Timeout.CALL, retry_on=(OSError,))
        held = find_served(release.api.list("Secret", backend.pod["metadata"]["namespace"]), served)
        if held is None:
            return cls(admission, rotation, findings, None) if publishes_its_ca(release) else None
        if not _may_write(release, held.secret):
            return None
        own = cls(admission, rotation, findings, held)
        return own if is_written_by_a_program(held.secret, held.key) or own._replaces_ours(held) else None

    def renew(self, *, ca: bool) -> None:
        """Take its certificate away, or its CA too. It must end with one that the caBundle verifies."""
        self._begin()
        trusted = self._trusted()
        if self._held:
            with allure.step("Take the certificate from its Secret"):
                self._clear(self._held, everything=ca)
        if self._held and self._refills(self._held):
            if restarted := self._rotation.restarts():
                self._findings.warn(f"these pods restarted to renew the certificate: {restarted}")
        else:
            self._replace_pods()
        self._wait_until_verified()
        if ca and self._trusted() == trusted:
            self._findings.warn("no new CA was tried: the webhook kept its own, which is not beside its certificate")
        Bypass(self._release)  # it may have written its whole configuration anew
        self._admission.await_webhook()

    def outlast_bad_pairs(self) -> None:
        """It may mend each, or leave it. The caller's load shows whether pods stay mutated."""
        if not (held := self._held):
            raise Unsupported("the webhook makes its own certificate and keeps it in no Secret, so none can be bad")
        self._begin()
        good = held.read(self._api)
        other = self._rotation.issue(trustme.CA())
        half_written = Pair(good.certificate[: len(good.certificate) // 2], good.key)
        for flaw, pair in (("half-written", half_written), ("mismatched", Pair(other.certificate, good.key))):
            with allure.step(f"Put a {flaw} pair in the Secret"):
                held.write(self._api, pair)
                if not self._refills(held):
                    self._findings.warn(f"the webhook leaves a {flaw} pair in the Secret that it keeps")
                    held.write(self._api, good)
                self._wait_until_verified()
                consistently(self._expect_verified, seconds=scaled(1))

    def _trusted(self) -> list[bytes]:
        return [ca_bundle_of(webhook) for webhook in self._rotation.webhooks()]

    def _begin(self) -> None:
        self._findings.note("The webhook makes its own certificate, so it is judged on whether pods stay mutated.")
        self._release.mark_dirty()

    def _replaces_ours(self, held: ServedSecret) -> bool:
        """It may have started with a certificate from its chart. If it takes ours, the caBundle verifies that too."""

        def replaced() -> None:
            expect(is_written_by_a_program(self._api.get("Secret", *held.place), held.key), "ours is still there")

        self._rotation.trust_also(ca := trustme.CA())
        self._rotation.write(self._rotation.issue(ca))
        try:
            eventually("the webhook to replace our certificate", replaced, timeout=_NOTICE_SECONDS)
        except TimedOut:
            return False
        self._wait_until_verified()
        return True

    def _clear(self, held: ServedSecret, *, everything: bool) -> None:
        """A webhook expects an installed Secret to exist, and one that it creates to be whole or absent."""
        if not everything:
            held.write(self._api, Pair(b"", b""))
            return
        if title_of(held.secret) in map(title_of, self._release.manifest):
            emptied = dict.fromkeys(held.secret["data"])
            required = {"tls.crt": "", "tls.key": ""} if held.secret["type"] == "kubernetes.io/tls" else {}
            self._api.patch(held.secret, {"data": emptied | required})
        else:
            self._api.delete(held.secret)

    def _refills(self, held: ServedSecret) -> bool:
        def refilled() -> bool:
            expect(held.read(self._api).is_valid, "it holds no good pair")
            return True

        self._rotation.hurry_the_kubelet()
        with suppress(TimedOut):
            return eventually("the Secret", refilled, timeout=_REACTION_SECONDS, retry_on=(ApiError,))
        return False

    def _replace_pods(self) -> None:
        why = "fills its Secret only when it starts" if self._held else "has no Secret by which to make it renew"
        self._findings.warn(f"the webhook {why}, so its pods were replaced")
        with allure.step("Replace the webhook's pods"):
            if self._held and self._api.find("Secret", *self._held.place):
                self._clear(self._held, everything=True)
            for pod in self._release.pods():
                self._api.delete(pod)
            self._release.wait_until_ready()
        if self._held and not self._refills(self._held):
            raise Inconclusive(f"the webhook does not fill its Secret {name_of(self._held.secret)} again")

    def _wait_until_verified(self) -> None:
        self._rotation.hurry_the_kubelet()
        what, timeout = "the webhook's own new certificate", self._rotation.reload_timeout
        eventually(what, self._expect_verified, timeout=timeout, in_a_row=2, retry_on=(OSError,))

    def _expect_verified(self) -> None:
        for webhook in self._release.webhooks():
            expect(ca_bundle_of(webhook), f"{webhook['name']} has an empty caBundle")
            for backend in backends_of(self._cluster, webhook):
                backend.served(self._cluster, ca_bundle_of(webhook))
        if self._held and self._serves_the_secret:
            self._rotation.expect_served(self._held.read(self._api))


def publishes_its_ca(release: Release) -> bool:
    """Whether its own pods wrote its caBundle."""
    if not release.wrote_its_ca_bundle:
        written = [obj for obj in release.configurations() if is_written_by_a_program(obj, "caBundle")]
        release.wrote_its_ca_bundle = any(_may_write(release, obj) for obj in written)
    return release.wrote_its_ca_bundle


def warn_unless_it_publishes_a_new_ca(rotation: Rotation, findings: Findings) -> None:
    """For one that copies the CA from a Secret which something else renews."""
    ca = trustme.CA()
    new = ca.cert_pem.bytes()

    def published() -> None:
        expect(all(new.strip() in ca_bundle_of(webhook) for webhook in rotation.webhooks()), "it has the old one")

    if not rotation.offer(rotation.bundle_with(ca)):
        return
    rotation.write(rotation.issue(ca))  # it may look at the CA only when the certificate changes
    try:
        eventually("the new CA", published, timeout=rotation.reload_timeout)
    except TimedOut:
        findings.warn(
            f"It writes its own caBundle, but a new CA in the Secret {rotation.secret_name} was not there after"
            f" {scaled(rotation.reload_timeout):g} s. If it copies the CA only at start, a renewal makes calls fail."
        )


def _may_write(release: Release, obj: Json) -> bool:
    """Whether any pod of the release has the right to."""
    place = {"name": name_of(obj), "namespace": dig(obj, "metadata", "namespace", default="")}
    resource = {"group": obj["apiVersion"].rpartition("/")[0], "resource": f"{obj['kind'].lower()}s", **place}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    accounts = {f"{pod['metadata']['namespace']}:{pod['spec']['serviceAccountName']}" for pod in release.pods()}
    specs = (
        {"user": f"system:serviceaccount:{account}", "resourceAttributes": resource | {"verb": verb}}
        for account in accounts
        for verb in ("update", "patch", "create")
    )
    return any(release.api.create(review | {"spec": spec})["status"]["allowed"] for spec in specs)
