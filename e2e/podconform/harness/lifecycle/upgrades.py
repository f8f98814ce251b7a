"""What is compared before and after an upgrade."""

import hashlib
from collections.abc import Iterator, Set
from contextlib import contextmanager

import allure

from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import Unsupported
from podconform.core.objects import Json, title_of
from podconform.core.pods.mounts import Mount, mismatches
from podconform.core.webhook_rules import ca_bundle_of
from podconform.core.workloads import WORKLOAD_KINDS
from podconform.harness.admission import Admission
from podconform.harness.findings import Findings
from podconform.harness.release import Release
from podconform.harness.tls.certificates import backends_of
from podconform.harness.workloads import expect_none_stopping


def trusted_cas(release: Release) -> dict[str, str]:
    """A digest of each webhook's caBundle, by the webhook's name."""
    bundles = {webhook["name"]: ca_bundle_of(webhook).strip() for webhook in release.webhooks()}
    return {name: hashlib.sha256(bundle).hexdigest()[:12] if bundle else "empty" for name, bundle in bundles.items()}


def rendered(release: Release) -> list[Json]:
    """The target's chart with its own values, as a first install renders it: `lookup` finds nothing."""
    version = f"--kube-version={release.api.server_version()}"
    return release.helm.template(release.name, release.namespace, release.chart_with(), version, "--no-hooks")


def essentials(manifest: list[Json]) -> set[str]:
    """The parts without which a webhook does not work. Others may depend on the APIs that a cluster has."""
    kinds = (*WORKLOAD_KINDS, "MutatingWebhookConfiguration", "Secret", "Service")
    parts = {title_of(obj) for obj in manifest if obj["kind"] in kinds}
    trusting = [obj for obj in manifest if any(map(ca_bundle_of, obj.get("webhooks") or []))]
    return parts | {f"the caBundle of {title_of(obj)}" for obj in trusting}


def expect_mounts(release: Release, *, present: Set[Mount], absent: Set[Mount] = frozenset()) -> None:
    wrong = list(mismatches(release.pods(), present, absent))
    expect(not wrong, "\n  ".join(["after the upgrade:", *wrong]))


def note_kept(release: Release, findings: Findings) -> None:
    if titles := ", ".join(map(title_of, release.kept)):
        findings.note(f"not counted as left behind, because of `helm.sh/resource-policy: keep`: {titles}")


@contextmanager
def replacing_backends(admission: Admission) -> Iterator[None]:
    """The block must replace the webhook's pods. It ends when the old ones are gone, as calls to them fail last."""
    release, cluster = admission.release, admission.environment.cluster
    old = {backend.pod["metadata"]["uid"] for hook in release.webhooks() for backend in backends_of(cluster, hook)}
    yield
    if old & {pod["metadata"]["uid"] for pod in release.pods()}:
        raise Unsupported("the target's extra-mounts variant does not replace the webhook's pods")
    eventually("the old pods to go", lambda: expect_none_stopping(release.api, release.namespace), timeout=90)


@contextmanager
def starting_from(chart: str) -> Iterator[None]:
    with allure.step(f"Upgrade from {chart}"):
        try:
            yield
        except AssertionError as error:
            raise AssertionError(f"from {chart}: {error}") from None
