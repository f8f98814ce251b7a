"""Pods that really run, on a provider with kubelets."""

import re

from podconform.cluster.waiting import eventually, expect
from podconform.core.errors import Unsupported
from podconform.core.objects import Json, dig, name_of
from podconform.core.workloads import container_statuses
from podconform.harness.sandbox import Sandbox

_MOUNTS_IMAGES_SINCE = {"containerd": (2, 1), "cri-o": (1, 31)}


def require_image_volume_runtime(sandbox: Sandbox) -> None:
    for node in sandbox.api.list("Node"):
        runtime = dig(node, "status", "nodeInfo", "containerRuntimeVersion", default="")
        if (match := re.match(r"(.+)://v?(\d+)\.(\d+)", runtime)) and match[1] in _MOUNTS_IMAGES_SINCE:
            needed = _MOUNTS_IMAGES_SINCE[match[1]]
            if (int(match[2]), int(match[3])) < needed:
                found = runtime.replace("://", " ")
                raise Unsupported(f"{found} cannot mount image volumes; that takes {needed[0]}.{needed[1]}")


def ending_of(sandbox: Sandbox, pod: Json, container: str) -> Json:
    """How a container ended. The example pods write what they saw to their termination message."""

    def ended() -> Json:
        status = sandbox.refresh(pod)["status"]
        states = {entry["name"]: entry["state"] for entry in container_statuses({"status": status})}
        expect(
            dig(states, container, "terminated"), f"the pod is {status['phase']}: {states or status.get('conditions')}"
        )
        return dict(states[container]["terminated"])

    return eventually(f"container {container} of {name_of(pod)} to end", ended, timeout=60)
