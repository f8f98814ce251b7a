"""Pods that really run, on a provider with kubelets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from podconform.cluster.waiting import TimedOut, eventually, expect
from podconform.core.errors import Inconclusive, Unsupported
from podconform.core.objects import Json, dig, name_of
from podconform.core.obstacles import endless_container, obstacle_of, replaced_program
from podconform.core.stalls import Cause
from podconform.core.workloads import container_statuses
from podconform.harness.sandbox import Sandbox

_MOUNTS_IMAGES_SINCE = {"containerd": (2, 1), "cri-o": (1, 31)}
_ADVICE = {
    Cause.NO_IMAGE: "Let the node pull it, or, on kind, have it in your engine and name it under `images`",
    Cause.LACKS_OBJECT: "Put what the pod needs in `manifests`",
}
_ADVICE_OTHERWISE = "Install what it depends on with `prerequisites`, or give it longer with --timeout-scale"
_NO_CONTAINER = "Start `pods.mutated` with an entry that has no container, or only one of its own that ends"


def require_image_volume_runtime(sandbox: Sandbox) -> None:
    for node in sandbox.api.list("Node"):
        runtime = dig(node, "status", "nodeInfo", "containerRuntimeVersion", default="")
        if (match := re.match(r"(.+)://v?(\d+)\.(\d+)", runtime)) and match[1] in _MOUNTS_IMAGES_SINCE:
            needed = _MOUNTS_IMAGES_SINCE[match[1]]
            if (int(match[2]), int(match[3])) < needed:
                found = runtime.replace("://", " ")
                raise Unsupported(f"{found} cannot mount image volumes; that takes {needed[0]}.{needed[1]}")


@contextmanager
def unless_held_up(sandbox: Sandbox, example: Json, trigger: Json) -> Iterator[None]:
    """For a block that awaits the sandbox's pods. Its failure is inconclusive if they had no fair chance."""
    try:
        yield
    except AssertionError as error:
        if name := replaced_program(example, trigger):
            raise Inconclusive(f"the trigger replaces the program of the container {name}\n{_NO_CONTAINER}") from error
        if isinstance(error, TimedOut) and (reason := next(_hold_ups(sandbox, example, trigger), None)):
            raise Inconclusive(reason) from error
        raise


def _hold_ups(sandbox: Sandbox, example: Json, trigger: Json) -> Iterator[str]:
    warnings = sandbox.api.list("Event", sandbox.namespace, fields="type=Warning")
    for pod in sandbox.api.list("Pod", sandbox.namespace):
        own = [event for event in warnings if event["involvedObject"].get("uid") == pod["metadata"]["uid"]]
        if stall := obstacle_of(pod, example, own):
            advice = _ADVICE.get(stall.cause, _ADVICE_OTHERWISE)
            yield f"the mutated pod cannot run here. {stall.owner} {stall.story}\n{advice}"
        if name := endless_container(pod, example, trigger):
            yield f"the trigger's container {name} does not end\n{_NO_CONTAINER}"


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
