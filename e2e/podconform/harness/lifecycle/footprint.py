"""All that a release has put in the cluster, found by discovery: its hooks and its pods make objects too."""

from collections.abc import Callable

from podconform.cluster.base import Cluster
from podconform.cluster.waiting import TimedOut, eventually, expect
from podconform.core.errors import CannotTell
from podconform.core.footprint import is_added, is_listed, is_new, mentions, unaccounted
from podconform.core.objects import Json, dig, labels_of, title_of
from podconform.harness.lifecycle.discovery import IGNORED_KINDS, POLICY_GROUPS, objects_in, stored_resources
from podconform.harness.release import Release
from podconform.harness.sandbox import RUN_LABEL, Sandbox
from podconform.harness.tls.cert_manager_stand_in import ISSUED_FOR
from podconform.harness.workloads import expect_none_stopping

_MOST_SHOWN = 20


class Footprint:
    """Make it before the step under test. `control` shows what the cluster itself puts in every namespace."""

    def __init__(self, cluster: Cluster, release: Release, control: Sandbox) -> None:
        self._api, self._release, self._control = cluster.api, release, control
        self._resources = list(stored_resources(self._api))
        stated = filter(None, (dig(obj, "metadata", "namespace") for obj in release.manifest))
        self._namespaces = {release.namespace, "kube-system", *stated}

        found = self._found()
        # A Job may have been deleted when it ended.
        chart = [obj for obj in release.manifest if obj["kind"] not in (*IGNORED_KINDS, "Job")]
        seen = {title_of(obj) for obj in found if is_listed(obj, chart, release.namespace)}
        seen |= set(map(title_of, self._objects_in(control.namespace)))
        if unseen := sorted(set(map(title_of, chart)) - seen):
            raise CannotTell(f"cannot tell what is left behind, as a search does not find {', '.join(unseen)}")

    def expect_only_the_chart(self) -> None:
        release = self._release
        hooks = release.helm.hooks(release.name, release.namespace)
        chart = [*release.manifest, *hooks, *release.self_registered(), *release.kept]
        self._expect_none(lambda: unaccounted(self._found(), chart, release.namespace))

    def expect_nothing(self) -> None:
        self._expect_none(self._found)

    def _expect_none(self, leftovers: Callable[[], list[Json]]) -> None:
        home = self._release.namespace

        def none_left() -> None:
            expect_none_stopping(self._api, home)  # far cheaper to ask again and again than the search
            left = sorted(f"{title_of(obj)}{_where(obj)}" for obj in leftovers() if not _is_cert_managers(obj))
            expect(not left, "\n  ".join([f"{len(left)} left behind:", *left[:_MOST_SHOWN]]))

        try:
            eventually("the release's old objects to go", none_left, timeout=15)
        except TimedOut:  # a pod may take its whole grace period to stop
            eventually("the release's old pods to go", lambda: expect_none_stopping(self._api, home), timeout=90)
            eventually("the release's old objects to go", none_left, timeout=5)

    def _found(self) -> list[Json]:
        home = self._release.namespace
        usual = set(map(title_of, self._objects_in(self._control.namespace)))
        outside = [obj for namespace in (None, *self._namespaces - {home}) for obj in self._objects_in(namespace)]
        inside = [obj for obj in self._objects_in(home) if title_of(obj) not in usual]
        found, baseline = inside + [obj for obj in outside if self._belongs(obj)], self._release.baseline
        if baseline is None:
            return found
        return [obj for obj in found if is_new(obj, baseline)]

    def _objects_in(self, namespace: str | None) -> list[Json]:
        return objects_in(self._api, self._resources, namespace)

    def _belongs(self, obj: Json) -> bool:
        if RUN_LABEL in labels_of(obj):
            return False
        before = self._release.uids_before_install
        is_new_policy = before is not None and obj["apiVersion"].startswith(POLICY_GROUPS) and is_added(obj, before)
        return is_new_policy or mentions(obj, self._release.namespace)


def _is_cert_managers(obj: Json) -> bool:
    """cert-manager keeps a Secret when its Certificate goes, and no chart can ask it not to."""
    return obj["kind"] == "Secret" and bool(dig(obj, "metadata", "annotations", ISSUED_FOR))


def _where(obj: Json) -> str:
    return f" in {namespace}" if (namespace := dig(obj, "metadata", "namespace")) else ""
