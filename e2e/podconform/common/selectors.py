"""Label selectors, as the API server reads them."""

from collections.abc import Mapping

from podconform.common.objects import Json, dig


def matches(selector: Json, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything."""
    wanted = selector.get("matchLabels") or {}
    return all(labels.get(key) == value for key, value in wanted.items()) and all(
        _holds(expression, labels) for expression in selector.get("matchExpressions") or []
    )


def pod_selector_of(obj: Json) -> Json | None:
    """The selector of a workload, Service or budget, or None when it selects no pod at all."""
    selector: Json | None = dig(obj, "spec", "selector")
    if obj["kind"] == "Service":
        return {"matchLabels": selector} if selector else None
    return selector


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
    key: str = expression["key"]
    operator: str = expression["operator"]
    if operator in ("Exists", "DoesNotExist"):
        return (key in labels) == (operator == "Exists")
    return (labels.get(key) in expression["values"]) == (operator == "In")
