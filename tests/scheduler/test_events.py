"""The event that explains a placement: its words, and when it is written."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from linstor_scheduler.extender import events
from linstor_scheduler.extender.controllers import find_controllers
from linstor_scheduler.extender.explanation import Decision, Verdicts, explain
from linstor_scheduler.extender.linstor import Linstor
from linstor_scheduler.extender.nodes import Node, Satellite, Satellites
from linstor_scheduler.extender.replicas import Copies, VolumeId
from linstor_scheduler.extender.volumes import PodVolume
from linstor_scheduler.kube.cache import StorageCache
from linstor_scheduler.kube.client import Client
from linstor_scheduler.kube.config import find_api_server
from podconform_fixtures.linstor_simulator.state import parse_state
from support.fake_api import FakeApi
from support.loopback import write_kubeconfig
from support.scheduler_servers import simulator
from support.storage_objects import LINSTOR, bound_claim, pod

NODES = {name: Node(name) for name in ("here", "kept", "full", "offline", "long.example")}
SATELLITES = Satellites(Satellite(name, "ONLINE") for name in ("here", "kept", "full", "offline", "long", "outside"))


def on(*holders, outdated=()):
    return Copies(frozenset(holders), frozenset({*holders, *outdated}), frozenset(outdated))


def explained(locality_off=False, **found):
    verdicts = Verdicts(["here", "kept", "offline"], {"offline": "node(s) are OFFLINE in LINSTOR"})
    volumes = [PodVolume(name, VolumeId(name) if copies else None) for name, copies in found.items()]
    known = {VolumeId(name): copies for name, copies in found.items() if isinstance(copies, Copies)}
    return explain(
        "here", volumes, Decision(verdicts, known, locality_off=locality_off, new=frozenset({"new"})), SATELLITES, NODES
    )


@pytest.mark.parametrize(
    ("found", "locality", "words"),
    [
        ({"a": on("here", "kept")}, "local", "Placed on here. Local: a."),
        ({"a": on("here"), "b": on("kept")}, "partly-local", "Local: a. Not local: b (on kept). No node held more"),
        ({"a": on("full")}, "remote", "Not local: a (on full). full was ruled out by kube-scheduler"),
        ({"a": on("long")}, "remote", "long.example was ruled out by kube-scheduler"),
        ({"a": on("outside")}, "remote", "outside is no Kubernetes node."),
        ({"a": on(outdated=["offline"])}, "remote", "up to date). offline was refused: node(s) are OFFLINE in"),
        ({"a": on("full", outdated=["kept"])}, "remote", "the like). kept has a replica that is not up to date."),
        ({"a": on("kept"), "locality_off": True}, "remote", "kept was not preferred, as the pod disables"),
        ({"a": on("here"), "b": None}, "unknown", "Local: a. No volume yet: b."),
        ({"a": on("full"), "new": on("here")}, "partly-local", "Local: new. Not local: a (on full). full was ruled"),
        ({"new": on("kept")}, "remote", "Not local: new (on kept). Made after the node was chosen: new."),
        ({"a": "unanswered"}, "unknown", "LINSTOR did not say where: a."),
        (dict.fromkeys("abcde", on("here")), "local", "Local: a, b, c and 2 more."),
    ],
)
def test_the_words(found, locality, words):
    explanation = explained(**found)

    assert (explanation.locality, explanation.warning) == (locality, False)
    assert words in explanation.message


def test_a_volume_that_linstor_does_not_know_is_a_warning():
    assert explained(a=on()) == ("unknown", "UnknownVolume", "Placed on here. Not known to LINSTOR: a.", True)


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "FIRST_WAIT", 0)
    monkeypatch.setattr(events, "LONGEST_WAIT", 0)
    with FakeApi(bound_claim("data")) as api, simulator() as controller:
        controller.replace(parse_state({"resources": {"data": {"here": {"layer": "STORAGE"}}}}))
        client = Client(find_api_server({"KUBECONFIG": str(write_kubeconfig(tmp_path, api.url))}))
        linstor = Linstor(find_controllers({"LS_CONTROLLERS": controller.address}), 30)
        placed = events.PlacedPods(client, StorageCache(client), SimpleNamespace(objects=NODES), linstor, LINSTOR)

        def decide(name="web", uid="uid-1", failure="", **spec):
            sent = pod("data", **spec)
            api.put(sent | {"metadata": sent["metadata"] | {"name": name, "uid": "uid-1"}})
            placed.add(f"apps/{name}", uid, Decision(Verdicts(NODES, {}), failure=failure))

        async def visit():
            for _ in range(3):
                await placed.visit_next()
            return [event for _, event in api.created]

        async with aclosing(client), aclosing(linstor):
            yield SimpleNamespace(api=api, controller=controller, placed=placed, decide=decide, visit=visit)


async def test_one_event_once_the_pod_has_a_node(cluster):
    cluster.decide()
    assert await cluster.visit() == []
    cluster.decide(nodeName="here")

    (event,) = await cluster.visit()

    assert cluster.api.created[0][0] == "/apis/events.k8s.io/v1/namespaces/apps/events"
    assert (event["type"], event["note"]) == ("Normal", "Placed on here. Local: data.")
    assert event["regarding"]["uid"] == "uid-1"


async def test_a_blind_placement_is_a_warning_that_fits_the_api_servers_limit(cluster):
    cluster.decide(nodeName="here", failure="LINSTOR's /v1/nodes: HTTP 401: " + "€" * 500)

    (event,) = await cluster.visit()

    assert (event["type"], event["reason"], cluster.controller.calls) == ("Warning", "PlacedBlind", 0)
    assert "HTTP 401" in event["note"] and len(event["note"].encode()) <= 1024


async def test_a_later_pod_of_the_same_name_gets_no_event(cluster):
    cluster.decide(uid="earlier", nodeName="here")

    assert await cluster.visit() == []
    assert cluster.api.count("get", "pods") == 1


async def test_a_failed_read_is_tried_again_and_a_failed_write_is_not(cluster, caplog):
    cluster.api.refusals = {("get", "pods"): 500, ("create", "events"): 403}
    cluster.decide(nodeName="here")
    assert await cluster.visit() == []
    del cluster.api.refusals["get", "pods"]

    assert len(await cluster.visit()) == 1
    assert "Cannot write the event of pod 'apps/web': HTTP 403" in caplog.text


async def test_the_oldest_pod_makes_room(cluster, monkeypatch):
    monkeypatch.setattr(events, "MAX_BYTES", 2 * Decision(Verdicts(NODES, {})).size)
    for name in "abc":
        cluster.decide(name, nodeName="here")

    assert [event["regarding"]["name"] for event in await cluster.visit()] == ["b", "c"]


async def test_each_event_waits_its_turn(cluster, monkeypatch):
    async def sleep(seconds):
        pauses.append((seconds, len(cluster.api.created)))
        if len(pauses) == 3:
            raise TimeoutError

    pauses = []
    monkeypatch.setattr(events, "asyncio", SimpleNamespace(sleep=sleep, Event=asyncio.Event))
    for name in "abcd":
        cluster.decide(name, nodeName="here")

    with pytest.raises(TimeoutError):
        await cluster.placed.follow()

    assert pauses == [(1 / events.PODS_PER_SECOND, written) for written in range(3)]
