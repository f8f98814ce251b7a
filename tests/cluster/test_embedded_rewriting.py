"""The node stand-in where pods cannot have namespaces."""

import json
import urllib.request
from pathlib import Path

import psutil
import pytest

from podconform.common.objects import is_ready
from podconform.common.waiting import eventually, expect
from podconform.kube.api import Api, ApiError
from support.embedded_pods import Pods, started_cluster, v1, why_waiting

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster():
    with started_cluster("rewriting") as cluster:
        yield cluster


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

    with pytest.raises(ApiError, match="declares no port"):
        pods.api.request("GET", f"{pods.api.path_of(pod)}:{listening}/proxy/")
    with pytest.raises(OSError, match="declares no port"):
        cluster.connect(pod, listening)


def test_sigterm_reaches_the_program(cluster, pods):
    pod = pods.until(pods.create("ends"), is_ready)

    pods.api.delete(pod)
    pods.until_gone(pod)

    assert cluster.logs(pod, "main") == "got SIGTERM\n"
