"""Runs a live cluster's policies one at a time, in a local API server. A live one shows only what they all do."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import jsonpatch

from podconform.cluster.embedded.control_plane import ControlPlane, without_look_ups
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, labels_of, merge_values, name_of
from podconform.common.redaction import register_object
from podconform.common.selectors import matches
from podconform.common.versions import POLICIES, minor_of, select_versions
from podconform.common.waiting import TimedOut
from podconform.deploy.bypass import condition_for, only
from podconform.deploy.guest_helm import await_definition
from podconform.deploy.sources import DEFINITION
from podconform.kube.api import CONTROL_MANAGER, Api, ApiError
from podconform.kube.policies import await_policies, policy_api
from podconform.pods.schema import SERVER_METADATA
from podconform.review.client import CallFailed, Post
from podconform.review.hooks import Hook, Namespace

_NEW_PODS = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}


class Replay:
    """Nothing is downloaded or started until a policy is called."""

    def __init__(
        self, live: Api, hooks: Sequence[Hook], namespaces: Mapping[str, Namespace], progress: Callable[[str], None]
    ) -> None:
        self._live, self._namespaces, self._progress = live, namespaces, progress
        self._names = {hook: f"copy-{number}" for number, hook in enumerate(hooks) if hook.policy}
        self._plane: ControlPlane | None = None
        self._copied: set[object] = set()

    def post_to(self, hook: Hook) -> Post:
        """As if the policy were a webhook. It raises CannotTell if the policy cannot be copied."""
        return partial(self._review, hook)

    def close(self) -> None:
        if self._plane:
            self._plane.stop()

    def _review(self, hook: Hook, body: bytes) -> bytes:
        review = json.loads(body)
        request = review.pop("request")
        try:
            if isinstance(api := self._started, CannotTell):
                raise api
            self._prepare(api, hook, request["namespace"])
        except (ApiError, TimedOut) as error:
            raise CannotTell(f"cannot copy it with its parameters: {error}") from None
        pod, path = request["object"], api.path("Pod", None, request["namespace"])
        sent = pod | {"metadata": {key: value for key, value in pod["metadata"].items() if key != "managedFields"}}
        try:
            control, stored = (
                api.request("POST", path, sent, query={"dryRun": "All", "fieldManager": manager}).json()
                for manager in (CONTROL_MANAGER, only(self._names[hook]))
            )
        except ApiError as error:
            raise CallFailed(str(error)) from None
        patch = jsonpatch.make_patch(_as_written(control), _as_written(stored)).to_string().encode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        return json.dumps(review | {"response": response | {"patch": base64.b64encode(patch).decode()}}).encode()

    @cached_property
    def _started(self) -> Api | CannotTell:
        """It is tried only once."""
        minor = max(minor_of(self._live.server_version()) or 0, POLICIES.since)
        flags = [without_look_ups("DefaultTolerationSeconds")]  # the pods have those already
        (version,) = select_versions(f"1.{minor}", "embedded")
        self._plane = ControlPlane(version, self._progress, controllers=False, flags=flags)
        try:
            self._plane.launch()
            self._plane.wait_until_serving()
        except CannotTell as error:
            return error
        return self._plane.api

    def _prepare(self, api: Api, hook: Hook, namespace: str) -> None:
        if (hook, namespace) in self._copied:
            return
        self._copy_namespace(api, namespace)
        if (kind := hook.policy["spec"].get("paramKind")) and (reference := hook.binding["spec"].get("paramRef")):
            self._copy_parameters(api, f"{kind['apiVersion']}/{kind['kind']}", reference, namespace)
        if hook not in self._copied:
            name, spec = self._names[hook], hook.policy["spec"]
            changes = {
                "matchConstraints": {"resourceRules": [_NEW_PODS]},  # the audit has already met its selectors
                "matchConditions": [condition_for(name), *spec.get("matchConditions", [])],
            }
            named = {"apiVersion": policy_api(api), "metadata": {"name": name}}
            api.apply(named | {"kind": hook.policy["kind"], "spec": spec | changes})
            bound = {"policyName": name, "paramRef": hook.binding["spec"].get("paramRef")}
            # A missing parameter would refuse even the other policies' pods.
            allowing = {"paramRef": {"parameterNotFoundAction": "Allow"}} if bound["paramRef"] else {}
            api.apply(named | {"kind": hook.binding["kind"], "spec": merge_values(bound, allowing)})
        if hook not in self._copied or hook.binding["spec"].get("paramRef"):
            await_policies(api, [hook.policy])
        self._copied |= {hook, (hook, namespace)}

    def _copy_namespace(self, api: Api, name: str) -> None:
        known = self._namespaces.get(name, Namespace(name, None))
        metadata = {"name": name, "labels": known.labels, "annotations": known.annotations}
        api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def _copy_parameters(self, api: Api, kind: str, reference: Json, namespace: str) -> None:
        group, plural = kind.partition("/")[0], self._live.path(kind).rpartition("/")[2]
        if "." in group and (definition := self._live.find(DEFINITION, f"{plural}.{group}")):
            await_definition(api, api.apply(_as_new(definition) | {"spec": definition["spec"] | {"conversion": None}}))
        self._copy_namespace(api, home := reference.get("namespace") or namespace)
        named = f"metadata.name={reference['name']}" if reference.get("name") else ""
        for parameter in self._live.list(kind, home, fields=named):
            if matches(reference.get("selector") or {}, labels_of(parameter)):
                register_object(parameter)
                api.apply(_as_new(parameter), home)


def _as_new(obj: Json) -> Json:
    metadata = {key: dig(obj, "metadata", key) for key in ("labels", "annotations")} | {"name": name_of(obj)}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def _as_written(pod: Json) -> Json:
    metadata = {key: value for key, value in pod["metadata"].items() if key not in SERVER_METADATA}
    return {"metadata": metadata, "spec": pod["spec"]}
