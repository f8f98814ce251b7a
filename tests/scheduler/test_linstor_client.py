"""Fail-over, time-outs and credentials of the LINSTOR client."""

import asyncio
import ssl
from contextlib import aclosing

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from linstor_scheduler.errors import Unavailable
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.linstor import Linstor
from podconform_fixtures.linstor_simulator.state import parse_state
from support.loopback import free_port
from support.scheduler_servers import server_tls, simulator

HEALTHY = {"nodes": {"node-a": "ONLINE"}, "resources": {"data": {"node-a": {}}, "other": {"node-a": {}}}}


def client(*controllers, seconds=30, **environment):
    return aclosing(Linstor(find_controllers({"LS_CONTROLLERS": ",".join(controllers)} | environment), seconds))


@pytest.mark.parametrize("fault", ["down", "errors", "slow"])
async def test_fails_over_and_stays_with_the_controller_that_answers(fault):
    with simulator() as broken, simulator() as healthy:
        broken.replace(parse_state({"fault": fault}))
        healthy.replace(parse_state(HEALTHY))
        async with client(f"127.0.0.1:{free_port()}", broken.address, healthy.address, seconds=2) as linstor:
            report = await linstor.report(["data"])
            assert [entry["name"] for entry in report.nodes + report.resources] == ["node-a", "data"]
            tried = broken.calls
            await linstor.report(["data"])
        assert (broken.calls, healthy.calls) == (tried, 4)
        assert tried > 0


async def test_after_a_time_out_the_wait_is_short_until_an_answer_comes():
    with simulator() as controller:
        controller.replace(parse_state(HEALTHY | {"fault": "slow"}))
        async with client(controller.address, seconds=0.5) as linstor:
            for reason in ("no answer in time", "still no answer"):
                with pytest.raises(Unavailable, match=reason):
                    await linstor.report([])
            controller.replace(parse_state(HEALTHY))
            await asyncio.gather(*linstor._asking)
            controller.replace(parse_state(HEALTHY | {"fault": "slow"}))
            with pytest.raises(Unavailable, match="no answer in time"):
                await linstor.report([])


@pytest.mark.parametrize("form", ["", "_FILE"])
async def test_mutual_tls(tmp_path, form):
    ca = trustme.CA()
    tls, user = server_tls(ca), ca.issue_cert("extender.example")
    tls.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(tls)
    pems = {
        "LS_ROOT_CA": ca.cert_pem,
        "LS_USER_CERTIFICATE": user.cert_chain_pems[0],
        "LS_USER_KEY": user.private_key_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
    environment = {name + form: str(tmp_path / name) if form else pem.bytes().decode() for name, pem in pems.items()}
    with simulator(tls) as controller:
        controller.replace(parse_state(HEALTHY))
        async with client(controller.address, **environment) as linstor:
            assert (await linstor.report([])).nodes
        async with client(controller.address, LS_ROOT_CA=ca.cert_pem.bytes().decode()) as anonymous:
            with pytest.raises(Unavailable):
                await anonymous.report([])


async def test_token_is_read_for_every_call(tmp_path):
    async def echo(request):
        return web.json_response([{"name": request.headers["Authorization"]}])

    token = tmp_path / "token"
    token.write_text("first")
    async with RawTestServer(echo) as server, client(str(server.make_url("")), LS_BEARER_TOKEN_FILE=str(token)) as it:
        assert (await it.report([])).nodes == [{"name": "Bearer first"}]
        token.write_text("second")
        assert (await it.report([])).nodes == [{"name": "Bearer second"}]


@pytest.mark.parametrize("body", ["<html>", "{}", "[1]", '[{"ret_code": -1, "message": "no"}]'])
async def test_nonsense_is_not_taken_for_an_empty_cluster(body):
    async def answer(_):
        return web.Response(text=body)

    async with RawTestServer(answer) as server, client(str(server.make_url(""))) as linstor:
        with pytest.raises(Unavailable, match="not a list of named objects"):
            await linstor.report([])
