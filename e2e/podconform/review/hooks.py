"""A webhook's entry in a configuration: which requests it asks for, and the labels that lead a pod to it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from podconform.common.mutators import POLICY_PREFIX
from podconform.common.objects import Json, dig, labels_of
from podconform.common.selectors import NAME_LABEL, labels_meeting, matches, requirements_of
from podconform.pods.workloads import WORKLOADS

MUTATING = "MutatingWebhookConfiguration"
CONFIGURATION_KINDS = (MUTATING, "ValidatingWebhookConfiguration")
DEBUG_CONTAINERS = "pods/ephemeralcontainers"
_SUITE_PREFIX = "podconform.io/"

Service = tuple[str, str]  # its namespace and name

_ANY_VALUE = "true"
_QUOTED = r"""['"]([\w./-]+)['"]"""
_EQUALS = re.compile(rf"object\.metadata\.(labels|annotations)\[{_QUOTED}\]\s*==\s*{_QUOTED}")
_CONTAINS = re.compile(rf"{_QUOTED}\s+in\s+object\.metadata\.(labels|annotations)")


def intercepts(webhook: Json, operation: str, group: str, resource: str, *, namespaced: bool) -> bool:
    """`resource` may name a subresource, as `pods/status` does."""
    parent, _, child = resource.partition("/")
    names = {resource, f"{parent}/*", f"*/{child}" if child else "*", "*/*"}

    def any_of(key: str) -> bool:
        return any(
            {operation, "*"} & {*rule["operations"]}
            and {group, "*"} & {*rule["apiGroups"]}
            and names & {*rule["resources"]}
            and rule.get("scope", "*") in ("*", "Namespaced" if namespaced else "Cluster")
            for rule in webhook.get(key) or []
        )

    is_bound = not webhook.get("bindingRules") or any_of("bindingRules")  # only a policy has these two
    return any_of("rules") and is_bound and not any_of("excludedRules")


def is_policy(entry: Json) -> bool:
    return str(entry["name"]).startswith(POLICY_PREFIX)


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


def service_of(webhook: Json) -> Service:
    return dig(webhook, "clientConfig", "service", "namespace"), dig(webhook, "clientConfig", "service", "name")


def ca_bundle_of(webhook: Json) -> bytes:
    return base64.b64decode(dig(webhook, "clientConfig", "caBundle", default=""))


@dataclass(frozen=True)
class Namespace:
    name: str
    labels: Mapping[str, str] | None  # None when they may not be read
    annotations: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Hook:
    configuration: str  # its name, or that of a policy's binding
    entry: Json
    policy: Json = field(default_factory=dict)  # these two are empty for a webhook
    binding: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def fails_open(self) -> bool:
        return self.entry.get("failurePolicy") == "Ignore"

    @property
    def seconds(self) -> int:
        """Its time-out."""
        return int(self.entry.get("timeoutSeconds") or 10)

    def __str__(self) -> str:
        return f"{self.name} ({'binding' if self.policy else 'configuration'} {self.configuration})"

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
