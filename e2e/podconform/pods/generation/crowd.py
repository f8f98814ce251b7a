"""Pods with several entries in their lists and maps, some of which share a key."""

import copy
from collections.abc import Iterator
from typing import Any

from podconform.common.objects import Json
from podconform.pods.generation.hints import IMAGE
from podconform.pods.merge import merge_pods
from podconform.pods.schema import FieldPath, builtin_schema

_UNSORTED = ("crowd-m", "crowd-z", "crowd-a")
_TOKEN_VOLUME = "kube-api-access-b2x4z"

_NAME = "shared"
_SPREAD = {"topologyKey": "example.com/shared", "maxSkew": 1, "labelSelector": {}}
# By the type of the items. In the other lists that have a merge key, two items with one key are invalid or equal.
TWINS: dict[str, list[Json]] = {
    "ContainerPort": [{"containerPort": 15353, "protocol": protocol} for protocol in ("TCP", "UDP", "SCTP")],
    "EnvVar": [{"name": "SHARED", "value": "first"}, {"name": "SHARED", "value": "$(SHARED),second"}],
    "HostAlias": [{"ip": "192.0.2.7", "hostnames": [name]} for name in ("first", "second")],
    "TopologySpreadConstraint": [_SPREAD | {"whenUnsatisfiable": when} for when in ("DoNotSchedule", "ScheduleAnyway")],
    "Toleration": [
        {"key": "example.com/shared", "operator": "Exists", "effect": effect} for effect in ("NoSchedule", "NoExecute")
    ],
    "VolumeMount": [{"name": _NAME, "mountPath": f"/{_NAME}-{name}"} for name in ("first", "second")],
    "EnvFromSource": [{"prefix": prefix, "configMapRef": {"name": _NAME, "optional": True}} for prefix in ("A_", "B_")],
}


def crowded(pod: Json) -> Json:
    return merge_pods(pod, _crowd(pod["spec"]["containers"][0].get("name")))


def _crowd(first_container: str) -> Json:
    """Out of order both ways, with a native sidecar first and one volume mounted at two paths."""
    entries = {f"example.com/{name}": name for name in _UNSORTED}
    mounted = (*_UNSORTED, _UNSORTED[0], _TOKEN_VOLUME)
    lists = {
        "env": [{"name": name, "value": name} for name in _UNSORTED],
        "envFrom": [{"configMapRef": {"name": name}} for name in _UNSORTED],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}-{index}"} for index, name in enumerate(mounted)],
    }
    containers: list[Json] = [{"name": name, "image": IMAGE, "args": list(_UNSORTED), **lists} for name in _UNSORTED]
    init_containers = [container | {"name": f"{container['name']}-init"} for container in containers]
    init_containers[0]["restartPolicy"] = "Always"
    containers[0]["ports"] = [{"containerPort": port, "protocol": "TCP"} for port in (18082, 18083, 18081)]
    token = {"name": _TOKEN_VOLUME, "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
    return {
        "metadata": {"labels": entries, "annotations": entries, "finalizers": list(entries)},
        "spec": {
            "containers": [{"name": first_container, **lists}, *containers],
            "initContainers": init_containers,
            "volumes": [*({"name": name, "emptyDir": {}} for name in _UNSORTED), token],
            "imagePullSecrets": [{"name": name} for name in _UNSORTED],
            "nodeSelector": entries,
            "schedulingGates": [{"name": key} for key in entries],
            "tolerations": [{"key": key, "operator": "Exists"} for key in entries],
        },
    }


def pods_with_shared_keys(pod: Json) -> dict[str, Json]:
    """One for each list of the schema that can hold such items, by the words that follow "a pod"."""
    return {f"with items that share a key in {'.'.join(path)}": _with(pod, path, twins) for path, twins in _lists()}


def pod_with_shared_keys(pod: Json) -> Json:
    """With such items in every list at once."""
    for path, twins in _lists():
        pod = _with(pod, path, twins)
    return pod


def _lists() -> Iterator[tuple[FieldPath, list[Json]]]:
    for path, field in builtin_schema().walk():
        if field.shape == "list" and field.type in TWINS and "ephemeralContainers" not in path:
            yield path, TWINS[field.type]


def _with(pod: Json, path: FieldPath, twins: list[Json]) -> Json:
    pod = copy.deepcopy(pod)
    parent: Any = pod["spec"]
    if len(path) > 2:
        parent[path[1]] = parent.get(path[1]) or [{"name": f"{_NAME}-init", "image": IMAGE}]
        parent = parent[path[1]][0]
    parent[path[-1]] = [*(parent.get(path[-1]) or []), *copy.deepcopy(twins)]
    volumes, volume = pod["spec"].get("volumes") or [], {"name": _NAME, "emptyDir": {}}
    if path[-1] == "volumeMounts" and volume not in volumes:
        pod["spec"]["volumes"] = [*volumes, volume]
    return pod
