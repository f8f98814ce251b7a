"""`audit --running`: what counts as lost, and how it goes through many pods."""

import json

import pytest

from podconform.audit.stored_pods import DAEMON_SET, Template, compare, compare_with_record
from podconform.cli import main
from podconform.kube import api as paging
from support.loopback import running, write_kubeconfig
from support.many_pods import ManyPods

APP = {"name": "app", "image": "app"}
TOLERATION = {"key": "a", "operator": "Exists", "effect": "NoExecute"}


def compared(template, pod, *, kind="apps/v1/ReplicaSet", since="", owns=()):
    expected = {"metadata": {"labels": None}, "spec": {"containers": [APP]} | template}
    found = compare(Template("w", kind, expected, since), {"metadata": {}, "spec": {"containers": [APP]} | pod}, owns)
    return [change.path for change in found.lost], [change.path for change in found.unsure]


def app(**fields):
    return {"containers": [APP | fields]}


def named(*names):
    return [{"name": name} for name in names]


@pytest.mark.parametrize(
    ("template", "pod", "path"),
    [
        ({"hostUsers": False}, {}, "spec.hostUsers"),
        ({"dnsPolicy": "Default"}, {"dnsPolicy": "ClusterFirst"}, "spec.dnsPolicy"),
        (app(imagePullPolicy="Never"), app(imagePullPolicy="IfNotPresent"), "spec.containers[app].imagePullPolicy"),
        (app(resources={"limits": {"cpu": "1"}}), {}, "spec.containers[app].resources.limits[cpu]"),
        (app(args=["-a", "-b"]), app(command=["/wrap"], args=["-a"]), "spec.containers[app].args[1]"),
        ({"initContainers": named("b", "a")}, {"initContainers": named("a", "b")}, "spec.initContainers"),
        (
            app(env=[{"name": "A"}, {"name": "B", "value": "$(A)"}]),
            app(env=[{"name": "B", "value": "$(A)"}, {"name": "A"}]),
            "spec.containers[app].env",
        ),
        (
            {"tolerations": [TOLERATION | {"tolerationSeconds": 5}]},
            {"tolerations": [TOLERATION]},
            "spec.tolerations[0].tolerationSeconds",
        ),
    ],
)
def test_a_loss_is_found(template, pod, path):
    assert compared(template, pod) == ([path], [])


@pytest.mark.parametrize(
    ("template", "pod"),
    [
        ({}, {"containers": [{"name": "proxy"}, APP | {"image": "mirror/app"}], "nodeName": "n"}),
        ({"containers": [APP, {"name": "proxy"}]}, {"containers": [{"name": "proxy"}, APP]}),
        ({"volumes": named("b", "a")}, {"volumes": named("a", "b")}),
        ({"schedulingGates": named("wait")}, {}),
        ({"tolerations": [TOLERATION, {"operator": "Exists"}]}, {"tolerations": [{"operator": "Exists"}]}),
        (app(env=named("A", "B", "C")), app(env=named("B", "C", "D", "A"))),
        (app(command=["/app"], args=["-a"]), app(command=["sh", "-c"], args=["source /env; exec '/app' -a"])),
        (app(startupProbe={"tcpSocket": {"port": 80}}), app(startupProbe={"httpGet": {"port": 15020}})),
    ],
)
def test_additions_and_deliberate_rewrites_are_no_loss(template, pod):
    assert compared(template, pod) == ([], [])


def test_a_daemon_set_may_make_a_toleration_last_for_ever():
    template = {"tolerations": [TOLERATION | {"tolerationSeconds": 5}]}
    assert compared(template, {"tolerations": [TOLERATION]}, kind=DAEMON_SET) == ([], [])


def test_a_template_that_may_have_been_edited_gives_a_doubt():
    assert compared({"hostUsers": False}, {}, since=None) == ([], ["spec.hostUsers"])


def test_a_pointer_allows_a_loss():
    assert compared({"hostUsers": False}, {}, owns=["/spec/hostUsers"]) == ([], [])


