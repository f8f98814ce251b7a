"""The hooks' program, against a small fake of the API server. `upgrade/from-earlier-charts` runs it for real."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from linstor_scheduler import handover
from linstor_scheduler.credentials import Credentials
from linstor_scheduler.errors import Unavailable
from linstor_scheduler.kube.config import ApiServer


def deployment(**status):
    counts = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
    return 200, {"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": counts | status}


@pytest.fixture
async def hooks(monkeypatch):
    """The hooks, the replies to give them in turn, and the requests that they made."""
    monkeypatch.setattr(handover, "POLL_SECONDS", 0)
    monkeypatch.setattr(handover, "ROUTING_SECONDS", 0)
    replies, requests = [], []

    async def answer(request):
        requests.append(f"{request.method} {request.path.rpartition('/')[2]}")
        status, body = replies.pop(0)
        return web.json_response(body, status=status)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with Server(app) as server, aiohttp.ClientSession() as session:
        api = ApiServer(str(server.make_url("")), Credentials())
        yield handover.Handover(session, api, "storage", "temporary"), replies, requests


async def test_the_service_moves_only_to_pods_that_are_all_ready(hooks):
    steps, replies, requests = hooks
    replies += [(404, {}), deployment(availableReplicas=1), deployment(), (200, {})]

    await steps.start({"metadata": {"name": "webhook"}})

    assert requests == ["GET temporary"] * 3 + ["PATCH webhook"]


async def test_the_temporary_pods_outlast_the_rollout_and_the_hook_outlasts_them(hooks):
    steps, replies, requests = hooks
    replies += [deployment(observedGeneration=1), deployment(replicas=3), deployment()]
    replies += [(200, {}), deployment(), (404, {})]

    await steps.finish("new")

    assert requests == ["GET new"] * 3 + ["DELETE temporary"] + ["GET temporary"] * 2


async def test_a_refusal_names_its_cause(hooks):
    steps, replies, _ = hooks
    replies += [deployment(), (403, {"message": "services is forbidden"})]

    with pytest.raises(Unavailable, match="HTTP 403: services is forbidden"):
        await steps.start({"metadata": {"name": "webhook"}})
