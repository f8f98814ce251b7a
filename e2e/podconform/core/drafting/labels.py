"""The labels that bring a pod to a webhook, and those that keep it away, from the webhook's selectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from podconform.core.objects import Json
from podconform.core.selectors import matches

_NAME = {"kubernetes.io/metadata.name": "podconform-test"}  # the API server sets it, so no target file can
_OTHER_VALUES = ("true", "enabled", "other")


@dataclass(frozen=True)
class Labels:
    namespace: dict[str, str]
    pod: dict[str, str]

    def reach(self, webhooks: Sequence[Json]) -> bool:
        return any(
            matches(webhook.get("namespaceSelector") or {}, self.namespace | _NAME)
            and matches(webhook.get("objectSelector") or {}, self.pod)
            for webhook in webhooks
        )


def triggering(webhooks: Sequence[Json]) -> Labels | None:
    """For the first webhook that any labels can reach."""
    for webhook in webhooks:
        labels = Labels(_meeting(webhook.get("namespaceSelector") or {}), _meeting(webhook.get("objectSelector") or {}))
        if labels.reach([webhook]):
            return labels
    return None


def excluding(webhooks: Sequence[Json], trigger: Labels) -> list[Labels]:
    """Each label that keeps a triggering pod from all the webhooks."""
    found: list[Labels] = []
    for webhook in webhooks:
        candidates = [Labels(label, {}) for label in _ruled_out(webhook.get("namespaceSelector") or {})]
        candidates += [Labels({}, label) for label in _ruled_out(webhook.get("objectSelector") or {})]
        for extra in candidates:
            both = Labels(trigger.namespace | extra.namespace, trigger.pod | extra.pod)
            if extra not in found and not both.reach(webhooks):
                found.append(extra)
    return found


def _meeting(selector: Json) -> dict[str, str]:
    labels = {key: str(value) for key, value in (selector.get("matchLabels") or {}).items()}
    expressions = selector.get("matchExpressions") or []
    for expression in expressions:
        if expression["operator"] in ("In", "Exists") and (key := expression["key"]) not in labels:
            on_key = {"matchExpressions": [other for other in expressions if other["key"] == key]}
            values = [value for other in on_key["matchExpressions"] for value in other.get("values") or []]
            labels[key] = next((str(v) for v in (*values, *_OTHER_VALUES) if matches(on_key, {key: v})), "")
    return {key: value for key, value in labels.items() if key not in _NAME}


def _ruled_out(selector: Json) -> Iterator[dict[str, str]]:
    for expression in selector.get("matchExpressions") or []:
        if expression["operator"] in ("NotIn", "DoesNotExist") and expression["key"] not in _NAME:
            yield {expression["key"]: str((expression.get("values") or _OTHER_VALUES)[0])}
