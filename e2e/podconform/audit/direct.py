"""`audit --direct`: finds a way to each webhook, calls one after another, and looks at the pod after each."""

import base64
import json
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

from podconform.audit.observer import ENOUGH, Observer, Scenario
from podconform.audit.verdicts import Observation
from podconform.common.errors import CannotTell
from podconform.common.mutators import Mutator
from podconform.common.objects import Json, dig
from podconform.common.waiting import scaled
from podconform.engine.fields import FieldCoverage
from podconform.engine.result import AdmissionResult
from podconform.engine.senders import Detour, admitted_pod
from podconform.engine.sweep import FieldSweep
from podconform.kube.api import Api, ApiError
from podconform.kube.port_forward import forward
from podconform.kube.workloads import slices_of
from podconform.pods.defaults import with_defaults, with_token
from podconform.pods.diff import diff_pods
from podconform.review.client import CallFailed, Post, WebhookClient, ask
from podconform.review.hooks import Hook, review_version
from podconform.review.protocol import Answer, Unanswered, Violation

_NOT_FROM_THE_WEBHOOK = (0, 401, 429, 502, 503, 504)


class Route(NamedTuple):
    name: str
    post: Post


class Routes:
    """Nothing connects until it is used, and all stays open until `close`."""

    def __init__(self, api: Api) -> None:
        self._api, self._open = api, ExitStack()

    def to(self, hook: Hook) -> list[Route]:
        """In the order in which to try them."""
        config = hook.entry["clientConfig"]
        if not (service := config.get("service")):
            return [Route("its URL", self._over_tls(hook, config["url"]))]
        path = quote(service.get("path") or "/")
        url = f"https://{service['name']}.{service['namespace']}.svc:{service['port']}{path}"
        if host := self._external_name(service):
            dial = partial(socket.create_connection, (host, service["port"]), scaled(_seconds(hook)))
            return [Route("its Service's external name", self._over_tls(hook, url, dial))]
        return [
            Route("the API server's proxy", partial(self._through_proxy, service, path, _seconds(hook))),
            Route("a port-forward", self._over_tls(hook, url, partial(self._forward, service))),
        ]

    def close(self) -> None:
        self._open.close()

    def _over_tls(self, hook: Hook, url: str, dial: Callable[[], socket.socket] | None = None) -> Post:
        @cache
        def client() -> WebhookClient:
            with TemporaryDirectory(prefix="podconform-") as folder:
                ca = None
                if bundle := hook.entry["clientConfig"].get("caBundle"):
                    ca = Path(folder, "caBundle")
                    ca.write_bytes(base64.b64decode(bundle))
                made = WebhookClient(
                    url, ca, scaled(_seconds(hook)), limit_memory=False, dial=dial, timeout_seconds=_seconds(hook)
                )
            return self._open.enter_context(closing(made))

        return lambda body: client().post(body)

    def _external_name(self, service: Json) -> str:
        try:
            found = self._api.get("Service", service["name"], service["namespace"])
        except ApiError:  # the other routes will say what is wrong
            return ""
        return str(dig(found, "spec", "externalName", default="")).rstrip(".")

    def _through_proxy(self, service: Json, path: str, seconds: int, body: bytes) -> bytes:
        services = self._api.path("Service", None, service["namespace"])
        proxied = f"{services}/https:{quote(service['name'], safe='')}:{service['port']}/proxy{path}"
        try:
            return self._api.request(
                "POST", proxied, json.loads(body), query={"timeout": f"{seconds}s"}, timeout=seconds
            ).body
        except ApiError as error:
            raise (CannotTell if error.status in _NOT_FROM_THE_WEBHOOK else CallFailed)(str(error)) from None

    def _forward(self, service: Json) -> socket.socket:
        try:
            return self._open.enter_context(forward(self._api, *self._backend(service)))
        except ApiError as error:
            raise CannotTell(str(error)) from None

    def _backend(self, service: Json) -> tuple[Json, int]:
        name, namespace = service["name"], service["namespace"]
        ports = dig(self._api.get("Service", name, namespace), "spec", "ports", default=[])
        port_names = [port.get("name", "") for port in ports if port["port"] == service["port"]]
        for piece in slices_of(self._api, name, namespace):
            targets = [p["port"] for p in piece.get("ports") or [] if p.get("name", "") in port_names and "port" in p]
            for endpoint in piece.get("endpoints") or [] if targets else []:
                if dig(endpoint, "conditions", "ready", default=True) and dig(endpoint, "targetRef", "kind") == "Pod":
                    return {"metadata": {"name": endpoint["targetRef"]["name"], "namespace": namespace}}, targets[0]
        raise CannotTell(f"the Service {namespace}/{name} has no ready pod on port {service['port']}")


def _seconds(hook: Hook) -> int:
    return int(hook.entry.get("timeoutSeconds", 10))


