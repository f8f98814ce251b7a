"""What a webhook's ServiceAccount may do beyond what a webhook needs."""

from collections.abc import Iterator

from podconform.core.best_practices import Finding, Level, Rule
from podconform.core.objects import Json, dig, title_of

_READ = {"get", "list", "watch"}
_ESCALATE = {"bind", "escalate", "impersonate"}
_ESCALATED_THROUGH = {"clusterroles", "roles", "users", "groups", "serviceaccounts"}
_ALMIGHTY = {"cluster-admin", "system:masters"}  # a rule that is limited to these names is not limited
# Creating these stores nothing, or nothing that another workload relies on.
_HARMLESS_GROUPS = {"authentication.k8s.io", "authorization.k8s.io", "events.k8s.io"}


def service_account_groups(namespace: str) -> list[str]:
    return ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]


def binds(binding: Json, namespace: str, account: str) -> bool:
    """Whether a RoleBinding or ClusterRoleBinding names the account, its user name or one of its groups."""
    groups = service_account_groups(namespace)
    names = {("User", f"system:serviceaccount:{namespace}:{account}"), *(("Group", group) for group in groups)}
    return any(
        (subject.get("namespace") or dig(binding, "metadata", "namespace"), subject["name"]) == (namespace, account)
        if subject["kind"] == "ServiceAccount"
        else (subject["kind"], subject["name"]) in names
        for subject in binding.get("subjects") or []
    )


def of_grant(account: str, binding: Json, role: Json) -> Iterator[Finding]:
    namespace = dig(binding, "metadata", "namespace")
    where = f"in {namespace}" if namespace else "in the whole cluster"
    source = f"{title_of(role)}, by {title_of(binding)}"
    for rule in role.get("rules") or []:
        if excess := _excess(rule, cluster_wide=not namespace):
            level, deed = excess
            yield Finding(Rule.PRIVILEGES, level, f"its ServiceAccount {account} may {deed} {where} ({source})")


def _excess(rule: Json, *, cluster_wide: bool) -> tuple[Level, str] | None:
    verbs, groups, resources = ({*(rule.get(key) or [])} for key in ("verbs", "apiGroups", "resources"))
    names = {*(rule.get("resourceNames") or [])}
    if not resources or (names and not (names & _ALMIGHTY and verbs & {"*", *_ESCALATE})):
        return None
    grave = Level.MUST if cluster_wide else Level.ADVICE
    what = ", ".join(sorted(names)) or ("every resource" if "*" in resources else ", ".join(sorted(resources)))
    is_admin = "*" in resources and groups & {"*", "", "rbac.authorization.k8s.io"}
    if "*" in verbs:
        return grave if is_admin or resources & _ESCALATED_THROUGH else Level.ADVICE, f"do anything to {what}"
    if verbs & _ESCALATE:
        return grave, f"{', '.join(sorted(verbs & _ESCALATE))} {what}"
    if cluster_wide and is_admin and verbs - _READ:
        return grave, f"{', '.join(sorted(verbs - _READ))} {what}"
    if cluster_wide and verbs & _READ and groups & {"", "*"} and resources & {"secrets", "*"}:
        return Level.ADVICE, "read every Secret"
    if cluster_wide and verbs - _READ and groups - _HARMLESS_GROUPS and resources != {"events"}:
        return Level.ADVICE, f"{', '.join(sorted(verbs - _READ))} {what}"
    return None
