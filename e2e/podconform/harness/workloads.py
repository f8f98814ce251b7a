"""Deployments, StatefulSets and DaemonSets: their pods, and when they are rolled out."""

from collections.abc import Callable

from podconform.cluster.api import Api, kind_of
from podconform.cluster.waiting import eventually, expect
from podconform.core.objects import Json, dig, is_ready, is_terminating, name_of, title_of
from podconform.core.workloads import container_statuses

_HOPELESS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_RESTARTS_BEFORE_GIVING_UP = 3


class NeverReady(Exception):
    """A pod's state shows that waiting longer is of no use."""


class Restarts:
    """Remembers some pods, such as `release.pods`, as they are now."""

    def __init__(self, pods: Callable[[], list[Json]]) -> None:
        self._pods = pods
        self._then = self._counts()

    def since_then(self) -> list[str]:
        """The pods that were replaced, or had a container restart."""
        now = self._counts()
        return sorted(name for (name, uid), count in self._then.items() if now.get((name, uid)) != count)

    def _counts(self) -> dict[tuple[str, str], int]:
        return {
            (name_of(pod), pod["metadata"]["uid"]): sum(status["restartCount"] for status in container_statuses(pod))
            for pod in self._pods()
        }


def pods_of(api: Api, workload: Json) -> list[Json]:
    """By ownership, because selectors are among the things under test. Terminating pods are left out."""
    namespace = workload["metadata"]["namespace"]
    owners = {workload["metadata"]["uid"]}
    if workload["kind"] == "Deployment":
        owners = {rs["metadata"]["uid"] for rs in api.list("ReplicaSet", namespace) if _is_owned(rs, owners)}
    return [pod for pod in api.list("Pod", namespace) if _is_owned(pod, owners) and not is_terminating(pod)]


def expect_none_stopping(api: Api, namespace: str) -> None:
    stopping = [name_of(pod) for pod in api.list("Pod", namespace) if is_terminating(pod)]
    expect(not stopping, f"still stopping: {', '.join(stopping)}")


def wait_until_rolled_out(api: Api, workload: Json) -> None:
    def rolled_out() -> None:
        current = api.get(kind_of(workload), name_of(workload), workload["metadata"]["namespace"])
        status = current.get("status", {})
        expect(status.get("observedGeneration") == current["metadata"]["generation"], "its controller has not seen it")
        if current["kind"] == "DaemonSet":
            wanted, counts = status["desiredNumberScheduled"], ["updatedNumberScheduled", "numberAvailable"]
        else:
            wanted, counts = current["spec"]["replicas"], ["replicas", "updatedReplicas", "availableReplicas"]
        if any(status.get(count, 0) != wanted for count in counts):
            raise AssertionError(_why_not(current, pods_of(api, current)))
        pods = pods_of(api, current)  # the counts lag behind a pod that was just deleted
        expect(len(pods) == wanted and all(map(is_ready, pods)), _why_not(current, pods))

    try:
        eventually(f"{title_of(workload)} to be ready", rolled_out, timeout=90)
    except NeverReady as reason:
        raise AssertionError(f"{title_of(workload)} cannot become ready: {reason}") from None


def wait_until_pod_ready(api: Api, pod: Json) -> None:
    def ready() -> None:
        current = api.get("Pod", name_of(pod), pod["metadata"]["namespace"])
        expect(is_ready(current), _why_not(current, [current]))

    try:
        eventually(f"{title_of(pod)} to be ready", ready, timeout=90)
    except NeverReady as reason:
        raise AssertionError(f"{title_of(pod)} cannot become ready: {reason}") from None


def _why_not(workload: Json, pods: list[Json]) -> str:
    for pod in (pod for pod in pods if not is_ready(pod)):
        for status in container_statuses(pod):
            waiting = dig(status, "state", "waiting", default={})
            state = " ".join(filter(None, [waiting.get("reason"), waiting.get("message")])) or "not ready"
            story = f"container {status['name']} of {name_of(pod)}: {state}, {status['restartCount']} restarts"
            if waiting.get("reason") in _HOPELESS or status["restartCount"] >= _RESTARTS_BEFORE_GIVING_UP:
                raise NeverReady(story)
            if not status["ready"]:
                return story
        return f"{name_of(pod)} is not ready: {_complaints(pod)}"
    return f"it has {len(pods)} pods: {_complaints(workload)}"


def _complaints(obj: Json) -> str:
    return " ".join(c["message"] for c in dig(obj, "status", "conditions", default=[]) if c.get("message"))


def _is_owned(obj: Json, owners: set[str]) -> bool:
    return any(owner["uid"] in owners for owner in dig(obj, "metadata", "ownerReferences", default=[]))
