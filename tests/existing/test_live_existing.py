"""The `existing` provider, as a guest in a running cluster that has workloads and the same chart of its own."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from podconform.cli import main
from podconform.cluster.base import ClusterOptions
from podconform.cluster.confinement import RUN_LABEL
from podconform.cluster.existing import DEFAULT_BASE_IMAGE, ExistingCluster, survey
from podconform.common.errors import CannotTell
from podconform.common.objects import name_of
from podconform.common.waiting import eventually, expect
from podconform.deploy.environment import Environment
from podconform.deploy.examples import FIXTURES
from podconform.deploy.installer import Installer
from podconform.deploy.sandbox import Sandbox
from podconform.target.file import load_target
from podconform.target.model import Chart, Image, Prerequisite
from podconform.tools.helm import Helm
from support.live_cluster import every_object, kubeconfig_with_role, live_cluster

pytestmark = pytest.mark.cluster
EXAMPLE = FIXTURES / "targets/sidecar-injector"
IMAGE = Image("registry.example/injector", "1", programs={"entrypoint": ("python", str(EXAMPLE / "injector.py"))})
BASE = Image(*DEFAULT_BASE_IMAGE.split(":"), programs={"python": ("python",)})
WANTS_SIDECAR = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "theirs", "labels": {"example.com/inject": "true"}},
    "spec": {"containers": [{"name": "app", "image": "registry.example/app:1"}]},
}
DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
EXTRAS = """
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: intruder, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ .Values.role | default .Release.Name }}", annotations: {helm.sh/resource-policy: keep}}
"""
PLAIN = """
{apiVersion: v1, kind: Namespace, metadata: {name: plain-system}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: plain}
webhooks:
  - name: plain.example.com
    clientConfig: {service: {name: plain, namespace: plain-system}}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    admissionReviewVersions: [v1]
    sideEffects: None
