"""The ways to a webhook behind a Service, against a stand-in for the API server and the kubelet."""

import asyncio
import base64
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from podconform.audit.routes import Routes
from podconform.common.errors import CannotTell
from podconform.kube.api import Api
from podconform.review import client
from podconform.review.hooks import Hook
from podconform.review.protocol import Admitted, Unanswered
from podconform_fixtures.webhooks.correct import sidecar_injector
from support.loopback import write_kubeconfig
from support.probed_webhooks import TRIGGER_POD, served

KINDS = {"Pod": "pods", "Service": "services", "EndpointSlice": "endpointslices"}


class Cluster:
    def __init__(self, port, ca):
        self.port, self.ca = port, ca
        self.service = {"ports": [{"name": "metrics", "port": 1}, {"name": "https", "port": port}]}
        self.ready = True

    async def answer(self, request):
        last = request.path.rpartition("/")[2]
        if request.path == "/api/v1/namespaces/n/pods/p/portforward" and request.query["ports"] == "8443":
            return await self.forward(request)
        if "/proxy/" in request.path:
            return web.json_response({"message": "services/proxy is forbidden"}, status=403)
        if last == "v1":
            resources = [{"kind": kind, "name": name, "namespaced": True} for kind, name in KINDS.items()]
            return web.json_response({"resources": resources})
        if last == "endpointslices":
            endpoint = {"conditions": {"ready": self.ready}, "targetRef": {"kind": "Pod", "name": "p"}}
            ports = [{"name": "metrics", "port": 9090}, {"name": "https", "port": 8443}]
            items = [{"ports": ports, "endpoints": [endpoint]}]
            return web.json_response({"apiVersion": "v1", "kind": "EndpointSliceList", "items": items})
        return web.json_response({"spec": self.service})

    async def forward(self, request):
        stream = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await stream.prepare(request)
        for channel in b"\0", b"\1":
            await stream.send_bytes(channel + (8443).to_bytes(2, "little"))
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def copy_back():
            while data := await reader.read(65536):
                await stream.send_bytes(b"\0" + data)

        back = asyncio.create_task(copy_back())
        async for message in stream:
            writer.write(message.data[1:])
        back.cancel()
        writer.close()
        return stream

    async def answers(self, name="hook"):
        """The second by each route."""
        service = {"name": name, "namespace": "n", "port": self.port, "path": "/mutate"}
        hook = Hook("", {"clientConfig": {"service": service, "caBundle": self.ca}})

        def ask():
            with closing(Routes(self.api)) as routes:
                return {route.name: client.ask(route.post, TRIGGER_POD, "n") for route in routes.to(hook) * 2}

        return await asyncio.to_thread(ask)


@pytest.fixture
async def cluster(tmp_path):
    with served(sidecar_injector, tmp_path, "hook.n.svc") as url:
        cluster = Cluster(urlsplit(url).port, base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode())
        runner = web.ServerRunner(web.Server(cluster.answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        cluster.api = Api(write_kubeconfig(tmp_path, f"http://127.0.0.1:{runner.addresses[0][1]}"))
        yield cluster
        await runner.cleanup()


async def test_a_port_forward_works_where_the_proxy_is_forbidden(cluster):
    answers = await cluster.answers()

    assert answers["the API server's proxy"] == Unanswered("services/proxy is forbidden")
    assert answers["a port-forward"].pod["spec"]["initContainers"]


async def test_the_certificate_must_be_for_the_service(cluster):
    with pytest.raises(CannotTell, match=r"is not for other\.n\.svc"):
        await cluster.answers("other")


async def test_a_service_with_no_ready_pod_says_so(cluster):
    cluster.ready = False

    with pytest.raises(CannotTell, match="n/hook has no ready pod"):
        await cluster.answers()


async def test_an_external_name_is_dialled(cluster):
    cluster.service = {"externalName": "localhost"}

    assert list(map(type, (await cluster.answers()).values())) == [Admitted]
