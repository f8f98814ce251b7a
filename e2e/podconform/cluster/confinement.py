"""What a chart's objects must become in a cluster that is not ours, and which charts cannot be made safe there."""

from collections.abc import Iterator, Mapping, Sequence

from podconform.common import selectors
from podconform.common.objects import Json, dig, labels_of, merge_values, name_of, title_of
from podconform.review.hooks import CONFIGURATION_KINDS, sees_new_pods

# On everything that the suite creates, with the run's id as its value.
RUN_LABEL = "podconform.io/run"
POLICIES = ("MutatingAdmissionPolicy", "ValidatingAdmissionPolicy")

_WRITE = ("create", "update", "patch")
_ADMISSION = "webhookconfigurations", "admissionpolicies", "admissionpolicybindings"
_WORKLOADS = "deployments", "daemonsets", "statefulsets", "replicasets"
_REWRITES = (
    "so it could have a webhook or policy see everyone's pods"
    " (if it only sets its caBundle, have Helm or cert-manager do that, and drop the right)"
)
_GAINS = "so it could give itself the right to have a webhook see everyone's pods"
_BORROWS = "so it could act as another account, and have a webhook see everyone's pods"
# The cluster-wide rights that undo `confined`: the group, resources and verbs, and why.
_WIDENING: list[tuple[str, Sequence[str], Sequence[str], str]] = [
    (
        "admissionregistration.k8s.io",
        [a + b for a in ("mutating", "validating") for b in _ADMISSION],
        _WRITE,
        _REWRITES,
    ),
    ("rbac.authorization.k8s.io", ["clusterroles", "roles"], ["escalate", "bind"], _GAINS),
    ("", ["users", "groups", "serviceaccounts"], ["impersonate"], _GAINS),
    ("certificates.k8s.io", ["signers"], ["approve"], _BORROWS),
    ("", ["serviceaccounts/token"], ["create"], _BORROWS),
    ("", ["secrets"], ["get", "list", "watch", *_WRITE], _BORROWS),
    ("", ["pods/exec", "pods/attach", "nodes/proxy"], ["get", "create"], _BORROWS),
    ("", ["pods", "pods/ephemeralcontainers", "replicationcontrollers"], _WRITE, _BORROWS),
    ("apps", _WORKLOADS, _WRITE, _BORROWS),
    ("batch", ["jobs", "cronjobs"], _WRITE, _BORROWS),
]
# A chart names its own Secret or workload. But its own configuration or role is just the one that it must not change.
_SAFE_BY_NAME = {"secrets", *_WORKLOADS, "jobs", "cronjobs"}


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
    if obj["kind"] in POLICIES:
        return merge_values(obj, {"spec": conditions_of(obj.get("spec") or {})})
    return obj


def is_foreign(obj: Json, chart_objects: Sequence[Json], run_id: str) -> bool:
    """Whether it would land in a namespace that neither the run nor the chart makes."""
    namespace = dig(obj, "metadata", "namespace")
    own = [name_of(other) for other in chart_objects if other["kind"] == "Namespace"]
    return bool(namespace) and namespace not in own and not str(namespace).startswith(namespace_prefix(run_id))


def hazards(manifest: Sequence[Json], hooks: Sequence[Json], run_id: str, roles: Sequence[Json]) -> Iterator[str]:
    """Ways in which a chart would get past `confined`, in a cluster with these ClusterRoles.

    Helm 3 shows a post-renderer no hooks.
    """
    for hook in hooks:
        if hook["kind"] in (*CONFIGURATION_KINDS, *POLICIES) or is_foreign(hook, manifest, run_id):
            yield f"its {title_of(hook)} is a Helm hook, which cannot be kept to the suite's namespaces"
    objects = [*manifest, *hooks]
    policies = {(f"{obj['kind']}Binding", name_of(obj)) for obj in manifest if obj["kind"] in POLICIES}
    for obj in objects:
        is_binding = obj["kind"] in (f"{kind}Binding" for kind in POLICIES)
        if is_binding and (obj["kind"], dig(obj, "spec", "policyName")) not in policies:
            yield f"its {title_of(obj)} binds a policy that is not the chart's, and so would apply to everyone's pods"
    for role in _granted(objects, roles):
        if right := next((right for rule in role.get("rules") or [] for right in _widening(rule)), None):
            yield f"the {title_of(role)} lets it {right}"


def twins(manifest: Sequence[Json], installed: Sequence[Json], namespace_labels: Mapping[str, str]) -> Iterator[str]:
    """Installed copies of the chart's webhooks that would mutate the suite's pods, controls included."""
    ours = [obj for obj in manifest if obj["kind"] == CONFIGURATION_KINDS[0]]
    names = {webhook["name"] for obj in ours for webhook in obj.get("webhooks") or []}
    for configuration in installed:
        for webhook in configuration.get("webhooks") or []:
            selected = selectors.matches(webhook.get("namespaceSelector") or {}, namespace_labels)
            if webhook["name"] in names and sees_new_pods(webhook) and selected:
                yield f"{webhook['name']} of {title_of(configuration)}"


def sole_parameters(manifest: Sequence[Json], installed: Sequence[Json]) -> Iterator[str]:
    """Policies whose built-in kind of parameter no installed policy has.

    When the last such policy goes, the API server stops watching that kind until it is restarted.
    """
    held = [(obj["kind"], dig(obj, "spec", "paramKind")) for obj in installed if obj["kind"] in POLICIES]
    for obj in manifest:
        if obj["kind"] in POLICIES and (kind := dig(obj, "spec", "paramKind")) and (obj["kind"], kind) not in held:
            group = str(kind.get("apiVersion")).rpartition("/")[0]
            if "." not in group or group.endswith(".k8s.io"):
                yield (
                    f"once its {title_of(obj)} is removed, no policy could read a {kind.get('kind')}"
                    " until the API server is restarted"
                )


def _granted(objects: Sequence[Json], installed: Sequence[Json]) -> list[Json]:
    """The ClusterRoles that a chart may hold in the whole cluster. A RoleBinding gives one only in its namespace."""

    def bound_by(kind: str) -> set[str]:
        references = (dig(obj, "roleRef", default={}) for obj in objects if obj["kind"] == kind)
        return {dig(ref, "name") for ref in references if dig(ref, "kind") != "Role"}

    own = [obj for obj in objects if obj["kind"] == "ClusterRole"]
    # One that the chart does not bind at all may be bound already, or be gathered into a role that is.
    names = bound_by("ClusterRoleBinding") | ({dig(role, "metadata", "name") for role in own} - bound_by("RoleBinding"))
    roles = [*own, *installed]
    granted = [role for role in roles if dig(role, "metadata", "name") in names]
    for role in granted:  # which grows by those that each one gathers
        for selector in dig(role, "aggregationRule", "clusterRoleSelectors", default=[]):
            granted += [r for r in roles if selectors.matches(selector, labels_of(r)) and r not in granted]
    return granted


def _widening(rule: Json) -> Iterator[str]:
    def allows(key: str, *wanted: str) -> bool:
        return any(word in ("*", *wanted) for word in dig(rule, key, default=[]))

    for group, resources, verbs, why in _WIDENING:
        for resource in resources if allows("apiGroups", group) else ():
            is_named = resource in _SAFE_BY_NAME and dig(rule, "resourceNames")
            if not is_named and allows("resources", resource, f"*/{resource.partition('/')[2]}"):
                yield from (f"{verb} {resource}, {why}" for verb in verbs if allows("verbs", verb))
