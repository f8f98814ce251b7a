"""The simulator as a process, read by LINBIT's own client."""

import contextlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import urllib3
import yaml

import linstor
import podconform_fixtures
from support.docs import shell_example
from support.loopback import free_port
from support.scheduler_servers import clean_environment

CASES = yaml.safe_load((Path(__file__).parent / "cases" / "extender.yaml").read_text())
STATE = {"nodes": CASES["nodes"], "resources": CASES["resources"]}


@contextlib.contextmanager
def started(*flags):
    address = f"127.0.0.1:{free_port()}"
    # With -S no installed package can be imported, as in the simulator's image.
    command = [sys.executable, "-S", "-m", "podconform_fixtures.linstor_simulator", "--listen", address, *flags]
    environment = clean_environment(PYTHONPATH=Path(podconform_fixtures.__file__).parents[1])
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield f"http://{address}"
        finally:
            process.terminate()
        assert process.wait(30) == 0


@pytest.fixture(scope="module")
def url():
    with started() as url:
        yield url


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


def test_pools(url, client):
    pools = {"a": {"thin": {"kind": "LVM_THIN", "free_gib": 2}}, "b": {}}
    put(url, {"nodes": {"a": "ONLINE", "b": "ONLINE", "c": "OFFLINE"}, "pools": pools})
    read = [it for it in client.storage_pool_list_raise().storage_pools if not it.is_diskless()]
    assert [(it.node_name, it.name, it.provider_kind) for it in read] == [
        ("a", "thin", "LVM_THIN"),
        ("c", "pool", "LVM"),
    ]
    assert (read[0].free_space.free_capacity, read[1].free_space) == (2 * 2**20, None)
    assert len(client.storage_pool_list_raise(filter_by_stor_pools=["THIN"]).storage_pools) == 1


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_example(url, client):
    start, _, call = shell_example("docs/architecture.md", "linstor_simulator").partition(" &\n")
    assert shlex.split(start) == ["python", "-m", "podconform_fixtures.linstor_simulator", "--listen", "127.0.0.1:3370"]

    subprocess.run(["sh", "-ec", call.replace("127.0.0.1:3370", url)], env=clean_environment(no_proxy="*"), check=True)

    nodes = {node.name: node.connection_status for node in client.node_list_raise().nodes}
    assert nodes == {"node-a": "ONLINE", "node-b": "OFFLINE", "node-c": "ONLINE"}
    assert [(it.name, it.node_name) for it in client.resource_list_raise().resources] == [("data", "node-a")]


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


@pytest.mark.parametrize(
    "state",
    [
        [],
        {"node": {}},
        {"fault": "typo"},
        {"pools": {"no-such-node": {}}},
        {"nodes": {"n": "ONLINE"}, "pools": {"n": {"p": {"free_gib": "1"}}}},
        {"fault_path": "/v1"},
        {"nodes": {"n": {"flags": "EVACUATE"}}},
        {"resources": {"r": {"n": "UpToDate"}}},
    ],
)
def test_bad_state_is_refused_and_changes_nothing(url, client, state):
    assert put(url, state) == 400
    assert len(client.node_list_raise().nodes) == len(CASES["nodes"])


def test_node_flags(url, client):
    put(url, {"nodes": {"a": {"flags": ["EVACUATE"]}, "b": {"flags": ["EVICTED"]}, "c": "ONLINE"}})
    assert [node.flags for node in client.node_list_raise().nodes] == [["EVACUATE"], ["DELETE", "EVICTED"], []]


def test_a_fault_can_be_on_one_call(url, client):
    put(url, STATE | {"fault": "errors", "fault_path": "/v1/view/resources"})
    assert client.node_list_raise().nodes
    assert client.resource_list()[0].is_error()


def test_https_with_a_token_and_a_redirect_that_drops_the_query(tmp_path):
    ca, port = trustme.CA(), free_port()
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    https = urllib3.PoolManager(ca_cert_data=ca.cert_pem.bytes().decode())
    with started(f"--https-port={port}", f"--tls-file={tmp_path / 'tls.pem'}", "--token=secret") as plain:
        redirect = urllib3.request("GET", f"{plain}/v1/nodes?nodes=a", redirect=False)
        location = redirect.headers["Location"]
        assert (redirect.status, location) == (302, f"https://127.0.0.1:{port}/v1/nodes")
        assert https.request("GET", location).status == 401
        assert https.request("GET", location, headers={"Authorization": "Bearer secret"}).json() == []
