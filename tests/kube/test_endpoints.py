"""A controller manager that lags is the cluster's fault, and must not read as a webhook that does not answer."""

from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from podconform.common import waiting
from podconform.common.errors import Inconclusive
from podconform.common.objects import is_ready
from podconform.deploy.release import Release
from support.embedded_pods import Pods, started_cluster, v1

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster():
    with started_cluster("namespaces") as cluster:
        yield cluster


@pytest.fixture
def pods(cluster):
    return Pods(cluster)


def release_of(cluster, *objects):
    return Release(cluster.api, SimpleNamespace(manifest=lambda *_: list(objects)), "ours", "default", None, {})


def controller_manager(cluster):
    (manager,) = [
        child
        for child in psutil.Process().children()
        if child.name().startswith("kube-controller") and child.cwd() == str(cluster.kubeconfig.parent.resolve())
    ]
    return manager


@contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        if process.is_running():
            process.resume()


def test_a_release_is_not_ready_until_its_service_lists_its_pods(cluster, pods):
    pod = pods.until(pods.create("late"), is_ready)

    with paused(controller_manager(cluster)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(waiting, "_scale", 0.01)
        release = release_of(cluster, pods.serve("late", 80, 8080))
        with pytest.raises(Inconclusive, match=r"Service late.*does not list late"):
            release.wait_until_ready()

    release.wait_until_ready()
    (piece,) = pods.api.list("EndpointSlice", "default", labels="kubernetes.io/service-name=late")
    assert [endpoint["addresses"] for endpoint in piece["endpoints"]] == [[pod["status"]["podIP"]]]


def test_a_service_that_the_chart_got_wrong_is_left_for_the_checks_to_fail(cluster, pods):
    pods.until(pods.create("wrong-port"), is_ready)
    alias = {"type": "ExternalName", "externalName": "example.test", "selector": {"app": "wrong-port"}}
    services = [
        pods.serve("wrong-port", 80, "no-such-port"),
        pods.serve("selects-nothing", 80, 8080),
        pods.api.create(v1("Service", "no-selector", spec={"ports": [{"port": 80}]}), "default"),
        pods.api.create(v1("Service", "alias", spec=alias), "default"),
        v1("Service", "deleted"),
    ]

    assert release_of(cluster, *services).wait_until_ready() is None


def test_controllers_that_are_stuck_do_not_outlast_a_restart_of_the_api_server(cluster, pods):
    pods.until(pods.create("after"), is_ready)

    with paused(controller_manager(cluster)):
        cluster.restart_api_server()
        service = pods.serve("after", 80, 8080)
        release_of(cluster, service).wait_until_ready()

        assert pods.api.list("EndpointSlice", "default", labels="kubernetes.io/service-name=after")
