import time
from types import SimpleNamespace

import pytest

from podconform.cluster.embedded.node.network import Network

pytestmark = pytest.mark.linux("it tests the node stand-in")


def endpoint_slice(service, port, *ips, serving=True):
    return {
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "ports": [{"name": "https", "port": port}],
        "endpoints": [{"addresses": [ip], "conditions": {"serving": serving}} for ip in ips],
    }


def network_of(*slices):
    return Network(None, SimpleNamespace(within=lambda _: slices))


def test_a_stopping_pod_gets_the_new_connections_of_its_service_for_a_while(monkeypatch):
    network = network_of(endpoint_slice("a", 1, "old"), endpoint_slice("a", 2, "new"), endpoint_slice("b", 2, "other"))

    end = network.begin_dropping("home", "old")

    assert network.route(("new", 2)) == ("old", 1)
    assert network.route(("other", 2)) == ("other", 2)
    monkeypatch.setattr(time, "monotonic", lambda: end)
    assert network.route(("new", 2)) == ("new", 2)


def test_a_pod_that_never_served_gets_none():
    network = network_of(endpoint_slice("a", 1, "unready", serving=False), endpoint_slice("a", 1, "ready"))

    assert not network.begin_dropping("home", "unready")
    assert network.route(("ready", 1)) == ("ready", 1)
