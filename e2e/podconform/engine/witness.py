"""Has the API server say which requests a webhook's match conditions select. Only for a cluster that is ours."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from podconform.cluster.base import Capability
from podconform.common.errors import precondition
from podconform.common.objects import Json, merge_values
from podconform.common.waiting import eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.examples import with_overlay
from podconform.kube.api import Api, ApiError
from podconform.review.hooks import fails_closed, own_conditions
from podconform.review.practices import NODE_LEASES, Reach

_NAME = "podconform-witness"
_CRITICAL = {"spec": {"priorityClassName": "system-cluster-critical"}}
_RULE = {"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}
_SYSTEM_OBJECTS: dict[str, Json] = {
    "leases": {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": _NAME, "namespace": NODE_LEASES},
    },
    "tokenreviews": {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "none"}},
    "subjectaccessreviews": {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": _NAME, "resourceAttributes": {"verb": "get", "resource": "pods"}},
    },
}


class Witness:
    """Registers the conditions under a webhook whose Service does not exist, so a dry run that they select fails."""

    def __init__(self, api: Api, plain: Json, triggers: Sequence[Json]) -> None:
        self._api, self._plain, self._triggers = api, plain, triggers

    def of_pods(self, webhook: Json, namespace: str, needed: Sequence[Json]) -> Reach:
        """`needed` are the pods there that the webhook depends on. With none, a critical pod stands for them."""
        # With no controller to make it, a pod would be refused before any webhook.
        self._api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, namespace)

        def selects(pod: Json) -> bool:
            return self._selects(webhook, name, "CREATE", merge_values(pod, {"metadata": {"namespace": namespace}}))

        with self._registered(webhook) as name:
            if any(map(selects, [*map(_as_new, needed)] or [with_overlay(self._plain, _CRITICAL)])):
                return _unless_by_user(webhook)
            others = (with_overlay(self._plain, part) for part in ({}, *self._triggers))
            return Reach.SOME if any(map(selects, others)) else Reach.NONE

    def of_system_object(self, webhook: Json, resource: str, operations: Sequence[str]) -> Reach:
        obj = _SYSTEM_OBJECTS[resource]
        with self._registered(webhook) as name:
            if "CREATE" in operations and self._selects(webhook, name, "CREATE", obj):
                return _unless_by_user(webhook)
            if "UPDATE" not in operations:
                return Reach.NONE
            stored = self._api.create(obj)
            try:
                return _unless_by_user(webhook) if self._selects(webhook, name, "UPDATE", stored) else Reach.NONE
            finally:
                self._api.delete(stored)

    @contextmanager
    def _registered(self, webhook: Json) -> Iterator[str]:
        """Two webhooks, each for requests from a field manager of its name: `if.NAME` also has the conditions."""
        name = f"{secrets.token_hex(4)}.podconform.io"
        configuration = self._api.create(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": f"0.{name}"},  # first in order, so the webhook itself is not asked
                "webhooks": [_entry(f"always.{name}", []), _entry(f"if.{name}", own_conditions(webhook))],
            }
        )
        try:
            yield name
        finally:
            self._api.delete(configuration)

    def _selects(self, webhook: Json, name: str, operation: str, obj: Json) -> bool:
        def gets_that_far() -> None:
            refusal = self._refusal(f"always.{name}", operation, obj)
            expect(f"always.{name}" in refusal, refusal or "it was admitted")

        with precondition():
            eventually(f"a {obj['kind']} to get as far as the match conditions", gets_that_far, timeout=10)
        refusal = self._refusal(f"if.{name}", operation, obj)
        # A condition that cannot be evaluated refuses the request under Fail, and skips the webhook under Ignore.
        return f"if.{name}" in refusal or ("resulted in error" in refusal and fails_closed(webhook))

    def _refusal(self, manager: str, operation: str, obj: Json) -> str:
        try:
            if operation == "CREATE":
                self._api.create(obj, dry_run=True, manager=manager)
            else:
                self._api.request("PUT", self._api.path_of(obj), obj, query={"fieldManager": manager, "dryRun": "All"})
        except ApiError as error:
            if not error.status:
                raise
            return str(error)
        return ""


def witness_in(environment: Environment) -> Witness | None:
    if Capability.DISPOSABLE not in environment.cluster.capabilities:
        return None
    return Witness(environment.api, environment.examples.pod("plain"), environment.target.mutated_pods)


def _entry(name: str, conditions: list[Json]) -> Json:
    ours = f"has(request.options.fieldManager) && request.options.fieldManager == '{name}'"
    return {
        "name": name,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": "default", "name": _NAME}},
        "rules": [_RULE],
        "matchConditions": [
            {"name": "podconform.io/ours", "expression": f"has(request.options) && {ours}"},
            *conditions,
        ],
    }


def _as_new(pod: Json) -> Json:
    metadata = {
        key: pod["metadata"][key]
        for key in ("labels", "annotations", "ownerReferences", "generateName")
        if key in pod["metadata"]
    }
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": f"{_NAME}-"} | metadata, "spec": spec}


def _unless_by_user(webhook: Json) -> Reach:
    """The suite is not a node or a controller, and a condition may spare those."""
    expressions = " ".join(condition["expression"] for condition in own_conditions(webhook))
    return Reach.SOME if "userInfo" in expressions or "authorizer" in expressions else Reach.ALL
