"""Which of a namespace's pods each selector reaches, and which budget an eviction is charged to."""

from collections.abc import Iterable

from podconform.cluster.api import Api, ApiError
from podconform.cluster.waiting import eventually, expect
from podconform.core import selectors
from podconform.core.objects import Json, dig, labels_of, name_of
from podconform.harness.release import Release
from podconform.harness.workloads import pods_of, title_of


class Census:
    """The pods of one or more releases, by the workload that owns them."""

    def __init__(self, *releases: Release) -> None:
        self.pods = {
            title_of(workload): pods_of(release.api, workload)
            for release in releases
            for workload in release.workloads()
        }
        expect(any(self.pods.values()), "the release has no pods, so there is nothing to select")

    def owners_selected_by(self, obj: Json) -> list[str]:
        selector = selectors.pod_selector_of(obj)
        return [
            owner
            for owner, pods in self.pods.items()
            if selector is not None and any(selectors.matches(selector, labels_of(pod)) for pod in pods)
        ]

    def owners_of(self, pods: Iterable[Json]) -> list[str]:
        names = set(map(name_of, pods))
        return [owner for owner, owned in self.pods.items() if names & set(map(name_of, owned))]

    def expect_one_owner(self, obj: Json) -> str:
        owners = self.owners_selected_by(obj)
        reached = " and of ".join(owners) or "no workload"
        expect(len(owners) == 1, f"{title_of(obj)} selects the pods of {reached}, with {obj['spec'].get('selector')}")
        return owners[0]


def evict(api: Api, pod: Json) -> list[str]:
    """Evict a pod for real, and return the budgets that the API server charged."""
    namespace = pod["metadata"]["namespace"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    listing = api.request("GET", api.path("PodDisruptionBudget", None, namespace)).json()

    def allowed() -> None:
        try:
            api.request("POST", f"{api.path_of(pod)}/eviction", eviction)
        except ApiError as error:
            if error.status != 429:  # 429 also means that the budget's controller is not done counting
                raise
            raise AssertionError(str(error)) from None

    eventually(f"the eviction of {name_of(pod)}", allowed, timeout=10)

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
