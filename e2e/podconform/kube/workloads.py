"""Workloads in a live cluster: their pods, rollouts, endpoints and evictions."""

from collections.abc import Callable

from podconform.common.errors import precondition
from podconform.common.objects import Json, dig, is_ready, is_terminating, labels_of, name_of, title_of
from podconform.common.selectors import matches, pod_selector_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.kube.api import Api, ApiError, kind_of
from podconform.pods.workloads import container_statuses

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
        eventually(f"{title_of(workload)} to be ready", rolled_out, timeout=Timeout.ROLLOUT)
    except NeverReady as reason:
        raise AssertionError(f"{title_of(workload)} cannot become ready: {reason}") from None


def wait_until_pod_ready(api: Api, pod: Json) -> None:
    def ready() -> None:
        current = api.get("Pod", name_of(pod), pod["metadata"]["namespace"])
        expect(is_ready(current), _why_not(current, [current]))

    try:
        eventually(f"{title_of(pod)} to be ready", ready, timeout=Timeout.ROLLOUT)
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


def slices_of(api: Api, service: str, namespace: str) -> list[Json]:
    return api.list("EndpointSlice", namespace, labels=f"kubernetes.io/service-name={service}")


def endpoints_of(api: Api, service: str, namespace: str) -> list[Json]:
    return [endpoint for part in slices_of(api, service, namespace) for endpoint in part.get("endpoints") or []]


@precondition()
def wait_for_endpoints(api: Api, name: str, namespace: str) -> None:
    """Listing a Service's ready pods is the cluster's work, so a delay in it is never the target's failure."""
    service = api.find("Service", name, namespace)
    if not service or service["spec"]["type"] == "ExternalName" or not (selector := pod_selector_of(service)):
        return

    def listed() -> None:
        endpoints = endpoints_of(api, name, namespace)
        uids = {dig(entry, "targetRef", "uid") for entry in endpoints if dig(entry, "conditions", "ready")}
        ready = filter(_can_serve, api.list("Pod", namespace))
        missing = [pod for pod in ready if matches(selector, labels_of(pod)) and pod["metadata"]["uid"] not in uids]
        expect(not missing, f"the cluster does not list {', '.join(map(name_of, missing))}")

    eventually(f"the endpoints of the Service {name}", listed, timeout=Timeout.ROLLOUT)


def _can_serve(pod: Json) -> bool:
    return is_ready(pod) and not is_terminating(pod) and "podIP" in pod["status"]


def evict(api: Api, pod: Json) -> list[str]:
    """Evict a pod for real, and return the budgets that the API server charged."""
    namespace = pod["metadata"]["namespace"]
    listing = api.request("GET", api.path("PodDisruptionBudget", None, namespace)).json()

    def allowed() -> None:
        _request_eviction(api, pod, dry_run=False)

    # 429 also means that the budget's controller is not done counting. 500 is the answer to overlapping budgets.
    eventually(f"the eviction of {name_of(pod)}", allowed, timeout=Timeout.ADMISSION, retry_if=_is_refusal)

    # The charge is cleared within moments, so it is read from the budgets' history, up to a mark of our own.
    mark = {"podconform.io/evicted": name_of(pod)}
    api.patch(api.list("PodDisruptionBudget", namespace)[0], {"metadata": {"annotations": mark}})
    charged = set()
    for event in api.watch("PodDisruptionBudget", namespace, since=listing["metadata"]["resourceVersion"]):
        budget = event["object"]
        if name_of(pod) in dig(budget, "status", "disruptedPods", default={}):
            charged.add(title_of(budget))
        if mark.items() <= dig(budget, "metadata", "annotations", default={}).items():
            break
    return sorted(charged)


def wait_until_evictable(api: Api, pod: Json) -> None:

    def evict() -> None:
        _request_eviction(api, pod, dry_run=True)

    # A refusal may only mean that the budget's controller is not done counting.
    eventually(
        f"the budgets to let a drain evict {name_of(pod)}", evict, timeout=Timeout.ADMISSION, retry_on=(ApiError,)
    )


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, ApiError) and error.status in (429, 500)


def _request_eviction(api: Api, pod: Json, *, dry_run: bool) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    api.request("POST", f"{api.path_of(pod)}/eviction", eviction, query={"dryRun": "All"} if dry_run else None)
