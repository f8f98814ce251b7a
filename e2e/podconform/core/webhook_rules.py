"""A webhook's entry in a configuration: which requests it asks for, and which CAs verify it."""

import base64

from podconform.core.objects import Json, dig

CONFIGURATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_SUITE_PREFIX = "podconform.io/"


def intercepts(webhook: Json, operation: str, group: str, resource: str, *, namespaced: bool) -> bool:
    return any(
        {operation, "*"} & {*rule["operations"]}
        and {group, "*"} & {*rule["apiGroups"]}
        and {resource, f"{resource}/*", "*", "*/*"} & {*rule["resources"]}
        and rule.get("scope", "*") in ("*", "Namespaced" if namespaced else "Cluster")
        for rule in webhook.get("rules") or []
    )


def sees_new_pods(webhook: Json) -> bool:
    return intercepts(webhook, "CREATE", "", "pods", namespaced=True)


def fails_closed(webhook: Json) -> bool:
    return webhook.get("failurePolicy") != "Ignore"


def own_conditions(webhook: Json) -> list[Json]:
    """Its match conditions, without the one that the suite adds for control pods."""
    return [entry for entry in webhook.get("matchConditions") or [] if not entry["name"].startswith(_SUITE_PREFIX)]


def ca_bundle_of(webhook: Json) -> bytes:
    return base64.b64decode(dig(webhook, "clientConfig", "caBundle", default=""))
