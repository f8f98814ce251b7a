"""Which of a namespace's pods each selector reaches."""

from collections.abc import Iterable

from podconform.cluster.waiting import expect
from podconform.core import selectors
from podconform.core.objects import Json, labels_of, name_of, title_of
from podconform.harness.release import Release
from podconform.harness.workloads import pods_of


class PodOwners:
    """The pods of one or more releases, by the workload that owns them."""

    def __init__(self, *releases: Release) -> None:
        self.pods = {
            title_of(workload): pods_of(release.api, workload)
            for release in releases
            for workload in release.workloads()
        }
        self.pods |= {title_of(pod): [pod] for release in releases for pod in release.bare_pods()}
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
