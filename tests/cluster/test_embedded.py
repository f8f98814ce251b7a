"""The node stand-in, with pods in namespaces, and the API client on a real control plane."""

import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from podconform.common.objects import is_ready
from podconform.common.waiting import eventually, expect
from podconform.kube.api import ApiError
from support.embedded_pods import IMAGE, PROGRAM, Pods, main_status, shell, started_cluster, v1, why_waiting

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster():
    with started_cluster("namespaces") as cluster:
        yield cluster


@pytest.fixture
def pods(cluster):
    return Pods(cluster)


@pytest.fixture(scope="module")
def plain(cluster):
    pods = Pods(cluster)
    address = {"name": "ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    return pods.until(pods.create("plain", "8080", "backend.default.svc:80", env=[address]), is_ready)


def is_running(argument):
    commands = [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]
    return any(command[:2] == [sys.executable, PROGRAM] and argument in command for command in commands)


def test_nothing_is_rewritten_and_nothing_of_the_user_is_passed(cluster, pods, plain):
    given = pods.ask(plain)

    assert given["arguments"] == ["8080", "backend.default.svc:80"]
    assert given["env"]["ADDRESS"] == plain["status"]["podIP"]
    assert "CLOUD_PASSWORD" not in given["env"]
    assert pods.run(plain, "socket.gethostname()") == "plain"
    assert "its own network and file system" in cluster.simulated[0]


@pytest.mark.parametrize("host", ["{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}", "kubernetes.default.svc"])
def test_the_in_cluster_configuration_leads_to_the_api_server_as_the_service_account(pods, plain, host):
    server = host.format(**pods.ask(plain)["env"])

    reply = pods.run(plain, f"ask_api('https://{server}/api/v1/namespaces/default/secrets')")

    assert '"system:serviceaccount:default:default" cannot list' in reply["message"]


def test_the_host_s_network_and_the_cluster_s_keys_are_out_of_reach(cluster, pods, plain):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        assert pods.run(plain, f"socket.create_connection({ours.getsockname()})") == "ConnectionRefusedError"
    assert pods.run(plain, "socket.if_nameindex()") == [[1, "lo"]]
    assert pods.run(plain, f"os.listdir('{cluster.kubeconfig.parent}')") == []


def test_a_container_writes_to_its_own_files_and_not_to_the_host_s(pods, plain):
    for path in "/tmp/podconform-test-file", "/podconform-test-file":
        assert pods.run(plain, f"Path('{path}').write_text('own')") == 3
        assert not Path(path).exists()
    assert pods.run(plain, "os.access(__file__, os.W_OK)") is False


def test_a_secret_is_waited_for_and_then_follows_updates_except_under_a_sub_path(pods):
    folders = ["/etc/webhook/certs", "/tmp/k8s-webhook-server/serving-certs", "/var/run/tls", "/usr/share/doc"]
    mounts = [{"name": "s", "mountPath": folder} for folder in folders]
    mounts.append({"name": "s", "mountPath": "/etc/webhook/certs/one", "subPath": "key"})
    volumes = [{"name": "s", "secret": {"secretName": "late"}}]
    pod = pods.create("mounts", spec={"volumes": volumes}, volumeMounts=mounts)
    pods.until(pod, lambda now: "Secret late does not exist" in why_waiting(now))
    secret = pods.api.apply(v1("Secret", "late", stringData={"key": "first"}), "default")
    read_all = f"[Path(folder, 'key').read_text() for folder in {folders}]"
    assert pods.run(pods.until(pod, is_ready), read_all) == ["first"] * 4

    pods.api.patch(secret, {"stringData": {"key": "second"}})

    pods.until_it_gives(pod, read_all, ["second"] * 4)
    assert pods.run(pod, "Path('/etc/webhook/certs/one').read_text()") == "first"
    assert pods.run(pod, "Path('/var/run/tls/key').write_text('')") == "OSError"


def test_two_pods_on_an_undeclared_port_443_reach_each_other_s_service_on_that_port(cluster, pods):
    low = {"args": [":443"], "ports": [], "readinessProbe": {"httpGet": {"port": 443}}}
    one, other = (pods.until(pods.create(name, **low), is_ready) for name in ("one", "other"))
    service = pods.serve("other", 443, 443)

    for host in "other", "other.default.svc", "other.default.svc.cluster.local", service["spec"]["clusterIP"]:
        pods.until_it_gives(one, f"get('http://{host}:443')['env']['HOSTNAME']", "other", 443)
    assert pods.api.request("GET", f"{pods.api.path_of(service)}:443/proxy/").json()["env"]["HOSTNAME"] == "other"
    with cluster.connect(other, 443) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b'"HOSTNAME": "other"' in connection.makefile("rb").read()
    with pytest.raises(OSError, match="port 444 of the pod other: Connection refused"):
        cluster.connect(other, 444)


def test_the_containers_of_a_pod_share_localhost_and_an_empty_dir_at_tmp(pods):
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/tmp"}]}
    side = {"name": "side", "image": IMAGE.repository, "args": ["127.0.0.1:9000", "side"], "restartPolicy": "Always"}
    spec = {"volumes": [{"name": "shared", "emptyDir": {}}], "initContainers": [side | shared]}
    pod = pods.until(pods.create("pair", spec=spec, workingDir="/app", **shared), is_ready)

    pods.until_it_gives(pod, "get('http://localhost:9000')['arguments']", ["side"])
    pods.run(pod, "Path('/tmp/note').write_text(os.getcwd())")
    assert pods.run(pod, "Path('/tmp/note').read_text()", 9000) == "/app"


def test_a_crash_and_a_failed_liveness_probe_each_restart_the_container(pods):
    liveness = {"httpGet": {"path": "/alive", "port": 8080}, "periodSeconds": 1, "failureThreshold": 1}
    startup = {"tcpSocket": {"port": 8080}}
    pod = pods.until(pods.create("restarts", livenessProbe=liveness, startupProbe=startup), is_ready)

    with suppress(ApiError):
        pods.ask(pod, "crash")
    pod = pods.until(pod, lambda now: is_ready(now) and main_status(now)["restartCount"] >= 1)
    assert main_status(pod)["lastState"]["terminated"]["exitCode"] == 3

    pods.ask(pod, "fail/alive")
    pods.until(pod, lambda now: is_ready(now) and main_status(now)["restartCount"] >= 2)


def test_a_failed_readiness_probe_makes_the_pod_unready(pods):
    pod = pods.until(pods.create("unready"), is_ready)

    pods.ask(pod, "fail/ready")

    assert main_status(pods.until(pod, lambda now: not is_ready(now)))["restartCount"] == 0


def test_deletion_sleeps_then_terminates_then_kills(cluster, pods):
    sleeper = pods.create("sleeper", "--sleeper", lifecycle={"preStop": {"sleep": {"seconds": 25}}})
    stubborn = pods.create("stubborn", "--stubborn")
    for pod in sleeper, stubborn:
        pods.until(pod, is_ready)

    pods.api.delete(sleeper)
    pods.api.delete(stubborn, grace_seconds=1)
    pods.until_gone(stubborn)

    assert [cluster.logs(pod, "main") for pod in (sleeper, stubborn)] == ["", "got SIGTERM\n"]
    eventually("the kill", lambda: expect(not is_running("--stubborn"), "it runs"))
    assert is_running("--sleeper")
    pods.api.delete(sleeper, grace_seconds=0)
    eventually("the forced end", lambda: expect(not is_running("--sleeper"), "it runs"))


def test_init_containers_run_first_and_a_sidecar_ends_with_the_pod(cluster, pods):
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    spec = {
        "restartPolicy": "Never",
        "volumes": [{"name": "shared", "emptyDir": {}}],
        "initContainers": [
            shell("side", "exec sleep 60", restartPolicy="Always"),
            shell("init", "mkdir /shared/sub; echo prepared > /shared/sub/file", **shared),
        ],
        "containers": [shell("main", "sleep 60 & cat file", workingDir="/shared/sub", **shared)],
    }

    pod = pods.until(pods.create("job", spec=spec), lambda now: now["status"]["phase"] == "Succeeded")

    assert cluster.logs(pod, "main") == "prepared\n"
    pods.until(pod, lambda now: "terminated" in now["status"]["initContainerStatuses"][0]["state"])


@pytest.mark.parametrize(("name", "image"), [("unknown", "busybox"), ("bare", "example.test/no-programs:1")])
def test_an_image_with_no_programs_stays_pending_says_why_and_can_be_deleted(pods, name, image):
    pod = pods.until(pods.create(name, image=image), why_waiting)

    assert pod["status"]["phase"] == "Pending"
    assert main_status(pod)["state"]["waiting"]["reason"] == "NotRunByStandIn"
    assert f"no local program stands for the image {image}" in why_waiting(pod)
    pods.api.delete(pod)
    pods.until_gone(pod)


def test_the_client_dry_runs_validates_lists_and_watches(cluster):
    api, config = cluster.api, v1("ConfigMap", "verbs")
    api.create(config, "default", dry_run=True)
    assert api.find("ConfigMap", "verbs", "default") is None
    with pytest.raises(ApiError, match="unknown field"):
        api.create(config | {"invented": 1}, "default")

    stored = api.create(config, "default")
    assert api.list("ConfigMap", "default", labels="app=verbs") == [stored]
    api.delete(stored)
    api.delete(stored)

    since = stored["metadata"]["resourceVersion"]
    assert next(api.watch("ConfigMap", "default", fields="metadata.name=verbs", since=since))["type"] == "DELETED"


def test_pods_survive_a_restart_of_the_api_server(cluster, pods):
    before = pods.until(pods.create("before"), is_ready)
    run = pods.ask(before)["run"]

    cluster.restart_api_server()

    assert pods.ask(before)["run"] == run
    pods.api.delete(before)
    pods.until_gone(before)
    pods.until(pods.create("after"), is_ready)
