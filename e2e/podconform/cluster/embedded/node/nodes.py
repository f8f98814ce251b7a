"""The Node objects: one to begin with, and one more for each pod that may share a node with none of its kind."""

import platform
import re
from contextlib import suppress

from podconform.cluster.embedded.layout import NODE_ADDRESS, NODE_NAME
from podconform.common.objects import Json, dig
from podconform.kube.api import Api, ApiError

_CROWDED = re.compile("anti-affinity rules|didn't have free ports")  # the scheduler's words
_MOST_ADDED = 8


def node_named(name: str, version: str) -> Json:
    architecture = "arm64" if platform.machine() == "aarch64" else "amd64"
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    room = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": "10000"}  # nothing is really reserved
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "StandIn"}],
            "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}, {"type": "Hostname", "address": name}],
            "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": architecture},
        },
    }


def is_ours(pod: Json) -> bool:
    return str(dig(pod, "spec", "nodeName")).startswith(NODE_NAME)


class Autoscaler:
    """Nodes come only on demand, as each gets a pod of every DaemonSet."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._served: set[str] = set()

    def on_failed_scheduling(self, event: Json, gone: bool) -> None:
        uid, why = event["involvedObject"].get("uid"), event.get("message", "")
        if gone or uid in self._served or len(self._served) >= _MOST_ADDED or not _CROWDED.search(why):
            return
        with suppress(ApiError):
            self._api.create(node_named(f"{NODE_NAME}-{len(self._served) + 2}", self._api.server_version()))
            self._served.add(uid)
