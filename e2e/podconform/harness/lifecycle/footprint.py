"""All that a release has put in the cluster, found by discovery: its hooks and its pods make objects too."""

import json
from collections.abc import Callable, Iterator

from podconform.cluster.api import Api, ApiError
from podconform.cluster.base import Capability, Cluster
from podconform.cluster.waiting import TimedOut, eventually, expect
from podconform.core.errors import CannotTell
from podconform.core.footprint import is_listed, is_made_by_helm, unaccounted
from podconform.core.objects import Json, dig, labels_of, title_of
from podconform.harness.release import Release
from podconform.harness.sandbox import RUN_LABEL, Sandbox
from podconform.harness.workloads import expect_none_stopping

# Events expire by themselves, the namespace is the suite's, and Helm keeps a chart's CRDs by design.
_IGNORED = ("CustomResourceDefinition", "Event", "Namespace")
# These name a namespace in their body. Of all others, Secrets included, only the metadata is read.
_READ_WHOLE = ("admissionregistration.k8s.io", "apiregistration.k8s.io", "rbac.authorization.k8s.io")
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
_MOST_SHOWN = 20


class Footprint:
    """Make it before the step under test. `control` shows what the cluster itself puts in every namespace."""

    def __init__(self, cluster: Cluster, release: Release, control: Sandbox) -> None:
        self._api, self._release, self._control = cluster.api, release, control
        self._is_alone = Capability.DISPOSABLE in cluster.capabilities
        self._since = self._api.get("Namespace", release.namespace)["metadata"]["creationTimestamp"]
        self._resources = list(_resources(self._api))
        stated = filter(None, (dig(obj, "metadata", "namespace") for obj in release.manifest))
        self._namespaces = {release.namespace, "kube-system", *stated}

        found = self._found()
        chart = [obj for obj in release.manifest if obj["kind"] not in _IGNORED]
        seen = {title_of(obj) for obj in found if is_listed(obj, chart, release.namespace)}
        seen |= set(map(title_of, self._objects_in(control.namespace)))
        if unseen := sorted(set(map(title_of, chart)) - seen):
            raise CannotTell(f"cannot tell what is left behind, as a search does not find {', '.join(unseen)}")

    def expect_only_the_chart(self) -> None:
        release = self._release
        self_registered = [entry for entry in release.configurations() if not is_made_by_helm(entry)]
        chart = [*release.manifest, *release.helm.hooks(release.name, release.namespace), *self_registered]
        self._expect_none(lambda: unaccounted(self._found(), chart, release.namespace))

    def expect_nothing(self) -> None:
        self._expect_none(self._found)

    def _expect_none(self, leftovers: Callable[[], list[Json]]) -> None:
        home = self._release.namespace

        def none_left() -> None:
            expect_none_stopping(self._api, home)  # far cheaper to ask again and again than the search
            left = sorted(f"{title_of(obj)}{_where(obj)}" for obj in leftovers())
            expect(not left, "\n  ".join([f"{len(left)} left behind:", *left[:_MOST_SHOWN]]))

        try:
            eventually("the release's old objects to go", none_left, timeout=15)
        except TimedOut:  # a pod may take its whole grace period to stop
            eventually("the release's old pods to go", lambda: expect_none_stopping(self._api, home), timeout=90)
            eventually("the release's old objects to go", none_left, timeout=5)

    def _found(self) -> list[Json]:
        home = self._release.namespace
        usual = set(map(title_of, self._objects_in(self._control.namespace)))
        outside = [obj for namespace in (None, *self._namespaces - {home}) for obj in self._objects_in(namespace)]
        inside = [obj for obj in self._objects_in(home) if title_of(obj) not in usual]
        return inside + [obj for obj in outside if self._belongs(obj)]

    def _belongs(self, obj: Json) -> bool:
        """The namespace's name is random, so what mentions it is the release's. Helm's annotations all do."""
        if RUN_LABEL in labels_of(obj):
            return False
        is_new = dig(obj, "metadata", "creationTimestamp", default="") >= self._since
        is_unmarked_ours = self._is_alone and is_new and obj["apiVersion"].startswith(_READ_WHOLE)
        return is_unmarked_ours or self._release.namespace in json.dumps(obj)

    def _objects_in(self, namespace: str | None) -> Iterator[Json]:
        for version, resource in self._resources:
            if resource["namespaced"] == bool(namespace):
                path = self._api.path(f"{version}/{resource['kind']}", None, namespace)
                accept = "application/json" if version.startswith(_READ_WHOLE) else _METADATA
                for item in _read(self._api, path, accept).get("items") or []:
                    yield item | {"apiVersion": version, "kind": resource["kind"]}


def _resources(api: Api) -> Iterator[tuple[str, Json]]:
    """Every kind that is stored, with its group's preferred version."""
    groups = [group["preferredVersion"]["groupVersion"] for group in api.request("GET", "/apis").json()["groups"]]
    for version, path in (("v1", "/api/v1"), *((version, f"/apis/{version}") for version in groups)):
        for resource in _read(api, path, "application/json").get("resources") or []:
            if {"list", "delete"} <= {*resource["verbs"]} and resource["kind"] not in _IGNORED:
                yield version, resource


def _read(api: Api, path: str, accept: str) -> Json:
    try:
        return api.request("GET", path, accept=accept).json()
    except ApiError as error:
        if error.status in (404, 503):  # a kind that went with its definition, or an aggregated API that is down
            return {}
        raise CannotTell(f"cannot search for what is left behind: {error}") from None


def _where(obj: Json) -> str:
    return f" in {namespace}" if (namespace := dig(obj, "metadata", "namespace")) else ""
