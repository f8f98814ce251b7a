"""The client and the simulator, held to replies that were recorded from a LINSTOR 1.33.3 controller.

It had four satellites without DRBD. The one volume is on the stopped satellite, as making it would need a loop device.
"""

import json
import math
from contextlib import aclosing
from pathlib import Path

import pytest
import urllib3
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.facts import gather
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node
from linstor_scheduler.extender.placement import judge
from linstor_scheduler.extender.pools import Need
from linstor_scheduler.extender.replicas import VolumeId
from podconform_fixtures.linstor_simulator.state import parse_state
from support.scheduler_servers import simulator

REPLIES = json.loads((Path(__file__).parent / "cases" / "linstor-1.33.3.json").read_text())
SAME_CLUSTER = {
    "nodes": {"node-a": "ONLINE", "node-b": "ONLINE", "node-c": {"flags": ["EVACUATE"]}, "node-d": "OFFLINE"},
    "resources": {"Data": {"node-d": {"layer": "STORAGE"}}},
    "pools": {
        "node-a": {"Fast": {"kind": "FILE"}},
        "node-b": {"Fast": {"kind": "FILE_THIN"}},
        "node-c": {},
        "node-d": {"Fast": {"kind": "FILE"}},
    },
}
OF_THE_MACHINE = {"address", "satellite_port", "free_capacity", "total_capacity", "git_hash", "build_time"}
READ_IF_PRESENT = {"flags", "free_capacity", "state", "children"}


def assert_part_of(simulated, real):
    """The simulator may leave a field out, unless its absence means something."""
    assert type(simulated) is type(real)
    if isinstance(real, dict):
        assert real.keys() & READ_IF_PRESENT <= simulated.keys() <= real.keys()
        for key in simulated.keys() - OF_THE_MACHINE:
            assert_part_of(simulated[key], real[key])
    elif isinstance(real, list):
        for pair in zip(in_order(simulated), in_order(real), strict=True):
            assert_part_of(*pair)
    else:
        assert simulated == real


def in_order(entries):
    return sorted(entries, key=lambda it: it.get("node_name", "") if isinstance(it, dict) else it)


@pytest.mark.parametrize("path", REPLIES)
def test_the_simulator_says_what_the_controller_said(path):
    with simulator() as simulated:
        simulated.replace(parse_state(SAME_CLUSTER))
        assert_part_of(urllib3.request("GET", f"http://{simulated.address}{path}").json(), REPLIES[path])


async def test_the_client_reads_the_controllers_replies():
    async def replay(request):
        return web.json_response(REPLIES[request.path_qs])

    too_large = Need(frozenset({"fast"}), True, (2**50,))
    async with RawTestServer(replay) as server:
        controllers = find_controllers({"LS_CONTROLLERS": str(server.make_url(""))})
        async with aclosing(Linstor(controllers, 30)) as linstor:
            known = await gather(linstor, [VolumeId.parse("Data")], [too_large])
    nodes = [Node(f"node-{letter}") for letter in "abcde"]

    assert (known.failures, known.copies[0].holders) == ([], {"node-d"})
    assert math.isnan(known.pools["node-d"][0].free)
    assert judge(nodes, known, [too_large], local_only=False, all_provisioned=False) == {
        "node-a": "node(s) lack room in LINSTOR for a new volume that must be local",
        "node-c": "node(s) are flagged EVACUATE in LINSTOR and take no new resource",
        "node-d": "node(s) are OFFLINE in LINSTOR",
        "node-e": "node(s) are not known to LINSTOR",
    }
