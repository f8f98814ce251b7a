"""The `Environment` of `probe --k8s`: the webhook's URL is registered with an API server, and no chart is installed."""

import queue
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.findings import NEVER_MUTATED
from podconform.checks.probe.relay import Relay
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.common.errors import CannotTell, Inconclusive, NotRun
from podconform.common.objects import Json, merge_values, name_of
from podconform.common.selectors import NAME_LABEL, labels_meeting
from podconform.common.timeouts import Timeout
from podconform.common.versions import GATES
from podconform.deploy.bypass import Bypass
from podconform.deploy.environment import Environment
from podconform.deploy.release import Release
from podconform.deploy.subject import Registered, Subject
from podconform.engine.admission import Admission, NotAdmitted
from podconform.engine.conditions import Conditions
from podconform.engine.reach import reach_every_mutator
from podconform.engine.trial import Fate
from podconform.kube.api import ApiError
from podconform.kube.calls import parse_calls, read_metrics
from podconform.review.client import CallFailed, WebhookClient
from podconform.review.hooks import MUTATING, Hook
from podconform.target.model import Chart, Target

_API_VERSION = "admissionregistration.k8s.io/v1"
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


def target_of(endpoint: Endpoint) -> Target:
    """It has no pods yet: the API server shows which of them the webhook mutates."""
    return Target(
        name=endpoint.url,
        files=(),
        chart=Chart("", {}),
        images={},
        features=frozenset(GATES),
        owns=endpoint.owns,
        namespace_labels={_stand_in(key): value for key, value in endpoint.registration.namespace_labels.items()},
        manifests=(),
        mutated_pods=(),
        untouched_pods=(),
        unseen_pods=(),
        exclusions=(),
        variants={},
        upgrade_from={},
        denies=endpoint.denies,
    )


class ProbeEnvironment(Environment):
    def __init__(self, cluster: ApiServerOnly, endpoint: Endpoint) -> None:
        super().__init__(cluster, target_of(endpoint))
        self.lost_calls: list[str] = []  # why the relay could not reach the webhook, each time
        self.endpoint = endpoint
        self._relay: Relay | None = None
        self._idle: queue.SimpleQueue[WebhookClient] = queue.SimpleQueue()
        self._namespaces: set[str] = set()
        self._failed_directly = 0
        self._untriggered = NEVER_MUTATED

    def start(self) -> None:
        self.start_cluster({})
        self._create_named_objects()
        before = read_metrics(self.api)
        self._register()
        self._sort_pods()
        if self.target.mutated_pods:
            reach_every_mutator(self, self._registered)
            self.clear_sandboxes()
        metrics = read_metrics(self.api)
        for name in self.ledger.mutators:  # it was up from the start, so no failed call is excused
            self.ledger.add_calls(name, parse_calls(metrics, [name], "") - parse_calls(before, [name], ""))
        for mutator in list(self.ledger.mutators.values())[:1]:
            mutator.failed += self._failed_directly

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

    def subject(self, *, for_rotation: bool = False) -> Subject:
        if not self.target.mutated_pods:
            raise Inconclusive(self._untriggered)
        return self._registered

    def new_release(self) -> Release:
        raise NotRun.no_chart()

    def _forward(self, review: bytes) -> bytes:
        try:
            client = self._idle.get_nowait()
        except queue.Empty:
            client = self.endpoint.client(limit_memory=False)
        try:
            return client.post(review)
        except CannotTell as error:
            self.lost_calls.append(str(error))
            raise CallFailed(str(error)) from None
        finally:
            self._idle.put(client)

    def _direct(self, review: bytes) -> bytes:
        """For a call that no API server counts."""
        try:
            return self._forward(review)
        except CallFailed:
            if self.lost_calls:
                raise CannotTell(self.lost_calls[-1]) from None
            self._failed_directly += 1
            raise

    def _create_named_objects(self) -> None:
        """Those of the user's pods, before and after the webhook. If one cannot be made, a refusal says so."""
        specs = [pod.get("spec") or {} for pod in self.endpoint.trial_pods(self._direct)]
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
        registration, relayed = self.endpoint.registration, {"clientConfig": self.serve(self._forward)}
        defaults = (
            {}
            if registration.file
            else {"timeoutSeconds": max(1, min(30, int(Timeout.CALL * self.endpoint.timeout_scale)))}
        )
        names = {hook.configuration for hook in registration.hooks}
        for name in names:
            own = [hook.entry for hook in registration.hooks if hook.configuration == name]
            entries = [defaults | _for_any_name(entry) | relayed for entry in own]
            try:
                self._configure(name, entries)
            except ApiError as error:
                raise CannotTell(f"the API server refuses {registration.file}: {error}") from None
        self._registered = Registered(self.api, names)
        Bypass(self._registered, for_all=True)
        if _NAME_STAND_IN in self.target.namespace_labels:
            self.simulates("Its namespaceSelector asks for a name, so a label on our namespaces stands for that.")
        Conditions(self.api, {}).close()  # which waits until the API server knows the webhook
        if hooks := registration.conditional_hooks:
            self._conditions = {hook: Conditions(self.api, hook.entry) for hook in hooks}
            self.endpoint = replace(self.endpoint, registration=replace(registration, meets_conditions=self._meets))

    def _meets(self, hook: Hook, pod: Json, namespace: str) -> bool:
        """True also for a pod that the API server refuses before it looks at any webhook."""
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            with suppress(ApiError):
                self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
                self.api.apply(
                    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, namespace
                )
        placed = merge_values(pod, {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace}})
        return self._conditions[hook].select("CREATE", placed) is not False

    def _configure(self, name: str, webhooks: list[Json]) -> None:
        self.api.create(
            {"apiVersion": _API_VERSION, "kind": MUTATING, "metadata": {"name": name}, "webhooks": webhooks}
        )

    def _sort_pods(self) -> None:
        """Into those that the webhook mutates, leaves and never sees. With no trigger among them, ours are tried."""
        if not self.endpoint.registration.pod_hooks:  # they go into workloads' templates
            pods = tuple(self.endpoint.pods.values()) or (self.endpoint.registration.selected({}),)
            self.target = replace(self.target, mutated_pods=pods)
            return
        admission = Admission(self, self._registered, self.new_sandbox())
        roles: dict[str, list[Json]] = defaultdict(list)
        for name, pod in self.endpoint.pods.items():
            try:
                roles[self._role_of(admission, pod)].append(pod)
            except ApiError as error:
                raise CannotTell(f"with no webhook in the path, the API server refuses {name}: {error}") from None
        if not roles["mutated"] or not roles["untouched"]:
            selected = self.endpoint.registration.selected({})
            role = self._role_of(admission, selected)
            roles[role] = roles[role] or [selected]
        if not roles["mutated"] and (found := next(iter(self.endpoint.probed.triggers.values()), None)):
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
            is_denied = isinstance(refusal, NotAdmitted) and refusal.fate == Fate.DENIED
            return "denied" if is_denied else "mutated"  # the checks then quote the refusal
        if not result.calls.made:
            return "unseen"
        return "mutated" if result.changes else "untouched"


def _for_any_name(entry: Json) -> Json:
    """Each check has a namespace of its own, so a selector that asks for one by name asks for a label in its place."""
    if not (selector := entry.get("namespaceSelector")) or labels_meeting(selector).get(NAME_LABEL) in (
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
