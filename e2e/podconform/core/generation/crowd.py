"""A pod with several entries in each list and map. Generated pods have one, which shows no sorting or replacing."""

from podconform.core.generation.hints import IMAGE
from podconform.core.objects import Json
from podconform.core.pods.merge import merge_pods

_UNSORTED = ("crowd-m", "crowd-z", "crowd-a")
_TOKEN_VOLUME = "kube-api-access-b2x4z"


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
