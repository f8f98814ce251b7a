"""What a chart's objects must become in a cluster that is not ours, and which charts cannot be made safe there."""

from collections.abc import Iterator, Mapping, Sequence

from podconform.common import selectors
from podconform.common.objects import Json, dig, merge_values, name_of, title_of
from podconform.review.hooks import CONFIGURATION_KINDS, sees_new_pods

# On everything that the suite creates, with the run's id as its value.
RUN_LABEL = "podconform.io/run"
_POLICIES = ("MutatingAdmissionPolicy", "ValidatingAdmissionPolicy")


def namespace_prefix(run_id: str) -> str:
    """The name of every namespace of one run starts with this."""
    return f"podconform-{run_id}-"


def namespace_named(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def confined(obj: Json, run_id: str) -> Json:
    """Webhooks and policies that are asked only about the run's namespaces. Any other object is returned itself.

    A match condition leaves the chart's own selectors for the checks to judge, and also shuts out cluster-wide objects,
    which a namespace selector lets through. The API server counts calls by name, so each webhook gets one of its own.
    """
    prefix = namespace_prefix(run_id)
    condition = {
        "name": "podconform.io/own-namespaces",
        "expression": f"has(request.namespace) && request.namespace.startsWith('{prefix}')",
    }

    def conditions_of(holder: Json) -> Json:
        return {"matchConditions": [condition, *dig(holder, "matchConditions", default=[])]}

    if obj["kind"] in CONFIGURATION_KINDS:
        webhooks = obj.get("webhooks") or []
        return obj | {"webhooks": [w | conditions_of(w) | {"name": f"{run_id}.{w['name']}"} for w in webhooks]}
    if obj["kind"] in _POLICIES:
        return merge_values(obj, {"spec": conditions_of(obj.get("spec") or {})})
    return obj


def is_foreign(obj: Json, chart_objects: Sequence[Json], run_id: str) -> bool:
    """Whether it would land in a namespace that neither the run nor the chart makes."""
    namespace = dig(obj, "metadata", "namespace")
    own = [name_of(other) for other in chart_objects if other["kind"] == "Namespace"]
    return bool(namespace) and namespace not in own and not str(namespace).startswith(namespace_prefix(run_id))


def hazards(manifest: Sequence[Json], hooks: Sequence[Json], run_id: str) -> Iterator[str]:
    """Ways in which a chart would get past `confined`. Helm 3 shows a post-renderer no hooks."""
    for hook in hooks:
        if hook["kind"] in (*CONFIGURATION_KINDS, *_POLICIES) or is_foreign(hook, manifest, run_id):
            yield f"its {title_of(hook)} is a Helm hook, which cannot be kept to the suite's namespaces"
    for obj in (*manifest, *hooks):
        if _may_register_webhooks(obj):
            yield f"its {title_of(obj)} lets it register webhooks by itself, and those would see everyone's pods"


def twins(manifest: Sequence[Json], installed: Sequence[Json], namespace_labels: Mapping[str, str]) -> Iterator[str]:
    """Installed copies of the chart's webhooks that would mutate the suite's pods, controls included."""
    ours = [obj for obj in manifest if obj["kind"] == CONFIGURATION_KINDS[0]]
    names = {webhook["name"] for obj in ours for webhook in obj.get("webhooks") or []}
    for configuration in installed:
        for webhook in configuration.get("webhooks") or []:
            selected = selectors.matches(webhook.get("namespaceSelector") or {}, namespace_labels)
            if webhook["name"] in names and sees_new_pods(webhook) and selected:
                yield f"{webhook['name']} of {title_of(configuration)}"


def _may_register_webhooks(obj: Json) -> bool:
    if obj["kind"] == "ClusterRoleBinding":
        return bool(dig(obj, "roleRef", "name") == "cluster-admin")
    resources = {"*", *(f"{kind.lower()}s" for kind in CONFIGURATION_KINDS)}
    return obj["kind"] == "ClusterRole" and any(
        {"*", "admissionregistration.k8s.io"} & {*dig(rule, "apiGroups", default=[])}
        and resources & {*dig(rule, "resources", default=[])}
        and {"*", "create"} & {*dig(rule, "verbs", default=[])}
        for rule in obj.get("rules") or []
    )
