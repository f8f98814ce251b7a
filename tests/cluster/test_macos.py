"""What differs on macOS, with only the platform's name changed."""

import socket

import pytest

from podconform.cluster.api_server_only import ApiServerOnly
from podconform.cluster.base import ClusterOptions
from podconform.cluster.embedded import control_plane
from podconform.cluster.embedded.layout import LOOPBACK, Ports
from podconform.common.errors import CannotTell
from podconform.common.versions import VERSIONS


@pytest.fixture(autouse=True)
def macos(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")


def test_the_probe_asks_only_for_programs_that_a_mac_has(monkeypatch):
    asked = []

    def tool(name, *_, **__):
        asked.append(name)
        if name == "etcd":
            raise CannotTell("enough")

    monkeypatch.setattr(control_plane, "tool", tool)

    with pytest.raises(CannotTell, match="enough"):
        ApiServerOnly(VERSIONS[0], ClusterOptions()).launch()
    assert asked == ["kube-apiserver", "etcd"]


def test_a_reserved_port_is_free_for_a_server_that_cannot_share_it():
    ports = Ports()
    port = ports.reserve()
    with socket.socket() as server:
        server.bind((LOOPBACK, port))

        assert server.getsockname()[1] == port
    ports.release()


def test_the_embedded_provider_is_refused_in_one_line():
    with pytest.raises(CannotTell, match=r"^the embedded provider needs Linux; use --provider kind$"):
        control_plane.ControlPlane(VERSIONS[0]).launch()
