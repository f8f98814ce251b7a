"""Requests about a stored pod. They are real, as a webhook may skip dry runs. No pod is ever on a real node."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from podconform import CONTROL_MANAGER, ApiError, Json, describe, dig, merge_values, name_of, unschedulable
from podconform.checks.other_requests.requests import Case, OtherRequests, Send
from podconform.deploy.examples import schedulable
from podconform.engine.sweep import FieldSweep
from podconform.kube.api import FIELD_MANAGER, Denial
from podconform.pods.changes import Change, changes_to, lacking
from podconform.pods.diff import diff_pods
from podconform.pods.generation.hints import IMAGE
from podconform.pods.generation.pods import build_pod
from podconform.pods.merge import merge_pods
from podconform.pods.ownership import unowned

Store = Callable[[Json], Json]  # stores a new pod, with this laid over it

_NOWHERE = "podconform-nowhere"
_KEY = "podconform.io/sample"
_LABEL = {"metadata": {"labels": {_KEY: "changed"}}}
_FINALIZER = {"metadata": {"finalizers": [_KEY]}}
_NO_FINALIZER = {"metadata": {"$deleteFromPrimitiveList/finalizers": [_KEY]}}
_CONDITION = {"type": _KEY, "status": "True", "reason": "Sample"}
_CONTAINER_STATUS = {  # an older cluster prunes the newer fields, from the control too
    "name": "app",
    "image": IMAGE,
    "state": {"waiting": {"reason": "Sample"}},
    "resources": {"requests": {"cpu": "10m"}},
    "user": {"linux": {"uid": 1000, "gid": 1000}},
    "volumeMounts": [{"name": "sample", "mountPath": "/sample"}],
}


def _with_cpu(amount: str) -> Json:
    return {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": amount}}}]}}


# What the pod starts with, and the patch. These are all that Kubernetes lets an update change.
_UPDATES: dict[str, tuple[Json, Json]] = {
    "changing a label": ({}, _LABEL),
    "changing an annotation": ({}, {"metadata": {"annotations": {_KEY: "changed"}}}),
    "removing a finalizer": (_FINALIZER, _NO_FINALIZER),
    "changing an image": ({}, {"spec": {"containers": [{"name": "app", "image": IMAGE}]}}),
    "setting the deadline": ({}, {"spec": {"activeDeadlineSeconds": 7000}}),
    "lifting a scheduling gate": (
        {"spec": {"schedulingGates": [{"name": _KEY}]}},
        {"spec": {"schedulingGates": [{"name": _KEY, "$patch": "delete"}]}},
    ),
}
_CONNECTIONS = {
    "exec": {"container": "app", "command": "true", "stdout": "true"},
    "attach": {"container": "app", "stdout": "true"},
    "portforward": {"ports": "80"},
    "proxy": {},
}
_DEBUG_CONTAINER = {
    "image": IMAGE,
    "command": ["sh"],
    "stdin": True,
    "tty": True,
    "targetContainerName": "app",
    "env": [{"name": "SAMPLE", "value": "sample"}],
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "seccompProfile": {"type": "RuntimeDefault"},
        "appArmorProfile": {"type": "RuntimeDefault"},
    },
}


class PodRequests:
    def __init__(self, requests: OtherRequests) -> None:
        self._requests, self._api, self._target = requests, requests.api, requests.target

    def update(self) -> None:
        if not self._requests.matches("UPDATE", "pods"):
            return
        cases: dict[str, Case] = {}
        for which, store in self._pods().items():
            for what, (start, change) in _UPDATES.items():
                cases[f"{what} of {which}"] = partial(self._patching, partial(store, start), change)
            cases[f"removing the finalizer of {which}, being deleted"] = partial(
                self._patching, partial(self._terminating, store), _NO_FINALIZER
            )
        for which, pod in self._full_pods().items():
            cases[f"changing a label of {which}"] = partial(self._patching, partial(self._older, pod), _LABEL)
        with self._finalizers_removed():
            self._requests.send("UPDATE", cases)

    def delete(self) -> None:
        if self._requests.matches("DELETE", "pods"):
            self._send("DELETE", {"deleting": self._deleting, "deleting by label": self._deleting_by_label})

    def use_subresources(self) -> None:
        ways: dict[str, tuple[str, Callable[[Store], Send]]] = {
            "status": ("UPDATE", self._setting_status),
            "resize": (
                "UPDATE",
                lambda store: self._patching(partial(store, _with_cpu("10m")), _with_cpu("20m"), "resize"),
            ),
            "binding": ("CREATE", self._binding),
            "eviction": ("CREATE", self._evicting),
            **{name: ("CONNECT", partial(self._connecting, name)) for name in _CONNECTIONS},
        }
        for name, (operation, way) in ways.items():
            if self._requests.matches(operation, f"pods/{name}") and f"pods/{name}" in self._requests.served("v1"):
                self._send(operation, {f"pods/{name} of": way})

    def debug(self) -> None:
        if self._requests.matches("UPDATE", "pods/ephemeralcontainers"):
            self._send("UPDATE", {"adding two debug containers to": self._debugging})

    def _send(self, operation: str, ways: dict[str, Callable[[Store], Send]]) -> None:
        pods = self._pods().items()
        cases = {f"{what} {which}": partial(way, store) for what, way in ways.items() for which, store in pods}
        with self._finalizers_removed():
            self._requests.send(operation, cases)

    def _pods(self) -> dict[str, Store]:
        pods: dict[str, Store] = {}
        for number, trigger in enumerate(self._target.mutated_pods, 1):
            suffix = f" (trigger {number})" if len(self._target.mutated_pods) > 1 else ""
            pods[f"a pod older than the webhook{suffix}"] = partial(self._store, trigger, CONTROL_MANAGER)
            pods[f"a mutated pod{suffix}"] = partial(self._store, trigger, FIELD_MANAGER)
        return pods | {"an older pod with no trigger": partial(self._store, self._requests.no_trigger, CONTROL_MANAGER)}

    def _full_pods(self) -> dict[str, Json]:
        """Generated pods ask for the host's files and more, so they are stored only in a cluster that is ours."""
        environment, sender = self._requests.environment, self._requests.sender
        base = self._requests.pod(self._requests.trigger)
        sidecar = {"spec": {"initContainers": environment.examples.pod("native-sidecar")["spec"]["initContainers"]}}
        pods = {"an older pod with a native sidecar": merge_pods(base, sidecar)}
        if environment.is_disposable:
            for number, batch in enumerate(FieldSweep(sender, base).valid(sender.fields.batches).kept, 1):
                pods[f"an older pod with generated fields ({number})"] = build_pod(sender.fields.schema, batch, base)
        return pods

    def _store(self, trigger: Json, manager: str, start: Json) -> Json:
        pod = merge_pods(self._requests.pod(trigger), start)
        held = pod if _KEY in dig(start, "spec", "nodeSelector", default={}) else unschedulable(pod, self._target.owns)
        return self._requests.sandbox.create(held, manager=manager)

    def _older(self, pod: Json) -> Json:
        named = merge_values(pod, {"metadata": {"name": f"older-{secrets.token_hex(4)}"}})
        return self._requests.sandbox.create(unschedulable(named, self._target.owns), manager=CONTROL_MANAGER)

    def _terminating(self, store: Store) -> Json:
        pod = store(_FINALIZER)
        self._api.delete(pod, grace_seconds=0)
        return pod

    def _patching(self, stored: Callable[[], Json], change: Json, subresource: str = "") -> Send:
        pod = stored()
        control = self._requests.patch(pod, change, subresource, control=True)

        def send() -> list[Change]:
            changes = diff_pods(control, self._requests.patch(pod, change, subresource))
            if "spec" not in change and (images := [c for c in changes if c.field_path[-1] == "image"]):
                self._warn("changes images when only a pod's metadata is updated, which restarts containers:", images)
            return unowned(changes, self._requests.owns)

        return send

    def _warn(self, words: str, changes: list[Change]) -> None:
        """One example is enough."""
        heading, findings = f"{self._requests.sender.webhook} {words}", self._requests.findings
        if not any(warning.startswith(heading) for warning in findings.warnings):
            findings.warn("\n".join([heading, *describe(changes)]))

    def _setting_status(self, store: Store) -> Send:
        pod, change = store({}), {"status": {"conditions": [_CONDITION], "containerStatuses": [_CONTAINER_STATUS]}}

        def patched(*, control: bool) -> Json:
            """With only our own condition, as the scheduler writes others, and where a comparison looks."""
            stored = self._requests.patch(pod, change, "status", control=control)
            conditions = dig(stored, "status", "conditions", default=[])
            return stored | {
                "status.conditions": [entry for entry in conditions if entry["type"] == _KEY],
                "status.containerStatuses": dig(stored, "status", "containerStatuses", default=[]),
            }

        control = patched(control=True)
        return lambda: unowned(diff_pods(control, patched(control=False)), self._requests.owns)

    def _debugging(self, store: Store) -> Send:
        pod = store({})
        self._requests.patch(pod, _adding_debugger("first"), "ephemeralcontainers", control=True)

        def add(name: str) -> list[Change]:
            patch = partial(self._requests.patch, pod, _adding_debugger(name), "ephemeralcontainers")
            return diff_pods(patch(control=True), patch())

        def send() -> list[Change]:
            changes = {name: add(name) for name in ("first", "second")}
            first, second = (changes_to(f"spec.ephemeralContainers[{name}]", changes[name]) for name in changes)
            if unequal := lacking(first, second) + lacking(second, first):
                self._warn("did this to only one of two debug containers:", unequal)
            return unowned([*changes["first"], *changes["second"]], self._requests.owns)

        return send

    def _deleting(self, store: Store) -> Send:
        return self._requesting("DELETE", self._api.path_of(store({})))

    def _deleting_by_label(self, store: Store) -> Send:
        value = secrets.token_hex(4)
        store({"metadata": {"labels": {_KEY: value}}})
        path = self._api.path("Pod", None, self._requests.sandbox.namespace)
        return self._requesting("DELETE", path, labelSelector=f"{_KEY}={value}")

    def _binding(self, store: Store) -> Send:
        pod = store({"spec": {"nodeSelector": {_KEY: _NOWHERE}}})  # a pod with a gate cannot be bound
        if dig(pod, "spec", "schedulingGates") or dig(pod, "spec", "nodeName"):
            raise ApiError(422, "the pod has a scheduling gate or a node")
        return self._posting(pod, "binding", {"apiVersion": "v1", "kind": "Binding", "target": {"name": _NOWHERE}})

    def _evicting(self, store: Store) -> Send:
        return self._posting(store({}), "eviction", {"apiVersion": "policy/v1", "kind": "Eviction"})

    def _posting(self, pod: Json, subresource: str, body: Json) -> Send:
        path, body = f"{self._api.path_of(pod)}/{subresource}", body | {"metadata": {"name": name_of(pod)}}
        return self._requesting("POST", path, body)

    def _connecting(self, subresource: str, store: Store) -> Send:
        """Admission comes first. Then the API server finds that the pod has no node, and connects to nothing."""
        pod = store({})
        if dig(pod, "spec", "nodeName") or pod == schedulable(pod):
            raise ApiError(422, "the pod could get a node")
        connect = self._requesting("GET", f"{self._api.path_of(pod)}/{subresource}", None, **_CONNECTIONS[subresource])

        def send() -> list[Change]:
            try:
                return connect()
            except ApiError as error:
                if error.status != 400 or isinstance(error, Denial):
                    raise
                return []

        return send

    def _requesting(self, method: str, path: str, body: Json | None = None, **query: str) -> Send:
        def send() -> list[Change]:
            self._api.request(method, path, body, query=query)
            return []

        return send

    @contextmanager
    def _finalizers_removed(self) -> Iterator[None]:
        """Or the pods, and with them the namespace, would stay for ever."""
        try:
            yield
        finally:
            for pod in self._api.list("Pod", self._requests.sandbox.namespace):
                if dig(pod, "metadata", "finalizers"):
                    self._requests.patch(pod, {"metadata": {"finalizers": None}}, fieldManager=CONTROL_MANAGER)


def _adding_debugger(name: str) -> Json:
    """At the end, as `kubectl debug` does."""
    order = [{"name": other} for other in dict.fromkeys(("first", name))]
    added = [_DEBUG_CONTAINER | {"name": name}]
    return {"spec": {"$setElementOrder/ephemeralContainers": order, "ephemeralContainers": added}}