@pytest.mark.parametrize(
    ("sent", "minor", "lost", "unsure"),
    [
        ({"f:hostnameOverride": {}}, 35, ["spec.hostnameOverride"], []),
        ({"f:hostnameOverride": {}}, 34, [], ["spec.hostnameOverride"]),
        ({"f:volumes": {'k:{"name":"kept"}': {"f:image": {}}}}, 34, ["spec.volumes[kept].image"], []),
        ({"f:volumes": {'k:{"name":"gone"}': {"f:image": {}}}}, 34, [], ["spec.volumes[gone]"]),
        ({"f:volumes": {'k:{"name":"gone"}': {"f:secret": {}}}}, 34, ["spec.volumes[gone]"], []),
        ({"f:schedulingGates": {'k:{"name":"wait"}': {}}}, 34, [], []),
    ],
)
def test_with_no_template_a_field_that_was_sent_is_lost_unless_a_gate_may_be_why(sent, minor, lost, unsure):
    found = compare_with_record({"f:spec": sent}, {"spec": {"volumes": [{"name": "kept", "emptyDir": {}}]}}, minor)

    assert [[change.path for change in changes] for changes in (found.lost, found.unsure)] == [lost, unsure]


@pytest.fixture
def audit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 7)

    def run(server, *flags):
        with running(server) as port:
            kubeconfig = write_kubeconfig(tmp_path, f"http://127.0.0.1:{port}")
            code = main(["audit", "--running", f"--kubeconfig={kubeconfig}", *flags])
        return code, "".join(capsys.readouterr())

    return run


def test_every_page_is_read_once_though_the_list_expires(audit, tmp_path):
    server = ManyPods(30, damaged={3, 9, 29})
    server.refusals[21] = 410

    code, out = audit(server, f"--out={tmp_path / 'out'}")

    assert (code, "Compared 30 of 30 pods" in out, "2 of the pods (pod-000003, pod-000009)" in out) == (1, True, True)
    (run,) = json.loads((tmp_path / "out/conformance.json").read_text())["runs"]
    failed = [check["id"] for check in run["checks"] if check["outcome"] == "failed"]
    assert failed == ["audit/Deployment shop/app-0", "audit/Deployment shop/app-2"]


def test_a_named_context_chooses_the_cluster_and_names_the_report(tmp_path):
    with running(ManyPods(3)) as current, running(ManyPods(3, damaged={1})) as other:
        path = write_kubeconfig(tmp_path, f"http://127.0.0.1:{current}")
        config = json.loads(path.read_text())
        config["clusters"].append({"name": "eu", "cluster": {"server": f"http://127.0.0.1:{other}"}})
        config["contexts"].append({"name": "eu", "context": {"cluster": "eu"}})
        path.write_text(json.dumps(config))
        command = ["audit", "--running", f"--kubeconfig={path}", f"--out={tmp_path / 'out'}"]

        assert [main([*command, *flags]) for flags in ([], ["--context=typo"], ["--context=eu"])] == [0, 2, 1]
    assert json.loads((tmp_path / "out/conformance.json").read_text())["target"]["name"] == "eu"


def test_a_list_that_breaks_off_is_no_pass(audit):
    server = ManyPods(30)
    server.refusals[14] = 500

    code, out = audit(server)

    assert (code, "It stopped after 14 pods" in out) == (2, True), out


def test_a_pod_that_could_not_be_compared_is_no_pass(audit):
    server = ManyPods(3)
    server.pod = lambda number: (
        ManyPods.pod(server, number) | ({"metadata": {"name": "pod-9", "namespace": "shop"}} if number == 2 else {})
    )

    code, out = audit(server)

    assert (code, "Not compared: 1 of the pods (shop/pod-9)" in out) == (2, True), out


def test_no_pods_are_no_pass(audit):
    assert audit(ManyPods(0))[0] == 2


@pytest.mark.parametrize("flag", ["--direct", "--pod=pod.yaml", "--allow=spec"])
def test_flags_that_make_no_sense_give_one_line(audit, flag):
    code, out = audit(ManyPods(1), flag)

    assert (code, out.count("\n")) == (2, 1), out
