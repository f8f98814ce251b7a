"""Restarts, stops and blinds the parts of a release, knowing only what Kubernetes shows of them."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import allure

from podconform.cluster.base import Cluster
from podconform.common.errors import Inconclusive, Unsupported, precondition
from podconform.common.objects import Json, dig, is_terminating, name_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import checking_meanwhile, eventually, expect, scaled
from podconform.deploy.release import Release
from podconform.deploy.stalls import why_unschedulable
from podconform.deploy.tls.certificates import backends_of
from podconform.kube.workloads import expect_none_stopping, pods_of
from podconform.pods.workloads import scheduler_alone, spec_for_running

_MAKE_ROOM = "Switch its anti-affinity or host port off in the target file, or use a cluster with more nodes."


class Outages:
    def __init__(self, cluster: Cluster, release: Release) -> None:
        self._api, self._release = cluster.api, release
        backends = {name_of(backend.pod) for hook in release.webhooks() for backend in backends_of(cluster, hook)}
        self.webhook_workloads = [
            workload for workload in release.workloads() if backends & set(map(name_of, pods_of(self._api, workload)))
        ]
        if not self.webhook_workloads:
            raise Inconclusive("no workload of the release owns the webhook's pods")

    def restart_webhook(self) -> None:
        """As `kubectl rollout restart`. It returns once the old pods are gone, since their end is when calls fail."""
        restart = {"metadata": {"annotations": {"podconform.io/restart": secrets.token_hex(4)}}}
        with allure.step("Restart the webhook's pods"), self._release.disturbed():
            for workload in self.webhook_workloads:
                self._replace_pods(workload, {"template": restart})

    @contextmanager
    def webhook_down(self) -> Iterator[None]:
        """No webhook pod exists within the block. After it, the workloads must be able to make theirs again."""
        with self._release.disturbed():
            with allure.step("Stop the webhook's pods"):
                for workload in self.webhook_workloads:
                    self._replace_pods(workload, spec_for_running(workload, False))
            yield
            for workload in self.webhook_workloads:
                self._api.patch(workload, {"spec": spec_for_running(workload, True)})

    @contextmanager
    def scaled_to_two(self) -> Iterator[str]:
        """Each of the webhook's workloads that has one pod. Gives the reason if a second never gets ready."""
        lone = [workload for workload in self.webhook_workloads if dig(workload, "spec", "replicas") == 1]
        if not lone:
            yield ""
            return
        with self._release.disturbed():
            for workload in lone:
                self._api.patch(workload, {"spec": {"replicas": 2}})
            try:
                with checking_meanwhile(self._room_watch(lone[0])):
                    self._release.wait_until_ready()
                trouble = ""
            except AssertionError as error:
                trouble = str(error)
            yield trouble
            for workload in lone:
                self._api.patch(workload, {"spec": {"replicas": 1}})
            self._release.wait_until_ready()
            stopped = partial(expect_none_stopping, self._api, self._release.namespace)
            with precondition():
                eventually("the second pod to go", stopped, timeout=Timeout.DRAIN)

    def stop_extender(self) -> None:
        """Leave only the webhook and kube-scheduler running, whether the extender is beside it or in another pod."""
        workloads = {title_of(workload): workload for workload in self._release.workloads()}
        trimmed = {title: kept for title, workload in workloads.items() if (kept := scheduler_alone(workload))}
        if not trimmed:
            raise Unsupported("the chart runs no kube-scheduler, so it has no extender to stop")
        self._release.mark_dirty()
        with allure.step("Stop the extender"):
            for title, workload in workloads.items():
                if title not in trimmed and title not in map(title_of, self.webhook_workloads):
                    self._replace_pods(workload, spec_for_running(workload, False))
                elif title in trimmed and trimmed[title] != dig(workload, "spec", "template", "spec", "containers"):
                    self._replace_pods(workload, {"template": {"spec": {"containers": trimmed[title]}}})
            self._release.wait_until_ready()

    @contextmanager
    def webhook_blind(self) -> Iterator[None]:
        """The webhook loses its roles. An open watch goes on, but once one breaks it cannot be opened again."""
        accounts = [
            ("ServiceAccount", self._release.namespace, pod["spec"]["serviceAccountName"])
            for workload in self.webhook_workloads
            for pod in pods_of(self._api, workload)
        ]
        bindings = [
            binding
            for binding in self._release.objects("ClusterRoleBinding")
            if any((s["kind"], s.get("namespace"), s["name"]) in accounts for s in binding.get("subjects", []))
        ]
        with self._release.disturbed():
            for binding in bindings:
                self._api.patch(binding, {"subjects": None})
            yield
            for binding in bindings:
                self._api.patch(binding, {"subjects": binding["subjects"]})

    def _replace_pods(self, workload: Json, spec: Json) -> None:
        namespace = workload["metadata"]["namespace"]
        old = {pod["metadata"]["uid"] for pod in pods_of(self._api, workload)}
        self._api.patch(workload, {"spec": spec})

        def gone() -> None:
            left = [name_of(pod) for pod in self._api.list("Pod", namespace) if pod["metadata"]["uid"] in old]
            expect(not left, f"still there: {', '.join(left)}")

        with checking_meanwhile(self._room_watch(workload)):
            eventually(f"the old pods of {title_of(workload)} to go", gone, timeout=Timeout.DRAIN)

    def _room_watch(self, workload: Json) -> Callable[[], None]:
        """To be called now and then. It ends a wait for a pod that fits no node."""
        since: list[float] = []

        def look() -> None:
            pods = self._api.list("Pod", workload["metadata"]["namespace"])
            why = next(filter(None, map(why_unschedulable, pods_of(self._api, workload))), "")
            if not why or any(map(is_terminating, pods)):  # a pod that is leaving makes room
                since.clear()
                return
            since.append(time.monotonic())
            if since[-1] - since[0] > scaled(Timeout.ONE_TRY):
                raise Inconclusive(f"a new pod of {title_of(workload)} needs another node: {why}\n{_MAKE_ROOM}")

        return look
