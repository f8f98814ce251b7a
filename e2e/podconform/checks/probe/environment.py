"""The `Environment` of `probe --k8s`: the webhook's URL is registered with an API server, and no chart is installed."""

import queue
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NoReturn

from podconform.checks.probe.conditions import Conditions, deny
from podconform.checks.probe.findings import NEVER_MUTATED
from podconform.checks.probe.registration import KIND
from podconform.checks.probe.relay import Relay
from podconform.checks.probe.subject import Subject
from podconform.cluster.api_server_only import ApiServerOnly, no_chart
from podconform.common.errors import CannotTell, Inconclusive
from podconform.common.objects import Json, name_of
from podconform.common.versions import GATES
from podconform.common.waiting import eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.release import Release
from podconform.engine.admission import Admission
from podconform.engine.sweep import is_on_purpose
from podconform.kube.api import Api, ApiError
from podconform.review.client import CallFailed, WebhookClient
from podconform.review.hooks import NAME_LABEL, labels_for
from podconform.target.model import Chart, Target

_API_VERSION = "admissionregistration.k8s.io/v1"
_MARKER = "marker.podconform.io"
_NAME_STAND_IN = "podconform.io/namespace-name"
_NEVER_CALLED = "The API server never called it: its selectors or conditions match none of the pods."


def objects_named_by(spec: Json) -> Iterator[Json]:
    """Each agrees with the pod, as the API server refuses a priority or an overhead that differs from its class's."""
    if (name := spec.get("priorityClassName")) and not name.startswith("system-"):
        settings = {"value": spec.get("priority") or 0, "preemptionPolicy": spec.get("preemptionPolicy")}
        yield _object("scheduling.k8s.io/v1", "PriorityClass", name) | settings
    if name := spec.get("runtimeClassName"):
        overhead = {"overhead": {"podFixed": spec["overhead"]}} if spec.get("overhead") else {}
        yield _object("node.k8s.io/v1", "RuntimeClass", name) | {"handler": "any"} | overhead
    if (name := spec.get("serviceAccountName")) and name != "default":
        yield _object("v1", "ServiceAccount", name)


def _object(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}


def target_of(subject: Subject) -> Target:
    """It has no pods yet: the API server shows which of them the webhook mutates."""
    return Target(
        name=subject.url,
        files=(),
        chart=Chart("", {}),
        images={},
        features=frozenset(GATES),
        owns=subject.owns,
        namespace_labels={_stand_in(key): value for key, value in subject.registration.namespace_labels.items()},
        manifests=(),
        mutated_pods=(),
        untouched_pods=(),
        unseen_pods=(),
        exclusions=(),
        variants={},
        upgrade_from={},
    )


class RegisteredWebhooks(Release):
    """A release of nothing but webhook configurations. A check that asks it for more is not run."""

    def __init__(self, api: Api, names: set[str]) -> None:
        self.api, self._names = api, names
        self.name, self.namespace = "probe", "default"
        self.was_awaited = True

    def configurations(self) -> list[Json]:
        return [configuration for configuration in self.api.list(KIND) if name_of(configuration) in self._names]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else no_chart()