"""


@pytest.fixture(scope="module")
def cluster():
    with live_cluster({"injector": IMAGE, "base": BASE}) as started:

        def furnished():  # or what the controllers add later would count as left by a run
            namespaces = len(started.api.list("Namespace"))
            for kind, name in ("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"):
                found = started.api.list(kind, fields=f"metadata.name={name}")
                expect(len(found) == namespaces >= 4, f"a namespace lacks its {kind}")

        eventually("the controllers", furnished)
        yield started


@pytest.fixture
def unchanged(cluster):
    before = every_object(cluster.api)
    yield
    after = every_object(cluster.api)
    assert {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)} == set()


@pytest.fixture
def target_file(tmp_path):
    """The example target with a prebuilt image, and with all that helm would leave behind."""
    chart = shutil.copytree(EXAMPLE / "chart", tmp_path / "chart")
    (chart / "crds").mkdir()
    (chart / "crds/widgets.yaml").write_text(DEFINITION)
    (chart / "templates/extras.yaml").write_text(EXTRAS)
    images = {"injector": {"repository": IMAGE.repository, "tag": IMAGE.tag}}
    target = {"name": "sidecar-injector", "extends": str(EXAMPLE / "target.yaml"), "chart": "chart", "images": images}
    (tmp_path / "target.yaml").write_text(json.dumps(target | {"values": {"replicas": 1}}))
    return tmp_path / "target.yaml"


@pytest.fixture
def environment(cluster, unchanged, target_file):
    guest = ExistingCluster(survey(cluster.kubeconfig).version, ClusterOptions(kubeconfig=cluster.kubeconfig))
    started = Environment(guest, load_target(target_file))
    yield started
    started.stop()


def start_run(kubeconfig, target_file, *arguments):
    command = [sys.executable, "-m", "podconform", "run", f"--kubeconfig={kubeconfig}", f"--target={target_file}"]
    command += [f"--out={target_file.parent / 'out'}", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_run_passes_and_leaves_the_cluster_as_it_was(cluster, unchanged, target_file):
    """The kubeconfig comes through a pipe and has no current context, so helm too depends on our copy."""
    config = json.loads(cluster.kubeconfig.read_text())
    context = config.pop("current-context")
    selection = "pod-fields/kept-on-mutated-pod or earlier-sidecar or is-mounted"
    run = start_run("/dev/stdin", target_file, f"--context={context}", "-k", selection)
    out, _ = run.communicate(json.dumps(config), timeout=240)

    (report,) = json.loads((target_file.parent / "out/conformance.json").read_text())["runs"]
    checks = {check["id"]: check for check in report["checks"]}
    assert run.returncode == 0, out
    assert (report["provider"], report["real_nodes"]) == ("existing", False)
    assert report["kubernetes"] == cluster.api.server_version()
    assert checks["pod-fields/kept-on-mutated-pod"]["outcome"] == "passed"
    assert "passed" in {check["outcome"] for check in checks.values() if check["group"] == "coexistence"}
    assert checks["image-volumes/content-is-mounted"]["outcome"] == "not-run"
    assert any("kube-system are left out" in sentence for sentence in report["simulated"])


def test_ctrl_c_during_an_install_leaves_the_cluster_as_it_was(cluster, unchanged, target_file):
    run = start_run(cluster.kubeconfig, target_file, "-k", "pod-fields")
    try:
        eventually("the install", lambda: expect(cluster.api.list("Deployment"), "it has not begun"), timeout=90)
    finally:
        run.send_signal(signal.SIGINT)
        out, _ = run.communicate(timeout=240)

    assert (run.returncode, "Traceback" in out) == (2, False), out


@pytest.mark.parametrize("helm", ["3", "4"])
def test_no_revision_of_the_webhook_ever_sees_another_namespace(cluster, environment, monkeypatch, helm):
    monkeypatch.setenv("PODCONFORM_HELM_VERSION", helm)
    api, kind = cluster.api, "MutatingWebhookConfiguration"
    since = api.request("GET", api.path(kind)).json()["metadata"]["resourceVersion"]
    environment.start()
    release, ours = environment.install(), environment.new_sandbox()

    def injected(namespace):
        return "initContainers" in api.create(WANTS_SIDECAR, namespace, dry_run=True)["spec"]

    eventually("an injection", lambda: expect(injected(ours.namespace), "there was none"))
    assert not injected("default")
    release.upgrade({"failurePolicy": "Fail"})
    release.rollback()
    release.uninstall()

    revisions = []
    for event in api.watch(kind, since=since):
        revisions += event["object"]["webhooks"]
        if event["type"] == "DELETED":
            break
    assert {webhook["failurePolicy"] for webhook in revisions} == {"Ignore", "Fail"}
    assert all(environment.run_id in webhook["matchConditions"][0]["expression"] for webhook in revisions)
    assert api.find("ConfigMap", "intruder", "kube-system") is None


def test_it_takes_over_nothing_and_clears_up_after_a_failed_install(cluster, environment, target_file):
    environment.start()
    theirs = Sandbox(cluster.api, environment.run_id).namespace  # labelled only so that it goes with the run
    hook = target_file.parent / "chart/templates/hook.yaml"
    hook.write_text(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n"
        "metadata: {name: view, annotations: {helm.sh/hook: pre-install}}"
    )
    with pytest.raises(CannotTell, match="ClusterRole view is in the cluster already"):
        environment.install()
    hook.write_text(
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata: {name: borrowed}\n"
        "roleRef: {kind: ClusterRole, name: 'system:controller:clusterrole-aggregation-controller'}"
    )
    with pytest.raises(CannotTell, match="aggregation-controller lets it escalate clusterroles"):
        environment.install()
    hook.unlink()

    with pytest.raises(AssertionError, match="helm install failed"):
        environment.install({"timeoutSeconds": 99})

    Helm(cluster.kubeconfig).install("sidecar-injector", theirs, Chart(EXAMPLE / "chart", {"replicas": 0}))
    with pytest.raises(CannotTell, match=r"the installed sidecar-injector\.example\.com .* would mutate"):
        environment.install()

    (installed,) = cluster.api.list("MutatingWebhookConfiguration")
    excluded = {"key": RUN_LABEL, "operator": "DoesNotExist"}
    change = [{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": excluded}]
    cluster.api.patch(installed, change, style="json")
    beside = environment.install({"replicas": 0})
    assert [webhook["name"] for webhook in beside.webhooks()] == [f"{environment.run_id}.sidecar-injector.example.com"]
    assert name_of(installed) in map(name_of, cluster.api.list("MutatingWebhookConfiguration"))


def test_plain_files_with_a_namespace_of_their_own_leave_the_cluster_as_it_was(cluster, unchanged, tmp_path):
    """The prerequisite defines a kind that the files use, so it must go last."""
    chart = shutil.copytree(EXAMPLE / "chart", tmp_path / "first", ignore=shutil.ignore_patterns("templates"))
    (chart / "templates").mkdir()
    (chart / "templates/widgets.yaml").write_text(DEFINITION)
    (tmp_path / "all.yaml").write_text(PLAIN)
    target = {"name": "plain", "files": ["all.yaml"], "prerequisites": ["first"], "owns": ["/spec"]}
    (tmp_path / "target.yaml").write_text(json.dumps(target | {"pods": {"mutated": [{}]}}))
    guest = ExistingCluster(survey(cluster.kubeconfig).version, ClusterOptions(kubeconfig=cluster.kubeconfig))
    environment = Environment(guest, load_target(tmp_path / "target.yaml"))
    try:
        environment.start()
        release = environment.install()

        assert release.namespace == "plain-system"
        assert cluster.api.find("example.com/v1/Widget", "one", "plain-system")
        assert environment.run_id in release.webhooks()[0]["matchConditions"][0]["expression"]
        with pytest.raises(CannotTell, match="namespace default, which is in the cluster already"):
            Installer(
                environment,
                environment.helm,
                environment.stand_ins,
                Prerequisite("plain", environment.target.source, "default"),
            ).new_release()
    finally:
        environment.stop()


def test_what_it_cannot_do_gives_one_line(cluster, target_file, tmp_path, capsys):
    def refusal(*arguments, kubeconfig=cluster.kubeconfig, target=target_file):
        code = main(["run", f"--kubeconfig={kubeconfig}", f"--target={target}", f"--out={tmp_path}/out", *arguments])
        said = capsys.readouterr().err
        assert (code, said.count("\n")) == (2, 1), said
        return said

    assert "but the cluster runs Kubernetes" in refusal("--k8s=1.29")
    assert "cannot build or load the image injector" in refusal(target=EXAMPLE / "target.yaml")
    assert "cannot list resource" in refusal(kubeconfig=kubeconfig_with_role(cluster, tmp_path, "nobody", []))
