"""`podconform audit` on a real API server, with the fixture webhooks served on loopback."""

import json
import re
import socket

import pytest

from podconform.cli import main
from podconform.common.objects import name_of
from podconform.common.waiting import eventually, expect
from podconform.deploy.sandbox import Sandbox
from podconform.kube.api import Api
from podconform_fixtures.webhooks.correct import TRIGGER
from podconform_fixtures.webhooks.patches import add, answer, denial
from support import canaries
from support.audited import OTHER_CA, TRIGGERED
from support.live_cluster import edited_kubeconfig, every_object, kubeconfig_with_role

pytestmark = pytest.mark.cluster


def test_the_api_servers_own_changes_are_no_damage_and_nothing_is_written(cluster, webhooks, capsys):
    before = every_object(cluster.api)

    code = main(["audit", "--kubeconfig", str(cluster.kubeconfig), "--qps=1000"])

    out = capsys.readouterr().out
    assert (code, "No mutating webhook" in out, "Values changed" in out) == (0, True, False), out
    assert not [path for path in every_object(cluster.api).keys() - before.keys() if "podconform-audit" in path]


def test_it_finds_the_namespace_and_names_the_webhook_beside_an_injector(audit, webhooks):
    webhooks.add("sidecar-injector", objectSelector=TRIGGERED)
    webhooks.add("typed-1-25", namespaceSelector={"matchLabels": {"team": "a"}})

    code, out = audit()

    assert code == 1
    assert "FAILED   typed-1-25.example.com (configuration typed-1-25)" in out
    assert "spec.initContainers[sample-init].restartPolicy" in out
    assert "looks like Kubernetes 1.25" in out
    assert "passed   sidecar-injector.example.com" in out


def test_a_webhook_that_crashes_on_every_pod_fails_and_is_in_the_ledger(audit, webhooks):
    webhooks.add(lambda request: denial(request, "'spec'", code=500), name="crashes")

    code, out = audit("--namespace", "default")

    assert (code, "FAILED   crashes.example.com" in out) == (1, True), out
    assert re.search(r"crashes.example.com: damaging \(0 calls answered, [1-9]\d* failed", out), out


def test_webhooks_that_always_act_together_are_both_candidates(audit, webhooks):
    webhooks.add("noisy-labeller", objectSelector=TRIGGERED)
    webhooks.add("drops-zeros", objectSelector=TRIGGERED)

    code, out = audit()

    assert code == 1
    assert "candidate: drops-zeros.example.com" in out
    assert "candidate: noisy-labeller.example.com" in out
    assert "spec.automountServiceAccountToken" in out


def test_direct_calls_blame_only_the_one_that_another_triggers(audit, webhooks):
    dry_runs = set()

    def labels_every_pod(request):
        dry_runs.add(request["dryRun"])
        labels = request["object"]["metadata"].get("labels", {})
        return answer(request, [add("/metadata/labels", labels | {TRIGGER: "true"})])

    webhooks.add(labels_every_pod, name="a")
    webhooks.add("overwrites-annotations", name="b")
    webhooks.add(lambda request: answer(request, []), name="c")

    code, out = audit("--direct", "--namespace", "default")

    verdicts = [line.split()[:2] for line in out.splitlines() if "MUST NOT lose" in line]
    assert verdicts == [["FAILED", "b.example.com"], ["inconclusive", "c.example.com"], ["passed", "a.example.com"]]
    assert (code, dry_runs, "Called b.example.com directly, by its URL" in out) == (1, {True}, True), out


