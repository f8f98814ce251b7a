"""The probe's own pods, and the variants of a pod that trip webhooks up."""

import copy
from collections.abc import Iterator

from podconform.core.generation.hints import IMAGE
from podconform.core.objects import Json, dig
from podconform.core.pods.canonical import canonical_pod
from podconform.core.pods.merge import merge_pods
from podconform.core.pods.shared_keys import pod_with_shared_keys

ORDINARY_POD: Json = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"labels": {"app": "podconform"}, "annotations": {"example.com/purpose": "probe"}},
    "spec": {
        "containers": [{"name": "app", "image": IMAGE, "volumeMounts": [{"name": "cache", "mountPath": "/cache"}]}],
        "volumes": [{"name": "cache", "emptyDir": {}}],
    },
}
_UNSORTED = ("crowd-m", "crowd-z", "crowd-a")
_TOKEN_VOLUME = "kube-api-access-b2x4z"


def placed(pod: Json, namespace: str = "default") -> Json:
    """A user's pod without what the API server would drop, and with a name and a namespace."""
    pod = canonical_pod(pod)
    metadata = pod.setdefault("metadata", {})
    metadata.setdefault("namespace", namespace)
    if "generateName" not in metadata:
        metadata.setdefault("name", "podconform")
    return pod


def without_namespace(pod: Json) -> Json:
    return _without(pod, "namespace")


def variants_of(pod: Json) -> Iterator[tuple[str, Json]]:
    """Each variant that differs from the pod, with the words for it."""
    variants = {
        "with no labels": _without(pod, "labels"),
        "with no annotations": _without(pod, "annotations"),
        "with no volumes": _without_volumes(pod),
        "with no name": merge_pods({"metadata": {"generateName": "podconform-"}}, _without(pod, "name")),
        "with no labels, annotations or volumes": _without_volumes(_without(pod, "labels", "annotations")),
        "with several entries in each list and map": merge_pods(pod, _crowd(pod["spec"]["containers"][0].get("name"))),
        "with list items that share a key": pod_with_shared_keys(pod),
    }
    return ((words, variant) for words, variant in variants.items() if variant != pod)


def _without(pod: Json, *keys: str) -> Json:
    return pod | {"metadata": {key: value for key, value in pod["metadata"].items() if key not in keys}}


def _without_volumes(pod: Json) -> Json:
    pod = copy.deepcopy(pod)
    pod["spec"].pop("volumes", None)
    for container in pod["spec"]["containers"] + dig(pod, "spec", "initContainers", default=[]):
        container.pop("volumeMounts", None)
        container.pop("volumeDevices", None)
    return pod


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
