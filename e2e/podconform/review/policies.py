"""A MutatingAdmissionPolicy with one binding, in the shape of a webhook's entry, so that one engine tests both."""

from collections.abc import Sequence

from podconform.common.mutators import POLICY_PREFIX
from podconform.common.objects import Json, dig, name_of
from podconform.common.selectors import requirements_of
from podconform.review.hooks import Hook

POLICY, BINDING = POLICY_KINDS = "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"


def policy_hooks(objects: Sequence[Json]) -> list[Hook]:
    """A policy with no binding does nothing, so it has none."""
    policies = {name_of(obj): obj for obj in objects if obj["kind"] == POLICY}
    bound = [(policies.get(dig(obj, "spec", "policyName")), obj) for obj in objects if obj["kind"] == BINDING]
    return [Hook(name_of(binding), _entry(policy, binding), policy, binding) for policy, binding in bound if policy]


def in_version(obj: Json, api_version: str | None) -> Json:
    """Their beta and v1 have the same fields. Any other object is returned itself."""
    return obj | {"apiVersion": api_version} if api_version and obj["kind"] in POLICY_KINDS else obj


def _entry(policy: Json, binding: Json) -> Json:
    """A request must meet the constraints of both."""
    spec = policy["spec"]
    own, narrowing = spec.get("matchConstraints") or {}, dig(binding, "spec", "matchResources", default={})
    selectors = {
        key: {"matchExpressions": [each for part in (own, narrowing) for each in requirements_of(part.get(key) or {})]}
        for key in ("namespaceSelector", "objectSelector")
    }
    excluded = [rule for part in (own, narrowing) for rule in part.get("excludeResourceRules") or []]
    return {
        "name": POLICY_PREFIX + name_of(policy),
        "rules": own.get("resourceRules") or [],
        "bindingRules": narrowing.get("resourceRules") or [],
        "excludedRules": [rule for rule in excluded if not rule.get("resourceNames")],
        **{key: selector for key, selector in selectors.items() if selector["matchExpressions"]},
        "matchPolicy": "Exact" if "Exact" in (own.get("matchPolicy"), narrowing.get("matchPolicy")) else "Equivalent",
        "matchConditions": spec.get("matchConditions") or [],
        "failurePolicy": spec.get("failurePolicy") or "Fail",
        "reinvocationPolicy": spec.get("reinvocationPolicy") or "Never",
        "sideEffects": "None",
    }
