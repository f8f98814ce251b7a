"""A cluster's MutatingAdmissionPolicies."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache

from podconform.common.objects import Json, dig, merge_values
from podconform.common.timeouts import Timeout
from podconform.common.waiting import eventually, expect
from podconform.kube.api import Api, ApiError
from podconform.review.policies import BINDING, POLICY, POLICY_KINDS


@cache
def policy_api(api: Api) -> str | None:
    """The newest API version in which the cluster serves them, if it does."""
    for version in (f"admissionregistration.k8s.io/{name}" for name in ("v1", "v1beta1", "v1alpha1")):
        try:
            api.path(f"{version}/{POLICY}")
            return version
        except ApiError as error:
            if error.status != 404:
                raise
    return None


def list_policies(api: Api) -> list[Json]:
    """With their bindings."""
    return [obj for kind in POLICY_KINDS if (version := policy_api(api)) for obj in api.list(f"{version}/{kind}")]


def await_policies(api: Api, policies: Iterable[Json]) -> None:
    """Until the API server has loaded all policies so far, and knows the kinds of these ones' parameters.

    It loads them in order, so that is when a later one acts. Raises TimedOut.
    """
    kinds = _parameter_kinds(policies)
    name = f"podconform-marker-{secrets.token_hex(4)}"
    names = [f"{name}-{number}" for number in range(len(kinds))]
    marker = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {name: ""}}}

    def all_act() -> None:
        labels = api.create(marker, dry_run=True)["metadata"]["labels"]
        expect(labels.keys() >= {*names}, "they do not act yet")

    with ExitStack() as stack:
        for own_name, kind in zip(names, kinds.values(), strict=True):
            for obj in _labeller(own_name, name, kind):
                stack.callback(api.delete, api.create(obj | {"apiVersion": policy_api(api)}))
        # The API server looks for new kinds every 30 s.
        eventually("the policies to be loaded", all_act, timeout=Timeout.REQUEST, retry_on=(ApiError,))


def hold_parameters(api: Api, policies: Iterable[Json], labels: Json) -> None:
    """Leaves an idle policy for each kind of parameter.

    When the last policy for a built-in kind goes, the API server stops watching that kind, and never starts again.
    """
    for kind in filter(None, _parameter_kinds(policies).values()):
        name = f"podconform-holds-{kind['kind'].lower()}"
        for obj in _labeller(name, name, kind):
            api.apply(merge_values(obj, {"apiVersion": policy_api(api), "metadata": {"labels": labels}}))


def _parameter_kinds(policies: Iterable[Json]) -> dict[str, Json | None]:
    return {repr(kind): kind for kind in (dig(policy, "spec", "paramKind") for policy in policies)}


def _labeller(name: str, selected: str, param_kind: Json | None) -> Sequence[Json]:
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"]}
    patch = f"[JSONPatch{{op: 'add', path: '/metadata/labels/{name}', value: 'true'}}]"
    spec = {
        "paramKind": param_kind,
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {selected: ""}}},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        "reinvocationPolicy": "Never",
    }
    metadata = {"metadata": {"name": name}}
    return {"kind": POLICY, "spec": spec} | metadata, {"kind": BINDING, "spec": {"policyName": name}} | metadata
