"""Evictions, and what the disruption budgets make of them."""

from podconform.cluster.api import Api, ApiError
from podconform.cluster.waiting import eventually
from podconform.core.objects import Json, dig, name_of, title_of


def evict(api: Api, pod: Json) -> list[str]:
    """Evict a pod for real, and return the budgets that the API server charged."""
    namespace = pod["metadata"]["namespace"]
    listing = api.request("GET", api.path("PodDisruptionBudget", None, namespace)).json()

    def allowed() -> None:
        _request_eviction(api, pod, dry_run=False)

    # 429 also means that the budget's controller is not done counting. 500 is the answer to overlapping budgets.
    eventually(f"the eviction of {name_of(pod)}", allowed, timeout=10, retry_if=_is_refusal)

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
    eventually(f"the budgets to let a drain evict {name_of(pod)}", evict, timeout=10, retry_on=(ApiError,))


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, ApiError) and error.status in (429, 500)


def _request_eviction(api: Api, pod: Json, *, dry_run: bool) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    api.request("POST", f"{api.path_of(pod)}/eviction", eviction, query={"dryRun": "All"} if dry_run else None)