class DirectObserver:
    def __init__(self, observer: Observer, hooks: Sequence[Hook], routes: Routes) -> None:
        """`hooks` are in the order in which the API server calls them."""
        self._observer, self._hooks, self._routes = observer, hooks, routes
        self._used: dict[Hook, Route] = {}
        self._unreached: dict[Hook, str] = {}  # with the reason
        self._answers: dict[tuple[Hook, str], Answer] = {}  # of one scenario
        self._remarks: list[str] = []

    @property
    def notes(self) -> list[str]:
        return [
            *(f"Called {hook.name} directly, by {route.name}." for hook, route in self._used.items()),
            *(f"Could not call {hook.name} directly: {why}" for hook, why in self._unreached.items()),
            *self._remarks,
        ]

    def tell_apart(self, scenario: Scenario, together: Observation) -> list[Observation]:
        """One for each webhook that could be called, and what is left of the one through the API server."""
        self._answers.clear()
        called = [hook for hook in self._hooks if hook in together.called]
        alone: dict[Hook, Observation] = {}
        harmless: list[Hook] = []  # each later webhook gets their output, which may be what triggers it
        again = [hook for hook in called if hook.entry.get("reinvocationPolicy") == "IfNeeded"]
        for turn, hook in enumerate(called + again):
            if turn >= len(called) and (hook not in harmless or hook is harmless[-1]):
                continue
            if not (seen := self._observe(scenario, hook, harmless)):
                continue
            harmless = [other for other in harmless if other is not hook] if seen.losses else [*harmless, hook]
            if seen := self._confirmed(hook, seen, together):
                alone[hook] = replace(seen, mutated=seen.mutated or (hook in alone and alone[hook].mutated))
        suspects = together.called - {hook for hook, seen in alone.items() if not seen.losses}
        if together.losses and not suspects:
            self._remarks.append(f"No webhook repeated the damage when it was called directly with {scenario.title}.")
            return [together]
        rest = replace(together, answered=together.answered - alone.keys())
        return [*alone.values(), replace(rest, called=suspects) if together.losses else rest]

    def _confirmed(self, hook: Hook, seen: Observation, together: Observation) -> Observation | None:
        """Match conditions may keep from it the very pods that it would damage, and only the API server can tell."""
        if not (seen.losses and hook.entry.get("matchConditions")):
            return seen
        lost = {change.field_path for change in together.losses}
        if confirmed := [change for change in seen.losses if change.field_path in lost]:
            return replace(seen, losses=confirmed)
        self._remarks.append(f"{hook.name} damages pods in direct calls, but none that its conditions let through.")
        return None

    def _observe(self, scenario: Scenario, hook: Hook, earlier: list[Hook]) -> Observation | None:
        """None if the webhook did not get enough of the fields."""
        sender = self._observer.sender(scenario)

        def handed_over(control: Json) -> Json:
            pod = with_token(with_defaults(control))
            for other in earlier:
                pod = self._call(scenario, other, pod)
            return pod

        def admit(pod: Json) -> Json:
            return self._call(scenario, hook, handed_over(sender.control(pod)))

        direct = Detour(sender, sender.control, admit)

        def is_mutated(result: AdmissionResult) -> bool:
            return bool(diff_pods(handed_over(result.control), result.stored))

        try:
            pod = scenario.finish(scenario.pod)
            given = handed_over(sender.control(pod))
            if not (hook.may_see(scenario.namespace, given) and self._reach(hook, given)):
                return None
            first = direct.send(pod)
            sweep = FieldSweep(direct, scenario.pod, scenario.finish)
            swept = sweep.run(is_mutated if is_mutated(first) else None, self._observer.batches(scenario), parents=True)
            results = [first, *scenario.crowded(direct), *swept.results]
        except (ApiError, CannotTell) as error:
            self._remarks.append(f"The direct calls to {hook.name} stopped, for {scenario.title}: {error}")
            return None
        losses = [loss for r in results for loss in self._observer.finder.losses(sender, r, scenario.pod, direct=True)]
        if not losses and FieldCoverage(sender.fields, results).share < ENOUGH:
            self._remarks.append(f"{hook.name} refused too many of the direct calls, for {scenario.title}.")
            return None
        mutated = FieldCoverage(sender.fields, filter(is_mutated, results)).share >= ENOUGH
        sent = len(FieldCoverage(sender.fields, results).coverage.sent)
        line = Mutator(hook.name, answered=len(results), changed=sum(map(is_mutated, results)), fields=sent)
        return Observation(scenario.title, frozenset({hook}), frozenset({hook}), mutated, losses, ledger=[line])

    def _call(self, scenario: Scenario, hook: Hook, pod: Json) -> Json:
        """Raises ApiError for a pod that it refuses."""
        if not hook.may_see(scenario.namespace, pod):
            return pod
        if (key := (hook, json.dumps(pod))) not in self._answers:
            self._answers[key] = _review(hook, self._used[hook], pod)
        return admitted_pod(hook.name, self._answers[key])

    def _reach(self, hook: Hook, pod: Json) -> bool:
        """Each route is tried once, with this pod."""
        if hook in self._used or hook in self._unreached:
            return hook in self._used
        if (effects := hook.entry.get("sideEffects")) not in ("None", "NoneOnDryRun"):
            self._unreached[hook] = f"its sideEffects is {effects}, which forbids dry runs"
            return False
        failures = []
        for route in self._routes.to(hook):
            try:
                answer = _review(hook, route, pod)
            except CannotTell as error:
                answer = Unanswered(str(error))
            if not isinstance(answer, Unanswered | Violation):
                self._used[hook] = route
                return True
            failures.append(f"by {route.name}: {answer.reason}")
        self._unreached[hook] = "; ".join(failures)
        return False


def _review(hook: Hook, route: Route, pod: Json) -> Answer:
    return ask(route.post, pod, pod["metadata"]["namespace"], review_version(hook.entry))
