"""Why a mutated pod did not run to its end, where the cause may lie with this cluster or with the target file."""

from collections.abc import Sequence

from podconform.core.objects import Json, dig, title_of
from podconform.core.stalls import Cause, Stall, stalls_of
from podconform.core.workloads import container_statuses, containers_of, is_sidecar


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
