"""One Helm release of the target."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from podconform.cluster.confinement import RUN_LABEL
from podconform.common.errors import Inconclusive
from podconform.common.objects import Json, dig, labels_of, merge_values, name_of, title_of
from podconform.deploy.cleanup import remove
from podconform.deploy.discovery import is_added, is_kept, is_listed, is_made_by_helm, policy_uids
from podconform.deploy.guest_helm import GuestHelm
from podconform.deploy.programs import hook_events
from podconform.deploy.sources import DEFINITION
from podconform.deploy.subject import Subject
from podconform.kube.api import Api, kind_of
from podconform.kube.policies import list_policies
from podconform.kube.workloads import pods_of, wait_for_endpoints, wait_until_pod_ready, wait_until_rolled_out
from podconform.pods.workloads import WORKLOAD_KINDS, has_claims
from podconform.review.hooks import CONFIGURATION_KINDS, own_conditions, service_of
from podconform.review.policies import POLICY_KINDS
from podconform.target import placeholders
from podconform.target.model import Chart
from podconform.tools.helm import Helm


class Release(Subject):
    def __init__(self, api: Api, helm: Helm, name: str, namespace: str, chart: Chart, known: Mapping[str, str]) -> None:
        self.api, self.helm = api, helm
        self.name, self.namespace = name, namespace
        self.known = dict(known)  # the placeholders' values
        self._chart = chart
        # Whether the next check may reuse it. Call `mark_dirty` before changing it by hand.
        self.pristine = False
        self.only_rotated = False  # as installed but for its certificate, so another rotation may reuse it
        self.was_awaited = False
        self.wrote_its_ca_bundle = False  # once seen, as it no longer shows when the suite has written one
        self.kept: list[Json] = []  # what any of its revisions told Helm never to delete
        self.uids_before_install: set[str] | None = None  # unknown in a shared cluster, where others add objects too
        self.baseline: set[str] | None = None  # in a namespace that the source fixes: the uids of what was there first
        self.left_out: list[Json] = []  # workloads and hooks whose pods only seem to run
        self.when_ready: Callable[[], None] = lambda: None  # after each upgrade and rollback

    def mark_dirty(self) -> None:
        self.pristine = self.only_rotated = False
        self.disturbances += 1

    @contextmanager
    def disturbed(self) -> Iterator[None]:
        """For a block that only replaces pods: if it ends well and they come back, the release is as good as new."""
        was_pristine, self.pristine = self.pristine, False
        self.disturbances += 1
        yield
        self.wait_until_ready()
        self.pristine, self.was_awaited = was_pristine, False

    def chart_with(self, values: Json | None = None, chart: Chart | None = None) -> Chart:
        """The target's chart, or another, with more values laid over its own and placeholders filled in."""
        chart = chart or self._chart
        return replace(chart, values=placeholders.fill(merge_values(chart.values, values or {}), self.known))

    def install(self, values: Json | None = None, chart: Chart | None = None) -> None:
        if not isinstance(self.helm, GuestHelm):
            self.uids_before_install = policy_uids(self.api)
        self.helm.install(self.name, self.namespace, self.chart_with(values, chart))
        self._settle()

    def require_hooks(self, action: str) -> None:
        """Nothing is shown of an upgrade, a rollback or a delete whose hooks do not run."""
        if unrun := [title_of(obj) for obj in self.left_out if f"-{action}" in hook_events(obj)]:
            raise Inconclusive(f"Helm's {action} runs the hook {unrun[0]}; name its image's `programs`, or use kind")

    def upgrade(self, values: Json | None = None) -> None:
        self.require_hooks("upgrade")
        self.mark_dirty()
        self.helm.upgrade(self.name, self.namespace, self.chart_with(values))
        self._settle()
        self.when_ready()

    def rollback(self) -> None:
        self.require_hooks("rollback")
        self.mark_dirty()
        self.helm.rollback(self.name, self.namespace)
        self._settle()
        self.when_ready()

    def uninstall(self) -> None:
        """Also deletes what the chart keeps: a cluster-wide object of this release would block the next install."""
        self.mark_dirty()
        manifest = self.__dict__.get("manifest", [])
        slow = [obj for obj in manifest if obj["kind"] in ("Namespace", DEFINITION)]
        # Kubernetes' own controller may write such a role back while its parts are being deleted.
        slow += [obj for obj in manifest if obj.get("aggregationRule") and not is_kept(obj)]
        self.helm.uninstall(self.name, self.namespace)
        remove(self.api, [*self.kept, *slow])

    @cached_property
    def manifest(self) -> list[Json]:
        """The objects as the chart rendered them."""
        return self.helm.manifest(self.name, self.namespace)

    def objects(self, *kinds: str) -> list[Json]:
        """The release's objects of these kinds, as they are now."""
        return [
            self.api.get(kind_of(obj), name_of(obj), dig(obj, "metadata", "namespace") or self.namespace)
            for obj in self.manifest
            if obj["kind"] in kinds
        ]

    def workloads(self) -> list[Json]:
        return self.objects(*WORKLOAD_KINDS)

    def is_left_out(self, obj: Json) -> bool:
        return title_of(obj) in map(title_of, self.left_out)

    def pods(self) -> list[Json]:
        return [*self.bare_pods(), *(pod for workload in self.workloads() for pod in pods_of(self.api, workload))]

    def bare_pods(self) -> list[Json]:
        """Servers that the source ships with no workload around them."""
        return [pod for pod in self.objects("Pod") if pod["spec"]["restartPolicy"] == "Always"]

    def configurations(self) -> list[Json]:
        """Those that call one of the release's Services, which includes any that a webhook registers itself."""
        return self._configurations("MutatingWebhookConfiguration")

    def registration(self) -> Json:
        """Each webhook's and policy's entry, as another release of the same chart would have it."""
        entries: Json = {}
        for hook in self.hooks():
            name = hook.name
            while name in entries:  # one name may be in several configurations
                name += " (again)"
            neutral = {"matchConditions": own_conditions(hook.entry), "clientConfig": {"caBundle": None}}
            entries[name] = merge_values(merge_values(hook.entry, neutral), self._to_the_pods_port(hook.entry))
        return dict(json.loads(json.dumps(entries).replace(self.namespace, "NAMESPACE")))

    def _to_the_pods_port(self, webhook: Json) -> Json:
        """An upgrade may call the same port of the pods by another of the Service, to end kept connections."""
        called = dig(webhook, "clientConfig", "service")
        service = called and self.api.find("Service", called["name"], called["namespace"])
        ports = [port for port in dig(service, "spec", "ports", default=[]) if port["port"] == called["port"]]
        return {"clientConfig": {"service": {"port": ports[0]["targetPort"]}}} if ports else {}

    def policies(self) -> list[Json]:
        """In a cluster of ours, also those that its programs register."""
        if (before := self.uids_before_install) is None:
            return self.objects(*POLICY_KINDS)
        return [obj for obj in list_policies(self.api) if is_added(obj, before) and RUN_LABEL not in labels_of(obj)]

    def self_registered(self) -> list[Json]:
        """Its mutating and validating configurations that Helm did not make, and so does not remove."""
        return [
            found for kind in CONFIGURATION_KINDS for found in self._configurations(kind) if not is_made_by_helm(found)
        ]

    def _configurations(self, kind: str) -> list[Json]:
        services = {(self.namespace, name_of(obj)) for obj in self.manifest if obj["kind"] == "Service"}
        rendered = {name_of(obj) for obj in self.manifest if obj["kind"] == kind}
        return [
            configuration
            for configuration in self.api.list(kind)
            if name_of(configuration) in rendered
            or any(service_of(webhook) in services for webhook in configuration.get("webhooks", []))
        ]

    def wait_until_ready(self) -> None:
        for workload in self.workloads():
            if not (self.is_left_out(workload) and has_claims(workload)):  # nothing here would bind them
                wait_until_rolled_out(self.api, workload)
        for pod in self.bare_pods():
            wait_until_pod_ready(self.api, pod)
        for service in (obj for obj in self.manifest if obj["kind"] == "Service"):
            wait_for_endpoints(self.api, name_of(service), dig(service, "metadata", "namespace") or self.namespace)

    def _settle(self) -> None:
        self.__dict__.pop("manifest", None)
        self.was_awaited = False
        for obj in filter(is_kept, self.manifest):
            placed = merge_values(obj, {"metadata": {"namespace": dig(obj, "metadata", "namespace") or self.namespace}})
            if not is_listed(placed, self.kept, self.namespace):
                self.kept.append(placed)
        self.wait_until_ready()
