"""Against a stand-in for the API server and the kubelet, which speaks their WebSocket protocol."""

import asyncio
import socket
import ssl
import threading

import pytest
import trustme
from aiohttp import web

from podconform.common.waiting import eventually, expect
from podconform.kube import port_forward
from podconform.kube.api import Api
from support.loopback import write_kubeconfig

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
POD = {"metadata": {"name": "p", "namespace": "n"}}
AUTHORITY = trustme.CA()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
AUTHORITY.issue_cert("127.0.0.1").configure_cert(TLS)
ECHO, CLOSED, COUNT = 1, 2, 3  # the pod's ports
BODY = 21 * 2**20  # as much as the availability checks send


class Kubelet:
    def __init__(self):
        self.headers, self.open = None, 0

    async def answer(self, request):
        if request.path == "/api/v1/namespaces/n/pods/p/portforward":
            return await self.forward(request)
        if request.path in ("/version", "/api/v1"):
            return web.json_response({"resources": [{"kind": "Pod", "name": "pods", "namespaced": True}]})
        return web.json_response({"message": "no such pod"}, status=404)

    async def forward(self, request):
        self.headers, port, received = request.headers, int(request.query["ports"]), 0
        stream = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await stream.prepare(request)
        self.open += 1
        try:
            for channel in b"\0", b"\1":
                await stream.send_bytes(channel + port.to_bytes(2, "little"))
            if port == CLOSED:
                await stream.send_bytes(b"\1connection refused")
            async for message in stream:
                received += len(message.data) - 1
                if port == ECHO:
                    await stream.send_bytes(message.data)
                elif received == BODY:
                    await stream.send_bytes(b"\0all")
        finally:
            self.open -= 1
        return stream


@pytest.fixture
async def kubelet(tmp_path):
    kubelet = Kubelet()
    runner = web.ServerRunner(web.Server(kubelet.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=TLS).start()
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    url, user = (
        f"https://127.0.0.1:{runner.addresses[0][1]}",
        {"token": "a-token", "as": "zoë", "as-groups": ["a", "b"]},
    )
    kubelet.kubeconfig = write_kubeconfig(tmp_path, url, {"certificate-authority": "ca.pem"}, user)
    kubelet.api = Api(kubelet.kubeconfig)
    yield kubelet
    await runner.cleanup()


async def through(kubelet, port, talk, pod=POD):
    def client():
        with port_forward.forward(kubelet.api, pod, port) as connection:
            connection.settimeout(10)
            return talk(connection)

    return await asyncio.to_thread(client)


def ping(connection):
    connection.sendall(b"ping")
    return connection.recv(4)


async def test_it_reaches_the_port_as_the_kubeconfigs_user(kubelet):
    assert [await through(kubelet, ECHO, ping) for _ in range(2)] == [b"ping", b"ping"]
    assert kubelet.headers["Authorization"] == "Bearer a-token"
    assert (kubelet.headers["Impersonate-User"], kubelet.headers.getall("Impersonate-Group")) == ("zoë", ["a", "b"])


async def test_a_large_body_arrives_whole(kubelet):
    def post(connection):
        connection.sendall(bytes(BODY))
        return connection.recv(3)

    assert await through(kubelet, COUNT, post) == b"all"


async def test_a_closed_port_and_a_missing_pod_give_their_reasons(kubelet):
    def handshake(connection):
        ssl.create_default_context().wrap_socket(connection, server_hostname="hook").close()

    with pytest.raises(ConnectionError, match="cannot reach port 2 of p: connection refused"):
        await through(kubelet, CLOSED, handshake)
    with pytest.raises(ConnectionError, match="cannot reach port 1 of gone: no such pod"):
        await through(kubelet, ECHO, ping, {"metadata": {"name": "gone", "namespace": "n"}})


async def test_hanging_up_on_unread_data_leaves_nothing_open(kubelet):
    def leave_unread(connection):
        connection.sendall(b"ping")
        connection.recv(1, socket.MSG_PEEK)

    def all_closed():
        expect(not kubelet.open and not any("port forward" in thread.name for thread in threading.enumerate()), "open")

    await through(kubelet, ECHO, leave_unread)

    await asyncio.to_thread(eventually, "the forward's end", all_closed, timeout=5)
