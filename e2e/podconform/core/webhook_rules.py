"""Which requests a webhook's entry in a configuration asks for."""

from podconform.core.objects import Json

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


def own_conditions(webhook: Json) -> list[Json]:
    """Its match conditions, without the one that the suite adds for control pods."""
    return [entry for entry in webhook.get("matchConditions") or [] if not entry["name"].startswith(_SUITE_PREFIX)]