class ProbeEnvironment(Environment):
    def __init__(self, cluster: ApiServerOnly, subject: Subject) -> None:
        super().__init__(cluster, target_of(subject))
        self.lost_calls: list[str] = []  # why the relay could not reach the webhook, each time
        self.subject = subject
        self._relay: Relay | None = None
        self._idle: queue.SimpleQueue[WebhookClient] = queue.SimpleQueue()
        self._untriggered = NEVER_MUTATED

    def start(self) -> None:
        self.start_cluster({})
        self._create_named_objects()
        self._register()
        self._sort_pods()

    def stop(self) -> None:
        try:
            self.cluster.stop()
        finally:
            if self._relay:
                self._relay.close()
            while not self._idle.empty():
                self._idle.get().close()

    def serve(self, answer: Callable[[bytes], bytes]) -> Json:
        self._relay = self._relay or Relay()
        return self._relay.add(answer)

    @contextmanager
    def calling(self, webhook: Json) -> Iterator[Callable[[bytes], bytes]]:
        yield self._forward

    def shared_release(self, *, for_rotation: bool = False) -> Release:
        if not self.target.mutated_pods:
            raise Inconclusive(self._untriggered)
        return self.releases[0]

    def new_release(self) -> Release:
        raise no_chart()

    def another_release(self, name: str, namespace: str) -> Release:
        raise no_chart()

    def _forward(self, review: bytes) -> bytes:
        try:
            client = self._idle.get_nowait()
        except queue.Empty:
            client = self.subject.client(limit_memory=False)
        try:
            return client.post(review)
        except CannotTell as error:
            self.lost_calls.append(str(error))
            raise CallFailed(str(error)) from None
        finally:
            self._idle.put(client)

    def _create_named_objects(self) -> None:
        """Those of the user's pods, before and after the webhook. If one cannot be made, a refusal says so."""
        specs = [pod.get("spec") or {} for pod in self.subject.trial_pods()]
        objects = {(obj["kind"], name_of(obj)): obj for spec in reversed(specs) for obj in objects_named_by(spec)}
        accounts = [obj for obj in objects.values() if obj["kind"] == "ServiceAccount"]
        self.target = replace(self.target, manifests=tuple(accounts))  # for each namespace
        for obj in objects.values():
            if obj not in accounts:
                with suppress(ApiError):
                    self.api.create(obj)
        if objects:
            self.simulates(f"These were made up to fit the pods: {', '.join(map(' '.join, objects))}.")

    def _register(self) -> None:
        for earlier in self.api.list(KIND):  # on a shared API server
            self.api.delete(earlier)
        registration, relayed = self.subject.registration, {"clientConfig": self.serve(self._forward)}
        defaults = {} if registration.file else {"timeoutSeconds": max(1, min(30, int(self.subject.timeout)))}
        names = {hook.configuration for hook in registration.hooks}
        for name in names:
            own = [hook.entry for hook in registration.hooks if hook.configuration == name]
            entries = [defaults | _for_any_name(entry) | relayed for entry in own]
            try:
                self._configure(name, entries)
            except ApiError as error:
                raise CannotTell(f"the API server refuses {registration.file}: {error}") from None
        self.releases.append(RegisteredWebhooks(self.api, names))
        self.releases[0].add_bypass_condition(name_all=True)
        if _NAME_STAND_IN in self.target.namespace_labels:
            self.simulates("Its namespaceSelector asks for a name, so a label on our namespaces stands for that.")
        if registration.conditional_hooks:
            self._register_conditions()
        self._await_configurations()

    def _register_conditions(self) -> None:
        registration = self.subject.registration
        conditions = Conditions(self.api, registration.conditional_hooks)
        self._configure("0.conditions.podconform.io", conditions.webhooks(self.serve))
        self.subject = replace(self.subject, registration=replace(registration, meets_conditions=conditions.are_met))

    def _configure(self, name: str, webhooks: list[Json]) -> None:
        self.api.create({"apiVersion": _API_VERSION, "kind": KIND, "metadata": {"name": name}, "webhooks": webhooks})

    def _await_configurations(self) -> None:
        """The API server learns of configurations in order, so once it calls a later one it knows the webhook's."""
        labels = {_MARKER: self.run_id}
        webhook = {
            "name": _MARKER,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": self.serve(deny),
            "objectSelector": {"matchLabels": labels},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}],
        }
        self._configure(f"0.{_MARKER}", [webhook])  # first in order, so no other webhook can refuse the marker
        marker = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "marker", "labels": labels}}

        def is_called() -> None:
            try:
                self.api.create(marker, "default", dry_run=True)
            except ApiError as error:
                expect(_MARKER in str(error), str(error))
            else:
                raise AssertionError("it has not yet")

        eventually("the API server to call a new webhook", is_called)

    def _sort_pods(self) -> None:
        """Into those that the webhook mutates, leaves and never sees. With no trigger among them, ours are tried."""
        if not self.subject.registration.pod_hooks:  # they go into workloads' templates
            pods = tuple(self.subject.pods.values()) or (self.subject.registration.selected({}),)
            self.target = replace(self.target, mutated_pods=pods)
            return
        admission = Admission(self, self.releases[0], self.new_sandbox())
        roles: dict[str, list[Json]] = defaultdict(list)
        for name, pod in self.subject.pods.items():
            try:
                roles[self._role_of(admission, pod)].append(pod)
            except ApiError as error:
                raise CannotTell(f"with no webhook in the path, the API server refuses {name}: {error}") from None
        if not roles["mutated"] or not roles["untouched"]:
            selected = self.subject.registration.selected({})
            role = self._role_of(admission, selected)
            roles[role] = roles[role] or [selected]
        if not roles["mutated"] and (found := self.subject.probed.found_trigger):
            with suppress(ApiError):
                roles[self._role_of(admission, found)].append(found)
        if not roles["mutated"] and not roles["untouched"] and not roles["denied"]:
            self._untriggered = _NEVER_CALLED
        self.clear_sandboxes()
        self.target = replace(
            self.target, mutated_pods=tuple(roles["mutated"]), untouched_pods=tuple(roles["untouched"])
        )

    def _role_of(self, admission: Admission, part: Json) -> str:
        try:
            result = admission.submit(admission.held(self.examples.pod("plain"), part))
        except AssertionError as refusal:
            if self.lost_calls:
                raise CannotTell(self.lost_calls[-1]) from None
            return "denied" if is_on_purpose(str(refusal)) else "mutated"  # the checks then quote the refusal
        if not result.calls.made:
            return "unseen"
        return "mutated" if result.changes else "untouched"


def _for_any_name(entry: Json) -> Json:
    """Each check has a namespace of its own, so a selector that asks for one by name asks for a label in its place."""
    if not (selector := entry.get("namespaceSelector")) or labels_for(selector).get(NAME_LABEL) in (
        None,
        "kube-system",
    ):
        return entry
    labels = {_stand_in(key): value for key, value in (selector.get("matchLabels") or {}).items()}
    expressions = [
        asked | {"key": _stand_in(asked["key"])} if asked["operator"] == "In" else asked
        for asked in selector.get("matchExpressions") or []
    ]
    return entry | {"namespaceSelector": {"matchLabels": labels, "matchExpressions": expressions}}


def _stand_in(key: str) -> str:
    return _NAME_STAND_IN if key == NAME_LABEL else key
