"""Asks an API server whether a pod meets a webhook's match conditions, which only it can evaluate."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from podconform.checks.probe.relay import Answer
from podconform.common.objects import Json
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import Hook

_ASKER = "podconform-conditions-"  # starts the field manager of such a request
_UNMET = "unmet.podconform.io"


class Conditions:
    """Each hook gets a twin with its conditions, and a last webhook takes the rest. All deny, so the error tells."""

    def __init__(self, api: Api, hooks: Sequence[Hook]) -> None:
        self._api, self._hooks = api, list(hooks)
        self._namespaces: set[str] = set()

    def webhooks(self, serve: Callable[[Answer], Json]) -> list[Json]:
        """To be registered ahead of all others."""
        common = {
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",  # a condition that fails to evaluate is not met
            "clientConfig": serve(deny),
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        }
        twins = [
            {"name": f"met-{n}.podconform.io", "matchConditions": [_asked_by(f"{n}-"), *hook.entry["matchConditions"]]}
            for n, hook in enumerate(self._hooks)
        ]
        return [common | webhook for webhook in (*twins, {"name": _UNMET, "matchConditions": [_asked_by("")]})]

    def are_met(self, hook: Hook, pod: Json, namespace: str) -> bool:
        """True also for a pod that the API server refuses before it looks at any webhook."""
        self._prepare(namespace)
        query = {"dryRun": "All", "fieldValidation": "Ignore", "fieldManager": f"{_ASKER}{self._hooks.index(hook)}-"}
        try:
            self._api.request("POST", self._api.path("Pod", None, namespace), pod, query=query)
        except ApiError as error:
            return _UNMET not in str(error)
        return True

    def _prepare(self, namespace: str) -> None:
        if namespace not in self._namespaces:
            self._namespaces.add(namespace)
            with suppress(ApiError):
                self._api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
                self._api.apply(
                    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, namespace
                )


def deny(body: bytes) -> bytes:
    review = json.loads(body)
    uid = review.pop("request")["uid"]
    return json.dumps(review | {"response": {"uid": uid, "allowed": False}}).encode()


def _asked_by(suffix: str) -> Json:
    manager = "request.options.fieldManager"
    expression = f"has(request.options) && has({manager}) && {manager}.startsWith('{_ASKER}{suffix}')"
    return {"name": "podconform.io/asked", "expression": expression}
