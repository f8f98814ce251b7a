"""cert-manager: the cluster's own, one from the user's manifest, or our stand-in."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import allure

from podconform.cluster.api import ApiError
from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import CannotTell, precondition
from podconform.core.objects import Json, is_terminating, labels_of, merge_values
from podconform.core.webhook_rules import ca_bundle_of
from podconform.core.workloads import WORKLOAD_KINDS
from podconform.harness.release import Release
from podconform.harness.sandbox import RUN_LABEL
from podconform.harness.tls import cert_manager_stand_in as stand_in
from podconform.harness.tls.cert_manager_stand_in import CERTIFICATE, GROUP
from podconform.harness.tls.certificates import is_vouched_for
from podconform.harness.tls.rotation import NO_ISSUER, Pair, Rotation
from podconform.harness.workloads import wait_until_rolled_out

if TYPE_CHECKING:
    from podconform.harness.environment import Environment

SIMULATED = "cert-manager: a stand-in with SelfSigned and CA issuers, renewal and CA injection."
_NO_OVERLAP = (
    "after a renewal the caBundle no longer verifies the old certificate, which pods serve until the kubelet updates"
    " their volume, about a minute later; issue the certificate from a CA that outlasts it"
)
_PASS_SECONDS = 0.3


def has_cert_manager(environment: "Environment") -> bool:
    """A definition with our label is the stand-in's, left by a run that was killed."""
    definition = environment.api.find("CustomResourceDefinition", f"certificates.{GROUP}")
    return definition is not None and RUN_LABEL not in labels_of(definition)


def has_real(environment: "Environment") -> bool:
    """After installing the one of `--cert-manager-manifest`, if there is one."""
    if environment.cluster.options.cert_manager and not has_cert_manager(environment):
        _install(environment)
    return has_cert_manager(environment)


@contextmanager
def running_cert_manager(environment: "Environment") -> Iterator[None]:
    """For one check. Unless the cluster has one, this adds definitions to it, so it must be ours."""
    if environment.stand_ins.cert_manager_runs or has_real(environment):
        yield
        return
    try:
        with running_stand_in(environment):
            yield
    finally:
        environment.uninstall_all()  # helm cannot remove a release whose kinds are gone
        for definition in stand_in.definitions():
            environment.api.delete(definition)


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
        if not all(is_vouched_for(old.certificate, ca_bundle_of(hook)) for hook in self._release.webhooks()):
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
            expect(not stand_in.is_issuing(self._certificate()), "the Certificate is still being issued")

        with precondition():
            eventually("cert-manager to issue a certificate", replaced, timeout=60)
        self._rotation.hurry_the_kubelet()
        self._rotation.wait_until_served(self._rotation.stored())

    def _certificate(self) -> Json:
        for certificate in self._api.list(CERTIFICATE, self._release.namespace):
            if certificate["spec"]["secretName"] == self._rotation.secret_name:
                return certificate
        raise AssertionError(f"the webhook serves the Secret {self._rotation.secret_name}, which no Certificate fills")


def _install(environment: "Environment") -> None:
    try:
        applied = [environment.api.apply(obj) for obj in environment.cluster.options.cert_manager]
        for workload in (obj for obj in applied if obj["kind"] in WORKLOAD_KINDS):
            wait_until_rolled_out(environment.api, workload)
        wait_until_serving(environment)
    except (ApiError, AssertionError) as error:
        raise CannotTell(f"cannot install cert-manager from --cert-manager-manifest: {error}") from None


@contextmanager
def running_stand_in(environment: "Environment") -> Iterator[None]:
    api, done = environment.api, threading.Event()

    def keep_reconciling() -> None:
        while not done.wait(_PASS_SECONDS):
            with suppress(ApiError):  # the API server is restarting
                stand_in.reconcile(api)

    def define() -> None:
        for definition in stand_in.definitions():
            defined = api.apply(merge_values(definition, {"metadata": {"labels": {RUN_LABEL: environment.run_id}}}))
            expect(not is_terminating(defined), "an earlier definition is still being deleted")

    environment.simulates(SIMULATED)
    eventually("cert-manager's definitions", define)
    wait_until_serving(environment)
    with ThreadPoolExecutor(1) as background:
        reconciling = background.submit(keep_reconciling)
        environment.stand_ins.cert_manager_runs = True
        try:
            yield
        finally:
            environment.stand_ins.cert_manager_runs = False
            done.set()
            reconciling.result()


def wait_until_serving(environment: "Environment") -> None:
    def accepts_issuers() -> None:
        issuer = {"apiVersion": f"{GROUP}/v1", "kind": "Issuer", "metadata": {"name": "podconform"}}
        environment.api.create(issuer | {"spec": {"selfSigned": {}}}, "default", dry_run=True)
        for kind in (CERTIFICATE, f"{GROUP}/v1/ClusterIssuer"):
            environment.api.list(kind)

    eventually("cert-manager's API", accepts_issuers, timeout=120, retry_on=(ApiError,))
