"""A webhook's entry in a configuration: which requests it asks for, and which CAs verify it."""

import base64

from podconform.core import selectors
from podconform.core.objects import Json, dig, labels_of
from podconform.core.resources import WORKLOADS

CONFIGURATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_SUITE_PREFIX = "podconform.io/"


def intercepts(webhook: Json, operation: str, group: str, resource: str, *, namespaced: bool) -> bool:
    """`resource` may name a subresource, as `pods/status` does."""
    parent, _, child = resource.partition("/")
    names = {resource, f"{parent}/*", f"*/{child}" if child else "*", "*/*"}
    return any(
        {operation, "*"} & {*rule["operations"]}
        and {group, "*"} & {*rule["apiGroups"]}
        and names & {*rule["resources"]}
        and rule.get("scope", "*") in ("*", "Namespaced" if namespaced else "Cluster")
        for rule in webhook.get("rules") or []
    )


def sees_new_pods(webhook: Json) -> bool:
    return intercepts(webhook, "CREATE", "", "pods", namespaced=True)


def fails_closed(webhook: Json) -> bool:
    return webhook.get("failurePolicy") != "Ignore"


def sees_new_workloads(webhook: Json) -> bool:
    return any(intercepts(webhook, "CREATE", kind.group, kind.plural, namespaced=True) for kind in WORKLOADS)


def selects(webhook: Json, namespace: Json, pod: Json) -> bool:
    """By its two label selectors."""
    pairs = (("namespaceSelector", namespace), ("objectSelector", pod))
    return all(selectors.matches(webhook.get(key) or {}, labels_of(obj)) for key, obj in pairs)


def review_version(webhook: Json) -> str:
    """The one that an API server sends it."""
    return next((str(v) for v in webhook.get("admissionReviewVersions", []) if v in ("v1", "v1beta1")), "v1")


def own_conditions(webhook: Json) -> list[Json]:
    """Its match conditions, without the one that the suite adds for control pods."""
    return [entry for entry in webhook.get("matchConditions") or [] if not entry["name"].startswith(_SUITE_PREFIX)]


def ca_bundle_of(webhook: Json) -> bytes:
    return base64.b64decode(dig(webhook, "clientConfig", "caBundle", default=""))
