"""The namespaces and labels that lead a pod to one mutator, and to as few others as can be."""

import re
from collections.abc import Iterator, Sequence

from podconform.common.objects import Json, labels_of, merge_values
from podconform.common.selectors import NAME_LABEL, labels_ruled_out, requirements_of
from podconform.review.hooks import Hook, Namespace, triggers

_NAMESPACE_IS = re.compile(
    r"(?:\.namespace|namespaceObject\.metadata\.name)\s*(?:==|in)\s*\[?\s*['\"]([a-z0-9-]+)['\"]"
)


def labelled_for(hook: Hook, pod: Json, namespace: Namespace, others: Sequence[Hook] = ()) -> Json:
    """With the labels that it selects, and those that keep the pod from as many of the `others` as it allows."""
    labelled = merge_values(pod, {"metadata": triggers(hook)})
    for other in others:
        for label in labels_ruled_out(other.entry.get("objectSelector") or {}):
            opted_out = labelled | {"metadata": labelled["metadata"] | {"labels": labels_of(labelled) | label}}
            if other.may_see(namespace, labelled) and hook.may_see(namespace, opted_out):
                labelled = opted_out
    return labelled


def just_past(hook: Hook, pod: Json) -> Iterator[Json]:
    """The pod with one label more or less, which its objectSelector then refuses."""
    selector, labels = hook.entry.get("objectSelector") or {}, labels_of(pod)
    fewer = [{k: v for k, v in labels.items() if k != key} for key in triggers(hook).get("labels", {})]
    for changed in (*fewer, *(labels | label for label in labels_ruled_out(selector))):
        yield pod | {"metadata": pod["metadata"] | {"labels": changed}}


def namespace_groups(namespaces: Sequence[Namespace], hooks: Sequence[Hook]) -> dict[frozenset[Hook], list[Namespace]]:
    """By the mutators that serve them. Those with few come first, as they tell mutators apart."""
    asked = [each for hook in hooks for each in requirements_of(hook.entry.get("namespaceSelector") or {})]
    keys, values = {each["key"] for each in asked}, {value for each in asked for value in each.get("values") or []}
    groups: dict[frozenset[Hook], list[Namespace]] = {}
    served: dict[object, frozenset[Hook]] = {}  # most namespaces look alike to every selector
    for namespace in sorted(namespaces, key=_preference):
        labels = {NAME_LABEL: namespace.name, **(namespace.labels or {})}
        look = frozenset((key, value if value in values else None) for key, value in labels.items() if key in keys)
        if look not in served:
            served[look] = frozenset(hook for hook in hooks if hook.serves(namespace) is not False)
        groups.setdefault(served[look], []).append(namespace)
    return dict(sorted(groups.items(), key=lambda group: len(group[0])))


def namespace_named_by(hook: Hook) -> str | None:
    """One that a match condition seems to ask for."""
    expressions = [entry["expression"] for entry in hook.entry.get("matchConditions") or []]
    found = _NAMESPACE_IS.search(" ".join(expression for expression in expressions if "!(" not in expression))
    return found[1] if found else None


def _preference(namespace: Namespace) -> tuple[object, ...]:
    level = (namespace.labels or {}).get("pod-security.kubernetes.io/enforce")
    strictness = {"baseline": 1, "restricted": 2}.get(level or "", 0)
    return strictness, namespace.name.startswith("kube-"), namespace.name != "default", namespace.name
