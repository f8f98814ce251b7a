"""Pods that really run, on a provider with kubelets."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.objects import Json, dig, name_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import TimedOut, eventually, expect
from podconform.deploy.sandbox import Sandbox
from podconform.deploy.stalls import Cause, Stall, stalls_of
from podconform.pods.workloads import container_statuses, containers_of, is_sidecar

_MOUNTS_IMAGES_SINCE = {"containerd": (2, 1), "cri-o": (1, 31)}
_ADVICE = {
    Cause.NO_IMAGE: "Let the node pull it, or, on kind, have it in your engine and name it under `images`",
    Cause.LACKS_OBJECT: "Put what the pod needs in `manifests`",
}
_ADVICE_OTHERWISE = "Install what it depends on with `prerequisites`, or give it longer with --timeout-scale"
_NO_CONTAINER = "Start `pods.mutated` with an entry that has no container, or only one of its own that ends"


def obstacle_of(pod: Json, example: Json, warnings: Sequence[Json]) -> Stall | None:
    """What the pod lacks: a node, an image, a Secret, or perhaps a server that an added container needs.

    It is no obstacle if one of the `example`'s own containers starts and then runs badly.
    """
    stalls = list(stalls_of(pod, [pod], warnings))
    statuses = {status["name"]: status for status in container_statuses(pod)}
    if not statuses:
        why = dig(pod, "status", "message") or "no scheduler or kubelet has taken it"
        return next(iter(stalls), Stall(Cause.NO_NODE, title_of(pod), f"has not started: {why}"))
    own = {spec["name"] for spec in containers_of(example)}
    failed = [spec for spec in containers_of(pod) if not is_sidecar(spec) and _exit_code(statuses.get(spec["name"]))]
    if any(spec["name"] in own for spec in failed):
        return None
    # A failure comes first, as the kubelet then kills the sidecars.
    if (spec := failed[0] if failed else _first_awaited(pod, statuses)) is None:
        return None
    status = statuses[spec["name"]]
    waiting = dig(status, "state", "waiting", default={})
    if spec["name"] in own and (not waiting or status.get("lastState")):
        return None
    cause = Cause.NO_IMAGE if waiting.get("reason") == "ErrImagePull" else Cause.NOT_READY
    story = f"waits for its container {spec['name']}: {waiting.get('reason', '')} {waiting.get('message', '')}"
    return next((stall for stall in stalls if stall.container == spec), Stall(cause, title_of(pod), story.strip(": ")))


def replaced_program(example: Json, trigger: Json) -> str | None:
    """The name of a container of the example in which the trigger runs something else."""
    own = {spec["name"] for spec in containers_of(example)}
    changed = [spec["name"] for spec in containers_of(trigger) if spec.keys() & {"image", "command", "args"}]
    return next((name for name in changed if name in own), None)


def endless_container(pod: Json, example: Json, trigger: Json) -> str | None:
    """The name of an ordinary container that the trigger brought, and that still runs."""
    brought = {spec["name"] for spec in containers_of(trigger)} - {spec["name"] for spec in containers_of(example)}
    statuses = dig(pod, "status", "containerStatuses", default=[])
    return next((s["name"] for s in statuses if s["name"] in brought and "running" in s["state"]), None)


def _first_awaited(pod: Json, statuses: dict[str, Json]) -> Json | None:
    """The container that the kubelet has yet to get past. It takes them in order."""
    conditions = {entry["type"]: entry["status"] for entry in dig(pod, "status", "conditions", default=[])}
    for spec in pod["spec"].get("initContainers", []) if conditions.get("Initialized") != "True" else []:
        status = statuses.get(spec["name"])
        if status and not (status.get("started") if is_sidecar(spec) else _exit_code(status) == 0):
            return dict(spec)
    return next((spec for spec in pod["spec"]["containers"] if dig(statuses, spec["name"], "state", "waiting")), None)


def _exit_code(status: Json | None) -> int | None:
    code: int | None = dig(status, "state", "terminated", "exitCode")
    return code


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

    return eventually(f"container {container} of {name_of(pod)} to end", ended, timeout=Timeout.WORK)
