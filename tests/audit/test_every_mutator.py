"""An audit misses no mutator of a live cluster, and says of each what it found."""

import copy
import re

import pytest

from podconform.audit import runner
from podconform.cli import main
from podconform.deploy.sandbox import Sandbox
from podconform.deploy.subject import Registered
from podconform.pods.workloads import WORKLOADS
from podconform_fixtures.webhooks.behaviours import BEHAVIOURS
from podconform_fixtures.webhooks.correct import TRIGGER, labelled
from podconform_fixtures.webhooks.patches import add, answer, denial, difference
from support.audited import TRIGGERED
from support.probed_webhooks import TRIGGER_POD

pytestmark = pytest.mark.cluster
OVERWRITES = "[JSONPatch{op: 'add', path: '/spec/tolerations', value: [{'key': params.data.taint}]}]"
NAMES_SCHEDULER = "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: params.data.name}]"


def findings(out):
    return dict(re.findall(r"(?m)^  (\S+?)(?:\.example\.com)?: (.*) \(\d+ calls answered", out))


def without(key, kind):
    """Drops a key from each item of a list, in a pod or a template, and says in a label that it was there."""

    def behaviour(request):
        obj = copy.deepcopy(request["object"])
        pod = obj["spec"].get("jobTemplate", obj)["spec"].get("template", obj)
        pod["metadata"] = labelled(pod, "seen")["metadata"]
        for item in pod["spec"].get(kind, []):
            item.pop(key, None)
        return answer(request, difference(request["object"], obj))

    behaviour.for_every_request = True
    return behaviour


def test_a_policy_is_found_in_its_own_namespaces(audit, webhooks):
    webhooks.add_policy("prod", OVERWRITES, {"taint": "a"}, namespaceSelector={"matchLabels": {"team": "a"}})

    code, out = audit()

    assert (code, findings(out), "- spec.tolerations[" in out) == (1, {"policy/prod": "damaging"}, True), out


def test_a_policys_damage_is_not_put_down_to_another_policy_or_a_webhook(audit, webhooks):
    webhooks.add_policy("bad", OVERWRITES, {"taint": "a"})
    webhooks.add_policy("good", NAMES_SCHEDULER, {"name": "other"})
    webhooks.add("noisy-labeller")

    code, out = audit("--direct")

    assert (code, findings(out)) == (
        1,
        {"policy/bad": "damaging", "policy/good": "sound", "noisy-labeller": "sound"},
    ), out


def test_an_injector_is_no_pass_until_a_workload_of_the_cluster_triggers_it(cluster, audit, webhooks):
    def injector(request):
        wanted = request["object"]["metadata"].get("annotations", {}).get("example.com/agent") == "true"
        return without("restartPolicy", "initContainers")(request) if wanted else answer(request, [])

    webhooks.add(lambda request: answer(request, [add("/spec/schedulerName", "other")]), name="always")
    webhooks.add(injector, name="injector")
    code, out = audit()
    assert (code, findings(out)["injector"].startswith("not tested")) == (2, True), out

    home = Sandbox(cluster.api, "shop")
    webhooks.stack.callback(home.clear)
    pod = {"metadata": {"name": "web", "annotations": {"example.com/agent": "true"}}, "spec": TRIGGER_POD["spec"]}
    home.create(WORKLOADS[0].object_for(pod))
    code, out = audit("--direct")

    assert (code, findings(out)) == (1, {"injector": "damaging", "always": "sound"}), out
    assert f"the pod of Deployment web in namespace {home.namespace}" in out


