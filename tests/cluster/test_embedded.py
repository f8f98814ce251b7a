"""The node stand-in and the API client on a real control plane."""

import json
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from podconform.cluster.api import Api, ApiError
from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded.provider import EmbeddedCluster
from podconform.cluster.waiting import eventually, expect
from podconform.core.images import Image
from podconform.core.objects import dig, is_ready, name_of
from podconform.core.versions import DEFAULT_VERSION, select_versions

pytestmark = pytest.mark.cluster
PROGRAM = str(Path(__file__).parents[1] / "support" / "pod_program.py")
IMAGE = Image("example.test/program", programs={"entrypoint": ("python", PROGRAM), "sh": ("sh",)})


def v1(kind, name, **rest):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, **rest}


def shell(name, script, **rest):
    return {"name": name, "image": IMAGE.repository, "command": ["/bin/sh", "-c", script], **rest}


class Pods:
    def __init__(self, cluster):
        self.api = cluster.api

    def create(self, name, *arguments, spec=None, **container):
        server = {
            "name": "main",
            "image": IMAGE.repository,
            "args": [":8080", *arguments],
            "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "web"}, "periodSeconds": 1},
        }
        return self.api.create(v1("Pod", name, spec={"containers": [server | container]} | (spec or {})), "default")

    def until(self, pod, condition):
        def holds():
            now = self.api.get("Pod", name_of(pod), "default")
            expect(now["status"].get("containerStatuses") and condition(now), str(now["status"]))
            return now

        return eventually(f"the pod {name_of(pod)}", holds)

    def ask(self, pod, path=""):
        return self.api.request("GET", f"{self.api.path_of(pod)}:8080/proxy/{path}").json()

    def until_gone(self, pod):
        eventually("its removal", lambda: expect(not self.api.find("Pod", name_of(pod), "default"), "it exists"))


def main_status(pod):
    return pod["status"]["containerStatuses"][0]


def why_waiting(pod):
    return dig(main_status(pod), "state", "waiting", "message", default="")


@pytest.fixture(scope="module")
def cluster():
    cluster = EmbeddedCluster(select_versions(DEFAULT_VERSION, "embedded")[0], ClusterOptions())
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CLOUD_PASSWORD", "the user's")
            cluster.start({"program": IMAGE})
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def pods(cluster):
    return Pods(cluster)


def test_a_pod_has_its_service_account_and_nothing_of_the_user(pods):
    env = pods.ask(pods.until(pods.create("identity"), is_ready))["env"]

    assert "CLOUD_PASSWORD" not in env
    with pytest.raises(ApiError, match='"system:serviceaccount:default:default" cannot list'):
        Api(Path(env["KUBECONFIG"])).list("Secret", "default")


def test_a_secret_is_waited_for_and_then_follows_updates_except_under_a_sub_path(pods):
    mounts = [{"name": "s", "mountPath": "/tls"}, {"name": "s", "mountPath": "/one", "subPath": "key"}]
    volumes = [{"name": "s", "secret": {"secretName": "late"}}]
    pod = pods.create("mounts", "/tls/key", "/one", spec={"volumes": volumes}, volumeMounts=mounts)
    pods.until(pod, lambda now: "Secret late does not exist" in why_waiting(now))
    secret = pods.api.apply(v1("Secret", "late", stringData={"key": "first"}), "default")
    whole, sub_path = map(Path, pods.ask(pods.until(pod, is_ready))["arguments"])
    assert whole.read_text() == "first"

    pods.api.patch(secret, {"stringData": {"key": "second"}})

    eventually("the update", lambda: expect(whole.read_text() == "second", "it is the old one"))
    assert sub_path.read_text() == "first"


def test_a_service_is_reached_by_the_api_server_and_by_other_pods(cluster, pods):
    ports = [{"port": 80, "targetPort": "web"}]
    service = pods.api.create(
        v1("Service", "backend", spec={"selector": {"app": "backend"}, "ports": ports}), "default"
    )
    backend, client = pods.create("backend"), pods.create("client", "http://backend.default.svc:80/")
    pid = pods.ask(pods.until(backend, is_ready))["pid"]
    (url,) = pods.ask(pods.until(client, is_ready))["arguments"]
    assert url.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def both():
        with direct.open(url) as reply:
            return [json.load(reply), pods.api.request("GET", f"{pods.api.path_of(service)}:80/proxy/").json()]

    assert [reply["pid"] for reply in eventually("the Service", both, retry_on=(OSError, ApiError))] == [pid, pid]
    with cluster.connect(backend, 8080) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert str(pid).encode() in connection.makefile("rb").read()


def test_an_undeclared_port_is_refused(cluster, pods):
    pod = pods.until(pods.create("closed"), is_ready)
    listening = psutil.Process(pods.ask(pod)["pid"]).net_connections()[0].laddr.port

    with pytest.raises(ApiError, match="no pod of the node stand-in"):
        pods.api.request("GET", f"{pods.api.path_of(pod)}:{listening}/proxy/")
    with pytest.raises(OSError, match="declares no port"):
        cluster.connect(pod, listening)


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
    sleeper = pods.create("sleeper", lifecycle={"preStop": {"sleep": {"seconds": 25}}})
    stubborn = pods.create("stubborn", "--stubborn")
    pids = [pods.ask(pods.until(pod, is_ready))["pid"] for pod in (sleeper, stubborn)]

    pods.api.delete(sleeper)
    pods.api.delete(stubborn, grace_seconds=1)
    pods.until_gone(stubborn)

    assert [cluster.logs(pod, "main") for pod in (sleeper, stubborn)] == ["", "got SIGTERM\n"]
    assert [psutil.pid_exists(pid) for pid in pids] == [True, False]
    pods.api.delete(sleeper, grace_seconds=0)
    eventually("the forced end", lambda: expect(not psutil.pid_exists(pids[0]), "it runs"))


def test_init_containers_run_first_and_a_sidecar_ends_with_the_pod(cluster, pods):
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    spec = {
        "restartPolicy": "Never",
        "volumes": [{"name": "shared", "emptyDir": {}}],
        "initContainers": [
            shell("side", "exec sleep 60", restartPolicy="Always"),
            shell("init", "echo prepared > /shared/file", **shared),
        ],
        "containers": [shell("main", "cat /shared/file", **shared)],
    }

    pod = pods.until(pods.create("job", spec=spec), lambda now: now["status"]["phase"] == "Succeeded")

    assert cluster.logs(pod, "main") == "prepared\n"
    pods.until(pod, lambda now: "terminated" in now["status"]["initContainerStatuses"][0]["state"])


def test_an_unknown_image_stays_pending_says_why_and_can_be_deleted(pods):
    pod = pods.until(pods.create("unknown", image="busybox"), why_waiting)

    assert pod["status"]["phase"] == "Pending"
    assert "no local program stands for the image busybox" in why_waiting(pod)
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
    pid = pods.ask(before)["pid"]

    cluster.restart_api_server()

    assert pods.ask(before)["pid"] == pid
    pods.api.delete(before)
    pods.until_gone(before)
    pods.until(pods.create("after"), is_ready)
