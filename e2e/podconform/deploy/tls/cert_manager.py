"""cert-manager: the cluster's own, one from the user's manifest, or our stand-in."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import allure

from podconform.cluster.confinement import RUN_LABEL
from podconform.common.errors import CannotTell, precondition
from podconform.common.objects import Json, is_terminating, labels_of, merge_values
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.deploy.release import Release
from podconform.deploy.testbed import Testbed
from podconform.deploy.tls.cert_manager_kinds import GROUP, definitions
from podconform.deploy.tls.cert_manager_stand_in import CERTIFICATE, is_issuing, reconcile
from podconform.deploy.tls.certificates import is_vouched_for
from podconform.deploy.tls.rotation import NO_ISSUER, Pair, Rotation
from podconform.kube.api import ApiError
from podconform.kube.workloads import wait_until_rolled_out
from podconform.pods.workloads import WORKLOAD_KINDS
from podconform.review.hooks import ca_bundle_of

SIMULATED = "cert-manager: a stand-in with SelfSigned and CA issuers, renewal and CA injection."
_NO_OVERLAP = (
    "after a renewal the caBundle no longer verifies the old certificate, which pods serve until the kubelet updates"
    " their volume, about a minute later; cert-manager keeps the old CA from 1.19 on"
)
_PASS_SECONDS = 0.3


def has_cert_manager(testbed: Testbed) -> bool:
    """A definition with our label is the stand-in's, left by a run that was killed."""
    definition = testbed.api.find("CustomResourceDefinition", f"certificates.{GROUP}")
    return definition is not None and RUN_LABEL not in labels_of(definition)


def has_real(testbed: Testbed) -> bool:
    """After installing the one of `--cert-manager-manifest`, if there is one."""
    if testbed.cluster.options.cert_manager and not has_cert_manager(testbed):
        _install(testbed)
    return has_cert_manager(testbed)


class Renewal:
    """Has cert-manager replace the certificate that the webhook serves."""

    def __init__(self, release: Release, rotation: Rotation) -> None:
        self._api, self._release, self._rotation = release.api, release, rotation
        self.advice = ""

    def renew(self) -> None:
        """As `cmctl renew`."""
        with allure.step("Renew the certificate"):
            old, certificate = self._rotation.stored(), self._certificate()
            issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
            conditions = [*certificate.get("status", {}).get("conditions", []), issuing]
            self._api.patch(certificate, {"status": {"conditions": conditions}}, subresource="status")
            self._wait_until_replaced(old)
        # Here the new pair reaches the pods at once, or is hurried, so the load alone may not show this.
        if not all(is_vouched_for(old.certificate, ca_bundle_of(hook)) for hook in self._rotation.webhooks()):
            self.advice = _NO_OVERLAP

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """With its issuer missing, cert-manager cannot mend a bad pair that the block leaves. Afterwards it does."""
        certificate = self._certificate()
        self._api.patch(certificate, NO_ISSUER)
        yield
        bad = self._rotation.stored()
        self._api.patch(certificate, {"spec": {"issuerRef": certificate["spec"]["issuerRef"]}})
        self._wait_until_replaced(bad)

    def _wait_until_replaced(self, old: Pair) -> None:
        def replaced() -> None:
            expect(self._rotation.stored() != old, "the Secret has not changed")
            expect(not is_issuing(self._certificate()), "the Certificate is still being issued")

        with precondition():
            eventually("cert-manager to issue a certificate", replaced, timeout=Timeout.WORK)
        self._rotation.hurry_the_kubelet()
        self._rotation.wait_until_served(self._rotation.stored())

    def _certificate(self) -> Json:
        for certificate in self._api.list(CERTIFICATE, self._release.namespace):
            if certificate["spec"]["secretName"] == self._rotation.secret_name:
                return certificate
        raise AssertionError(f"the webhook serves the Secret {self._rotation.secret_name}, which no Certificate fills")


def _install(testbed: Testbed) -> None:
    try:
        applied = [testbed.api.apply(obj) for obj in testbed.cluster.options.cert_manager]
        for workload in (obj for obj in applied if obj["kind"] in WORKLOAD_KINDS):
            wait_until_rolled_out(testbed.api, workload)
        wait_until_serving(testbed)
    except (ApiError, AssertionError) as error:
        raise CannotTell(f"cannot install cert-manager from --cert-manager-manifest: {error}") from None


@contextmanager
def running_stand_in(testbed: Testbed) -> Iterator[None]:
    api, done = testbed.api, threading.Event()

    def keep_reconciling() -> None:
        while not done.wait(_PASS_SECONDS):
            with suppress(ApiError):  # the API server is restarting
                reconcile(api)

    def define() -> None:
        for definition in definitions():
            defined = api.apply(merge_values(definition, {"metadata": {"labels": {RUN_LABEL: testbed.run_id}}}))
            expect(not is_terminating(defined), "an earlier definition is still being deleted")

    testbed.simulates(SIMULATED)
    eventually("cert-manager's definitions", define)
    wait_until_serving(testbed)
    with ThreadPoolExecutor(1) as background:
        reconciling = background.submit(keep_reconciling)
        try:
            yield
        finally:
            done.set()
            reconciling.result()


def wait_until_serving(testbed: Testbed) -> None:
    def accepts_issuers() -> None:
        issuer = {"apiVersion": f"{GROUP}/v1", "kind": "Issuer", "metadata": {"name": "podconform"}}
        testbed.api.create(issuer | {"spec": {"selfSigned": {}}}, "default", dry_run=True)
        for kind in (CERTIFICATE, f"{GROUP}/v1/ClusterIssuer"):
            testbed.api.list(kind)

    eventually("cert-manager's API", accepts_issuers, timeout=Timeout.SERVER, retry_on=(ApiError,))