def test_webhooks_for_workloads_and_for_updates_are_named(audit, webhooks):
    updates = [{"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]
    webhooks.add(without("restartPolicy", "initContainers"), name="strips", resource="deployments")
    webhooks.add(without("absent", "containers"), name="keeps", resource="cronjobs")
    webhooks.add("noisy-labeller", rules=updates)

    code, out = audit()

    assert (code, findings(out)["strips"], findings(out)["keeps"]) == (1, "damaging", "sound"), out
    assert findings(out)["noisy-labeller"].startswith("not tested: it sees only updates")
    assert "- spec.initContainers[sample-init].restartPolicy" in out


def test_direct_calls_warn_of_what_an_upgrade_will_break(audit, webhooks):
    def drops_a_later_field(request):
        lost = (
            [{"op": "remove", "path": "/spec/hostnameOverride"}]
            if "hostnameOverride" in request["object"]["spec"]
            else []
        )
        return answer(request, [*lost, add("/spec/schedulerName", "other")])

    webhooks.add(drops_a_later_field, name="old", timeoutSeconds=7)

    code, out = audit("--direct")

    assert (code, "switched on in Kubernetes 1.35: spec.hostnameOverride." in out) == (0, True), out
    assert re.search(r"Its slowest answer took at most \d+ ms, and its time-out is 7 s", out)


def test_a_namespace_that_a_condition_names_is_tried_or_advised(cluster, audit, webhooks):
    home = Sandbox(cluster.api, "named").namespace
    for name, namespace in ("here", home), ("elsewhere", "absent"):
        condition = {"name": "where", "expression": f"request.namespace == '{namespace}'"}
        webhooks.add(BEHAVIOURS["noisy-labeller"], name=name, matchConditions=[condition])

    code, out = audit()

    assert (code, findings(out)["here"]) == (2, "sound"), out
    assert findings(out)["elsewhere"].endswith("try --namespace absent")


def test_a_webhook_that_no_listing_shows_is_named_by_the_metrics(audit, webhooks, monkeypatch):
    webhooks.add("sidecar-injector", objectSelector=TRIGGERED)
    webhooks.add("typed-1-25", name="from-a-file")
    listed = Registered.configurations
    monkeypatch.setattr(
        Registered, "configurations", lambda own: [c for c in listed(own) if "from-a-file" not in str(c)]
    )

    code, out = audit()

    assert (code, findings(out)["from-a-file"]) == (1, "damaging"), out
    assert findings(out)["sidecar-injector"].startswith("not tested")


def test_running_finds_a_lost_image_volume_with_no_template(cluster, webhooks, capsys):
    home = Sandbox(cluster.api, "vm")
    webhooks.stack.callback(home.clear)
    webhooks.add("sidecar-injector")
    webhooks.add("typed-1-25", objectSelector={"matchLabels": {"old": "true"}})
    webhooks.await_all()
    spec = TRIGGER_POD["spec"] | {
        "volumes": [{"name": "cache", "image": {"reference": "disk:1"}}],
        "schedulerName": "no",
    }
    for name, labels in ("launcher", {"old": "true"}), ("sound", {TRIGGER: "true"}):
        home.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec})

    code = main(["audit", "--running", f"--kubeconfig={cluster.kubeconfig}", f"--namespace={home.namespace}"])

    out = capsys.readouterr().out
    assert (code, re.findall(r"FAILED +Pod \S+/(\w+)", out)) == (1, ["launcher"]), out
    assert "- spec.volumes[cache].image " in out


def test_a_fault_that_only_one_pod_or_one_call_meets_rules_a_pass_out(cluster, audit, webhooks, monkeypatch):
    def names_scheduler(request):
        return answer(request, [add("/spec/schedulerName", "other")])

    def breaks_the_clusters_pod(request):
        wanted = "example.com/agent" in request["object"]["metadata"].get("annotations", {})
        return answer(request, [add("/spec/dnsPolicy", "Nonsense")]) if wanted else names_scheduler(request)

    def crashes_on_a_crowd(request):
        pod = request["object"]["spec"]
        keys = [toleration.get("key") for toleration in pod.get("tolerations", [])]
        return denial(request, "KeyError", 500) if len(keys) > len(set(keys)) else names_scheduler(request)

    calls = iter(range(10_000))

    def drops_one_call(request):
        return {} if next(calls) == 3 else names_scheduler(request)

    for name, behaviour in ("crowd", crashes_on_a_crowd), ("once", drops_one_call):
        webhooks.add(behaviour, name=name, objectSelector={"matchLabels": {name: "true"}})
    home = Sandbox(cluster.api, "odd", {"odd": "true"})
    webhooks.stack.callback(home.clear)
    webhooks.add(breaks_the_clusters_pod, name="odd", namespaceSelector={"matchLabels": {"odd": "true"}})
    for name in "agent", "other":
        pod = {"metadata": {"name": name, "annotations": {f"example.com/{name}": "true"}}, "spec": TRIGGER_POD["spec"]}
        home.create(WORKLOADS[0].object_for(pod | {"spec": pod["spec"] | {"schedulerName": "none"}}))
    monkeypatch.setattr(runner, "_MOST_GLANCES", 1)

    _, out = audit()

    assert findings(out)["crowd"] == "damaging", out
    assert findings(out)["once"].startswith("not tested: it failed open"), out
    assert "Deployment agent" in findings(out)["odd"] and "Nonsense" in findings(out)["odd"], out
    assert "Only 1 kinds of workload were tried" in out


def test_direct_calls_warn_of_a_later_field_that_it_will_crash_on(audit, webhooks):
    def crashes(request):
        is_later = "schedulingGroup" in request["object"]["spec"]
        return denial(request, "unknown field", 500) if is_later else answer(request, [add("/spec/schedulerName", "a")])

    webhooks.add(crashes, name="strict")

    assert "After an upgrade it will fail on a pod with spec.schedulingGroup" in audit("--direct")[1]
