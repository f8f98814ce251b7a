"""Kubernetes' good practices for admission webhooks, as rules on plain data.

A breach is a MUST when it stops the webhook from working or can stop the cluster. All else is advice.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto

from cryptography import x509

from podconform.common import selectors
from podconform.common.objects import Json, dig, title_of
from podconform.review.hooks import fails_closed, intercepts, own_conditions, sees_new_pods

LONGEST_TIMEOUT = 10  # seconds; the API's default
EXPIRY_NOTICE = timedelta(days=28)  # cert-manager's defaults renew with 30 days left
NODE_LEASES = "kube-node-lease"

Labels = Mapping[str, str]

_READ = {"get", "list", "watch"}
_ESCALATE = {"bind", "escalate", "impersonate"}
_ESCALATED_THROUGH = {"clusterroles", "roles", "users", "groups", "serviceaccounts"}
_ALMIGHTY = {"cluster-admin", "system:masters"}  # a rule that is limited to these names is not limited
# Creating these stores nothing, or nothing that another workload relies on.
_HARMLESS_GROUPS = {"authentication.k8s.io", "authorization.k8s.io", "events.k8s.io"}


class Rule(StrEnum):
    TIMEOUT = "timeout"
    BACKENDS = "backends"
    NAMESPACES = "namespaces"
    SYSTEM_OBJECTS = "system-objects"
    MATCH_POLICY = "match-policy"
    SIDE_EFFECTS = "side-effects"
    REINVOCATION_POLICY = "reinvocation-policy"
    FAILURE_POLICY = "failure-policy"
    CA_BUNDLE = "ca-bundle"
    PRIVILEGES = "privileges"


class Level(StrEnum):
    MUST = "MUST"
    ADVICE = "advice"
    UNCHECKED = "could not check"


class Reach(Enum):
    """Of the requests that the cluster or the webhook depends on, those that its match conditions select."""

    NONE = auto()
    SOME = auto()  # others like them, or it depends on who asks
    ALL = auto()


@dataclass(frozen=True)
class Finding:
    rule: Rule
    level: Level
    message: str  # one line, which reads well after the webhook's name and a colon


def of_settings(webhook: Json) -> Iterator[Finding]:
    """An absent field has the API's default."""
    if (seconds := webhook.get("timeoutSeconds", 10)) > LONGEST_TIMEOUT:
        advice = f"timeoutSeconds is {seconds}, and a request waits that long when the webhook hangs"
        yield Finding(Rule.TIMEOUT, Level.ADVICE, f"{advice}; use {LONGEST_TIMEOUT} or less")
    if webhook.get("matchPolicy") == "Exact":
        advice = "matchPolicy is Exact, so a request in another API version passes it by; use Equivalent"
        yield Finding(Rule.MATCH_POLICY, Level.ADVICE, advice)
    if (effects := webhook.get("sideEffects")) == "NoneOnDryRun":
        advice = "sideEffects is NoneOnDryRun, and what it changes stays when a later step refuses the request"
        yield Finding(Rule.SIDE_EFFECTS, Level.ADVICE, f"{advice}; change nothing else and use None")
    elif effects != "None":
        yield Finding(Rule.SIDE_EFFECTS, Level.MUST, f"sideEffects is {effects}, which fails every dry run; use None")
    if webhook.get("reinvocationPolicy") != "IfNeeded":
        advice = "reinvocationPolicy is Never, so it misses what later webhooks add; use IfNeeded"
        yield Finding(Rule.REINVOCATION_POLICY, Level.ADVICE, advice)
    if fails_closed(webhook):
        advice = "failurePolicy is Fail, so requests are refused while it is down; use Ignore and validate the result"
        yield Finding(Rule.FAILURE_POLICY, Level.ADVICE, advice)


def of_backends(ready: int) -> Iterator[Finding]:
    if ready == 0:
        yield Finding(Rule.BACKENDS, Level.MUST, "its Service has no ready backend, so every call fails")
    elif ready == 1:
        yield Finding(Rule.BACKENDS, Level.ADVICE, "its Service has one ready backend; run two or more")


