"""A webhook's entry in a configuration: which requests it asks for, and the labels that lead a pod to it."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from podconform.common.objects import Json, dig, labels_of, merge_values
from podconform.common.selectors import NAME_LABEL, labels_meeting, labels_ruled_out, matches, requirements_of
from podconform.pods.workloads import WORKLOADS

MUTATING = "MutatingWebhookConfiguration"
CONFIGURATION_KINDS = (MUTATING, "ValidatingWebhookConfiguration")
DEBUG_CONTAINERS = "pods/ephemeralcontainers"
_SUITE_PREFIX = "podconform.io/"

_ANY_VALUE = "true"
_QUOTED = r"""['"]([\w./-]+)['"]"""
_EQUALS = re.compile(rf"object\.metadata\.(labels|annotations)\[{_QUOTED}\]\s*==\s*{_QUOTED}")
_CONTAINS = re.compile(rf"{_QUOTED}\s+in\s+object\.metadata\.(labels|annotations)")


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


def is_mutator(webhook: Json) -> bool:
    """Whether it can change a pod or a pod template."""
    resources = [("", "pods"), *((kind.group, kind.plural) for kind in WORKLOADS)]
    asked = [(operation, *resource) for operation in ("CREATE", "UPDATE") for resource in resources]
    return any(intercepts(webhook, *each, namespaced=True) for each in [*asked, ("UPDATE", "", DEBUG_CONTAINERS)])


def selects(webhook: Json, namespace: Json, pod: Json) -> bool:
    """By its two label selectors."""
    pairs = (("namespaceSelector", namespace), ("objectSelector", pod))
    return all(matches(webhook.get(key) or {}, labels_of(obj)) for key, obj in pairs)


def review_version(webhook: Json) -> str:
    """The one that an API server sends it."""
    return next((str(v) for v in webhook.get("admissionReviewVersions", []) if v in ("v1", "v1beta1")), "v1")


def own_conditions(webhook: Json) -> list[Json]:
    """Its match conditions, without the one that the suite adds for control pods."""
    return [entry for entry in webhook.get("matchConditions") or [] if not entry["name"].startswith(_SUITE_PREFIX)]


def path_of(webhook: Json) -> str:
    if url := dig(webhook, "clientConfig", "url"):
        return "/" + "".join(url.split("/", 3)[3:])  # it may be no valid URL, which urlsplit would refuse
    return str(dig(webhook, "clientConfig", "service", "path") or "/")


def ca_bundle_of(webhook: Json) -> bytes:
    return base64.b64decode(dig(webhook, "clientConfig", "caBundle", default=""))


@dataclass(frozen=True)
class Namespace:
    name: str
    labels: Mapping[str, str] | None  # None when they may not be read


@dataclass(frozen=True, eq=False)
class Hook:
    configuration: str
    entry: Json

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def fails_open(self) -> bool:
        return self.entry.get("failurePolicy") == "Ignore"

    def __str__(self) -> str:
        return f"{self.name} (configuration {self.configuration})"

    def serves(self, namespace: Namespace) -> bool | None:
        """None when that depends on labels which are unknown."""
        selector = self.entry.get("namespaceSelector") or {}
        if namespace.labels is None and {each["key"] for each in requirements_of(selector)} - {NAME_LABEL}:
            return None
        return matches(selector, {NAME_LABEL: namespace.name, **(namespace.labels or {})})

    def may_see(self, namespace: Namespace, pod: Json) -> bool:
        selected = matches(self.entry.get("objectSelector") or {}, labels_of(pod))
        return selected and self.serves(namespace) is not False

    def must_see(self, namespace: Namespace, pod: Json) -> bool:
        """Match conditions are CEL, which only the API server evaluates."""
        return self.may_see(namespace, pod) and bool(self.serves(namespace)) and not self.entry.get("matchConditions")


def variants(pod: Json, namespace: Namespace, hooks: Sequence[Hook]) -> Iterator[Json]:
    """The pod as it is, then labelled for each webhook, then labelled to meet that one and as few others as it can."""
    yield pod
    for hook in hooks:
        labelled = merge_values(pod, {"metadata": triggers(hook)})
        if not hook.may_see(namespace, labelled):
            continue
        yield labelled
        for other in hooks:
            for label in labels_ruled_out(other.entry.get("objectSelector") or {}):
                opted_out = merge_values(labelled, {"metadata": {"labels": label}})
                if other.may_see(namespace, labelled) and hook.may_see(namespace, opted_out):
                    labelled = opted_out
        yield labelled


def namespace_groups(namespaces: Sequence[Namespace], hooks: Sequence[Hook]) -> list[list[Namespace]]:
    """Namespaces that the same webhooks serve. Those with few webhooks come first, as they tell webhooks apart."""

    def preference(namespace: Namespace) -> tuple[object, ...]:
        level = (namespace.labels or {}).get("pod-security.kubernetes.io/enforce")
        strictness = {"baseline": 1, "restricted": 2}.get(level or "", 0)
        return strictness, namespace.name.startswith("kube-"), namespace.name != "default", namespace.name

    groups: dict[frozenset[Hook], list[Namespace]] = {}
    for namespace in sorted(namespaces, key=preference):
        groups.setdefault(frozenset(hook for hook in hooks if hook.serves(namespace)), []).append(namespace)
    served = sorted((key for key in groups if key), key=len)
    return [groups[key] for key in served] or list(groups.values())


def triggers(hook: Hook) -> Json:
    """The labels that its selector asks for, and a guess at those that its conditions do.

    No verdict rests on the guess: only an API server evaluates conditions, and its metrics show whom it called.
    """
    metadata: Json = {}
    for condition in hook.entry.get("matchConditions") or []:
        expression = condition["expression"]
        for key, kind in _CONTAINS.findall(expression) if "!" not in expression else []:
            metadata.setdefault(kind, {})[key] = _ANY_VALUE
        for kind, key, value in _EQUALS.findall(expression) if "!(" not in expression else []:
            metadata.setdefault(kind, {})[key] = value
    if labels := labels_meeting(hook.entry.get("objectSelector") or {}, metadata.get("labels")):
        metadata["labels"] = labels
    return metadata
