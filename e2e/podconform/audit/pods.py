"""The pods that an audit starts from, and which of their changes are the work of webhooks."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from podconform.common.objects import Json, dig, merge_values, name_of
from podconform.engine.result import AdmissionResult
from podconform.engine.sweep import value_at
from podconform.kube.api import Api, ApiError
from podconform.pods.changes import Change, Kind
from podconform.pods.defaults import SPEC_DEFAULTS
from podconform.pods.generation.hints import IMAGE

NAME = "podconform-audit"
PLAIN_POD: Json = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": NAME},
    "spec": {"containers": [{"name": "app", "image": IMAGE}]},
}
_MAX_VOLUMES = 10  # of each sort
_RESTRICTED_POD = {"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
_RESTRICTED_CONTAINER = {
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "128Mi"}},
}
# What the API server and its own admission plugins may give a pod, and not a template.
_BUILT_IN = re.compile(
    r"""
      spec\.(serviceAccountName|imagePullSecrets|priority(ClassName)?|preemptionPolicy|enableServiceLinks)\b.*
    | spec\.(overhead|resources)\b.*
    | spec\.\w+\[[^]]*\]\.(resources.*|ports\[\d+\]\.hostPort|imagePullPolicy|securityContext\.appArmorProfile)
    | .*\[(kube-api-access|/var/run/secrets/kubernetes\.io/serviceaccount)\]
    | metadata\.annotations\[(kubernetes\.io/limit-ranger|container\.apparmor\.).*
    """,
    re.VERBOSE,
)


def within_policy(pod: Json) -> Json:
    """With what Pod Security and quotas commonly ask for, where the pod says nothing else."""
    if dig(pod, "spec", "os", "name") == "windows":  # may have none of it
        return pod
    spec = merge_values(_RESTRICTED_POD, pod["spec"])
    for kind in {"containers", "initContainers"} & spec.keys():
        spec[kind] = [_restricted(container) for container in spec[kind] or []]
    return pod | {"spec": spec}


def left_to_defaults(pod: Json) -> Json:
    """Its first container has no resources, and neither it nor the pod has a security context."""
    first, *others = pod["spec"]["containers"]
    first = {key: value for key, value in first.items() if key not in ("resources", "securityContext")}
    spec = {key: value for key, value in pod["spec"].items() if key != "securityContext"}
    return pod | {"spec": spec | {"containers": [first, *others]}}


def with_storage(pod: Json, claims: Sequence[Json], classes: Sequence[Json], drivers: Sequence[Json]) -> Json:
    """With a volume of each sort that the cluster offers, for webhooks that act only on some storage."""
    claim_by_class = {dig(claim, "spec", "storageClassName"): name_of(claim) for claim in claims}
    provisioners = {storage_class["provisioner"] for storage_class in classes} | set(map(name_of, drivers))
    request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    sorts: list[list[Json]] = [
        [{"persistentVolumeClaim": {"claimName": name}} for name in claim_by_class.values() or [NAME]],
        [{"csi": {"driver": driver}} for driver in sorted(provisioners) if "/" not in driver],
        [{"ephemeral": {"volumeClaimTemplate": {"spec": request | {"storageClassName": name_of(c)}}}} for c in classes],
    ]
    sources = [source for sort in sorts for source in sort[:_MAX_VOLUMES]]
    volumes = [{"name": f"storage-{number}", **source} for number, source in enumerate(sources)]
    return merge_values(pod, {"spec": {"volumes": volumes}})


def losses(changes: Iterable[Change], is_default: Callable[[Change], bool] = lambda _: False) -> list[Change]:
    """Adding a field or changing a value may be what a webhook is for. A value back at its default was lost."""
    return [
        change
        for change in changes
        if change.kind in (Kind.REMOVED, Kind.REORDERED)
        or (change.kind == Kind.CHANGED and (_is_pod_default(change) or is_default(change)))
    ]


def by_webhooks(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if not (_BUILT_IN.fullmatch(change.path) or _is_own_toleration(change))]


def _restricted(container: Json) -> Json:
    restricted = merge_values(_RESTRICTED_CONTAINER, container)
    if dig(container, "securityContext", "privileged"):
        restricted["securityContext"] = container["securityContext"]
    return restricted | ({"resources": container["resources"]} if container.get("resources") else {})


def _is_pod_default(change: Change) -> bool:
    """A template lacks some of a pod's defaults, so the API server cannot be asked for those."""
    return len(change.place.location) == 2 and SPEC_DEFAULTS.get(change.field_path[-1]) == change.after


def _is_own_toleration(change: Change) -> bool:
    key = dig(change.after, "key", default="")
    return change.path.startswith("spec.tolerations") and str(key).startswith("node.kubernetes.io/")


class BuiltInPlugins:
    """What this user may not read counts as the plugins' work, so it proves no mutation."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._get = cache(self._read)

    def by_others(self, result: AdmissionResult) -> list[Change]:
        return [change for change in result.changes if by_webhooks([change]) or self._is_unexplained(change, result)]

    def _is_unexplained(self, change: Change, result: AdmissionResult) -> bool:
        pod = result.stored
        match change.field_path:
            case ("spec", "serviceAccountName"):
                return bool(change.after != "default")
            case ("spec", "priorityClassName") if change.after:
                priority_class = self._get("PriorityClass", change.after, None)
                return priority_class is not None and not priority_class.get("globalDefault")
            case ("spec", "imagePullSecrets"):
                name = dig(pod, "spec", "serviceAccountName", default="default")
                account = self._get("ServiceAccount", name, pod["metadata"]["namespace"])
                return account is not None and change.after not in account.get("imagePullSecrets", [])
            case ("spec", _, "resources", "limits" | "requests" as bound, resource):
                limit = value_at(result.control, (*change.place.location[:-2], "limits", resource))
                by_limit_range = dig(pod, "metadata", "annotations", "kubernetes.io/limit-ranger")
                return not by_limit_range and (bound == "limits" or change.after != limit)
        return False

    def _read(self, kind: str, name: str, namespace: str | None) -> Json | None:
        try:
            return self._api.get(kind, name, namespace)
        except ApiError:
            return None
