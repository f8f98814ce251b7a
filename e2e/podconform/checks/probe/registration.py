"""How the webhook under a probe is registered: as `--configuration` says, or for every new pod."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from podconform.common.documents import Document, Location, read_items
from podconform.common.errors import CannotTell
from podconform.common.objects import Json, dig, merge_values
from podconform.common.selectors import NAME_LABEL, labels_meeting
from podconform.review.hooks import (
    MUTATING,
    Hook,
    Namespace,
    is_mutator,
    path_of,
    sees_new_pods,
    sees_new_workloads,
    triggers,
)
from podconform.review.protocol import REVIEW_VERSIONS

# What a configuration of admissionregistration.k8s.io/v1beta1 could leave out, and one of v1 cannot.
_BETA_DEFAULTS = {"admissionReviewVersions": ["v1beta1"], "sideEffects": "NoneOnDryRun", "failurePolicy": "Ignore"}
_SELECTOR = {"matchLabels?": {"*": str}, "matchExpressions?": [{"key": str, "operator": str, "values?": [str]}]}
# Only what the probe reads itself. With --k8s the API server judges the rest. `?` marks an optional key.
_WEBHOOK = {
    "name": str,
    "admissionReviewVersions": [str],
    "timeoutSeconds?": int,
    "rules?": [{"operations": [str], "apiGroups": [str], "resources": [str]}],
    "namespaceSelector?": _SELECTOR,
    "objectSelector?": _SELECTOR,
    "matchConditions?": [{"expression": str}],
    "clientConfig?": {"url?": str, "service?": {"path?": str}},
}
_KIND_WORDS: dict[type, str] = {str: "text", int: "a number", list: "a list", dict: "a map"}


@dataclass(frozen=True)
class Registration:
    hooks: tuple[Hook, ...]
    file: Path | None = None
    left_out: tuple[str, ...] = ()  # the names of mutators that are served at another path
    meets_conditions: Callable[[Hook, Json, str], bool] | None = None  # only an API server can tell

    @property
    def conditional_hooks(self) -> list[Hook]:
        return [hook for hook in self.pod_hooks if hook.entry.get("matchConditions")]

    @property
    def pod_hooks(self) -> list[Hook]:
        return [hook for hook in self.hooks if sees_new_pods(hook.entry)]

    @property
    def leading_hooks(self) -> list[Hook]:
        """Those for new pods, or else those for new workloads."""
        return self.pod_hooks or [hook for hook in self.hooks if sees_new_workloads(hook.entry)]

    @property
    def namespace_labels(self) -> dict[str, str]:
        """Those of a namespace that the first webhook for pods serves."""
        return labels_meeting(self.leading_hooks[0].entry.get("namespaceSelector") or {})

    @property
    def namespace(self) -> str:
        return self.namespace_labels.get(NAME_LABEL, "default")

    def selected(self, pod: Json) -> Json:
        """The pod with the labels and annotations that the first webhook for pods asks for."""
        return merge_values(pod, {"metadata": triggers(self.leading_hooks[0])})

    @property
    def timeout_seconds(self) -> int:
        return self.leading_hooks[0].seconds

    def hook_for(self, pod: Json, namespace: str) -> Hook | None:
        """The first webhook that the pod reaches. Any namespace but kube-system is taken to opt in."""
        for hook in self.pod_hooks:
            labels = {} if namespace == "kube-system" else labels_meeting(hook.entry.get("namespaceSelector") or {})
            if not hook.may_see(Namespace(namespace, labels | {NAME_LABEL: namespace}), pod):
                continue
            if (
                hook.entry.get("matchConditions")
                and self.meets_conditions
                and not self.meets_conditions(hook, pod, namespace)
            ):
                continue
            return hook
        return None


EVERY_POD = Registration(
    (
        Hook(
            "probe",
            {
                "name": "probed.podconform.io",
                "admissionReviewVersions": ["v1"],
                "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
                "sideEffects": "NoneOnDryRun",
                "failurePolicy": "Fail",  # so that the API server says why a call failed
                "reinvocationPolicy": "IfNeeded",
            },
        ),
    )
)


def read_registration(file: Path, url: str) -> Registration:
    """If some of the file's webhooks have the URL's path, the others are left out. Other kinds are skipped."""
    hooks = [hook for document in read_items(file) for hook in _hooks_in(document)]
    if not hooks:
        raise CannotTell(f"{file} holds no {MUTATING} with a webhook")
    here = [hook for hook in hooks if path_of(hook.entry).rstrip("/") == urlsplit(url).path.rstrip("/")] or hooks
    left_out = tuple(hook.name for hook in hooks if hook not in here and is_mutator(hook.entry))
    registration = Registration(tuple(here), file, left_out)
    if not registration.leading_hooks:
        raise CannotTell(f"{file}: no rule of {', '.join(hook.name for hook in here)} matches a new pod or workload")
    return registration


def _hooks_in(document: Document) -> list[Hook]:
    obj = document.value
    if dig(obj, "kind") != MUTATING:
        return []
    document.expect_one_meaning("webhooks")
    if str(obj.get("apiVersion")).endswith("/v1beta1") and isinstance(obj.get("webhooks"), list):
        obj["webhooks"] = [_BETA_DEFAULTS | hook if isinstance(hook, dict) else hook for hook in obj["webhooks"]]
    if found := _mismatch(obj, {"webhooks?": [_WEBHOOK]}, ()):
        raise CannotTell(f"{document.where(*found[0])}: {'.'.join(map(str, found[0]))!r} {found[1]}")
    hooks = []
    for index, entry in enumerate(obj.get("webhooks") or []):
        if problem := _problem_with(entry):
            raise CannotTell(f"{document.where('webhooks', index)}: {entry['name']} {problem}")
        hooks.append(Hook(str(dig(obj, "metadata", "name", default="probe")), entry))
    return hooks


def _mismatch(value: Any, shape: Any, at: Location) -> tuple[Location, str] | None:
    kind: type = shape if isinstance(shape, type) else type(shape)
    if not issubclass(type(value), kind):
        return at, "is missing" if value is None else f"must be {_KIND_WORDS[kind]}"
    children: list[tuple[Any, Any, Any]] = []
    if isinstance(shape, list):
        children = [(index, item, shape[0]) for index, item in enumerate(value)]
    elif isinstance(shape, dict) and "*" in shape:
        children = [(key, item, shape["*"]) for key, item in value.items()]
    elif isinstance(shape, dict):
        present = [(key, name) for key in shape if (name := key.rstrip("?")) == key or value.get(name) is not None]
        children = [(name, value.get(name), shape[key]) for key, name in present]
    return next(filter(None, (_mismatch(child, inner, (*at, step)) for step, child, inner in children)), None)


def _problem_with(entry: Json) -> str:
    if not set(entry["admissionReviewVersions"]).intersection(REVIEW_VERSIONS):
        return "has neither v1 nor v1beta1 in admissionReviewVersions"
    for selector in ("namespaceSelector", "objectSelector"):
        for expression in dig(entry, selector, "matchExpressions") or []:
            operators = ("In", "NotIn") if expression.get("values") else ("Exists", "DoesNotExist")
            if expression["operator"] not in operators:
                return f"needs In or NotIn with values, or Exists or DoesNotExist with none, in its {selector}"
    return ""
