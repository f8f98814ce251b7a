"""Kubernetes' good practices for admission webhooks, as rules on plain data.

A breach is a MUST when it stops the webhook from working or can stop or take over the cluster. All else is advice.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto

from cryptography import x509

from podconform.common import selectors
from podconform.common.objects import Json, dig, title_of
from podconform.common.text import abridged
from podconform.review.hooks import fails_closed, intercepts, own_conditions, sees_new_pods
from podconform.review.trust import read_bundle

LONGEST_TIMEOUT = 10  # seconds; the API's default
EXPIRY_NOTICE = timedelta(days=28)  # cert-manager's defaults renew with 30 days left
_NO_REVIEWS_FROM = 37  # that Kubernetes sends none to a webhook
NODE_LEASES = "kube-node-lease"

Labels = Mapping[str, str]

_READ = {"get", "list", "watch"}
_WRITE = {"create", "update", "patch"}
# Rights to run code in any pod or to act as any account, by API group, resources and verbs. kube-system is enough for
# these, as its accounts can grant any right.
_TAKEOVER_IN_KUBE_SYSTEM = (
    ("", {"pods", "pods/ephemeralcontainers", "replicationcontrollers"}, _WRITE),
    ("apps", {"daemonsets", "deployments", "replicasets", "statefulsets"}, _WRITE),
    ("batch", {"cronjobs", "jobs"}, _WRITE),
    ("", {"pods/attach", "pods/exec"}, {"create", "get"}),  # a WebSocket starts with a GET
    ("", {"secrets", "serviceaccounts/token"}, {"create"}),  # a new Secret can ask for any account's token
    ("", {"serviceaccounts"}, {"impersonate"}),
    ("rbac.authorization.k8s.io", {"clusterroles", "roles"}, {"bind", "escalate"}),
)
_TAKEOVER = (
    *_TAKEOVER_IN_KUBE_SYSTEM,
    ("", {"groups", "users"}, {"impersonate"}),
    ("", {"nodes/proxy"}, {"create", "get"}),
    ("certificates.k8s.io", {"signers"}, {"approve"}),
)
# A rule that is limited to these names is not limited.
_ALMIGHTY = {"cluster-admin", "system:masters", "kubernetes.io/kube-apiserver-client", "kubernetes.io/*"}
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
        advice = "matchPolicy is Exact, so an API version that no rule names would pass it by; use Equivalent"
        yield Finding(Rule.MATCH_POLICY, Level.ADVICE, advice)
    if (effects := webhook.get("sideEffects")) == "NoneOnDryRun":
        advice = "sideEffects is NoneOnDryRun, and what it changes stays when a later step refuses the request"
        yield Finding(Rule.SIDE_EFFECTS, Level.ADVICE, f"{advice}; change nothing else and use None")
    elif effects != "None":
        yield Finding(Rule.SIDE_EFFECTS, Level.MUST, f"sideEffects is {effects}, which fails every dry run; use None")
    if webhook.get("reinvocationPolicy") != "IfNeeded":
        advice = "reinvocationPolicy is Never, so it misses what later webhooks add; once idempotent, use IfNeeded"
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
    webhook: Json, node_lease_labels: Labels, ask: Callable[[str, list[str]], Reach] | None = None, minor: int = 0
) -> Iterator[Finding]:
    """Nodes live by their Leases, and authentication and authorization by their reviews."""
    for group, resource, namespaced, operations in (
        ("coordination.k8s.io", "leases", True, ("CREATE", "UPDATE")),
        ("authentication.k8s.io", "tokenreviews", False, ("CREATE",)),
        ("authorization.k8s.io", "subjectaccessreviews", False, ("CREATE",)),
    ):
        matched = [op for op in operations if intercepts(webhook, op, group, resource, namespaced=namespaced)]
        if not matched or (resource.endswith("reviews") and minor >= _NO_REVIEWS_FROM):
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
    if not (certificates := read_bundle(ca_bundle)):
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
        yield Finding(Rule.CA_BUNDLE, Level.ADVICE, f"{what} expires on {end:%Y-%m-%d %H:%M} UTC; does it get renewed?")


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
        held = f"its ServiceAccount {account} may {_deed(rule)} {where} ({source})"
        if right := next(_takeovers(rule, namespace), None):
            yield Finding(Rule.PRIVILEGES, Level.MUST, f"{held}; {right} is enough to take over the cluster")
        elif _is_broad(rule, cluster_wide=not namespace):
            yield Finding(Rule.PRIVILEGES, Level.ADVICE, held)


def _parts(rule: Json) -> tuple[set[str], ...]:
    return tuple({*(rule.get(key) or [])} for key in ("verbs", "apiGroups", "resources", "resourceNames"))


def _takeovers(rule: Json, namespace: str | None) -> Iterator[str]:
    verbs, groups, resources, names = _parts(rule)
    if (namespace and namespace != "kube-system") or (names and not names & _ALMIGHTY):
        return
    for group, kinds, deeds in _TAKEOVER_IN_KUBE_SYSTEM if namespace else _TAKEOVER:
        for kind, deed in itertools.product(sorted(kinds), sorted(deeds)):
            if groups & {group, "*"} and verbs & {deed, "*"} and resources & {kind, "*", f"*/{kind.partition('/')[2]}"}:
                yield f"`{deed}` on {kind}"


def _is_broad(rule: Json, *, cluster_wide: bool) -> bool:
    verbs, groups, resources, names = _parts(rule)
    if not resources or names:
        return False
    writes = verbs - _READ and groups - _HARMLESS_GROUPS and resources != {"events"}
    reads_secrets = verbs & _READ and groups & {"", "*"} and resources & {"secrets", "*"}
    return bool(verbs & {"*", "bind", "escalate", "impersonate"} or (cluster_wide and (writes or reads_secrets)))


def _deed(rule: Json) -> str:
    verbs, groups, resources, names = _parts(rule)
    every = (
        "every resource" if "*" in groups else f"every resource of {abridged([g or 'core' for g in sorted(groups)])}"
    )
    what = ", ".join(sorted(names)) or (every if "*" in resources else ", ".join(sorted(resources)))
    if "*" in verbs:
        return f"do anything to {what}"
    return f"{', '.join(sorted(verbs - _READ)) or 'read'} {what}"
