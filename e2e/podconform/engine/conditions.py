"""Has the API server say which requests a webhook's match conditions select. Only for a cluster that is ours."""

import secrets
from collections.abc import Sequence
from contextlib import closing

from podconform.common.errors import precondition
from podconform.common.objects import Json, dig, merge_values, name_of
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.examples import with_overlay
from podconform.kube.api import Api, ApiError, FailedCall, kind_of
from podconform.review.hooks import MUTATING, fails_closed, own_conditions
from podconform.review.practices import NODE_LEASES, Reach

_NAME = "podconform-witness"
_CRITICAL = {"spec": {"priorityClassName": "system-cluster-critical"}}
_MARKER = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _NAME, "namespace": "default"}}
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


class Conditions:
    """Registers a webhook's conditions under a twin whose Service does not exist, and a second twin with none.

    A dry run from our field manager fails at one of them, and the error names which.
    """

    def __init__(self, api: Api, webhook: Json) -> None:
        """The API server learns of configurations in order, so on return it also knows all earlier ones."""
        self._api, self._webhook, self._name = api, webhook, f"{secrets.token_hex(4)}.podconform.io"
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": MUTATING,
            "metadata": {"name": f"0.{self._name}"},  # first in order, so the webhook itself is not asked
            "webhooks": [self._twin("met", own_conditions(webhook)), self._twin("unmet", [])],
        }
        self._configuration = api.create(configuration)
        self.await_answer("CREATE", _MARKER)

    def close(self) -> None:
        self._api.delete(self._configuration)

    def select(self, operation: str, obj: Json) -> bool | None:
        """None for an object that the API server refuses before it looks at any webhook."""
        path = self._api.path(kind_of(obj), None, dig(obj, "metadata", "namespace"))
        method, path = ("POST", path) if operation == "CREATE" else ("PUT", f"{path}/{name_of(obj)}")
        try:
            query = {"dryRun": "All", "fieldValidation": "Ignore", "fieldManager": self._name}
            self._api.request(method, path, obj, query=query)
        except FailedCall as error:
            return error.webhook == f"met.{self._name}" if error.webhook.endswith(self._name) else None
        except ApiError as error:
            if not error.status:
                raise
            # A condition that cannot be evaluated refuses the request under Fail, and skips the webhook under Ignore.
            return fails_closed(self._webhook) if "resulted in error" in str(error) else None
        return None

    @precondition()
    def await_answer(self, operation: str, obj: Json) -> bool:
        def gets_that_far() -> None:
            expect(self.select(operation, obj) is not None, "it does not")

        eventually(f"a {obj['kind']} to get as far as the match conditions", gets_that_far, timeout=Timeout.ADMISSION)
        return bool(self.select(operation, obj))

    def _twin(self, word: str, conditions: list[Json]) -> Json:
        ours = f"has(request.options.fieldManager) && request.options.fieldManager == '{self._name}'"
        asked = {"name": "podconform.io/ours", "expression": f"has(request.options) && {ours}"}
        return {
            "name": f"{word}.{self._name}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 1,
            "clientConfig": {"service": {"namespace": "default", "name": _NAME}},
            "rules": [_RULE],
            "matchConditions": [asked, *conditions],
        }


class Witness:
    """Says whether the conditions select what the cluster, or the webhook itself, depends on."""

    def __init__(self, api: Api, plain: Json, triggers: Sequence[Json]) -> None:
        self._api, self._plain, self._triggers = api, plain, triggers

    def of_pods(self, webhook: Json, namespace: str, needed: Sequence[Json]) -> Reach:
        """`needed` are the pods there that the webhook depends on. With none, a critical pod stands for them."""
        # With no controller to make it, a pod would be refused before any webhook.
        self._api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, namespace)

        def selects(pod: Json) -> bool:
            return conditions.await_answer("CREATE", merge_values(pod, {"metadata": {"namespace": namespace}}))

        with closing(Conditions(self._api, webhook)) as conditions:
            if any(map(selects, [*map(_as_new, needed)] or [with_overlay(self._plain, _CRITICAL)])):
                return _unless_by_user(webhook)
            others = (with_overlay(self._plain, part) for part in ({}, *self._triggers))
            return Reach.SOME if any(map(selects, others)) else Reach.NONE

    def of_system_object(self, webhook: Json, resource: str, operations: Sequence[str]) -> Reach:
        obj = _SYSTEM_OBJECTS[resource]
        with closing(Conditions(self._api, webhook)) as conditions:
            if "CREATE" in operations and conditions.await_answer("CREATE", obj):
                return _unless_by_user(webhook)
            if "UPDATE" not in operations:
                return Reach.NONE
            stored = self._api.create(obj)
            try:
                return _unless_by_user(webhook) if conditions.await_answer("UPDATE", stored) else Reach.NONE
            finally:
                self._api.delete(stored)


def witness_in(environment: Environment) -> Witness | None:
    if not environment.is_disposable:
        return None
    return Witness(environment.api, environment.examples.pod("plain"), environment.target.mutated_pods)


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
