"""What the existing provider does to a chart, and to the suite's own pods."""

import os
import subprocess
import sys

import pytest

from podconform.cluster.confinement import hazards, sole_parameters
from podconform.cluster.existing import SourceImages
from podconform.deploy.post_renderer import post_render
from podconform.linstor import simulator
from podconform.tools.helm import objects_in

UNTOUCHED = "# a comment\nkind: ConfigMap\nmetadata: {name: a, namespace: podconform-run-1}\ndata: {mode: 0o17}\n"
CONFIGURATION = """\
kind: List
items:
  - kind: ValidatingWebhookConfiguration
    metadata: {name: a, labels: {answer: "y", size: "1e3"}}
    webhooks: [{name: a.example.com, namespaceSelector: {matchLabels: {a: b}}, matchConditions: [{name: own}]}]
"""


def test_a_webhook_keeps_its_selectors_and_gains_a_condition_and_a_name():
    rendered = post_render(f"---\n{UNTOUCHED}--- # next\r\n{CONFIGURATION}", "run")

    (webhook,) = objects_in(rendered)[1]["webhooks"]
    assert UNTOUCHED in rendered
    assert '"y"' in rendered and '"1e3"' in rendered
    assert (webhook["name"], webhook["namespaceSelector"]) == ("run.a.example.com", {"matchLabels": {"a": "b"}})
    assert [condition["name"] for condition in webhook["matchConditions"]] == ["podconform.io/own-namespaces", "own"]


def test_only_objects_for_the_runs_or_the_charts_own_namespaces_are_kept():
    documents = [f"kind: Role\nmetadata: {{name: {n}, namespace: {n}}}" for n in ("kube-system", "own")]

    rendered = post_render("\n---\n".join([*documents, "kind: Namespace\nmetadata: {name: own}"]), "run")

    assert [obj["metadata"]["name"] for obj in objects_in(rendered)] == ["own", "own"]


ADMISSION, RBAC = "admissionregistration.k8s.io", "rbac.authorization.k8s.io"


def role(verb, group=ADMISSION, resource="mutatingwebhookconfigurations", **more):
    rule = {"apiGroups": [group], "resources": [resource], "verbs": ["watch" if group else "delete", verb]}
    return {"kind": "ClusterRole", "metadata": {"name": "a"}, "rules": [rule | more]}


def binding(name, kind="ClusterRoleBinding"):
    return {"kind": kind, "metadata": {"name": "b"}, "roleRef": {"kind": "ClusterRole", "name": name}}


def gathering(name, label):
    selectors = [{"matchLabels": {label: "true"}}]
    return {"kind": "ClusterRole", "metadata": {"name": name}, "aggregationRule": {"clusterRoleSelectors": selectors}}


def policy_binding(name):
    return {"kind": "MutatingAdmissionPolicyBinding", "metadata": {"name": "b"}, "spec": {"policyName": name}}


INSTALLED = [
    role("*", "*", "*") | {"metadata": {"name": "cluster-admin"}},
    role("patch") | {"metadata": {"name": "injector", "labels": {"strong": "true"}}},
    role("get") | {"metadata": {"name": "reader"}},
]


@pytest.mark.parametrize(
    "objects",
    [
        [role("create")],
        [role("update")],
        [role("patch", resourceNames=["its-own"])],
        [role("patch", resource="validatingwebhookconfigurations")],
        [role("update", resource="mutatingadmissionpolicies")],
        [role("create", resource="validatingadmissionpolicybindings")],
        [role("escalate", RBAC, "clusterroles", resourceNames=["a"])],
        [role("bind", RBAC, "clusterroles")],
        [role("impersonate", "", "groups")],
        [role("create", "", "serviceaccounts/token")],
        [role("create", "", "*/exec")],
        [role("patch", "apps", "deployments")],
        [role("list", "", "secrets")],
        [binding("cluster-admin")],
        [binding("injector")],
        [gathering("all", "strong"), binding("all")],
        [role("patch"), binding("a", "RoleBinding"), binding("a")],
        [policy_binding("theirs")],
    ],
)
@pytest.mark.parametrize("as_hooks", [False, True])
def test_a_chart_that_could_widen_what_its_webhooks_see_is_refused(objects, as_hooks):
    manifest, hooks = ([], objects) if as_hooks else (objects, [])
    assert list(hazards(manifest, hooks, "run", INSTALLED))


@pytest.mark.parametrize(
    ("manifest", "hooks", "refused"),
    [
        ([role("get"), binding("a"), binding("reader"), binding("absent")], [], False),
        ([role("get", "", "secrets", resourceNames=["its-tls"])], [], False),
        ([role("*", "example.com", "*")], [], False),
        ([role("patch") | {"kind": "Role"}, binding("cluster-admin", "RoleBinding")], [], False),
        ([role("list", "", "secrets"), binding("a", "RoleBinding")], [], False),
        ([{"kind": "MutatingAdmissionPolicy", "metadata": {"name": "own"}}, policy_binding("own")], [], False),
        ([], [{"kind": "MutatingWebhookConfiguration", "metadata": {"name": "a"}}], True),
        ([], [{"kind": "Job", "metadata": {"name": "a", "namespace": "kube-system"}}], True),
        ([], [{"kind": "Job", "metadata": {"name": "a"}}], False),
    ],
)
def test_only_a_chart_that_would_get_past_the_post_renderer_is_refused(manifest, hooks, refused):
    assert bool(list(hazards(manifest, hooks, "run", INSTALLED))) == refused


def test_a_chart_that_patches_its_own_ca_bundle_is_told_what_to_do():
    (hazard,) = hazards([role("patch")], [], "run", [])
    assert "ClusterRole a lets it patch mutatingwebhookconfigurations" in hazard and "cert-manager" in hazard


def test_the_simulator_runs_from_its_pod_on_a_bare_python(tmp_path):
    images = SourceImages("example.test/python@sha256:0")
    spec = images.adapt({"containers": [{"image": str(images.add(simulator.IMAGE)), "args": ["--help"]}]})
    (container,) = spec["containers"]
    folder = container["volumeMounts"][0]["mountPath"]
    words = [str(tmp_path) if word == folder else word for word in container["command"][1:] + container["args"]]
    environment = os.environ | {entry["name"]: entry["value"] for entry in container["env"]}

    done = subprocess.run([sys.executable, "-IS", *words], env=environment, capture_output=True, text=True)

    assert container["image"] == "example.test/python@sha256:0"
    assert (done.returncode, "--listen" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("api_version", "is_held", "refused"), [("v1", False, True), ("v1", True, False), ("example.com/v1", False, False)]
)
def test_a_policy_is_refused_if_its_removal_would_stop_a_watch(api_version, is_held, refused):
    spec = {"paramKind": {"apiVersion": api_version, "kind": "ConfigMap"}}
    policy = {"kind": "MutatingAdmissionPolicy", "metadata": {"name": "own"}, "spec": spec}
    installed = [policy if is_held else policy | {"kind": "ValidatingAdmissionPolicy"}]

    assert bool(list(sole_parameters([policy], installed))) == refused
