"""Lists the objects of every kind that a cluster stores."""

from collections.abc import Iterable, Iterator

from podconform.cluster.api import Api, ApiError
from podconform.core.errors import CannotTell
from podconform.core.objects import Json

# Events expire by themselves, the namespace is the suite's, and Helm keeps a chart's CRDs by design.
IGNORED_KINDS = ("CustomResourceDefinition", "Event", "Namespace")
# These name a namespace in their body. Of all others, Secrets included, only the metadata is read.
POLICY_GROUPS = ("admissionregistration.k8s.io", "apiregistration.k8s.io", "rbac.authorization.k8s.io")
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"

Resource = tuple[str, Json]  # a group's preferred version, and one entry of its discovery document


def stored_resources(api: Api, groups: tuple[str, ...] = ("",)) -> Iterator[Resource]:
    versions = [group["preferredVersion"]["groupVersion"] for group in api.request("GET", "/apis").json()["groups"]]
    for version in ("v1", *versions):
        if version.startswith(groups):
            for resource in _read(api, "/api/v1" if version == "v1" else f"/apis/{version}").get("resources") or []:
                if {"list", "delete"} <= {*resource["verbs"]} and resource["kind"] not in IGNORED_KINDS:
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
