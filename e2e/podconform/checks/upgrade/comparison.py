"""What is compared before and after an upgrade: the CAs, the mounts, and all that the release put in the cluster."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

import allure

from podconform import (
    Admission,
    Findings,
    Json,
    Release,
    Sandbox,
    TimedOut,
    Timeout,
    Unsupported,
    dig,
    eventually,
    expect,
    name_of,
    title_of,
)
from podconform.cluster.base import Cluster
from podconform.cluster.confinement import RUN_LABEL
from podconform.common.errors import CannotTell
from podconform.common.objects import labels_of
from podconform.deploy.discovery import (
    IGNORED_KINDS,
    POLICY_GROUPS,
    is_added,
    is_listed,
    is_new,
    mentions,
    objects_in,
    stored_resources,
    unaccounted,
)
from podconform.deploy.tls.cert_manager_stand_in import ISSUED_FOR
from podconform.deploy.tls.certificates import backends_of
from podconform.kube.workloads import expect_none_stopping
from podconform.pods.workloads import WORKLOAD_KINDS, containers_of
from podconform.review.hooks import ca_bundle_of
from podconform.review.policies import POLICY_KINDS

_MOST_SHOWN = 20

_TOKEN = "kube-api-access-"


class Footprint:
    """Make it before the step under test. `control` shows what the cluster itself puts in every namespace."""

    def __init__(self, cluster: Cluster, release: Release, control: Sandbox) -> None:
        self._api, self._release, self._control = cluster.api, release, control
        self._chart = release.manifest
        self._resources = list(stored_resources(self._api))
        stated = filter(None, (dig(obj, "metadata", "namespace") for obj in release.manifest))
        self._namespaces = {release.namespace, "kube-system", *stated}

        found = self._found()
        # A Job may have been deleted when it ended.
        chart = [obj for obj in release.manifest if obj["kind"] not in (*IGNORED_KINDS, "Job")]
        seen = {title_of(obj) for obj in found if is_listed(obj, chart, release.namespace)}
        seen |= set(map(title_of, self._objects_in(control.namespace)))
        if unseen := sorted(set(map(title_of, chart)) - seen):
            raise CannotTell(f"cannot tell what is left behind, as a search does not find {', '.join(unseen)}")

    def expect_only_the_chart(self) -> None:
        release = self._release
        hooks = release.helm.hooks(release.name, release.namespace)
        chart = [*release.manifest, *hooks, *release.self_registered(), *release.kept]
        self._expect_none(lambda: unaccounted(self._found(), chart, release.namespace))

    def expect_nothing(self) -> None:
        self._expect_none(self._found)

    def _expect_none(self, leftovers: Callable[[], list[Json]]) -> None:
        home = self._release.namespace

        def none_left() -> None:
            expect_none_stopping(self._api, home)  # far cheaper to ask again and again than the search
            found = (obj for obj in leftovers() if not _is_cert_managers(obj) and not is_claim_of(obj, self._chart))
            left = sorted(f"{title_of(obj)}{_where(obj)}" for obj in found)
            expect(not left, "\n  ".join([f"{len(left)} left behind:", *left[:_MOST_SHOWN]]))

        try:
            eventually("the release's old objects to go", none_left, timeout=Timeout.CONTROLLER)
        except TimedOut:  # a pod may take its whole grace period to stop
            eventually(
                "the release's old pods to go", lambda: expect_none_stopping(self._api, home), timeout=Timeout.ROLLOUT
            )
            eventually("the release's old objects to go", none_left, timeout=Timeout.CACHE)

    def _found(self) -> list[Json]:
        home = self._release.namespace
        usual = set(map(title_of, self._objects_in(self._control.namespace)))
        outside = [obj for namespace in (None, *self._namespaces - {home}) for obj in self._objects_in(namespace)]
        inside = [obj for obj in self._objects_in(home) if title_of(obj) not in usual]
        found, baseline = inside + [obj for obj in outside if self._belongs(obj)], self._release.baseline
        if baseline is None:
            return found
        return [obj for obj in found if is_new(obj, baseline)]

    def _objects_in(self, namespace: str | None) -> list[Json]:
        return objects_in(self._api, self._resources, namespace)

    def _belongs(self, obj: Json) -> bool:
        if RUN_LABEL in labels_of(obj):
            return False
        before = self._release.uids_before_install
        is_new_policy = before is not None and obj["apiVersion"].startswith(POLICY_GROUPS) and is_added(obj, before)
        return is_new_policy or mentions(obj, self._release.namespace)


def _is_cert_managers(obj: Json) -> bool:
    """cert-manager keeps a Secret when its Certificate goes, and no chart can ask it not to."""
    return obj["kind"] == "Secret" and bool(dig(obj, "metadata", "annotations", ISSUED_FOR))


def is_claim_of(obj: Json, chart: Iterable[Json]) -> bool:
    """Kubernetes keeps the claims of a StatefulSet, so that no data is lost."""
    return obj["kind"] == "PersistentVolumeClaim" and any(
        re.fullmatch(rf"{re.escape(f'{name_of(claim)}-{name_of(workload)}')}-\d+", name_of(obj))
        for workload in chart
        if workload["kind"] == "StatefulSet"
        for claim in dig(workload, "spec", "volumeClaimTemplates", default=[])
    )


def _where(obj: Json) -> str:
    return f" in {namespace}" if (namespace := dig(obj, "metadata", "namespace")) else ""


class Mount(NamedTuple):
    container: str
    volume: str
    path: str  # empty for the volume itself, which counts with its pod's first container

    def __str__(self) -> str:
        if self.path:
            return f"the mount of {self.volume} at {self.path} in container {self.container}"
        return f"the volume {self.volume}"


def mounts_of(objects: Iterable[Json]) -> set[Mount]:
    """Of pods and of pod templates. Other objects have none."""
    return {mount for obj in objects for mount in _mounts(dig(obj, "spec", "template", default=obj))}


def mounts_twice(mounts: Set[Mount]) -> bool:
    paths = Counter((mount.container, mount.volume) for mount in mounts if mount.path)
    return any(count > 1 for count in paths.values())


def mismatches(pods: Iterable[Json], present: Set[Mount], absent: Set[Mount]) -> Iterator[str]:
    """A pod must have those of `present` that are for its own containers, and none of `absent`."""
    for pod in pods:
        has, containers = mounts_of([pod]), {container["name"] for container in containers_of(pod)}
        yield from (f"{name_of(pod)} lacks {m}" for m in sorted(present - has) if m.container in containers)
        yield from (f"{name_of(pod)} still has {mount}" for mount in sorted(absent & has))


def _mounts(pod: Json) -> Iterator[Mount]:
    for first in dig(pod, "spec", "containers", default=[])[:1]:
        yield from (Mount(first["name"], _name(volume), "") for volume in dig(pod, "spec", "volumes", default=[]))
    for container in containers_of(pod):
        yield from (Mount(container["name"], _name(m), m["mountPath"]) for m in container.get("volumeMounts") or [])


def _name(entry: Json) -> str:
    """The API server gives the token's volume another suffix in each pod."""
    return f"{_TOKEN}*" if entry["name"].startswith(_TOKEN) else str(entry["name"])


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
    kinds = (*WORKLOAD_KINDS, *POLICY_KINDS, "MutatingWebhookConfiguration", "Secret", "Service")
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
    eventually(
        "the old pods to go", lambda: expect_none_stopping(release.api, release.namespace), timeout=Timeout.ROLLOUT
    )


@contextmanager
def starting_from(chart: str) -> Iterator[None]:
    with allure.step(f"Upgrade from {chart}"):
        try:
            yield
        except AssertionError as error:
            raise AssertionError(f"from {chart}: {error}") from None
