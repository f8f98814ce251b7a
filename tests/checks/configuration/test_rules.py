from datetime import UTC, datetime, timedelta

import pytest
import trustme

from podconform.deploy.bypass import condition_for
from podconform.review.practices import (
    Level,
    Reach,
    Rule,
    binds,
    of_backends,
    of_ca_bundle,
    of_grant,
    of_namespace,
    of_settings,
    of_system_objects,
)

NOW = datetime.now(UTC)
SYSTEM = {"kubernetes.io/metadata.name": "kube-system"}
NOT_SYSTEM = {
    "matchExpressions": [
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kube-node-lease"]}
    ]
}


def rule(group="", resource="pods", **more):
    return {"operations": ["CREATE"], "apiGroups": [group], "resources": [resource], **more}


def webhook(**changes):
    good = {"failurePolicy": "Ignore", "sideEffects": "None", "reinvocationPolicy": "IfNeeded", "rules": [rule()]}
    return good | {"clientConfig": {"service": {"name": "hook", "namespace": "home"}}} | changes


def condition(expression):
    return [{"name": "own", "expression": expression}]


def levels(findings):
    return [finding.level for finding in findings]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"timeoutSeconds": 10}, []),
        ({"timeoutSeconds": 11}, [(Rule.TIMEOUT, Level.ADVICE)]),
        ({"matchPolicy": "Exact"}, [(Rule.MATCH_POLICY, Level.ADVICE)]),
        ({"sideEffects": "NoneOnDryRun"}, [(Rule.SIDE_EFFECTS, Level.ADVICE)]),
        ({"sideEffects": "Unknown"}, [(Rule.SIDE_EFFECTS, Level.MUST)]),
        ({"reinvocationPolicy": "Never"}, [(Rule.REINVOCATION_POLICY, Level.ADVICE)]),
        ({"failurePolicy": "Fail"}, [(Rule.FAILURE_POLICY, Level.ADVICE)]),
    ],
)
def test_settings(changes, expected):
    assert [(found.rule, found.level) for found in of_settings(webhook(**changes))] == expected


def test_backends():
    assert [levels(of_backends(ready)) for ready in (0, 1, 2)] == [[Level.MUST], [Level.ADVICE], []]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [Level.MUST]),
        ({"matchConditions": [condition_for("it")]}, [Level.MUST]),
        ({"failurePolicy": "Ignore"}, [Level.ADVICE]),
        ({"matchConditions": condition("has(object.spec.volumes)")}, [Level.ADVICE]),
        ({"matchConditions": condition("request.namespace != 'kube-system'")}, [Level.UNCHECKED]),
        ({"namespaceSelector": NOT_SYSTEM}, []),
        ({"objectSelector": {"matchLabels": {"inject": "true"}}}, []),
        ({"rules": [rule("example.com", "widgets")]}, []),
    ],
)
def test_kube_system_under_fail(changes, expected):
    hook = webhook(**{"failurePolicy": "Fail", **changes})

    assert levels(of_namespace(hook, "kube-system", SYSTEM, [])) == expected


@pytest.mark.parametrize(
    ("reach", "expected"), [(Reach.NONE, []), (Reach.SOME, [Level.ADVICE]), (Reach.ALL, [Level.MUST])]
)
def test_the_api_servers_word_on_a_condition_counts_and_not_its_text(reach, expected):
    rules = [rule("", "pods"), rule("*", "leases")]
    hook = webhook(failurePolicy="Fail", rules=rules, matchConditions=condition("'kube-system' != 'leases'"))

    assert levels(of_namespace(hook, "kube-system", SYSTEM, [], lambda: reach)) == expected
    assert levels(of_system_objects(hook, {}, lambda *_: reach)) == expected


def test_an_object_selector_spares_its_own_pods_only_if_they_carry_the_label():
    selector = {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}
    hook = webhook(failurePolicy="Fail", objectSelector=selector)

    assert levels(of_namespace(hook, "home", {}, [{"skip": ""}])) == []
    assert levels(of_namespace(hook, "home", {}, [{"app": "hook"}])) == [Level.MUST]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"rules": [rule("*", "*")]}, [Level.MUST] * 3),
        ({"rules": [rule("*", "*/*", scope="Namespaced")]}, [Level.MUST]),
        ({"rules": [rule("*", "*")], "namespaceSelector": NOT_SYSTEM}, [Level.ADVICE, Level.MUST, Level.MUST]),
        ({"rules": [rule("", "*")]}, []),
        ({"rules": [rule("*", "leases")], "matchConditions": condition('r != "leases"')}, [Level.UNCHECKED]),
    ],
)
def test_leases_and_reviews(changes, expected):
    labels = {"kubernetes.io/metadata.name": "kube-node-lease"}

    assert levels(of_system_objects(webhook(**changes), labels)) == expected