def of_namespace(
    webhook: Json, namespace: str, labels: Labels, pods: Sequence[Labels], ask: Callable[[], Reach] | None = None
) -> Iterator[Finding]:
    """For kube-system or the webhook's own namespace. `pods` are the labels of the pods there that it depends on.

    `ask` has an API server evaluate the match conditions.
    """
    if not (sees_new_pods(webhook) and _selects(webhook, "namespaceSelector", labels)):
        return
    if not any(_selects(webhook, "objectSelector", pod) for pod in pods or [{}]):
        return
    reach = Reach.ALL
    if own_conditions(webhook):
        reach = ask() if ask else Reach.SOME  # a condition may spare the pods that matter
    if reach == Reach.NONE:
        return
    if not ask and _conditions_mention(webhook, namespace):
        yield _left_to_conditions(Rule.NAMESPACES, f"pods in {namespace}")
    elif fails_closed(webhook):
        level = Level.MUST if reach == Reach.ALL else Level.ADVICE
        breach = f"under failurePolicy Fail it blocks pods in {namespace} while it is down"
        yield Finding(Rule.NAMESPACES, level, f"{breach}; exclude that namespace with namespaceSelector")
    else:
        advice = f"it is called for pods in {namespace}; exclude that namespace with namespaceSelector"
        yield Finding(Rule.NAMESPACES, Level.ADVICE, advice)


def of_system_objects(
    webhook: Json, node_lease_labels: Labels, ask: Callable[[str, list[str]], Reach] | None = None
) -> Iterator[Finding]:
    """Nodes live by their Leases, and authentication and authorization by their reviews."""
    for group, resource, namespaced, operations in (
        ("coordination.k8s.io", "leases", True, ("CREATE", "UPDATE")),
        ("authentication.k8s.io", "tokenreviews", False, ("CREATE",)),
        ("authorization.k8s.io", "subjectaccessreviews", False, ("CREATE",)),
    ):
        if not (
            matched := [op for op in operations if intercepts(webhook, op, group, resource, namespaced=namespaced)]
        ):
            continue
        reach = ask(resource, matched) if ask and own_conditions(webhook) else Reach.ALL
        if reach == Reach.NONE:
            continue
        if not ask and _conditions_mention(webhook, group, resource):
            yield _left_to_conditions(Rule.SYSTEM_OBJECTS, resource)
            continue
        spares_nodes = namespaced and not _selects(webhook, "namespaceSelector", node_lease_labels)
        is_spared = spares_nodes or reach == Reach.SOME or not _selects(webhook, "objectSelector", {})
        level = Level.ADVICE if is_spared else Level.MUST
        breach = f"its rules match {resource}.{group}, which the cluster itself depends on; name only what it mutates"
        yield Finding(Rule.SYSTEM_OBJECTS, level, breach)


def of_ca_bundle(webhook: Json, ca_bundle: bytes, now: datetime) -> Iterator[Finding]:
    if not ca_bundle.strip():
        if dig(webhook, "clientConfig", "service"):  # a URL may have a certificate from a public CA
            yield Finding(Rule.CA_BUNDLE, Level.MUST, "caBundle is empty, so nothing verifies its certificate")
        return
    try:
        certificates = x509.load_pem_x509_certificates(ca_bundle)
    except (ValueError, x509.InvalidVersion):
        yield Finding(Rule.CA_BUNDLE, Level.MUST, "caBundle holds no readable PEM certificate")
        return
    # During a rotation the bundle holds an old CA too, so the best one counts.
    best = max(certificates, key=lambda ca: (ca.not_valid_before_utc <= now, ca.not_valid_after_utc))
    yield from of_lifetime("the CA in caBundle", best, now)


def of_lifetime(what: str, certificate: x509.Certificate, now: datetime) -> Iterator[Finding]:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        yield Finding(Rule.CA_BUNDLE, Level.MUST, f"{what} is not valid until {start:%Y-%m-%d %H:%M} UTC")
    elif now > end:
        yield Finding(Rule.CA_BUNDLE, Level.MUST, f"{what} expired on {end:%Y-%m-%d %H:%M} UTC")
    elif end - now < EXPIRY_NOTICE:
        yield Finding(Rule.CA_BUNDLE, Level.ADVICE, f"{what} expires on {end:%Y-%m-%d %H:%M} UTC; renew it")


def _selects(webhook: Json, selector: str, labels: Labels) -> bool:
    return selectors.matches(webhook.get(selector) or {}, labels)


def _conditions_mention(webhook: Json, *words: str) -> bool:
    quoted = [f"{quote}{word}{quote}" for word in words for quote in "'\""]
    return any(word in condition["expression"] for condition in own_conditions(webhook) for word in quoted)


def _left_to_conditions(rule: Rule, what: str) -> Finding:
    return Finding(rule, Level.UNCHECKED, f"only its matchConditions may exclude {what}, and they are not evaluated")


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
