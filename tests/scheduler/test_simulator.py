"""The simulator as a process, read by LINBIT's own client."""

import subprocess
import sys
from pathlib import Path

import linstor
import pytest
import urllib3
import yaml

import podconform_fixtures
from support.loopback import free_port
from support.scheduler_servers import clean_environment

CASES = yaml.safe_load((Path(__file__).parent / "cases" / "extender.yaml").read_text())
STATE = {"nodes": CASES["nodes"], "resources": CASES["resources"]}


@pytest.fixture(scope="module")
def url():
    address = f"127.0.0.1:{free_port()}"
    # With -S no installed package can be imported, as in the simulator's image.
    command = [sys.executable, "-S", "-m", "podconform_fixtures.linstor_simulator", "--listen", address]
    environment = clean_environment(PYTHONPATH=Path(podconform_fixtures.__file__).parents[1])
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield f"http://{address}"
        process.terminate()
        assert process.wait(30) == 0


def put(url, state):
    return urllib3.request("PUT", f"{url}/simulator/state", json=state).status


@pytest.fixture
def client(url):
    assert put(url, STATE) == 200
    with linstor.Linstor(url) as client:
        yield client


def test_nodes(client):
    nodes = client.node_list_raise().nodes
    assert {node.name: node.connection_status for node in nodes} == CASES["nodes"]
    assert len({node.net_interfaces[0].address for node in nodes}) == len(nodes)


@pytest.mark.parametrize("name", [*CASES["resources"], "unknown"])
def test_resources(client, name):
    reply = client.resource_list_raise(filter_by_resources=[name])
    states = {state.node_name: state.volume_states[0].disk_state for state in reply.resource_states}
    read = {it.node_name: (it.layer_data.type, states[it.node_name], it.flags) for it in reply.resources}
    given = CASES["resources"].get(name, {})
    assert read == {node: (it["layer"], it.get("disk_state"), it.get("flags", [])) for node, it in given.items()}


def test_errors_read_as_linstor_errors(url, client):
    put(url, STATE | {"fault": "errors"})
    (error,) = client.node_list()
    assert error.is_error() and error.message == "simulated controller error"


def test_calls_are_counted_and_a_fault_spares_the_controls(url):
    put(url, {"fault": "down"})
    before = urllib3.request("GET", f"{url}/simulator/calls").json()["calls"]
    with pytest.raises(urllib3.exceptions.ProtocolError):
        urllib3.request("GET", f"{url}/v1/nodes", retries=False)
    assert urllib3.request("GET", f"{url}/simulator/healthz").status == 200
    assert urllib3.request("GET", f"{url}/simulator/calls").json() == {"calls": before + 1}


@pytest.mark.parametrize("state", [[], {"node": {}}, {"fault": "typo"}, {"resources": {"r": {"n": "UpToDate"}}}])
def test_bad_state_is_refused_and_changes_nothing(url, client, state):
    assert put(url, state) == 400
    assert len(client.node_list_raise().nodes) == len(CASES["nodes"])