def test_from_1_37_on_no_review_reaches_a_webhook():
    hook = webhook(rules=[rule("authentication.k8s.io", "tokenreviews")])

    assert [levels(of_system_objects(hook, {}, minor=minor)) for minor in (36, 37)] == [[Level.MUST], []]


def valid(start, end):
    days = {"not_before": NOW + timedelta(days=start), "not_after": NOW + timedelta(days=end)}
    return trustme.CA().issue_cert("ca.example", **days).cert_chain_pems[0].bytes()


@pytest.mark.parametrize(
    ("lifetimes", "expected"),
    [
        ([(-1, 29)], []),
        ([(-1, 27)], [Level.ADVICE]),
        ([(-9, -1)], [Level.MUST]),
        ([(1, 99)], [Level.MUST]),
        ([(-9, -1), (-1, 99)], []),
        ([(-9, 5), (9, 99)], [Level.ADVICE]),
        ([], [Level.MUST]),
    ],
)
def test_the_ca_bundle(lifetimes, expected):
    bundle = b"".join(valid(*lifetime) for lifetime in lifetimes)

    assert levels(of_ca_bundle(webhook(), bundle, NOW)) == expected


def test_a_url_needs_no_bundle_but_not_a_broken_one():
    by_url = webhook(clientConfig={"url": "https://hook.example"})

    assert levels(of_ca_bundle(by_url, b"", NOW)) == []
    assert levels(of_ca_bundle(by_url, b"\xffnot PEM", NOW)) == [Level.MUST]


@pytest.mark.parametrize(
    ("namespace", "group", "resource", "verb", "expected"),
    [
        (None, "*", "*", "*", [Level.MUST]),
        ("home", "*", "*", "*", [Level.ADVICE]),
        (None, "", "users", "impersonate", [Level.MUST]),
        (None, "", "secrets", "*", [Level.MUST]),
        (None, "", "pods", "create", [Level.MUST]),
        (None, "apps", "daemonsets", "patch", [Level.MUST]),
        (None, "", "*/exec", "create", [Level.MUST]),
        (None, "", "nodes/proxy", "get", [Level.MUST]),
        (None, "", "serviceaccounts/token", "create", [Level.MUST]),
        ("kube-system", "batch", "jobs", "create", [Level.MUST]),
        ("kube-system", "", "nodes/proxy", "get", []),
        ("home", "", "secrets", "create", []),
        (None, "example.com", "*", "*", [Level.ADVICE]),
        (None, "apps", "deployments/scale", "update", [Level.ADVICE]),
        (None, "admissionregistration.k8s.io", "mutatingwebhookconfigurations", "patch", [Level.ADVICE]),
        (None, "", "secrets", "list", [Level.ADVICE]),
        (None, "", "pods", "delete", [Level.ADVICE]),
        ("home", "", "secrets", "update", []),
        (None, "", "persistentvolumes", "watch", []),
        (None, "", "events", "create", []),
        (None, "authorization.k8s.io", "selfsubjectaccessreviews", "create", []),
    ],
)
def test_privileges(namespace, group, resource, verb, expected):
    binding = {"kind": "RoleBinding", "metadata": {"name": "b", "namespace": namespace}}
    rules = [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}, {"nonResourceURLs": ["*"]}]
    role = {"kind": "ClusterRole", "metadata": {"name": "r"}, "rules": rules}

    assert levels(of_grant("hook", binding, role)) == expected


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ({"kind": "ServiceAccount", "name": "hook"}, True),
        ({"kind": "ServiceAccount", "name": "hook", "namespace": "other"}, False),
        ({"kind": "User", "name": "system:serviceaccount:home:hook"}, True),
        ({"kind": "Group", "name": "system:serviceaccounts:home"}, True),
        ({"kind": "User", "name": "hook"}, False),
    ],
)
def test_who_a_binding_names(subject, expected):
    assert binds({"metadata": {"namespace": "home"}, "subjects": [subject]}, "home", "hook") is expected


@pytest.mark.parametrize(
    "rule",
    [
        {"verbs": ["bind"], "resources": ["clusterroles"], "resourceNames": ["cluster-admin"]},
        {"verbs": ["impersonate"], "resources": ["groups"], "resourceNames": ["system:masters"]},
        {"verbs": ["*"], "resources": ["serviceaccounts"]},
        {"verbs": ["get", "create", "patch"], "resources": ["*"]},
    ],
)
def test_a_roundabout_way_to_own_the_cluster_fails(rule):
    binding = {"kind": "ClusterRoleBinding", "metadata": {"name": "hook"}}
    role = {"kind": "ClusterRole", "metadata": {"name": "hook"}, "rules": [rule | {"apiGroups": ["*"]}]}

    assert [finding.level for finding in of_grant("hook", binding, role)] == [Level.MUST]
