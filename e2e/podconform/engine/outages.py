"""Restarts, stops and blinds the parts of a release, knowing only what Kubernetes shows of them."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

import allure

from podconform.cluster.base import Cluster
from podconform.common.errors import Inconclusive, Unsupported
from podconform.common.objects import Json, dig, is_terminating, name_of, title_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect, scaled
from podconform.deploy.release import Release
from podconform.deploy.stalls import why_unschedulable
from podconform.deploy.tls.certificates import backends_of
from podconform.kube.workloads import pods_of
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

        since: list[float] = []

        def gone() -> None:
            pods = self._api.list("Pod", namespace)
            left = [name_of(pod) for pod in pods if pod["metadata"]["uid"] in old]
            why = next(filter(None, map(why_unschedulable, pods)), "")
            if left and why and not any(map(is_terminating, pods)):  # a pod that is leaving makes room
                since.append(time.monotonic())
                if since[-1] - since[0] > scaled(Timeout.ONE_TRY):
                    raise Inconclusive(f"a new pod of {title_of(workload)} needs another node: {why}\n{_MAKE_ROOM}")
            else:
                since.clear()
            expect(not left, f"still there: {', '.join(left)}")

        eventually(f"the old pods of {title_of(workload)} to go", gone, timeout=Timeout.DRAIN)
