"""The `Environment` of `probe --k8s`: the webhook's URL is registered with an API server, and no chart is installed."""

import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from podconform.checks.probe.endpoint import Endpoint
from podconform.checks.probe.registered import RegisteredEnvironment, for_any_name
from podconform.cluster.api_server_only import ApiServerOnly
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, merge_values
from podconform.common.timeouts import Timeout
from podconform.deploy.bypass import Bypass
from podconform.deploy.subject import Registered
from podconform.engine.conditions import Conditions
from podconform.kube.api import ApiError
from podconform.review.client import CallFailed, WebhookClient
from podconform.review.hooks import MUTATING, Hook

_API_VERSION = "admissionregistration.k8s.io/v1"


class ProbeEnvironment(RegisteredEnvironment):
    def __init__(self, cluster: ApiServerOnly, endpoint: Endpoint) -> None:
        super().__init__(cluster, endpoint.url, endpoint.owns, endpoint.denies)
        self.endpoint, self.registration = endpoint, endpoint.registration
        self._idle: queue.SimpleQueue[WebhookClient] = queue.SimpleQueue()
        self._namespaces: set[str] = set()
        self._failed_directly = 0

    def start(self) -> None:
        self.start_cluster({})
        self.create_named_objects(self.endpoint.trial_pods(self._direct))
        self._register()
        self.find_triggers(self.endpoint.pods)
        for mutator in list(self.ledger.mutators.values())[:1]:
            mutator.failed += self._failed_directly

    def stop(self) -> None:
        try:
            super().stop()
        finally:
            while not self._idle.empty():
                self._idle.get().close()

    def own_triggers(self) -> Iterable[Json]:
        return self.endpoint.probed.triggers.values()

    @contextmanager
    def calling(self, webhook: Json) -> Iterator[Callable[[bytes], bytes]]:
        yield self._forward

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
            entries = [defaults | for_any_name(entry) | relayed for entry in own]
            try:
                self._configure(name, entries)
            except ApiError as error:
                raise CannotTell(f"the API server refuses {registration.file}: {error}") from None
        self.registered = Registered(self.api, names)
        Bypass(self.registered, for_all=True)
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