def workload(kind, name, labels):
    labels = {"app": name, **labels}
    container = {"name": "app", "image": "app", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": 1}}}
    pod = {
        "containers": [container],
        "initContainers": [{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}],
        "schedulerName": "nobody",
        "subdomain": "own",
        "volumes": [{"name": "data", "emptyDir": {}}],
        "tolerations": [
            {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9}
        ],
        "restartPolicy": "Never" if kind == "Job" else "Always",
    }
    spec = {"template": {"metadata": {"labels": labels, "annotations": {"note": "a"}}, "spec": pod}}
    if kind != "Job":
        spec["selector"] = {"matchLabels": {"app": name}}
    if kind == "StatefulSet":
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    if kind in ("StatefulSet", "DaemonSet"):
        spec["updateStrategy"] = {"type": "OnDelete"}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def test_running_names_the_damaged_workloads_of_every_kind_and_only_reads(cluster, webhooks, capsys, monkeypatch):
    api, home = cluster.api, Sandbox(cluster.api, "running")
    kinds = ["DaemonSet", "Deployment", "Job", "ReplicaSet", "StatefulSet"]
    webhooks.stack.callback(home.clear)
    webhooks.add("sidecar-injector")
    webhooks.add("typed-1-25", objectSelector={"matchLabels": {"old": "true"}})
    webhooks.await_all()
    healthy = [home.create(workload(kind, f"good-{kind.lower()}", {TRIGGER: "true"})) for kind in kinds]
    for kind in kinds:
        home.create(workload(kind, f"bad-{kind.lower()}", {"old": "true"}))
    eventually("the pods", lambda: expect(len(api.list("Pod", home.namespace)) == 2 * len(kinds), "too few"))
    # Neither a newer template nor a person's edit of a pod is damage.
    for obj in healthy:
        if obj["kind"] not in ("Job", "Deployment"):
            api.patch(obj, {"spec": {"template": {"spec": {"hostUsers": False}}}})
    for pod in api.list("Pod", home.namespace):
        if name_of(pod).startswith("good"):
            api.patch(pod, {"metadata": {"annotations": {"note": None}}})
    methods, request = set(), Api.request
    with monkeypatch.context() as spy:
        spy.setattr(Api, "request", lambda *args, **more: methods.add(args[1]) or request(*args, **more))
        code = main(["audit", "--running", f"--kubeconfig={cluster.kubeconfig}", f"--namespace={home.namespace}"])

    out = capsys.readouterr().out
    failed = sorted(line.split(":")[0] for line in out.splitlines() if line.startswith("FAILED"))
    assert failed == [f"FAILED   {kind} {home.namespace}/bad-{kind.lower()}" for kind in kinds], out
    lost = {line.split()[1] for line in out.splitlines() if line.startswith("    - ")}
    assert (code, methods, lost) == (1, {"GET"}, {"spec.initContainers[proxy].restartPolicy"}), out
    assert "good-" not in out


def test_a_field_that_comes_back_as_its_default_is_lost_and_the_reports_say_so(audit, webhooks, tmp_path):
    webhooks.add("loses-pull-policies", objectSelector=TRIGGERED)

    code, out = audit("--namespace", "default", "--out", tmp_path / "out")

    assert (code, ".imagePullPolicy " in out, ".image.pullPolicy " in out) == (1, True, True), out
    assert json.loads((tmp_path / "out/conformance.json").read_text())["verdict"] == "not-conformant"


def test_a_webhook_that_asks_only_for_claims_is_reached(audit, webhooks):
    claims = "has(object.spec.volumes) && object.spec.volumes.exists(v, has(v.persistentVolumeClaim))"
    webhooks.add("noisy-labeller", matchConditions=[{"name": "claims", "expression": claims}])

    code, out = audit()

    assert (code, "passed   noisy-labeller.example.com" in out) == (0, True), out


def test_no_pass_for_a_webhook_that_fails_open_or_is_never_called_or_never_acts(audit, webhooks):
    webhooks.add("typed-1-25", trusted=False)
    webhooks.add("typed-1-30", matchConditions=[{"name": "never", "expression": "false"}])
    webhooks.add("typed-1-25-when-mutating")

    code, out = audit("--namespace", "default")

    assert (code, "passed" in out) == (2, False), out
    assert "typed-1-25): It MUST NOT lose a pod's fields, or crash on one.\n  it failed open" in out
    assert "typed-1-30): It MUST NOT lose a pod's fields, or crash on one.\n  its conditions let too few" in out
    assert "typed-1-25-when-mutating): It MUST NOT lose a pod's fields, or crash on one.\n  it changed no pod" in out


def test_pod_security_and_a_quota_are_no_damage(cluster, audit, webhooks):
    strict = Sandbox(cluster.api, "strict", {"pod-security.kubernetes.io/enforce": "restricted"})
    quota = {
        "spec": {"hard": {"limits.cpu": "2"}},
        "status": {"hard": {"limits.cpu": "2"}, "used": {"limits.cpu": "0"}},
    }
    made = strict.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, **quota})
    cluster.api.patch(made, quota, subresource="status")
    webhooks.add("noisy-labeller")

    code, out = audit("--namespace", strict.namespace)

    assert (code, "which is no damage" in out) == (0, True), out


def test_a_user_who_may_only_create_pods_and_jobs_sees_the_damage(cluster, audit, webhooks, tmp_path):
    rules = [{"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": ["create"]}]
    kubeconfig = kubeconfig_with_role(cluster, tmp_path, "editor", rules)
    pod = tmp_path / "pod.yaml"
    pod.write_text(f"metadata: {{labels: {{{TRIGGER}: 'true'}}}}\nspec: {{containers: [{{name: a, image: b}}]}}")
    webhooks.add("overwrites-annotations")

    code, out = audit("--pod", pod, kubeconfig=kubeconfig)

    assert code == 1
    assert "An unknown webhook or policy damages pods, such as the pod in" in out
    assert "- metadata.annotations[example.com/sample]" in out
    assert {line.split()[1].partition("[")[0] for line in out.splitlines() if line.startswith("    - ")} == {
        "metadata.annotations"
    }


@pytest.mark.parametrize(("policy", "words"), [("Ignore", "hangs.example.com hangs"), ("Fail", "deadline exceeded")])
def test_a_hanging_webhook_is_named_and_not_tested(audit, webhooks, policy, words):
    webhooks.add("hangs", timeoutSeconds=1, failurePolicy=policy, objectSelector=TRIGGERED)

    code, out = audit()

    assert (code, "hangs.example.com: not tested" in out, words in out) == (2, True, True), out


def test_what_stands_in_the_way_gives_one_line(cluster, audit, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"https://127.0.0.1:{unused.getsockname()[1]}"
        causes = {
            "refused": edited_kubeconfig(cluster, tmp_path / "closed", server=closed),
            "certificate verify": edited_kubeconfig(cluster, tmp_path / "ca", certificate_authority_data=OTHER_CA),
            "Unauthorized": edited_kubeconfig(cluster, tmp_path / "stale", user={"token": "stale"}),
            'cannot create resource "podtemplates"': kubeconfig_with_role(cluster, tmp_path, "nobody", []),
            "cannot use the kubeconfig": tmp_path / "absent",
        }
        results = {words: audit(kubeconfig=kubeconfig) for words, kubeconfig in causes.items()}
    results['"nowhere" not found'] = audit("--namespace", "nowhere")

    for words, (code, out) in results.items():
        assert (code, out.count("\n"), words in out) == (2, 1, True), out


def test_the_free_text_of_a_pod_is_in_no_report(audit, webhooks, tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(canaries.POD))
    webhooks.add(canaries.quoting, name="quoting", objectSelector=TRIGGERED)

    code, out = audit("--namespace=default", "--pod", tmp_path / "pod.json", "--out", tmp_path / "out")

    assert code and "GREETING" in out, out
    assert canaries.leaks(out, tmp_path / "out") == []
