"""Lists the objects of every kind that a cluster stores, and tells which of them a release accounts for."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence, Set

from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, labels_of, name_of
from podconform.kube.api import Api, ApiError

# On the API server's own roles, and on the APIService that it adds for a CRD.
_MADE_BY_KUBERNETES = {"kubernetes.io/bootstrapping", "kube-aggregator.kubernetes.io/automanaged"}
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "podconform")
_IN_ANY_NAMESPACE = ("ConfigMap", "Lease", "ServiceAccount")

# Events expire by themselves, the namespace is the suite's, and Helm keeps a chart's CRDs by design.
IGNORED_KINDS = ("CustomResourceDefinition", "Event", "Namespace")
# These name a namespace in their body. Of all others, Secrets included, only the metadata is read.
POLICY_GROUPS = ("admissionregistration.k8s.io", "apiregistration.k8s.io", "rbac.authorization.k8s.io")
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"

Resource = tuple[str, Json]  # an API version, and one entry of its discovery document


def is_listed(obj: Json, listing: Sequence[Json], home: str) -> bool:
    """A chart may leave out the namespace `home`, or state one for a kind that has none."""
    namespace = dig(obj, "metadata", "namespace")
    return any(
        (entry["kind"], name_of(entry)) == (obj["kind"], name_of(obj))
        and namespace in (None, dig(entry, "metadata", "namespace") or home)
        for entry in listing
    )


def is_made_by_helm(obj: Json) -> bool:
    return any("helm.sh/" in key for key in dig(obj, "metadata", "annotations", default={}))


def is_kept(obj: Json) -> bool:
    """Whether the chart tells Helm never to delete it."""
    return str(dig(obj, "metadata", "annotations", "helm.sh/resource-policy")).strip().lower() == "keep"


def is_added(obj: Json, uids_before: Set[str]) -> bool:
    return _uid(obj) not in uids_before and not _MADE_BY_KUBERNETES & labels_of(obj).keys()


def is_new(obj: Json, baseline: Set[str]) -> bool:
    """For a namespace that the release shares. What belongs to an old object, or to the control plane, is not new."""
    managers = [entry["manager"] for entry in dig(obj, "metadata", "managedFields", default=[])]
    is_kubernetes = obj["kind"] in _IN_ANY_NAMESPACE and all(manager in _CONTROL_PLANE for manager in managers)
    return not (is_kubernetes or {_uid(obj), *_owners(obj)} & baseline)


def mentions(obj: Json, namespace: str) -> bool:
    """The suite's namespaces are a random name and a number, so what mentions one belongs to its release."""
    return bool(re.search(rf"{re.escape(namespace)}(?!\d)", json.dumps(obj)))


def unaccounted(found: Sequence[Json], chart: Sequence[Json], home: str) -> list[Json]:
    """What is not in the chart, not made for it at run time, and not owned by anything that is either."""
    text = json.dumps(chart, default=str)
    services = {name_of(obj) for obj in chart if obj["kind"] == "Service"}

    def is_in_use(obj: Json) -> bool:
        if obj["kind"] == "Secret" and labels_of(obj).get("owner") == "helm":  # the release's history
            return True
        if obj["kind"] == "Endpoints":
            return name_of(obj) in services
        if is_made_by_helm(obj):
            return False  # the chart must name it
        # A pod that still runs may lead by a Lease, or keep its certificate where the chart tells it to.
        return obj["kind"] == "Lease" or (obj["kind"] in ("Secret", "ConfigMap") and name_of(obj) in text)

    accounted = {_uid(obj) for obj in found if is_listed(obj, chart, home) or is_in_use(obj)}
    while owned := {_uid(obj) for obj in found if _owners(obj) & accounted} - accounted:
        accounted |= owned
    return [obj for obj in found if _uid(obj) not in accounted]


def _uid(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


def _owners(obj: Json) -> set[str]:
    return {owner["uid"] for owner in dig(obj, "metadata", "ownerReferences", default=[])}


def stored_resources(api: Api, groups: tuple[str, ...] = ("",)) -> Iterator[Resource]:
    """Each kind once. One that is still beta is not in its group's preferred version."""
    listed = api.request("GET", "/apis").json()["groups"]
    versions = [each["groupVersion"] for group in listed for each in (group["preferredVersion"], *group["versions"])]
    seen = set()
    for version in dict.fromkeys(version for version in ("v1", *versions) if version.startswith(groups)):
        for resource in _read(api, "/api/v1" if version == "v1" else f"/apis/{version}").get("resources") or []:
            is_stored = {"list", "delete"} <= {*resource["verbs"]} and resource["kind"] not in IGNORED_KINDS
            if is_stored and (key := (version.rpartition("/")[0], resource["kind"])) not in seen:
                seen.add(key)
                yield version, resource


def objects_of(api: Api, resource: Resource, namespace: str | None = None) -> list[Json]:
    version, kind = resource[0], resource[1]["kind"]
    accept = "application/json" if version.startswith(POLICY_GROUPS) else _METADATA
    items = _read(api, api.path(f"{version}/{kind}", None, namespace), accept).get("items") or []
    return [item | {"apiVersion": version, "kind": kind} for item in items]


def objects_in(api: Api, resources: Iterable[Resource], namespace: str | None) -> list[Json]:
    """With no namespace, the cluster-wide ones."""
    in_scope = [resource for resource in resources if resource[1]["namespaced"] == bool(namespace)]
    return [obj for resource in in_scope for obj in objects_of(api, resource, namespace)]


def policy_uids(api: Api) -> set[str]:
    """Of every role, binding, webhook configuration and the like."""
    return {obj["metadata"]["uid"] for kind in stored_resources(api, POLICY_GROUPS) for obj in objects_of(api, kind)}


def _read(api: Api, path: str, accept: str = "application/json") -> Json:
    try:
        return api.request("GET", path, accept=accept).json()
    except ApiError as error:
        if error.status in (404, 503):  # a kind that went with its definition, or an aggregated API that is down
            return {}
        raise CannotTell(f"cannot search for what is left behind: {error}") from None
