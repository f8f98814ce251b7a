"""Label selectors, as the API server reads them."""

from collections.abc import Iterator, Mapping

from podconform.common.objects import Json, dig

NAME_LABEL = "kubernetes.io/metadata.name"
ANY_NAME = {NAME_LABEL: "podconform-test"}  # for one of the suite's own namespaces
_ANY_VALUES = ("true", "enabled", "other")


def matches(selector: Json, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything."""
    return all(_holds(requirement, labels) for requirement in requirements_of(selector))


def requirements_of(selector: Json) -> list[Json]:
    """All of it, as match expressions."""
    wanted = selector.get("matchLabels") or {}
    exact = [{"key": key, "operator": "In", "values": [value]} for key, value in wanted.items()]
    return [*exact, *(selector.get("matchExpressions") or [])]


def labels_meeting(selector: Json, present: Mapping[str, str] | None = None) -> dict[str, str]:
    """Those that it asks for, and those of the `present` ones that it lets through."""
    requirements = requirements_of(selector)
    labels = {
        key: value
        for key, value in (present or {}).items()
        if all(_holds(each, {key: value}) for each in requirements if each["key"] == key)
    }
    for key in dict.fromkeys(each["key"] for each in requirements if each["operator"] in ("In", "Exists")):
        on_key = [each for each in requirements if each["key"] == key]
        named = [value for each in on_key for value in each.get("values") or []]
        tried = [*([labels[key]] if key in labels else []), *named, *_ANY_VALUES]
        labels[key] = str(next((value for value in tried if all(_holds(each, {key: value}) for each in on_key)), ""))
    return labels


def namespace_labels_meeting(selector: Json, present: Mapping[str, str] | None = None) -> dict[str, str]:
    """With the label of its name only if the selector asks for one."""
    labels = labels_meeting(selector, {**ANY_NAME, **(present or {})})
    return dict(item for item in labels.items() if item not in ANY_NAME.items())


def labels_ruled_out(selector: Json) -> Iterator[dict[str, str]]:
    """Single labels that the selector does not let through."""
    for each in requirements_of(selector):
        if each["operator"] in ("NotIn", "DoesNotExist"):
            yield {each["key"]: str((each.get("values") or _ANY_VALUES)[0])}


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
