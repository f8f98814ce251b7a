"""Why a workload's or a hook's pods are not ready, from their status."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from podconform.cluster.base import NOT_RUN_BY_STAND_IN
from podconform.common.objects import Json, dig, is_ready, title_of
from podconform.pods.workloads import container_statuses

_NO_IMAGE = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError")
_RESTARTS = 3  # a webhook that makes its own certificate may restart once or twice on purpose


class Cause(Enum):
    NO_PROGRAM = auto()  # the node stand-in has none for the image
    NEEDS_KUBELET = auto()
    NO_IMAGE = auto()
    CRASHES = auto()
    HOOK_FAILS = auto()
    NO_POD = auto()
    NO_NODE = auto()
    LACKS_OBJECT = auto()
    NOT_READY = auto()


@dataclass(frozen=True)
class Stall:
    cause: Cause
    owner: str
    story: str  # follows the owner's title
    pod: Json = field(default_factory=dict)
    container: Json = field(default_factory=dict)
    allowance: float = 0  # the seconds that its own probes ask for


def stalls_of(owner: Json, pods: Sequence[Json], warnings: Sequence[Json]) -> Iterator[Stall]:
    """`warnings` are the Warning events of the owner and of all that it owns."""
    title, is_hook = title_of(owner), owner["kind"] in ("Job", "Pod")
    if is_hook and any(dig(pod, "status", "phase") == "Succeeded" for pod in pods):
        return
    said = {event.get("reason"): event.get("message", "") for event in warnings}
    if not pods and "FailedCreate" in said:
        yield Stall(Cause.NO_POD, title, f"cannot create its pods: {said['FailedCreate']}")
    for pod in (pod for pod in pods if is_hook or not is_ready(pod)):
        if why := why_unschedulable(pod):
            yield Stall(Cause.NO_NODE, title, f"has a pod that fits no node: {why}")
        specs = {spec["name"]: spec for spec in [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]}
        for status in container_statuses(pod):
            spec = specs[status["name"]]
            role = "container" if spec in pod["spec"]["containers"] else "init container"
            if found := _trouble(status, is_hook=is_hook, mount_error=said.get("FailedMount", "")):
                story = f"{'fails' if is_hook else 'cannot become ready'}: " + found[1].replace(
                    "CONTAINER", f"its {role} {spec['name']}", 1
                )
                yield Stall(found[0], title, story, pod, spec, _allowance(spec))


def why_unschedulable(pod: Json) -> str:
    """The scheduler's words, if the pod fits no node."""
    conditions = dig(pod, "status", "conditions", default=[])
    return next((str(each.get("message")) for each in conditions if each.get("reason") == "Unschedulable"), "")


def _trouble(status: Json, *, is_hook: bool, mount_error: str) -> tuple[Cause, str] | None:
    reason, message = (dig(status, "state", "waiting", key, default="") for key in ("reason", "message"))
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated", default={})
    if reason == NOT_RUN_BY_STAND_IN:
        return Cause.NO_PROGRAM if "`programs`" in message else Cause.NEEDS_KUBELET, message
    if reason in _NO_IMAGE:
        return Cause.NO_IMAGE, f"CONTAINER cannot get the image {status['image']}: {reason} {message}".strip()
    if reason in _NO_CONTAINER or (mount_error and reason in ("ContainerCreating", "PodInitializing")):
        return Cause.LACKS_OBJECT, f"CONTAINER cannot start: {message or mount_error}"
    if is_hook and ended.get("exitCode"):
        return Cause.HOOK_FAILS, f"CONTAINER exits with code {ended['exitCode']}"
    if not status["ready"] and ended and status["restartCount"] >= _RESTARTS:
        why = f" ({ended['reason']})" if ended.get("reason") not in (None, "Error", "Completed") else ""
        return Cause.CRASHES, f"CONTAINER keeps exiting, with code {ended['exitCode']}{why}"
    if dig(status, "state", "running") is not None and (is_hook or not status["ready"]):
        return Cause.NOT_READY, f"CONTAINER runs, and {'does not end' if is_hook else 'is not ready'}"
    return None


def _allowance(container: Json) -> float:
    startup, readiness = container.get("startupProbe", {}), container.get("readinessProbe", {})
    delays = sum(probe.get("initialDelaySeconds", 0) + probe.get("periodSeconds", 0) for probe in (startup, readiness))
    return float(delays + startup.get("periodSeconds", 0) * startup.get("failureThreshold", 0))
